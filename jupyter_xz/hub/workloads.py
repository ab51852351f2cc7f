"""The requests that machines and tasks both take."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Generic

from jupyter_xz.hub.cluster import plans
from jupyter_xz.hub.records import Record, Records, S
from jupyter_xz.specs.errors import BadInput, Conflict, Unavailable
from jupyter_xz.specs.work import WorkSpec, check_environment

if TYPE_CHECKING:
    from jupyter_xz.hub.core import Hub

DELETE_SECONDS = 120


class Workloads(Generic[S]):
    def __init__(self, hub: "Hub", records: Records[S]) -> None:
        self.hub = hub
        self.records = records

    def delete(self, name: str, *, force: bool = False) -> None:
        """Stop it, then remove it with its files. Unsynced writes hold it back unless forced."""
        record = self.records.get(name)
        deadline = time.monotonic() + DELETE_SECONDS
        if record.active and not (force and record.status.state == "stopping"):
            self._wish_stop(name)
            while (record := self.records.get(name)).active:
                message = f"{name!r} is still stopping. Delete it once it has, or with --force."
                self._pause(deadline, message)
        if record.status.sync.pending and not force:
            raise Conflict(
                f"{name!r} holds {record.status.sync.pending} write(s) that have not reached "
                "their storage. Wait for them to upload, or give them up with --force."
            )
        if force:
            self.hub.pods.forced.add(record.id)
        self.records.wish(record, "delete")
        self.hub.loop.wake()
        while self.records.by_id(record.id):
            self._pause(deadline, f"{name!r} is still being deleted. It will go by itself.")

    @contextmanager
    def _adding(self, record: Record[S]) -> Iterator[Path]:
        """A folder to fill, which then appears together with the record, or not at all."""
        with tempfile.TemporaryDirectory(dir=self.hub.temporary) as temporary:
            (folder := Path(temporary, record.kind)).mkdir()
            yield folder
            try:
                with self.hub.db.transaction():
                    self.records.insert(record)
                    folder.rename(record.folder)
            except BaseException:
                self.hub.discard(record.folder)
                raise

    def _wish_start(self, name: str) -> Record[S]:
        record = self.records.wish(self.records.get(name), "run")
        self.hub.loop.wake()
        return record

    def _wish_stop(self, name: str) -> Record[S]:
        record = self.records.wish(self.records.get(name), "stop")
        self.hub.loop.wake()
        return record

    def _pin(self, spec: S, nodes: int) -> S:
        """Check what the spec refers to, and fix its defaults and versions."""
        self.hub.compute.check(spec, nodes)
        spec.image = self.hub.images.pin(spec.image)
        spec = self.hub.library.pin(spec)
        if group := self.hub.compute.group_of(spec):
            plans.check(self.hub, spec, self.records.kind, group)
            return spec
        for plan in self.hub.library.plan(spec, self.records.kind, Path())[1]:
            if plan.source.is_claim:
                message = f"Only pods reach the storage {plan.mount.name!r}. Use a cluster's queue."
                raise BadInput(message, field="storages")
        return spec

    @staticmethod
    def _pause(deadline: float, message: str) -> None:
        if time.monotonic() > deadline:
            raise Unavailable(message)
        time.sleep(0.05)


def spec_of(request: WorkSpec, kind: type[S]) -> S:
    """The request without the fields that are never stored with a spec."""
    return kind(**{field.name: getattr(request, field.name) for field in fields(kind)})


def secret_values(spec: WorkSpec, given: dict[str, str], stored: dict[str, str]) -> dict[str, str]:
    """The value of each of the spec's secrets. A given value adds its name to the spec."""
    check_environment(given, "secret_values")
    spec.secrets = list(dict.fromkeys([*spec.secrets, *given]))
    values = stored | given
    if missing := [name for name in spec.secrets if name not in values]:
        raise BadInput(f"No value was given for the secret {missing[0]}.", field="secrets")
    return {name: values[name] for name in spec.secrets}
