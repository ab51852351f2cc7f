"""Training through faults: jupyter-xz beside torchrun's own restarts and torch's own checkpoints.

recovery  from a SIGKILL to the first new step, on one node and on two
stall     how long a checkpoint of 512 MiB holds up training
overhead  what Resume adds to a step of 50 ms
goodput   the share of useful time, with a fault every 30 s
faults    100 random faults on three nodes, and then the weights beside an unbroken run's
"""

import argparse
import json
import math
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from itertools import count, pairwise
from pathlib import Path
from statistics import mean, median
from typing import Any

import psutil

from tests.support import wait_for
from tests.support.hub import new_hub
from tests.support.resume import LARGE, Traced
from tests.support.resume_tasks import RANKS, endure
from tests.support.s3 import free_ports

SCRIPTS = Path(__file__).with_name("resume_scripts")
PACED = SCRIPTS / "paced.py"
TORCH = f"torch {version('torch')}"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
# Without the first, torchrun's restarts often hang on a dead peer's address.
ENV = {
    "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
}
MODELS = {"a small model": (64, 2), "a model of 24 layers": (192, 24)}  # width and depth
MODEL = {"width": 512, "depth": 4}  # for the runs with faults: 12 MiB with AdamW's state
FAULT_EVERY = 30  # seconds
EVERY = 500  # steps between the periodic checkpoints of Resume


def _verdict(met: bool) -> str:
    return "met" if met else "missed"


class Victim:
    """Two ranks of `paced.py recover`, under either launcher."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        shutil.copy(PACED, folder)
        self.folder = folder
        self.notes = Traced(folder.with_suffix(".jsonl"))

    def program(self, **options: Any) -> list[str]:
        options |= MODEL | {"trace": str(self.notes.trace_file)}
        return [PACED.name, "recover", json.dumps(options)]

    def steps(self, rank: int = 0) -> list[dict[str, Any]]:
        return [entry for entry in self.notes.trace("step") if entry["rank"] == rank]

    def step_seconds(self, every: int) -> float:
        """The mean of the steps that follow neither a checkpoint nor a restart."""
        pairs = pairwise(self.steps()[10:])
        plain = ((a, b) for a, b in pairs if a["pid"] == b["pid"] and b["step"] % every)
        return float(mean(b["time"] - a["time"] for a, b in plain))

    def await_steps(self, number: int) -> None:
        wanted = len(self.steps()) + number
        wait_for(lambda: len(self.steps()) >= wanted and self.steps(1), what="training")

    def kill(self, rank: int) -> float:
        """Seconds until new processes complete a step that was never completed before."""
        old = {entry["pid"] for entry in self.notes.trace("step")}
        killed_at = time.time()
        psutil.Process(self.steps(rank)[-1]["pid"]).kill()

        def new_step() -> Any:
            steps = self.steps()
            reached = max(entry["step"] for entry in steps if entry["pid"] in old)
            return next((e for e in steps if e["pid"] not in old and e["step"] > reached), None)

        return float(wait_for(new_step, what="a new step", every=0.5)["time"] - killed_at)


class Bench:
    def __init__(self, folder: Path, hub: Any, quick: bool) -> None:
        self.hub, self.quick = hub, quick
        self.folders = (folder / f"run-{number}" for number in count())

    @contextmanager
    def task(self, nodes: int, pause: float) -> Iterator[tuple[Victim, str]]:
        victim = Victim(next(self.folders))
        flags = ["--nodes", nodes, "--nproc", 2 // nodes, "--env", "OMP_NUM_THREADS=1"]
        program = victim.program(every=EVERY, by_hand=False, pause=pause)
        name = self.hub.json("train", *flags, *program, cwd=victim.folder)["name"]
        try:
            victim.await_steps(10)
            yield victim, name
        finally:
            self.hub.xz("task", "stop", name)

    @contextmanager
    def torchrun(self, nodes: int, pause: float, every: int) -> Iterator[Victim]:
        victim = Victim(next(self.folders))
        command = [*TORCHRUN, f"--nnodes={nodes}", f"--nproc-per-node={2 // nodes}"]
        command += ["--max-restarts=100", "--rdzv-backend=c10d", "--local-addr=127.0.0.1"]
        command += [f"--rdzv-endpoint=127.0.0.1:{free_ports(1)[0]}"]
        command += victim.program(every=every, by_hand=True, pause=pause)
        with (victim.folder / "log").open("ab") as log:
            agents = [
                psutil.Popen(
                    command, cwd=victim.folder, env=os.environ | ENV, stdout=log, stderr=log
                )
                for _ in range(nodes)
            ]
        try:
            victim.await_steps(10)
            yield victim
        finally:
            for process in agents + [rank for agent in agents for rank in agent.children()]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(agents)

    def recovery(self) -> None:
        def seconds(victim: Victim) -> list[float]:
            times = []
            for number in range(2 if self.quick else 5):
                times.append(victim.kill(rank=number % 2))
                victim.await_steps(10)
            return times

        for nodes, target in ((1, 8), (2, 3)):
            with self.task(nodes, pause=0) as (victim, _):
                ours = seconds(victim)
            with self.torchrun(nodes, pause=0, every=1) as victim:
                peer = seconds(victim)
            ratio = median(peer) / median(ours)
            print(
                f"Fault to first new step, {nodes} node(s), median of {len(ours)}: "
                f"{_spread(ours)}; torchrun --max-restarts ({TORCH}) {_spread(peer)}; "
                f"{ratio:.1f}x faster; target {target}x or more: {_verdict(ratio >= target)}"
            )

    def stall(self) -> None:
        rounds = 2 if self.quick else 5
        command = [sys.executable, str(SCRIPTS / "stall.py"), str(next(self.folders)), str(rounds)]
        samples = json.loads(_output(command))
        # Each first call is left out of its median: async_save sets itself up then.
        names = ("resume", "memcpy", "async_save", "kept_stager")
        ours, memcpy, peer, kept = (median(samples[name][1:]) for name in names)
        print(
            f"Stall for 512 MiB, median of {rounds}: {ours * 1000:.0f} ms "
            f"(the first: {samples['resume'][0] * 1000:.0f} ms; "
            f"on disk after {median(samples['written']):.1f} s); memcpy {memcpy * 1000:.0f} ms; "
            f"{ours / memcpy:.2f}x the time; "
            f"target 1.5x or less: {_verdict(ours <= 1.5 * memcpy)}\n"
            f"The same beside the default call of dcp.async_save ({TORCH}): {peer * 1000:.0f} ms; "
            f"{peer / ours:.1f}x shorter; "
            f"target 3x or more, against this default call: {_verdict(peer >= 3 * ours)}\n"
            f"The same beside dcp.async_save with a kept DefaultStager, which reuses its memory: "
            f"{kept * 1000:.0f} ms; ours takes {ours / kept:.2f}x the time; no target"
        )

    def overhead(self) -> None:
        for title, (width, depth) in MODELS.items():
            notes = Traced(next(self.folders))
            options = {"width": width, "depth": depth, "trace": str(notes.trace_file)}
            options |= {"seconds": 0.05, "rounds": 2 if self.quick else 7, "steps": 28}
            program = [str(PACED), "overhead", json.dumps(options)]
            command = self.hub.command("train", "--nproc", 2, *program)
            _output(command, cwd=self.hub.folder)
            rounds = [entry for entry in notes.trace("round") if entry["rank"] == 0]
            bare = median(entry["bare"] for entry in rounds)
            added = median(entry["ours"] - entry["bare"] for entry in rounds)
            print(
                f"Cost of Resume, 2 ranks, {title}: {added * 1000:.2f} ms on a step of "
                f"{bare * 1000:.1f} ms; {added / bare:.1%}; "
                f"target 3% or less: {_verdict(added / bare <= 0.03)}"
            )

    def goodput(self) -> None:
        pause, faults = 0.04, 1 if self.quick else 2
        with self.torchrun(1, pause, every=10) as victim:
            victim.await_steps(60)
        cost = median(entry["seconds"] for entry in victim.notes.trace("save"))
        young = math.sqrt(2 * cost * FAULT_EVERY) / victim.step_seconds(10)  # the best interval
        peer = {}
        for factor in (1,) if self.quick else (0.5, 1, 2):
            every = max(2, round(young * factor))
            with self.torchrun(1, pause, every) as victim:
                peer[every] = _goodput(victim, faults, every)
        with self.task(1, pause) as (victim, name):
            ours, step = _goodput(victim, faults, EVERY), victim.step_seconds(EVERY)
            lost = self.hub.task(name)["goodput"]["lost_steps"]
        tried = ", ".join(f"{share:.1%} every {every} steps" for every, share in peer.items())
        print(
            f"Goodput, 1 node, a fault every {FAULT_EVERY} s for {faults * FAULT_EVERY} s, "
            f"steps of {step * 1000:.1f} ms: {ours:.1%}, with {lost} steps lost; "
            f"torchrun ({TORCH}) at best {max(peer.values()):.1%} ({tried}); "
            "each by its own mean step, so Resume's cost per step counts as useful time here; "
            f"target 95% or more: {_verdict(ours >= 0.95)}"
        )

    def faults(self) -> None:
        kinds = ["SIGKILL"] * 7 + ["node"] * 2 + ["SIGSTOP"]
        kinds = kinds[-4:] if self.quick else kinds * 5
        redone, identical, attempts, dealt = [], True, 0, Counter[str]()
        for width in (16, LARGE):  # Resume holds a small state and a large one in different ways
            chance = random.Random(width)
            faults = [(kind, chance.randrange(RANKS)) for kind in chance.sample(kinds, len(kinds))]
            ordeal = endure(self.hub, next(self.folders), faults, seed=width, width=width)
            redone += ordeal.job.redone()
            identical &= ordeal.job.result() == ordeal.unbroken
            attempts += ordeal.task["attempt"]
            dealt.update(kinds)
        print(
            f"{dealt.total()} faults on 3 nodes ({dealt['SIGKILL']} ranks killed, {dealt['node']} "
            f"nodes killed, {dealt['SIGSTOP']} ranks stopped): {attempts} restarts, at most "
            f"{max(redone)} step(s) redone in one and {sum(redone)} in all; the result is "
            f"{'bit-identical to' if identical else 'NOT that of'} an unbroken run; "
            f"target 1 step and identical: {_verdict(identical and max(redone) <= 1)}"
        )


def _goodput(victim: Victim, faults: int, every: int) -> float:
    """The share of time in steps that count, over `faults` periods with a kill amid each.

    A step's length comes from the same run, as it drifts between runs by more than a fault costs.
    So what Resume adds to each step counts as training here: `overhead` measures that.
    """
    began = time.time()
    for number in range(faults):
        time.sleep(max(0, began + (number + 0.5) * FAULT_EVERY - time.time()))
        victim.kill(rank=number % 2)
    time.sleep(max(0, began + faults * FAULT_EVERY - time.time()))
    *_, first = (entry for entry in victim.steps() if entry["time"] <= began)
    last = victim.steps()[-1]
    useful = (last["step"] - first["step"]) * victim.step_seconds(every)
    return float(useful / (last["time"] - first["time"]))


def _spread(seconds: list[float]) -> str:
    return f"{median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


def _output(command: list[str], cwd: Path | None = None) -> str:
    done = subprocess.run(command, cwd=cwd, env=os.environ | ENV, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    return done.stdout


def main() -> None:
    parts = ["recovery", "stall", "overhead", "goodput", "faults"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="by default, all")
    parser.add_argument("--quick", action="store_true", help="fewer rounds and fewer faults")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # or its tasks would outlive it
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(XZ_HOME=f"{folder}/home", XZ_KEEP_WARM="0", PYTHONUNBUFFERED="1")
        with new_hub(Path(folder, "hub")) as hub:
            bench = Bench(Path(folder), hub, arguments.quick)
            for part in arguments.parts or parts:
                getattr(bench, part)()
                sys.stdout.flush()


if __name__ == "__main__":
    main()
