"""Reading the logs, metrics and events that a task's agents append to their folders."""

import heapq
import json
import math
import mmap
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from jupyter_xz.specs.base import iso
from jupyter_xz.specs.errors import BadInput
from jupyter_xz.specs.runs import Event

PAGE_BYTES = 2**20
_SEARCH_FACTOR = 16  # how much cheaper it is to pass over a line than to parse it
_BLOCK = 2**14
_COLOUR = re.compile(rb"\\u001b\[[0-9;?]*[A-Za-z]")
Entry = dict[str, Any]
Filter = Callable[[Entry], bool]


class Journal:
    """One file of JSON lines per node, read as one. A cursor holds an offset into each."""

    def __init__(self, task_folder: Path, name: str, hint: str = "") -> None:
        """Lines that lack the `hint`, in any letter case, may be passed over unparsed."""
        self._files = [node / f"{name}.jsonl" for node in sorted(task_folder.glob("nodes/*"))]
        plain = all(letter.isascii() or letter.lower() == letter.upper() for letter in hint)
        self._hint = json.dumps(hint)[1:-1].lower().encode() if plain else b""

    def page(self, cursor: str, wanted: Filter, limit: int = 0) -> tuple[list[Entry], str, bool]:
        """The entries after `cursor` in order of time, the next cursor, and if more is there."""
        offsets = self._offsets(cursor)
        readers = [_forwards(f, i, offsets[i], self._hint) for i, f in enumerate(self._files)]
        entries: list[Entry] = []
        budget = PAGE_BYTES * (_SEARCH_FACTOR if self._hint else 1)
        for entry, index, size in heapq.merge(*readers, key=lambda item: item[0].get("time", 0)):
            if budget <= 0 or 0 < limit <= len(entries):
                return entries, _cursor(offsets), True
            offsets[index] += size
            budget -= size * (_SEARCH_FACTOR if self._hint and entry else 1)
            if entry and wanted(entry):
                entries.append(entry)
        return entries, _cursor(offsets), False

    def tail(
        self, count: int, wanted: Filter, before: str = "", effort: float = math.inf
    ) -> tuple[list[Entry], str, str]:
        """The last `count` entries, and the cursors after and before them.

        The second is empty at the start of the log. It gives up after parsing `effort` lines.
        """
        ends = self._offsets(before) if before else [_whole(file) for file in self._files]
        readers = [_backwards(f, i, ends[i], self._hint) for i, f in enumerate(self._files)]
        entries: list[Entry] = []
        starts = list(ends)
        for entry, index, start in heapq.merge(*readers, key=lambda x: x[0]["time"], reverse=True):
            if len(entries) == count or (effort := effort - 1) < 0:
                return entries[::-1], _cursor(ends), _cursor(starts)
            starts[index] = start
            if wanted(entry):
                entries.append(entry)
        return entries[::-1], _cursor(ends), ""

    def _offsets(self, cursor: str) -> list[int]:
        if not re.fullmatch(r"(\d{1,15}(\.\d{1,15})*)?", cursor):
            raise BadInput("The cursor must be one that an earlier page gave.", field="cursor")
        given = [int(offset) for offset in cursor.split(".") if offset]
        return (given + [0] * len(self._files))[: len(self._files)]


def read_events(task_folder: Path) -> list[Event]:
    files = [task_folder / "events.jsonl", *sorted(task_folder.glob("nodes/*/events.jsonl"))]
    events = [Event(**entry) for file in files for entry, _, _ in _forwards(file, 0, 0) if entry]
    return sorted(events, key=lambda event: event.time)


def add_event(task_folder: Path, kind: str, message: str, node: int | None = None) -> None:
    """Record something that the hub did or saw."""
    event = Event(time=iso(time.time()), type=kind, message=message, node=node)
    task_folder.mkdir(0o700, exist_ok=True)  # a task whose folder was lost must still end
    with (task_folder / "events.jsonl").open("a", encoding="utf-8") as file:
        file.write(json.dumps(asdict(event)) + "\n")


def _forwards(
    file: Path, index: int, offset: int, hint: bytes = b""
) -> Iterator[tuple[Entry, int, int]]:
    """Each line's entry, `index`, and its size."""
    if file.exists():
        with file.open("rb") as stream:
            stream.seek(offset)
            for line in stream:
                if line.endswith(b"\n"):  # or else it is still being written
                    yield _parse(line) if _holds(line, hint) else {}, index, len(line)


def _backwards(file: Path, index: int, end: int, hint: bytes) -> Iterator[tuple[Entry, int, int]]:
    """Each entry, `index`, and the offset of its line."""
    with _mapped(file) as data:
        end = min(end, len(data))
        while end:
            start = data.rfind(b"\n", 0, max(end - _BLOCK, 0)) + 1
            if _holds(block := data[start:end], hint):
                for line in reversed(block.splitlines(keepends=True)):
                    end -= len(line)
                    if _holds(line, hint) and (entry := _parse(line)):
                        yield entry, index, end
            end = start


def _holds(lines: bytes, hint: bytes) -> bool:
    return not hint or hint in _COLOUR.sub(b"", lines).lower()


def _whole(file: Path) -> int:
    """Where its last whole line ends."""
    with _mapped(file) as data:
        return data.rfind(b"\n") + 1


@contextmanager
def _mapped(file: Path) -> Iterator[mmap.mmap | bytes]:
    if not (file.exists() and file.stat().st_size):
        yield b""
        return
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield data


def _parse(line: bytes) -> Entry:
    """Empty for a line that a full disk cut short."""
    try:
        entry = json.loads(line)
    except ValueError:
        return {}
    return entry if isinstance(entry, dict) and "time" in entry else {}


def _cursor(offsets: list[int]) -> str:
    return ".".join(map(str, offsets))
