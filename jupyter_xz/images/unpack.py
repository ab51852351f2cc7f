"""Read layers: lay one into a folder, see what several add up to, and merge them."""

import os
import posixpath
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO

from isal import igzip

from jupyter_xz.images.layers import CHUNK, XATTR, Advance, Layer, LayerWriter
from jupyter_xz.images.tree import WHITEOUT, parent
from jupyter_xz.specs.errors import XzError
from jupyter_xz.specs.paths import remove

OPAQUE = WHITEOUT + WHITEOUT + ".opq"  # hides all that lower layers put in its folder
_MOST_LINKS = 40


def members(layer: Path) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    """Each entry of a gzipped layer, under a clean relative name, with a file's contents."""
    raw = igzip.IGzipFile(layer, "rb")  # type: ignore[no-untyped-call]
    try:
        with raw, tarfile.open(fileobj=raw, mode="r:") as tar:
            for member in tar:
                member.name = _clean(member.name)
                if member.islnk():
                    member.linkname = _clean(member.linkname)
                if member.name:
                    yield member, tar.extractfile(member) if member.isreg() else None
    except (tarfile.TarError, EOFError, igzip.BadGzipFile) as error:
        raise XzError(f"The layer {layer.name[:12]} is not a whole gzipped tar: {error}.") from None


def _clean(name: str) -> str:
    return posixpath.normpath("/" + name).lstrip("/")


def apply_layer(layer: Path, root: Path, prefix: str = "") -> list[Path]:
    """Lay the part of a layer below `prefix` into `root`. Returns the files and links written."""
    root = root.resolve()
    written: dict[Path, None] = {}
    folders: dict[Path, tarfile.TarInfo] = {}

    def place(name: str) -> Path:
        path = root / name.removeprefix(prefix)
        if not name.startswith(prefix) or not path.parent.resolve().is_relative_to(root):
            raise XzError(f"The image writes {name} through a link to outside its environment.")
        return path

    for member, contents in members(layer):
        if not member.name.startswith(prefix):
            continue
        path = place(member.name)
        if path.name == OPAQUE:
            for child in path.parent.iterdir():  # we write it before all else in its folder
                remove(child)
        elif path.name.startswith(WHITEOUT):
            if (hidden := path.name.removeprefix(WHITEOUT)) not in ("", ".", ".."):
                remove(path.with_name(hidden))
        elif member.isdir():
            if path.is_symlink() or not path.is_dir():
                remove(path)
                path.mkdir(parents=True)
            path.chmod(0o700)
            folders[path] = member
        else:
            remove(path)
            path.parent.mkdir(parents=True, exist_ok=True)
            if contents is not None:
                with path.open("xb") as file:
                    shutil.copyfileobj(contents, file, CHUNK)
                _restore(path, member)
            elif member.issym():
                path.symlink_to(member.linkname)
            elif member.islnk():
                os.link(place(member.linkname), path, follow_symlinks=False)
            elif member.isfifo():
                os.mkfifo(path)
                _restore(path, member)
            else:
                continue
            written[path] = None
    for path, member in reversed(folders.items()):
        if path.resolve() == path and path.is_dir():
            _restore(path, member)
    return list(written)


def _restore(path: Path, member: tarfile.TarInfo) -> None:
    with suppress(OSError, AttributeError):  # the file system, or macOS's Python, has none
        for key in os.listxattr(path) if member.isdir() else ():
            if key.startswith("user."):
                os.removexattr(path, key)
        for key, value in member.pax_headers.items():
            if key.startswith(XATTR + "user."):
                os.setxattr(path, key.removeprefix(XATTR), value.encode("utf-8", "surrogateescape"))
    path.chmod(member.mode)
    os.utime(path, (member.mtime, member.mtime))


@dataclass
class Node:
    """A name in a stack of layers. With no header, it is deleted or only implied."""

    header: tarfile.TarInfo | None = None
    layer: int = 0
    hides: bool = False  # whatever lies under this name below the stack is gone
    children: dict[str, "Node"] = field(default_factory=dict)


def flatten(layers: list[Path], advance: Advance) -> Node:
    """The tree that `layers` add up to, with no contents."""
    root = Node()
    for number, layer in enumerate(layers):
        for member, _ in members(layer):
            advance(0)
            *way, last = member.name.split("/")
            folder = root
            for step in way:
                folder = folder.children.setdefault(step, Node(layer=number))
            old = folder.children.get(last)
            if last == OPAQUE:
                folder.hides = True
                folder.children = {k: v for k, v in folder.children.items() if v.layer == number}
            elif last.startswith(WHITEOUT):
                folder.children[last.removeprefix(WHITEOUT)] = Node(layer=number, hides=True)
            elif member.isdir() and old and (old.header is None or old.header.isdir()):
                old.header, old.layer = member, number
            else:
                folder.children[last] = Node(member, number, old is not None or not member.isdir())
    return root


def resolve(root: Node, path: str) -> str | None:
    """Where `path` leads in a flattened tree once links are followed, if it exists."""
    way: list[tuple[str, Node]] = []
    steps = path.split("/")
    links = 0
    while steps:
        step = steps.pop(0)
        if step == "..":
            way = way[:-1]
        elif step not in ("", "."):
            node = (way[-1][1] if way else root).children.get(step)
            if node is None or not (node.header or node.children) or links > _MOST_LINKS:
                return None
            if node.header and node.header.issym():
                links += 1
                steps = node.header.linkname.split("/") + steps
                way = [] if node.header.linkname.startswith("/") else way
            else:
                way.append((step, node))
    return "/" + "/".join(step for step, _ in way)


def merge_layers(layers: list[Path], path: Path, advance: Advance) -> Layer:
    """Write one layer that does to any base what `layers` do in turn."""
    # By layer and the name that holds the contents there: the names that are still alive.
    alive: dict[tuple[int, str], list[str]] = {}
    with LayerWriter(path) as writer:
        stack = list(flatten(layers, advance).children.items())
        while stack:
            name, node = stack.pop()
            header = node.header
            if header is None and not node.children:
                writer.add(tarfile.TarInfo(posixpath.join(parent(name), WHITEOUT + _last(name))))
            elif header is None or header.isdir():
                if header:
                    writer.add(_renamed(header, name))
                if node.hides:
                    writer.add(tarfile.TarInfo(f"{name}/{OPAQUE}"))
                stack += [(f"{name}/{last}", child) for last, child in node.children.items()]
            else:
                holder = header.linkname if header.islnk() else name
                alive.setdefault((node.layer, holder), []).append(name)
        for number, layer in enumerate(layers):
            for member, contents in members(layer):
                names = alive.pop((number, member.name), None)
                if not names:
                    continue
                chunks = iter(partial(contents.read, CHUNK), b"") if contents else ()
                writer.add(_renamed(member, names[0]), chunks)
                advance(member.size)
                for name in names[1:]:
                    link = _renamed(member, name)
                    link.type, link.linkname, link.size = tarfile.LNKTYPE, names[0], 0
                    link.pax_headers = {}
                    writer.add(link)
        writer.finish()
    return writer.layer


def _last(name: str) -> str:
    return name.rpartition("/")[2]


def _renamed(header: tarfile.TarInfo, name: str) -> tarfile.TarInfo:
    copy = tarfile.TarInfo(name)
    for key in ("type", "mode", "uid", "gid", "mtime", "size", "linkname", "devmajor", "devminor"):
        setattr(copy, key, getattr(header, key))
    copy.pax_headers = {k: v for k, v in header.pax_headers.items() if k.startswith(XATTR)}
    return copy
