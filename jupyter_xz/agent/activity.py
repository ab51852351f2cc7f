"""Whether anyone or anything is using a machine."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from jupyter_xz.agent.ides.base import Ide

_BUSY_SHARE = 0.2  # of one core
_SHELLS = {"bash", "sh", "dash", "zsh", "fish"}


class Activity:
    def __init__(self, processes: Callable[[], list[psutil.Process]]) -> None:
        self._processes = processes
        self._active_at = self._looked_at = time.monotonic()
        self._signs: object = None
        self._cpu: dict[int, float] = {}

    def touch(self) -> None:
        self._active_at = time.monotonic()

    def idle_seconds(self, ide: Ide) -> float:
        """Look for signs of use since the last call."""
        if self._ide_in_use(ide) | self._programs_run(ide.process.pid):
            self.touch()
        return time.monotonic() - self._active_at

    def _ide_in_use(self, ide: Ide) -> bool:
        earlier, self._signs = self._signs, ide.signs_of_use()
        return self._signs is None or earlier != self._signs

    def _programs_run(self, ide_pid: int) -> bool:
        """A command in a terminal or a training rank counts however silent; others by their CPU."""
        busy, cpu = False, {}
        for process in self._processes():
            with suppress(psutil.Error, ProcessLookupError):
                if process.pid != ide_pid:
                    cpu[process.pid] = sum(process.cpu_times()[:2])
                    shell = process.name() in _SHELLS and _leads_a_terminal(process)
                    busy |= bool(process.children()) if shell else _trains(process)
        used = sum(seconds - self._cpu.get(pid, 0) for pid, seconds in cpu.items())
        elapsed = time.monotonic() - self._looked_at
        self._cpu, self._looked_at = cpu, time.monotonic()
        return busy or used > _BUSY_SHARE * elapsed


def _leads_a_terminal(process: psutil.Process) -> bool:
    """psutil's `terminal` knows only those that were there when it was first asked."""
    return os.getsid(process.pid) == process.pid and "-c" not in process.cmdline()


def _trains(process: psutil.Process) -> bool:
    return not process.environ().keys().isdisjoint({"LOCAL_RANK", "XZ_ATTEMPT"})
