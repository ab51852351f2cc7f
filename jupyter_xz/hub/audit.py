"""Who did what. The newest entries are kept."""

import time

from jupyter_xz.hub.db import Database
from jupyter_xz.hub.sharing import Actor
from jupyter_xz.specs.base import iso
from jupyter_xz.specs.users import AuditEntry

MOST_ENTRIES = 1_000_000
_LONGEST = 2000


class Audit:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, user: str, through: str | None, action: str, target: str, detail: str) -> None:
        with self._db.transaction():
            self._db.execute(
                "INSERT INTO audit VALUES (NULL, ?, ?, ?, ?, ?, ?)",
                *(time.time(), user, through, action, target[:_LONGEST], detail[:_LONGEST]),
            )
            self._db.execute("DELETE FROM audit WHERE id <= last_insert_rowid() - ?", MOST_ENTRIES)

    def page(
        self, reader: Actor, user: str, target: str, before: int | None, limit: int
    ) -> list[AuditEntry]:
        """Newest first. One who is no admin reads what they did, and what was done to theirs."""
        rows = self._db.execute(
            "SELECT * FROM audit WHERE id < coalesce(?1, 1e18) AND ?2 IN ('', user)"
            " AND (?5 OR user = ?6 OR instr(target, ' ' || ?6 || '/'))"
            " AND instr(lower(target), lower(?3)) ORDER BY id DESC LIMIT ?4",
            *(before, user, target, limit, reader.admin, reader.name),
        )
        return [
            AuditEntry(time=iso(row["at"]), **{k: v for k, v in dict(row).items() if k != "at"})
            for row in rows
        ]
