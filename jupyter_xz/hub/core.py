"""The hub: everything wired together, with no HTTP."""

import getpass
import logging
import os
import shutil
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from jupyter_xz.hub import backup
from jupyter_xz.hub.audit import Audit
from jupyter_xz.hub.catalog import Use
from jupyter_xz.hub.cluster.groups import Groups
from jupyter_xz.hub.cluster.images import base_image
from jupyter_xz.hub.cluster.nodes import Pods
from jupyter_xz.hub.compute import Compute, find_gpus
from jupyter_xz.hub.db import Database
from jupyter_xz.hub.images import Images
from jupyter_xz.hub.library import Library
from jupyter_xz.hub.loop import Loop
from jupyter_xz.hub.machine_lifecycle import MachineLifecycle
from jupyter_xz.hub.machines import Machines
from jupyter_xz.hub.nodes import Nodes
from jupyter_xz.hub.records import Record, Records, S, new_id
from jupyter_xz.hub.sharing import Actor, Grants, Thing, altered
from jupyter_xz.hub.task_files import Snapshots
from jupyter_xz.hub.task_lifecycle import TaskLifecycle
from jupyter_xz.hub.tasks import Tasks
from jupyter_xz.hub.tensorboards import TensorBoards
from jupyter_xz.hub.users import Users
from jupyter_xz.runtimes.base import Runtime
from jupyter_xz.runtimes.container import ContainerRuntime
from jupyter_xz.runtimes.process import ProcessRuntime
from jupyter_xz.specs.address import is_team_home
from jupyter_xz.specs.assets import AssetKind
from jupyter_xz.specs.groups import GroupSpec
from jupyter_xz.specs.machines import MachineSpec
from jupyter_xz.specs.paths import remove
from jupyter_xz.specs.tasks import TaskSpec
from jupyter_xz.specs.work import WorkSpec


@dataclass(kw_only=True)
class Settings:
    gpus: list[str] | None = None
    sandbox: bool = True
    pass_env: tuple[str, ...] = ()
    data_cache_bytes: int
    prometheus: str
    tensorboard_idle: float


class Hub:
    """The caller holds the lock of `home`, and serves the REST API on `socket` and at `url`.

    It acts as its owner, who is an admin. `as_user` gives the same hub as another user has it.
    """

    def __init__(
        self,
        home: Path,
        settings: Settings,
        *,
        socket: str,
        url: str,
        log: logging.Logger,
        shut_down: Callable[[], object],
    ) -> None:
        self.home = home
        self.socket = socket
        self.url = url
        self.log = log
        self.shut_down = shut_down
        self.data_cache_bytes = settings.data_cache_bytes
        self.prometheus = settings.prometheus
        self.temporary = home / "tmp"
        self.temporary.mkdir(exist_ok=True)
        for left_over in self.temporary.iterdir():
            self.discard(left_over)
        backup.take_over(home, self.discard)
        self.db = Database(home / backup.DATABASE)
        self.owner = self._owner()
        self.root = self
        self.team = is_team_home(home)
        self.users = Users(self.db, self.owner, self.team)
        self.user = self.users.actor(self.owner)
        self.grants = Grants(self.db, self.user)
        self.audit = Audit(self.db)
        self.share = home / "share"

        machines = Records(self.db, home, self.grants, "machine", MachineSpec)
        tasks = Records(self.db, home, self.grants, "task", TaskSpec)
        self.machines = Machines(self, machines)
        self.tasks = Tasks(self, tasks)
        self.snapshots = Snapshots(self.temporary / "snapshots")
        gpus = find_gpus() if settings.gpus is None else settings.gpus
        self.groups = Groups(self)
        self.compute = Compute(self.db, gpus, self.work, self.groups)
        self.library = Library(self.db, home, self.grants, self._library_users)
        self.images = Images(self)
        self.process = ProcessRuntime(home, sandbox=settings.sandbox, pass_env=settings.pass_env)
        self.container = ContainerRuntime(home, pass_env=settings.pass_env)
        self.tensorboards = TensorBoards(self, settings.tensorboard_idle)
        self.nodes = Nodes(self)
        self.pods = Pods(self)
        self.task_lifecycle = TaskLifecycle(self, tasks)
        steps = {"machine": MachineLifecycle(self, machines).step, "task": self.task_lifecycle.step}
        self.loop = Loop(self.db, steps, log)
        self.loop.start()

    def as_user(self, user: Actor) -> "Hub":
        root = self.root
        if user == root.user:
            return root
        grants = Grants(self.db, user)
        hub = altered(root, user=user, grants=grants, library=root.library.seen_by(grants))
        hub.machines = Machines(hub, root.machines.records.seen_by(grants))
        hub.tasks = Tasks(hub, root.tasks.records.seen_by(grants))
        hub.images = root.images.seen_by(hub)
        hub.tensorboards = root.tensorboards.seen_by(hub)
        return hub

    def of(self, record: Record[Any]) -> "Hub":
        """The hub of the record's owner, in whose words its spec is."""
        mine = record.owner == self.user.name
        return self if mine else self.as_user(self.users.actor(record.owner))

    def in_my_words(self, spec: S, writer: str) -> S:
        """A pinned spec of any user, with all that it refers to named as this user names it."""
        if writer == self.user.name:
            return spec
        spec = self.library.respelled(spec, writer)
        spec.image = self.images.respell(str(spec.image), writer)
        if isinstance(spec, TaskSpec) and spec.machine:
            spec.machine = self.grants.respell(spec.machine, writer)
        return spec

    def thing(self, kind: str, name: str) -> Thing:
        if kind in ("machine", "task"):
            return (self.machines if kind == "machine" else self.tasks).records.get(name).thing
        if kind == "storage":
            return self.library.storages.thing(name)
        return self.library.catalog.thing(cast(AssetKind, kind), name)

    def storage_of(self, group: GroupSpec) -> str | None:
        return group.storage and self.grants.respell(group.storage, self.owner)

    def base_image_of(self, group: GroupSpec) -> str:
        return self.images.respell(base_image(group), self.owner)

    def runtime(self, name: str) -> Runtime:
        return self.process if name == "process" else self.container

    def nodes_of(self, record: Record[Any]) -> Nodes:
        return self.pods if self.compute.group_of(record.spec) else self.nodes

    def discard(self, path: Path) -> None:
        """Move a folder out of the way at once, and remove it in the background."""
        if path.exists():
            doomed = path.rename(self.temporary / new_id())
            threading.Thread(target=_remove, args=(doomed,), daemon=True).start()

    def close(self) -> None:
        """Let go of the state. Machines and tasks run on, and the next hub adopts them."""
        self.loop.close()
        self.tensorboards.close()
        self.nodes.close()
        self.pods.close()
        self.groups.close()
        self.images.close()
        self.library.close()
        self.db.close()

    def _owner(self) -> str:
        """Whoever first ran this hub, so that a changed login name hides nothing."""
        self.db.execute("INSERT OR IGNORE INTO facts VALUES ('owner', ?)", _login_name())
        return str(self.db.execute("SELECT value FROM facts WHERE key = 'owner'")[0][0])

    def work(self) -> list[Record[Any]]:
        """Every user's machines and unfinished tasks, only to be read."""
        machines, tasks = self.root.machines.records, self.root.tasks.records
        return [*machines.glance(only_active=False), *tasks.glance(only_active=True)]

    def _library_users(self) -> list[tuple[Use, WorkSpec]]:
        users = [(Use(r.kind, r.owner, r.name), r.spec) for r in self.work()]
        for group in self.groups.specs():
            storages = [group.storage] if group.storage else []
            spec = WorkSpec(image=group.base_image, storages=storages)
            users.append((Use("group", self.owner, group.name), spec))
        return users


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # containers often run as an id with no name
        return f"user{os.getuid()}"


def _remove(path: Path) -> None:
    try:
        remove(path)
    except OSError:  # such as what a container wrote as another user
        shutil.rmtree(path, ignore_errors=True)
