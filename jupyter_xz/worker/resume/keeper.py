"""Keeps the last completed step ready to be saved, while the next one runs.

At each step's end the ranks swap what is their own, and each holds on to the shared state. So any
one survivor can write the whole checkpoint, with no collective. The state is held in one of two
ways:

- Copied. It stays good whatever the step does. This is for small states, and for steps that can
  still fail after the optimizer has begun.
- Borrowed. The live tensors stay good until the optimizer begins. Just before that the ranks swap
  once more, so from there on each can finish the step, and hold the next, without its peers.
"""

import pickle
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import Any

from torch import Tensor

from jupyter_xz.worker.resume import randomness
from jupyter_xz.worker.resume.frozen import Copies, Frozen, pack, size_of, wait_for_device
from jupyter_xz.worker.resume.notices import say
from jupyter_xz.worker.resume.objects import Capture, Objects
from jupyter_xz.worker.resume.peers import Ledger, Parts, Peers, collectives_so_far

ALWAYS_COPY = 2 << 20
COPY_PER_SECOND = 50 << 20  # bytes for each second of a step: about 1% of it
NEVER_COPY = 1 << 30

# What a rank tells the others. Plain integers, since this runs on every step.
AT_END, STOP, DUE, UNSETTLED, COPY, TOO_LARGE, SLOW = (1 << bit for bit in range(7))


def _version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


@dataclass(frozen=True)
class Snapshot:
    step: int
    shared: Frozen
    ranks: list[Parts]
    borrowed: list[tuple[Tensor, int]] = field(default_factory=list)

    def intact(self) -> bool:
        return all(_version(tensor) == version for tensor, version in self.borrowed)


def _borrow(step: int, shared: Frozen, ranks: list[Parts]) -> Snapshot:
    return Snapshot(step, shared, ranks, [(t, _version(t)) for t in shared.tensors])


class Keeper:
    def __init__(self, objects: Objects, peers: Peers, *, sharded: bool) -> None:
        self.lock = threading.RLock()  # whoever holds it may read `held`'s tensors in peace
        self.held: Snapshot | None = None
        self.continuous = not sharded  # if not, the state is only read when it is to be saved
        self.loop_state: dict[str, Any] = {}  # the position in the data, and the like
        self.step_seconds = 0.0
        self._objects = objects
        self._ledger = Ledger(peers)
        self._copies = Copies(on_host=False)
        self._size = NEVER_COPY  # until the first step has shown what the optimizer adds
        self._read_seconds: deque[float] = deque(maxlen=3)
        self._began = time.monotonic()
        self._optimized = False
        self._early: tuple[Parts, int] | None = None  # as the optimizer began
        self._announced = False

    def begin_step(self) -> None:
        self._began = time.monotonic()
        self._optimized = self._announced = False
        self._early = None

    def before_optimizer(self, *_: object) -> None:
        if self._optimized:
            return
        self._optimized = True
        borrowed = bool(self.held and self.held.borrowed)
        if not self.continuous or (self._size <= ALWAYS_COPY and not borrowed):
            return
        parts = self._parts(self._objects.capture_own())
        self._early = parts, collectives_so_far()
        if borrowed:
            wait_for_device()
            self._ledger.exchange(parts, 0)
            self._announced = True
            self.release()

    def end_step(self, step: int, flags: int) -> int:
        """Hold the state after `step` steps. Returns the flags that any rank raised."""
        self.step_seconds = time.monotonic() - self._began
        # Gradients that wait for a later step's optimizer are part of no state dict.
        if not self._optimized and self._objects.have_gradients():
            return self._agree({}, flags | UNSETTLED)
        if not self.continuous:
            return self._agree({}, flags)
        capture, parts = self._read()
        self._size = size_of(capture.shared.tensors)
        unchanged = self._early is not None and self._early[0] == parts
        if unchanged and self._announced:
            with self.lock:
                self.held = _borrow(step, capture.shared, self._ledger.ranks)
        # A step that goes on after its optimizer will most likely do so next time too.
        simple = unchanged and self._early is not None and self._early[1] == collectives_so_far()
        if not simple or self._size <= max(ALWAYS_COPY, self.step_seconds * COPY_PER_SECOND):
            flags |= COPY
        if self._size > NEVER_COPY:
            flags |= TOO_LARGE
        flags = self._agree(parts, flags | self._slowness())
        if not flags & UNSETTLED:
            self._hold(step, capture, copy=flags & (COPY | TOO_LARGE) == COPY)
        return flags

    def snapshot(self, step: int) -> Snapshot:
        """The state at the end of a settled step, on all ranks together. Good until the next."""
        if self.held and self.held.step == step:
            return self.held
        capture, parts = self._read()
        self._agree(parts, 0)
        return _borrow(step, capture.shared, self._ledger.ranks)

    def release(self) -> None:
        with self.lock:
            self.held = None

    def close(self) -> None:
        self.release()
        self._copies = Copies(on_host=False)

    def _hold(self, step: int, capture: Capture, *, copy: bool) -> None:
        live, ranks = capture.shared.tensors, self._ledger.ranks
        volatile = {id(tensor) for tensor in capture.volatile}
        wanted = live if copy else [tensor for tensor in live if id(tensor) in volatile]
        with self.lock:
            self.held = None  # its copies are about to be overwritten
            if not self.continuous or not (copy or self._objects.optimizers):
                return
            copies = dict(zip(map(id, wanted), self._copies.take(wanted), strict=True))
            shared = Frozen(capture.shared.skeleton, [copies.get(id(t), t) for t in live])
            self.held = Snapshot(step, shared, ranks) if copy else _borrow(step, shared, ranks)

    def _read(self) -> tuple[Capture, Parts]:
        wait_for_device()
        began = time.monotonic()
        capture = self._objects.capture()
        parts = self._parts(capture.own)
        self._read_seconds.append(time.monotonic() - began)
        return capture, parts

    def _parts(self, own: dict[str, Any]) -> Parts:
        parts = {f"objects/{name}": pack(state) for name, state in own.items()}
        for section, values in (("random", randomness.capture()), ("loop", self.loop_state)):
            for name, value in values.items():
                parts[f"{section}/{name}"] = pickle.dumps(value() if callable(value) else value)
        return parts

    def _slowness(self) -> int:
        """Whether reading the state after every step costs too much. One hiccup does not count."""
        reads = self._read_seconds
        slow = len(reads) == reads.maxlen and min(reads) > max(0.1, self.step_seconds / 5)
        return SLOW if slow else 0

    def _agree(self, parts: Parts, flags: int) -> int:
        # A rank that skipped its optimizer arrives here while the others swap before theirs.
        votes = [0]
        while not all(vote & AT_END for vote in votes):
            votes = self._ledger.exchange(parts, flags | AT_END)
        agreed: int = reduce(or_, votes)
        if agreed & SLOW:
            self.continuous = False
            self.release()
            say(
                "reading the state takes too long to do after every step. From here on a stop "
                "saves a breakpoint, and a fault goes back to the last periodic checkpoint"
            )
        return agreed
