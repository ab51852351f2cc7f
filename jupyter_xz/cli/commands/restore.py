"""`jupyter xz restore`."""

import time
from typing import BinaryIO

import click

from jupyter_xz.cli.output import json_option, note, report
from jupyter_xz.client.connection import connect
from jupyter_xz.client.discovery import running_hub
from jupyter_xz.specs.address import named_address


@click.command("restore")
@click.argument("file", type=click.File("rb"))
@json_option
def command(file: BinaryIO, as_json: bool) -> None:
    """Put a backup into an empty hub. That hub ends, and has the state when it next starts."""
    api = connect()
    api.call("GET", "info")
    local = None if named_address() else running_hub()
    api.call("PUT", "backup", content=file)
    while local and running_hub() == local:
        time.sleep(0.05)
    if as_json:
        report({"restored": file.name}, as_json)
    else:
        note("The hub has the backup, and has stopped. It has that state when it next starts.")
