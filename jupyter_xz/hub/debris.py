"""Folders in storages that belong to no version and no work, and wait to be removed."""

import sqlite3
import threading
from contextlib import suppress

from jupyter_xz.hub.db import Database
from jupyter_xz.hub.storages import Storages
from jupyter_xz.specs.errors import XzError
from jupyter_xz.storage.base import open_store

_FIRST_PAUSE, _LONGEST_PAUSE = 4, 600


class Debris:
    """A folder is noted before it is filled, so that a killed hub leaves none unknown."""

    def __init__(self, db: Database, storages: Storages) -> None:
        self._db = db
        self._storages = storages
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._waiting: list[tuple[str, str]] = []
        for storage_id, prefix in db.execute("SELECT storage_id, prefix FROM debris"):
            self._put_off(storage_id, prefix, 0)

    def note(self, storage_id: str, prefix: str) -> None:
        self._db.execute("INSERT INTO debris VALUES (?, ?)", storage_id, prefix)

    def abandon(self, storage_id: str, prefix: str) -> None:
        """Remove the folder now, or when its storage is back."""
        with suppress(sqlite3.IntegrityError):  # it is noted already, or the storage is deleted
            self.note(storage_id, prefix)
        self.sweep(storage_id, prefix)

    def sweep(self, storage_id: str, prefix: str) -> None:
        """The same, for one that is noted."""
        if not self._clear(storage_id, prefix):
            self._put_off(storage_id, prefix, _FIRST_PAUSE)

    def close(self) -> None:
        self._closed.set()

    def _clear(self, storage_id: str, prefix: str) -> bool:
        row = "FROM debris WHERE storage_id = ? AND prefix = ?"
        with suppress(XzError, OSError, sqlite3.Error):
            if self._db.execute(f"SELECT 1 {row}", storage_id, prefix):
                open_store(self._storages.location(storage_id).below(prefix)).clear()
                self._db.execute(f"DELETE {row}", storage_id, prefix)
            return True
        return False

    def _put_off(self, storage_id: str, prefix: str, pause: float) -> None:
        with self._lock:
            self._waiting.append((storage_id, prefix))
            if len(self._waiting) == 1:
                threading.Thread(target=self._keep_trying, args=(pause,), daemon=True).start()

    def _keep_trying(self, pause: float) -> None:
        while not self._closed.wait(pause):
            cleared = [folder for folder in self._waiting.copy() if self._clear(*folder)]
            with self._lock:
                for folder in cleared:
                    self._waiting.remove(folder)
                if not self._waiting:
                    return
            pause = _FIRST_PAUSE if cleared else min(2 * pause or _FIRST_PAUSE, _LONGEST_PAUSE)
