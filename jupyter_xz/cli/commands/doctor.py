"""`jupyter xz doctor`."""

import click

from jupyter_xz.cli.output import json_option, report
from jupyter_xz.client.connection import connect


@click.command("doctor")
@json_option
def command(as_json: bool) -> None:
    """Say what works here, and why not."""
    columns = {
        "check": lambda check: check["name"],
        "works": lambda check: "yes" if check["ok"] else "no",
        "detail": lambda check: check["detail"],
    }
    report(connect().call("GET", "doctor"), as_json, columns)
