"""Whole folders into a store, out of one, and between two."""

import os
import stat
import tarfile
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

from jupyter_xz.specs.errors import BadInput, TooLarge, XzError
from jupyter_xz.specs.storages import is_path
from jupyter_xz.storage import reading
from jupyter_xz.storage.base import (
    FOLDER_MODE,
    LINK_MODE,
    Changed,
    Content,
    Listed,
    Store,
    each,
    explain,
    is_partial,
    printable,
    some,
)
from jupyter_xz.storage.changes import hidden_keys
from jupyter_xz.storage.tree import Tree, ancestors

MOST_FILES = 5_000_000
_AHEAD, _SMALL = 16, 1 << 20  # so many files of up to this size are read ahead of an archive
# What a new folder is to hold: for each key its size, and how to put it in a store.
Items = dict[str, tuple[int, Callable[[Store, str], object]]]


def _put(content: Content, store: Store, key: str) -> None:
    try:
        store.put(key, content)
    except Changed:
        # Nobody else knows a new folder, so this is our own request, repeated after a lost answer.
        head = store.head(key)
        if head is None or head.size != content.size:
            raise


def _put_local(path: str, store: Store, key: str) -> None:
    with reading.read(path, wait_for_close=False) as (content, _):
        _put(content, store, key)


def _slice(fd: int, start: int, size: int, mode: int) -> Content:
    return Content(mode, size, lambda offset, length: os.pread(fd, length, start + offset))


def local_items(files: Iterable[tuple[Path, str]]) -> Items:
    """Each path under its name, a folder with all in it. Sockets and devices are left out."""
    items: Items = {}
    for path, name in files:
        if is_partial(name):
            continue
        try:
            status = path.lstat()
            if stat.S_ISDIR(status.st_mode):
                with closing(Tree(path, path)) as tree:
                    scan = tree.scan()
                if scan.unknown:
                    raise BadInput(f"In {path}, these cannot be read: {some(scan.unknown)}.")
                start = f"{name}/" if name else ""
                for key, stamp in scan.entries.items():
                    if not key.endswith("/") or key in scan.empty:
                        items[start + key] = stamp[1], partial(_put_local, f"{path}/{key}")
                if name and not scan.entries:
                    items[start] = 0, partial(_put_local, str(path))
            elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                items[name] = status.st_size, partial(_put_local, str(path))
        except OSError as error:
            raise BadInput(f"{path} cannot be read: {explain(error)}") from None
    return items


def archive_items(fd: int) -> Items:
    """The members of a plain tar file, which are read from where they lie in it."""
    contents: dict[str, Content] = {}
    try:
        with open(fd, "rb", closefd=False) as file, tarfile.open(fileobj=file, mode="r:") as tar:
            for member in tar:
                name = member.name.removeprefix("./")
                if member.isdir():
                    if name not in ("", "."):
                        contents[f"{name}/"] = Content.of(b"", FOLDER_MODE)
                elif member.issym():
                    contents[name] = Content.of(os.fsencode(member.linkname), LINK_MODE)
                elif member.islnk() and (same := contents.get(member.linkname.removeprefix("./"))):
                    contents[name] = same
                elif member.isreg() and not member.issparse():
                    mode = stat.S_IFREG | member.mode & 0o777
                    contents[name] = _slice(fd, member.offset_data, member.size, mode)
                else:
                    raise BadInput(f"{printable(name)} is not a plain file, folder or link.")
                if len(contents) > MOST_FILES:
                    raise TooLarge(f"An upload has at most {MOST_FILES:,} files.")
            if os.pread(fd, tarfile.BLOCKSIZE, tar.offset) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it is cut short")
    except tarfile.TarError as error:
        raise BadInput(f"The upload is not a whole, uncompressed tar file: {error}.") from None
    full = {f"{folder}/" for key in contents for folder in ancestors(key.removesuffix("/"))}
    return {
        key: (content.size, partial(_put, content))
        for key, content in contents.items()
        if key not in full
    }


def stored_items(source: Store, scratch: Path) -> Items:
    """What another store holds. Each file passes through `scratch`."""

    def copy(size: int, store: Store, key: str) -> None:
        if key.endswith("/"):
            return _put(Content.of(b"", FOLDER_MODE), store, key)
        with tempfile.TemporaryFile(dir=scratch) as file:
            head = source.fetch(key, size, file.fileno())
            return _put(_slice(file.fileno(), 0, head.size, head.mode), store, key)

    return {key: (item.size, partial(copy, item.size)) for key, item in _usable(source).items()}


def _usable(store: Store) -> dict[str, Listed]:
    listing = store.list()
    if hidden := hidden_keys(listing, ()):
        raise XzError(
            f"These keys cannot be files: {some(hidden)}. Rename them, or mount the rest."
        )
    return listing


def check_items(items: Items) -> None:
    folders = {folder for key in items for folder in ancestors(key)}
    if bad := [
        key
        for key in items
        if key in folders
        or not is_path(key.removesuffix("/"))
        or key.encode(errors="replace").decode() != key
    ]:
        raise BadInput(
            f"These cannot be stored: {some(bad)}. A name must be UTF-8, stay inside the folder, "
            "and not be both a file and a folder."
        )


def fill(store: Store, items: Items, progress: Callable[[int], None]) -> None:
    done = [0]

    def put(key: str) -> None:
        size, action = items[key]
        try:
            action(store, key)
        except OSError as error:
            raise XzError(f"{printable(key)} could not be stored: {explain(error)}") from None
        except XzError as error:
            raise type(error)(f"{printable(key)} could not be stored: {error.message}") from None
        done[0] += size
        progress(done[0])

    each(put, items)


def archive(store: Store) -> Iterator[bytes]:
    """The folder as a tar stream. What cannot be listed fails here, before the first byte."""
    listing = _usable(store)

    def member(key: str) -> Iterable[bytes]:
        chunks = _member(store, key, listing[key].modified)
        return list(chunks) if listing[key].size <= _SMALL else chunks

    def chunks() -> Iterator[bytes]:
        with ThreadPoolExecutor(_AHEAD) as pool:
            ahead: deque[Future[Iterable[bytes]]] = deque()
            for key in sorted(listing):
                ahead.append(pool.submit(member, key))
                if len(ahead) > _AHEAD:
                    yield from ahead.popleft().result()
            for future in ahead:
                yield from future.result()
        yield bytes(2 * tarfile.BLOCKSIZE)

    return _gathered(chunks())


def _member(store: Store, key: str, modified: float) -> Iterator[bytes]:
    member = tarfile.TarInfo(key)
    member.mtime = int(modified)
    if key.endswith("/"):
        member.type, member.mode = tarfile.DIRTYPE, 0o755
        yield member.tobuf()
        return
    head, body = store.stream(key)
    member.mode = head.mode & 0o777
    if head.mode == LINK_MODE and head.size < 4096:
        member.type, member.linkname = tarfile.SYMTYPE, os.fsdecode(b"".join(body))
        yield member.tobuf()
        return
    member.size = head.size
    yield member.tobuf()
    yield from body
    yield bytes(-head.size % tarfile.BLOCKSIZE)


def _gathered(chunks: Iterator[bytes]) -> Iterator[bytes]:
    held, size = [], 0
    for chunk in chunks:
        held.append(chunk)
        size += len(chunk)
        if size >= _SMALL:
            yield b"".join(held)
            held, size = [], 0
    yield b"".join(held)
