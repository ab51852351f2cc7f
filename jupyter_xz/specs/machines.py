"""Dev machines."""

from dataclasses import dataclass, field
from typing import Any, Literal

from jupyter_xz.specs.errors import BadInput
from jupyter_xz.specs.mounts import Mount, SyncStatus
from jupyter_xz.specs.names import check_name
from jupyter_xz.specs.units import parse_duration, parse_size
from jupyter_xz.specs.users import Owned
from jupyter_xz.specs.work import WorkSpec

MachineState = Literal["stopped", "starting", "running", "stopping", "failed"]
Ide = Literal["jupyterlab", "vscode"]


@dataclass(kw_only=True)
class MachineSpec(WorkSpec):
    name: str
    ide: Ide = "jupyterlab"
    cache_size: str = "50GiB"
    cache_keep: str = "5d"
    idle_stop: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_name(self.name)
        if not parse_size(self.cache_size, "cache_size"):
            raise BadInput("The cache size must be above 0.", field="cache_size")
        parse_duration(self.cache_keep, "cache_keep")
        if self.idle_stop is not None and not parse_duration(self.idle_stop, "idle_stop"):
            raise BadInput("The idle time must be above 0, or left out.", field="idle_stop")


@dataclass(kw_only=True)
class Cache:
    used_bytes: int
    limit_bytes: int
    expires_at: str | None


@dataclass(kw_only=True)
class Machine(Owned):
    state: MachineState
    reason: str
    url: str | None  # its IDE on the hub's own server, while it runs
    ide_path: str | None  # the same, relative to the base URL of any server with this extension
    ide: str
    image: str
    queue: str
    created_at: str
    spec: MachineSpec
    cache: Cache
    mounts: list[Mount] = field(default_factory=list)
    sync: SyncStatus = field(default_factory=SyncStatus)
    accelerators: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # shown in the status and before a stop
    node: str | None = None  # the cluster node that it runs on
    manifests: list[dict[str, Any]] = field(default_factory=list)  # of a dry run on a cluster


@dataclass(kw_only=True)
class MachineRequest(MachineSpec):
    secret_values: dict[str, str] = field(default_factory=dict, repr=False)
