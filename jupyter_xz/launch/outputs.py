"""Whether an attempt wrote anything new, which is progress for a program that reports no steps."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from jupyter_xz.specs.runs import RunSpec

_MOST_FILES = 5000
_MOST_COMPARED = 16
_SAMPLE = 64 * 1024
_CHATTER = re.compile(r"\.(log|pyc|pid|lock|tmp|ipynb)$|tfevents|^(\.|core(\.\d+)?$)")
_SKIPPED_FOLDERS = ("__pycache__", "node_modules", "wandb", "xz-runs")


def _files(spec: RunSpec) -> Iterator[tuple[str, int]]:
    """Each file's path and time of change. In place, the working folder is not only the run's."""
    tops = [spec.output_dir] if spec.master_port is None else [spec.output_dir, spec.workdir]
    for top in tops:
        for folder, folders, names in os.walk(top):
            folders[:] = [
                name
                for name in folders
                if not name.startswith(".")
                and name not in _SKIPPED_FOLDERS
                and os.path.join(folder, name) != spec.log_dir
            ]
            for name in names:
                path = os.path.join(folder, name)
                with suppress(OSError):
                    if not _CHATTER.search(name) and (status := os.stat(path)).st_size:
                        yield path, status.st_mtime_ns


def _fingerprint(path: str) -> bytes:
    """A digest of the size, and of samples from the start, the middle and the end."""
    digest = hashlib.blake2b()
    with suppress(OSError), open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        digest.update(str(size).encode())
        for offset in (0, size // 2, max(0, size - _SAMPLE)):
            digest.update(os.pread(file.fileno(), _SAMPLE, offset))
    return digest.digest()


class Outputs:
    """The files as an attempt found them."""

    def __init__(self, spec: RunSpec) -> None:
        self._spec = spec
        self._before = dict(islice(_files(spec), _MOST_FILES))
        # A crash loop writes the same configuration each time round, which makes it the newest.
        newest = sorted(self._before, key=self._before.__getitem__)[-_MOST_COMPARED:]
        self._contents = {path: _fingerprint(path) for path in newest}

    def changed(self) -> bool:
        return any(
            self._before.get(path) != modified and self._contents.get(path) != _fingerprint(path)
            for path, modified in islice(_files(self._spec), _MOST_FILES)
        )

    def last_written(self) -> float:
        files = islice(_files(self._spec), _MOST_FILES)
        return max((modified for _, modified in files), default=0) / 1e9
