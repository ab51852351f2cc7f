"""One module for each `jupyter xz` command."""
