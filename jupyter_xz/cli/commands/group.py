"""`jupyter xz group`."""

import click

from jupyter_xz.cli.resources import add_reports, counts
from jupyter_xz.specs.units import format_size


@click.group("group")
def command() -> None:
    """See the computers that work runs on."""


add_reports(
    command,
    {
        "name": lambda group: group["name"],
        "cpu": lambda group: group["cpu"],
        "memory": lambda group: format_size(group["memory_bytes"]),
        "accelerators": lambda group: counts(group["accelerators"]),
        "free": lambda group: counts(group["free_accelerators"]),
    },
)
