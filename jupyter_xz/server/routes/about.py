"""The hub itself."""

import os
from dataclasses import dataclass
from typing import Any

from jupyter_xz import __version__
from jupyter_xz.hub.core import Hub
from jupyter_xz.hub.doctor import Check, checks
from jupyter_xz.runtimes.base import WORK
from jupyter_xz.server.routing import Caller, Router
from jupyter_xz.server.rules import ADMIN, ANYONE
from jupyter_xz.specs.users import UserSpec

router = Router()


@dataclass
class Info:
    version: str
    pid: int
    machine: str | None  # the machine that asks
    work: str  # what `/work` is called there
    team: bool  # whether it serves many users
    user: UserSpec  # who asks, with what they may do from where they ask


@router.get("/info", ANYONE)
def info(hub: Hub, caller: Caller) -> Info:
    """Say which hub this is, and who asks."""
    work = hub.machines.work_root(caller.machine) if caller.machine else WORK
    user = hub.users.show(hub.user.name)
    user.admin, user.urgent = hub.user.admin, hub.user.urgent
    return Info(__version__, os.getpid(), caller.machine, work, hub.team, user)


@router.get("/doctor", ADMIN)
def doctor(hub: Hub) -> list[Check]:
    """Say what works on the hub's computer, and why not."""
    return checks(hub.root)  # groups name things as the hub's owner does


@router.get("/openapi.json", ANYONE)
def openapi() -> dict[str, Any]:
    """Describe this API."""
    from jupyter_xz.server.openapi import document

    return document()


@router.post("/shutdown", ADMIN)
def shutdown(hub: Hub) -> None:
    """Stop the hub. Machines and tasks run on, and the next hub adopts them."""
    hub.shut_down()
