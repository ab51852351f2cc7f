"""`machine exec`: one command, whose output and exit status stream back as JSON lines."""

import base64
import json
import os
import selectors
import signal
import socket
import subprocess
from collections.abc import Callable
from contextlib import suppress


def execute(
    connection: socket.socket,
    argv: list[str],
    cwd: str,
    env: dict[str, str],
    still_running: Callable[[], None],
) -> None:
    def send(**frame: object) -> None:
        connection.sendall(json.dumps(frame).encode() + b"\n")

    connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
    try:
        process = subprocess.Popen(
            argv,
            cwd=cwd,
            env=env | {"PWD": cwd},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        message = f"{argv[0]}: {error.strerror}\n".encode(errors="replace")
        send(stderr=base64.b64encode(message).decode())
        send(exit_code=127 if isinstance(error, FileNotFoundError) else 126)  # as a shell would
        return
    with process, selectors.DefaultSelector() as selector:
        assert process.stdout and process.stderr
        selector.register(process.stdout, selectors.EVENT_READ, "stdout")
        selector.register(process.stderr, selectors.EVENT_READ, "stderr")
        try:
            _forward(process, selector, send, still_running)
            code = process.wait()
            send(exit_code=code if code >= 0 else 128 - code)
        except OSError:  # the caller hung up
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _forward(
    process: subprocess.Popen[bytes],
    selector: selectors.BaseSelector,
    send: Callable[..., None],
    still_running: Callable[[], None],
) -> None:
    """Ends with the command, even if it left a daemon that holds its pipes."""
    while True:
        still_running()
        ended = process.poll() is not None
        ready = selector.select(0 if ended else 0.25) if selector.get_map() else []
        for key, _ in ready:
            if data := os.read(key.fd, 2**20):  # more than a pipe holds
                send(**{key.data: base64.b64encode(data).decode()})
            else:
                selector.unregister(key.fileobj)
        if ended:
            return
        if not ready:
            send()  # an empty frame, by which a caller that has gone is noticed
            with suppress(subprocess.TimeoutExpired):
                process.wait(0 if selector.get_map() else 0.25)
