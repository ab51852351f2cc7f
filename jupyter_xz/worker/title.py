"""Make a forked process look in `ps` and `/proc` as it would had it been started afresh.

Linux shows the memory in which a process got its arguments and environment. The template is started
with spare room in both, for its forks to write in.
"""

import ctypes
import os
from contextlib import suppress

ROOM_VARIABLE = "XZ_ROOM"
ROOM = " " * 1024
_SHOWN = (
    "XZ_ATTEMPT",
    "XZ_GRACE",
    "XZ_RUN_ID",
    "RANK",
    "LOCAL_RANK",
    "WORLD_SIZE",
    "XZ_OUTPUT_DIR",
)
_ARG_START = 48  # the fields of /proc/PID/stat that follow are arg_end, env_start and env_end


def stat_fields(pid: int | str) -> list[str]:
    """The fields of `/proc/PID/stat`, indexed as proc(5) numbers them. The name is left blank."""
    with open(f"/proc/{pid}/stat", errors="replace") as file:
        return ["", str(pid), "", *file.read().rpartition(")")[2].split()]


def set_title(arguments: list[str]) -> None:
    with suppress(OSError, ValueError):
        start, end, env_start, env_end = map(int, stat_fields("self")[_ARG_START : _ARG_START + 4])
        if not start:
            return
        _write(start, end - start, arguments, b"\0")
        room = f"{ROOM_VARIABLE}={ROOM}".encode()
        offset = ctypes.string_at(env_start, env_end - env_start).index(room)
        shown = [f"{name}={os.environ[name]}" for name in _SHOWN if name in os.environ]
        _write(env_start + offset, len(room) + 1, [*shown, f"{ROOM_VARIABLE}="], b" ")


def _write(address: int, size: int, words: list[str], filler: bytes) -> None:
    data = b"\0".join(map(os.fsencode, words))[: size - 1].ljust(size - 1, filler)
    ctypes.memmove(address, data + b"\0", size)
