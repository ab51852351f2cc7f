"""The node's cache, on a real S3 server."""

import os
import shutil
import stat
from pathlib import Path

import pytest

from jupyter_xz.specs.errors import TooLarge, XzError
from jupyter_xz.specs.mounts import Mount, MountPlan
from jupyter_xz.storage.cache import Cached, view_folder
from tests.support.s3 import refusal


@pytest.fixture
def mount(bucket, proxy, tmp_path):
    opened = []

    def mount(prefix="a", *, view=None, refresh=False, limit=2**30):
        plan = MountPlan(
            mount=Mount(kind="dataset", name=prefix, version="v1", path="/x", read_only=True),
            source=bucket.location(prefix, proxy.endpoint),
            method="cache",
            folder=str(tmp_path),
            view=view or f"task-{len(opened)}",
        )
        proxy.requests.clear()
        opened.append(cached := Cached(plan, limit, None))
        cached.open(lambda text: None, refresh=refresh)
        gets = [path for method, path in proxy.requests if method == "GET" and "?" not in path]
        cached.fetched = sorted(path.split("/", 3)[3] for path in gets)
        cached.folder = view_folder(plan)
        return cached

    yield mount
    for cached in opened:
        cached.close()


def seen(cached):
    files = (path for path in cached.folder.rglob("*") if path.is_file())
    return {str(path.relative_to(cached.folder)): path.read_bytes() for path in files}


def test_only_what_changed_is_downloaded_and_a_running_task_sees_no_change(mount, bucket):
    old = {"one": b"1", "deep/two": b"2", "three": b"3"}
    for key, data in old.items():
        bucket.write(f"a/{key}", data)
    first, second = mount(), mount()
    assert (first.fetched, second.fetched, second.warnings) == (sorted(old), [], [])

    bucket.write("a/deep/two", b"22")
    bucket.delete("a/three")
    stale = mount()
    assert stale.fetched == [] and "2 file(s) of a have changed" in stale.warnings[0]
    fresh = mount(refresh=True)
    assert (fresh.fetched, seen(fresh)) == (["deep/two"], {"one": b"1", "deep/two": b"22"})
    assert seen(first) == seen(stale) == old
    first.close(for_good=False)
    readmitted = mount(view="task-0", refresh=True)
    assert (seen(readmitted), readmitted.warnings) == (old, [])
    readmitted.close()
    assert mount(view="task-0").warnings == ["a changed while this task waited for a node."]


def test_the_least_recently_used_goes_and_never_one_in_use(mount, bucket, tmp_path):
    for name in "abcd":
        bucket.write(f"{name}/data", name.encode() * 100)
    for name in "abca":
        mount(name, limit=300).close()
    running = [mount("d", limit=300), mount("a", limit=300), mount("c", limit=300)]
    assert [cached.fetched for cached in running] == [["data"], [], []]
    with pytest.raises(TooLarge, match="lacks 100 B for b"):
        mount("b", limit=300)
    with pytest.raises(TooLarge, match="the size of the node's cache"):
        mount("b", limit=99)
    running[0].close()
    assert seen(mount("b", limit=300)) == {"data": b"b" * 100}
    assert not seen(running[0]) and len(list(tmp_path.glob("entries-*/*/objects/*"))) == 3


def test_a_refresh_that_fails_leaves_the_cache_as_it_was(mount, bucket, proxy):
    bucket.write("a/good", b"1")
    mount()
    bucket.write("a/bad", b"2")
    proxy.rule = lambda request: request.path.endswith("/bad") and refusal(403, "AccessDenied")
    with pytest.raises(XzError, match="a: bad"):
        mount(refresh=True)
    assert seen(mount()) == {"good": b"1"}
    proxy.rule = None
    assert (again := mount(refresh=True)).fetched == ["bad"]
    assert seen(again) == {"good": b"1", "bad": b"2"}


def test_a_cached_dataset_outlasts_its_store(mount, bucket, proxy):
    bucket.write("a/data", b"1")
    bucket.write("a/link", b"data", Metadata={"xz-mode": f"{stat.S_IFLNK | 0o777:o}"})
    mount().close()
    proxy.rule = lambda request: refusal(403, "AccessDenied")
    cached = mount()
    assert "may be out of date" in cached.warnings[0]
    assert (seen(cached)["data"], os.readlink(cached.folder / "link")) == (b"1", "data")


def test_an_index_of_format_1_still_counts(mount, bucket, tmp_path):
    bucket.write("a/one", b"1")
    mount()
    (index,) = tmp_path.glob("entries-*/*/index")
    shutil.copy(Path(__file__).with_name("stored") / "cache-index-1.json", index)
    bucket.write("a/one", b"2")
    assert seen(mount()) == {"one": b"1"}
