"""`jupyter xz user`."""

from typing import Any

import click

from jupyter_xz.cli.output import json_option, note, report
from jupyter_xz.cli.resources import add_delete, add_reports
from jupyter_xz.client.connection import Connection, connect, segment
from jupyter_xz.specs.errors import BadInput

_team_option = click.option("--team", "teams", multiple=True, help="Repeat it for more.")
_ONCE = "The token is not shown again."


@click.group("user")
def command() -> None:
    """The users of a team's hub, and their tokens."""


@command.command()
@click.argument("name")
@click.option("--admin", is_flag=True, help="May do everything.")
@click.option("--urgent", is_flag=True, help="May submit urgent tasks.")
@_team_option
@json_option
def add(as_json: bool, **body: Any) -> None:
    """Add a user, and print their first token."""
    report(connect().call("POST", "users", json=body), as_json)
    note(_ONCE)


@command.command()
@click.argument("name")
@click.option("--admin/--no-admin", default=None)
@click.option("--urgent/--no-urgent", default=None)
@_team_option
@click.option("--no-teams", is_flag=True, help="Leave every team.")
@json_option
def edit(name: str, no_teams: bool, as_json: bool, **given: Any) -> None:
    """Change a user. --team replaces their teams."""
    body: dict[str, Any] = {"teams": []} if no_teams else {}
    body |= {key: value for key, value in given.items() if value not in (None, ())}
    report(connect().call("PATCH", f"users/{segment(name)}", json=body), as_json)


@command.command()
@click.argument("name", required=False)
@click.option("--note", "text", default="", help="What it is for.")
@json_option
def token(name: str | None, text: str, as_json: bool) -> None:
    """Make another token, for yourself or for NAME."""
    api = connect()
    report(api.call("POST", _tokens(api, name), json={"note": text}), as_json)
    note(_ONCE)


@command.command()
@click.argument("name", required=False)
@json_option
def tokens(name: str | None, as_json: bool) -> None:
    """List your tokens, or those of NAME."""
    api = connect()
    report(api.call("GET", _tokens(api, name)), as_json, ("id", "note", "created_at"))


@command.command()
@click.argument("name")
@click.argument("keys", metavar="[ID...]", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Every token, which locks NAME out.")
@json_option
def revoke(name: str, keys: tuple[str, ...], everything: bool, as_json: bool) -> None:
    """Revoke tokens of the user NAME."""
    if bool(keys) == everything:
        raise BadInput(f"Give --all, or ids from `jupyter xz user tokens {name}`.")
    api = connect()
    path = _tokens(api, name)
    revoked = list(keys) or [found["id"] for found in api.call("GET", path)]
    for key in revoked:
        api.call("DELETE", f"{path}/{segment(key)}")
    report({"revoked": revoked}, as_json)


def _tokens(api: Connection, name: str | None) -> str:
    return f"users/{segment(name or api.call('GET', 'info')['user']['name'])}/tokens"


add_reports(
    command,
    {
        "name": lambda user: user["name"],
        "admin": lambda user: "yes" if user["admin"] else "no",
        "urgent": lambda user: "yes" if user["admin"] or user["urgent"] else "no",
        "teams": lambda user: ",".join(user["teams"]) or None,
    },
)
add_delete(command)
