"""`jupyter xz audit`."""

from typing import Any

import click

from jupyter_xz.cli.output import json_option, note, report
from jupyter_xz.client.connection import connect


@click.command("audit")
@click.option("--user", metavar="NAME", help="Only what this user did.")
@click.option("--target", metavar="TEXT", help="Only what was done to things with this in them.")
@click.option("--before", type=int, metavar="ID", help="Only entries before this one.")
@click.option("--limit", type=int, default=100, help="How many (100).")
@json_option
def command(as_json: bool, **only: Any) -> None:
    """List who did what, newest first."""
    entries = connect().call("GET", "audit", params=only)
    report(entries, as_json, ("time", "user", "through", "action", "target", "detail"))
    if len(entries) == only["limit"]:
        note(f"There may be more: add --before {entries[-1]['id']}.")
