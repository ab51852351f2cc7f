"""The saves and pushes that are under way, and the one that a hand-off needs."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from jupyter_xz.hub.machine_lifecycle import MachineRecord
from jupyter_xz.hub.records import new_id
from jupyter_xz.hub.save_steps import AGENT_SECONDS, Saving, push
from jupyter_xz.hub.sharing import altered
from jupyter_xz.images.environment import kept_change
from jupyter_xz.images.jobs import Job
from jupyter_xz.specs.base import iso
from jupyter_xz.specs.errors import Conflict, NotFound, Unavailable, XzError
from jupyter_xz.specs.saves import Contents, Save, SaveKind, SaveSource, SaveSpec

if TYPE_CHECKING:
    from jupyter_xz.hub.core import Hub
    from jupyter_xz.hub.images import Images

MOST_AT_ONCE = 16
_MOST_REMEMBERED = 100


class Saves:
    def __init__(self, hub: "Hub", images: "Images") -> None:
        self._hub, self._images = hub, images
        self._lock = threading.Lock()
        self._saves: dict[str, tuple[Save, Job, str]] = {}  # with who began it
        self._hand_offs: dict[str, threading.Lock] = {}

    def seen_by(self, hub: "Hub", images: "Images") -> "Saves":
        return altered(self, _hub=hub, _images=images)

    def preview(self, source: SaveSource, root: Path) -> Contents:
        return Saving(self._hub, source, root).preview()

    def start(self, spec: SaveSpec, root: Path) -> Save:
        """`root` is what paths are relative to when no machine is named."""
        if spec.push:
            self._hub.user.need_admin("push with the hub's registry logins", "push")
        saving, save = Saving(self._hub, spec, root), _new(spec.kind, spec.name, spec.machine)
        return self._run(save, lambda job: saving.run(spec, save, job))

    def push(self, text: str, reference: str) -> Save:
        image = self._images.find(text)
        save = _new("image", image.name, None)
        if image.name != image.reference:
            save.name, _, save.version = image.name.partition(":")
        return self._run(save, lambda job: push(self._images, image, reference, save, job))

    def for_hand_off(self, machine: str) -> str:
        """The machine's own image, or one that also holds the packages changed since."""
        record = self._hub.machines.records.get(machine)
        if record.status.state != "running":
            return self._for_stopped(record)
        with self._hand_offs.setdefault(record.id, threading.Lock()):
            agent = self._hub.machines.agent(machine)
            software = agent.call("POST", "save/change", json={}, timeout=AGENT_SECONDS)
            if software is None:
                return str(record.spec.image)
            return self._saved_before(record.spec.image, software) or self._save_now(record, None)

    def for_a_cluster(self, machine: str, base: str) -> str:
        """A `host` machine's packages and this computer's, laid on `base`."""
        record, agent = self._hub.machines.records.get(machine), self._hub.machines.agent(machine)
        with self._hand_offs.setdefault(record.id, threading.Lock()):
            software = agent.call("POST", "save/whole", json={}, timeout=AGENT_SECONDS)
            return self._saved_before(base, software) or self._save_now(record, base)

    def _save_now(self, record: MachineRecord, base: str | None) -> str:
        spec = SaveSpec(
            kind="image",
            machine=record.name,
            base=base,
            name=f"{record.name[:116]}-environment",
            description=f"The packages of the machine {record.name}, saved for its tasks",
        )
        key = self.start(spec, Path()).id
        self._saves[key][1].ended.wait()
        if (save := self.show(key)).state != "succeeded":
            raise XzError(f"The machine's packages could not be saved for the task: {save.reason}")
        return f"{save.name}:{save.version}"

    def _for_stopped(self, record: MachineRecord) -> str:
        """Only a running machine can be saved, and a task must not silently lack its packages."""
        kept = record.status.image == record.spec.image
        if not (software := kept and kept_change(record.folder / "env")):
            return str(record.spec.image)
        if saved := self._saved_before(record.spec.image, software):
            return saved
        raise Conflict(
            f"The machine {record.name!r} has packages that are in no image. Start it, so that "
            "they can be saved for the task, or choose an --image."
        )

    def _saved_before(self, below: str | None, software: str) -> str | None:
        for asset in self._images.catalog.list("image"):
            for version in asset.versions:
                made = version.details.get("from"), version.details.get("software")
                if made == (below, software) and asset.owner == self._hub.user.name:
                    return f"{asset.name}:{version.version}"
        return None

    def show(self, key: str) -> Save:
        if key not in self._mine():
            raise NotFound(
                "The hub knows no such save. If it restarted meanwhile, the save made a whole "
                "version or none: look in the catalog."
            )
        save, job, _ = self._saves[key]
        state = job.state  # first, so that an ended save shows all that it made
        done = min(job.done_bytes, job.total_bytes or job.done_bytes)
        return replace(
            save, state=state, reason=job.reason, done_bytes=done, total_bytes=job.total_bytes
        )

    def every(self) -> list[Save]:
        with self._lock:
            return [self.show(key) for key in reversed(self._mine())]

    def cancel(self, key: str) -> Save:
        self.show(key)
        job = self._saves[key][1]
        job.cancelled.set()
        job.ended.wait(5)
        return self.show(key)

    def close(self) -> None:
        jobs = [job for _, job, _ in list(self._saves.values())]
        for job in jobs:
            job.cancelled.set()
        for job in jobs:
            job.ended.wait(5)

    def _mine(self) -> list[str]:
        return [key for key, (*_, user) in list(self._saves.items()) if user == self._hub.user.name]

    def _run(self, save: Save, work: Callable[[Job], None]) -> Save:
        job = Job()
        with self._lock:
            ended = [key for key, (_, other, _) in self._saves.items() if other.ended.is_set()]
            if len(self._saves) - len(ended) >= MOST_AT_ONCE:
                raise Unavailable(f"{MOST_AT_ONCE} saves are under way. Wait for one to end.")
            for key in ended[:-_MOST_REMEMBERED]:
                del self._saves[key]
            self._saves[save.id] = save, job, self._hub.user.name
        job.start(lambda: work(job))
        return self.show(save.id)


def _new(kind: SaveKind, name: str, machine: str | None) -> Save:
    return Save(id=new_id(), kind=kind, name=name, machine=machine, created_at=iso(time.time()))
