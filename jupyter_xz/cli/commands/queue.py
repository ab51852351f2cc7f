"""`jupyter xz queue`."""

from typing import Any

import click

from jupyter_xz.cli.output import json_option, report
from jupyter_xz.cli.resources import add_delete, add_reports
from jupyter_xz.client.connection import connect
from jupyter_xz.specs.compute import LOCAL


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
@json_option
def add(as_json: bool, **body: Any) -> None:
    """Add a queue."""
    report(connect().call("POST", "queues", json=body), as_json)


add_reports(command, ("name", "group", "flavor", "total", "used", "waiting"))
add_delete(command)
