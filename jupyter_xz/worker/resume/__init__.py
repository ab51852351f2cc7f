"""`xz.Resume`: checkpoints at the failing step, and an exact resume from them."""

from jupyter_xz.worker.resume.session import Resume

__all__ = ["Resume"]
