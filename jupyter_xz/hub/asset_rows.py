"""The catalog's tables. Nothing here touches a storage."""

import json
import secrets
import sqlite3
import time
from dataclasses import dataclass, field
from typing import Any

from jupyter_xz.hub.db import Database
from jupyter_xz.hub.sharing import Grants, Thing
from jupyter_xz.specs.assets import (
    DATA_TYPES,
    AssetChange,
    AssetKind,
    AssetSpec,
    Source,
    version_number,
)
from jupyter_xz.specs.errors import BadInput, NotFound
from jupyter_xz.specs.units import parse_size

_ASSETS = (
    "SELECT *, EXISTS (SELECT 1 FROM favorites WHERE asset_id = id AND favorites.owner = ?) "
    "AS favorite FROM assets"
)
_IS_PRESET = "EXISTS (SELECT 1 FROM versions WHERE asset_id = assets.id AND source = 'Preset')"


@dataclass(kw_only=True)
class Draft:
    """A version that has no number yet."""

    source: Source
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    storage_id: str | None = None
    prefix: str = ""
    in_place: bool = False
    size_bytes: int = 0
    files: int = 0
    details: dict[str, Any] = field(default_factory=dict)
    key: str | None = None


class AssetRows:
    """Those that one user can see."""

    def __init__(self, db: Database, grants: Grants) -> None:
        self._db = db
        self._grants = grants
        self._owner = grants.user.name

    def _select(self, rest: str, *values: object) -> list[sqlite3.Row]:
        visible, mine = self._grants.visible()
        return self._db.execute(
            f"{_ASSETS} WHERE {visible} AND {rest}", self._owner, *mine, *values
        )

    def every(self, kind: AssetKind | None) -> list[sqlite3.Row]:
        return self._select("kind = coalesce(?, kind) ORDER BY favorite DESC, name, owner", kind)

    def find(self, kind: AssetKind, name: str) -> sqlite3.Row | None:
        rows = self._select("kind = ? AND owner = ? AND name = ?", kind, *self._grants.split(name))
        return rows[0] if rows else None

    def asset(self, kind: AssetKind, name: str) -> sqlite3.Row:
        """A bare name that is not the user's own may be a preset's."""
        if (row := self.find(kind, name)) is not None:
            return row
        presets = f"kind = ? AND name = ? AND {_IS_PRESET} ORDER BY created_at"
        for row in self._select(presets, kind, name):
            return row
        raise NotFound(f"No {kind} is named {name!r}. See `jupyter xz {kind} list`.")

    def check(self, kind: AssetKind, spec: AssetSpec, draft: Draft) -> None:
        check_change(kind, spec)
        if earlier := self.find(kind, spec.name):
            self._grants.need(thing_of(earlier), "own")
        if spec.preset or draft.source == "Preset":
            self._grants.user.need_admin("add a preset", "preset")
            spec.access = spec.access or "read"

    def versions(self, asset: sqlite3.Row) -> list[sqlite3.Row]:
        return self._db.execute(
            "SELECT versions.*, storages.name AS storage, storages.owner AS storage_owner "
            "FROM versions LEFT JOIN storages ON storages.id = storage_id "
            "WHERE asset_id = ? ORDER BY number",
            asset["id"],
        )

    def version(self, asset: sqlite3.Row, version: str | None) -> sqlite3.Row:
        rows = self.versions(asset)
        number = version_number(version) if version is not None else None
        for row in reversed(rows):
            if number in (None, row["number"]):
                return row
        known = ", ".join(f"v{row['number']}" for row in rows[-20:])
        raise NotFound(f"The {asset['kind']} {asset['name']!r} has no {version}. It has {known}.")

    def insert(self, kind: AssetKind, spec: AssetSpec, draft: Draft) -> None:
        self.check(kind, spec, draft)
        with self._db.transaction():
            self._db.execute(
                "INSERT OR IGNORE INTO assets (id, owner, kind, name, type, created_at) "
                "VALUES (?, ?, ?, ?, ?, ?)",
                *(secrets.token_hex(8), self._owner, kind, spec.name),
                *(DATA_TYPES[0] if kind == "dataset" else "", time.time()),
            )
            asset = self.asset(kind, spec.name)
            self.change(asset, spec)
            number = asset["last_number"] + 1
            self._db.execute("UPDATE assets SET last_number = ? WHERE id = ?", number, asset["id"])
            self._db.execute(
                "INSERT INTO versions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                *(draft.id, asset["id"], number, "Preset" if spec.preset else draft.source),
                *(draft.storage_id, draft.prefix, draft.in_place),
                spec.sealed or spec.preset or draft.storage_id is None,
                *(draft.size_bytes, draft.files, json.dumps(draft.details), draft.key, time.time()),
            )
            self._db.execute(
                "DELETE FROM debris WHERE storage_id = ? AND prefix = ?",
                *(draft.storage_id, draft.prefix),
            )

    def change(self, asset: sqlite3.Row, change: AssetChange) -> None:
        check_change(asset["kind"], change)
        columns: dict[str, object] = {
            name: value
            for name in ("description", "type", "use", "access")
            if (value := getattr(change, name)) is not None
        }
        if change.tags is not None:
            columns["tags"] = json.dumps(change.tags)
        if change.size_limit is not None:
            columns["size_limit"] = parse_size(change.size_limit) if change.size_limit else None
        if columns:
            owners_only = columns.keys() & {"access", "size_limit"}
            self._grants.need(thing_of(asset), "own" if owners_only else "write")
        with self._db.transaction():
            for name, value in columns.items():
                self._db.execute(f"UPDATE assets SET {name} = ? WHERE id = ?", value, asset["id"])
            if change.favorite is not None:
                self._db.execute(
                    "INSERT OR IGNORE INTO favorites VALUES (?, ?)"
                    if change.favorite
                    else "DELETE FROM favorites WHERE owner = ? AND asset_id = ?",
                    *(self._owner, asset["id"]),
                )

    def delete(self, asset: sqlite3.Row, versions: list[sqlite3.Row]) -> None:
        """Remove versions, and an asset with its last one. Their own folders become debris."""
        with self._db.transaction():
            for row in versions:
                self._db.execute("DELETE FROM versions WHERE id = ?", row["id"])
                if row["storage_id"] and not row["in_place"]:
                    self._db.execute(
                        "INSERT INTO debris VALUES (?, ?)", row["storage_id"], row["prefix"]
                    )
            if not self.versions(asset):
                self._db.execute("DELETE FROM assets WHERE id = ?", asset["id"])


def thing_of(asset: sqlite3.Row) -> Thing:
    return Thing(asset["kind"], asset["id"], asset["owner"], asset["name"], asset["access"])


def check_change(kind: AssetKind, change: AssetChange) -> None:
    if kind == "dataset" and change.type:
        change.type = change.type.lower().replace("labeled", "labelled")
        if change.type not in DATA_TYPES:
            raise BadInput("A dataset's type is basic or labelled.", field="type")
