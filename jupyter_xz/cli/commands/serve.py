"""`jupyter xz serve`."""

import os

import click

from jupyter_xz.client.discovery import HEADLESS, running_hub
from jupyter_xz.specs.errors import Conflict


@click.command("serve", context_settings={"ignore_unknown_options": True})
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="By default, any free one.")
@click.argument("settings", nargs=-1, type=click.UNPROCESSED, metavar="[--XzApp.NAME=VALUE...]")
def command(port: int, settings: tuple[str, ...]) -> None:
    """Run the hub in the foreground, with no JupyterLab. $XZ_TOKEN sets its token."""
    if hub := running_hub():
        raise Conflict(f"A hub is running already at {hub.url}. `jupyter xz shutdown` stops it.")
    os.execv(HEADLESS[0], [*HEADLESS, f"--port={port}", "--port-retries=0", *settings])
