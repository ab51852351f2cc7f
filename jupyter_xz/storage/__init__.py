"""Stores, and the engine that keeps a local folder in step with one."""
