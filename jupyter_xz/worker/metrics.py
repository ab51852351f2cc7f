"""`xz.log`: numbers from a training script, for the curves and the progress of a run."""

import operator
from collections.abc import Mapping
from typing import Any, SupportsFloat, SupportsIndex

from jupyter_xz.worker.channel import report, reported_step

MAX_VALUES = 1000
MAX_NAME = 200


class _Counter:
    """Numbers the steps of a script that does not: a new one starts when a name comes again."""

    def __init__(self) -> None:
        self.step = 1
        self.names: set[str] = set()

    def count(self, names: set[str]) -> int:
        if names & self.names:
            self.step += 1
            self.names = set()
        self.names |= names
        return self.step


_counter = _Counter()


def log(
    values: Mapping[str, SupportsFloat] | None = None,
    /,
    *,
    step: SupportsIndex | None = None,
    **named: SupportsFloat,
) -> None:
    """Record numbers, as `log(loss=0.3)` or `log({"val/loss": 0.3}, step=10)`.

    `step` defaults to that of the `Resume` loop, and else to a count from 1. Under plain `python`
    or `torchrun` the arguments are checked and nothing is recorded.
    """
    if not isinstance(values, Mapping | None):
        raise TypeError("xz.log needs a name for each number, as in xz.log(loss=0.3).")
    numbers = {
        str(name): _number(name, value) for name, value in {**(values or {}), **named}.items()
    }
    if len(numbers) > MAX_VALUES or any(len(name) > MAX_NAME for name in numbers):
        raise ValueError(
            f"xz.log takes at most {MAX_VALUES:,} numbers at once, "
            f"with names of at most {MAX_NAME} characters."
        )
    at = reported_step() if step is None else operator.index(step)
    counted = at is None
    report(
        "metrics",
        step=_counter.count(set(numbers)) if counted else at,
        counted=counted,
        values=numbers,
    )


def _number(name: str, value: Any) -> float:
    try:
        # float() warns about a tensor that needs a gradient, and item() does not.
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        kind = type(value).__name__
        raise TypeError(f"xz.log takes single numbers, and {name} (a {kind}) is not one.") from None
