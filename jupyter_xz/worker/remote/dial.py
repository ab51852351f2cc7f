"""`dial.py ssh|pdsh ARG...`: as much of those commands as launchers use, within one task."""

import getopt
import json
import os
import re
import socket
import struct
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

FRAME = struct.Struct("!cI")
UNREACHABLE = 255  # as ssh has it
PEERS = [entry.rpartition(":")[::2] for entry in os.environ.get("XZ_PEERS", "").split(",")]
_SSH_OPTIONS = "46AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:p:Q:R:S:W:w:"


def _refuse(message: str) -> int:
    print(f"jupyter-xz: {message}", file=sys.stderr)
    return UNREACHABLE


def call(peer: tuple[str, str], command: str | None, *, relay: bool, feed: bool = False) -> int:
    """Unless it is to `relay` the output, that goes to the log of the node that makes it."""
    order = {"attempt": int(os.environ["XZ_ATTEMPT"]), "command": command, "relay": relay}
    body = json.dumps(order).encode()
    head = f"POST /door HTTP/1.0\r\nAuthorization: token {os.environ['XZ_TOKEN']}\r\n"

    def send_input() -> None:
        with suppress(OSError):
            while feed and (data := os.read(0, 2**16)):
                node.sendall(data)
        with suppress(OSError):
            node.shutdown(socket.SHUT_WR)

    with suppress(OSError), socket.create_connection((peer[0], int(peer[1]))) as node:
        node.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        frames = node.makefile("rb")
        if frames.read(1) == b"!":
            threading.Thread(target=send_input, daemon=True).start()
            while len(frame := frames.read(FRAME.size)) == FRAME.size:
                kind, size = FRAME.unpack(frame)
                if kind == b"x":
                    return int(frames.read(size))
                stream = sys.stdout if kind == b"o" else sys.stderr
                stream.buffer.write(frames.read(size))
                stream.flush()
    return _refuse(f"The task's node at {peer[0]} does not answer.")


def _stranger(host: str) -> int:
    own = ", ".join(ip for ip, _ in PEERS)
    return _refuse(f"{host!r} is not a node of this task, and only those can be reached: {own}.")


def ssh(words: list[str]) -> int:
    before, words = getopt.getopt(words, _SSH_OPTIONS)
    after, command = getopt.getopt(words[1:], _SSH_OPTIONS)
    if not command:
        return _refuse("Give ssh a node and a command.")
    host = words[0].rpartition("@")[2]
    if host not in dict(PEERS):
        return _stranger(host)
    if (
        " ".join(command) == "hostname -I"
    ):  # how DeepSpeed finds node 0, which may have no such tool
        print(host)
        return 0
    feed = ("-n", "") not in before + after
    return call((host, dict(PEERS)[host]), " ".join(command), relay=True, feed=feed)


def pdsh(words: list[str]) -> int:
    options, command = getopt.getopt(words, "SNbf:w:R:l:t:u:")
    hosts = dict(options).get("-w", "").split(",")
    if strangers := [host for host in hosts if host not in dict(PEERS)]:
        return _stranger(strangers[0])

    def run(number: int) -> int:
        host = hosts[number]
        # Only DeepSpeed's own mark is filled in, so that a script's arguments stay as typed.
        line = re.sub(r"(?<=--node_rank=)%n", str(number), " ".join(command), count=1)
        return call((host, dict(PEERS)[host]), line, relay=False)

    with ThreadPoolExecutor(len(hosts)) as pool:
        return max(pool.map(run, range(len(hosts))))


def dismiss(_: list[str]) -> int:
    return max((call(peer, None, relay=False) for peer in PEERS[1:]), default=0)


if __name__ == "__main__":
    try:
        sys.exit({"ssh": ssh, "pdsh": pdsh, "dismiss": dismiss}[sys.argv[1]](sys.argv[2:]))
    except getopt.GetoptError as error:
        sys.exit(_refuse(f"A task's {sys.argv[1]}: {error}."))
