"""Plain typed data that every other package shares. Imports nothing else of ours."""
