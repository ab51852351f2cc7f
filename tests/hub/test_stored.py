"""What earlier releases stored still opens, whole."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from jupyter_xz.agent.image_sources import HostEnvironment
from jupyter_xz.images.environment import BASELINE, RECORDS
from jupyter_xz.images.tree import load_tree
from jupyter_xz.snapshots.archive import all_files, pack
from jupyter_xz.storage import samples
from jupyter_xz.storage.record import Base, Record
from tests.support.hub import Hub, new_hub
from tests.support.work import lines, sh

STORED = Path(__file__).with_name("stored")


def restore(dump, database):
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript(dump.read_text())
    return database


def test_the_home_of_release_0_1(tmp_path):
    home = shutil.copytree(STORED / "release-0.1", tmp_path / "xz")
    restore(home / "hub.sql", home / "hub.db")
    with new_hub(tmp_path) as hub:
        assert (hub.task("done")["state"], lines(hub, "done")) == ("succeeded", ["hello"])
        assert len(hub.api.call("GET", "tasks/done/events")) == 4
        assert [task["name"] for task in hub.json("task", "list", "--name=ON")] == ["done"]
        assert hub.api.call("GET", "queues/team")["flavor"] == "small"
        assert "registry.example.com/team/tool:v1" in hub.xz("image", "show", "tool").stdout
        hub.xz("task", "output", "done", "output")
        hub.xz("model", "get", "weights", "model")
        assert [(tmp_path / f / "answer").read_text() for f in ("output", "model")] == ["42\n"] * 2
        hub.xz("machine", "start", "dev")
        assert sh(hub, "dev", "echo $A $KEY $(cat ../mount/dataset/rows/*)") == "1 sample a,b"


def test_a_teams_backup_and_a_login_of_format_1(tmp_path):
    folder = shutil.copytree(STORED / "backup-1", tmp_path / "backup")
    restore(folder / "hub.sql", folder / "hub.db")
    (tmp_path / "backup.tar").write_bytes(b"".join(pack(all_files(folder))))
    with new_hub(tmp_path) as hub:
        hub.xz("restore", "backup.tar")
        (laptop := Hub(tmp_path / "laptop")).home.mkdir()
        login = (STORED / "login-1.json").read_text().replace("http://hub.invalid/", hub.url)
        (laptop.home / "login.json").write_text(login)
        assert [(a["ref"], a["rights"]) for a in laptop.json("dataset", "list")] == [
            ("admin/rows", "write")
        ]
        laptop.xz("dataset", "get", "admin/rows", "rows")
        assert (laptop.folder / "rows/rows.csv").read_text() == "a,b\n"
        assert hub.json("storage", "show", "disk")["url"] == "/srv"
        assert hub.json("audit", "--target=rows")[0]["action"] == "share_asset"


def test_a_sync_record_of_format_1(tmp_path):
    with closing(Record(restore(STORED / "sync-record-1.sql", tmp_path / "record"))) as record:
        assert record.files == {"a.txt": Base((0o100644, 3, 10, 11, 12), "etag", 1.5)}
        assert record.notes("conflict:") == {"b.conflict.txt": "b.txt"}


def test_a_cell_of_format_1(tmp_path):
    folder = shutil.copytree(STORED / "cell-1", tmp_path / "cell")
    assert subprocess.check_output([sys.executable, "cell.py"], cwd=folder) == b"1.0\n"


def test_a_nodes_samples_and_software_of_format_1(tmp_path):
    assert samples.read(STORED / "node-1") == [samples.Sample(10, {"cpu": 0.5})]
    records = shutil.copytree(STORED / "node-1/records", tmp_path / RECORDS)
    assert HostEnvironment(None, tmp_path).unsaved() == ["- old 1.0"]
    assert load_tree(records / BASELINE).is_folder("lib/python3.11")
