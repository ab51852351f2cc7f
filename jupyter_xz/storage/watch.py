"""Hints at what changed in a folder. A scan, and never an event, says what is there.

It uses inotify directly. The libraries follow links out of the folder, poll while idle, and drop
events without a word when the kernel's queue overflows.
"""

import ctypes
import errno
import os
import select
import struct
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

_ATTRIB, _CLOSE_WRITE, _MOVED, _CREATE, _DELETE, _SELF = 0x4, 0x8, 0xC0, 0x100, 0x200, 0xC00
_OVERFLOW, _IGNORED, _ONLY_DIR, _DONT_FOLLOW, _IS_DIR = 0x4000, 0x8000, 1 << 24, 1 << 25, 1 << 30
_EVENTS = _ATTRIB | _CLOSE_WRITE | _MOVED | _CREATE | _DELETE | _SELF | _ONLY_DIR | _DONT_FOLLOW
_HEADER = struct.Struct("iIII")
_QUIET_SECONDS = 0.1
_LONGEST_BURST_SECONDS = 2
_MOST_HINTS = 1000
_libc = ctypes.CDLL(None, use_errno=True)


class Watcher:
    def __init__(self, root: Path) -> None:
        self._root = os.fsencode(root)
        self._folders: dict[int, str] = {}
        self._fd = (
            _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if sys.platform == "linux" else -1
        )
        self._interrupted = threading.Event()
        self._wake, self._waker = os.pipe()
        self._poll = select.poll()
        for fd in {self._fd, self._wake} - {-1}:
            self._poll.register(fd, select.POLLIN)
        self.complete = self._fd >= 0  # else only a scan finds changes

    def add(self, folder: str) -> None:
        """Watch a folder. Called before it is scanned, so that no change falls between."""
        if self._fd >= 0:
            path = self._root + b"/" + os.fsencode(folder.removesuffix("/"))
            if (watch := _libc.inotify_add_watch(self._fd, path, _EVENTS)) >= 0:
                self._folders[watch] = folder
            elif ctypes.get_errno() == errno.ENOSPC:
                self.complete = False

    def wait(self, seconds: float) -> set[str] | None:
        """The paths that changed, once they pause. None means that anything may have."""
        hints: set[str] = set()
        if self._poll.poll(max(seconds, 0) * 1000):
            deadline = time.monotonic() + _LONGEST_BURST_SECONDS
            while self._read(hints) and time.monotonic() < deadline:
                if self._interrupted.wait(_QUIET_SECONDS):
                    break
        return None if "" in hints else hints

    def _read(self, hints: set[str]) -> bool:
        if self._fd < 0:
            return False
        data, offset = b"", 0
        with suppress(BlockingIOError):
            data = os.read(self._fd, 4 << 20)
        while offset < len(data):
            watch, mask, _, length = _HEADER.unpack_from(data, offset)
            offset += _HEADER.size + length
            folder = self._folders.get(watch)
            if mask & _IGNORED:
                self._folders.pop(watch, None)
            elif mask & _OVERFLOW or len(hints) > _MOST_HINTS or (mask & _SELF and not folder):
                hints.add("")
            elif folder is not None and length and mask != _ATTRIB | _IS_DIR:
                hints.add(folder + os.fsdecode(data[offset - length : offset].rstrip(b"\0")))
        return bool(data)

    def interrupt(self) -> None:
        """End the current `wait` and every later one."""
        self._interrupted.set()
        os.write(self._waker, b".")

    def close(self) -> None:
        for fd in {self._fd, self._wake, self._waker} - {-1}:
            os.close(fd)
