"""What the launcher knows of each process that has attached to it."""

import os
import re
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile

from jupyter_xz.launch.drain import send
from jupyter_xz.worker.rank import STACK_SIGNAL
from jupyter_xz.worker.title import stat_fields

_EXIT_CODE = 52  # in /proc/PID/stat
_STACK_SECONDS = 2
_BELOW_PROGRAM = re.compile(r"jupyter_xz/(worker/rank.py.* in _execute|launch/cell.py.* in run)$")


@dataclass(kw_only=True)
class Rank:
    pid: int
    number: int
    restartable: bool = False  # by a torchrun of the command's own
    alive: bool = True
    finished: bool = False  # its program has returned, and only Python's teardown is left
    raised_at: float | None = None
    stack: list[str] = field(default_factory=list)

    def own_frames(self) -> list[str]:
        """The stack, without the frames of the template that the program runs on top of."""
        return list(takewhile(lambda line: not _BELOW_PROGRAM.search(line), self.stack))


def peek_exit_code(pid: int) -> int:
    """How another process's child is ending, if its parent has not collected that yet. Else 0."""
    with suppress(OSError, IndexError, ValueError):
        return os.waitstatus_to_exitcode(int(stat_fields(pid)[_EXIT_CODE]))
    return 0


def collect_stacks(ranks: list[Rank], poll: Callable[[float], bool]) -> None:
    """Fill in each rank's `stack`. The handler is native, so a blocked rank answers too."""
    for rank in ranks:
        rank.stack.clear()
        send(rank.pid, STACK_SIGNAL)
    for rank in ranks:
        send(rank.pid, signal.SIGCONT)  # a stopped rank answers before it runs on
    deadline = time.monotonic() + _STACK_SECONDS
    size = -1
    while time.monotonic() < deadline:
        before, size = size, sum(len(rank.stack) for rank in ranks)
        if size == before and all(rank.stack or not rank.alive for rank in ranks):
            break
        pause = time.monotonic() + 0.03
        while time.monotonic() < pause:
            poll(0.01)
