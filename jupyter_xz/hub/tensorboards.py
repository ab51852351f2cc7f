"""TensorBoard for a task's log folder. It runs beside the hub, so a task need not be running."""

import os
import posixpath
import shutil
import subprocess
import sys
import threading
from collections import defaultdict
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from jupyter_xz.hub.cluster import plans
from jupyter_xz.hub.records import new_id
from jupyter_xz.hub.sharing import altered
from jupyter_xz.hub.task_lifecycle import TaskRecord
from jupyter_xz.runtimes.base import WORK
from jupyter_xz.specs.address import TENSORBOARD
from jupyter_xz.specs.errors import BadInput, Conflict, NotFound, XzError
from jupyter_xz.specs.mounts import Mount, MountPlan
from jupyter_xz.specs.paths import socket_folder
from jupyter_xz.specs.storages import Location
from jupyter_xz.specs.tasks import LOGS, TensorBoard, log_place
from jupyter_xz.storage.base import open_store, some
from jupyter_xz.storage.changes import Changes
from jupyter_xz.storage.mirror import Mirror
from jupyter_xz.storage.staging import Staging

if TYPE_CHECKING:
    from jupyter_xz.hub.core import Hub

_CHOSEN = "tensorboard"  # a file that names the folder which was last shown
_EVENTS = "tfevents"  # is in the name of each file that TensorBoard reads
_FETCH_SECONDS = 5
_OUTPUT = f"{WORK}/output"


@dataclass
class _Running:
    log_dir: str
    socket: Path
    process: "subprocess.Popen[bytes]"


class TensorBoards:
    def __init__(self, hub: "Hub", idle_seconds: float) -> None:
        self._hub = hub
        self._idle = idle_seconds
        self._running: dict[str, _Running] = {}
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def seen_by(self, hub: "Hub") -> "TensorBoards":
        return altered(self, _hub=hub)

    def open(self, name: str, log_dir: str | None) -> TensorBoard:
        record = self._hub.tasks.records.get(name)
        if log_dir:  # which all its viewers get, and may be in a mount that they cannot read
            self._hub.grants.need(record.thing, "write")
        given = log_dir or _chosen(record) or record.spec.log_dir or self._guess(record)
        folder = posixpath.normpath(PurePosixPath(WORK, "cache", record.spec.workdir, given))
        self._start(record, folder)
        (record.folder / _CHOSEN).write_text(folder, "utf-8")
        path = f"{TENSORBOARD}{record.id}/"
        return TensorBoard(log_dir=folder, url=self._hub.url + path, path=path)

    def socket(self, key: str) -> str:
        """A page that was left open starts it again."""
        record = self._hub.tasks.records.by_id(key)
        if not (record and (folder := _chosen(record))):
            raise NotFound("This task has been deleted, or its TensorBoard was never opened.")
        return str(self._start(record, folder).socket)

    def stop(self, key: str) -> None:
        if running := self._running.pop(key, None):
            running.process.kill()

    def close(self) -> None:
        for key in list(self._running):
            self.stop(key)

    def _guess(self, record: TaskRecord) -> str:
        """`$XZ_LOG_DIR` if the script writes there. Anything else is for the user to say."""
        found = set()
        for top in (_OUTPUT, f"{WORK}/cache"):
            keys = open_store(self._locate(record, top)).list()
            found |= {posixpath.dirname(f"{top}/{key}") for key in keys if _EVENTS in key}
        if any(PurePosixPath(folder).is_relative_to(f"{_OUTPUT}/{LOGS}") for folder in found):
            return f"{_OUTPUT}/{LOGS}"
        seen = (
            f"There are event files in {some(found, 5)}" if found else "It has no event files yet"
        )
        raise BadInput(f"{record.name} was given no log folder. {seen}.", field="log_dir")

    def _locate(self, record: TaskRecord, path: str) -> Location:
        """Where the hub can read what the task sees at `path`."""
        hub, spec = self._hub.of(record), record.spec
        if (group := hub.compute.group_of(spec)) and record.status.cluster.storage:
            mounts = plans.mounts_of(hub, record, group)[1]
            places = {}
        elif hub.team and (group or not hub.user.local):  # an upload could hold any link
            raise Conflict(f"The task {record.name!r} has not started, so it has no logs yet.")
        else:
            mounts = hub.library.plan(spec, "task", record.folder)[1]
            own = {"cache": record.folder / "cache", "output": record.folder / "output"}
            places = {f"{WORK}/{k}": Location(url=str(v)) for k, v in own.items()}
            places[f"{WORK}/share"] = Location(url=str(hub.share / record.owner))
        for plan in mounts:
            places |= dict.fromkeys(
                filter(None, (plan.mount.path, plan.mount.also_at)), plan.source
            )
        for place, below in ((spec.output_path, ""), (log_place(spec), LOGS)):
            places |= {place: places[_OUTPUT].below(below)} if place else {}
        for place, location in places.items():
            if PurePosixPath(path).is_relative_to(place) and not location.is_claim:
                return location.below(path[len(place) + 1 :])
        readable = some(place for place, location in places.items() if not location.is_claim)
        message = f"The hub cannot read the task's {path[:200]!r}. Choose a folder in {readable}."
        raise BadInput(message, field="log_dir")

    def _start(self, record: TaskRecord, log_dir: str) -> _Running:
        with self._locks[record.id]:
            running = self._running.get(record.id)
            if running and running.log_dir == log_dir and running.process.poll() is None:
                return running
            source = self._locate(record, log_dir)
            self.stop(record.id)
            copy, socket = self._hub.temporary / new_id(), Path(socket_folder(), "board")
            folder = Staging(copy).files if source.is_bucket else source.url
            mirror = _mirror(source, copy, self._hub.team) if source.is_bucket else None
            command = [sys.executable, "-m", "jupyter_xz.hub.tensorboard_server", str(socket)]
            with (log := record.folder / "tensorboard.log").open("wb") as errors:
                process = subprocess.Popen(
                    [*command, str(folder), str(self._idle)],
                    env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
                    cwd="/",
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    start_new_session=True,
                )
            running = _Running(log_dir, socket, process)
            assert process.stdout
            ready = b"ready\n" in iter(process.stdout.readline, b"")
            threading.Thread(target=self._tend, args=(running, mirror, copy), daemon=True).start()
            if not ready:
                said = log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise XzError(f"TensorBoard did not start: {said[:500]}")
            self._running[record.id] = running
            return running

    def _tend(self, running: _Running, mirror: Mirror | None, copy: Path) -> None:
        """Keep its copy of a bucket's folder fresh, and clean up after it."""
        with running.process:
            if mirror:
                with closing(mirror):
                    while running.process.poll() is None:
                        with suppress(subprocess.TimeoutExpired):
                            running.process.wait(_FETCH_SECONDS)
                        mirror.sync()
            running.process.wait()
        shutil.rmtree(running.socket.parent, ignore_errors=True)
        shutil.rmtree(copy, ignore_errors=True)


def _chosen(record: TaskRecord) -> str | None:
    path = record.folder / _CHOSEN
    return path.read_text("utf-8") if path.exists() else None


def _mirror(source: Location, folder: Path, team: bool) -> Mirror:
    """On a team's hub, neither a link nor a plugin's settings may lead to the hub's own files."""

    def is_wanted(path: str) -> bool:
        if team:
            return _EVENTS in posixpath.basename(path) and not path.endswith("/")
        return _EVENTS in path or "plugins/" in path

    def without_checkpoints(changes: Changes) -> set[str]:
        changes.pull[:] = filter(is_wanted, changes.pull)
        return set()

    mount = Mount(kind="task", name=LOGS, version=None, path=LOGS, read_only=True)
    mirror = Mirror(MountPlan(mount=mount, source=source, method="copy", folder=str(folder)), "hub")
    mirror.screen = without_checkpoints
    if team:
        mirror.make_no_links()
    mirror.sync()
    return mirror
