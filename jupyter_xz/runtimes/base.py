"""What every runtime does."""

import json
from abc import ABC, abstractmethod
from dataclasses import asdict
from pathlib import Path

from jupyter_xz.specs.nodes import PLAN_FILE, NodePlan
from jupyter_xz.specs.paths import write_private

WORK = "/work"


class Runtime(ABC):
    """A node is known by its plan's `id` and `folder` alone, so that a later hub can adopt it."""

    def work_root(self, state: Path) -> str:
        """What `/work` is called in the nodes of the machine or task that keeps `state`."""
        return WORK

    @abstractmethod
    def start(self, plan: NodePlan) -> None:
        """Start the agent, detached, and return without waiting for it."""

    @abstractmethod
    def alive(self, node_id: str, folder: Path) -> bool:
        """Whether the agent exists. False for a node that never started."""

    @abstractmethod
    def stop(self, node_id: str, folder: Path) -> None:
        """Kill all that is left of the node. It may be repeated, and the node may be gone."""


def write_plan(plan: NodePlan) -> Path:
    """Leave the plan for the agent, which removes it once read."""
    path = Path(plan.folder, PLAN_FILE)
    write_private(path, json.dumps(asdict(plan)).encode())
    return path
