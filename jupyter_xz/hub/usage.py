"""A task's resource curves: its nodes' own samples, and DCGM's metrics from Prometheus."""

import json
import socket
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jupyter_xz.hub import prometheus
from jupyter_xz.hub.records import Node, Record
from jupyter_xz.specs.base import iso
from jupyter_xz.specs.errors import BadInput, Unavailable
from jupyter_xz.specs.usage import UNITS, Series, Usage
from jupyter_xz.storage import samples

if TYPE_CHECKING:
    from jupyter_xz.hub.core import Hub

MOST_POINTS = 500
_WHERE = "where.json"


@dataclass(kw_only=True)
class _Where:
    """Outlives the node's entry in its task's record."""

    format: int = 1
    slot: int
    pod: str
    gpus: list[str]


def note_node(folder: Path, node: Node, gpus: list[str] | None) -> None:
    where = _Where(slot=node.slot, pod=node.pod, gpus=gpus or [])
    (folder / _WHERE).write_text(json.dumps(asdict(where)))


def usage(
    hub: "Hub",
    record: Record[Any],
    since: float | None,
    until: float | None,
    last: float,
    node: int | None,
) -> Usage:
    """By default up to now or the task's end, and from `last` seconds before that."""
    ended = None if record.active else record.status.finished_at
    until = (ended or time.time()) if until is None else until
    since = until - last if since is None else since
    if since >= until:
        raise BadInput(f"The range must begin before {iso(until)}, its end.", field="since")
    found: dict[tuple[int, str], Series] = {}
    group, warnings = hub.compute.group_of(record.spec), list[str]()
    server = group.prometheus if group else hub.prometheus
    width = max(1, (until - max(since, record.created_at)) / MOST_POINTS)
    for folder, where in _nodes(record):
        if node not in (None, where.slot):
            continue
        taken = [each for each in samples.read(folder) if since <= each.time <= until]
        points = [(s.time, *pair) for s in samples.thin(taken, width) for pair in s.values.items()]
        if server and taken and not warnings:
            selectors = (
                prometheus.of_pod(str(group.namespace), where.pod)
                if group
                else prometheus.of_gpus(socket.gethostname(), where.gpus)
            )
            try:  # only while the node lived, since its GPUs were others' before and after
                points += prometheus.read(server, selectors, taken[0].time, taken[-1].time, width)
            except Unavailable as error:
                warnings.append(error.message)
        for at, name, value in points:
            metric, _, device = name.partition(":")
            new = Series(node=where.slot, metric=metric, device=device, unit=UNITS[metric])
            series = found.setdefault((where.slot, name), new)
            series.times.append(at)
            series.values.append(value)
    order = list(UNITS)
    listed = sorted(found.values(), key=lambda s: (order.index(s.metric), s.node, s.device))
    return Usage(since=iso(since), until=iso(until), series=listed, warnings=warnings)


def _nodes(record: Record[Any]) -> Iterator[tuple[Path, _Where]]:
    for path in sorted(record.folder.glob(f"nodes/*/{_WHERE}")):
        if text := path.read_text():  # or else it is being written
            yield path.parent, _Where(**json.loads(text))
