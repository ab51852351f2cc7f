"""Tells which closed files may be fragments: their writer was ended, or the disk was full."""

import shutil
from collections.abc import Collection

from jupyter_xz.storage import reading
from jupyter_xz.storage.record import Record
from jupyter_xz.storage.tree import Scan, Tree

RESERVE = 1 << 20  # bytes that downloads leave free, for the record
_REWRITE = "rewrite:"  # starts the names of the record's notes on files that are being replaced
_FULL = "full:"  # and on files that were written as the disk ran out
_ROOMY = "roomy"  # notes the last change to a file that was seen while the disk had room


class Torn:
    def __init__(self, tree: Tree, record: Record) -> None:
        self._tree = tree
        self._record = record
        self.cut = set(record.notes(_REWRITE))  # an earlier agent never saw these closed
        for path in list(self.cut):
            if not self._changed(path):
                self.forget(path)

    def watch(self, path: str) -> bool:
        """Note it if a program is writing the file anew, over a version that the source has."""
        if path in self._record.files and reading.is_being_rewritten(f"{self._tree.root}/{path}"):
            self._record.note(_REWRITE + path, "")
            return True
        return False

    def writers_will_end(self) -> None:
        self.cut |= {p for p in self._record.files.copy() if self._changed(p) and self.watch(p)}

    def forget(self, path: str) -> None:
        self.cut.discard(path)
        for kind in (_REWRITE, _FULL):
            self._record.note(kind + path, None)

    def on_a_full_disk(self, paths: Collection[str], scan: Scan) -> set[str]:
        """Those that have not been written since the disk was last seen full."""
        full, held = shutil.disk_usage(self._tree.root).free < RESERVE, set()
        if paths and not full:
            self._record.note(_ROOMY, str(max(scan.entries[path][3] for path in paths)))
        for path in paths:
            written = repr(scan.entries[path][1:3])
            if full and scan.entries[path][3] > int(self._record.get(_ROOMY) or 0):
                self._record.note(_FULL + path, written)
            if self._record.get(_FULL + path) == written:
                held.add(path)
        return held

    def _changed(self, path: str) -> bool:
        base = self._record.files.get(path)
        try:
            return base is not None and self._tree.stamp(path) not in (None, base.stamp)
        except OSError:
            return False
