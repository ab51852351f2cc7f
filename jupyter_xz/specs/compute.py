"""Where work runs: groups, flavors and queues."""

from dataclasses import dataclass, field

from jupyter_xz.specs.base import Spec
from jupyter_xz.specs.errors import BadInput
from jupyter_xz.specs.names import check_name
from jupyter_xz.specs.units import parse_size

LOCAL = "local"
GPU = "nvidia.com/gpu"


@dataclass(kw_only=True)
class Resources(Spec):
    """What one node gets. A missing value means no limit."""

    cpu: float | None = None
    memory: str | None = None
    accelerators: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.cpu is not None and not 0 < self.cpu <= 65536:
            raise BadInput("cpu must be above 0 and at most 65536.", field="cpu")
        if self.memory is not None and not parse_size(self.memory, "memory"):
            raise BadInput("memory must be above 0.", field="memory")
        if not all(0 <= count <= 1024 for count in self.accelerators.values()):
            raise BadInput("An accelerator count must be from 0 to 1024.", field="accelerators")


@dataclass(kw_only=True)
class Flavor(Resources):
    name: str

    def __post_init__(self) -> None:
        super().__post_init__()
        check_name(self.name)


@dataclass(kw_only=True)
class QueueSpec(Spec):
    name: str
    group: str = LOCAL
    flavor: str | None = None  # for work that names none
    limit: int | None = None  # nodes at once

    def __post_init__(self) -> None:
        check_name(self.name)
        if self.limit is not None and self.limit < 1:
            raise BadInput("limit must be at least 1 node. Leave it out for none.", field="limit")


@dataclass(kw_only=True)
class Queue(QueueSpec):
    used: int = 0  # nodes
    waiting: int = 0  # machines and tasks


@dataclass(kw_only=True)
class Group:
    name: str
    cpu: int
    memory_bytes: int
    accelerators: dict[str, int]
    free_accelerators: dict[str, int]
