"""Requests about machines."""

from dataclasses import asdict, replace
from pathlib import Path, PurePosixPath
from typing import Any, cast

from pydantic import TypeAdapter

from jupyter_xz.hub import permits
from jupyter_xz.hub.agents import Agent
from jupyter_xz.hub.cluster.plans import rendered
from jupyter_xz.hub.machine_lifecycle import MachineRecord, cache_expiry, ide_path
from jupyter_xz.hub.nodes import agent_of
from jupyter_xz.hub.records import ACTIVE, KUBERNETES, write_secrets
from jupyter_xz.hub.workloads import Workloads, secret_values, spec_of
from jupyter_xz.runtimes.base import WORK
from jupyter_xz.specs.base import iso
from jupyter_xz.specs.errors import BadInput, Conflict, NotFound
from jupyter_xz.specs.machines import Cache, Machine, MachineRequest, MachineSpec, MachineState
from jupyter_xz.specs.nodes import IDE_SOCKET
from jupyter_xz.specs.units import format_size, parse_size

_REQUEST = TypeAdapter(MachineRequest)
_MOUNT_FIELDS = ("datasets", "models", "code", "storages", "queue")
_NEARLY_FULL = 0.9


class Machines(Workloads[MachineSpec]):
    def create(self, request: MachineRequest, *, dry_run: bool = False) -> Machine:
        permits.check_new(self.hub, spec := spec_of(request, MachineSpec))
        spec = self._pin(spec, 1)
        values = secret_values(spec, request.secret_values, {})
        record = self.records.draft(spec.name, spec, "stop", "stopped")
        if dry_run:
            return replace(self._view(record), manifests=rendered(self.hub, record))
        with self._adding(record) as folder:
            write_secrets(folder, values)
        return self._view(record)

    def edit(self, name: str, changes: dict[str, Any], *, dry_run: bool = False) -> Machine:
        old = self.records.get(name)
        request = _REQUEST.validate_python(
            asdict(self.hub.in_my_words(old.spec, old.owner)) | changes
        )
        permits.check_new(self.hub, spec := spec_of(request, MachineSpec), old.spec)
        owner = self.hub.of(old)  # who must be able to read what an admin gives it
        spec = owner.machines._pin(owner.in_my_words(self._pin(spec, 1), self.hub.user.name), 1)
        values = secret_values(spec, request.secret_values, old.secrets())
        with self.hub.db.transaction():
            record = self.records.get(name)
            if record.active or record.wish == "delete":
                raise Conflict(f"The machine {name!r} is {_state(record)}. Stop it to edit it.")
            remounts = any(getattr(spec, key) != getattr(old.spec, key) for key in _MOUNT_FIELDS)
            if remounts and record.status.sync.pending:
                raise Conflict(
                    f"The machine {name!r} holds writes that have not reached their storage. "
                    "Its mounts and its queue can change once they have."
                )
            record.name, record.spec = spec.name, spec
            if not dry_run:
                self.records.respecify(record)
                write_secrets(record.folder, values)
        self.hub.loop.wake()
        return self._view(record)

    def start(self, name: str) -> Machine:
        permits.check_start(self.hub, self.records.get(name).spec)
        return self._view(self._wish_start(name))

    def stop(self, name: str) -> Machine:
        return self._view(self._wish_stop(name))

    def show(self, name: str) -> Machine:
        """With the agent's own word, so that a warning just before a stop is current."""
        record = self.records.get(name)
        if record.status.state == "running":
            node = record.status.nodes[0]
            node.last = self.hub.nodes.ask(node) or node.last
            record.status.sync = node.last.sync
        return self._view(record)

    def every(self) -> list[Machine]:
        return [self._view(record) for record in self.records.every()]

    def agent(self, name: str) -> Agent:
        node = self._running(self.records.get(name)).status.nodes[0]
        return self.hub.pods.reach(node) if node.runtime == KUBERNETES else agent_of(node)

    def work_root(self, name: str) -> str:
        record = self.records.get(name)
        runtime = next((node.runtime for node in record.status.nodes), "process")
        return self.hub.runtime(runtime).work_root(record.folder)

    def ide_socket(self, key: str) -> str:
        if (record := self.records.by_id(key)) is None:
            raise NotFound("This machine has been deleted, or is not shared with you.")
        self.hub.grants.need(record.thing, "write")
        return str(Path(self._running(record).status.nodes[0].sockets, IDE_SOCKET))

    def host_path(self, record: MachineRecord, path: str) -> Path:
        """Where this computer keeps what the machine sees at `path`."""
        seen = PurePosixPath(WORK, path)
        if seen.is_relative_to(stand_in := record.folder / "work"):
            seen = WORK / seen.relative_to(stand_in)
        binds, _ = self.hub.nodes.binds(record, isolated=not stand_in.exists())
        for bind in sorted(binds, key=lambda bind: -len(bind.target)):
            if seen.is_relative_to(bind.target):
                return Path(bind.source, seen.relative_to(bind.target)).resolve()
        if seen == PurePosixPath(WORK):
            raise BadInput(f"Choose a folder inside {WORK}, such as {WORK}/cache.", field="folder")
        return Path(seen).resolve()

    def _running(self, record: MachineRecord) -> MachineRecord:
        if record.status.state != "running":
            name = self.hub.grants.ref(record.owner, record.name)
            raise Conflict(
                f"The machine {name!r} is {_state(record)}. "
                f"Start it with `jupyter xz machine start {name}`."
            )
        if record.status.nodes[0].runtime != KUBERNETES:
            self.hub.user.need_local("use a machine that runs on the hub's computer")
        return record

    def _view(self, record: MachineRecord) -> Machine:
        spec = self.hub.in_my_words(record.spec, record.owner)
        status, state = record.status, _state(record)
        path = ide_path(record) if state == "running" else None
        expiry = None if record.active else cache_expiry(record)
        cache = Cache(
            used_bytes=status.cache_bytes,
            limit_bytes=parse_size(spec.cache_size),
            expires_at=None if expiry is None else iso(expiry),
        )
        reported = [warning for node in status.nodes for warning in node.last.warnings]
        return Machine(
            **self.hub.grants.owned(record.thing),
            state=state,
            reason=status.reason if state == status.state else "",
            url=path and self.hub.url + path,
            ide_path=path,
            ide=spec.ide,
            image=str(spec.image),
            queue=str(spec.queue),
            created_at=iso(record.created_at),
            spec=spec,
            cache=cache,
            mounts=self.hub.of(record).library.mounts(record.spec, "machine"),
            sync=status.sync,
            node=next((node.host for node in status.nodes if node.host), None),
            accelerators=[gpu for node in status.nodes for gpu in node.gpus or ()],
            warnings=status.notices + _cache_warnings(cache) + reported,
        )


def _state(record: MachineRecord) -> MachineState:
    """The state, counting a wish that the loop has yet to act on."""
    leaving = any(node.last.phase == "stopping" for node in record.status.nodes)  # as when idle
    if record.status.state in ACTIVE and (record.wish != "run" or leaving):
        return "stopping"
    if record.wants_start and record.status.state != "running":
        return "starting"
    return cast(MachineState, record.status.state)


def _cache_warnings(cache: Cache) -> list[str]:
    if cache.used_bytes < _NEARLY_FULL * cache.limit_bytes:
        return []
    how = "over its size" if cache.used_bytes > cache.limit_bytes else "nearly full"
    return [
        f"/work/cache is {how}: {format_size(cache.used_bytes)} of "
        f"{format_size(cache.limit_bytes)}. Delete files, or raise the cache size."
    ]
