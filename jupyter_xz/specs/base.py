"""What every spec has in common."""

from datetime import datetime, timezone
from typing import Any, ClassVar


class Spec:
    """Base of the dataclasses that users write. The hub's validator reads this configuration."""

    __pydantic_config__: ClassVar[dict[str, Any]] = {
        "extra": "forbid",
        "coerce_numbers_to_str": True,
    }


def iso(seconds: float) -> str:
    """A Unix time as JSON shows it: ISO 8601 with a zone."""
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="milliseconds")
