"""The hooks of the callback for Lightning."""

import os
from typing import Any

from jupyter_xz.worker.callbacks.loop import Loop

_STOPPED = "stopped.ckpt"


class Hooks:
    _loop: Loop | None = None

    def on_train_start(self, trainer: Any, module: Any) -> None:
        # Not `estimated_stepping_batches`, which counts batches where a step is each optimizer's.
        self._loop = Loop(trainer.global_step, trainer.max_steps if trainer.max_steps > 0 else None)

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        if not (loop := self._loop):
            return None
        if trainer.global_step == loop.step:  # it is accumulating gradients
            return loop.beat()
        stop = loop.stepped(trainer.global_step)
        if stop or loop.step % max(trainer.log_every_n_steps, 1) == 0:
            self._log(trainer)
        if stop:
            trainer.save_checkpoint(os.path.join(trainer.default_root_dir, _STOPPED))
            loop.leave(_STOPPED)
        return None

    def on_validation_batch_end(self, *_: Any, **named: Any) -> None:
        if self._loop:
            self._loop.beat()

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        self._log(trainer)

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self._log(trainer)
        if loop := self._loop:
            self._loop = None
            loop.finish()

    def on_exception(self, trainer: Any, module: Any, error: BaseException) -> None:
        if loop := self._loop:
            self._loop = None
            loop.close()

    def _log(self, trainer: Any) -> None:
        metrics = trainer.callback_metrics  # on every rank, since it may be a collective
        if self._loop and trainer.is_global_zero:
            self._loop.log(metrics)
