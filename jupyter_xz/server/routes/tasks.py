"""Tasks."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from jupyter_xz.hub.core import Hub
from jupyter_xz.server.routing import Caller, Download, Router, Upload
from jupyter_xz.snapshots.archive import pack
from jupyter_xz.specs.runs import Event
from jupyter_xz.specs.tasks import MAX_TAIL, LogPage, MetricsPage, Task, TaskRequest

router = Router()


@dataclass
class Snapshot:
    id: str


@router.post("/snapshots", status=201)
def upload_snapshot(hub: Hub, upload: Upload) -> Snapshot:
    """Upload a folder as an uncompressed or gzipped tar, for one task to use within a day."""
    return Snapshot(hub.snapshots.add(upload.path))


@router.get("/tasks")
def list_tasks(hub: Hub, which: Literal["all", "active", "finished"] = "all") -> list[Task]:
    """List tasks, newest first."""
    return hub.tasks.every(active=None if which == "all" else which == "active")


@router.post("/tasks", status=201)
def create_task(hub: Hub, caller: Caller, body: TaskRequest, dry_run: bool = False) -> Task:
    """Hand off a task. Asked from a machine, it inherits that machine's configuration."""
    body.machine = body.machine or caller.machine
    return hub.tasks.create(body, root=caller.root, dry_run=dry_run)


@router.get("/tasks/{name}")
def show_task(hub: Hub, name: str) -> Task:
    """Show a task."""
    return hub.tasks.show(name)


@router.delete("/tasks/{name}")
def delete_task(hub: Hub, name: str, force: bool = False) -> None:
    """Stop a task and delete it with its logs and output. `force` gives up unsynced writes."""
    hub.tasks.delete(name, force=force)


@router.post("/tasks/{name}/start")
def start_task(hub: Hub, name: str) -> Task:
    """Queue an ended task again, with its output and working folder as it left them."""
    return hub.tasks.start(name)


@router.post("/tasks/{name}/stop")
def stop_task(hub: Hub, name: str) -> Task:
    """Ask a task to stop, and return at once."""
    return hub.tasks.stop(name)


@router.get("/tasks/{name}/logs")
def task_logs(
    hub: Hub,
    name: str,
    cursor: str = "",
    tail: Annotated[int, Field(ge=0, le=MAX_TAIL)] | None = None,
    node: int | None = None,
    rank: int | None = None,
    attempt: int | None = None,
) -> LogPage:
    """Read the lines after `cursor`. With no cursor, read from the start or the last `tail`."""
    return hub.tasks.logs(name, cursor, tail, node=node, rank=rank, attempt=attempt)


@router.get("/tasks/{name}/metrics")
def task_metrics(hub: Hub, name: str, cursor: str = "") -> MetricsPage:
    """Read the values of `xz.log` after `cursor`."""
    return hub.tasks.metrics(name, cursor)


@router.get("/tasks/{name}/events")
def task_events(hub: Hub, name: str) -> list[Event]:
    """List what happened to a task, oldest first."""
    return hub.tasks.events(name)


@router.get("/tasks/{name}/output")
def task_output(hub: Hub, name: str) -> Download:
    """Download a tar of the output folder, with what it wrote to its working folder."""
    return Download(pack(hub.tasks.output(name)), "application/x-tar", f"{name}.tar")
