"""Two ways for every rank to get every rank's bytes. One of them runs on every step."""

import ctypes
import secrets
import socket
import struct
from collections import deque
from contextlib import suppress
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

_LENGTH = struct.Struct("<Q")
_SLACK = 256


def _frame(body: bytes) -> bytes:
    return _LENGTH.pack(len(body)) + body


class Gloo:
    """One collective, unless a message is longer than those before."""

    def __init__(self, group: Any) -> None:
        self._group = group
        self._recent = deque([0], maxlen=4)

    def swap(self, body: bytes) -> list[bytes]:
        message, ranks = _frame(body), self._group.size()
        while True:
            room = max(self._recent) + _SLACK
            copies = bytearray(message[:room].ljust(room)) * ranks
            sent = torch.frombuffer(copies, dtype=torch.uint8)
            received = torch.empty_like(sent)
            # One round, where an all-gather would pass each message round a ring.
            self._group.alltoall_base(received, sent, [], []).wait()
            rows = [ctypes.string_at(received.data_ptr() + i * room, room) for i in range(ranks)]
            ends = [_LENGTH.size + _LENGTH.unpack_from(row)[0] for row in rows]
            self._recent.append(max(ends))
            if max(ends) <= room:
                return [row[_LENGTH.size : end] for row, end in zip(rows, ends, strict=True)]

    def close(self) -> None:
        self._group = None


class Sockets:
    """For ranks on one Linux node, through rank 0: a fraction of what gloo's threads take."""

    def __init__(self, gloo: Gloo, rank: int, timeout: timedelta) -> None:
        self._leads = rank == 0
        self._seconds = timeout.total_seconds()
        self._links: dict[int, socket.socket] = {}
        # Any local user can call an abstract address, so each rank shows a key.
        address, key = f"\0xz-{secrets.token_hex(16)}".encode(), secrets.token_bytes(16)
        with self._socket() as listener:
            if self._leads:
                listener.bind(address)
                listener.listen(socket.SOMAXCONN)
            offers = gloo.swap(key + address)
            if not self._leads:
                link = self._links[0] = self._socket()
                link.connect(offers[0][len(key) :])
                link.sendall(key)
            gloo.swap(b"")  # all have called by now, so a rank that dies leaves nobody waiting
            expected = {offer[: len(key)]: number for number, offer in enumerate(offers)}
            while self._leads and len(self._links) < len(offers) - 1:
                link = listener.accept()[0]
                with suppress(BlockingIOError, KeyError):
                    self._links[expected[link.recv(len(key), socket.MSG_DONTWAIT)]] = link
                    link.settimeout(self._seconds)
        self._links = dict(sorted(self._links.items()))

    def swap(self, body: bytes) -> list[bytes]:
        if not self._leads:
            self._send(0, _frame(body))
            bodies, whole, at = [], self._receive(0), 0
            while at < len(whole):
                start = at + _LENGTH.size
                at = start + _LENGTH.unpack_from(whole, at)[0]
                bodies.append(whole[start:at])
            return bodies
        bodies = [body, *map(self._receive, self._links)]
        reply = _frame(b"".join(map(_frame, bodies)))
        for rank in self._links:
            self._send(rank, reply)
        return bodies

    def close(self) -> None:
        for link in self._links.values():
            link.close()

    def _socket(self) -> socket.socket:
        made = socket.socket(socket.AF_UNIX)
        made.settimeout(self._seconds)
        return made

    def _send(self, rank: int, message: bytes) -> None:
        try:
            self._links[rank].sendall(message, socket.MSG_NOSIGNAL)
        except OSError as error:
            raise _lost(rank, error) from None

    def _receive(self, rank: int) -> bytes:
        """A rank sends nothing more until it has an answer, so all that arrives is one message."""
        data, end = bytearray(), _LENGTH.size
        try:
            while len(data) < end:
                if not (piece := self._links[rank].recv(1 << 16)):
                    raise ConnectionError("it has ended")
                data += piece
                if len(data) >= _LENGTH.size:
                    end = _LENGTH.size + _LENGTH.unpack_from(data)[0]
        except OSError as error:
            raise _lost(rank, error) from None
        return bytes(data[_LENGTH.size :])


def _lost(rank: int, error: OSError) -> Exception:
    """The launcher knows this class as the complaint of a bystander."""
    return dist.DistNetworkError(f"xz.Resume lost touch with rank {rank}: {error}")
