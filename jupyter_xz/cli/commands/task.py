"""`jupyter xz task`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from jupyter_xz.cli.output import (
    Row,
    confirm,
    force_option,
    json_option,
    no_wait_option,
    note,
    report,
    yes_option,
)
from jupyter_xz.cli.waiting import await_state
from jupyter_xz.client.connection import connect, segment
from jupyter_xz.client.task import Task, failure
from jupyter_xz.specs.tasks import FINISHED, MAX_TAIL
from jupyter_xz.specs.units import parse_duration

name_argument = click.argument("name")


@click.group("task")
def command() -> None:
    """Follow and manage handed-off training."""


@command.command("list")
@click.option("--active", "which", flag_value="active", help="Only those that have not ended.")
@click.option("--finished", "which", flag_value="finished", help="Only those that have.")
@json_option
def list_(which: str | None, as_json: bool) -> None:
    """List tasks, newest first."""
    columns = {
        "name": lambda task: task["name"],
        "state": lambda task: task["state"],
        "nodes": lambda task: task["spec"]["nodes"],
        "attempt": lambda task: task["attempt"],
        "step": lambda task: task["step"],
        "reason": lambda task: task["reason"][:100],
    }
    report(connect().call("GET", "tasks", params={"which": which or None}), as_json, columns)


@command.command()
@name_argument
@json_option
def show(name: str, as_json: bool) -> None:
    """Show a task's state, nodes, goodput and configuration."""
    report(Task(name).show(), as_json)


@command.command()
@name_argument
@click.option("--follow", "-f", is_flag=True, help="Keep printing until the task ends.")
@click.option("--node", type=int, help="Only this node's.")
@click.option("--rank", type=int, help="Only this rank's.")
@click.option("--attempt", type=int, help="Only this attempt's.")
@click.option(
    "--tail", type=click.IntRange(0, MAX_TAIL), help="Begin this many lines from the end."
)
@json_option
def logs(name: str, follow: bool, as_json: bool, **only: int | None) -> None:
    """Print the output of every node and attempt."""
    lines = Task(name)._lines(follow=follow, **only)
    if as_json:
        report(list(lines), as_json)
    else:
        print_logs(lines, labelled=only["rank"] is None)


@command.command()
@name_argument
@json_option
def events(name: str, as_json: bool) -> None:
    """List what happened to a task."""
    report(Task(name).events(), as_json, ("time", "type", "node", "message"))


@command.command()
@name_argument
@json_option
def metrics(name: str, as_json: bool) -> None:
    """List the values that the script gave to xz.log."""
    task, points = Task(name), []
    page: Row = {"cursor": "", "more": True}
    while page["more"]:
        page = task._read_metrics(page["cursor"])
        points += page["points"]
    columns = {
        "attempt": lambda point: point["attempt"],
        "rank": lambda point: point["rank"],
        "step": lambda point: point["step"],
        "values": lambda point: " ".join(f"{k}={v}" for k, v in point["values"].items()),
    }
    report(points, as_json, columns)


@command.command()
@name_argument
@click.option("--timeout", metavar="DURATION", help="Give up after this long. The task runs on.")
@json_option
def wait(name: str, timeout: str | None, as_json: bool) -> None:
    """Wait for a task to end. The exit status is 0 only if it succeeded."""
    finish(Task(name)._await_end(parse_duration(timeout) if timeout else None), as_json)


@command.command()
@name_argument
@no_wait_option
@json_option
def stop(name: str, no_wait: bool, as_json: bool) -> None:
    """Stop a task. Every rank gets SIGTERM and its grace to save."""
    _conclude(_ask(name, "stop", () if no_wait else FINISHED), as_json)


@command.command()
@name_argument
@no_wait_option
@json_option
def start(name: str, no_wait: bool, as_json: bool) -> None:
    """Start an ended task again, with its output as it left it."""
    task = _ask(name, "start", () if no_wait else ("running", *FINISHED))
    _conclude(task, as_json)
    if task["state"] == "failed":
        raise failure(task)


@command.command()
@name_argument
@click.argument("destination", metavar="DEST", type=Path)
@click.option("--overwrite", is_flag=True, help="Replace files in DEST that differ.")
@json_option
def output(name: str, destination: Path, overwrite: bool, as_json: bool) -> None:
    """Copy a task's output to DEST. What it wrote to its working folder goes in DEST/workdir."""
    folder = Task(name).output(destination, overwrite=overwrite)
    report({"path": str(folder.resolve())}, as_json)


@command.command()
@name_argument
@yes_option
@force_option
@json_option
def delete(name: str, yes: bool, force: bool, as_json: bool) -> None:
    """Stop a task and delete it, with its logs and output."""
    task = Task(name).show()
    confirm(f"Delete the task {name}, with its logs and output?", yes)
    connect().call("DELETE", f"tasks/{segment(name)}", params={"force": force})
    report({"deleted": task["name"]}, as_json)


def print_logs(lines: Iterable[Row], *, labelled: bool = True, err: bool = False) -> None:
    attempt = None
    for line in lines:
        if attempt is not None and line["attempt"] != attempt:
            note(f"--- attempt {line['attempt']} ---")
        attempt = line["attempt"]
        label = f"node {line['node']}" if line["rank"] is None else f"rank {line['rank']}"
        click.echo(f"[{label}] " * labelled + line["text"], err=err)


def finish(task: Row, as_json: bool) -> None:
    """Report an ended task, and fail unless it succeeded."""
    if as_json or task["state"] == "succeeded":
        _conclude(task, as_json)
    if task["state"] != "succeeded":
        raise failure(task)


def _ask(name: str, action: str, until: tuple[str, ...]) -> Any:
    api, path = connect(), f"tasks/{segment(name)}"
    return await_state(api, path, api.call("POST", f"{path}/{action}"), until)


def _conclude(task: Row, as_json: bool) -> None:
    for warning in task["warnings"]:
        note(f"Warning: {warning}")
    if as_json:
        report(task, as_json)
    else:
        click.echo(f"{task['name']}: {task['state']}")
