"""Admit, launch, observe and remove the nodes of machines and tasks alike, on this computer."""

import ipaddress
import os
import secrets
import shutil
import socket
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from jupyter_xz.hub import layout
from jupyter_xz.hub.agents import Agent, Tunnel
from jupyter_xz.hub.records import Node, Record, Records, new_id
from jupyter_xz.runtimes.base import WORK
from jupyter_xz.specs.errors import Outage, Unavailable
from jupyter_xz.specs.mounts import MountPlan, SyncStatus
from jupyter_xz.specs.nodes import AGENT_LOG, PLAN_FILE, STATUS_FILE, Bind, NodePlan, NodeStatus
from jupyter_xz.specs.paths import socket_folder

if TYPE_CHECKING:
    from jupyter_xz.hub.core import Hub

START_SECONDS = 180  # of silence from an agent that is starting
SILENT_SECONDS = 20  # and from one that has started
_STATUS = TypeAdapter(NodeStatus)
Complete = Callable[[NodePlan, Node], None]  # adds what is a machine's or a task's to a plan


class Nodes:
    def __init__(self, hub: "Hub") -> None:
        self._hub = hub
        self._tunnels: dict[str, Tunnel] = {}
        self._answer_by: dict[str, float] = {}
        self._misses: Counter[str] = Counter()

    def admit(self, records: Records[Any], record: Record[Any], fewest: int, most: int) -> str:
        """Add as many nodes as there is room for, or say why there is none."""
        status = record.status
        with self._hub.db.transaction():
            room = self._hub.compute.room(record, fewest, most)
            for gpus in room.nodes:
                slots = {node.slot for node in status.nodes}
                self.add(record, min(set(range(len(slots) + 1)) - slots), gpus)
            if room.nodes:
                records.save(record)
        return room.reason

    def add(self, record: Record[Any], slot: int, gpus: list[str] | None) -> None:
        status = record.status
        peers = record.kind == "task" and status.nodes
        token = status.nodes[0].token if peers else secrets.token_urlsafe(32)
        status.nodes.append(
            Node(id=new_id(), number=status.nodes_made, slot=slot, token=token, gpus=gpus)
        )
        status.nodes_made += 1

    def start(self, records: Records[Any], record: Record[Any], complete: Complete) -> None:
        """Launch the nodes that are new."""
        new = [node for node in record.status.nodes if not node.launched]
        for node in new:
            if record.kind == "task" and not node.port:
                node.ip, node.port = _loopback_address(record.id, node.slot)
        for node in new:
            plan = self._plan(record, node)
            complete(plan, node)
            self._launch(records, record, node, plan)

    def _plan(self, record: Record[Any], node: Node) -> NodePlan:
        hub, folder = self._hub, record.node_folder(node)
        image = hub.of(record).images.plan(record.spec.image)
        node.runtime = image.runtime
        node.sockets = node.sockets if os.path.isdir(node.sockets) else socket_folder()
        work = hub.runtime(node.runtime).work_root(record.folder)
        binds, mounts = self.binds(record, isolated=work == WORK)
        for path in (folder, *(Path(bind.source) for bind in self._own_binds(record))):
            path.mkdir(parents=True, exist_ok=True)
        if work != WORK:
            self._tell_of_stand_in(record, work, binds)
        return NodePlan(
            id=node.id,
            name=record.name,
            token=node.token,
            folder=str(folder),
            sockets=node.sockets,
            state=str(record.folder),
            work=work,
            image=image,
            binds=binds,
            mounts=mounts,
            resources=hub.compute.resources(record.spec),
            gpus=node.gpus,
            env=record.spec.env,
            secrets=record.secrets(),
            slot=node.slot,
            cache_limit=hub.data_cache_bytes,
        )

    def binds(self, record: Record[Any], *, isolated: bool) -> tuple[list[Bind], list[MountPlan]]:
        binds, mounts = self._hub.of(record).library.plan(
            record.spec, record.kind, record.folder, isolated, record.start_id
        )
        return self._own_binds(record) + binds, mounts

    def _launch(
        self, records: Records[Any], record: Record[Any], node: Node, plan: NodePlan
    ) -> None:
        runtime = self._hub.runtime(node.runtime)
        records.save(record)  # first, so that a hub killed from here on leaves nothing unknown
        if not runtime.alive(node.id, Path(plan.folder)):
            runtime.stop(node.id, Path(plan.folder))
            try:
                self._hub.library.attach(plan.mounts)
            except Unavailable as error:  # the bucket of a lazy mount
                if record.kind == "task":
                    raise Outage(f"Waiting for its storage. {error}") from None
                raise
            runtime.start(plan)
        node.launched = True
        records.save(record)

    def observe(self, record: Record[Any], node: Node) -> bool:
        """Refresh `node.last`, and say whether the agent exists."""
        folder = record.node_folder(node)
        if not self._hub.runtime(node.runtime).alive(node.id, folder):
            self.read_last(record, node)
            return False
        self._answer_by.setdefault(node.id, _deadline(node))
        if node.id not in self._tunnels:
            self._tunnels[node.id] = Tunnel(agent_of(node), self._hub.socket, record.thing, True)
        if answer := self.ask(node):
            node.last = answer
            self._answer_by[node.id] = _deadline(node)
            del self._misses[node.id]
        else:
            self._misses[node.id] += 1
        return True

    def read_last(self, record: Record[Any], node: Node) -> None:
        with suppress(FileNotFoundError):
            node.last = _STATUS.validate_json((record.node_folder(node) / STATUS_FILE).read_bytes())

    def ask(self, node: Node) -> NodeStatus | None:
        with suppress(Unavailable):
            return _STATUS.validate_python(agent_of(node).call("GET", "status", timeout=3))
        return None

    def silent(self, node: Node) -> bool:
        """It takes several misses, so that a hub that was itself held up blames no one."""
        return self._misses[node.id] > 2 and time.monotonic() > self._answer_by[node.id]

    def tell(self, node: Node, path: str, body: Any = None) -> None:
        """Pass on a wish. The loop repeats it until the node's status shows it."""
        with suppress(Unavailable):
            agent_of(node).call("POST", path, json=body, timeout=3)

    def wind_down(self, record: Record[Any]) -> bool:
        """Ask every node to end. Say whether all have ended or fallen silent."""
        done = True
        for node in record.status.nodes:
            if self.observe(record, node) and not self.silent(node):
                self.tell(node, "stop")
                done = False
        return done

    def remove(self, record: Record[Any], node: Node) -> None:
        folder = record.node_folder(node)
        self._hub.runtime(node.runtime).stop(node.id, folder)
        del self._misses[node.id]
        self._answer_by.pop(node.id, None)
        (folder / PLAN_FILE).unlink(missing_ok=True)
        self.forget(record, node)

    def forget(self, record: Record[Any], node: Node) -> None:
        if tunnel := self._tunnels.pop(node.id, None):
            tunnel.close()
        if node.sockets:
            shutil.rmtree(node.sockets, ignore_errors=True)
        record.status.nodes.remove(node)

    def remove_all(self, record: Record[Any]) -> None:
        for node in list(record.status.nodes):
            self.remove(record, node)
        _rescue(record.folder / "work", record.folder / "cache")
        for name in ("work", "scratch"):
            self._hub.discard(record.folder / name)

    def leftovers(self, record: Record[Any]) -> SyncStatus:
        """For work with no nodes: upload what they could not, and say what is left."""
        library = self._hub.of(record).library
        return library.leftovers(record.spec, record.kind, record.folder, record.name)

    def give_up(self, record: Record[Any], node: Node) -> str:
        """Make way for a node's replacement, and say why it needs one."""
        return "Its agent does not answer" if self.silent(node) else self.last_words(record, node)

    def last_words(self, record: Record[Any], node: Node) -> str:
        """Why an agent is gone."""
        if node.last.phase in ("failed", "ended"):
            return node.last.reason
        log = record.node_folder(node) / AGENT_LOG
        lines = log.read_text(errors="replace").strip().splitlines() if log.exists() else []
        if node.last.phase == "starting" and lines:
            return f"Its agent could not start: {lines[-1][:500]} (see {log})"
        return "Its agent was killed, or the computer restarted"

    def caller(self, token: str) -> Tunnel | None:
        """The node whose requests bear this token."""
        for tunnel in list(self._tunnels.values()):
            if secrets.compare_digest(tunnel.agent.token.encode(), token.encode()):
                return tunnel
        return None

    def close(self) -> None:
        for tunnel in list(self._tunnels.values()):
            tunnel.close()

    def _own_binds(self, record: Record[Any]) -> list[Bind]:
        sources = {
            "cache": record.folder / "cache",
            "mount": record.folder / "scratch",
            "share": self._hub.share / record.owner,
        }
        if record.kind == "task":
            sources["output"] = record.folder / "output"
        binds = [Bind(source=str(path), target=f"{WORK}/{name}") for name, path in sources.items()]
        return binds + layout.binds(record.spec, str(record.folder / "output"), str(record.folder))

    def _tell_of_stand_in(self, record: Record[Any], work: str, binds: list[Bind]) -> None:
        notices = [
            f"Nothing is mounted at {bind.target}: that needs a private namespace."
            for bind in binds
            if not Path(bind.target).is_relative_to(WORK)
        ]
        if not (told := self._hub.home / "told-no-namespace").exists():
            told.touch()
            notices.append(
                f"This computer gives no private /work ({self._hub.process.sandbox_problem}). "
                f"Its folders are under $XZ_WORK instead, here {work}."
            )
        record.status.notices = list(dict.fromkeys(record.status.notices + notices))


def _rescue(stand_in: Path, cache: Path) -> None:
    """The stand-in for `/work` is read-only, which does not hold root back."""
    if stand_in.exists():
        stand_in.chmod(0o755)
        for path in [path for path in stand_in.iterdir() if not path.is_symlink()]:
            taken = os.path.lexists(cache / path.name)
            path.rename(cache / f"{new_id()[:6]}-{path.name}" if taken else cache / path.name)


def _loopback_address(task_id: str, slot: int) -> tuple[str, int]:
    """An address of the node's own in 127.0.0.0/8. Only Linux answers on all of those."""
    network = 1 + int(task_id, 16) % 250
    own = ipaddress.IPv4Address(f"127.{network}.{int(task_id[:2], 16) % 250}.1") + slot
    ip = str(own) if sys.platform == "linux" else "127.0.0.1"
    with socket.create_server((ip, 0)) as probe:
        return ip, probe.getsockname()[1]


def _deadline(node: Node) -> float:
    return time.monotonic() + (START_SECONDS if node.last.phase == "starting" else SILENT_SECONDS)


def agent_of(node: Node) -> Agent:
    return Agent(node.sockets, node.token)
