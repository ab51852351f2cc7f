"""Much history, made from one real task."""

import json
import os
import sqlite3
from contextlib import closing


def copy_task(hub, name, count):
    """Add `count` older records like this one, called run-1 and so on."""
    hub.xz("shutdown")  # it keeps its database to itself
    with closing(sqlite3.connect(hub.home / "hub.db", timeout=30)) as db, db:
        [[_, kind, owner, _, at, *rest, _]] = db.execute(
            "SELECT * FROM workloads WHERE name = ?", [name]
        )
        names = {n: f"run-{n}" for n in range(1, count + 1)}
        rows = [[f"{n:x}", kind, owner, new, at - n, *rest, new] for n, new in names.items()]
        db.executemany(f"INSERT INTO workloads VALUES ({','.join('?' * len(rows[0]))})", rows)


def lengthen_log(hub, texts):
    """Add lines to the log that was written last."""
    log = max(hub.home.glob("tasks/*/nodes/*/logs.jsonl"), key=os.path.getmtime)
    entry = json.loads(log.read_bytes().splitlines()[-1])
    head, tail = json.dumps(entry | {"text": "@"}).split('"@"')
    with log.open("a") as file:
        file.writelines(f"{head}{json.dumps(text)}{tail}\n" for text in texts)
