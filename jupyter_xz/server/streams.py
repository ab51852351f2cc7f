"""Joining two connections, byte for byte."""

import asyncio
from contextlib import suppress

from tornado.httputil import HTTPHeaders
from tornado.iostream import IOStream, StreamClosedError

ROOT_HEADER = "X-Xz-Root"
USER_HEADER = "X-Xz-User"  # believed only beside the hub's own key
MAX_UPLOAD = 2**43
_pumps: set[asyncio.Task[None]] = set()  # the event loop holds tasks only weakly


def request_head(method: str, uri: str, headers: HTTPHeaders) -> bytes:
    lines = [f"{method} {uri} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.get_all())]
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


def outlast_refusal(stream: IOStream) -> IOStream:
    """Tornado closes a stream at a failed write, and would lose the reply that says why."""
    write = stream.write_to_fd

    def write_or_drop(data: memoryview) -> int:
        try:
            return write(data)
        except (BrokenPipeError, ConnectionResetError):
            return len(data)

    stream.write_to_fd = write_or_drop  # type: ignore[method-assign]
    return stream


def splice(one: IOStream, other: IOStream) -> None:
    """Pass bytes both ways in the background. When either side closes, so does the other."""
    for source, sink in ((one, other), (other, one)):
        task = asyncio.create_task(_pump(source, sink))
        _pumps.add(task)
        task.add_done_callback(_pumps.discard)


async def _pump(source: IOStream, sink: IOStream) -> None:
    source.set_nodelay(True)
    with suppress(StreamClosedError):
        while True:
            await sink.write(await source.read_bytes(2**18, partial=True))
    sink.close()
