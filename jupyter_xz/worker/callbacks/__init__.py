"""Callbacks for training frameworks. Each imports its framework only when it is asked for."""

import sys
from typing import Any


def trainer_callback() -> Any:
    """For the Hugging Face `Trainer`: live curves, heartbeats, and a checkpoint at a stop."""
    from jupyter_xz.worker.callbacks.trainer import ForTrainer

    return ForTrainer()


def lightning_callback() -> Any:
    """The same for Lightning. A stop leaves `stopped.ckpt` in the trainer's `default_root_dir`."""
    from jupyter_xz.worker.callbacks.lightning import Hooks

    # Each of Lightning's two packages takes only callbacks of its own class.
    names = "lightning.pytorch", "pytorch_lightning"
    if not (bases := [sys.modules[name].Callback for name in names if name in sys.modules]):
        raise ImportError("xz.lightning_callback: import lightning or pytorch_lightning first.")
    return type("XzCallback", (Hooks, *bases), {})()
