"""What a machine shows when it is opened."""
