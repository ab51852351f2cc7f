"""Messages between all ranks, on a gloo group apart from those that training uses."""

import ctypes
import os
import pickle
import struct
from collections import deque
from contextlib import suppress
from typing import Any

import torch
import torch.distributed as dist

_LENGTH = struct.Struct("<Q")
_SLACK = 256


class Peers:
    def __init__(self) -> None:
        joined = dist.is_available() and dist.is_initialized()
        if not joined and os.environ.get("WORLD_SIZE", "1") != "1":
            raise RuntimeError(
                f"xz.Resume: this is one of {os.environ['WORLD_SIZE']} ranks. "
                "Call torch.distributed.init_process_group() first."
            )
        self.rank = dist.get_rank() if joined else 0
        self.size = dist.get_world_size() if joined else 1
        self.group: Any = None
        if self.size > 1:
            self.group = dist.new_group(backend="gloo", timeout=_training_timeout())
        self._recent = deque([0], maxlen=4)

    def gather(self, value: Any) -> list[Any]:
        """Every rank's `value`. One collective, unless a message is longer than those before."""
        if self.group is None:
            return [value]
        body = pickle.dumps(value)
        message = _LENGTH.pack(len(body)) + body
        while True:
            room = max(self._recent) + _SLACK
            sent = torch.frombuffer(bytearray(message[:room].ljust(room)), dtype=torch.uint8)
            rows = [torch.empty_like(sent) for _ in range(self.size)]
            self.group.allgather([rows], [sent]).wait()
            replies = [ctypes.string_at(row.data_ptr(), room) for row in rows]
            longest = max(_LENGTH.unpack_from(reply)[0] for reply in replies) + _LENGTH.size
            self._recent.append(longest)
            if longest <= room:
                return [pickle.loads(reply[_LENGTH.size :]) for reply in replies]


def _training_timeout() -> Any:
    """A script that lets one rank evaluate for hours has raised its timeout. Wait as long."""
    world: Any = dist.group.WORLD
    with suppress(AttributeError):  # MPI has none
        return world._get_backend(world._device_types[0]).options._timeout
    return None


def collectives_so_far() -> int:
    """How many collectives the script has run on its default group, if the backend counts."""
    if not (dist.is_available() and dist.is_initialized()):
        return 0
    world: Any = dist.group.WORLD
    with suppress(RuntimeError):
        return int(world._get_sequence_number_for_group())
    return 0


Parts = dict[str, bytes]


class Ledger:
    """Every rank's own state as last announced, so that any survivor can save all of it."""

    def __init__(self, peers: Peers) -> None:
        self._peers = peers
        self.ranks: list[Parts] = [{} for _ in range(peers.size)]  # replaced, never changed

    def exchange(self, parts: Parts, flags: int) -> list[int]:
        """Announce the parts that changed, and return every rank's flags."""
        known = self.ranks[self._peers.rank]
        news = {key: part for key, part in parts.items() if known.get(key) != part}
        replies = self._peers.gather((flags, news))
        self.ranks = [old | new for old, (_, new) in zip(self.ranks, replies, strict=True)]
        return [flags for flags, _ in replies]
