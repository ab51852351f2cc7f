"""The hub's SQLite database and its numbered migrations."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jupyter_xz.specs.errors import XzError

MIGRATIONS = Path(__file__).with_name("migrations")


class Database:
    """One connection that the hub's threads share."""

    def __init__(self, path: Path, migrations: Path = MIGRATIONS) -> None:
        self._lock = threading.RLock()
        self._connection = sqlite3.connect(path, check_same_thread=False, isolation_level=None)
        self._connection.row_factory = sqlite3.Row
        self._connection.create_function("fold", 1, str.casefold, deterministic=True)
        try:
            # With one owner, WAL needs no shared memory and so also works on NFS.
            self.execute("PRAGMA locking_mode = EXCLUSIVE")
            self.execute("PRAGMA journal_mode = WAL")
            self.execute("PRAGMA foreign_keys = ON")
            self._migrate(sorted(migrations.glob("*.sql")))
        except sqlite3.DatabaseError as error:
            self.close()
            raise XzError(f"The hub's database {path} cannot be opened: {error}.") from error

    def _migrate(self, scripts: list[Path]) -> None:
        version = self.execute("PRAGMA user_version")[0][0]
        if version > len(scripts):
            raise sqlite3.DatabaseError("a newer jupyter-xz wrote it, so upgrade this one")
        for number, script in enumerate(scripts[version:], version + 1):
            self._connection.executescript(
                f"BEGIN; {script.read_text('utf-8')}; PRAGMA user_version = {number}; COMMIT;"
            )

    def execute(self, sql: str, *values: object) -> list[sqlite3.Row]:
        with self._lock:
            return self._connection.execute(sql, values).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Make the enclosed statements one change. It blocks the hub: do nothing slow inside."""
        with self._lock:
            outermost = not self._connection.in_transaction
            self.execute("SAVEPOINT change")
            try:
                yield
                self.execute("RELEASE change")
            except BaseException:
                if outermost:  # a failed commit leaves it open, to swallow every later change
                    self._connection.rollback()
                elif self._connection.in_transaction:  # a full disk may have rolled all back
                    self.execute("ROLLBACK TO change")
                    self.execute("RELEASE change")
                raise

    def close(self) -> None:
        with self._lock:
            self._connection.close()
