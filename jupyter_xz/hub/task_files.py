"""A task's files: the code that it starts with, and the output that it leaves."""

import json
import os
import re
import shutil
import time
from pathlib import Path
from typing import IO

from jupyter_xz.hub.records import Record, new_id
from jupyter_xz.snapshots.archive import all_files, unpack
from jupyter_xz.specs.errors import BadInput
from jupyter_xz.specs.tasks import TaskSpec

CODE = "code"  # the working folder as it was handed off, for a resubmission
_BASELINE = "snapshot.json"
_UNCLAIMED_SECONDS = 86400


class Snapshots:
    """Uploaded folders that wait for their task."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def add(self, tar: Path) -> str:
        with tar.open("rb") as stream:
            return self.add_stream(stream)

    def add_stream(self, stream: IO[bytes]) -> str:
        self._folder.mkdir(exist_ok=True)
        for old in self._folder.iterdir():
            if time.time() - old.stat().st_ctime > _UNCLAIMED_SECONDS:
                shutil.rmtree(old, ignore_errors=True)
        key = new_id()
        try:
            unpack(stream, self._folder / key)
        except BaseException:
            shutil.rmtree(self._folder / key, ignore_errors=True)
            raise
        return key

    def claim(self, key: str, destination: Path) -> None:
        if not (re.fullmatch("[0-9a-f]+", key) and (self._folder / key).is_dir()):
            raise BadInput("That snapshot is used or gone. Upload it again.", field="snapshot")
        destination.parent.mkdir(parents=True, exist_ok=True)
        (self._folder / key).rename(destination)


def copy_files(files: dict[str, Path], destination: Path) -> None:
    destination.mkdir(parents=True, exist_ok=True)
    for name, path in files.items():
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir() and not path.is_symlink():
            (destination / name).mkdir(exist_ok=True)
        else:
            shutil.copy2(path, destination / name, follow_symlinks=False)


def record_baseline(folder: Path, spec: TaskSpec) -> None:
    """Note the working folder as it was handed off, to tell later what the task wrote there."""
    files = {name: _stamp(path) for name, path in _working_files(folder, spec).items()}
    (folder / _BASELINE).write_text(json.dumps({"format": 1, "files": files}))


def output_files(record: Record[TaskSpec], *, cache: bool = True) -> dict[str, Path]:
    """`/work/output`, with what the task wrote in its working folder and elsewhere in its cache."""
    baseline = json.loads((record.folder / _BASELINE).read_bytes())["files"]
    written = {
        f"workdir/{name}": path
        for name, path in _working_files(record.folder, record.spec).items()
        if "__pycache__" not in name.split("/") and baseline.get(name) != _stamp(path)
    }
    root = record.folder / "cache"
    for name, path in all_files(root).items() if cache else ():
        if not path.is_relative_to(root / record.spec.workdir):
            written[f"cache/{name}"] = path
    return written | all_files(record.folder / "output")


def _working_files(folder: Path, spec: TaskSpec) -> dict[str, Path]:
    """A task may have put a link in its place, to a folder that only the hub can read."""
    cache = (folder / "cache").resolve()
    inside = Path(os.path.realpath(cache / spec.workdir)).is_relative_to(cache)
    return all_files(folder / "cache" / spec.workdir) if inside else {}


def _stamp(path: Path) -> list[int]:
    try:
        status = path.lstat()
    except FileNotFoundError:
        return []
    return [status.st_size, status.st_mtime_ns]
