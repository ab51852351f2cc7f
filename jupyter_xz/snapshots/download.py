"""A tar stream from the hub, as files in a folder of the user's."""

import filecmp
import io
import os
import stat
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

from jupyter_xz.specs.errors import BadInput, Conflict, XzError

_CHUNK = 1 << 20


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


def download(chunks: Iterator[bytes], destination: Path, overwrite: bool) -> int:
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
