"""`door.py SOCKET [COMMAND]`: run what the task's other nodes ask for, as a part of this attempt.

On node 0 it also runs the task's command. When that succeeds, it tells the other doors to go.
"""

import json
import os
import shutil
import socket
import struct
import subprocess
import sys
import threading
from contextlib import suppress
from typing import IO, NoReturn

FRAME = struct.Struct("!cI")
SHELL = shutil.which("bash") or "/bin/sh"


def _status(process: "subprocess.Popen[bytes]") -> int:
    return code if (code := process.wait()) >= 0 else 128 - code


def answer(caller: socket.socket) -> None:
    with caller.makefile("rb", buffering=0) as head:  # what follows it is the command's input
        order = json.loads(head.readline())
    caller.sendall(b"!")
    sending = threading.Lock()

    def send(kind: bytes, data: bytes) -> None:
        with sending, suppress(OSError):  # the ranks may be saving after their launcher has gone
            caller.sendall(FRAME.pack(kind, len(data)) + data)

    def relay(kind: bytes, pipe: IO[bytes]) -> None:
        while data := os.read(pipe.fileno(), 2**16):
            send(kind, data)

    if order["command"] is None:
        send(b"x", b"0")
        os._exit(0)
    output = subprocess.PIPE if order["relay"] else None
    command = [SHELL, "-c", order["command"]]
    with (
        caller,
        subprocess.Popen(command, stdin=caller.fileno(), stdout=output, stderr=output) as p,
    ):
        pipes = [pair for pair in ((b"o", p.stdout), (b"e", p.stderr)) if pair[1]]
        relays = [threading.Thread(target=relay, args=pair, daemon=True) for pair in pipes]
        for thread in relays:
            thread.start()
        for thread in relays:
            thread.join()
        send(b"x", str(_status(p)).encode())


def serve(listener: socket.socket) -> NoReturn:
    while True:
        threading.Thread(target=answer, args=(listener.accept()[0],), daemon=True).start()


def main(path: str, command: str | None = None) -> None:
    listener = socket.create_server(path, family=socket.AF_UNIX, backlog=256)
    if command is None:
        serve(listener)
    threading.Thread(target=serve, args=(listener,), daemon=True).start()
    status = _status(subprocess.Popen([SHELL, "-c", command]))
    dial = os.path.join(os.path.dirname(__file__), "dial.py")
    os._exit(status or subprocess.call([sys.executable, "-IS", dial, "dismiss"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
