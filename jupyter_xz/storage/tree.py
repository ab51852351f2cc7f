"""A local folder that others write to at the same time. No operation follows a link."""

import ctypes
import errno
import itertools
import os
import secrets
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from jupyter_xz.specs.errors import BadInput
from jupyter_xz.specs.storages import is_path
from jupyter_xz.storage.base import FOLDER_MODE, LINK_MODE, PARTIAL, explain, is_partial

# Mode, size, mtime, ctime and inode. A plain tuple, since a scan makes one for every file.
Stamp = tuple[int, int, int, int, int]
FOLDER: Stamp = (FOLDER_MODE, 0, 0, 0, 0)
TICK_NS = 20_000_000  # two writes this close together may get the same time
_OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_AT_FDCWD, _RENAME_NOREPLACE, _RENAME_EXCHANGE = -100, 1, 2
_renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
_drafts = itertools.count(secrets.randbits(60))


def stamp_of(status: os.stat_result) -> Stamp:
    mode = status.st_mode
    if stat.S_ISDIR(mode):
        return FOLDER
    mode = LINK_MODE if stat.S_ISLNK(mode) else mode & ~0o7000
    return mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def _rename(source: str, folder: int, name: str, how: int) -> bool:
    """Whether a kind of rename worked that only Linux's local file systems have."""
    names = _AT_FDCWD, os.fsencode(source), folder, os.fsencode(name)
    return _renameat2 is not None and _renameat2(*names, how) == 0


def same_file(one: Stamp, other: Stamp) -> bool:
    """Whether the stamps differ by no more than a rename."""
    return one[:3] == other[:3] and one[4] == other[4]


def ancestors(path: str) -> Iterator[str]:
    """`a/b` and `a`, for `a/b/c` and for `a/b/`."""
    while path := path.rpartition("/")[0]:
        yield path


@dataclass
class Scan:
    entries: dict[str, Stamp] = field(default_factory=dict)  # a folder's path ends in a slash
    empty: set[str] = field(default_factory=set)
    unknown: dict[str, str] = field(default_factory=dict)  # what could not be read, and why
    special: set[str] = field(default_factory=set)  # sockets, pipes and devices


class Tree:
    makes_links = True  # or else plain files in their place

    def __init__(self, root: Path, scratch: Path) -> None:
        """`scratch` is a folder for files in the making, on the same mount as `root`."""
        self.root = root
        self._scratch = scratch
        self._fd = os.open(root, os.O_RDONLY | os.O_DIRECTORY)

    def close(self) -> None:
        os.close(self._fd)

    def exists(self) -> bool:
        """Whether the root is still the folder that was opened."""
        try:
            return os.path.samestat(os.stat(self.root), os.fstat(self._fd))
        except OSError:
            return False

    @contextmanager
    def parent(self, path: str, create: bool = False) -> Iterator[tuple[int, str]]:
        """The folder that holds `path`, opened, and the name in it."""
        path = path.removesuffix("/")
        if not is_path(path):
            raise BadInput(f"{path!r} is not a path inside the folder.")
        *folders, name = path.split("/")
        fd = self._fd
        try:
            for folder in folders:
                try:
                    child = os.open(folder, _OPEN_FOLDER, dir_fd=fd)
                except FileNotFoundError:
                    if not create:
                        raise
                    with suppress(FileExistsError):
                        os.mkdir(folder, dir_fd=fd)
                    child = os.open(folder, _OPEN_FOLDER, dir_fd=fd)
                if fd != self._fd:
                    os.close(fd)
                fd = child
            yield fd, name
        finally:
            if fd != self._fd:
                os.close(fd)

    def stamp(self, path: str) -> Stamp | None:
        try:
            with self.parent(path) as (fd, name):
                return stamp_of(os.lstat(name, dir_fd=fd))
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                return None
            raise

    def scan(
        self, paths: Iterable[str] | None = None, on_folder: Callable[[str], None] | None = None
    ) -> Scan:
        """Everything, or what is at and below `paths`. `on_folder` precedes reading each."""
        scan = Scan()
        folders = [""] if paths is None else []
        for path in paths or ():
            try:
                if stamp := self.stamp(path):
                    self._note(scan, path, stamp, folders)
            except OSError as error:
                scan.unknown[path] = explain(error)
        while folders:
            folder = folders.pop()
            if on_folder:
                on_folder(folder)
            try:
                self._read(scan, folder, folders)
            except OSError as error:
                if not folder:
                    raise
                scan.unknown[folder[:-1]] = explain(error)
        return scan

    def _read(self, scan: Scan, folder: str, folders: list[str]) -> None:
        if folder:
            with self.parent(folder) as (parent, name):
                fd = os.open(name, _OPEN_FOLDER, dir_fd=parent)
        else:
            fd = os.open(".", _OPEN_FOLDER, dir_fd=self._fd)
        try:
            names = os.listdir(fd)
            if folder and not names:
                scan.empty.add(folder)
            for name in names:
                try:
                    self._note(scan, folder + name, stamp_of(os.lstat(name, dir_fd=fd)), folders)
                except FileNotFoundError:
                    continue
        finally:
            os.close(fd)

    @staticmethod
    def _note(scan: Scan, path: str, stamp: Stamp, folders: list[str]) -> None:
        if is_partial(path):
            return
        if stamp is FOLDER:
            scan.entries[f"{path}/"] = stamp
            folders.append(f"{path}/")
        elif stat.S_ISREG(stamp[0]) or stamp[0] == LINK_MODE:
            scan.entries[path] = stamp
        else:
            scan.special.add(path)

    def scratch_name(self) -> str:
        return f"{self._scratch}/{PARTIAL}{next(_drafts):x}"

    @contextmanager
    def draft(self, fill: Callable[[int], int]) -> Iterator[tuple[str, Stamp]]:
        """A finished file or link outside the tree. `fill` writes its bytes and gives its mode."""
        name = self.scratch_name()
        fd = os.open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            try:
                mode = fill(fd)
                if mode == LINK_MODE and self.makes_links:
                    target = os.pread(fd, 4097, 0)
                    if b"\0" in target or not 0 < len(target) < 4096:
                        raise BadInput("It is marked as a link, but holds no path.")
                    os.unlink(name)
                    os.symlink(target, name)
                else:
                    os.fchmod(fd, mode & 0o777)
            finally:
                os.close(fd)
            # Dated a little back, so that the very next write is sure to change its stamp.
            then = time.time_ns() - TICK_NS
            os.utime(name, ns=(then, then), follow_symlinks=False)
            yield name, stamp_of(os.lstat(name))
        finally:
            with suppress(FileNotFoundError):
                os.unlink(name)

    def create(self, source: str, path: str) -> Stamp | None:
        """Move the outside file `source` to `path` and give its stamp, or raise FileExistsError."""
        with self.parent(path, create=True) as (fd, name):
            if not _rename(source, fd, name, _RENAME_NOREPLACE):
                try:
                    os.link(source, name, dst_dir_fd=fd, follow_symlinks=False)
                except OSError as error:
                    if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
                        raise
                    if self.stamp(path):  # a file system without hard links
                        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST)) from None
                    os.rename(source, name, dst_dir_fd=fd)
                else:
                    os.unlink(source)
            try:
                return stamp_of(os.lstat(name, dir_fd=fd))
            except FileNotFoundError:
                return None

    def take(self, path: str) -> str:
        """Move `path` out of the tree, and give its name there."""
        aside = self.scratch_name()
        with self.parent(path) as (fd, name):
            os.rename(name, aside, src_dir_fd=fd)
        return aside

    def swap(self, source: str, path: str) -> str:
        """Put `source` at `path`, and give the outside name of what was there."""
        aside = self.scratch_name()
        os.rename(source, aside)
        with self.parent(path) as (fd, name):
            if _rename(aside, fd, name, _RENAME_EXCHANGE):
                return aside
        # NFS and macOS cannot exchange, so there the name is missing for an instant.
        os.rename(aside, source)
        aside = self.take(path)
        with suppress(FileExistsError):
            self.create(source, path)
        return aside

    def rename(self, path: str, name: str) -> None:
        with self.parent(path) as (fd, old):
            os.rename(old, name, src_dir_fd=fd, dst_dir_fd=fd)

    def make_folder(self, path: str) -> None:
        with self.parent(f"{path.removesuffix('/')}/-", create=True):
            pass

    def remove_folder(self, path: str) -> bool:
        """Remove a folder if it is empty."""
        try:
            with self.parent(path) as (fd, name):
                os.rmdir(name, dir_fd=fd)
        except OSError:
            return False
        return True
