"""Sizes, durations and times as users type them."""

import re
import time
from datetime import datetime, timezone

from jupyter_xz.specs.errors import BadInput

_NUMBER = r"(\d{1,18}(?:\.\d{1,9})?)\s*"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGEST = 100 * 365 * _SECONDS["d"]


def parse_size(text: str, field: str | None = None) -> int:
    """Bytes in `50GiB`, `512Mi` (powers of 1024) or `100G`, `100GB` (powers of 1000)."""
    match = re.fullmatch(_NUMBER + r"(?:([kmgtp])(i?))?b?", text.strip().lower())
    if not match:
        raise BadInput(f"{text!r} is not a size. Write it like 50GiB, 100G or 512Mi.", field=field)
    number, prefix, binary = match.groups()
    power = "kmgtp".index(prefix) + 1 if prefix else 0
    return int(float(number) * (1024 if binary else 1000) ** power)


def parse_duration(text: str, field: str | None = None) -> float:
    """Seconds in `90s`, `15m`, `4h`, `5d` or `1h30m`. A bare number is seconds."""
    typed = text.strip().lower()
    if re.fullmatch(_NUMBER, typed):
        typed += "s"
    part = _NUMBER + r"(ms|s|m|h|d)\s*"
    if not re.fullmatch(f"(?:{part})+", typed):
        raise BadInput(
            f"{text!r} is not a duration. Write it like 90s, 15m, 4h or 5d.", field=field
        )
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, typed))
    if seconds > _LONGEST:
        raise BadInput(f"{text!r} is too long. The limit is 100 years.", field=field)
    return seconds


def parse_time(text: str, field: str | None = None) -> float:
    """The Unix time of an ISO 8601 date or time, local unless it has a zone, or of `4h` ago."""
    typed = text.strip().upper()
    try:
        if "-" not in typed:
            return time.time() - parse_duration(text)
        moment = datetime.fromisoformat(typed.replace("Z", "+00:00"))
        return moment.astimezone(timezone.utc).timestamp()
    except (BadInput, ValueError, OverflowError):
        raise BadInput(
            f"{text[:100]!r} is not a time. Write it like 2026-03-14, 2026-03-14T09:30 or 4h.",
            field=field,
        ) from None


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if size < 1024 or unit == "TiB":
            break
        size /= 1024
    return f"{size:.1f}".removesuffix(".0") + f" {unit}"
