"""Who goes next in a queue, and who gives way to an urgent task."""

from collections.abc import Callable
from typing import Any, get_args

from jupyter_xz.hub.records import Record
from jupyter_xz.specs.tasks import Priority

Work = Record[Any]


def waits(record: Work) -> bool:
    return record.status.state in ("queued", "starting") and not record.status.nodes


def turn(record: Work) -> tuple[int, float]:
    """The lowest goes first."""
    return -get_args(Priority).index(_priority(record)), record.status.asked_at


def is_urgent(record: Work) -> bool:
    return _priority(record) == "urgent"


def places(work: list[Work]) -> dict[str, int]:
    """By id, the place of each that waits among those that wait in its queue."""
    found: dict[str, int] = {}
    lengths: dict[str, int] = {}
    for record in sorted(filter(waits, work), key=turn):
        found[record.id] = lengths[record.spec.queue] = lengths.get(record.spec.queue, 0) + 1
    return found


def victims(work: list[Work], needs: list[tuple[int, Callable[[Work], int]]]) -> list[Work]:
    """The tasks whose end frees what is lacking, or none if none could.

    Each need is an amount, and how much of that a task holds. The lowest and newest go first.
    """

    def enough(freed: list[Work]) -> bool:
        return all(sum(map(held, freed)) >= amount for amount, held in needs)

    leaving = [each for each in work if each.status.state == "stopping"]
    running = [each for each in work if each.status.nodes and each.status.state != "stopping"]
    chosen = sorted((t for t in running if t.kind == "task" and not is_urgent(t)), key=turn)
    if not enough(leaving + chosen):
        return []
    for spared in list(chosen):  # the highest and oldest are the first to be spared
        if enough(leaving + (rest := [task for task in chosen if task is not spared])):
            chosen = rest
    return chosen


def _priority(record: Work) -> str:
    return getattr(record.spec, "priority", "normal")
