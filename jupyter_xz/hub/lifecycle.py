"""The part of the lifecycle that machines and tasks share."""

import time
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Generic

from jupyter_xz.hub.records import ACTIVE, Record, Records, S
from jupyter_xz.specs.errors import XzError
from jupyter_xz.specs.gang import Ending
from jupyter_xz.specs.mounts import SyncStatus

if TYPE_CHECKING:
    from jupyter_xz.hub.core import Hub

RETRY_SECONDS = 10


class Lifecycle(ABC, Generic[S]):
    """Moves a record towards its wish. Any step may be cut short and is then repeated."""

    def __init__(self, hub: "Hub", records: Records[S]) -> None:
        self.hub = hub
        self.records = records

    def step(self, key: str) -> bool:
        """Take one step, and say whether the next should follow soon."""
        record = self.records.by_id(key)
        if record is None:
            return False
        status = record.status
        if status.state not in ACTIVE:
            if record.wish == "delete":
                self.hub.discard(record.folder)
                self.records.remove(record)
                return False
            if not record.wants_start:
                self.records.save(record, self._rest(record))
                return False
            status.asked_at, status.notices, status.reason = time.time(), [], ""
            status.ending = status.admitted_at = status.finished_at = None
            self.begin(record)
        if status.state != "stopping":
            status.served = record.serial
            if record.wish != "run":
                self.end(record, "stopped", "")
            else:
                try:
                    self.advance(record)
                except (XzError, OSError) as error:
                    self.end(record, "failed", str(error))
        if status.state == "stopping":
            self.records.save(record)
            self._finish(record)
        self.records.save(record)
        return status.state != "running" and (bool(status.nodes) or status.state not in ACTIVE)

    def end(self, record: Record[S], ending: Ending, reason: str) -> None:
        status = record.status
        status.state, status.ending, status.reason = "stopping", ending, reason

    def _finish(self, record: Record[S]) -> None:
        status = record.status
        if status.nodes:
            done = self.hub.nodes.wind_down(record)
            self.take_note(record)
            if not done:
                return
            status.last_nodes = list(status.nodes)
            self.hub.nodes.remove_all(record)
            status.sync = self._leftovers(record)
        if self.conclude(record):
            status.state, status.finished_at = status.ending or "stopped", time.time()

    def _rest(self, record: Record[S]) -> float | None:
        """Look after work that is not running, and say when to look again."""
        if record.status.sync.pending:
            record.status.sync = self._leftovers(record)
        if record.status.sync.pending:
            return time.time() + RETRY_SECONDS
        return self.tidy(record)

    def _leftovers(self, record: Record[S]) -> SyncStatus:
        return self.hub.library.leftovers(record.spec, record.kind, record.folder, record.name)

    @abstractmethod
    def begin(self, record: Record[S]) -> None:
        """Leave a resting state."""

    @abstractmethod
    def advance(self, record: Record[S]) -> None:
        """Start it or keep it running. An error fails it."""

    @abstractmethod
    def take_note(self, record: Record[S]) -> None:
        """Keep what the nodes last reported."""

    @abstractmethod
    def conclude(self, record: Record[S]) -> bool:
        """Do what remains once the nodes are gone, and say whether that is done."""

    def tidy(self, record: Record[S]) -> float | None:
        """Clean up after resting work, and say when to do so again."""
        return None
