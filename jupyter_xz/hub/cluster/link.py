"""Makes a pod look like a local node: its sockets and its journals appear on the hub's computer."""

import json
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter
from pydantic_core import to_json

from jupyter_xz.runtimes.kubernetes.api import Api
from jupyter_xz.runtimes.kubernetes.forward import connect
from jupyter_xz.specs.nodes import AGENT_SOCKET, IDE_SOCKET, JOURNALS, STATUS_FILE, NodeStatus
from jupyter_xz.specs.paths import write_private
from jupyter_xz.specs.wire import splice
from jupyter_xz.storage.samples import Sample, SampleFile

FRESH_SECONDS = 4  # an agent says something every second
_STATUS = TypeAdapter(NodeStatus)


class Link:
    def __init__(
        self, api: Api, pod: str, port: int, token: str, sockets: Path, folder: Path
    ) -> None:
        self.status: NodeStatus | None = None
        self.sockets = sockets
        self.blank = False  # the agent waits for its plan
        self.answered = False
        self.problem = ""  # why the last call did not get through
        self.heard_at = time.monotonic()
        self.checked_at = 0.0  # when the API server was last seen to be there, in a silence
        self._dial = partial(connect, api, pod, port)
        self._token = token
        self._folder = folder
        self._closed = threading.Event()
        self._writing = threading.Lock()
        self._listeners: list[socket.socket] = []
        self._open: set[socket.socket] = set()
        self._listen(sockets / AGENT_SOCKET, self._dial)
        self._listen(sockets / IDE_SOCKET, self._dial_ide)
        _start(self._keep_following)

    @property
    def fresh(self) -> bool:
        return self.answered and time.monotonic() < self.heard_at + FRESH_SECONDS

    @property
    def ended(self) -> bool:
        return self.status is not None and self.status.phase in ("ended", "failed")

    def close(self) -> None:
        with self._writing:
            self._closed.set()
        for connection in (*self._listeners, *self._open.copy()):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _listen(self, path: Path, dial: Callable[[], socket.socket]) -> None:
        path.unlink(missing_ok=True)
        listener = socket.create_server(str(path), family=socket.AF_UNIX, backlog=256)
        self._listeners.append(listener)

        def join(caller: socket.socket) -> None:
            self._open.add(caller)
            with caller, suppress(OSError):
                if self.answered:
                    splice(caller, dial())
            self._open.discard(caller)

        def accept() -> None:
            with listener, suppress(OSError):
                while True:
                    _start(join, listener.accept()[0])

        _start(accept)

    def _request(self, route: str, body: object) -> socket.socket:
        data, agent = to_json(body), self._dial()
        head = f"POST /{route} HTTP/1.0\r\nAuthorization: token {self._token}\r\n"
        agent.sendall(f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data)
        return agent

    def _dial_ide(self) -> socket.socket:
        if (ide := self._request("ide", {})).recv(1) != b"!":
            ide.close()
            raise ConnectionRefusedError
        return ide

    def _keep_following(self) -> None:
        pause = 0.05
        while not self.ended and not self._closed.wait(pause):
            try:
                self._follow()
            except (OSError, ValueError) as error:
                self.problem = str(error)
            pause = 0.1 if time.monotonic() < self.heard_at + FRESH_SECONDS else 1

    def _follow(self) -> None:
        files = {name: self._folder / name for name in JOURNALS}
        offsets = {n: path.stat().st_size if path.exists() else 0 for n, path in files.items()}
        usage = SampleFile(self._folder)
        known = {"offsets": offsets, "sampled_at": usage.last}
        with self._request("follow", known) as agent, agent.makefile("rb") as lines:
            agent.settimeout(FRESH_SECONDS)
            for frame in map(json.loads, lines):
                status = frame["status"] and _STATUS.validate_python(frame["status"])
                with self._writing:
                    if self._closed.is_set():
                        return
                    for name in files.keys() & frame.keys():
                        with files[name].open("a") as file:
                            file.write(frame[name])
                    for sample in frame["usage"]:
                        usage.add(Sample(**sample))
                    if last := status and status.phase in ("ended", "failed"):
                        write_private(self._folder / STATUS_FILE, to_json(status))
                self.status, self.blank = status or self.status, frame["blank"]
                self.heard_at, self.answered, self.problem = time.monotonic(), True, ""
                if last:
                    agent.sendall(b"!")
                    return


def _start(work: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, name="xz-link", daemon=True).start()
