"""Machines."""

from dataclasses import dataclass
from typing import Any

from jupyter_xz.hub.core import Hub
from jupyter_xz.server.routing import Download, Router
from jupyter_xz.server.rules import ANYONE, OWN, READ, WRITE
from jupyter_xz.specs.base import Spec
from jupyter_xz.specs.errors import BadInput
from jupyter_xz.specs.machines import Machine, MachineRequest

router = Router()


@dataclass(kw_only=True)
class Command(Spec):
    command: list[str]


@router.get("/machines", ANYONE)
def list_machines(hub: Hub) -> list[Machine]:
    """List the machines."""
    return hub.machines.every()


@router.post("/machines", ANYONE, status=201)
def create_machine(hub: Hub, body: MachineRequest, dry_run: bool = False) -> Machine:
    """Create a machine. It begins stopped."""
    return hub.machines.create(body, dry_run=dry_run)


@router.get("/machines/{name}", READ)
def show_machine(hub: Hub, name: str) -> Machine:
    """Show a machine."""
    return hub.machines.show(name)


@router.patch("/machines/{name}", OWN)
def edit_machine(hub: Hub, name: str, body: dict[str, Any], dry_run: bool = False) -> Machine:
    """Replace some fields of a stopped machine's spec."""
    return hub.machines.edit(name, body, dry_run=dry_run)


@router.delete("/machines/{name}", OWN)
def delete_machine(hub: Hub, name: str, force: bool = False) -> None:
    """Stop a machine and delete it with its cache. `force` gives up unsynced writes."""
    hub.machines.delete(name, force=force)


@router.post("/machines/{name}/start", WRITE)
def start_machine(hub: Hub, name: str) -> Machine:
    """Ask a machine to start, and return at once."""
    return hub.machines.start(name)


@router.post("/machines/{name}/stop", WRITE)
def stop_machine(hub: Hub, name: str) -> Machine:
    """Ask a machine to stop, and return at once."""
    return hub.machines.stop(name)


@router.post("/machines/{name}/exec", WRITE)
def exec_in_machine(hub: Hub, name: str, body: Command) -> Download:
    """Run a command. Each JSON line has base64 `stdout` or `stderr`, `exit_code`, or nothing."""
    if not body.command or any("\0" in word for word in body.command):
        raise BadInput("Give a command, with no NUL in it.", field="command")
    frames = hub.machines.agent(name).stream("exec", {"command": body.command})
    return Download(frames, "application/x-ndjson")
