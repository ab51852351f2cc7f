"""The callback for the Hugging Face `Trainer`."""

from typing import Any

from transformers import TrainerCallback

from jupyter_xz.worker.callbacks.loop import Loop


class ForTrainer(TrainerCallback):  # type: ignore[misc]
    _loop: Loop | None = None  # there is none in `evaluate` by itself
    _stopping = False

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._loop, self._stopping = Loop(state.global_step, state.max_steps), False

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._loop and self._loop.stepped(state.global_step):
            self._stopping = control.should_save = True
            control.should_evaluate = False  # which could outlast the grace

    def on_substep_end(self, *given: Any, **_: Any) -> None:
        if self._loop:
            self._loop.beat()

    on_prediction_step = on_substep_end

    def on_log(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if self._loop and state.is_world_process_zero:
            self._loop.log(given["logs"])

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._loop and self._stopping:
            self._loop.leave(f"checkpoint-{state.global_step}")

    def on_train_end(self, *given: Any, **_: Any) -> None:
        if loop := self._loop:
            self._loop = None
            loop.finish()
