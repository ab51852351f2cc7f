"""Long work that shows its progress and can be cancelled."""

import logging
import threading
from collections.abc import Callable

from jupyter_xz.specs.errors import XzError
from jupyter_xz.specs.saves import SaveState


class Cancelled(Exception):
    pass


class Job:
    def __init__(self) -> None:
        self.state: SaveState = "running"
        self.reason = "Starting"  # the step under way, or why it failed
        self.done_bytes = self.total_bytes = 0
        self.ended = threading.Event()
        self.cancelled = threading.Event()

    def begin(self, step: str, total_bytes: int = 0, done_bytes: int = 0) -> None:
        self.advance(0)
        self.reason, self.done_bytes, self.total_bytes = step, done_bytes, total_bytes

    def advance(self, more_bytes: int) -> None:
        if self.cancelled.is_set():
            raise Cancelled
        self.done_bytes += more_bytes

    def start(self, work: Callable[[], None]) -> None:
        threading.Thread(target=self._run, args=(work,), name="xz-save", daemon=True).start()

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
            self.reason, self.state = "", "succeeded"
        except Cancelled:
            self.reason, self.state = "Cancelled", "cancelled"
        except XzError as error:
            self.reason, self.state = error.message, "failed"
        except Exception as error:
            if not isinstance(error, OSError):
                logging.getLogger(__name__).exception("A save failed")
            self.reason, self.state = f"{self.reason} failed: {error}", "failed"
        finally:
            self.ended.set()
