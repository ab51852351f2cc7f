"""Joins a launcher on another node of the task to this node's running attempt."""

import json
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from jupyter_xz.agent.api import Takeover
from jupyter_xz.specs.errors import Unavailable
from jupyter_xz.specs.wire import splice

_OPENING_SECONDS = 60  # node 0 may have begun the attempt before this one has


def door_path(sockets: str, attempt: int) -> str:
    return str(Path(sockets, f"door{attempt}"))


def join(sockets: str, order: dict[str, Any]) -> Takeover:
    deadline, door = time.monotonic() + _OPENING_SECONDS, socket.socket(socket.AF_UNIX)
    while True:
        with suppress(FileNotFoundError, ConnectionRefusedError):
            door.connect(door_path(sockets, int(order["attempt"])))
            door.sendall(json.dumps(order).encode() + b"\n")
            return Takeover(lambda caller: splice(caller, door))
        if time.monotonic() > deadline:
            door.close()
            raise Unavailable("This node does not run that attempt.")
        time.sleep(0.05)
