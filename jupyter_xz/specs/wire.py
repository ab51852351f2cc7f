"""What both ends of the tunnel between an agent and the hub do."""

import socket
import threading
from contextlib import suppress


def splice(one: socket.socket, other: socket.socket) -> None:
    """Pass bytes both ways until both sides have finished, then close them."""

    def pump(source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(2**18):
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
        with suppress(OSError):
            source.shutdown(socket.SHUT_RD)

    with one, other:
        back = threading.Thread(target=pump, args=(other, one), daemon=True)
        back.start()
        pump(one, other)
        back.join()
