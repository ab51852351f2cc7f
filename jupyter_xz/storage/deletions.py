"""Decides when local deletions may reach the source."""

import time
from collections.abc import Collection

from jupyter_xz.storage.record import Record

MASS = 100  # files: more than half of a mount, and at least this many, is a mass deletion
_QUIET_SECONDS = 2  # a running `rm -rf` is judged as a whole, not by its first files
_MEMORY_SECONDS = 60  # and so is one that pauses


class Deletions:
    def __init__(self, record: Record) -> None:
        self._record = record
        self.held: set[str] = set()
        self._confirmed: set[str] = set()
        self._seen: set[str] = set()
        self._grew_at = 0.0
        self._recent = 0  # files let through since the last new file

    def allow(self, deleted: Collection[str], *, emptied: bool, at_once: bool) -> set[str]:
        """Which of the `deleted` paths may go now. `emptied` says that nothing at all is left."""
        now, waiting = time.monotonic(), set(deleted) - self._confirmed
        self._confirmed.intersection_update(deleted)
        if waiting - self._seen:
            if now - self._grew_at > _MEMORY_SECONDS:
                self._recent = 0
            self._grew_at = now
        fresh = sum(not path.endswith("/") for path in waiting)
        gone = fresh + self._recent
        mass = (emptied and fresh > 1) or (
            gone >= MASS and 2 * gone > len(self._record.files) + self._recent
        )
        hold = bool(waiting) and (mass or self._record.get("held") is not None)
        self._record.note("held", "" if hold else None)
        self.held, self._seen = waiting if hold else set(), waiting
        if hold or not (at_once or now - self._grew_at >= _QUIET_SECONDS):
            return set(self._confirmed)
        self._recent = gone
        self._confirmed |= waiting
        return set(self._confirmed)

    def files_were_added(self) -> None:
        """Deletions between additions, as of old checkpoints, are no mass deletion."""
        self._recent = 0

    def confirm(self) -> None:
        self._confirmed |= self.held
        self._release()

    def undo(self) -> None:
        """Forget that the held files were ever here, so that they are downloaded as new ones."""
        for path in self.held:
            self._record.set(path, None)
        self._release()

    def _release(self) -> None:
        self.held, self._recent = set(), 0
        self._record.note("held", None)
