"""Mounts beside s5cmd and `rclone mount`, against one MinIO on loopback.

`small` and `large` run the agent's sync engine in a new process. They are timed with and without
that process's start, which a machine pays once. The other parts use a real hub.
"""

import argparse
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from jupyter_xz.storage.probe import probe
from tests.support import s3, wait_for
from tests.support.hub import new_hub
from tests.support.mirrors import mount_plan

MIB = 1 << 20
MOUNT_AND_UNMOUNT = """
import os, pickle, re, sys, time
from jupyter_xz.storage.connection import connect
from jupyter_xz.storage.syncer import Syncer
plan = pickle.load(sys.stdin.buffer)
connect(plan.source).fast
began = time.perf_counter()
syncer = Syncer(plan, "bench")
syncer.open(lambda text: None)
syncer.close()
seconds = time.perf_counter() - began
assert not syncer.status().pending and not syncer.status().errors, syncer.status()
print(seconds, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], flush=True)
os._exit(0)  # as an agent does
"""
UNPACK_AND_COMMIT = """
began=$(date +%s.%N)
mkdir "$1" && cd "$1" && tar --no-same-owner -xf "$2"
git init -q && git add . && git -c user.name=b -c user.email=b@localhost commit -qm First
echo "$began $(date +%s.%N)"
"""


def _timed(action: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - began


def _verdict(met: bool) -> str:
    return "met" if met else "missed"


def _make_files(folder: Path, count: int, size: int) -> Path:
    for number in range(count):
        path = folder / f"{number // 100}" / f"{number}.bin"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            for start in range(0, size, MIB):
                file.write(os.urandom(min(MIB, size - start)))
    return folder


class Bench:
    def __init__(self, stack: ExitStack, rounds: int) -> None:
        self.stack = stack
        self.rounds = rounds
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="xz-bench-")))
        # In memory, so that the store's disk does not hide the difference between its clients.
        data = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        self.server = stack.enter_context(s3.minio(data))
        self.env = os.environ | self.server.env | {"S3_ENDPOINT_URL": self.server.endpoint}
        # conda-forge's s5cmd calls itself v0.0.0, but its package knows better.
        packages = Path(s3.program("s5cmd")).parents[1].glob("conda-meta/s5cmd-*.json")
        version = next((path.name.split("-")[1] for path in packages), "")
        self.s5cmd_name = f"s5cmd {version or self.run('s5cmd', 'version').strip()}"
        self.rclone_name = self.run("rclone", "version").splitlines()[0]

    def run(self, program: str, *arguments: object) -> str:
        command = [s3.program(program), *map(str, arguments)]
        return subprocess.check_output(command, env=self.env, text=True)

    def s5cmd(self, *arguments: object) -> None:
        self.run("s5cmd", "--log", "error", *arguments)

    @cached_property
    def hub(self) -> Any:
        return self.stack.enter_context(new_hub(self.folder / "hub", env=self.server.env))

    @contextmanager
    def machine(self, name: str) -> Iterator[tuple[Any, Path]]:
        """A running machine with a new bucket mounted, and that mount as this computer sees it."""
        hub, bucket = self.hub, self.server.bucket()
        hub.xz("storage", "add", name, bucket.url, "--endpoint", self.server.endpoint)
        hub.xz("machine", "create", name, "--storage", name)
        hub.xz("machine", "start", name)
        (files,) = hub.home.glob("machines/*/mounts/*/files")
        yield bucket, files
        hub.xz("machine", "delete", name, "--yes")

    @contextmanager
    def rclone_mount(self) -> Iterator[tuple[Any, Path]]:
        bucket = self.server.bucket()
        (point := self.folder / bucket.name).mkdir()
        command = [s3.program("rclone"), "mount", f":s3:{bucket.name}", point, "--quiet"]
        command += ["--vfs-cache-mode", "full", "--cache-dir", f"{point}-cache", "--config", ""]
        command += ["--s3-provider", "Minio", "--s3-env-auth"]
        command += ["--s3-endpoint", self.server.endpoint]
        env = {name: value for name, value in self.env.items() if name != "AWS_CA_BUNDLE"}
        with subprocess.Popen(command, env=env) as process:
            try:
                wait_for(lambda: os.path.ismount(point), 30, "rclone to mount")
                yield bucket, point
            finally:
                subprocess.run(["fusermount3", "-uz", point], check=False)
                process.kill()

    def sync(self, way: str, bucket: Any, staging: Path) -> dict[str, float]:
        """The seconds and the peak MiB of a process that mounts `bucket` in `staging`."""
        staging.mkdir(exist_ok=True)
        plan = pickle.dumps(mount_plan(probe(bucket.location("ours")), staging))
        began = time.perf_counter()
        output = subprocess.check_output([sys.executable, "-c", MOUNT_AND_UNMOUNT], input=plan)
        whole = time.perf_counter() - began
        started, peak = map(float, output.split())
        return {way: whole, f"started {way}": started, f"peak {way}": peak / 1024}

    def transfer(self, count: int, size: int, rounds: int) -> dict[str, float]:
        """The medians of each way up and down, of which each round changes who goes first."""
        up, down, peer = (self.folder / name for name in ("up", "down", "peer"))
        source = _make_files(up / "files", count, size)
        figures: dict[str, list[float]] = {}

        def ours(bucket: Any) -> dict[str, float]:
            found = self.sync("up", bucket, up) | self.sync("down", bucket, down)
            subprocess.run(["diff", "-rq", source, down / "files"], check=True)
            for record in up.glob("record.db*"):
                record.unlink()
            shutil.rmtree(down)
            return found

        def theirs(bucket: Any) -> dict[str, float]:
            sent = _timed(self.s5cmd, "cp", f"{source}/", f"{bucket.url}/peer/")
            got = _timed(self.s5cmd, "cp", f"{bucket.url}/peer/*", f"{peer}/")
            shutil.rmtree(peer)
            return {"peer up": sent, "peer down": got}

        for index in range(rounds):
            for side in (ours, theirs) if index % 2 else (theirs, ours):
                bucket = self.server.bucket()
                for name, figure in side(bucket).items():
                    figures.setdefault(name, []).append(figure)
                if size > MIB:
                    self.s5cmd("rm", f"{bucket.url}/*")
        shutil.rmtree(up)
        return {name: median(values) for name, values in figures.items()}

    def report(self, title: str, ours: float, peer: float) -> None:
        print(
            f"{title}: {ours:.2f} s; {self.s5cmd_name} {peer:.2f} s; {ours / peer:.2f}x the time; "
            f"target 1.25x or less: {_verdict(ours <= 1.25 * peer)}"
        )

    def report_transfer(self, title: str, figures: dict[str, float]) -> None:
        for way in ("up", "down"):
            peer = figures[f"peer {way}"]
            self.report(f"{title} {way}, by a running agent", figures[f"started {way}"], peer)
            self.report(f"{title} {way}, with the start of Python and boto3", figures[way], peer)


def small(bench: Bench) -> None:
    bench.report_transfer("5,000 files of 8 KiB", bench.transfer(5000, 8192, bench.rounds))


def large(bench: Bench) -> None:
    figures = bench.transfer(1, 1024 * MIB, bench.rounds)
    bench.report_transfer("One file of 1 GiB", figures)
    peak, less = (
        max(found["peak up"], found["peak down"])
        for found in (figures, bench.transfer(1, 256 * MIB, 1))
    )
    print(
        f"Peak memory for a file of 1 GiB: {peak:.0f} MiB; for one of 256 MiB: {less:.0f} MiB; "
        f"target no growth (within 1.2x): {_verdict(peak <= 1.2 * less)}"
    )


def catalog(bench: Bench) -> None:
    """`dataset add` and `get`, whose bytes pass through the hub. One round of each."""
    hub, bucket = bench.hub, bench.server.bucket()
    hub.xz("storage", "add", "bench", bucket.url, "--endpoint", bench.server.endpoint, "--default")
    for title, count, size in (("5,000 files of 8 KiB", 5000, 8192), ("1 GiB", 1, 1024 * MIB)):
        source = _make_files(bench.folder / "source", count, size)
        ours, peer, prefix = bench.folder / "ours", bench.folder / "peer", f"{bucket.url}/{count}/"
        bench.report(
            f"`dataset add` of {title}",
            _timed(hub.xz, "dataset", "add", "d", source),
            _timed(bench.s5cmd, "cp", f"{source}/", prefix),
        )
        bench.report(
            f"`dataset get` of {title}",
            _timed(hub.xz, "dataset", "get", "d", ours),
            _timed(bench.s5cmd, "cp", f"{prefix}*", f"{peer}/"),
        )
        for folder in (source, ours, peer):
            shutil.rmtree(folder)


def git(bench: Bench) -> None:
    archive = bench.folder / "project.tar"
    with tarfile.open(archive, "w") as tar:
        tar.add(_make_files(bench.folder / "project", 2000, 8192), ".")
    script = ["sh", "-ec", UNPACK_AND_COMMIT, "sh"]

    def seconds(output: str) -> float:
        began, ended = map(float, output.split())
        return ended - began

    with bench.rclone_mount() as (_, point):
        peer = seconds(subprocess.check_output([*script, point / "0", archive], text=True))
    with bench.machine("git") as (bucket, _):
        times = []
        for index in range(bench.rounds):
            words = [*script, f"/work/mount/storage/git/{index}", archive]
            times.append(seconds(bench.hub.xz("machine", "exec", "git", "--", *words).stdout))
            bench.hub.xz("machine", "sync", "git")
            assert len(bucket.objects(f"{index}/")) > 4000
    ours = median(times)
    print(
        f"Unpack 2,000 files and commit them: {ours:.2f} s; {bench.rclone_name} mount "
        f"{peer:.2f} s; {peer / ours:.1f}x faster; "
        f"target 10x or more: {_verdict(peer >= 10 * ours)}"
    )


def delay(bench: Bench) -> None:
    def measure(bucket: Any, folder: Path) -> float:
        times = []
        for name in map(str, range(bench.rounds)):
            (folder / name).write_bytes(os.urandom(8192))
            times.append(_timed(wait_for, lambda key=name: bucket.get(key), 60, name, 0.01))
        return median(times)

    with bench.rclone_mount() as mounted:
        peer = measure(*mounted)
    with bench.machine("delay") as mounted:
        ours = measure(*mounted)
    print(
        f"From closing a file to seeing it in the bucket: {ours:.2f} s; {bench.rclone_name} mount "
        f"{peer:.2f} s; {ours / peer:.2f}x the time; target 0.33x or less: "
        f"{_verdict(3 * ours <= peer)}"
    )


def rescan(bench: Bench) -> None:
    def sync() -> None:
        status = bench.hub.api.call("POST", "machines/rescan/sync", json={})
        assert not status["pending"] and not status["errors"], status

    times = []
    with bench.machine("rescan") as (bucket, files):
        for name, count in (("first", 5000), ("rest", 45_000)):
            _make_files(bench.folder / name, count, 100).rename(files / name)
            sync()
            times.append(median(_timed(sync) for _ in range(bench.rounds)))
        command = ("sync", f"{files}/", f"{bucket.url}/")
        assert not bench.run("s5cmd", *command), "s5cmd found changes"
        peer = median(_timed(bench.s5cmd, *command) for _ in range(bench.rounds))
    few, ours = times
    print(
        f"No-change sync of 50,000 files: {ours:.2f} s; {bench.s5cmd_name} sync {peer:.2f} s; "
        f"{peer / ours:.1f}x faster; target 3x or more: {_verdict(peer >= 3 * ours)}\n"
        f"The same of 5,000 files: {few:.2f} s; ten times the files cost {ours / few:.1f}x; "
        f"target 12x or less: {_verdict(ours <= 12 * few)}"
    )


def idle(bench: Bench) -> None:
    """An agent with a mount beside one with none, over two periods of its timer."""
    hub, seconds = bench.hub, 100
    with bench.machine("idle") as (_, files):
        _make_files(bench.folder / "idle", 5000, 100).rename(files / "idle")
        hub.xz("machine", "sync", "idle")
        hub.xz("machine", "create", "bare")
        hub.xz("machine", "start", "bare")
        agents = [
            psutil.Process(
                int(hub.xz("machine", "exec", name, "--", "sh", "-c", "echo $PPID").stdout)
            )
            for name in ("idle", "bare")
        ]
        assert all("jupyter_xz.agent" in agent.cmdline() for agent in agents)
        before = [sum(agent.cpu_times()[:2]) for agent in agents]
        time.sleep(seconds)
        whole, bare = (
            (sum(agent.cpu_times()[:2]) - used) / seconds
            for agent, used in zip(agents, before, strict=True)
        )
    print(
        f"An idle mount of 5,000 files, over {seconds} s: {whole - bare:.2%} of a core (its agent "
        f"{whole:.2%}, one with no mount {bare:.2%}); "
        f"target under 1%: {_verdict(whole - bare < 0.01)}"
    )


PARTS = {part.__name__: part for part in (small, large, catalog, git, delay, rescan, idle)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--quick", action="store_true", help="one round, in place of three")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its hub is stopped too
    for name in arguments.parts or PARTS:
        with ExitStack() as stack:
            PARTS[name](Bench(stack, 1 if arguments.quick else 3))
            sys.stdout.flush()


if __name__ == "__main__":
    main()
