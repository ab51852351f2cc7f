"""`jupyter xz queue`."""

from typing import Any

import click

from jupyter_xz.cli.options import options
from jupyter_xz.cli.output import json_option, report
from jupyter_xz.cli.resources import add_delete, add_reports
from jupyter_xz.client.connection import connect, segment
from jupyter_xz.specs.compute import LOCAL

_CLEARED: dict[str, Any] = {"flavor": None, "limit": None, "users": [], "teams": []}
_audience = options(
    click.option("--user", "users", multiple=True, metavar="NAME", help="Keep it for this user."),
    click.option("--team", "teams", multiple=True, metavar="NAME", help="Or for this team."),
)


@click.group("queue")
def command() -> None:
    """Limit how many nodes run at once."""


@command.command()
@click.argument("name")
@click.option("--group", default=LOCAL, metavar="NAME", help="The computers that it runs on.")
@click.option("--flavor", metavar="NAME", help="For work that names none.")
@click.option("--limit", type=int, metavar="NODES", help="The most nodes at once.")
@click.option("--kueue", metavar="QUEUE", help="Let this LocalQueue of Kueue admit its work.")
@click.option("--volcano", metavar="QUEUE", help="Let this queue of Volcano admit its work.")
@_audience
@json_option
def add(as_json: bool, **body: Any) -> None:
    """Add a queue."""
    report(connect().call("POST", "queues", json=body), as_json)


@command.command()
@click.argument("name")
@click.option("--flavor", metavar="NAME", help="For work that names none.")
@click.option("--limit", type=int, metavar="NODES", help="The most nodes at once.")
@_audience
@click.option("--clear", multiple=True, type=click.Choice(_CLEARED), help="Empty a setting first.")
@json_option
def edit(name: str, clear: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """Change a queue. --user and --team each replace a list. With both empty, it is everyone's."""
    body = {key: _CLEARED[key] for key in clear}
    body |= {key: value for key, value in given.items() if value not in (None, ())}
    report(connect().call("PATCH", f"queues/{segment(name)}", json=body), as_json)


add_reports(command, ("name", "group", "flavor", "total", "used", "waiting"))
add_delete(command)
