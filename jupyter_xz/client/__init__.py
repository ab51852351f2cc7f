"""The Python client."""

from jupyter_xz.client.client import Client
from jupyter_xz.client.task import Task

__all__ = ["Client", "Task"]
