"""The task manager as its history and its logs grow, and at rest.

pages    a page of tasks with 10,000 stored, beside the same with 1,000
tail     the tail of a log of 1 GiB, beside that of one of 1 MiB
sidebar  in Chromium: the list with 1,000 tasks beside 50, and a log of a million lines beside 1,000
idle     the share of a core that the hub and each agent use while nothing happens
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import repeat
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from tests.support.browser import Lab, chromium, in_lab
from tests.support.history import copy_task, lengthen_log
from tests.support.hub import new_hub
from tests.support.work import agents, await_state, machine

_ROUNDS = 21
_SETTLE_SECONDS = 15
_IDLE_SECONDS = 30
_PAGES: dict[str, dict[str, object]] = {
    "the first page": {},
    "finished": {"which": "finished"},
    "by state and queue": {"state": "succeeded", "queue": "local"},
    "by a name that one task has": {"name": "seed"},
    "by a state that none is in": {"state": "failed"},
    "by a queue that none is in": {"queue": "other"},
}


def _verdict(met: bool) -> str:
    return "met" if met else "missed"


def _compare(title: str, small: Callable[[], object], large: Callable[[], object]) -> None:
    seconds: tuple[list[float], list[float]] = [], []
    for _ in range(_ROUNDS):
        for taken, work in zip(seconds, (small, large), strict=True):
            began = time.perf_counter()
            work()
            taken.append(time.perf_counter() - began)
    few, many = map(median, seconds)
    print(
        f"{title}: {1000 * many:.1f} ms beside {1000 * few:.1f} ms; {many / few:.2f}x the time; "
        f"target 2x or less: {_verdict(many <= 2 * few)}"
    )


def _seeded(stack: ExitStack, folder: Path) -> Any:
    hub = stack.enter_context(new_hub(folder))
    (folder / "code").mkdir()
    hub.xz("train", "--name=seed", "--submit", "--wait", "--shell", "seq 9", cwd=folder / "code")
    return hub


def pages(stack: ExitStack, folder: Path) -> None:
    """The history is copies of the record of one real task."""
    hubs = [_seeded(stack, folder / name) for name in ("few", "many")]
    for hub, count in zip(hubs, (1_000, 10_000), strict=True):
        copy_task(hub, "seed", count - 1)
    for title, query in _PAGES.items():
        calls = [partial(h.api.call, "GET", "tasks", params=query | {"limit": 50}) for h in hubs]
        _compare(f"50 tasks of 10,000 and of 1,000, {title}", *calls)


def tail(stack: ExitStack, folder: Path) -> None:
    calls = []
    for name, mebibytes in (("short", 1), ("long", 1024)):
        hub = _seeded(stack, folder / name)
        # With what is stored beside it, a line takes 1 KiB.
        lengthen_log(hub, repeat("step 1000 loss 0.1234 " * 42, 1024 * mebibytes))
        calls.append(partial(hub.api.call, "GET", "tasks/seed/logs", params={"tail": 100}))
    _compare("The last 100 lines of 1 GiB and of 1 MiB", *calls)


def sidebar(stack: ExitStack, folder: Path) -> None:
    browser, lists, logs = stack.enter_context(chromium()), [], []

    def show_list(lab: Any) -> None:
        lab.show("Machines")
        lab.show("Tasks")
        lab.page.wait_for_function("document.querySelectorAll('.jp-xz-card').length === 50")

    def show_log(lab: Any) -> None:
        for title in ("Overview", "Logs"):
            lab.view.get_by_role("tab", name=title).click()
        lab.page.wait_for_function("document.querySelector('.jp-xz-log-line')")

    for name, tasks, lines in (("few", 50, 1000), ("many", 1000, 10**6)):
        hub = _seeded(stack, folder / name)
        lengthen_log(hub, (f"step {n} loss 0.1234" for n in range(lines)))
        copy_task(hub, "seed", tasks - 1)
        stack.enter_context(in_lab(hub))
        page = stack.enter_context(browser.new_page())
        page.goto(f"{hub.url}lab?token={hub.token}")
        show_list(lab := Lab(page))
        lab.press(lab.card("seed"), "seed")
        lists.append(partial(show_list, lab))
        logs.append(partial(show_log, lab))
    _compare("Showing the sidebar's list, of 1,000 tasks and of 50", *lists)
    _compare("Showing a log, of a million lines and of 1,000", *logs)


def _rest(processes: dict[str, psutil.Process]) -> None:
    time.sleep(_SETTLE_SECONDS)
    before = {name: sum(each.cpu_times()[:2]) for name, each in processes.items()}
    time.sleep(_IDLE_SECONDS)
    for name, each in processes.items():
        share = (sum(each.cpu_times()[:2]) - before[name]) / _IDLE_SECONDS
        print(f"Idle, {name}: {share:.2%} of a core; target under 1%: {_verdict(share < 0.01)}")


def idle(stack: ExitStack, folder: Path) -> None:
    hub = _seeded(stack, folder)
    server = psutil.Process(hub.file.pid)
    _rest({"a hub with nothing running": server})
    stack.enter_context(machine(hub, "idle"))
    hub.xz("train", "--name=idle", "--nodes=2", "--shell", "sleep 600", cwd=folder / "code")
    first, second = await_state(hub, "task", "idle", "running")["instances"]
    _rest(
        {
            "a hub with a machine and a task of two nodes": server,
            "the machine's agent": agents(hub)[0],
            "the task's leading agent": psutil.Process(first["pid"]),
            "its other agent": psutil.Process(second["pid"]),
        }
    )


def main() -> None:
    parts = {part.__name__: part for part in (pages, tail, sidebar, idle)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="by default, all")
    parser.add_argument("--quick", action="store_true", help="as the others take it; no change")
    chosen = parser.parse_args().parts
    if unknown := set(chosen) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    for name in chosen or parts:
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            parts[name](stack, Path(folder))


if __name__ == "__main__":
    main()
