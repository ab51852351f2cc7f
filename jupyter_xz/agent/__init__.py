"""One per node: its mounts, its IDE or command, and its journals."""
