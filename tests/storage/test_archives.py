"""Unpacking a dataset's archives."""

import gzip
import io
import os
import tarfile
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jupyter_xz.specs.errors import BadInput, TooLarge
from jupyter_xz.specs.mounts import Mount, MountPlan
from jupyter_xz.specs.storages import Location
from jupyter_xz.storage import archives
from jupyter_xz.storage.cache import Cached, view_folder


def tar(members, how=""):
    """Bytes are a file, and text is a link's target."""
    with tarfile.open(fileobj=(data := io.BytesIO()), mode=f"w:{how}") as made:
        for name, content in members.items() if isinstance(members, dict) else members:
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type, info.linkname, content = tarfile.SYMTYPE, content, b""
            info.size = len(content)
            made.addfile(info, io.BytesIO(content))
    return data.getvalue()


def zipped(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as made:
        for name, content in members.items():
            made.writestr(name, content)
    return data.getvalue()


def legacy_zip(name, system):
    """With a name of these very bytes, and no flag that says what they are."""
    info = zipfile.ZipInfo("?" * len(name))
    info.create_system = system
    return zipped({info: b"1"}).replace(b"?" * len(name), name)


def unpack(folder, files, encoding=None, limit=2**30):
    (folder / "source").mkdir(exist_ok=True)
    for name, data in files.items():
        (folder / "source" / name).write_bytes(data)
    mount = Mount(kind="dataset", name="d", version="v1", path="/x", read_only=True, unpack=True)
    source = Location(url=str(folder / "source"))
    plan = MountPlan(mount=mount, source=source, method="cache", folder=str(folder / "c"), view="v")
    cached, view = Cached(plan, limit, encoding), view_folder(plan)
    try:
        cached.open(lambda text: None, refresh=False)
        found = {str(p.relative_to(view)): p.read_bytes() for p in view.rglob("*") if p.is_file()}
    finally:
        cached.close()
    return {name: data for name, data in found.items() if name not in files}


def test_every_kind_goes_to_a_folder_of_its_name(tmp_path):
    inner = zipped({"deep/z.txt": b"z"})
    files = {
        "a.tar": tar({"./a.txt": b"a", "same": "a.txt"}),
        "b.TAR.GZ": tar({"sub/in.zip": inner}, "gz"),
        "c.tar.bz2": tar({"c.txt": b"c"}, "bz2"),
        "d.csv.gz": gzip.compress(b"d"),
        "e.zip": zipped({"e.txt": b"e", "__MACOSX/._f.zip": b"attributes"}),
        "plain.txt": b"p",
    }
    assert unpack(tmp_path, files) == {
        "a/a.txt": b"a",
        "a/same": b"a",
        "b/sub/in.zip": inner,
        "b/sub/in/deep/z.txt": b"z",
        "c/c.txt": b"c",
        "d.csv/d.csv": b"d",
        "e/e.txt": b"e",
        "e/__MACOSX/._f.zip": b"attributes",
    }


def test_a_zip_from_chinese_windows_keeps_its_names_or_says_how(tmp_path):
    # In GBK the first word is also valid UTF-8, and the second ends in the byte of a backslash.
    for number, (name, path) in enumerate([("图片", "图片"), ("數據\\錦.txt", "數據/錦.txt")]):
        (folder := tmp_path / str(number)).mkdir()
        files = {"x.zip": legacy_zip(name.encode("gbk"), 0)}
        with pytest.raises(BadInput, match=r"x\.zip cannot be unpacked.*--zip-encoding: gbk"):
            unpack(folder, files)
        assert unpack(folder, files, "gbk") == {f"x/{path}": b"1"}
    files = {"mac.zip": legacy_zip("图片".encode(), 3), "new.zip": zipped({"图片": b"1"})}
    assert unpack(tmp_path, files) == {"mac/图片": b"1", "new/图片": b"1"}


def nested(depth):
    return tar({"x.tar": nested(depth - 1)} if depth > 1 else {"end": b""})


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"x.tar": tar({"../out": b""})}, "outside its folder"),
        ({"x.tar": tar({"link": "/tmp"})}, "outside its folder"),
        ({"x.zip": zipped({"a/../../out": b""})}, "outside its folder"),
        ({"x.tar": tar({"d/up": "..", "out": "d/up/.."})}, "outside its folder"),
        ({"x.zip": zipped({"é": b""}).replace("é".encode(), b"\xd6\xd0")}, "x.zip cannot be"),
        ({"x.tar": nested(6)}, "5 deep at most"),
        ({"x.tar.gz": tar({"a": bytes(range(256)) * 99}, "gz")[:-60]}, "x.tar.gz cannot be"),
        ({"x.zip": b"a web page"}, "not a zip file"),
        ({"x.tar": nested(1), "x.zip": zipped({})}, "x is there already"),
    ],
    ids=range(9),
)
def test_a_bad_archive_is_named(tmp_path, files, message):
    with pytest.raises(BadInput, match=message):
        unpack(tmp_path, files)


def test_unpacking_stops_at_the_limits(tmp_path, monkeypatch):
    with pytest.raises(TooLarge, match="the size of the node's cache"):
        unpack(tmp_path, {"x.zip": zipped({"a": bytes(2**22), "b": b""})}, limit=2**21)
    assert not list(tmp_path.glob("c/*/*/unpacking"))
    monkeypatch.setattr(archives, "MAX_FILES", 1)
    with pytest.raises(BadInput, match="over 1 files"):
        unpack(tmp_path, {})


PATHS = st.lists(st.sampled_from(["a", "b", ".", ".."]), min_size=1, max_size=3).map("/".join)


@given(st.lists(st.tuples(PATHS, PATHS | st.just(b"data")), max_size=6))
def test_nothing_is_written_outside(members):
    with tempfile.TemporaryDirectory() as temporary:
        (middle := Path(temporary, "a/b")).mkdir(parents=True)
        (middle / "x.tar").write_bytes(tar(members))
        with suppress(BadInput):
            archives.Unpacker(0, None, int).unpack(middle / "x.tar", "x.tar", middle / "x")
        beside = [sorted(os.listdir(folder)) for folder in (temporary, middle.parent, middle)]
        assert beside == [["a"], ["b"], ["x", "x.tar"]]
