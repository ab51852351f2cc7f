"""A handle on one task."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jupyter_xz.client.connection import Connection, segment
from jupyter_xz.snapshots.download import download
from jupyter_xz.specs.errors import TrainingError, XzError
from jupyter_xz.specs.tasks import FINISHED

POLL_SECONDS = 0.2


class Task:
    """What a hand-off returns. It holds no state: every call asks the hub."""

    def __init__(self, name: str, api: Connection | None = None) -> None:
        self.name = name
        self._api = api or Connection()
        self._path = f"tasks/{segment(name)}"

    def __repr__(self) -> str:
        return f"Task({self.name!r})"

    @property
    def state(self) -> str:
        return str(self.show()["state"])

    def show(self) -> dict[str, Any]:
        """What `jupyter xz task show --json` prints."""
        return dict(self._api.call("GET", self._path))

    def wait(self, timeout: float | None = None) -> str:
        """Wait for the end and give the state. Raises `TrainingError` if the task failed."""
        task = self._await_end(timeout)
        if task["state"] == "failed":
            raise failure(task)
        return str(task["state"])

    def stop(self, *, wait: bool = True) -> str:
        """Give every rank its grace to save, and give the state."""
        asked = self._api.call("POST", f"{self._path}/stop")
        return str((self._await_end(None) if wait else asked)["state"])

    def logs(
        self, *, node: int | None = None, rank: int | None = None, attempt: int | None = None
    ) -> str:
        """All that it has printed so far."""
        lines = self._lines(follow=False, node=node, rank=rank, attempt=attempt)
        return "".join(line["text"] + "\n" for line in lines)

    def events(self) -> list[dict[str, Any]]:
        return list(self._api.call("GET", f"{self._path}/events"))

    def output(self, destination: str | Path, *, overwrite: bool = False) -> Path:
        """Copy its output into a folder. A file there that differs is an error, or is replaced."""
        with self._api.stream("GET", f"{self._path}/output") as chunks:
            download(chunks, Path(destination), overwrite)
        return Path(destination)

    def _read_logs(self, cursor: str | None, **only: int | str | None) -> dict[str, Any]:
        return dict(self._api.call("GET", f"{self._path}/logs", params={"cursor": cursor, **only}))

    def _read_metrics(self, cursor: str | None) -> dict[str, Any]:
        return dict(self._api.call("GET", f"{self._path}/metrics", params={"cursor": cursor}))

    def _lines(self, *, follow: bool, **only: int | str | None) -> Iterator[dict[str, Any]]:
        cursor = ""
        while True:
            last = not follow or self.state in FINISHED  # asked first, so that no line is missed
            page = self._read_logs(cursor, **only)
            yield from page["lines"]
            cursor = page["cursor"]
            if not page["more"]:
                if last:
                    return
                time.sleep(POLL_SECONDS)

    def _await_end(self, timeout: float | None) -> dict[str, Any]:
        began = time.monotonic()
        while (task := self.show())["state"] not in FINISHED:
            if timeout is not None and time.monotonic() - began > timeout:
                raise XzError(
                    f"The task {self.name!r} is still {task['state']} after {timeout:g} s."
                )
            time.sleep(POLL_SECONDS)
        return task


def failure(task: dict[str, Any]) -> TrainingError:
    """Why a task ended without succeeding."""
    ending = "failed" if task["state"] == "failed" else f"is {task['state']}"
    headline = ": ".join(filter(None, [f"The task {task['name']!r} {ending}", task["reason"]]))
    return TrainingError("\n\n".join(filter(None, [headline, task["error"].rstrip()])))
