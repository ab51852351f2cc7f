"""A task's log, or those of its lines that are asked for."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from jupyter_xz.hub.journal import Entry, Journal
from jupyter_xz.specs.errors import BadInput
from jupyter_xz.specs.runs import LogLine
from jupyter_xz.specs.tasks import LogPage

_QUICK_LINES = 20_000
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Log:
    def __init__(self, task_folder: Path, search: str, **only: int | None) -> None:
        self._journal = Journal(task_folder, "logs", search)
        self._search = search.lower()
        self._only = [(key, value) for key, value in only.items() if value is not None]

    def page(
        self, cursor: str, before: str, tail: int | None, limit: int, quick: bool = False
    ) -> LogPage:
        if before and (cursor or tail is None):
            raise BadInput("Give `before` with a `tail`, and no cursor.", field="before")
        if tail is not None and not cursor:
            effort = _QUICK_LINES if quick else math.inf
            lines, end, start = self._journal.tail(tail, self._wanted, before, effort)
            more = bool(before)
        else:
            (lines, end, more), start = self._journal.page(cursor, self._wanted, limit), cursor
        return LogPage(lines=[LogLine(**x) for x in lines], cursor=end, more=more, start=start)

    def text(self) -> Iterator[bytes]:
        cursor, more, attempt = "", True, 0
        while more:
            lines, cursor, more = self._journal.page(cursor, self._wanted)
            parts = []
            for line in lines:
                if line["attempt"] != attempt:
                    parts.append(f"--- attempt {(attempt := line['attempt'])} ---\n")
                label = f"node {line['node']}" if line["rank"] is None else f"rank {line['rank']}"
                parts.append(f"[{label}] {line['text']}\n")
            yield "".join(parts).encode(errors="replace")

    def _wanted(self, line: Entry) -> bool:
        if any(line[key] != value for key, value in self._only):
            return False
        return not self._search or self._search in _COLOUR.sub("", line["text"]).lower()
