"""Reading the logs, metrics and events that a task's agents append to their folders."""

import heapq
import json
import mmap
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

from jupyter_xz.specs.base import iso
from jupyter_xz.specs.errors import BadInput
from jupyter_xz.specs.runs import Event

PAGE_BYTES = 2**20
Entry = dict[str, Any]
Filter = Callable[[Entry], bool]


class Journal:
    """One file of JSON lines per node, read as one. A cursor holds an offset into each."""

    def __init__(self, task_folder: Path, name: str) -> None:
        self._files = [node / f"{name}.jsonl" for node in sorted(task_folder.glob("nodes/*"))]

    def page(self, cursor: str, wanted: Filter) -> tuple[list[Entry], str, bool]:
        """The entries after `cursor` in order of time, the next cursor, and if more is there."""
        if not re.fullmatch(r"(\d{1,15}(\.\d{1,15})*)?", cursor):
            raise BadInput("The cursor must be one that an earlier page gave.", field="cursor")
        given = [int(offset) for offset in cursor.split(".") if offset]
        offsets = (given + [0] * len(self._files))[: len(self._files)]
        readers = [_forwards(file, i, offsets[i]) for i, file in enumerate(self._files)]
        entries: list[Entry] = []
        budget = PAGE_BYTES
        for entry, index, size in heapq.merge(*readers, key=lambda item: item[0].get("time", 0)):
            if budget <= 0:
                return entries, _cursor(offsets), True
            offsets[index] += size
            budget -= size
            if entry and wanted(entry):
                entries.append(entry)
        return entries, _cursor(offsets), False

    def tail(self, count: int, wanted: Filter) -> tuple[list[Entry], str]:
        """The last `count` entries and the cursor after them, without reading what precedes."""
        entries: list[Entry] = []
        ends = [0] * len(self._files)
        for index, file in enumerate(self._files):
            if file.exists() and file.stat().st_size:
                with (
                    file.open("rb") as stream,
                    mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data,
                ):
                    ends[index] = data.rfind(b"\n") + 1
                    found = (e for e in _backwards(data, ends[index]) if e and wanted(e))
                    entries += reversed(list(islice(found, count)))
        entries.sort(key=lambda entry: entry["time"])
        return entries[max(0, len(entries) - count) :], _cursor(ends)


def read_events(task_folder: Path) -> list[Event]:
    files = [task_folder / "events.jsonl", *sorted(task_folder.glob("nodes/*/events.jsonl"))]
    events = [Event(**entry) for file in files for entry, _, _ in _forwards(file, 0, 0) if entry]
    return sorted(events, key=lambda event: event.time)


def add_event(task_folder: Path, kind: str, message: str, node: int | None = None) -> None:
    """Record something that the hub did or saw."""
    event = Event(time=iso(time.time()), type=kind, message=message, node=node)
    with (task_folder / "events.jsonl").open("a", encoding="utf-8") as file:
        file.write(json.dumps(asdict(event)) + "\n")


def _forwards(file: Path, index: int, offset: int) -> Iterator[tuple[Entry, int, int]]:
    if file.exists():
        with file.open("rb") as stream:
            stream.seek(offset)
            for line in stream:
                if line.endswith(b"\n"):  # or else it is still being written
                    yield _parse(line), index, len(line)


def _backwards(data: mmap.mmap, end: int) -> Iterator[Entry]:
    while end:
        start = data.rfind(b"\n", 0, end - 1) + 1
        yield _parse(data[start:end])
        end = start


def _parse(line: bytes) -> Entry:
    """Empty for a line that a full disk cut short."""
    try:
        entry = json.loads(line)
    except ValueError:
        return {}
    return entry if isinstance(entry, dict) and "time" in entry else {}


def _cursor(offsets: list[int]) -> str:
    return ".".join(map(str, offsets))
