"""Which nodes of a cluster get no new work."""

import time

from jupyter_xz.hub.db import Database
from jupyter_xz.specs.errors import NotFound

_SUSPECT_SECONDS = 120  # after one loss. By then Kubernetes knows of a dead node too.
_REPEAT_SECONDS = 86400


class Faults:
    def __init__(self, db: Database) -> None:
        self._db = db

    def blame(self, group: str, host: str, node_id: str, reason: str, *, hardware: bool) -> None:
        """A hardware fault lasts until it is cleared, and so does a second loss within a day."""
        now = time.time()
        # The nodes that one power cut takes count once.
        again = self._db.execute(
            "SELECT 1 FROM faults WHERE group_name = ? AND host = ? AND at BETWEEN ? AND ?",
            *(group, host, now - _REPEAT_SECONDS, now - _SUSPECT_SECONDS),
        )
        reason += ", for the second time in a day" if again and not hardware else ""
        self._db.execute(
            "INSERT OR IGNORE INTO faults VALUES (?, ?, ?, ?, ?, ?)",
            *(node_id, group, host, now, reason, hardware or bool(again)),
        )

    def avoided(self, group: str) -> dict[str, str]:
        rows = self._db.execute(
            "SELECT host, reason FROM faults WHERE group_name = ? AND (lasting OR at > ?)"
            " ORDER BY lasting, at",
            *(group, time.time() - _SUSPECT_SECONDS),
        )
        return {row["host"]: row["reason"] for row in rows}

    def clear(self, group: str, host: str) -> None:
        if host not in self.avoided(group):
            known = ", ".join(self.avoided(group)) or "none"
            raise NotFound(f"The group {group!r} does not avoid {host!r}. It avoids: {known}.")
        self._db.execute("DELETE FROM faults WHERE group_name = ? AND host = ?", group, host)
