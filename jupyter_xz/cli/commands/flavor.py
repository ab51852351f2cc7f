"""`jupyter xz flavor`."""

from dataclasses import asdict
from typing import Any

import click

from jupyter_xz.cli.options import resource_fields, resource_options
from jupyter_xz.cli.output import json_option, report
from jupyter_xz.cli.resources import add_delete, add_reports, counts
from jupyter_xz.client.connection import connect
from jupyter_xz.specs.compute import Flavor


@click.group("flavor")
def command() -> None:
    """Name the CPUs, memory and accelerators of one node."""


@command.command()
@click.argument("name")
@resource_options
@json_option
def add(name: str, as_json: bool, **resources: Any) -> None:
    """Add a flavor."""
    body = asdict(Flavor(name=name, **resource_fields(**resources)))
    report(connect().call("POST", "flavors", json=body), as_json)


add_reports(
    command,
    {
        "name": lambda flavor: flavor["name"],
        "cpu": lambda flavor: flavor["cpu"],
        "memory": lambda flavor: flavor["memory"],
        "accelerators": lambda flavor: counts(flavor["accelerators"]),
    },
)
add_delete(command)
