"""The users of a hub and their tokens. Only a token's hash is kept."""

import hashlib
import json
import secrets
import time
from dataclasses import asdict
from typing import Any

from pydantic import TypeAdapter

from jupyter_xz.hub.db import Database
from jupyter_xz.hub.sharing import Actor
from jupyter_xz.specs.base import iso
from jupyter_xz.specs.errors import BadInput, Conflict, NotFound
from jupyter_xz.specs.users import NewUser, Token, UserSpec

MOST_TOKENS = 100
_SPEC = TypeAdapter(UserSpec)
_OWNED = (
    "SELECT kind, name FROM workloads WHERE owner = ?1"
    " UNION ALL SELECT kind, name FROM assets WHERE owner = ?1"
    " UNION ALL SELECT 'storage', name FROM storages WHERE owner = ?1 LIMIT 10"
)


def token_hash(token: str) -> str:
    """A token is random and long, so a salt or a slow hash would add nothing."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class Users:
    def __init__(self, db: Database, owner: str, team: bool) -> None:
        self._db = db
        self._owner = owner
        self._team = team
        db.execute("INSERT OR IGNORE INTO users VALUES (?, '{\"admin\": true}')", owner)

    def every(self) -> list[UserSpec]:
        return [_user(*row) for row in self._db.execute("SELECT * FROM users ORDER BY name")]

    def exists(self, name: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM users WHERE name = ?", name))

    def show(self, name: str) -> UserSpec:
        for row in self._db.execute("SELECT * FROM users WHERE name = ?", name):
            return _user(*row)
        raise NotFound(f"There is no user named {name!r}. `jupyter xz user list` shows them.")

    def actor(self, name: str) -> Actor:
        user = self.show(name)
        return Actor(name, user.admin, user.admin or user.urgent, user.admin, tuple(user.teams))

    def add(self, spec: UserSpec) -> NewUser:
        with self._db.transaction():
            for row in self._db.execute(
                "SELECT name FROM users WHERE fold(name) = fold(?)", spec.name
            ):
                raise Conflict(f"A user named {row[0]!r} exists already.", field="name")
            self._db.execute("INSERT INTO users VALUES (?, ?)", spec.name, _dump(spec))
            return NewUser(**asdict(spec), token=str(self.new_token(spec.name, "first").token))

    def edit(self, name: str, changes: dict[str, Any]) -> UserSpec:
        with self._db.transaction():
            spec = _SPEC.validate_python(asdict(self.show(name)) | changes)
            if spec.name != name:
                raise BadInput("A user's name cannot change.", field="name")
            if name == self._owner and not spec.admin:
                raise Conflict(f"{name} owns the hub, and stays an admin.", field="admin")
            self._db.execute("UPDATE users SET spec = ? WHERE name = ?", _dump(spec), name)
        return spec

    def delete(self, name: str) -> None:
        with self._db.transaction():
            if self.show(name).name == self._owner:
                raise Conflict(f"{name} owns the hub, and stays.")
            if owned := [f"{kind} {name}/{one}" for kind, one in self._db.execute(_OWNED, name)]:
                raise Conflict(
                    f"{name} still has {', '.join(owned)}. Delete those first, or lock the user "
                    f"out with `jupyter xz user revoke {name} --all`."
                )
            self._db.execute("DELETE FROM users WHERE name = ?", name)
            self._db.execute("DELETE FROM favorites WHERE owner = ?", name)
            self._db.execute("DELETE FROM shares WHERE grantee = ?", f"user {name}")

    def tokens(self, name: str) -> list[Token]:
        sql = "SELECT id, note, created_at FROM tokens WHERE user = ? ORDER BY created_at"
        rows = self._db.execute(sql, self.show(name).name)
        return [Token(id=key, note=note, created_at=iso(at)) for key, note, at in rows]

    def new_token(self, name: str, note: str) -> Token:
        if not self._team:
            raise Conflict(
                "This hub serves one person. Run `jupyter xz shutdown`, then "
                "`jupyter xz serve --team`."
            )
        key, token, now = secrets.token_hex(6), f"xz_{secrets.token_urlsafe(32)}", time.time()
        with self._db.transaction():
            if len(self.tokens(name)) >= MOST_TOKENS:
                raise Conflict(f"{name} has {MOST_TOKENS} tokens. Revoke some first.")
            values = key, name, token_hash(token), note, now
            self._db.execute("INSERT INTO tokens VALUES (?, ?, ?, ?, ?)", *values)
        return Token(id=key, note=note, created_at=iso(now), token=token)

    def revoke(self, name: str, key: str) -> None:
        if key not in (token.id for token in self.tokens(name)):
            raise NotFound(f"{name} has no token {key[:40]!r}. See `jupyter xz user tokens`.")
        self._db.execute("DELETE FROM tokens WHERE id = ?", key)

    def token_id(self, token: str) -> str | None:
        rows = self._db.execute("SELECT id FROM tokens WHERE hash = ?", token_hash(token))
        return rows[0][0] if rows else None

    def holder(self, token_id: str) -> str | None:
        """The user of a token that has not been revoked."""
        rows = self._db.execute("SELECT user FROM tokens WHERE id = ?", token_id)
        return rows[0][0] if rows else None


def _user(name: str, stored: str) -> UserSpec:
    user = UserSpec(name="user", **json.loads(stored))
    user.name = name  # unchecked, since the owner's is a login name
    return user


def _dump(spec: UserSpec) -> str:
    return json.dumps({key: value for key, value in asdict(spec).items() if key != "name"})
