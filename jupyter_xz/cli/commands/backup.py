"""`jupyter xz backup`."""

import os
import tempfile
from pathlib import Path

import click

from jupyter_xz.cli.output import json_option, note, report
from jupyter_xz.client.connection import connect
from jupyter_xz.specs.errors import BadInput
from jupyter_xz.specs.units import format_size


@click.command("backup")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@json_option
def command(file: Path, as_json: bool) -> None:
    """Write the hub's state to FILE, a tar. It holds every key and secret, so keep it private."""
    if not file.parent.is_dir():
        raise BadInput(f"There is no folder {file.parent}.")
    # An earlier backup of that name stays until this one is whole.
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".xz-backup-") as folder:
        (draft := Path(folder, "tar")).touch(0o600)
        with connect().stream("GET", "backup") as chunks, draft.open("wb") as output:
            output.writelines(chunks)
            output.flush()
            os.fsync(output.fileno())
        size = draft.replace(file).stat().st_size
    if as_json:
        report({"file": str(file), "size_bytes": size}, as_json)
    else:
        note(f"Wrote {format_size(size)} to {file}.")
