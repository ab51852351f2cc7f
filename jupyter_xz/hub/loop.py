"""The one loop that writes the state of machines and tasks."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

from jupyter_xz.hub.db import Database

IDLE_SECONDS = 30


class Loop:
    """Steps each due record. Steps run side by side, but never two of the same record."""

    def __init__(
        self, db: Database, steps: Mapping[str, Callable[[str], float]], log: logging.Logger
    ) -> None:
        self._db = db
        self._steps = steps
        self._log = log
        self._woken = threading.Event()
        self._closing = False
        self._busy: set[str] = set()
        self._pauses: dict[str, tuple[int, float]] = {}  # by id: the serial seen, and until when
        self._pool = ThreadPoolExecutor(32, thread_name_prefix="xz-step")
        self._thread = threading.Thread(target=self._run, name="xz-loop", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self, key: str = "") -> None:
        """Look for new wishes, and cut short the pause of the record with this id."""
        self._pauses.pop(key, None)
        self._woken.set()

    def close(self) -> None:
        self._closing = True
        self.wake()
        self._thread.join()
        self._pool.shutdown(cancel_futures=True)

    def _run(self) -> None:
        while not self._closing:
            self._woken.clear()
            self._woken.wait(self._dispatch())

    def _dispatch(self) -> float:
        """Start the steps that are due, and say how long until the next is."""
        rows = self._db.execute(
            "SELECT id, kind, serial, due_at FROM workloads WHERE due_at IS NOT NULL"
        )
        for key in set(self._pauses) - {row["id"] for row in rows}:
            self._pauses.pop(key, None)
        delay: float = IDLE_SECONDS
        for key, kind, serial, due_at in rows:
            if key in self._busy:
                continue
            seen, until = self._pauses.get(key, (None, 0))
            wait = max(due_at - time.time(), until - time.monotonic() if seen == serial else 0)
            if wait > 0:
                delay = min(delay, wait)
            else:
                self._busy.add(key)
                self._pool.submit(self._step, key, kind, serial)
        return delay

    def _step(self, key: str, kind: str, serial: int) -> None:
        try:
            pause = self._steps[kind](key)
        except Exception:
            self._log.exception("A step of %s %s failed, and will be tried again", kind, key)
            pause = 5
        self._pauses[key] = (serial, time.monotonic() + pause)
        self._busy.discard(key)
        self.wake()
