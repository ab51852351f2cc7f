"""A local folder as a tar stream, and back. The hub may be on another computer."""

import filecmp
import io
import os
import stat
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

from jupyter_xz.cli.output import note
from jupyter_xz.specs.errors import BadInput, Conflict, XzError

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


class _Reader(io.BufferedIOBase):
    """A stream as a file that only goes forward. tarfile's own copies each byte several times."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._left = memoryview(b"")
        self._position = 0

    def read(self, size: int | None = 0) -> bytes:
        parts, size = [], size or 0
        while size and (left := self._left or memoryview(next(self._chunks, b""))):
            parts.append(left[:size])
            self._left, size = left[size:], size - len(parts[-1])
        self._position += len(data := b"".join(parts))
        return data

    def tell(self) -> int:
        return self._position

    def seek(self, position: int, whence: int = os.SEEK_SET) -> int:
        if position < self._position:
            raise tarfile.StreamError("it cannot be read backwards")
        self.read(position - self._position)
        return self._position


def _keep_mode(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo:
    return tarfile.tar_filter(member, folder).replace(mode=member.mode & 0o777, deep=False)


def unpack(chunks: Iterator[bytes], destination: Path, overwrite: bool) -> int:
    """Put a tar stream's files in `destination` once all have arrived. Gives their number."""
    if destination.exists() and not destination.is_dir():
        raise BadInput(f"{destination} is a file. Name a folder to download into.")
    destination.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination, prefix=".xz-partial-") as temporary:
        try:
            with tarfile.TarFile(fileobj=_Reader(chunks), copybufsize=_CHUNK) as tar:
                tar.extractall(temporary, filter=_keep_mode)
                count = sum(not member.isdir() for member in tar.getmembers())
        except tarfile.TarError as error:
            raise XzError(f"The download failed, and nothing was changed: {error}.") from None
        for _ in chunks:  # a broken connection shows only at the end
            pass
        moves = list(_moves(Path(temporary), destination))
        taken = [str(to) for _, to in moves if os.path.lexists(to) and not overwrite]
        if taken:
            raise Conflict(
                f"{len(taken)} file(s) would be replaced, such as {taken[0]}. Nothing was changed. "
                "Choose another folder, or add --overwrite."
            )
        for path, to in moves:
            path.replace(to)
    return count


def _moves(source: Path, destination: Path) -> Iterator[tuple[Path, Path]]:
    for path in source.iterdir():
        to = destination / path.name
        if not os.path.lexists(to):
            yield path, to
        elif (kind := stat.S_IFMT(path.lstat().st_mode)) != stat.S_IFMT(to.lstat().st_mode):
            raise Conflict(f"{to} is in the way, so nothing was changed. Move it first.")
        elif kind == stat.S_IFDIR:
            yield from _moves(path, to)
        elif not (
            path.readlink() == to.readlink()
            if kind == stat.S_IFLNK
            else filecmp.cmp(path, to, shallow=False)
        ):
            yield path, to
