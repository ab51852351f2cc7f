"""Base plus layer must equal the live tree."""

import errno
import io
import os
import shutil
import socket
import tarfile
import tracemalloc
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from jupyter_xz.images import store
from jupyter_xz.images.headers import encode
from jupyter_xz.images.layers import Item, Unsteady, write_layer
from jupyter_xz.images.unpack import apply_layer, flatten, members, resolve
from jupyter_xz.specs.errors import XzError


def last_layer(box):
    return {member.name for member, _ in members(box.store.layers(box.manifest)[-1])}


def test_changes_that_leave_mtime_and_size_alone_are_found(box):
    script, edited = box.write("bin/script"), box.write("etc/edited", "before")
    box.write("etc/untouched")
    box.save()
    os.utime(box.write("new/old-looking"), (1000, 1000))
    script.chmod(0o4755)
    times = edited.stat()
    edited.write_text("after!")
    os.utime(edited, ns=(times.st_atime_ns, times.st_mtime_ns))
    box.save()
    box.check()
    assert last_layer(box) == {"bin", "bin/script", "etc", "etc/edited", "new", "new/old-looking"}


def test_changes_of_type_and_deletions(box):
    for name in ("to-link/a", "to-folder", "tree/a/b/c", "again/old", "kept/a", "to-file/a"):
        box.write(name)
    box.save()
    for name in ("to-link", "tree", "again", "to-file"):
        shutil.rmtree(box.root / name)
    (box.root / "to-link").symlink_to("kept")
    (box.root / "to-folder").unlink()
    for name in ("to-folder/inside", "again/new", "to-file"):
        box.write(name)
    assert box.save().contents.deleted == 2
    box.check()
    assert {name for name in last_layer(box) if ".wh." in name} == {".wh.tree", "again/.wh.old"}


def test_hard_links_and_attributes(box):
    base, marked = box.write("base", "base"), box.write("marked")
    os.link(box.write("stays", "shared"), box.write("moves/x").with_name("link"))
    box.save()
    os.link(base, box.root / "link-to-base")
    os.link(box.write("new", "new"), box.root / "link-to-new")
    os.link(box.write("tmp/excluded", "excluded"), box.root / "z-link-to-excluded")
    (box.root / "moves").rename(box.root / "moved")
    os.setxattr(marked, "user.note", b"\xff\x00bytes")
    box.save()
    box.check()
    assert os.getxattr(box.unpacked() / "marked", "user.note") == b"\xff\x00bytes"


def test_a_file_system_without_attributes_is_no_error(box, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    box.write("file")
    with monkeypatch.context() as patch:
        patch.setattr(os, "listxattr", unsupported)
        box.save()
    box.check()


def test_odd_names_and_kinds(box, monkeypatch):
    for name in ("数据/训练 一.txt", "a\nb", "long/" * 60 + "x" * 200, os.fsdecode(b"latin-\xe9")):
        box.write(name)
    os.mkfifo(box.root / "pipe")
    box.save()
    box.check()
    box.write(".wh.pipe")
    monkeypatch.chdir(box.root)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    assert [Path(entry.path).name for entry in box.save().contents.left_out] == [".wh.pipe"]
    assert last_layer(box) == set()


@given(
    parts=st.lists(st.text("~a", min_size=1, max_size=110), min_size=1, max_size=5),
    folder=st.booleans(),
    uid=st.sampled_from([0, 1000, 8**7 - 1, 8**7]),
    size=st.sampled_from([0, 513, 8**11 - 1, 8**11]),
    mtime=st.sampled_from([-1, 0, 2**31, 8**11]),
)
@example(parts=["~" * 155, "~" * 100], folder=False, uid=8**7 - 1, size=8**11 - 1, mtime=8**11 - 1)
@example(parts=["~" * 156, "~" * 100], folder=False, uid=0, size=0, mtime=0)
@example(parts=["a", "~" * 100], folder=True, uid=0, size=0, mtime=0)
def test_tarfile_reads_our_headers(parts, folder, uid, size, mtime):
    header = tarfile.TarInfo("/".join(parts))
    header.uid, header.size, header.mtime, header.mode = uid, 0 if folder else size, mtime, 0o4751
    header.type = tarfile.DIRTYPE if folder else tarfile.REGTYPE
    with tarfile.open(fileobj=io.BytesIO(encode(header)), mode="r:") as tar:
        assert tar.firstmember.get_info() | {"chksum": 0} == header.get_info()


def test_130_saves_stay_under_the_cap(box):
    box.write("first/kept")
    for number in range(130):
        box.write(f"step-{number}/file", str(number))
        box.write("counter", str(number))
        if number % 3 == 2:
            shutil.rmtree(box.root / f"step-{number - 2}")
        box.save()
        config = box.store.config(box.manifest)
        count = len(box.store.layers(box.manifest))
        assert count == len(config["history"]) == len(config["rootfs"]["diff_ids"])
        assert count <= store.MOST_SAVED_LAYERS
    box.check()


NAMES = st.lists(st.sampled_from("abc"), min_size=1, max_size=3).map("/".join)
KINDS = ["write", "write", "folder", "delete", "symlink", "link", "rename", "chmod", "mark", "age"]
EDITS = st.lists(st.tuples(st.sampled_from(KINDS), NAMES, NAMES), min_size=1, max_size=8)


def remove(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def edit(root, kind, name, other):
    path = root / name
    for folder in reversed(Path(name).parents[:-1]):
        if (root / folder).is_symlink() or not (root / folder).is_dir():
            remove(root / folder)
            (root / folder).mkdir()
    existing = sorted(p for p in root.rglob("*") if p.resolve() == p and not p.is_symlink())
    source = existing[sum(other.encode()) % len(existing)] if existing else root / other
    if kind in ("folder", "delete", "symlink", "link") or path.is_symlink() or path.is_dir():
        remove(path)
    with suppress(OSError):
        {
            "write": lambda: path.write_text(other),
            "folder": path.mkdir,
            "delete": lambda: None,
            "symlink": lambda: path.symlink_to("to-" + other),
            "link": lambda: os.link(source, path),
            "rename": lambda: source.rename(path),
            "chmod": lambda: source.chmod(0o700 + len(other)),
            "mark": lambda: os.setxattr(source, "user.mark", other.encode()),
            "age": lambda: os.utime(source, (5, 5)),
        }[kind]()


@settings(
    max_examples=int(os.environ.get("EXAMPLES", 40)),
    deadline=None,
    derandomize=True,
    suppress_health_check=list(HealthCheck),
)
@given(base=EDITS, rounds=st.lists(EDITS, min_size=1, max_size=4))
def test_random_edits_survive_saving_and_merging(new_box, base, rounds):
    box = new_box()
    for step in base:
        edit(box.root, *step)
    box.save()
    # With no history, this layer counts as another's, and merged layers must still hide its files.
    config = {**box.store.config(box.manifest), "history": []}
    box.manifest = box.store.put_image(config, box.store.read(box.manifest)["layers"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store, "MOST_SAVED_LAYERS", 2)
        for edits in rounds:
            for step in edits:
                edit(box.root, *step)
            box.save()
    box.check()
    assert len(box.store.layers(box.manifest)) <= 3


def test_merging_keeps_a_recreated_folder_free_of_the_base(box, monkeypatch):
    box.write("folder/from-base")
    box.save()
    config = {**box.store.config(box.manifest), "history": []}
    box.manifest = box.store.put_image(config, box.store.read(box.manifest)["layers"])
    monkeypatch.setattr(store, "MOST_SAVED_LAYERS", 1)
    shutil.rmtree(box.root / "folder")
    box.save()
    box.write("folder/new")
    box.save()
    box.check()
    assert last_layer(box) == {"folder", "folder/.wh..wh..opq", "folder/new"}


def test_a_large_file_that_changes_under_the_read_is_reported(box):
    path = box.write("large", "a" * 20_000_000)

    def meddle(done):
        if done:
            with path.open("r+") as file:
                file.write("b")

    with pytest.raises(Unsteady, match="large"):
        box.save(advance=meddle)


def test_a_full_disk_is_an_error_and_not_a_hang(tmp_path):
    (tmp_path / "noise").write_bytes(os.urandom(20_000_000))
    items = [Item("noise", str(tmp_path / "noise"))]
    with pytest.raises(OSError, match="No space left"):
        write_layer(items, Path("/dev/full"), lambda _: None, owners=False)


def test_memory_does_not_grow_with_the_layer(tmp_path):
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(400_000_000)
    tracemalloc.start()
    try:
        items = [Item("sparse", str(tmp_path / "sparse"))]
        write_layer(items, tmp_path / "layer", lambda _: None, owners=False)
        assert tracemalloc.get_traced_memory()[1] < 100_000_000
    finally:
        tracemalloc.stop()


def crafted(path, *entries):
    with tarfile.open(path, "w:gz") as tar:
        for name, kind, link in entries:
            header = tarfile.TarInfo(name)
            header.type, header.linkname = kind, link
            tar.addfile(header, io.BytesIO())
    return path


@pytest.mark.parametrize(
    "entry",
    [
        ("link/written", tarfile.REGTYPE, ""),
        ("link/.wh.kept", tarfile.REGTYPE, ""),
        ("copy", tarfile.LNKTYPE, "link/kept"),
    ],
)
def test_a_layer_cannot_reach_outside_its_folder(tmp_path, entry):
    for name in ("inside", "outside"):
        (tmp_path / name).mkdir()
    (tmp_path / "outside/kept").touch()
    layer = crafted(tmp_path / "layer", ("link", tarfile.SYMTYPE, "../outside"), entry)
    with pytest.raises(XzError, match="through a link"):
        apply_layer(layer, tmp_path / "inside")
    assert os.listdir(tmp_path / "outside") == ["kept"]


def test_paths_resolve_through_links_and_deletions(tmp_path):
    lower = crafted(
        tmp_path / "lower",
        ("./usr/bin/python3.11", tarfile.REGTYPE, ""),
        ("./usr/bin/gone", tarfile.REGTYPE, ""),
        ("./bin", tarfile.SYMTYPE, "usr/bin"),
        ("./loop", tarfile.SYMTYPE, "/loop"),
    )
    upper = crafted(
        tmp_path / "upper",
        ("usr/bin/python3", tarfile.SYMTYPE, "../bin/python3.11"),
        ("usr/bin/.wh.gone", tarfile.REGTYPE, ""),
    )
    root = flatten([lower, upper], lambda _: None)
    found = [resolve(root, path) for path in ("/bin/python3", "/bin/gone", "/loop")]
    assert found == ["/usr/bin/python3.11", None, None]
