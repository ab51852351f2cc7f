"""`list`, `show` and `delete`, which groups, flavors and queues have in common."""

import click

from jupyter_xz.cli.output import Columns, confirm, json_option, report, yes_option
from jupyter_xz.client.connection import connect, segment


def add_reports(group: click.Group, columns: Columns) -> None:
    kind = group.name

    @group.command("list", help=f"List the {kind}s.")
    @json_option
    def list_(as_json: bool) -> None:
        report(connect().call("GET", f"{kind}s"), as_json, columns)

    @group.command(help=f"Show a {kind}.")
    @click.argument("name")
    @json_option
    def show(name: str, as_json: bool) -> None:
        report(connect().call("GET", f"{kind}s/{segment(name)}"), as_json)


def add_delete(group: click.Group) -> None:
    kind = group.name

    @group.command(help=f"Delete a {kind} that nothing uses.")
    @click.argument("name")
    @yes_option
    @json_option
    def delete(name: str, yes: bool, as_json: bool) -> None:
        api, path = connect(), f"{kind}s/{segment(name)}"
        api.call("GET", path)
        confirm(f"Delete the {kind} {name}?", yes)
        api.call("DELETE", path)
        report({"deleted": name}, as_json)


def counts(accelerators: dict[str, int]) -> str | None:
    return ", ".join(f"{name}={count}" for name, count in accelerators.items()) or None
