"""`jupyter xz shutdown`."""

import os

import click
from filelock import FileLock, Timeout

from jupyter_xz.cli.output import confirm, json_option, note, report, yes_option
from jupyter_xz.client.connection import connect
from jupyter_xz.client.discovery import running_hub
from jupyter_xz.specs.address import named_address
from jupyter_xz.specs.paths import xz_home


@click.command("shutdown")
@yes_option
@json_option
def command(yes: bool, as_json: bool) -> None:
    """Stop the hub. Machines and tasks run on, and the next hub adopts them."""
    named = named_address()
    if named and not os.environ.get("XZ_URL"):
        confirm(f"You are logged in to {named.url}. Stop that hub, for all its users?", yes)
    local = None if named else running_hub()
    running = bool(named or local)
    if running:
        connect().call("POST", "shutdown")
    while local and not _released() and running_hub() in (None, local):
        pass
    if as_json:
        report({"was_running": running}, as_json)
    else:
        note("The hub has stopped." if running else "No hub is running.")


def _released() -> bool:
    try:
        with FileLock(xz_home() / "hub.lock", timeout=1):
            return True
    except Timeout:
        return False
