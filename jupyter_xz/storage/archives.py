"""Unpacks the archives in a dataset. Nothing is written outside the folder, or through a link."""

import gzip
import os
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from lzma import LZMAError
from pathlib import Path, PurePosixPath
from typing import IO

from jupyter_xz.specs.errors import BadInput
from jupyter_xz.specs.units import format_size
from jupyter_xz.storage.base import explain, printable

MAX_DEPTH = 5
MAX_FILES = 20_000_000
MAX_RATIO = 1000  # of what comes out to the archive's size, once that is past 1 GiB
_ENDINGS = (".tar.gz", ".tar.bz2", ".tgz", ".tbz2", ".tar", ".zip", ".gz")
_DAMAGED = (
    tarfile.TarError,
    zipfile.BadZipFile,
    EOFError,
    zlib.error,
    LZMAError,
    RuntimeError,
    ValueError,
)
_UTF8_FLAG, _UNIX = 0x800, (3, 19)


@dataclass
class _Member:
    name: str
    mode: int
    data: IO[bytes] | None = None  # none for a folder or a link
    link: str | None = None
    hard: bool = False


def folder_for(path: str) -> str | None:
    """Where an archive is unpacked to. None if the name is not an archive's."""
    name = path.rpartition("/")[2].lower()
    ending = next((ending for ending in _ENDINGS if name.endswith(ending)), None)
    if ending is None or name.startswith("._") or not name[: -len(ending)].strip("."):
        return None  # macOS keeps the attributes of `a.zip` in `._a.zip`
    return path[: -len(ending)]


class Unpacker:
    """For one archive and those in it. `grow` hears of the bytes before they are written."""

    def __init__(self, size: int, zip_encoding: str | None, grow: Callable[[int], None]) -> None:
        self._most = max(2**30, MAX_RATIO * size)
        self._encoding = zip_encoding
        self._grow = grow
        self._bytes = self._files = 0

    def unpack(self, archive: Path, name: str, folder: Path, depth: int = 1) -> None:
        """`name` is the archive's path in the dataset."""
        try:
            if depth > MAX_DEPTH:
                raise BadInput(f"Archives are unpacked {MAX_DEPTH} deep at most.")
            folder.mkdir()
            inner = self._extract(self._members(archive, name), folder)
        except (BadInput, OSError, *_DAMAGED) as error:
            why = explain(error) if isinstance(error, BadInput | OSError) else f"{error}."
            raise BadInput(f"{printable(name)} cannot be unpacked: {why}") from None
        for path in inner:
            place, shown = folder / str(folder_for(path)), f"{folder_for(name)}/{path}"
            if os.path.lexists(place):
                raise taken(shown)
            self.unpack(folder / path, shown, place, depth + 1)

    def _extract(self, members: Iterator[_Member], folder: Path) -> list[str]:
        """Give the archives among them."""
        links: dict[str, str] = {}
        archives: dict[str, None] = {}
        for member in members:
            self._files += 1
            if self._files > MAX_FILES:
                raise BadInput(f"It holds over {MAX_FILES:,} files.")
            path = _inside(member.name)
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            if member.data or member.hard:
                (folder / path).unlink(missing_ok=True)  # in a tar, the last of a name counts
            if member.data:
                self._write(member.data, folder / path, member.mode)
                archives |= {path: None} if folder_for(path) else {}
            elif member.link is None:
                (folder / path).mkdir(exist_ok=True)
            elif member.hard:
                os.link(folder / _inside(member.link), folder / path)
            else:
                _inside(os.path.normpath(os.path.join(os.path.dirname(path), member.link)))
                links[path] = member.link
        for path, target in links.items():  # last, so that no folder of a member is a link
            (folder / path).symlink_to(target)
        for path in links:  # one link may lead out by way of another
            _inside(os.path.relpath(os.path.realpath(folder / path), os.path.realpath(folder)))
        return list(archives)

    def _write(self, data: IO[bytes], path: Path, mode: int) -> None:
        with path.open("xb") as file:
            while chunk := data.read(2**20):
                self._bytes += len(chunk)
                if self._bytes > self._most:
                    raise BadInput(
                        f"It grows past {format_size(self._most)} and {MAX_RATIO:,} times its size."
                    )
                self._grow(len(chunk))
                file.write(chunk)
        path.chmod(0o555 if mode & 0o100 else 0o444)

    def _members(self, archive: Path, name: str) -> Iterator[_Member]:
        if name.lower().endswith(".zip"):
            yield from self._zip(archive)
        elif name.lower().endswith(".gz") and not name.lower().endswith(".tar.gz"):
            with gzip.open(archive) as data:
                yield _Member(PurePosixPath(name).stem, 0, data)  # type: ignore[arg-type]
        else:
            with tarfile.open(archive) as tar:
                for info in tar:
                    if info.issym() or info.islnk():
                        yield _Member(info.name, 0, link=info.linkname, hard=info.islnk())
                    elif info.isfile() or info.isdir():
                        yield _Member(info.name, info.mode, tar.extractfile(info))

    def _zip(self, archive: Path) -> Iterator[_Member]:
        with zipfile.ZipFile(archive) as opened:
            for info in opened.infolist():
                name, mode = self._name(info), info.external_attr >> 16
                if info.flag_bits & 1:
                    raise BadInput("It needs a password.")
                if name.endswith("/"):
                    yield _Member(name, 0)
                    continue
                with opened.open(info) as data:
                    if info.create_system in _UNIX and stat.S_ISLNK(mode):
                        yield _Member(name, 0, link=os.fsdecode(data.read(4096)))
                    else:
                        yield _Member(name, mode, data)

    def _name(self, info: zipfile.ZipInfo) -> str:
        """Windows writes names in the computer's own code page, and does not say which."""
        name, from_unix = info.orig_filename, info.create_system in _UNIX
        if not (info.flag_bits & _UTF8_FLAG or name.isascii()):
            try:
                name = name.encode("cp437").decode(
                    self._encoding or ("utf-8" if from_unix else "ascii")
                )
            except UnicodeDecodeError:
                wrong = f"are not in {self._encoding}" if self._encoding else "name no encoding"
                raise BadInput(
                    f"The names in it {wrong}. Give --zip-encoding: gbk for Chinese Windows, "
                    "big5 for Traditional Chinese, shift_jis, cp949, cp850 or utf-8."
                ) from None
        return name if from_unix else name.replace("\\", "/")


def taken(archive: str) -> BadInput:
    folder = printable(str(folder_for(archive)))
    return BadInput(
        f"{printable(archive)} cannot be unpacked: {folder} is there already, or comes from "
        "another archive. Rename one, or mount it with :cache."
    )


def _inside(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or "\0" in name:
        raise BadInput(f"{printable(name)[:200]} would lie outside its folder.")
    return str(path)
