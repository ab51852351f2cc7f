"""Finds the hub of `XZ_HOME`, and starts a headless one if there is none."""

import os
import socket
import subprocess
import time
from pathlib import Path

import psutil
from filelock import FileLock

from jupyter_xz.specs import lean
from jupyter_xz.specs.address import HubFile
from jupyter_xz.specs.errors import Unavailable
from jupyter_xz.specs.nodes import NODE_VARIABLE
from jupyter_xz.specs.paths import xz_home

START_SECONDS = 120
HEADLESS = lean.command("jupyter_xz.server.headless")


def running_hub() -> HubFile | None:
    if file := HubFile.read(xz_home()):
        with socket.socket(socket.AF_UNIX) as probe:
            return None if probe.connect_ex(file.socket) else file
    return None


def ensure_hub() -> HubFile:
    if file := running_hub():
        return file
    home = xz_home()
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(home / "start.lock"):  # or every waiting command would start one
            return running_hub() or _start(home)
    except OSError as error:
        raise Unavailable(f"The hub cannot start: {error}. Set XZ_HOME to a folder.") from error


def _start(home: Path) -> HubFile:
    log = home / "hub.log"
    deadline = time.monotonic() + START_SECONDS
    # A hub that is starting or ending holds the lock without answering, so one retry is due.
    for _ in range(2):
        process = _spawn(home, log)
        while True:
            if file := running_hub():
                return file
            if not _alive(process) or time.monotonic() > deadline:
                break
            time.sleep(0.05)
    last = log.read_text(errors="replace").strip().rpartition("\n")[2].removeprefix("Error: ")
    raise Unavailable(f"The hub did not start: {last or 'it printed nothing'} (see {log})")


def _spawn(home: Path, log: Path) -> int:
    """Start it through a shell that exits at once: a kernel kills its children when it ends."""
    foreign = (NODE_VARIABLE, "JUPYTER_TOKEN", "XZ_TOKEN")
    env = {name: value for name, value in os.environ.items() if name not in foreign}
    with log.open("ab") as output:
        pid = subprocess.check_output(
            ["/bin/sh", "-c", '"$@" >&2 & echo $!', "sh", *HEADLESS, "--ip=127.0.0.1", "--port=0"],
            env=env | {"XZ_HOME": str(home)},
            cwd=home,
            stdin=subprocess.DEVNULL,
            stderr=output,
            start_new_session=True,
        )
    return int(pid)


def _alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
