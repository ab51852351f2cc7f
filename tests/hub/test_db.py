"""Migrations and transactions."""

import resource
import sqlite3

import pytest

from jupyter_xz.hub.db import Database
from jupyter_xz.specs.errors import XzError
from tests.support.work import write

FIRST = {"0001.sql": "CREATE TABLE t (a); INSERT INTO t VALUES (1)"}


def rows(folder):
    db = Database(folder / "hub.db", folder)
    try:
        return [tuple(row) for row in db.execute("SELECT * FROM t")]
    finally:
        db.close()


def test_each_migration_runs_once(tmp_path):
    assert rows(write(tmp_path, FIRST)) == [(1,)]
    write(tmp_path, {"0002.sql": "ALTER TABLE t ADD b DEFAULT 2"})
    assert rows(tmp_path) == rows(tmp_path) == [(1, 2)]


def test_a_failed_migration_changes_nothing(tmp_path):
    write(tmp_path, FIRST | {"0002.sql": "DELETE FROM t; nonsense"})
    with pytest.raises(XzError, match="cannot be opened"):
        rows(tmp_path)
    (tmp_path / "0002.sql").unlink()
    assert rows(tmp_path) == [(1,)]


def test_a_change_that_finds_no_room_says_so_and_is_undone(tmp_path):
    db = Database(tmp_path / "hub.db", write(tmp_path, FIRST))
    db.execute("PRAGMA max_page_count = 4")
    with pytest.raises(sqlite3.OperationalError, match="disk is full"), db.transaction():
        db.execute("DELETE FROM t")
        db.execute("INSERT INTO t VALUES (?)", bytes(2**20))
    db.execute("INSERT INTO t VALUES (2)")
    db.close()
    assert rows(tmp_path) == [(1,), (2,)]


def test_changes_after_a_commit_that_failed_are_stored(tmp_path):
    db = Database(tmp_path / "hub.db", write(tmp_path, FIRST))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with pytest.raises(sqlite3.OperationalError), db.transaction():
            db.execute("INSERT INTO t VALUES (2)")
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with db.transaction():
        db.execute("INSERT INTO t VALUES (3)")
    db.close()
    assert rows(tmp_path) == [(1,), (3,)]


def test_a_failed_inner_change_leaves_the_outer_one(tmp_path):
    db = Database(tmp_path / "hub.db", write(tmp_path, FIRST))
    with db.transaction():
        db.execute("INSERT INTO t VALUES (2)")
        with pytest.raises(ZeroDivisionError), db.transaction():
            db.execute("INSERT INTO t VALUES (3)")
            raise ZeroDivisionError
    db.close()
    assert rows(tmp_path) == [(1,), (2,)]


def test_a_newer_database_is_refused(tmp_path):
    rows(write(tmp_path, FIRST | {"0002.sql": "SELECT 1"}))
    (tmp_path / "0002.sql").unlink()
    with pytest.raises(XzError, match="a newer jupyter-xz wrote it"):
        rows(tmp_path)
