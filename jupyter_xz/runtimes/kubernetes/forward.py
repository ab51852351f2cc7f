"""A plain socket to a port in a pod, through the API server.

The client's own `portforward` holds all that a slow reader has not taken in memory, and drops it
when the pod closes first.
"""

import socket
import threading
from contextlib import suppress
from typing import Any

from jupyter_xz.runtimes.kubernetes.api import Api
from jupyter_xz.specs.errors import XzError

_DATA = 0  # the channel. The other one carries errors.
_PORT_BYTES = 2  # with which each channel begins


def connect(api: Api, pod: str, port: int) -> socket.socket:
    """Neither side can close only its half."""
    from websocket import WebSocketException

    try:
        remote = api.forward(pod, port)
    except (WebSocketException, XzError) as error:
        raise ConnectionError(getattr(error, "status_code", None) or str(error)) from None
    ours, theirs = socket.socketpair()
    threading.Thread(target=_carry, args=(remote, ours), name="xz-forward", daemon=True).start()
    return theirs


def _carry(remote: Any, local: socket.socket) -> None:
    from websocket import ABNF, WebSocketException

    def send() -> None:
        with suppress(OSError, WebSocketException):
            while data := local.recv(2**16):
                remote.send_binary(bytes([_DATA]) + data)
        with suppress(OSError):
            remote.abort()

    sender = threading.Thread(target=send, name="xz-forward", daemon=True)
    sender.start()
    begun = set()
    with suppress(OSError, WebSocketException):
        while (frame := remote.recv_data())[0] != ABNF.OPCODE_CLOSE:
            channel, data = frame[1][0], frame[1][1:]
            if channel not in begun:
                begun.add(channel)
                data = data[_PORT_BYTES:]
            if channel == _DATA:
                local.sendall(data)
            elif data:
                break
    with suppress(OSError):
        local.shutdown(socket.SHUT_RDWR)
    sender.join()
    remote.shutdown()
    local.close()
