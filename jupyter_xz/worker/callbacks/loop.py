"""A framework's training loop, as the launcher hears of it and stops it."""

import signal
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NoReturn

from jupyter_xz.worker.channel import report
from jupyter_xz.worker.metrics import log
from jupyter_xz.worker.resume.alarm import Alarm
from jupyter_xz.worker.resume.peers import Peers, watchdog_seconds
from jupyter_xz.worker.resume.session import STOPPED


class Loop:
    """Every rank makes one as training begins."""

    def __init__(self, step: int, total: int | None) -> None:
        self.step = step
        self._total = total
        self._peers = Peers()
        self._alarm = Alarm()
        self._alarm.arm(lambda: None, alone=True)
        report("begin", step=step, total=total, watchdog=watchdog_seconds())

    def stepped(self, step: int) -> bool:
        """Whether to stop. The signal reaches the ranks at different moments, so they agree."""
        self.step = step
        report("step", step=step, total=self._total)
        return any(self._peers.gather(self._alarm.rang))

    def beat(self) -> None:
        """It is busy between steps, as with an evaluation."""
        report("alive")

    def log(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            with suppress(TypeError, ValueError):  # a framework logs text and lists too
                log({name: value}, step=self.step)

    def leave(self, saved: str) -> NoReturn:
        """End the program once every rank has saved, so that what follows training does not run."""
        self._peers.gather(None)
        if self._peers.rank == 0:
            message = f"Saved {saved} at step {self.step}, to stop"
            report("checkpoint", action="saved", name=saved, step=self.step, message=message)
        self.close()
        raise SystemExit(STOPPED)

    def finish(self) -> None:
        """A stop that came after the last step has its usual effect."""
        self.close()
        if self._alarm.rang:
            signal.raise_signal(signal.SIGTERM)

    def close(self) -> None:
        report("end")
        self._alarm.disarm()
        self._peers.close()
