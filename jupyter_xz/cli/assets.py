"""The commands that every kind of asset has."""

from collections.abc import Callable
from typing import Any, get_args

import click

from jupyter_xz.cli.options import F, options
from jupyter_xz.cli.output import Columns, Row, confirm, json_option, report, yes_option
from jupyter_xz.cli.sharing import share_command
from jupyter_xz.client.connection import connect, segment
from jupyter_xz.specs.assets import Source, split_version
from jupyter_xz.specs.errors import NotFound
from jupyter_xz.specs.units import format_size

_COLUMNS: Columns = {
    "name": lambda asset: asset["ref"] + (" *" if asset["favorite"] else ""),
    "newest": lambda asset: asset["versions"][-1]["version"],
    "size": lambda asset: format_size(asset["versions"][-1]["size_bytes"]),
    "source": lambda asset: asset["versions"][-1]["source"],
    "sealed": lambda asset: "yes" if asset["versions"][-1]["sealed"] else "no",
    "tags": lambda asset: (
        ",".join(filter(None, (asset["type"], asset["use"], *asset["tags"]))) or None
    ),
    "description": lambda asset: asset["description"][:60] or None,
}
_FILE_COLUMNS: Columns = {
    "name": lambda entry: entry["name"] + ("/" if entry["folder"] else ""),
    "size": lambda entry: None if entry["folder"] else format_size(entry["size_bytes"]),
    "modified": lambda entry: entry["modified_at"],
}
reference_argument = click.argument("reference", metavar="NAME[:VERSION]")


def locate(kind: str, reference: str) -> tuple[str, str | None]:
    """The REST path of `NAME[:VERSION]`, and the version."""
    name, version = split_version(reference)
    return f"assets/{kind}/{segment(name)}", version


def description_options(kind: str) -> Callable[[F], F]:
    chosen: list[Any] = [
        click.option("--description", metavar="TEXT"),
        click.option("--tag", "tags", multiple=True, help="Repeat it for more."),
        click.option("--access", type=click.Choice(["private", "read", "write"])),
    ]
    if kind == "dataset":
        chosen.append(click.option("--type", metavar="basic|labelled"))
    if kind == "model":
        chosen.append(click.option("--type", help="Such as vision or language."))
        chosen.append(click.option("--use", help="Such as classification."))
    if kind != "image":
        chosen.append(click.option("--size-limit", metavar="SIZE", help="Of each version."))
    return options(*chosen)


def given(fields: Row) -> Row:
    return {name: value for name, value in fields.items() if value not in (None, ())}


def report_files(path: str, params: Row, as_json: bool) -> None:
    api, entries, cursor = connect(), [], None
    while True:
        page = api.call("GET", path, params=params | {"cursor": cursor})
        entries += page["entries"]
        if not (cursor := page["cursor"]):
            return report(entries, as_json, _FILE_COLUMNS)


def _fetch(kind: str, reference: str) -> Row:
    """The asset, with only the version that `reference` names, if it names one."""
    path, version = locate(kind, reference)
    asset: Row = connect().call("GET", path)
    asset["versions"] = [one for one in asset["versions"] if version in (None, one["version"])]
    if not asset["versions"]:
        raise NotFound(f"The {kind} {asset['name']!r} has no {version}.")
    return asset


def common_commands(kind: str) -> list[click.Command]:
    @click.command("list", help="List them, favourites (*) first.")
    @click.option("--search", default="", metavar="WORDS", help="In names, descriptions and tags.")
    @click.option("--favorite", is_flag=True, help="Only favourites.")
    @click.option("--source", type=click.Choice(get_args(Source), case_sensitive=False))
    @json_option
    def list_(as_json: bool, **filters: Any) -> None:
        report(connect().call("GET", f"assets/{kind}", params=filters), as_json, _COLUMNS)

    @click.command(help="Show one, with its versions.")
    @reference_argument
    @json_option
    def show(reference: str, as_json: bool) -> None:
        report(_fetch(kind, reference), as_json)

    @click.command(help="Change what describes one. An empty value clears a field.")
    @click.argument("name")
    @description_options(kind)
    @json_option
    def edit(name: str, as_json: bool, **fields: Any) -> None:
        report(connect().call("PATCH", locate(kind, name)[0], json=given(fields)), as_json)

    @click.command(help="Mark one as a favourite.")
    @click.argument("name")
    @click.option("--remove", is_flag=True, help="Take the mark off.")
    @json_option
    def favorite(name: str, remove: bool, as_json: bool) -> None:
        asset = connect().call("PATCH", locate(kind, name)[0], json={"favorite": not remove})
        report(
            asset if as_json else {"name": asset["name"], "favorite": asset["favorite"]}, as_json
        )

    @click.command(help="Delete one version, or all of them.")
    @reference_argument
    @yes_option
    @json_option
    def delete(reference: str, yes: bool, as_json: bool) -> None:
        path, version = locate(kind, reference)
        if not yes:
            versions = _fetch(kind, reference)["versions"]
            fate = "stays" if all(one["in_place"] for one in versions) else "is deleted too"
            count = "" if version else f" ({len(versions)} version(s))"
            confirm(f"Delete the {kind} {reference}{count}? Its data {fate}.", yes)
        connect().call("DELETE", path, params={"version": version})
        report({"deleted": reference}, as_json)

    return [list_, show, edit, favorite, share_command(kind, f"assets/{kind}"), delete]
