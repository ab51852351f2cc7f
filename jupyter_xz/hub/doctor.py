"""What works on this computer and in each group, and why not."""

import shutil
from dataclasses import dataclass
from importlib import metadata
from typing import TYPE_CHECKING

from jupyter_xz.hub.cluster import doctor
from jupyter_xz.specs.units import format_size

if TYPE_CHECKING:
    from jupyter_xz.hub.core import Hub

_LOW_DISK = 2**30


@dataclass
class Check:
    name: str
    ok: bool
    detail: str


def checks(hub: "Hub") -> list[Check]:
    free, gpus = shutil.disk_usage(hub.home).free, len(hub.compute.gpus)
    problem, engine = hub.process.sandbox_problem, hub.container.problem()
    stand_in = f"Its folders are under $XZ_WORK instead, because of this: {problem}."
    return [
        Check("state", free > _LOW_DISK, f"{hub.home}, with {format_size(free)} free."),
        Check("private /work", not problem, stand_in if problem else "In a mount namespace."),
        _torch(),
        Check("containers", not engine, engine or "Images can run under the container engine."),
        Check("GPUs", gpus > 0, f"{gpus} found." if gpus else "None found. Training uses the CPU."),
        *(
            Check(*found)
            for group in hub.groups.specs()
            for found in doctor.checks(hub, group.name)
        ),
    ]


def _torch() -> Check:
    try:
        return Check("torch", True, f"Version {metadata.version('torch')}.")
    except metadata.PackageNotFoundError:
        return Check("torch", False, "Not in the hub's Python. Run `pip install torch`.")
