"""Appends a node's logs, metrics and events to files of JSON lines, with secrets masked."""

import json
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from jupyter_xz.specs.nodes import FORMAT
from jupyter_xz.specs.runs import Event, LogLine, Metrics, Record

_NAMES = {LogLine: "logs", Metrics: "metrics", Event: "events"}


class Journal:
    def __init__(self, folder: Path, mask: Callable[[str], str], *, echo: bool = False) -> None:
        """With `echo`, logs and events are printed too, as `kubectl logs` expects."""
        self._echo = echo
        self.problem: str | None = None
        self._mask = mask
        self._lock = threading.Lock()
        self._files = {
            kind: (folder / f"{name}.jsonl").open("ab", buffering=0)
            for kind, name in _NAMES.items()
        }
        for file in self._files.values():
            file.write(json.dumps({"format": FORMAT}).encode() + b"\n")

    def add(self, record: Record) -> None:
        entry = {
            k: self._mask(v) if k in ("text", "message") else v for k, v in vars(record).items()
        }
        if isinstance(record, Metrics):
            entry["values"] = {self._mask(name): value for name, value in record.values.items()}
        line = json.dumps(entry).encode() + b"\n"
        with self._lock:
            try:
                self._files[type(record)].write(line)
            except OSError as error:  # training goes on
                self.problem = f"Some of the log was not written: {error.strerror}."
            if self._echo and not isinstance(record, Metrics):
                label = "jupyter-xz" if isinstance(record, Event) else f"rank {record.rank}"
                text = entry.get("text", entry.get("message"))
                with suppress(OSError):
                    print(text if label == "rank None" else f"[{label}] {text}", flush=True)
