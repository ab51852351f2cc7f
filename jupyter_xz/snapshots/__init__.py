"""Working folders as tar streams: what goes in, and how it comes out."""
