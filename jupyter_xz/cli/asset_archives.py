"""A local folder as a tar stream. The hub may be on another computer."""

import os
import stat
import tarfile
from collections.abc import Iterator
from pathlib import Path

from jupyter_xz.cli.output import note
from jupyter_xz.specs.errors import BadInput, XzError

_CHUNK = 1 << 20


def pack(source: Path, follow_links: bool) -> Iterator[bytes]:
    """A folder's contents, or one file. What cannot be listed fails before the first byte."""
    try:
        if source.is_dir():
            entries = list(_walk(source.resolve(), source.resolve(), follow_links, ()))
        else:
            entries = [(source, source.name, source.stat())]
    except OSError as error:
        raise BadInput(f"{error.filename} cannot be read: {error.strerror}.") from None
    if not source.is_dir() and not source.is_file():
        raise BadInput(f"{source} is neither a file nor a folder.")
    return _chunks(entries)


def _walk(
    root: Path, folder: Path, follow_links: bool, above: tuple[Path, ...]
) -> Iterator[tuple[Path, str, os.stat_result]]:
    if (real := folder.resolve()) in above:
        raise BadInput(f"{folder} links to a folder above itself, so it cannot be followed.")
    for path in sorted(folder.iterdir()):
        status = os.stat(path, follow_symlinks=follow_links)
        kind = stat.S_IFMT(status.st_mode)
        if kind not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
            note(f"Left out {path}, which is no file, folder or link.")
            continue
        if kind == stat.S_IFLNK and not Path(os.path.realpath(path)).is_relative_to(root):
            note(f"{path} stays a link out of the folder. --follow-links uploads its target.")
        yield path, path.relative_to(root).as_posix(), status
        if kind == stat.S_IFDIR:
            yield from _walk(root, path, follow_links, (*above, real))


def _chunks(entries: list[tuple[Path, str, os.stat_result]]) -> Iterator[bytes]:
    buffer = bytearray()
    for path, name, status in entries:
        member = tarfile.TarInfo(name)
        member.mode = status.st_mode & 0o777
        if stat.S_ISDIR(status.st_mode):
            member.type = tarfile.DIRTYPE
        elif stat.S_ISLNK(status.st_mode):
            member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path)
        else:
            member.size = status.st_size
        buffer += member.tobuf()
        if member.isreg():
            for chunk in _read(path, status):
                if len(buffer) + len(chunk) >= _CHUNK:
                    yield b"".join((buffer, chunk)) if buffer else chunk
                    buffer.clear()
                else:
                    buffer += chunk
            buffer += bytes(-member.size % tarfile.BLOCKSIZE)
    yield bytes(buffer) + bytes(2 * tarfile.BLOCKSIZE)


def _read(path: Path, status: os.stat_result) -> Iterator[bytes]:
    left = status.st_size
    try:
        with path.open("rb") as file:
            while chunk := file.read(min(left, _CHUNK)):
                left -= len(chunk)
                yield chunk
            changed = os.fstat(file.fileno()).st_mtime_ns != status.st_mtime_ns
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.") from None
    if left or changed:
        raise XzError(f"{path} changed during the upload, so nothing was added. Try again.")
