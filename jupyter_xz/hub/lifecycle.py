"""The part of the lifecycle that machines and tasks share."""

import time
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Generic

from jupyter_xz.hub.cluster.objects import delete_claims
from jupyter_xz.hub.records import ACTIVE, OnCluster, Record, Records, S, Status
from jupyter_xz.hub.turns import places, waits
from jupyter_xz.specs.errors import Outage, XzError
from jupyter_xz.specs.gang import Ending

if TYPE_CHECKING:
    from jupyter_xz.hub.core import Hub

RETRY_SECONDS = 10
_SOON_SECONDS = 0.1  # between the steps of work that is starting or stopping
_STEADY_SECONDS = 0.5
_QUIET_SECONDS = 3  # between those of running work that has had no news for `_CALM_SECONDS`
_CALM_SECONDS = 10
_FAR_BACK_SECONDS = 10
_PLACES_PER_SECOND = 10  # faster than any queue moves
_WAITING = "What is shown may be out of date. "
_LONGEST_PAUSE = 30  # before a task that found no room tries again


class Requeue(Exception):
    """Have a task give up its nodes and wait for room again. The message says why."""


class Lifecycle(ABC, Generic[S]):
    """Moves a record towards its wish. Any step may be cut short and is then repeated."""

    def __init__(self, hub: "Hub", records: Records[S]) -> None:
        self.hub = hub
        self.records = records
        self._news: dict[str, tuple[Status, float]] = {}  # of running work, with when it came

    def step(self, key: str) -> float:
        """Take one step, and say how many seconds the next should wait."""
        record, (known, since) = self.records.by_id(key), self._news.pop(key, (None, 0))
        if record is None:
            return _STEADY_SECONDS
        try:
            if self._step(record):
                return _SOON_SECONDS
        except Outage as error:
            record.status.notices = [*_without_outage(record.status.notices), _WAITING + str(error)]
            if record.status.state in ("queued", "starting", "scheduling"):
                record.status.reason = str(error)
            self.records.save(record, 0 if record.active else time.time() + RETRY_SECONDS)
            return _STEADY_SECONDS
        if waits(record):  # far back in a long queue, there is no use in asking often
            place = places(self.hub.work()).get(key, 0)
            return min(max(place / _PLACES_PER_SECOND, _STEADY_SECONDS), _FAR_BACK_SECONDS)
        if record.status.state != "running":
            return _STEADY_SECONDS
        now = time.monotonic()
        since = since if record.status == known else now
        self._news[key] = record.status, since
        return _QUIET_SECONDS if now > since + _CALM_SECONDS else _STEADY_SECONDS

    def _step(self, record: Record[S]) -> bool:
        """Say whether the next step should follow soon."""
        status = record.status
        status.notices = _without_outage(status.notices)
        if status.state not in ACTIVE:
            if record.wish == "delete":
                self.release(record)
                self.hub.tensorboards.stop(record.id)
                self.hub.pods.files.remove(record)
                self.hub.discard(record.folder)
                self.records.remove(record)
                return False
            if not record.wants_start:
                self.records.save(record, self._rest(record))
                return False
            status.asked_at, status.notices, status.reason = time.time(), [], ""
            status.requeue = False
            status.ending = status.admitted_at = status.finished_at = None
            status.cluster = OnCluster(storage=status.cluster.storage, claims=status.cluster.claims)
            self.begin(record)
        if status.state != "stopping":
            status.served = record.serial
            if record.wish != "run":
                self.end(record, "stopped", "")
            else:
                try:
                    self.advance(record)
                except Outage:
                    raise
                except Requeue as why:
                    status.requeue = True
                    self.end(record, "stopped", str(why))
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
        status, nodes = record.status, self.hub.nodes_of(record)
        self.hub.pods.preparing.abandon(record)
        if status.nodes:
            done = nodes.wind_down(record)
            self.take_note(record)
            if not done:
                return
            status.last_nodes = list(status.nodes)
            nodes.remove_all(record)
            status.sync = nodes.leftovers(record)
        again, status.requeue = status.requeue, False
        if again and record.wish == "run" and status.ending == "stopped":
            status.cluster.pause = min(2 * status.cluster.pause, _LONGEST_PAUSE)
            status.cluster.retry_at = time.time() + status.cluster.pause
            self.requeue(record)
        elif self.conclude(record):
            status.state, status.finished_at = status.ending or "stopped", time.time()

    def _rest(self, record: Record[S]) -> float | None:
        """Look after work that is not running, and say when to look again."""
        if record.status.sync.pending:
            record.status.sync = self.hub.nodes_of(record).leftovers(record)
        if record.status.sync.pending:
            return time.time() + RETRY_SECONDS
        return self.tidy(record)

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

    def requeue(self, record: Record[S]) -> None:
        """Go back to waiting for room, with no nodes."""
        raise NotImplementedError

    def release(self, record: Record[S]) -> None:
        """Free what it keeps on clusters between starts."""
        delete_claims(self.hub, record)


def _without_outage(notices: list[str]) -> list[str]:
    return [notice for notice in notices if not notice.startswith(_WAITING)]
