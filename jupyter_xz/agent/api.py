"""The agent's small HTTP server. Every request needs the node's token."""

import json
import secrets
import socket
import socketserver
import threading
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from itertools import chain
from typing import Any

from pydantic_core import to_json

from jupyter_xz.specs.errors import NotFound, TooLarge, XzError

MAX_BODY = 64 * 2**20
Route = Callable[[dict[str, Any]], object]


@dataclass
class Takeover:
    """A route's reply when it wants the connection itself."""

    use: Callable[[socket.socket], None]


def sending(chunks: Iterable[bytes]) -> Takeover:
    """A reply of any size. It comes in chunks, so that one that is cut short shows as such."""

    def send(connection: socket.socket) -> None:
        with suppress(OSError):
            connection.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            for chunk in chain(filter(None, chunks), [b""]):
                connection.sendall(b"%x\r\n%b\r\n" % (len(chunk), chunk))

    return Takeover(send)


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 256


class _UnixServer(_Server):
    address_family = socket.AF_UNIX


def serve(address: str | tuple[str, int], token: str, routes: Mapping[str, Route]) -> None:
    """Answer on a Unix socket or a TCP address, in the background, for the process's life."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 30

        def do_POST(self) -> None:
            given = self.headers.get("Authorization", "").encode()
            if not secrets.compare_digest(given, f"token {token}".encode()):
                return self.reply(403, {"message": "The node's token is missing or wrong."})
            try:
                result = self.call()
            except XzError as error:
                return self.reply(error.http_status, error.to_json())
            except Exception as error:
                traceback.print_exc()
                return self.reply(500, {"message": f"The agent failed: {type(error).__name__}."})
            if isinstance(result, Takeover):
                self.connection.settimeout(None)
                return result.use(self.connection)
            return self.reply(200, result)

        do_GET = do_POST

        def call(self) -> object:
            if (route := routes.get(self.path.lstrip("/"))) is None:
                raise NotFound(f"The node does not offer {self.path} now.")
            if (size := int(self.headers.get("Content-Length", 0))) > MAX_BODY:
                raise TooLarge("The request is too large for an agent.")
            return route(json.loads(self.rfile.read(size) or b"{}"))

        def reply(self, status: int, value: object) -> None:
            body = to_json(value)
            with suppress(OSError):
                self.send_response_only(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

    kind: Any = _UnixServer if isinstance(address, str) else _Server
    server = kind(address, Handler)
    threading.Thread(target=server.serve_forever, args=(3600,), daemon=True).start()
