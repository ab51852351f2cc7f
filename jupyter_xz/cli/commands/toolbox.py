"""`jupyter xz toolbox`."""

from pathlib import Path

import click

from jupyter_xz.cli.output import json_option, note, report
from jupyter_xz.cli.toolbox import build as build_toolbox
from jupyter_xz.specs.images import toolbox_folder
from jupyter_xz.specs.paths import xz_home


@click.group()
def command() -> None:
    """The agent and the IDE that are mounted into every container."""


@command.command()
@click.option("--python", type=Path, metavar="DIR", help="A standalone Python, instead of conda's.")
@click.option("--vscode", is_flag=True, help="Add code-server, for machines with --ide vscode.")
@json_option
def build(python: Path | None, vscode: bool, as_json: bool) -> None:
    """Build the toolbox in $XZ_TOOLBOX or $XZ_HOME/toolbox, or bring it up to date."""
    folder = toolbox_folder(xz_home())
    build_toolbox(folder, python, note, vscode=vscode)
    report({"path": str(folder)}, as_json)
