"""Who asks, what they call others' things, and what they may do with them."""

import json
import re
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, cast

from jupyter_xz.hub.db import Database
from jupyter_xz.specs.errors import BadInput, Forbidden
from jupyter_xz.specs.storages import EMBEDDED
from jupyter_xz.specs.users import Rights, Sharing
from jupyter_xz.specs.work import Access

T = TypeVar("T")
_RANKS: tuple[str, ...] = ("private", "read", "write", "own")
# The storages that take every user's new versions: the hub owner's default, then each group's.
COMMON_STORAGES = """
    SELECT id, owner, name FROM storages JOIN facts ON key = 'owner'
    WHERE (owner = value AND is_default) OR iif(owner = value, name, owner || '/' || name)
        IN (SELECT json_extract(spec, '$.storage') FROM groups)
    ORDER BY owner != value OR NOT is_default
"""
_SET_ACCESS = {
    "machine": "UPDATE workloads SET spec = json_set(spec, '$.access', ?) WHERE id = ?",
    "task": "UPDATE workloads SET spec = json_set(spec, '$.access', ?) WHERE id = ?",
    "storage": "UPDATE storages SET access = ? WHERE id = ?",
}


@dataclass(frozen=True)
class Actor:
    name: str
    admin: bool = False
    urgent: bool = False
    local: bool = False  # may run programs on the hub's computer, and name its files
    teams: tuple[str, ...] = ()

    def need_admin(self, what: str, field: str | None = None) -> None:
        if not self.admin:
            raise Forbidden(f"Only an admin may {what}.", field=field)

    def need_local(self, what: str, field: str | None = None) -> None:
        if not self.local:
            raise Forbidden(f"Only an admin may {what}.", field=field)


class Thing(NamedTuple):
    """A machine, task, asset or storage."""

    kind: str
    id: str
    owner: str
    name: str
    access: Access

    def __str__(self) -> str:
        return f"{self.kind} {self.owner}/{self.name}"


def altered(part: T, **attributes: object) -> T:
    """A copy that shares all its state with `part`, apart from these."""
    changed = copy(part)
    vars(changed).update(attributes)
    return changed


class Grants:
    """The names and rights of one user."""

    def __init__(self, db: Database, user: Actor) -> None:
        self.user = user
        self._db = db
        self._grantees = json.dumps([f"user {user.name}", *(f"team {t}" for t in user.teams)])

    def split(self, ref: str) -> tuple[str, str]:
        """The owner and the name in `[OWNER/]NAME`."""
        owner, slash, name = ref.rpartition("/")
        return owner if slash else self.user.name, name

    def ref(self, owner: str, name: str) -> str:
        return name if owner == self.user.name else f"{owner}/{name}"

    def respell(self, reference: str, writer: str) -> str:
        """What another user calls `[OWNER/]NAME[:...][@...]`, as this one calls it."""
        head = re.split("[:@]", reference)[0]
        owner, _, name = head.rpartition("/")
        return self.ref(owner or writer, name) + reference[len(head) :]

    def visible(self, access: str = "access") -> tuple[str, list[str]]:
        """SQL that holds for the rows that this user may read, and its parameters."""
        if self.user.admin:
            return "1", []
        shared = "SELECT object_id FROM shares WHERE grantee IN (SELECT value FROM json_each(?))"
        sql = f"(owner = ? OR {access} != 'private' OR id IN ({shared}))"
        return sql, [self.user.name, self._grantees]

    def rights(self, thing: Thing) -> Rights:
        """Of something that the user can see."""
        if self.user.admin:
            return "own"
        if thing.owner == self.user.name:
            return self._without_being_admin(thing)
        rows = self._db.execute(
            "SELECT level FROM shares WHERE object_id = ?"
            " AND grantee IN (SELECT value FROM json_each(?))",
            *(thing.id, self._grantees),
        )
        return cast(Rights, max("read", thing.access, *(r[0] for r in rows), key=_RANKS.index))

    def _without_being_admin(self, own: Thing) -> Rights:
        """An admin's machine does not manage what the admin keeps for everyone."""
        if own.kind == "storage":
            common = (row["id"] for row in self._db.execute(COMMON_STORAGES))
            return "write" if own.id in common else "own"
        sql = "SELECT 1 FROM versions WHERE asset_id = ? AND source = 'Preset'"
        return "read" if self._db.execute(sql, own.id) else "own"

    def need(self, thing: Thing, wanted: Rights) -> None:
        if _RANKS.index(self.rights(thing)) < _RANKS.index(wanted):
            if thing.owner == self.user.name:
                self.user.need_admin(f"change the {thing}, which everyone uses")
            raise Forbidden(
                f"Only the owner of the {thing} may do that."
                if wanted == "own"
                else f"You may only read the {thing}. Ask {thing.owner} for write access."
            )

    def need_to_own(self, thing: Thing, what: str) -> None:
        """For what uses its owner's secrets and names, which not even an admin does."""
        if thing.owner != self.user.name:
            raise Forbidden(f"Only {thing.owner} may {what} the {thing}.", field=thing.kind)

    def owned(self, thing: Thing) -> dict[str, Any]:
        """The fields of `Owned`."""
        ref = self.ref(thing.owner, thing.name)
        return {"name": thing.name, "owner": thing.owner, "ref": ref, "rights": self.rights(thing)}

    def sharing(self, thing: Thing) -> Sharing:
        found = Sharing(access=thing.access)
        sql = "SELECT grantee, level FROM shares WHERE object_id = ? ORDER BY grantee"
        for grantee, level in self._db.execute(sql, thing.id):
            kind, _, name = grantee.partition(" ")
            (found.users if kind == "user" else found.teams)[name] = level
        return found

    def share(self, thing: Thing, wanted: Sharing) -> Sharing:
        if thing.id == EMBEDDED:
            raise BadInput(f"{EMBEDDED!r} holds every user's assets. Share those instead.")
        with self._db.transaction():
            self._check_grantees(wanted, self.sharing(thing))
            update = _SET_ACCESS.get(thing.kind, "UPDATE assets SET access = ? WHERE id = ?")
            self._db.execute(update, wanted.access, thing.id)
            self._db.execute("DELETE FROM shares WHERE object_id = ?", thing.id)
            for kind, levels in (("user", wanted.users), ("team", wanted.teams)):
                for name, level in levels.items():
                    sql = "INSERT INTO shares VALUES (?, ?, ?)"
                    self._db.execute(sql, thing.id, f"{kind} {name}", level)
        return self.sharing(thing._replace(access=wanted.access))

    def _check_grantees(self, wanted: Sharing, before: Sharing) -> None:
        new_teams = [team for team in wanted.teams if team not in before.teams]
        check_known(self._db, list(wanted.users), new_teams)


def check_known(db: Database, users: list[str], teams: list[str]) -> None:
    """A mistyped name would give nothing now, and something to whoever later takes it."""
    for kind, names, sql in (
        ("user", users, "SELECT name FROM users"),
        ("team", teams, "SELECT value FROM users, json_each(spec, '$.teams')"),
    ):
        if unknown := sorted(set(names) - {row[0] for row in db.execute(sql)}):
            message = f"There is no {kind} named {unknown[0]!r}. `jupyter xz user list` shows them."
            raise BadInput(message, field=f"{kind}s")
