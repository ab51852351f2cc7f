"""Keeps a task's checkpoints whole in the bucket, though a node may die amid an upload."""

import re
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from jupyter_xz.specs.errors import XzError
from jupyter_xz.specs.paths import remove
from jupyter_xz.storage.changes import MANIFEST, Changes
from jupyter_xz.storage.checkpoints import checkpoint_folder
from jupyter_xz.storage.exchange import Exchange

_LOG = re.compile(r"\.(log|out|csv|jsonl)$|tfevents")  # which never stop changing
_OURS = re.compile(r"step-\d{8,}(-breakpoint)?")
_QUIET_SECONDS = 1  # between two files of one checkpoint, nothing is pending for a moment


class Guard:
    """Screens the sync of one folder on one node.

    A checkpoint of `xz.Resume` has a manifest, which goes last. Any other is noted as open in the
    exchange until all of it is there.
    """

    def __init__(self, exchange: Exchange, root: str, files: Path, node_id: str) -> None:
        self._exchange = exchange
        self._root = root
        self._files = files
        self._id = node_id
        self._lock = threading.Lock()
        self._attempt: int | None = None  # while one runs
        self._began_at = 0.0
        self._open: dict[str, tuple[str, float]] = {}  # by folder: its note, and its last change
        self._claims: dict[str, bool] = {}

    def begin(self, attempt: int) -> None:
        self._attempt, self._began_at = attempt, time.time()

    def end(self) -> None:
        """Make room for the breakpoints that other nodes uploaded."""
        with self._lock:
            for folder, won in self._claims.items():
                if not won and (self._files / folder).exists():
                    remove(self._files / folder)
            self._attempt, self._claims = None, {}

    def screen(self, changes: Changes) -> set[str]:
        # Each node compiles its own, and they would conflict.
        changes.push[:] = [path for path in changes.push if "__pycache__/" not in path]
        if self._attempt is not None:  # the others' checkpoints are needed only for a restart
            changes.pull[:] = [path for path in changes.pull if not checkpoint_folder(path)]
        wanted = {*changes.push, *changes.delete}
        try:
            with self._lock:
                going, ignored = self._judge(changes) if wanted else (set(), set())
        except XzError:
            going, ignored = set(), set()
        for paths in (changes.push, changes.delete):
            paths[:] = [path for path in paths if path in going]
        return wanted - going - ignored

    def _judge(self, changes: Changes) -> tuple[set[str], set[str]]:
        """What goes now, and what never does."""
        if self._exchange.is_fenced(self._id):
            return set(), {*changes.push, *changes.delete}
        folders = {path: not _LOG.search(path) and checkpoint_folder(path) for path in changes.push}
        for folder in {folder for folder in folders.values() if folder}:
            self._announce(folder, self._attempt or 0)
        ignored = {path for path, of in folders.items() if of and self._claims.get(of) is False}
        old = {path for path in changes.delete if checkpoint_folder(path)}
        if False in self._claims.values():
            ignored |= old  # the uploader prunes them, once its breakpoint is whole
        waiting = set()
        if self._open:  # an old checkpoint stays, and so does the file that points at it
            waiting = old | {p for p in folders if p.rpartition("/")[2].startswith("latest")}
            waiting -= {path for path, of in folders.items() if of}
        return {*changes.push, *changes.delete} - ignored - waiting, ignored

    def _announce(self, folder: str, attempt: int) -> None:
        ours = _OURS.fullmatch(folder.rpartition("/")[2])
        if not (ours and (self._files / folder / MANIFEST).exists()):
            if known := self._open.get(folder):
                key = known[0]
            else:
                key = self._exchange.open(
                    attempt, self._root, folder, self._id, self._older(folder)
                )
            self._open[folder] = key, time.monotonic()
        elif ours[1] and folder not in self._claims:
            self._claims[folder] = self._exchange.claim(attempt, self._root, folder, self._id)

    def _older(self, folder: str) -> list[str]:
        """What a numbered folder held before this attempt. It may be code, as in `step1/`."""
        found, top = [], self._files / folder
        for path in top.rglob("*") if folder[-1].isdigit() else ():
            with suppress(OSError):
                if path.lstat().st_ctime < self._began_at:
                    found.append(str(path.relative_to(top)))
        return found

    def settle(self, pending: Collection[str], *, at_once: bool = False) -> None:
        """Close the folders of which nothing more is `pending`."""
        with self._lock:
            for folder, (key, changed_at) in list(self._open.items()):
                quiet = at_once or time.monotonic() > changed_at + _QUIET_SECONDS
                left = (path for path in pending if checkpoint_folder(path) == folder)
                left = (path for path in left if not _LOG.search(path))
                if quiet and not any((self._files / path).exists() for path in left):
                    self._exchange.close(key)
                    del self._open[folder]
