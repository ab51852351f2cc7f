"""`jupyter xz serve`."""

import os

import click

from jupyter_xz.client.discovery import HEADLESS, running_hub
from jupyter_xz.specs.address import TEAM_FILE, hub_url
from jupyter_xz.specs.errors import Conflict
from jupyter_xz.specs.paths import xz_home


@click.command("serve", context_settings={"ignore_unknown_options": True})
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="By default, any free one.")
@click.option("--team", is_flag=True, help="Serve many users, from now on.")
@click.option("--url", help="Where browsers reach it, if not where it listens.")
@click.argument("settings", nargs=-1, type=click.UNPROCESSED, metavar="[--XzApp.NAME=VALUE...]")
def command(port: int, team: bool, url: str | None, settings: tuple[str, ...]) -> None:
    """Run the hub in the foreground, with no JupyterLab. $XZ_TOKEN sets its token."""
    if hub := running_hub():
        raise Conflict(f"A hub is running already at {hub.url}. `jupyter xz shutdown` stops it.")
    if url:
        settings = (f"--XzApp.url={hub_url(url)}", *settings)
    if team:
        xz_home().mkdir(mode=0o700, parents=True, exist_ok=True)
        (xz_home() / TEAM_FILE).touch()
    os.execv(HEADLESS[0], [*HEADLESS, f"--port={port}", "--port-retries=0", *settings])
