"""Write an OCI layer: a gzipped tar, in constant memory."""

import hashlib
import io
import os
import stat
import tarfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from isal import igzip_threaded

from jupyter_xz.images.headers import encode
from jupyter_xz.images.tree import WHITEOUT, stamp
from jupyter_xz.specs.errors import Conflict

CHUNK = 1024 * 1024
_READ_WHOLE = 8 * CHUNK  # a file up to this size can be read again before its header is written
_READS = 5
_TYPES = {
    stat.S_IFREG: tarfile.REGTYPE,
    stat.S_IFDIR: tarfile.DIRTYPE,
    stat.S_IFLNK: tarfile.SYMTYPE,
    stat.S_IFIFO: tarfile.FIFOTYPE,
    stat.S_IFCHR: tarfile.CHRTYPE,
    stat.S_IFBLK: tarfile.BLKTYPE,
}
XATTR = "SCHILY.xattr."

# Told how many more bytes are done. It may raise to cancel the work.
Advance = Callable[[int], None]


@dataclass(frozen=True)
class Layer:
    digest: str  # of the compressed file
    size: int
    diff_id: str  # of the tar inside


@dataclass(frozen=True, slots=True)
class Item:
    """One name in a layer. With no `path` it is made up: a link, a file or a folder."""

    name: str
    path: str | None = None
    data: bytes | None = None  # instead of the contents at `path`
    link: str | None = None  # instead of the target at `path`


def whiteout(name: str) -> Item:
    folder, slash, last = name.rpartition("/")
    return Item(f"{folder}{slash}{WHITEOUT}{last}", data=b"")


class _Hashed(io.RawIOBase):
    def __init__(self, target: IO[bytes]) -> None:
        self._target = target
        self.hash = hashlib.sha256()
        self.size = 0
        self.error: OSError | None = None

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.hash.update(data)
        self.size += len(data)
        # isal writes from a thread of its own, and waits for ever if that thread dies.
        try:
            self._target.write(data)
        except OSError as error:
            self.error = error
        return len(data)


class LayerWriter:
    """Use it in a `with` block; `layer` describes the file afterwards."""

    def __init__(self, path: Path) -> None:
        self._stack = ExitStack()
        self._file = _Hashed(self._stack.enter_context(path.open("wb")))
        threads = min(os.cpu_count() or 1, 8)
        gzip = igzip_threaded.open(self._file, "wb", compresslevel=1, threads=threads)  # type: ignore[no-untyped-call]
        self._tar = _Hashed(self._stack.enter_context(gzip))
        self._buffer = self._stack.enter_context(io.BufferedWriter(self._tar, CHUNK))

    def __enter__(self) -> "LayerWriter":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._stack.close()
        if kind is None and (error := self._file.error or self._tar.error):
            raise error

    @property
    def layer(self) -> Layer:
        digest, diff_id = self._file.hash.hexdigest(), self._tar.hash.hexdigest()
        return Layer(f"sha256:{digest}", self._file.size, f"sha256:{diff_id}")

    def write(self, data: bytes) -> None:
        if self._file.error:
            raise self._file.error
        self._buffer.write(data)

    def add(self, header: tarfile.TarInfo, chunks: Iterable[bytes] = ()) -> None:
        self._buffer.write(encode(header))
        for chunk in chunks:
            self.write(chunk)
        self._buffer.write(bytes(-header.size % tarfile.BLOCKSIZE))

    def finish(self) -> None:
        self.write(bytes(2 * tarfile.BLOCKSIZE))


def write_layer(items: Iterable[Item], path: Path, advance: Advance, *, owners: bool) -> Layer:
    """Without `owners`, everything in the layer belongs to root."""
    first_names: dict[tuple[int, int], str] = {}
    with LayerWriter(path) as writer:
        for item in items:
            advance(0)
            if item.path is None:
                writer.add(_made_up(item), [item.data or b""])
            else:
                _add_path(writer, item, item.path, first_names, advance, owners)
        writer.finish()
    return writer.layer


def _made_up(item: Item) -> tarfile.TarInfo:
    header = tarfile.TarInfo(item.name)
    if item.link is not None:
        header.type, header.linkname, header.mode = tarfile.SYMTYPE, item.link, 0o777
    elif item.data is None:
        header.type, header.mode = tarfile.DIRTYPE, 0o755
    else:
        header.size = len(item.data)
    return header


def _add_path(
    writer: LayerWriter,
    item: Item,
    path: str,
    first_names: dict[tuple[int, int], str],
    advance: Advance,
    owners: bool,
) -> None:
    for _ in range(_READS):
        try:
            status = os.lstat(path)
            header = _header(item, path, status, owners)
            inode = status.st_dev, status.st_ino
            if not header.isdir() and inode in first_names:
                header.type, header.linkname = tarfile.LNKTYPE, first_names[inode]
                header.pax_headers = {}
            if not header.isreg():
                writer.add(header)
            elif not _add_file(writer, header, item, path, status, advance):
                continue
        except FileNotFoundError:
            break
        if status.st_nlink > 1 and not header.isdir():
            first_names.setdefault(inode, item.name)
        return
    raise Unsteady(path)


def _header(item: Item, path: str, status: os.stat_result, owners: bool) -> tarfile.TarInfo:
    header = tarfile.TarInfo(item.name)
    header.type = _TYPES[stat.S_IFMT(status.st_mode)]
    header.mode = stat.S_IMODE(status.st_mode)
    # Whole seconds, rounded down as Python does when it checks a .pyc against its source.
    header.mtime = int(status.st_mtime)
    if owners:
        header.uid, header.gid = status.st_uid, status.st_gid
    if header.issym():
        header.linkname = item.link or os.readlink(path)
    elif header.ischr() or header.isblk():
        header.devmajor, header.devminor = os.major(status.st_rdev), os.minor(status.st_rdev)
    elif not header.isreg():  # a file's are read once it is open
        header.pax_headers = _attributes(path)
    return header


def _attributes(path: str | int) -> dict[str, str]:
    try:
        return {
            XATTR + key: os.getxattr(path, key).decode("utf-8", "surrogateescape")
            for key in os.listxattr(path)
            # The others, such as SELinux labels, describe this computer.
            if key.startswith("user.") or key == "security.capability"
        }
    except (OSError, AttributeError):  # the file system, or macOS's Python, has none
        return {}


def _add_file(
    writer: LayerWriter,
    header: tarfile.TarInfo,
    item: Item,
    path: str,
    status: os.stat_result,
    advance: Advance,
) -> bool:
    """False if the file changed under the read, and nothing was written."""
    file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # it may have become a pipe
    try:
        header.pax_headers = _attributes(file)
        if item.data is not None or status.st_size <= _READ_WHOLE:
            data = os.read(file, status.st_size) if item.data is None else item.data
            short = item.data is None and len(data) < status.st_size
            if short or stamp(os.fstat(file)) != stamp(status):
                return False
            header.size = len(data)
            writer.add(header, [data])
            advance(status.st_size)
            return True
        header.size = status.st_size
        writer.add(header, _chunks(file, status.st_size, advance))
        if stamp(os.fstat(file)) != stamp(status):
            raise Unsteady(path)
        return True
    finally:
        os.close(file)


def _chunks(file: int, left: int, advance: Advance) -> Iterable[bytes]:
    while left and (chunk := os.read(file, min(left, CHUNK))):
        left -= len(chunk)
        advance(len(chunk))
        yield chunk


class Unsteady(Exception):
    """A file changed or vanished while it was being saved. The whole save can be tried again."""

    def explain(self) -> Conflict:
        return Conflict(
            f"{self.args[0]} kept changing while it was being saved, so nothing was saved. "
            "Save again once nothing is writing to it."
        )
