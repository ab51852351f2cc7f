"""A node's file of resource samples. The older they get, the more of them are averaged into one."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from jupyter_xz.specs.nodes import FORMAT, USAGE_FILE

MOST_SAMPLES = 2000
_WIDTHS = ((20 * 60, 1), (4 * 3600, 30), (86400, 300))  # up to each age, seconds to a sample
_OLDEST = 400  # samples for all that came before


@dataclass
class Sample:
    time: float
    values: dict[str, float]  # by METRIC or METRIC:DEVICE
    count: int = 1  # of the measurements that it is the mean of


def read(folder: Path) -> list[Sample]:
    samples = []
    with suppress(FileNotFoundError), (folder / USAGE_FILE).open("rb") as lines:
        for line in lines:
            with suppress(ValueError, TypeError):  # the format's line, or one that was cut short
                samples.append(Sample(**json.loads(line)))
    return samples


def thin(samples: Iterable[Sample], width: float) -> list[Sample]:
    """One for each `width` seconds that has any."""
    groups = defaultdict(list)
    for sample in samples:
        groups[sample.time // width].append(sample)
    return [_mean(group) for group in groups.values()]


def _mean(group: list[Sample]) -> Sample:
    def mean(pairs: list[tuple[float, int]]) -> float:
        return round(sum(value * n for value, n in pairs) / sum(n for _, n in pairs), 3)

    values = defaultdict(list)
    for sample in group:
        for name, value in sample.values.items():
            values[name].append((value, sample.count))
    return Sample(
        mean([(sample.time, sample.count) for sample in group]),
        {name: mean(pairs) for name, pairs in values.items()},
        sum(sample.count for sample in group),
    )


class SampleFile:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._path = folder / USAGE_FILE
        samples = read(folder)
        self._count = len(samples)
        self.last = samples[-1].time if samples else 0

    def add(self, sample: Sample) -> None:
        with self._path.open("a") as file:
            file.write(_lines([sample], first=not file.tell()))
        self._count, self.last = self._count + 1, sample.time
        if self._count > MOST_SAMPLES:
            self._compact()

    def _compact(self) -> None:
        left, kept = read(self._folder), list[Sample]()
        for age, width in _WIDTHS:
            kept[:0] = thin((s for s in left if s.time > self.last - age), width)
            left = [s for s in left if s.time <= self.last - age]
        if left:  # a power of two, so that what was averaged before stays together
            span = max(1, (left[-1].time - left[0].time) / _OLDEST / width)
            kept[:0] = thin(left, width * 2 ** math.ceil(math.log2(span)))
        draft = self._path.with_suffix(".new")
        draft.write_text(_lines(kept, first=True))
        draft.replace(self._path)
        self._count = len(kept)


def _lines(samples: list[Sample], *, first: bool) -> str:
    entries: list[object] = [{"format": FORMAT}] if first else []
    return "".join(json.dumps(entry) + "\n" for entry in entries + list(map(vars, samples)))
