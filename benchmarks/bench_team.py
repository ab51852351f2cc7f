"""200 tasks through one queue of a team's hub while 50 clients poll it, beside the same with none.

It fails if a client gets an error, or a task is lost, runs twice or overfills the queue.
"""

import argparse
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, cycle
from pathlib import Path
from statistics import quantiles
from typing import Any

import httpx

from jupyter_xz.specs.address import API
from tests.support import wait_for
from tests.support.team import new_team

_CLIENTS = 50
_SUBMITTERS = 5
_QUEUE_LIMIT = 4
_PAUSE_SECONDS = 1  # between one client's requests
_POLLED = ("tasks?limit=50", "tasks?which=active", "machines", "queues")  # as the sidebar does


def _poll(member: Any, first: int, done: threading.Event) -> tuple[list[float], list[str]]:
    """How long each request took, and what went wrong."""
    seconds, errors = [], []
    paths = cycle(_POLLED[first % len(_POLLED) :] + _POLLED)
    base = member.url + API
    with httpx.Client(base_url=base, headers=member.headers, timeout=60, trust_env=False) as http:
        done.wait(first / _CLIENTS * _PAUSE_SECONDS)
        while not done.wait(_PAUSE_SECONDS):
            began = time.perf_counter()
            try:
                http.get(next(paths)).raise_for_status()
            except httpx.HTTPError as error:
                errors.append(repr(error))
            seconds.append(time.perf_counter() - began)
    return seconds, errors


def _round(folder: Path, clients: int, tasks: int) -> tuple[float, list[float]]:
    with new_team(folder) as admin, ThreadPoolExecutor(clients + _SUBMITTERS) as pool:
        admin.xz("queue", "add", "shared", f"--limit={_QUEUE_LIMIT}")
        submitters = [admin.add(f"admin{n}", admin=True) for n in range(_SUBMITTERS)]
        members = [admin.add(f"member{n}") for n in range(clients)]
        done, marks = threading.Event(), folder / "marks"
        pollers = [pool.submit(_poll, member, n, done) for n, member in enumerate(members)]

        def submit(first: int) -> None:
            for n in range(first, tasks, _SUBMITTERS):
                script = f"echo +{n} >> {marks}; sleep 0.2; echo -{n} >> {marks}"
                body = {"program": {"kind": "shell", "target": script}, "access": "read"}
                submitters[first].api.call("POST", "tasks", json=body | {"queue": "shared"})

        began = time.perf_counter()
        try:
            list(pool.map(submit, range(_SUBMITTERS)))
            wait_for(
                lambda: not admin.ask("GET", "tasks?which=active&limit=1").json(), 3600, every=1
            )
        finally:
            done.set()
        taken = time.perf_counter() - began
        states = Counter(task["state"] for task in admin.api.call("GET", "tasks"))
        seconds = [one for poller in pollers for one in poller.result()[0]]
        errors = [one for poller in pollers for one in poller.result()[1]]
    noted = marks.read_text().split()
    runs = Counter(Counter(noted)[f"+{n}"] for n in range(tasks))
    fullest = max(accumulate(1 if mark[0] == "+" else -1 for mark in noted))
    print(
        f"{clients} clients: {tasks} tasks in {taken:.0f} s, {dict(states)}; {runs[1]} ran once, "
        f"at most {fullest} at a time; {len(errors)} errors in {len(seconds)} requests"
    )
    if errors or runs[1] != tasks or states["succeeded"] != tasks or fullest > _QUEUE_LIMIT:
        raise SystemExit(f"Failed. {errors[:3]}")
    return taken, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="with 20 tasks")
    tasks = 20 if parser.parse_args().quick else 200
    with tempfile.TemporaryDirectory() as folder:
        alone, _ = _round(Path(folder, "alone"), 0, tasks)
        polled, seconds = _round(Path(folder, "polled"), _CLIENTS, tasks)
    cuts = quantiles(seconds, n=100)
    print(
        f"With the clients, {polled / alone:.2f}x the time. A request took "
        f"{1000 * cuts[49]:.0f} ms at the median, and {1000 * cuts[98]:.0f} ms at the 99th centile."
    )


if __name__ == "__main__":
    main()
