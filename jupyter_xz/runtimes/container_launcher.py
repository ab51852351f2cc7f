"""Fetch a node's image and run its container. The order comes as JSON on standard input.

A pull can take an hour, so until the agent exists this process answers the hub in its place.
"""

import json
import os
import signal
import sys
import threading
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingUnixStreamServer
from typing import Any

from jupyter_xz.runtimes.engine import Engine, loaded_name
from jupyter_xz.specs.errors import Unavailable, XzError
from jupyter_xz.specs.images import HOST_LABEL, IMAGE_FILE, ImagePlan
from jupyter_xz.specs.nodes import AGENT_SOCKET, STATUS_FILE, NodeStatus
from jupyter_xz.specs.paths import write_private


class Launcher:
    def __init__(self, order: dict[str, Any]) -> None:
        self.order = order
        self.engine = Engine(order["engine"])
        self.folder = Path(order["folder"])
        self.status = NodeStatus(reason="Starting the container")

    def record(self, status: NodeStatus) -> None:
        write_private(self.folder / STATUS_FILE, json.dumps(asdict(status)).encode())

    def stand_in(self) -> ThreadingUnixStreamServer:
        launcher = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                known = self.path in ("/status", "/stop")
                waiting = Unavailable("The container has not started yet.").to_json()
                self.rfile.read(int(self.headers["Content-Length"] or 0))
                self.send_response(200 if known else 503)
                self.end_headers()
                self.wfile.write(json.dumps(asdict(launcher.status) if known else waiting).encode())
                if self.path == "/stop":
                    launcher.record(NodeStatus(phase="ended"))
                    os.killpg(0, signal.SIGKILL)  # its own group: itself and the pull

            do_POST = do_GET

            def log_message(self, *_: object) -> None:
                pass

        socket = Path(self.order["sockets"], AGENT_SOCKET)
        socket.unlink(missing_ok=True)
        server = ThreadingUnixStreamServer(str(socket), Handler)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return server

    def fetch(self, image: ImagePlan) -> dict[str, Any]:
        name = loaded_name(image.manifest) if image.manifest else str(image.reference)
        if found := self.engine.inspect(name):
            return found
        if image.manifest:
            self.status.reason = f"Loading the image {image.name}"
            self.engine.load(Path(str(image.store)), image.manifest, str(self.folder))
        else:
            self.status.reason = f"Pulling the image {name}"
            name = self.engine.pull(name)
        if not (found := self.engine.inspect(name)):
            raise XzError(f"The container engine took the image {image.name} but does not list it.")
        return found

    def create(self) -> None:
        image = ImagePlan(**self.order["image"])
        found = self.fetch(image)
        if HOST_LABEL in (found["Config"].get("Labels") or {}):
            raise XzError(
                f"The image {image.name} holds only a `host` machine's packages, and no system to "
                "run them on. Save it again with --base."
            )
        known = {"id": found["Id"], "digests": found.get("RepoDigests") or []}
        write_private(self.folder / IMAGE_FILE, json.dumps(known).encode())
        self.status.reason = "Starting the container"
        self.engine.run("create", *self.order["options"], found["Id"], *self.order["command"])


def main() -> None:
    launcher = Launcher(json.load(sys.stdin))
    with launcher.stand_in() as server:
        try:
            launcher.create()
        except XzError as error:
            launcher.record(NodeStatus(phase="failed", reason=error.message))
            sys.exit(1)
        server.shutdown()
    Path(launcher.order["sockets"], AGENT_SOCKET).unlink()
    program = launcher.engine.program
    os.execv(program, [program, "start", "--attach", sys.argv[1]])


if __name__ == "__main__":
    main()
