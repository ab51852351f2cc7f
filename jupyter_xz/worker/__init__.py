"""What runs inside the training processes. It imports only the standard library and torch."""
