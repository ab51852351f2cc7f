"""The storages that a hub knows. Their addresses and keys lie in private files."""

import json
import secrets
import sqlite3
import ssl
import time
from dataclasses import asdict, replace
from pathlib import Path

from pydantic import TypeAdapter

from jupyter_xz.hub.db import Database
from jupyter_xz.hub.sharing import COMMON_STORAGES, Grants, Thing, altered
from jupyter_xz.specs.base import iso
from jupyter_xz.specs.errors import BadInput, Conflict, NotFound, XzError
from jupyter_xz.specs.paths import write_private
from jupyter_xz.specs.storages import EMBEDDED, Keys, Location, Storage, StorageSpec
from jupyter_xz.storage.probe import probe, weaknesses

_FORMAT = 1
_LOCATION = TypeAdapter(Location)


class Storages:
    def __init__(self, db: Database, home: Path, grants: Grants) -> None:
        """`grants` are those of the hub's owner."""
        self._db = db
        self._grants = grants
        self._hub_owner = grants.user.name
        self._folder = home / "storages"
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._embedded = home / EMBEDDED
        self._embedded.mkdir(exist_ok=True)
        db.execute(
            "INSERT OR IGNORE INTO storages VALUES (?, ?, ?, 1, ?, 'private')",
            *(EMBEDDED, self._hub_owner, EMBEDDED, time.time()),
        )

    def seen_by(self, grants: Grants) -> "Storages":
        return altered(self, _grants=grants)

    def thing(self, name: str | None) -> Thing:
        return _thing(self._row(name))

    def id_for_versions(self, name: str | None) -> str:
        """Of a storage in which the hub may make a folder for this user."""
        common = self._db.execute(COMMON_STORAGES)
        for key, *named in common:
            if name is not None and tuple(named) == self._grants.split(name):
                return str(key)
        if name is None and not self._find(None):
            return str(common[0]["id"])
        self._grants.need(thing := self.thing(name), "write")
        return thing.id

    def id_of(self, name: str | None) -> str:
        """Of the named storage, or of the default one."""
        return str(self._row(name)["id"])

    def location(self, storage_id: str) -> Location:
        if storage_id == EMBEDDED:
            return Location(url=str(self._embedded))
        stored = json.loads((self._folder / f"{storage_id}.json").read_bytes())
        if stored["format"] > _FORMAT:
            raise XzError("A newer jupyter-xz added this storage. Upgrade this one.")
        location = _LOCATION.validate_python(stored["location"])
        certificate = self._folder / f"{storage_id}.pem"
        return replace(location, ca_file=str(certificate) if certificate.exists() else None)

    def every(self) -> list[Storage]:
        visible, values = self._visible()
        rows = self._db.execute(f"SELECT * FROM storages WHERE {visible} ORDER BY name", *values)
        return [self._view(row) for row in rows]

    def show(self, name: str | None) -> Storage:
        return self._view(self._row(name))

    def add(self, spec: StorageSpec) -> Storage:
        taken = Conflict(
            f"A storage named {spec.name!r} exists. Choose another name.", field="name"
        )
        if self._find(spec.name):
            raise taken
        if not spec.url.startswith("s3://"):
            self._grants.user.need_admin("add a directory or a claim as a storage", "url")
        if spec.profile:
            self._grants.user.need_admin("use the AWS profiles of the hub", "profile")
        storage_id = secrets.token_hex(8)
        location = Location(
            url=spec.url,
            endpoint=spec.endpoint,
            region=spec.region,
            addressing=spec.addressing,
            keys=spec.keys,
            profile=spec.profile,
        )
        try:
            if location.url.startswith("/"):
                location.url = str(Path(spec.url).resolve())
            elif spec.ca_certificate:
                location.ca_file = self._keep_certificate(storage_id, spec.ca_certificate)
            location = self._probe(storage_id, location)
            with self._db.transaction():
                self._db.execute(
                    "INSERT INTO storages VALUES (?, ?, ?, 0, ?, 'private')",
                    *(storage_id, self._grants.user.name, spec.name, time.time()),
                )
                return self.make_default(spec.name) if spec.default else self.show(spec.name)
        except BaseException as error:
            self._forget(storage_id)
            if isinstance(error, sqlite3.IntegrityError):
                raise taken from None
            raise

    def check(self, name: str, keys: Keys | None = None) -> Storage:
        """Test the storage again, and with `keys` use those from now on."""
        storage_id = self.id_of(name)
        location = self.location(storage_id)
        if keys and not location.is_bucket:
            raise BadInput(f"The storage {name!r} is no bucket, so it has no keys.", field="keys")
        if storage_id != EMBEDDED:
            self._probe(
                storage_id, replace(location, keys=keys, profile=None) if keys else location
            )
        return self.show(name)

    def make_default(self, name: str) -> Storage:
        self._grants.need_to_own(thing := self.thing(name), "make a default of")
        if thing.owner == self._hub_owner:
            self._grants.user.need_admin("change where everyone's new versions go", "default")
        storage_id = thing.id
        if self.location(storage_id).is_claim:
            raise BadInput(
                f"Only pods reach {name!r}, so it cannot be the default.", field="default"
            )
        if not self.location(storage_id).writable:
            raise BadInput(
                f"{name!r} refuses writes, so it cannot be the default.", field="default"
            )
        self._db.execute(
            "UPDATE storages SET is_default = (id = ?) WHERE owner = ?", storage_id, thing.owner
        )
        return self.show(name)

    def delete(self, name: str, used_by: list[str]) -> None:
        """Forget a storage. Its data stays."""
        with self._db.transaction():
            row = self._row(name)
            if row["id"] == EMBEDDED:
                raise Conflict(f"The storage {EMBEDDED!r} is part of the hub, and stays.")
            assets = self._db.execute(
                "SELECT DISTINCT kind, owner, name FROM versions "
                "JOIN assets ON assets.id = asset_id WHERE storage_id = ? LIMIT 20",
                row["id"],
            )
            if users := used_by + [f"{kind} {self._grants.ref(*of)}" for kind, *of in assets]:
                raise Conflict(
                    f"The storage {name!r} is used by {', '.join(users)}. Remove those first."
                )
            self._db.execute("DELETE FROM storages WHERE id = ?", row["id"])
            if row["is_default"] and row["owner"] == self._hub_owner:
                self._db.execute("UPDATE storages SET is_default = 1 WHERE id = ?", EMBEDDED)
        self._forget(row["id"])

    def _probe(self, storage_id: str, location: Location) -> Location:
        try:
            location = probe(location)
        except XzError as error:
            if isinstance(error, BadInput):
                raise
            raise Conflict(f"{location.url} cannot be used: {error.message}") from None
        stored = {"format": _FORMAT, "location": asdict(location)}
        write_private(self._folder / f"{storage_id}.json", json.dumps(stored).encode())
        return location

    def _keep_certificate(self, storage_id: str, text: str) -> str:
        path = self._folder / f"{storage_id}.pem"
        write_private(path, text.removeprefix("\ufeff").encode(errors="replace"))
        try:
            ssl.create_default_context(cafile=path)
        except ssl.SSLError:
            raise BadInput(
                "The CA must be a PEM certificate, which starts -----BEGIN CERTIFICATE-----.",
                field="ca_certificate",
            ) from None
        return str(path)

    def _forget(self, storage_id: str) -> None:
        for path in self._folder.glob(f"{storage_id}.*"):
            path.unlink()

    def _visible(self) -> tuple[str, list[str]]:
        visible, values = self._grants.visible()
        return visible if self._grants.user.admin else f"{visible} AND id != '{EMBEDDED}'", values

    def _find(self, name: str | None) -> list[sqlite3.Row]:
        visible, values = self._visible()
        named = (self._grants.user.name, None) if name is None else self._grants.split(name)
        where = f"{visible} AND owner = ? AND coalesce(name = ?, is_default)"
        return self._db.execute(f"SELECT * FROM storages WHERE {where}", *values, *named)

    def _row(self, name: str | None) -> sqlite3.Row:
        if not (rows := self._find(name)):
            if name is None:
                raise BadInput("Name a storage, since you have no default one.", field="storage")
            raise NotFound(f"No storage is named {name!r}. See `jupyter xz storage list`.")
        return rows[0]

    def _view(self, row: sqlite3.Row) -> Storage:
        location = self.location(row["id"])
        return Storage(
            **self._grants.owned(_thing(row)),
            kind="s3" if location.is_bucket else "pvc" if location.is_claim else "directory",
            url=location.url,
            endpoint=location.endpoint,
            region=location.region,
            profile=location.profile,
            default=bool(row["is_default"]) and row["owner"] == self._grants.user.name,
            access=row["access"],
            created_at=iso(row["created_at"]),
            warnings=weaknesses(location),
        )


def _thing(row: sqlite3.Row) -> Thing:
    return Thing("storage", row["id"], row["owner"], row["name"], row["access"])
