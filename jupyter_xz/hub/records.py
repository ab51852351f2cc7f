"""The stored record of each machine and task."""

import json
import secrets
import sqlite3
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

from pydantic import TypeAdapter

from jupyter_xz.hub.db import Database
from jupyter_xz.hub.sharing import Grants, Thing, altered
from jupyter_xz.specs.errors import Conflict, NotFound
from jupyter_xz.specs.gang import Ending, GangState
from jupyter_xz.specs.mounts import SyncStatus
from jupyter_xz.specs.nodes import NodeStatus
from jupyter_xz.specs.paths import write_private
from jupyter_xz.specs.work import Kind, WorkSpec

S = TypeVar("S", bound=WorkSpec)
Wish = Literal["run", "stop", "delete"]
KUBERNETES = "kubernetes"  # the runtime of a node that is a pod
ACTIVE = ("queued", "starting", "scheduling", "running", "stopping")


@dataclass(kw_only=True)
class Node:
    id: str
    number: int  # counts the nodes that its machine or task has ever had
    slot: int
    token: str = field(repr=False)
    gpus: list[str] | None = None
    runtime: str = "process"
    sockets: str = ""
    ip: str = ""
    port: int = 0
    launched: bool = False
    last: NodeStatus = field(default_factory=NodeStatus)
    pod: str = ""
    host: str = ""  # the cluster's node that the pod is on
    host_ip: str = ""


@dataclass(kw_only=True)
class OnCluster:
    storage: str = ""  # the id of the one that its files travel through
    claims: list[str] = field(default_factory=list)  # the groups in which a machine has claims
    image: str = ""  # this and the toolbox as addresses, once they are in the registry
    toolbox: str = ""
    start: int | None = None  # in its objects' names, from just before they are made
    size: int = 0  # the pods that its objects are made for
    ports: dict[int, dict[int, int]] = field(default_factory=dict)  # by slot, then by its own port
    suspended: bool = False  # its Job waits for Kueue
    placing: bool = False  # it must start whole, and some of its pods are yet to get a node
    partial_at: float | None = None  # since when it has only some of its nodes
    stuck_at: float | None = None  # since when a pod has been unable to start
    reason: str = ""  # of a wait that is no one node's
    retry_at: float = 0
    pause: float = 1  # doubles each time that it queues again


@dataclass(kw_only=True)
class Status:
    state: str
    reason: str = ""
    served: int = 0  # the serial of the last wish that was acted on
    asked_at: float = 0  # when it last asked for room
    admitted_at: float | None = None
    finished_at: float | None = None
    ending: Ending | None = None  # what `stopping` leads to
    nodes: list[Node] = field(default_factory=list)
    nodes_made: int = 0
    sync: SyncStatus = field(default_factory=SyncStatus)
    notices: list[str] = field(default_factory=list)
    image: str | None = None  # that its Python environment was made from
    cache_bytes: int = 0
    cache_stopped_at: float | None = None  # starts the cache's expiry
    gang: GangState = field(default_factory=GangState)
    losses: int = 0  # nodes lost since an attempt last began
    last_nodes: list[Node] = field(default_factory=list)
    model: str | None = None
    requeue: bool = False  # it gives up its nodes to wait again
    cluster: OnCluster = field(default_factory=OnCluster)


@dataclass(kw_only=True)
class Record(Generic[S]):
    id: str
    kind: Kind
    owner: str
    name: str
    created_at: float
    spec: S
    wish: Wish
    serial: int
    status: Status
    folder: Path
    archived: bool = False

    @property
    def thing(self) -> Thing:
        return Thing(self.kind, self.id, self.owner, self.name, self.spec.access)

    def name_for(self, other: "Record[Any]") -> str:
        """As the reason of other work gives it. Another user learns only whose it is."""
        return self.name if self.owner == other.owner else f"of {self.owner}"

    @property
    def wants_start(self) -> bool:
        return self.wish == "run" and self.serial > self.status.served

    @property
    def start_id(self) -> str:
        """Differs from one start to the next."""
        return f"{self.id}-{int(self.status.asked_at)}"

    @property
    def active(self) -> bool:
        return self.status.state in ACTIVE or self.wants_start

    def node_folder(self, node: Node) -> Path:
        return self.folder / "nodes" / f"{node.number:06}"

    def secrets(self) -> dict[str, str]:
        stored = json.loads((self.folder / "secrets.json").read_bytes())
        return {name: stored[name] for name in self.spec.secrets}


def write_secrets(folder: Path, values: dict[str, str]) -> None:
    write_private(folder / "secrets.json", json.dumps(values).encode())


def new_id() -> str:
    return secrets.token_hex(8)


_STATUS = TypeAdapter(Status)
_COLUMNS = "id, owner, name, created_at, spec, wish, serial, status, archived"


class Records(Generic[S]):
    """The records of one kind that a user can see."""

    def __init__(self, db: Database, home: Path, grants: Grants, kind: Kind, spec: type[S]) -> None:
        self.kind = kind
        self.root = home / f"{kind}s"
        self.root.mkdir(exist_ok=True)
        self._db = db
        self._grants = grants
        self._spec = TypeAdapter(spec)
        self._glanced: dict[str, tuple[sqlite3.Row, Record[S]]] = {}

    def seen_by(self, grants: Grants) -> "Records[S]":
        return altered(self, _grants=grants)

    def stored_in(self, db: Database) -> "Records[S]":
        return altered(self, _db=db)

    def draft(self, name: str, spec: S, wish: Wish, state: str) -> Record[S]:
        """A record that is not stored yet."""
        if self.find(name):
            raise self._taken(name)
        key, now = new_id(), time.time()
        return Record(
            id=key,
            kind=self.kind,
            owner=self._grants.user.name,
            name=name,
            created_at=now,
            spec=spec,
            wish=wish,
            serial=0,
            status=Status(state=state, asked_at=now),
            folder=self.root / key,
        )

    def insert(self, record: Record[S]) -> None:
        try:
            self._db.execute(
                "INSERT INTO workloads VALUES (?, ?, ?, ?, ?, ?, ?, 0, ?, ?, 0, 0, fold(?4))",
                *(record.id, self.kind, record.owner, record.name, record.created_at),
                *(_dump(record.spec), record.wish, _dump(record.status), record.active),
            )
        except sqlite3.IntegrityError as error:
            raise self._taken(record.name) from error

    def find(self, name: str) -> Record[S] | None:
        return next(iter(self._select("owner = ? AND name = ?", *self._grants.split(name))), None)

    def get(self, name: str) -> Record[S]:
        if record := self.find(name):
            return record
        raise NotFound(
            f"There is no {self.kind} named {name!r}. `jupyter xz {self.kind} list` shows them."
        )

    def by_id(self, key: str) -> Record[S] | None:
        return next(iter(self._select("id = ?", key)), None)

    def every(self, *, active: bool | None = None) -> list[Record[S]]:
        """Oldest first."""
        return self._select("1") if active is None else self._select("active = ?", active)

    def glance(self, *, only_active: bool) -> list[Record[S]]:
        """Oldest first, and not to be changed: each is parsed once, for all who wait in a queue."""
        known, now = self._glanced, {}
        for row in self._rows("active = 1" if only_active else "1"):
            earlier = known.get(row["id"])
            now[row["id"]] = earlier if earlier and earlier[0] == row else (row, self._parse(row))
        self._glanced = now
        return [record for _, record in now.values()]

    def page(self, conditions: dict[str, object], limit: int | None, skip: int) -> list[Record[S]]:
        """Newest first. Each condition is SQL with one parameter, and its value."""
        where = " AND ".join(["1", *conditions])
        values = (*conditions.values(), limit or -1, skip)
        return self._select(where, *values, rest="DESC LIMIT ? OFFSET ?")

    def archive(self, record: Record[S], archived: bool) -> Record[S]:
        self._db.execute("UPDATE workloads SET archived = ? WHERE id = ?", archived, record.id)
        return self._again(record)

    def wish(self, record: Record[S], wish: Wish) -> Record[S]:
        """Record what the user wants. A deletion cannot be taken back."""
        with self._db.transaction():
            self._db.execute(
                "UPDATE workloads SET wish = ?1, serial = serial + 1, due_at = 0,"
                " active = active OR ?1 = 'run' WHERE id = ?2 AND wish != 'delete'",
                wish,
                record.id,
            )
            return self._again(record)

    def respecify(self, record: Record[S]) -> None:
        try:
            self._db.execute(
                "UPDATE workloads SET name = ?1, folded = fold(?1), spec = ?2, due_at = 0,"
                " serial = serial + 1, wish = 'stop' WHERE id = ?3",
                *(record.name, _dump(record.spec), record.id),
            )
        except sqlite3.IntegrityError as error:
            raise self._taken(record.name) from error

    def save(self, record: Record[S], due_at: float | None = 0) -> None:
        """Store the status. If a wish came in since the record was read, it stays due."""
        self._db.execute(
            "UPDATE workloads SET status = ?1, due_at = CASE WHEN serial = ?4 THEN ?2 ELSE 0 END,"
            " active = ?3 OR (serial != ?4 AND wish = 'run') WHERE id = ?5"
            " AND (status != ?1 OR due_at IS NOT ?2 OR active != ?3)",
            *(_dump(record.status), due_at, record.active, record.serial, record.id),
        )

    def remove(self, record: Record[S]) -> None:
        self._db.execute("DELETE FROM workloads WHERE id = ?", record.id)

    def _again(self, record: Record[S]) -> Record[S]:
        return self.get(f"{record.owner}/{record.name}")

    def _select(self, where: str, *values: object, rest: str = "") -> list[Record[S]]:
        return list(map(self._parse, self._rows(where, *values, rest=rest)))

    def _rows(self, where: str, *values: object, rest: str = "") -> list[sqlite3.Row]:
        visible, mine = self._grants.visible("json_extract(spec, '$.access')")
        sql = f"SELECT {_COLUMNS} FROM workloads WHERE kind = ? AND {visible} AND {where}"
        return self._db.execute(f"{sql} ORDER BY created_at {rest}", self.kind, *mine, *values)

    def _parse(self, row: sqlite3.Row) -> Record[S]:
        return Record(
            id=row["id"],
            kind=self.kind,
            owner=row["owner"],
            name=row["name"],
            created_at=row["created_at"],
            spec=self._spec.validate_json(row["spec"]),
            wish=row["wish"],
            serial=row["serial"],
            status=_STATUS.validate_json(row["status"]),
            folder=self.root / row["id"],
            archived=bool(row["archived"]),
        )

    def _taken(self, name: str) -> Conflict:
        message = f"A {self.kind} named {name!r} exists already. Choose another name, or delete it."
        return Conflict(message, field="name")


def _dump(value: WorkSpec | Status) -> str:
    return json.dumps(asdict(value))
