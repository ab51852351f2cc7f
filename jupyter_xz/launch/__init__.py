"""Runs and supervises one node's training processes."""
