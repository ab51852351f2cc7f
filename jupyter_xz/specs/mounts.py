"""What a machine or task has mounted, and how its sync stands."""

from dataclasses import dataclass, field


@dataclass(kw_only=True)
class Mount:
    kind: str
    name: str
    version: str | None
    path: str
    read_only: bool


@dataclass(kw_only=True)
class MountPlan:
    """What an agent needs to keep one mount in step with its source."""

    mount: Mount
    folder: str  # where the agent sees it, writable


@dataclass(kw_only=True)
class SyncStatus:
    pending: int = 0
    conflicts: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
