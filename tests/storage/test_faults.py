"""What the engine does when the store, a writer or its own process fails."""

import os
import pickle
import random
import shutil
import subprocess
import sys
import threading

import pytest

from jupyter_xz.specs.errors import XzError
from jupyter_xz.storage.base import PART, Content, open_store
from jupyter_xz.storage.probe import probe, weaknesses
from jupyter_xz.storage.record import Record
from tests.support import wait_for
from tests.support.s3 import SECRET_KEY, on_both_servers, refusal

LARGE = 2 * PART + 1
SYNC = """
import pickle, sys
from jupyter_xz.storage.mirror import Mirror
Mirror(pickle.load(sys.stdin.buffer), "one").sync()
"""


def kill_sync_at(plan, proxy, moment, forward=False):
    """Sync in another process, and SIGKILL it at the first request for which `moment` holds."""
    with subprocess.Popen([sys.executable, "-c", SYNC], stdin=subprocess.PIPE) as process:

        def rule(request):
            if moment(request):
                process.kill()
                process.wait()
                return None if forward else refusal(503, "SlowDown")
            return None

        proxy.rule = rule
        process.stdin.write(pickle.dumps(plan))
    assert process.returncode == -9
    wait_for(lambda: not proxy.answering)
    proxy.rule = None


def open_uploads(bucket, key):
    reply = bucket.server.client.list_multipart_uploads(Bucket=bucket.name, Prefix=key)
    return reply.get("Uploads", [])


def test_a_file_rewritten_during_its_upload_is_never_a_mixture(side, bucket, proxy):
    size = 9 * PART  # one part more than are read at once
    one = side(through=proxy)
    one.write({"big": b"A" * size})
    rewritten, completed = threading.Lock(), []

    def rule(request):
        if "partNumber" in request.path and rewritten.acquire(blocking=False):
            with (one.files / "big").open("r+b") as file:
                file.write(b"B" * size)
        if request.method == "POST" and "uploadId" in request.path:
            completed.append(request.path)

    proxy.rule = rule
    assert one.sync().pending == 1
    assert (completed, bucket.read(), open_uploads(bucket, "big")) == ([], {}, [])
    one.settle()
    assert bucket.get("big") == b"B" * size


def test_a_half_written_file_waits_for_its_writer(side, bucket):
    bucket.write("model", b"old and whole")
    one = side()
    with (one.files / "model").open("wb", buffering=0) as file:
        for half in (b"", b"new "):
            file.write(half)
            assert one.sync().pending_files == ["/work/mount/code/c/model"]
            assert bucket.get("model") == b"old and whole"
        assert "model" in one.mirror.warnings()[0]
        file.write(b"and whole")
    one.settle()
    assert bucket.get("model") == b"new and whole"


@pytest.mark.parametrize("ending", ["stop", "killed agent"])
def test_a_fragment_never_replaces_the_whole_file(side, bucket, ending):
    bucket.write("model", b"old and whole")
    bucket.write("database", b"rows")
    one = side()
    with (
        (one.files / "model").open("wb", buffering=0) as model,
        (one.files / "database").open("r+b", buffering=0) as database,
    ):
        model.write(b"ne")
        database.write(b"more rows")
        one.mirror.writers_will_end() if ending == "stop" else one.sync()
    if ending != "stop":
        one.restart()
    [copy] = [path.rpartition("/")[2] for path in one.sync(fetch=False).conflicts]
    one.settle()
    whole = {"model": b"old and whole", "database": b"more rows"}
    assert bucket.read() == one.read() == whole | {copy: b"ne"}


def test_a_refused_download_holds_up_a_task_but_not_a_machine(side, bucket, proxy):
    bucket.write("open", b"1")
    bucket.write("closed", b"2")
    one = side(through=proxy, fill=False)
    proxy.rule = lambda request: "/closed" in request.path and refusal(403, "AccessDenied")
    assert one.sync().stale
    one.mirror.require_filled()
    with pytest.raises(XzError, match="closed"):
        one.mirror.require_filled(whole=True)


def test_a_small_file_rewritten_without_pause_is_always_whole(side, bucket):
    one, done = side(), threading.Event()
    wholes = [b"A" * 200_000, b"B" * 200_000]
    one.write({"hot": wholes[0]})
    one.settle()

    def rewrite():
        chance = random.Random(1)
        while not done.wait(chance.random() / 500):
            with (one.files / "hot").open("r+b", buffering=0) as file:
                letter = chance.choice(b"AB").to_bytes(1, "big")
                for _ in range(10):
                    file.write(letter * 20_000)

    writer = threading.Thread(target=rewrite)
    writer.start()
    try:
        for _ in range(15):
            one.sync(fetch=False)
            assert bucket.get("hot") in wholes
    finally:
        done.set()
        writer.join()


def test_a_growing_log_is_uploaded_as_far_as_it_goes_and_holds_up_nothing(side, bucket):
    one = side()
    with (one.files / "log").open("ab", buffering=0) as log:
        one.write({"result": b"1", "manifest.json": b"{}"})
        wait_for(
            lambda: log.write(b"line\n") and newer(one.files / "log", one.files / "manifest.json")
        )
        assert one.sync(logs=False).pending == 1
        assert set(bucket.read()) == {"result", "manifest.json"}
        one.settle()
        assert bucket.read() == one.read()


def newer(path, other):
    return path.stat().st_mtime_ns > other.stat().st_mtime_ns


def test_a_large_upload_holds_up_no_small_one(side, bucket, proxy):
    one, release = side(through=proxy), threading.Event()
    proxy.rule = lambda request: "partNumber" in request.path and not release.wait(120)
    one.write({"big": b"x" * LARGE})
    wait_for(lambda: one.sync(thorough=False) and any("partNumber" in p for _, p in proxy.requests))
    one.write({"small": b"1"})
    assert "/work/mount/code/c/big" in one.sync(thorough=False).pending_files
    assert bucket.read() == {"small": b"1"}
    release.set()
    one.settle()
    assert bucket.read() == one.read()


def test_a_kill_mid_upload_leaves_the_old_object_and_no_open_upload(side, bucket, proxy):
    bucket.write("big", b"old")
    one = side(through=proxy)
    one.write({"big": b"N" * LARGE})
    one.mirror.close()
    kill_sync_at(one.plan, proxy, lambda request: "partNumber=2" in request.path)
    assert bucket.get("big") == b"old"
    assert open_uploads(bucket, "big")
    one.open()
    assert not one.settle().conflicts
    assert bucket.read() == {"big": b"N" * LARGE}
    assert not open_uploads(bucket, "big")


@on_both_servers
def test_clearing_a_folder_ends_its_open_uploads_and_no_others(bucket, proxy):
    def rule(request):
        proxy.down = "partNumber" in request.path

    proxy.rule = rule
    for folder in ("v1", "v10"):
        with pytest.raises(XzError, match="does not answer"):
            open_store(bucket.location(folder, proxy.endpoint)).put(
                "a/big", Content.of(b"N" * LARGE)
            )
        proxy.down = False
        assert open_uploads(bucket, f"{folder}/a/big")
    open_store(bucket.location("v1")).clear()
    assert not open_uploads(bucket, "v1/a/big")
    assert open_uploads(bucket, "v10/a/big")


@on_both_servers
def test_an_upload_that_was_opened_twice_leaves_neither_open(bucket, proxy):
    s3, at, first = bucket.server.client, {"Bucket": bucket.name, "Key": "big"}, threading.Lock()
    theirs = s3.create_multipart_upload(**at)["UploadId"]
    s3.upload_part(**at, UploadId=theirs, PartNumber=1, Body=b"another tool's")

    def rule(request):
        request.lose_reply = request.method == "POST" and first.acquire(blocking=False)

    proxy.rule = rule
    open_store(bucket.location(endpoint=proxy.endpoint)).put("big", Content.of(b"N" * LARGE))
    assert bucket.get("big") == b"N" * LARGE
    [left] = open_uploads(bucket, "big")
    assert s3.list_parts(**at, UploadId=left["UploadId"])["Parts"][0]["Size"] == 14


def test_an_upload_that_was_never_recorded_is_no_conflict_with_itself(side, bucket, proxy):
    bucket.write("a", b"base")
    one = side(through=proxy)
    one.write({"a": b"first"})
    one.mirror.close()
    kill_sync_at(one.plan, proxy, lambda request: request.method == "PUT", forward=True)
    wait_for(lambda: bucket.get("a") == b"first")
    one.write({"a": b"second"})
    one.open()
    one.settle()
    assert bucket.read() == {"a": b"second"}


def test_a_killed_first_download_deletes_nothing(side, bucket, proxy):
    files = {f"f{number:02}": b"%d" % number for number in range(40)}
    for name, data in files.items():
        bucket.write(name, data)
    one = side(through=proxy, fill=False)
    one.mirror.close()
    kill_sync_at(
        one.plan, proxy, lambda request: request.path.endswith("f30") and wait_for(one.read)
    )
    one.open()
    assert not one.mirror.filled
    assert 0 < len(one.read()) < len(files)
    assert not one.settle().conflicts
    assert bucket.read() == one.read() == files


def test_a_listing_that_fails_on_page_two_deletes_nothing(side, bucket, proxy, monkeypatch):
    monkeypatch.setattr("jupyter_xz.storage.bucket.PAGE", 2)
    for name in "abcde":
        bucket.write(name, b"1")
    one = side(through=proxy)
    proxy.rule = lambda request: "continuation" in request.path and refusal(403, "AccessDenied")
    one.write({"new": b"2"})
    status = one.sync()
    assert status.stale and "cannot be listed" in status.errors[0]
    assert set(one.read()) == set(bucket.read()) == {*"abcde", "new"}


@pytest.mark.parametrize("made_again", [False, True])
def test_a_removed_root_deletes_nothing(side, bucket, made_again):
    bucket.write("only", b"1")
    one = side()
    shutil.rmtree(one.files)
    if made_again:
        one.files.mkdir()
    assert "removed" in one.sync().errors[0]
    one.restart()
    one.settle()
    assert bucket.read() == one.read() == {"only": b"1"}


def test_emptying_even_a_small_mount_waits_for_confirmation(side, bucket):
    one = side()
    one.write({"a": b"1", "d/b": b"2"})
    one.settle()
    (one.files / "a").unlink()
    shutil.rmtree(one.files / "d")
    assert one.sync().held[0].files == 2
    assert len(bucket.read()) == 2


def test_a_folder_that_cannot_be_read_is_not_deleted(side, bucket, monkeypatch):
    bucket.write("locked/a", b"1")
    one, real_open = side(), os.open

    def refuse(path, *arguments, **options):  # root reads everything, so chmod cannot show this
        if path == "locked":
            raise PermissionError(13, "Permission denied")
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(os, "open", refuse)
    assert one.sync().errors == ["/work/mount/code/c: locked: Permission denied."]
    assert bucket.read() == {"locked/a": b"1"}


def test_data_that_a_power_cut_took_is_downloaded_again(side, bucket):
    bucket.write("a", b"whole")
    one = side()
    one.mirror.close()
    os.truncate(one.files / "a", 0)
    record, status = Record(one.files.with_name("record.db")), (one.files / "a").stat()
    base = record.files["a"]  # as after a crash: the inode is as recorded, but for its size
    record.set(
        "a",
        base._replace(
            stamp=(*base.stamp[:2], status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
        ),
    )
    record.close()
    one.open()
    one.settle()
    assert bucket.read() == one.read() == {"a": b"whole"}


def test_an_outage_is_named_and_one_bad_key_is_no_outage(side, bucket, proxy):
    one = side(through=proxy)
    one.write({f"f{number}": b"1" for number in range(20)})
    proxy.down = True
    status = one.sync(fetch=False)
    assert status.pending == len(status.pending_files) == 20
    assert "does not answer" in status.errors[0]
    proxy.down = False
    proxy.rule = lambda request: request.path.endswith("/f7") and refusal(500, "InternalError")
    assert one.sync().pending_files == ["/work/mount/code/c/f7"]
    assert len(bucket.read()) == 19


@pytest.mark.parametrize("size", [1, 2 << 20])
def test_a_store_s_error_never_repeats_what_it_was_sent(side, proxy, size):
    one = side(through=proxy)
    one.write({"a": b"1" * size})
    body = f"<Error><Code>SignatureDoesNotMatch</Code><Message>{SECRET_KEY}</Message></Error>"
    proxy.rule = lambda request: (403, body.encode())
    errors = " ".join(one.sync().errors)
    assert "a: " in errors and "SignatureDoesNotMatch" in errors and SECRET_KEY not in errors


def test_a_store_that_refuses_the_new_checksums_works(side, bucket, proxy):
    def like_ceph(request):
        text = " ".join(f"{name}={value}" for name, value in request.headers.items()).lower()
        return any(word in text for word in ("checksum", "aws-chunked", "trailer")) and refusal(
            400, "InvalidRequest"
        )

    proxy.rule = like_ceph
    one = side(through=proxy)
    one.write(
        {"small": b"1", "medium": b"2" * (2 << 20), "large": os.urandom(5 * PART), "gone": b""}
    )
    one.settle()
    (one.files / "gone").unlink()
    one.settle()
    assert side("two", through=proxy).read() == bucket.read() == one.read()
    open_store(one.plan.source).clear()
    assert bucket.objects() == {}


def wants_quotes(request):
    return request.headers.get("if-match", '"')[0] != '"' and refusal(412, "PreconditionFailed")


def wants_none(request):
    return '"' in request.headers.get("if-match", "") and refusal(412, "PreconditionFailed")


def ignores(request):
    request.headers.pop("if-match", None)
    request.headers.pop("if-none-match", None)


@pytest.mark.parametrize(
    ("rule", "style"), [(wants_quotes, "quoted"), (wants_none, "bare"), (ignores, "none")]
)
def test_edits_upload_whatever_the_store_makes_of_conditions(side, bucket, proxy, rule, style):
    proxy.rule = rule
    for name in ("small", "medium", "large", "theirs"):
        bucket.write(name, b"base")
    one = side(through=proxy)
    assert one.plan.source.conditions == style
    assert bool(weaknesses(one.plan.source)) == (style == "none")
    one.write({"small": b"1", "medium": b"2" * (2 << 20), "large": b"3" * LARGE, "theirs": b"mine"})
    bucket.write("theirs", b"theirs")
    assert len(one.sync(fetch=False).conflicts) == 1
    assert bucket.read() == one.read()
    assert {b"mine", b"theirs"} < set(one.read().values())


@on_both_servers
def test_a_stale_write_or_deletion_is_refused(bucket):
    store = open_store(probe(bucket.location()))
    stale = store.put("a", Content.of(b"1"))
    bucket.write("a", b"2")
    for attempt in (
        lambda: store.put("a", Content.of(b"3"), stale),
        lambda: store.delete("a", stale),
    ):
        with pytest.raises(XzError, match="changed at the source"):
            attempt()
    assert bucket.read() == {"a": b"2"}


def test_an_object_replaced_during_its_download_is_never_a_mixture(side, bucket, proxy):
    size, once = 5 * PART, threading.Lock()
    bucket.write("big", b"A" * size)

    def rule(request):
        if not request.headers.get("range", "bytes=0-").startswith("bytes=0-") and once.acquire(
            False
        ):
            bucket.write("big", b"B" * size)

    proxy.rule = rule
    one = side(through=proxy)
    assert one.read() == {} and not one.mirror.filled
    one.settle()
    assert one.read() == {"big": b"B" * size}
