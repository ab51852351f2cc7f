"""The hub's side of its connections to agents. The hub always dials."""

import json
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx

from jupyter_xz.hub.sharing import Thing
from jupyter_xz.specs.errors import Unavailable, XzError
from jupyter_xz.specs.nodes import AGENT_SOCKET
from jupyter_xz.specs.wire import splice


class Agent:
    def __init__(self, sockets: str, token: str) -> None:
        self.socket = str(Path(sockets, AGENT_SOCKET))
        self.token = token

    def call(
        self, method: str, path: str, *, json: Any = None, timeout: float | None = None
    ) -> Any:
        with self._request(method, path, json, timeout) as response:
            response.read()
            return response.json()

    def stream(self, path: str, body: Any) -> Iterator[bytes]:
        with self._request("POST", path, body, None) as response:
            yield from response.iter_raw()

    @contextmanager
    def _request(
        self, method: str, path: str, body: Any, timeout: float | None
    ) -> Iterator[httpx.Response]:
        # A Unix socket has no TLS, and loading certificates would cost more than the request.
        transport = httpx.HTTPTransport(uds=self.socket, verify=False)
        headers = {"Authorization": f"token {self.token}"}
        url = "http://agent/" + path.lstrip("/")
        try:
            with (
                httpx.Client(transport=transport, timeout=timeout, trust_env=False) as client,
                client.stream(method, url, json=body, headers=headers) as response,
            ):
                if response.is_error:
                    raise XzError.from_json(json.loads(response.read()))
                yield response
        except httpx.TransportError as error:
            raise Unavailable(f"The node's agent does not answer: {error!r}.") from error


class Tunnel:
    """Carries a node's own requests to the hub, over connections that the hub opens."""

    def __init__(self, agent: Agent, hub_socket: str, work: Thing, local: bool) -> None:
        self.agent = agent
        self.work = work
        self.local = local  # it runs on the hub's computer
        self._hub_socket = hub_socket
        self._closed = threading.Event()
        self._waiting: socket.socket | None = None
        threading.Thread(target=self._serve, name="xz-tunnel", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        if waiting := self._waiting:
            with suppress(OSError):
                waiting.shutdown(socket.SHUT_RDWR)

    def _serve(self) -> None:
        while not self._closed.is_set():
            node, hub = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
            self._waiting = node
            try:
                node.connect(self.agent.socket)
                request = f"GET /tunnel HTTP/1.0\r\nAuthorization: token {self.agent.token}\r\n\r\n"
                node.sendall(request.encode())
                if node.recv(1) != b"?":  # the agent has a caller
                    raise ConnectionResetError
                hub.connect(self._hub_socket)
                node.sendall(b"!")
            except OSError:
                node.close()
                hub.close()
                self._closed.wait(0.2)
            else:
                threading.Thread(target=splice, args=(node, hub), daemon=True).start()
