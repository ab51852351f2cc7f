"""A backup in an empty hub."""

import io
import stat
import tarfile

import pytest

from tests.support import s3
from tests.support.hub import new_hub
from tests.support.team import Member, new_team
from tests.support.work import await_lines, lines, sh, write

LISTS = (
    "users",
    "users/ann/tokens",
    "storages",
    "assets",
    "flavors",
    "queues",
    "machines",
    "tasks",
)
MORE = ("assets/dataset/ann%2Frows/sharing", "tasks/done/events", "tasks/done/logs", "audit")


def records(admin, home):
    found = {path: admin.ask("GET", path).raise_for_status() for path in LISTS + MORE}
    return {path: reply.text.replace(str(home), "HOME") for path, reply in found.items()}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A hub that has some of everything, and its backup."""
    folder = tmp_path_factory.mktemp("first")
    with s3.minio(folder / "minio") as server, new_team(folder) as admin:
        ann = admin.add("ann", teams=["vision"], urgent=True)
        code = write(folder / "code", {"rows": "a,b"})
        reach = server.bucket().url, "--endpoint", server.endpoint
        ann.xz("storage", "add", "lake", *reach, env=server.env)
        ann.xz("dataset", "add", "rows", code, "--storage=lake")
        ann.xz("dataset", "share", "rows", "--team=vision=write")
        ann.xz("model", "add", "empty")
        admin.xz("image", "delete", "python-3.10", "-y")
        admin.xz("flavor", "add", "small", "--cpu=1")
        admin.xz("queue", "add", "short", "--flavor=small", "--limit=2")
        admin.xz("machine", "create", "dev", "--secret=KEY", "--dataset=ann/rows", env={"KEY": "k"})
        script = "echo hello; echo 42 > $XZ_OUTPUT_DIR/answer; echo kept > /work/share/note"
        options = "--name=done", "--submit", "--wait", "--output=net"
        admin.xz("train", *options, "--shell", script, cwd=code)
        admin.xz("backup", folder / "backup.tar")
        yield admin, ann, folder / "backup.tar", records(admin, admin.hub.home)


def test_a_restored_hub_shows_every_record_and_works(made, tmp_path):
    _, ann, file, before = made
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    with new_hub(tmp_path, env={"LOGNAME": "someone-else"}) as hub:
        hub.xz("restore", file)
        admin = Member(tmp_path / "admin", hub.url, "admin", hub.token)
        assert records(admin, hub.home) == before
        ann = Member(tmp_path / "ann", hub.url, "ann", ann.token)
        assert ann.xz("model", "files", "empty").returncode == 0
        hub.xz("model", "get", "net", "net")
        assert (tmp_path / "net/answer").read_text() == "42\n"
        hub.xz("machine", "start", "dev")
        assert sh(hub, "dev", "echo $KEY $(cat ../mount/*/rows/rows ../share/note)") == "k a,bkept"
        hub.xz("task", "resubmit", "done", "--name=again")
        assert (hub.ended("again")["state"], lines(hub, "again")) == ("succeeded", ["hello"])


def test_work_on_this_computer_stays_with_the_hub_that_runs_it(made, tmp_path):
    admin = made[0]
    code = write(tmp_path / "code", {"f": ""})
    admin.xz("train", "--name=long", "--submit", "--shell", "echo up; sleep 999", cwd=code)
    await_lines(admin, "long", "up")
    admin.xz("backup", tmp_path / "busy.tar")
    with new_hub(tmp_path) as hub:
        hub.xz("restore", "busy.tar")
        assert (hub.task("long")["state"], lines(hub, "long")) == ("stopped", ["up"])
        hub.xz("task", "delete", "long", "-y")
    assert (admin.task("long")["state"], admin.task("long")["attempt"]) == ("running", 0)


def test_a_hub_that_has_anything_is_not_overwritten(made):
    admin, _, file, _ = made
    assert "Only an empty hub" in admin.xz("restore", file, check=False).stderr
    assert admin.task("done")["state"] == "succeeded"


def test_files_in_work_share_are_not_overwritten(made, tmp_path):
    with new_hub(tmp_path) as hub:
        write(hub.home / "share/me", {"note": "kept"})
        assert "files in /work/share" in hub.xz("restore", made[2], check=False).stderr


def test_deep_folders_do_not_break_it(made):
    admin, ann = made[:2]
    with tarfile.open(fileobj=(body := io.BytesIO()), mode="w") as tar:
        tar.addfile(tarfile.TarInfo("d/" * 600 + "f"))
    ann.api.call("POST", "assets/code/deep/upload", content=body.getvalue())
    with tarfile.open(fileobj=io.BytesIO(admin.ask("GET", "backup").content)) as tar:
        assert any(name.endswith("d/" * 600 + "f") for name in tar.getnames())


def altered(data, name, content):
    with (
        tarfile.open(fileobj=io.BytesIO(data)) as old,
        tarfile.open(fileobj=(new := io.BytesIO()), mode="w") as tar,
    ):
        for member in old:
            body = io.BytesIO(content) if member.name == name else old.extractfile(member)
            member.size = len(content) if member.name == name else member.size
            tar.addfile(member, body)
    return new.getvalue()


def test_a_damaged_backup_is_refused_and_changes_nothing(made, hub):
    data = made[2].read_bytes()
    last = tarfile.open(made[2]).getmembers()[-1].offset  # noqa: SIM115
    for body, said in (
        (b"", "cannot be unpacked"),
        (data[: len(data) // 2], "cannot be unpacked|cut short"),
        (data[:last], "cut short"),
        (altered(data, "backup.json", b"[]"), "not a file that"),
        (altered(data, "backup.json", b'{"format": 2}'), "newer"),
        (altered(data, "hub.db", b"x" * 4096), "database cannot be used"),
        (altered(data, "hub.db", b""), "database cannot be used"),
    ):
        with pytest.raises(Exception, match=said):
            hub.api.call("PUT", "backup", content=body)
    hub.xz("shutdown")
    assert not hub.api.call("GET", "info")["team"] and hub.json("task", "list") == []
