"""Tar streams of files, links and folders."""

import os
import shutil
import stat
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import IO

from jupyter_xz.specs.errors import BadInput, TooLarge, XzError
from jupyter_xz.specs.paths import room_at

_CHUNK = 2**20


def all_files(root: Path) -> dict[str, Path]:
    """Every file and link under `root`, by relative name. Links are not followed."""
    paths = (Path(top, name) for top, folders, names in os.walk(root) for name in folders + names)
    return {p.relative_to(root).as_posix(): p for p in paths if p.is_symlink() or p.is_file()}


def pack(files: Mapping[str, Path]) -> Iterator[bytes]:
    """Stream a tar. A file that grows meanwhile is cut at the size that it had when opened."""
    for name, path in files.items():
        try:
            yield from _member(name, path)
        except FileNotFoundError:
            continue  # a running program pruned it
        except OSError as error:
            raise XzError(f"{path} cannot be read: {error.strerror}.") from error
    yield bytes(2 * tarfile.BLOCKSIZE)


def _member(name: str, path: Path) -> Iterator[bytes]:
    info, status = tarfile.TarInfo(name), path.lstat()
    info.mode, info.mtime = stat.S_IMODE(status.st_mode), int(status.st_mtime)
    if stat.S_ISLNK(status.st_mode):
        info.type, info.linkname = tarfile.SYMTYPE, os.readlink(path)
        yield info.tobuf()
    elif stat.S_ISDIR(status.st_mode):
        info.type = tarfile.DIRTYPE
        yield info.tobuf()
    else:
        with path.open("rb") as file:
            left = info.size = os.fstat(file.fileno()).st_size
            yield info.tobuf()
            while left:
                if not (chunk := file.read(min(left, _CHUNK))):
                    raise XzError(f"{path} shrank while it was being read. Try again.")
                left -= len(chunk)
                yield chunk
        if padding := -info.size % tarfile.BLOCKSIZE:
            yield bytes(padding)


def unpack(stream: IO[bytes], root: Path) -> None:
    """Write a tar's members under `root`, and nothing outside it or through a link."""
    root.mkdir(parents=True, exist_ok=True)
    root = root.resolve()
    try:
        with tarfile.open(fileobj=stream, mode="r|*") as tar:
            for member in tar:
                path = root / member.name
                if (
                    ".." in PurePosixPath(member.name).parts
                    or not path.is_relative_to(root)
                    or path.parent.resolve() != path.parent
                ):
                    raise BadInput(f"The archive's {member.name!r} leads out of its folder.")
                _extract(tar, member, path)
    except (tarfile.TarError, FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        raise BadInput(f"The archive cannot be unpacked: {error}.") from error


def _extract(tar: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    if member.isdir():
        path.mkdir(parents=True, exist_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    if member.issym():
        path.symlink_to(member.linkname)
    elif member.isreg() and (content := tar.extractfile(member)):
        if member.size > _CHUNK and member.size > room_at(path.parent):
            raise TooLarge(f"The disk has no room for the archive's {member.name!r}.")
        with path.open("xb") as file:
            shutil.copyfileobj(content, file, _CHUNK)
        path.chmod(member.mode & 0o777 | 0o600)
        os.utime(path, (member.mtime, member.mtime))
    else:
        raise BadInput(f"The archive's {member.name!r} is not a file, folder or symbolic link.")
