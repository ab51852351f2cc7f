"""What the engine does when nothing fails."""

import os
import shutil
import sqlite3
import stat
import subprocess
from contextlib import closing

import pytest

from jupyter_xz.specs.errors import XzError
from jupyter_xz.specs.storages import Location
from jupyter_xz.storage.base import PART
from jupyter_xz.storage.deletions import MASS
from jupyter_xz.storage.staging import Staging
from tests.support.mirrors import Side, contents, write
from tests.support.s3 import on_both_servers, refusal


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True)


def writes(proxy):
    return [
        (method, path.split("/", 2)[2])
        for method, path in proxy.requests
        if method in ("PUT", "DELETE")
    ]


@on_both_servers
def test_posix_edits_end_as_final_names_and_bytes(side, bucket):
    one = side()
    one.write(
        {"a.txt": b"first", "log": b"1\n", "seek": b"abcdef", "old/deep/f": b"f", "none": b""}
    )
    one.settle()
    (one.files / "a.tmp").write_bytes(b"second")
    os.replace(one.files / "a.tmp", one.files / "a.txt")
    with (one.files / "log").open("ab") as file:
        file.write(b"2\n")
    with (one.files / "seek").open("r+b") as file:
        file.seek(2)
        file.write(b"XY")
    (one.files / "old").rename(one.files / "new")
    one.settle()
    expected = {
        "a.txt": b"second",
        "log": b"1\n2\n",
        "seek": b"abXYef",
        "new/deep/f": b"f",
        "none": b"",
    }
    assert bucket.read() == expected
    assert set(bucket.objects()) == set(expected)
    one.settle()
    assert sorted(os.listdir(one.files)) == ["a.txt", "log", "new", "none", "seek"]


@on_both_servers
def test_a_git_repository_works_on_another_machine(side, bucket):
    one = side()
    one.write({"train.py": b"print(1)\n"})
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
        git(one.files, *command)
    one.settle()
    git(one.files, "gc", "-q")  # leaves .git/refs with only empty folders, which git needs
    one.settle()
    two = side("two")
    assert bucket.read() == one.read() == two.read()
    assert git(two.files, "log", "--format=%s") == "First\n"


@on_both_servers
def test_a_file_and_a_folder_can_take_each_others_name(side, bucket):
    one = side()
    one.write({"x": b"file", "y/z": b"inner"})
    one.settle()
    two = side("two")
    (one.files / "x").unlink()
    shutil.rmtree(one.files / "y")
    one.write({"x/z": b"now inner", "y": b"now a file"})
    one.settle()
    assert not two.settle().conflicts
    assert bucket.read() == two.read() == {"x/z": b"now inner", "y": b"now a file"}


@on_both_servers
def test_modes_travel_and_plain_objects_are_0644(side, bucket):
    bucket.write("run.sh", b"#!/bin/sh\necho ran\n")
    one = side()
    assert stat.S_IMODE((one.files / "run.sh").stat().st_mode) == 0o644
    (one.files / "run.sh").chmod(0o755)
    one.settle()
    assert subprocess.check_output([side("two").files / "run.sh"]) == b"ran\n"


def test_a_mode_change_reaches_a_machine_that_has_the_file(side, bucket):
    bucket.write("run.sh", b"#!/bin/sh\n")
    one, two = side(), side("two")
    (one.files / "run.sh").chmod(0o700)
    one.settle()
    assert not two.settle().conflicts
    assert stat.S_IMODE((two.files / "run.sh").stat().st_mode) == 0o700


def test_links_stay_links_and_nothing_passes_through_them(side, bucket, tmp_path):
    outside = tmp_path / "outside"
    write(outside, {"secret": b"outside bytes"})
    links = {"up": "..", "nowhere": "missing", "file": str(outside / "secret"), "out": str(outside)}
    one = side()
    for name, target in links.items():
        (one.files / name).symlink_to(target)
    one.settle()
    assert bucket.read() == {name: target.encode() for name, target in links.items()}
    two = side("two")
    assert {name: os.readlink(two.files / name) for name in links} == links

    bucket.write("file", b"replaced")
    bucket.delete("out")
    bucket.write("out/secret", b"through a link")
    (one.files / "later").symlink_to(outside)
    bucket.write("later/secret", b"through a new link")
    one.sync()
    assert contents(outside) == {"secret": b"outside bytes"}
    assert one.read()["file"] == b"replaced"
    assert one.read()["later/secret"] == b"through a new link"


@on_both_servers
def test_names_that_people_use_round_trip(side, bucket):
    names = ["a b", "50%", "a%20b", "c+d", "训练/一", "q?x=1#y", "tab\there", "é", "<&>"]
    one = side(prefix="my data/ü")
    one.write({name: name.encode() for name in names})
    one.settle()
    assert bucket.read("my data/ü/") == side("two", prefix="my data/ü").read() == one.read()
    assert len(one.read()) == len(names)


def test_keys_that_are_no_paths_are_named_and_left_alone(side, bucket, proxy, tmp_path):
    for key in ("data/fine", "data/x/y", "data/d/", "data2/beside"):
        bucket.write(key, b"" if key.endswith("/") else b"ok")
    odd = ["x", "p/../../out", "p//z", "/lead"]
    one = side(prefix="data", through=proxy, fill=False)

    def list_odd_keys(request):  # neither server can hold them, though AWS does
        if "list-type" in request.path:
            items = [
                (key, item["ETag"], item["Size"]) for key, item in bucket.objects("data/").items()
            ]
            items += [(key, "0", 2) for key in odd]
            rows = "".join(
                f"<Contents><Key>data/{key}</Key><ETag>{etag}</ETag><Size>{size}</Size></Contents>"
                for key, etag, size in items
            )
            return 200, f"<ListBucketResult>{rows}</ListBucketResult>".encode()
        return None

    proxy.rule = list_odd_keys
    proxy.requests.clear()
    one.sync()
    (error,) = one.sync().errors
    assert f": {', '.join(sorted(odd))}: " in error
    assert one.read() == {"fine": b"ok", "x/y": b"ok"}
    assert (one.files / "d").is_dir()
    assert not list(tmp_path.rglob("out"))
    assert writes(proxy) == []


def test_a_file_that_cannot_sync_is_named_and_holds_up_no_other(side, bucket):
    one = side()
    long = "/".join(["d" * 200] * 6)
    one.write({"good": b"1", long: b"2", os.fsdecode(b"latin-\xe9"): b"3"})
    os.mkfifo(one.files / "pipe")
    status = one.sync()
    assert bucket.read() == {"good": b"1"}
    assert status.pending == 2
    assert any("latin-" in error and "not UTF-8" in error for error in status.errors)
    assert any(long in error and "1,024" in error for error in status.errors)
    assert "pipe" in one.mirror.warnings()[0]


@on_both_servers
@pytest.mark.parametrize("size", [10, PART + 10])
def test_two_edits_of_one_file_both_survive(side, bucket, size):
    bucket.write("a.txt", b"base")
    one, two = side(), side("two")
    one.write({"a.txt": b"1" * size})
    two.write({"a.txt": b"2" * size})
    assert not one.settle().conflicts
    (conflict,) = two.sync(["a.txt"], fetch=False).conflicts  # found by the conditional write
    name = conflict.rpartition("/")[2]
    assert name.startswith("a.conflict-two-") and name.endswith(".txt")
    one.settle()
    assert bucket.read() == one.read() == two.read() == {"a.txt": b"1" * size, name: b"2" * size}
    two.restart()
    assert two.settle().conflicts == [conflict]
    (two.files / name).unlink()
    assert not two.settle().conflicts


@on_both_servers
def test_an_edit_beats_a_deletion_on_either_side(side, bucket):
    for name in ("here", "there", "same"):
        bucket.write(name, b"base")
    one = side()
    one.write({"here": b"edited here", "same": b"both"})
    (one.files / "there").unlink()
    bucket.delete("here")
    bucket.write("there", b"edited there")
    bucket.write("same", b"both")
    assert not one.sync(fetch=False).conflicts
    assert (
        bucket.read()
        == one.read()
        == {"here": b"edited here", "there": b"edited there", "same": b"both"}
    )


def test_a_file_open_for_writing_is_not_replaced_under_its_writer(side, bucket):
    bucket.write("a", b"base")
    one = side()
    with (one.files / "a").open("ab") as file:
        bucket.write("a", b"theirs")
        one.sync()
        file.write(b" and mine")
    one.settle()
    assert sorted(bucket.read().values()) == [b"base and mine", b"theirs"]


def test_a_restart_downloads_only_what_changed(side, bucket, proxy):
    for number in range(5):
        bucket.write(f"d/{number}", b"old")
    one = side(through=proxy)
    bucket.write("d/1", b"new")
    bucket.delete("d/2")
    (one.files / "d/3").touch()
    one.restart()
    proxy.requests.clear()
    one.settle()
    assert [p for m, p in proxy.requests if m != "HEAD" and "?" not in p] == [f"/{bucket.name}/d/1"]
    assert one.read() == bucket.read()


def test_a_read_only_mount_uploads_nothing_and_says_so(side, bucket):
    bucket.write("kept", b"source")
    bucket.write("edited", b"source")
    one = side(read_only=True)
    one.write({"new": b"mine", "edited": b"mine"})
    (one.files / "kept").unlink()
    one.settle()
    assert bucket.read() == {"kept": b"source", "edited": b"source"}
    assert one.read()["kept"] == b"source"
    assert "never uploaded: edited, new" in one.mirror.warnings()[0]


def test_a_directory_can_be_the_source_of_a_read_only_copy(side, tmp_path):
    source = tmp_path / "source"
    write(source, {"a/b": b"1", "gone": b"2"})
    (source / "link").symlink_to("a")
    one = side(location=Location(url=str(source)), read_only=True)
    write(source, {"a/b": b"changed"})
    (source / "gone").unlink()
    one.write({"mine": b"x"})
    one.settle()
    assert contents(source) == {"a/b": b"changed", "link": b"a"}
    assert one.read() == contents(source) | {"mine": b"x"}


def test_writes_past_the_size_limit_wait_for_room(side, bucket):
    one = side(size_limit=100)
    one.write({"first": b"1" * 60})
    one.settle()
    one.write({"second": b"2" * 60, "small": b"3"})
    (error,) = one.sync().errors
    assert "second: The size limit of 100 B" in error
    (one.files / "first").unlink()
    one.settle()
    assert set(bucket.read()) == {"second", "small"}


def test_a_mass_deletion_waits_and_can_be_undone_or_confirmed(side, bucket):
    files = {f"d/{number}": b"%d" % number for number in range(MASS + 20)}
    one = side()
    one.write(files | {"keep": b"k"})
    one.settle()
    for name in list(files)[:30]:  # the first files of a running `rm -rf`
        (one.files / name).unlink()
    one.sync(fetch=False, thorough=False)
    shutil.rmtree(one.files / "d")
    assert one.sync().held[0].files == len(files)

    one.write({f"other/{number}": b"" for number in range(2 * MASS)})
    one.sync()
    one.restart()
    assert one.sync().held[0].files == len(files)
    assert len(bucket.objects("d/")) == len(files)
    one.mirror.settle_deletions(confirm=False)
    assert not one.settle().held
    assert files.items() <= one.read().items()

    shutil.rmtree(one.files / "other")
    assert one.sync().held
    one.mirror.settle_deletions(confirm=True)
    assert not one.settle().held
    assert set(bucket.objects()) == {*files, "keep"}


def test_renaming_everything_is_no_mass_deletion(side, bucket):
    one = side()
    one.write({f"old/{number}": b"" for number in range(MASS + 1)})
    one.settle()
    (one.files / "old").rename(one.files / "new")
    assert not one.settle().held
    assert set(bucket.objects()) == set(one.read())


def test_a_manifest_is_uploaded_last_and_deleted_first(side, bucket, proxy):
    def checkpoint(name):
        parts = ("manifest.json", "a", "z", "rank/0", "rank/manifest.json")
        return {f"{name}/{part}": name.encode() for part in parts}

    one = side(through=proxy)
    one.write(checkpoint("step-1") | {".xz-partial-2/a": b"in the making"})
    proxy.requests.clear()
    one.settle()
    assert [path for _, path in writes(proxy)][-2:] == [
        "step-1/rank/manifest.json",
        "step-1/manifest.json",
    ]

    shutil.rmtree(one.files / "step-1")
    one.write(checkpoint("step-2"))
    proxy.rule = lambda request: request.path.endswith("2/z") and refusal(403, "AccessDenied")
    one.sync()
    assert "step-2/manifest.json" not in bucket.read()
    assert checkpoint("step-1").items() <= bucket.read().items()

    proxy.rule = None
    proxy.requests.clear()
    one.settle()
    deleted = [path for method, path in writes(proxy) if method == "DELETE"]
    assert deleted[0] == "step-1/manifest.json"
    assert bucket.read() == checkpoint("step-2")


@pytest.mark.parametrize(
    ("change", "writes", "changes"),
    [("true", False, False), ("rm a", False, True), ("echo 2 > a", True, True)],
)
def test_a_copy_knows_whether_it_may_be_thrown_away(bucket, tmp_path, change, writes, changes):
    bucket.write("a", b"1")
    one = Side(bucket.location(), tmp_path, "one")
    one.settle()
    one.mirror.close()
    subprocess.run(change, shell=True, cwd=one.files, check=True)
    staging = Staging(tmp_path)
    assert (staging.holds_writes(), staging.holds_writes(deletions=True)) == (writes, changes)


def test_a_record_from_a_newer_release_is_refused_and_left_alone(bucket, tmp_path):
    with closing(sqlite3.connect(tmp_path / "record.db")) as record:
        record.execute("PRAGMA user_version = 2")
    write(tmp_path / "files", {"a": b"1"})
    with pytest.raises(XzError, match="upgrade"):
        Side(bucket.location(), tmp_path, "one")
    assert contents(tmp_path / "files") == {"a": b"1"}
