"""Reads a local file so that what is stored is never half of one write and half of another."""

import fcntl
import os
import signal
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from jupyter_xz.specs.errors import BadInput
from jupyter_xz.storage.base import FOLDER_MODE, LINK_MODE, PART, Busy, Content
from jupyter_xz.storage.tree import FOLDER, TICK_NS, Stamp, stamp_of

_OPEN = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


def _lease(fd: int) -> bool:
    """Keep writers waiting until `_release`. False if one has the file open already."""
    if sys.platform == "linux":
        try:
            # A writer's arrival is announced by a signal, and the default one would kill us.
            fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            return not _grants_leases(os.fstat(fd).st_dev)
        except OSError:
            pass  # no leases here, so only the stamps guard this file
    return True


def _grants_leases(device: int) -> bool:
    """NFS refuses a lease for reasons of its own, with the error that elsewhere means a writer."""
    number = f"{os.major(device)}:{os.minor(device)}"
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        if line.split()[2].decode() == number:
            return not line.partition(b" - ")[2].startswith((b"nfs", b"cifs", b"smb"))
    return True


def _release(fd: int) -> None:
    if sys.platform == "linux":
        with suppress(OSError):
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)


def is_being_written(name: str, folder: int | None = None) -> bool:
    try:
        fd = os.open(name, _OPEN, dir_fd=folder)
    except OSError:
        return False
    try:
        return not _lease(fd)
    finally:
        os.close(fd)


def is_being_rewritten(path: str) -> bool:
    """Whether it is open as `cp`, `>` and mode "w" open it. A database's mode "r+" is not that."""
    with suppress(OSError):
        return is_being_written(path) and os.O_WRONLY in _writers(os.lstat(path))
    return False


def _is_only_appended_to(status: os.stat_result) -> bool:
    """Whether all who hold the file open for writing can only add to its end, as to a log."""
    modes = _writers(status)
    return bool(modes) and all(mode & os.O_APPEND for mode in modes)


def _writers(status: os.stat_result) -> set[int]:
    """The modes in which the file is open for writing."""
    modes = set()
    for process in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            for fd in os.listdir(f"/proc/{process}/fd"):
                with suppress(OSError):
                    if os.path.samestat(os.stat(f"/proc/{process}/fd/{fd}"), status):
                        info = Path(f"/proc/{process}/fdinfo/{fd}").read_text().split()
                        flags = int(info[info.index("flags:") + 1], 8)
                        if flags & (os.O_WRONLY | os.O_RDWR):
                            modes.add(flags & (os.O_WRONLY | os.O_RDWR | os.O_APPEND))
    return modes


def _trusted(stamp: Stamp) -> Stamp:
    """A stamp so fresh that the next write might repeat it is made to match no file."""
    tick = TICK_NS if stamp[3] % 10**9 else 2 * 10**9
    return stamp if abs(time.time_ns() - stamp[3]) >= tick else (*stamp[:3], 0, stamp[4])


@contextmanager
def read(
    name: str, folder: int | None = None, *, logs: bool = False, wait_for_close: bool = True
) -> Iterator[tuple[Content, Stamp]]:
    """A file, link or folder, with the stamp that goes with that content.

    Raises Busy for a file that is open for writing. With `logs`, one that is only being appended
    to is read as far as it goes.
    """
    stamp = stamp_of(os.lstat(name, dir_fd=folder))
    if stamp is FOLDER:
        yield Content.of(b"", FOLDER_MODE), stamp
        return
    if stamp[0] == LINK_MODE:
        yield Content.of(os.fsencode(os.readlink(name, dir_fd=folder)), LINK_MODE), _trusted(stamp)
        return
    fd = os.open(name, _OPEN, dir_fd=folder)
    try:
        growing = wait_for_close and not _lease(fd)
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode):
            raise BadInput("Only files, folders and links can be stored.")
        if growing and not (logs and _is_only_appended_to(status)):
            raise Busy("It is open for writing.")
        stamp = stamp_of(status)
        trusted = _trusted(stamp)

        def read_at(start: int, length: int) -> bytes:
            data = os.pread(fd, length, start)
            if len(data) != length:
                raise Busy("It changed while it was read.")
            return data

        def verify() -> None:
            now = stamp_of(os.fstat(fd))
            # The ctime also moves with a rename or a new hard link, which change no bytes.
            if now[1] < stamp[1] if growing else now[:3] != stamp[:3]:
                raise Busy("It changed while it was read.")

        content = Content(stamp[0], stamp[1], read_at, verify)
        if content.size <= PART:
            content = Content.of(b"".join(content.chunks()), content.mode)
        elif trusted != stamp and wait_for_close and not growing:
            raise Busy("It was written a moment ago.")
        _release(fd)
        yield content, trusted
    finally:
        os.close(fd)
