"""Keeps the records of a run in place, whole, in its log folder."""

import json
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from jupyter_xz.specs.runs import LogLine, Metrics, Record

FORMAT = 1


class Logbook:
    """`rank-N.log`, `command.log`, `metrics.jsonl` and `events.jsonl`. One thread at a time."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[str, TextIO] = {}
        self.error: OSError | None = None  # a full disk must not end the training

    def write(self, record: Record) -> None:
        if isinstance(record, LogLine):
            name = "command.log" if record.rank is None else f"rank-{record.rank}.log"
            text = record.text + ("\r" if record.transient else "\n")
        else:
            name = "metrics.jsonl" if isinstance(record, Metrics) else "events.jsonl"
            text = json.dumps({"format": FORMAT, **vars(record)}) + "\n"
        try:
            if name not in self._files:
                path = self._folder / name
                self._files[name] = path.open("a", encoding="utf-8", errors="replace", newline="")
            self._files[name].write(text)
        except OSError as error:
            self.error = error

    def flush(self) -> None:
        try:
            for file in self._files.values():
                file.flush()
        except OSError as error:
            self.error = error

    def close(self) -> None:
        self.flush()
        for file in self._files.values():
            with suppress(OSError):
                file.close()
