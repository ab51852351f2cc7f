"""The node's way to the hub: callers here are joined to connections that the hub opened."""

import json
import queue
import socket
import threading
from concurrent.futures import Future
from contextlib import suppress

from jupyter_xz.specs.errors import Unavailable
from jupyter_xz.specs.wire import splice

PATIENCE_SECONDS = 10
_NO_HUB = Unavailable(
    "The hub is not running. Run any `jupyter xz` command outside this machine or task to start it."
)


class Tunnel:
    def __init__(self, path: str) -> None:
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(path)
        self._listener.listen(256)
        self._offers: queue.Queue[tuple[socket.socket, Future[None]]] = queue.Queue()
        threading.Thread(target=self._accept, daemon=True).start()

    def offer(self, connection: socket.socket) -> None:
        """Hold a connection from the hub until a caller has used it."""
        used: Future[None] = Future()
        self._offers.put((connection, used))
        used.result()

    def _accept(self) -> None:
        while True:
            caller, _ = self._listener.accept()
            threading.Thread(target=self._join, args=(caller,), daemon=True).start()

    def _join(self, caller: socket.socket) -> None:
        with caller, suppress(OSError):
            while True:
                try:
                    hub, used = self._offers.get(timeout=PATIENCE_SECONDS)
                except queue.Empty:
                    return _refuse(caller)
                try:
                    if _answers(hub):
                        return splice(caller, hub)
                finally:
                    used.set_result(None)


def _answers(hub: socket.socket) -> bool:
    """An offer may come from a hub that has died since."""
    try:
        hub.sendall(b"?")
        return hub.recv(1) == b"!"
    except OSError:
        return False


def _refuse(caller: socket.socket) -> None:
    body = json.dumps(_NO_HUB.to_json())
    head = f"HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Length: {len(body)}"
    caller.sendall(f"{head}\r\nContent-Type: application/json\r\n\r\n{body}".encode())
    caller.settimeout(PATIENCE_SECONDS)
    while caller.recv(2**18):  # closing on unread bytes would reset the connection
        pass
