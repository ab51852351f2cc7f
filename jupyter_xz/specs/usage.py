"""What the nodes of a task use of their computers."""

from dataclasses import dataclass, field
from typing import Literal

Unit = Literal["cores", "bytes", "bytes/s", "%"]
UNITS: dict[str, Unit] = {
    "cpu": "cores",
    **dict.fromkeys(("memory", "accelerator_memory"), "bytes"),
    **dict.fromkeys(
        (
            *("network_in", "network_out", "disk_read", "disk_write"),
            *("infiniband_in", "infiniband_out", "roce_in", "roce_out"),
            *("pcie_in", "pcie_out", "nvlink_in", "nvlink_out"),
        ),
        "bytes/s",
    ),
    **dict.fromkeys(
        (
            *("accelerator", "graphics_engine", "sm_activity", "sm_occupancy"),
            *("tensor", "dram", "fp16", "fp32", "fp64"),
        ),
        "%",
    ),
}


@dataclass(kw_only=True)
class Series:
    node: int
    metric: str
    device: str = ""  # an accelerator or an adapter
    unit: Unit
    times: list[float] = field(default_factory=list)  # Unix times
    values: list[float] = field(default_factory=list)


@dataclass(kw_only=True)
class Usage:
    """A metric that was not available has no series."""

    since: str
    until: str
    series: list[Series]
    warnings: list[str] = field(default_factory=list)
