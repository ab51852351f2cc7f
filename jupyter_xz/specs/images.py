"""Images: what a node starts from, and what a save makes."""

from dataclasses import dataclass


@dataclass(kw_only=True)
class ImagePlan:
    """What a runtime and an agent need to start a node from an image."""

    name: str
    runtime: str = "process"
