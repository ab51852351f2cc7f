"""Keeps the last completed step ready to be saved, while the next one runs.

At each step's end the ranks swap what is their own, and each holds on to the shared state. So any
one survivor can write the whole checkpoint, with no collective.

If they copied the optimizer's tensors, the snapshot is good whatever the next step does. If they
borrowed them, it is good until the optimizer begins. Just before that they swap once more, so that
from there on each can finish the step, and hold that one, without its peers. They copy when it is
cheap, or once a step has had a collective or random numbers after its optimizer.
"""

import pickle
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import Any

from jupyter_xz.worker.resume import randomness
from jupyter_xz.worker.resume.frozen import Frozen, pack, wait_for_device
from jupyter_xz.worker.resume.holding import NEVER_COPY, Holder, Snapshot, borrow_all
from jupyter_xz.worker.resume.notices import say
from jupyter_xz.worker.resume.objects import Capture, Objects
from jupyter_xz.worker.resume.peers import Ledger, Parts, Peers, collectives_so_far

ALWAYS_COPY = 2 << 20
COPY_PER_SECOND = 50 << 20  # bytes for each second of a step: about 1% of it

# What a rank tells the others. Plain integers, since this runs on every step.
AT_END, STOP, DUE, UNSETTLED, COPY, TOO_LARGE, SLOW = (1 << bit for bit in range(7))


class Keeper:
    def __init__(self, objects: Objects, peers: Peers, *, sharded: bool) -> None:
        self.lock = threading.RLock()  # whoever holds it may read `held`'s tensors in peace
        self.held: Snapshot | None = None
        self.continuous = not sharded  # if not, the state is only read when it is to be saved
        self.loop_state: dict[str, Callable[[], Any]] = {}  # the position in the data, and the like
        self.step_seconds = 0.0
        self._objects = objects
        self._ledger = Ledger(peers)
        self._stages = peers.rank == 0
        self._holder = Holder(objects)
        self._read_seconds: deque[float] = deque(maxlen=3)
        self._began = time.monotonic()
        self._small = False  # known once a step has shown what the optimizer adds
        self._borrowing = False  # the same on every rank
        self._goes_on = False  # some step has had more to do after its optimizer
        self._optimized = False
        self._early: tuple[Parts, int] | None = None  # as the optimizer began
        self._announced = False

    def begin_loop(self) -> None:
        if self.continuous:
            self._holder.look(self._read()[0])
        self.begin_step()

    def begin_step(self) -> None:
        self._began = time.monotonic()
        self._optimized = self._announced = False
        self._early = None

    def before_optimizer(self, *_: object) -> None:
        if self._optimized:
            return
        self._optimized = True
        if not self.continuous or (self._small and not self._borrowing):
            return
        wait_for_device()
        parts = self._parts(self._objects.capture_own())
        self._early = parts, collectives_so_far()
        if self._borrowing:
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
        holder, (capture, parts) = self._holder, self._read()
        early, collectives = self._early or (None, 0)
        if self._announced and early == parts:
            with self.lock:
                self.held = borrow_all(step, capture.shared, self._ledger.ranks)
        holder.look(capture)
        self._small = holder.optimized_size <= ALWAYS_COPY
        spare = max(ALWAYS_COPY, self.step_seconds * COPY_PER_SECOND)
        # A step that goes on after its optimizer will do so again, and there is no telling when.
        if early is not None and not self._goes_on:
            self._goes_on = early != parts or collectives != collectives_so_far()
        if self._goes_on or holder.optimized_size <= spare:
            flags |= COPY
        if holder.optimized_size and holder.optimized_size + holder.moving_size > NEVER_COPY:
            flags |= TOO_LARGE
        flags = self._agree(parts, flags | self._slowness())
        if self.continuous and not flags & UNSETTLED:
            copy = flags & (COPY | TOO_LARGE) == COPY
            with self.lock:
                self.held = None  # its copies are about to be overwritten
                ranks = self._ledger.ranks
                if flags & DUE and self._stages:  # see adopt()
                    self.held = borrow_all(step, capture.shared, ranks)
                else:
                    self.held = holder.hold(
                        step, capture.shared, ranks, optimized=copy, spare=spare
                    )
                self._borrowing = not copy
        return flags

    def adopt(self, staged: Snapshot) -> None:
        """Hold the copy that a periodic checkpoint is written from, rather than make a second."""
        with self.lock:
            if self.held:
                self.held = staged

    def snapshot(self, step: int) -> Snapshot:
        """The state at the end of a settled step, on all ranks together. Good until the next."""
        if self.held and self.held.step == step:
            return self.held
        capture, parts = self._read()
        self._agree(parts, 0)
        return borrow_all(step, capture.shared, self._ledger.ranks)

    def release(self) -> None:
        with self.lock:
            self.held, self._borrowing = None, False

    def close(self) -> None:
        self.release()
        self._holder = Holder(self._objects)

    def _read(self) -> tuple[Capture, Parts]:
        wait_for_device()
        began = time.monotonic()
        capture = self._objects.capture()
        parts = self._parts(capture.own)
        self._read_seconds.append(time.monotonic() - began)
        return capture, parts

    def _parts(self, own: dict[str, Frozen]) -> Parts:
        parts = {f"objects/{name}": pack(state) for name, state in own.items()}
        for name, state in randomness.capture().items():
            parts[f"random/{name}"] = pickle.dumps(state)
        for name, read in self.loop_state.items():
            parts[f"loop/{name}"] = pickle.dumps(read())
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
