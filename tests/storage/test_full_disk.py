"""What the engine does when its disk is full."""

import subprocess
import sys
from functools import wraps
from pathlib import Path

import pytest

from jupyter_xz.specs.errors import TooLarge
from jupyter_xz.specs.paths import write_private
from jupyter_xz.storage.probe import probe
from tests.support import require
from tests.support.mirrors import Side, contents
from tests.support.s3 import Proxy

INSIDE = """
import pathlib, runpy, sys
from tests.support.s3 import Bucket, Server
file, test, endpoint, bucket, folder = sys.argv[1:]
runpy.run_path(file)[test].__wrapped__(Bucket(Server(endpoint), bucket), pathlib.Path(folder))
"""


def on_a_small_disk(test):
    """Run the test in a namespace of its own, where `tmp_path` is a file system of 4 MiB."""

    @wraps(test)
    def run(bucket, tmp_path):
        script = 'mount -t tmpfs -o size=4m tmpfs "$0" && exec "$@"'
        enter = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, tmp_path]
        allowed = subprocess.run([*enter, "true"]).returncode == 0
        require(allowed, "namespace", "Allow unprivileged user namespaces.")
        arguments = [__file__, test.__name__, bucket.server.endpoint, bucket.name, tmp_path]
        subprocess.run(
            [*enter, sys.executable, "-c", INSIDE, *arguments],
            cwd=Path(__file__).parents[2],
            check=True,
        )

    return run


@on_a_small_disk
def test_a_full_disk_still_starts_and_uploads_nothing_truncated(bucket, tmp_path):
    bucket.write("kept", b"k" * 1000)
    bucket.write("junk", b"j" * 1000)
    one = Side(probe(bucket.location()), tmp_path / "one", "one")
    one.settle()
    one.mirror.close()
    with pytest.raises(OSError, match="No space"):
        (tmp_path / "filler").write_bytes(bytes(8 << 20))
    bucket.write("kept", b"K" * 100_000)

    one.open()
    status = one.sync()
    one.mirror.require_filled()
    assert "disk space" in " ".join(status.errors)
    (one.files / "junk").unlink()
    one.sync()
    assert bucket.read() == {"kept": b"K" * 100_000}
    assert one.read() == {"kept": b"k" * 1000}

    (tmp_path / "filler").unlink()
    assert not one.settle().conflicts
    assert one.read() == bucket.read()
    one.mirror.close()


@on_a_small_disk
def test_a_write_that_the_disk_cut_short_is_not_uploaded(bucket, tmp_path):
    bucket.write("model", b"old and whole")
    one = Side(probe(bucket.location()), tmp_path / "one", "one")
    one.settle()
    (tmp_path / "filler").write_bytes(bytes(2 << 20))
    with pytest.raises(OSError, match="No space"):
        one.write({"model": bytes(3 << 20)})
    assert "may be cut short" in " ".join(one.sync().errors)
    (tmp_path / "filler").unlink()
    assert one.sync().pending == 1
    assert bucket.read() == {"model": b"old and whole"}
    one.write({"model": b"new and whole"})
    one.settle()
    assert bucket.read() == {"model": b"new and whole"}
    one.mirror.close()


@on_a_small_disk
def test_a_write_from_before_the_disk_filled_is_not_held_back(bucket, tmp_path):
    with Proxy(bucket.server) as proxy:
        one = Side(probe(bucket.location(endpoint=proxy.endpoint)), tmp_path / "one", "one")
        proxy.down = True
        one.write({"model": b"whole"})
        assert one.sync().pending == 1
        one.restart()
        with pytest.raises(OSError, match="No space"):
            (tmp_path / "filler").write_bytes(bytes(8 << 20))
        one.sync()
        (tmp_path / "filler").unlink()
        proxy.down = False
        one.settle()
    assert bucket.read() == {"model": b"whole"}
    one.mirror.close()


@on_a_small_disk
def test_a_file_that_does_not_fit_leaves_the_old_one_and_no_draft(bucket, tmp_path):
    write_private(tmp_path / "keys", b"old")
    with pytest.raises(OSError, match="No space"):
        write_private(tmp_path / "keys", bytes(8 << 20))
    assert contents(tmp_path) == {"keys": b"old"}


@on_a_small_disk
def test_a_bucket_larger_than_the_disk_is_refused_before_any_download(bucket, tmp_path):
    bucket.write("a", b"1")
    bucket.write("big", bytes(5 << 20))
    one = Side(bucket.location(), tmp_path / "one", "one")
    one.sync()
    with pytest.raises(TooLarge, match=r"needs 5 MiB more disk space.*:lazy"):
        one.mirror.require_filled()
    assert one.read() == {}
    one.mirror.close()
