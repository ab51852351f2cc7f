"""`python -m ... SOCKET FOLDER IDLE_SECONDS`: TensorBoard on a Unix socket, until idle or orphaned.

On a port, as it serves itself, every user of the computer could read it.
"""

import logging
import os
import select
import sys
import threading
import time
from typing import Any

from tensorboard.program import TensorBoard
from werkzeug.serving import make_server

from jupyter_xz.specs.address import TENSORBOARD


def main(path: str, folder: str, idle: str) -> None:
    used_at = time.monotonic()

    def serve(application: Any, flags: object) -> Any:
        def answer(request: dict[str, Any], respond: Any) -> Any:
            nonlocal used_at
            used_at = time.monotonic()
            rest = request["PATH_INFO"].removeprefix(f"/{TENSORBOARD}").partition("/")[2]
            return application(request | {"PATH_INFO": f"/{rest}"}, respond)

        server = make_server(f"unix://{path}", 0, answer, threaded=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    board = TensorBoard(server_class=serve)
    # The fast loader would open a port too, and does not notice a file that a sync has replaced.
    options = ["--load_fast=false", "--detect_file_replacement=true", "--reload_interval=3"]
    board.configure(["tensorboard", f"--logdir={folder}", "--reload_multifile=true", *options])
    board._make_server()
    print("ready", flush=True)
    used_at = time.monotonic()
    while (left := used_at + float(idle) - time.monotonic()) > 0:
        if select.select([sys.stdin], [], [], left)[0]:  # the hub has closed it, or died
            break
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
