"""Where work runs: flavors and queues."""

from dataclasses import dataclass, field

from jupyter_xz.specs.base import Spec
from jupyter_xz.specs.errors import BadInput
from jupyter_xz.specs.names import check_name, check_object_name
from jupyter_xz.specs.units import parse_size
from jupyter_xz.specs.users import check_names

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
    kueue: str | None = None  # the LocalQueue that admits its tasks, in place of the hub
    volcano: str | None = None  # or the Volcano queue that does
    users: list[str] = field(default_factory=list)  # who may use it. With neither, everyone may.
    teams: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        check_name(self.name)
        for name in ("users", "teams"):
            check_names(getattr(self, name), name)
            if getattr(self, name) and self.group == LOCAL:
                raise BadInput("Only admins use the hub's own computer.", field=name)
        for name in ("kueue", "volcano"):
            if (value := getattr(self, name)) is not None:
                check_object_name(value, name)
                if self.group == LOCAL:
                    raise BadInput(f"{name} applies to a cluster's queue.", field=name)
        if [self.limit, self.kueue, self.volcano].count(None) < 2:
            raise BadInput("Give only one of limit, kueue and volcano: each decides who runs.")
        if self.limit is not None and self.limit < 1:
            raise BadInput("limit must be at least 1 node. Leave it out for none.", field="limit")


@dataclass(kw_only=True)
class Queue(QueueSpec):
    total: int | None = None  # nodes of its flavor: the limit, or fewer by the namespace's quota
    used: int = 0  # nodes
    waiting: int = 0  # machines and tasks
