"""One attempt of a training program on one node."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from jupyter_xz.launch.attempt import Attempt
from jupyter_xz.launch.templates import warm_up
from jupyter_xz.specs.runs import Outcome, Progress, Record, RunSpec

__all__ = ["Run", "warm_up"]


class Run:
    """Starts the attempt and supervises it from a thread. It never restarts it.

    No process of the attempt survives the calling process, however that ends.
    """

    def __init__(
        self,
        spec: RunSpec,
        on_record: Callable[[Record], None],
        on_news: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_news` is called when it fails, and when it has ended."""
        self._attempt = Attempt(spec, on_record, on_news)
        threading.Thread(target=self._attempt.supervise, name="xz-run", daemon=True).start()

    def stop(self, *, stacks: bool = False) -> None:
        """Send every rank SIGTERM, and SIGKILL after the grace. With `stacks`, log those first."""
        self._attempt.post(partial(self._attempt.stop, stacks))

    def kill(self) -> None:
        """Stop with no grace, or cut it short."""
        self._attempt.post(self._attempt.kill)

    @property
    def failure(self) -> Outcome | None:
        """Set at the first sign of trouble. A `secondary` one may yet give way to its cause."""
        return self._attempt.failure

    @property
    def progress(self) -> Progress:
        return replace(self._attempt.journal.progress)

    def wait(self, timeout: float | None = None) -> Outcome | None:
        """How it ended, once every process is gone."""
        return self._attempt.outcome if self._attempt.ended.wait(timeout) else None
