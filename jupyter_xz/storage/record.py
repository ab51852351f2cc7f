"""What a mount's folder and its source held when they last agreed. It survives any kill."""

import json
import secrets
import sqlite3
import threading
import time
from pathlib import Path
from typing import NamedTuple

from jupyter_xz.specs.errors import XzError
from jupyter_xz.storage.tree import Stamp

FORMAT = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE files (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Base(NamedTuple):
    stamp: Stamp
    etag: str
    seen: float  # a later modification time with the same ETag may be a change of mode


class Record:
    """Kept in memory and written behind, so a full disk delays it and loses nothing.

    An entry that was never written costs one comparison of the two sides after a restart.
    """

    def __init__(self, path: Path) -> None:
        self._lock = threading.RLock()
        self._unsaved: dict[tuple[str, str], object] = {}
        self._saved_at = time.monotonic()
        self.files: dict[str, Base] = {}
        try:
            self._db = sqlite3.connect(path, check_same_thread=False)
            # With one owner, WAL needs no shared memory and so also works on NFS.
            self._db.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; "
                "PRAGMA synchronous = NORMAL"
            )
            version = self._db.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT:
                raise sqlite3.DatabaseError("a newer jupyter-xz wrote it, so upgrade this one")
            if not version:
                self._db.executescript(_SCHEMA)
            for name, value in self._db.execute("SELECT * FROM files"):
                stamp, etag, seen = json.loads(value)
                self.files[name] = Base(tuple(stamp), etag, seen)
            rows = self._db.execute("SELECT * FROM notes")
            self._notes: dict[str, str] = {name: json.loads(value) for name, value in rows}
        except sqlite3.Error as error:
            if hasattr(self, "_db"):
                self._db.close()
            raise XzError(f"The sync record {path} cannot be opened: {error}.") from None
        if "writer" not in self._notes:
            self.note("writer", secrets.token_hex(16))

    def set(self, path: str, base: Base | None) -> None:
        with self._lock:
            if base is None:
                self.files.pop(path, None)
            else:
                self.files[path] = base
            self._unsaved["files", path] = base
            if time.monotonic() - self._saved_at > 0.5:
                self.save()

    def forget_files(self) -> None:
        for path in list(self.files):
            self.set(path, None)
        self.note("filled", None)

    def get(self, name: str) -> str | None:
        return self._notes.get(name)

    def notes(self, start: str) -> dict[str, str]:
        notes = self._notes.copy()
        return {name[len(start) :]: notes[name] for name in notes if name.startswith(start)}

    def note(self, name: str, value: str | None) -> None:
        """Remember, or with None forget, one fact about the mount. It is written at once."""
        with self._lock:
            if self._notes.get(name) == value:
                return
            if value is None:
                del self._notes[name]
            else:
                self._notes[name] = value
            self._unsaved["notes", name] = value
            self.save()

    def save(self) -> str | None:
        """Write what is unsaved, or say why not."""
        with self._lock:
            self._saved_at = time.monotonic()
            try:
                with self._db:
                    for table in ("files", "notes") if self._unsaved else ():
                        rows = [(n, v) for (t, n), v in self._unsaved.items() if t == table]
                        self._db.executemany(
                            f"DELETE FROM {table} WHERE name = ?",
                            [(name,) for name, value in rows if value is None],
                        )
                        self._db.executemany(
                            f"REPLACE INTO {table} VALUES (?, ?)",
                            [
                                (name, json.dumps(value))
                                for name, value in rows
                                if value is not None
                            ],
                        )
            except sqlite3.Error as error:
                return f"The sync record cannot be written: {error}."
            self._unsaved.clear()
            return None

    def close(self) -> None:
        with self._lock:
            self.save()
            self._db.close()
