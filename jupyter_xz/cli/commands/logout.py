"""`jupyter xz logout`."""

import click

from jupyter_xz.cli.output import json_option, note, report
from jupyter_xz.specs.address import LOGIN_FILE
from jupyter_xz.specs.paths import xz_home


@click.command("logout")
@json_option
def command(as_json: bool) -> None:
    """Go back to this computer's own hub. The token stays valid until it is revoked."""
    was = (path := xz_home() / LOGIN_FILE).exists()
    path.unlink(missing_ok=True)
    if as_json:
        report({"was_logged_in": was}, as_json)
    else:
        note("Logged out." if was else "You were not logged in.")
