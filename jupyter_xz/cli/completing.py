"""What may come next on a `jupyter xz` line, for shells and for the magics."""

from collections.abc import Sequence
from contextlib import suppress

import click

from jupyter_xz.specs.errors import XzError

_ASSETS = {kind: f"assets/{kind}" for kind in ("dataset", "model", "code", "image")}
_OTHERS = ("machine", "task", "queue", "flavor", "group", "storage", "user")
_ROUTES = _ASSETS | {kind: f"{kind}s" for kind in _OTHERS}
_KINDS = {"--resume": "task", "--output": "model", "--base": "image"}
_NAMES_A_NEW_ONE = ("create", "add", "list")


def complete(command: click.Command, words: Sequence[str], begun: str) -> list[str]:
    """The words that start with `begun` and may follow `words`. With none, a path may."""
    context, path = click.Context(command), [str(command.name)]
    arguments, awaiting = 0, None
    for word in words:
        if awaiting:
            awaiting = None
        elif word.startswith("-"):
            option = _options(command, context).get(word)
            awaiting = option if option and not option.is_flag else None
        elif isinstance(command, click.Group):
            if (found := command.get_command(context, word)) is None:
                return []
            command, path = found, [*path, word]
        else:
            arguments += 1
        if word == "--" or (arguments and path[-1] == "train"):  # the rest is a program's
            return []
    lead = ""
    if not awaiting and begun.startswith("--") and "=" in begun:
        flag, _, begun = begun.partition("=")
        if not (awaiting := _options(command, context).get(flag)):
            return []
        lead = f"{flag}="
    if awaiting:
        offers = _values(awaiting)
    elif begun.startswith("-"):
        offers = [flag for flag in _options(command, context) if flag.startswith("--")]
    elif isinstance(command, click.Group):
        offers = command.list_commands(context)
    else:
        offers = _names(path[-2]) if _takes_a_name(path) and not arguments else []
    return sorted(lead + offer for offer in offers if offer.startswith(begun))


def _options(command: click.Command, context: click.Context) -> dict[str, click.Option]:
    shown = [p for p in command.get_params(context) if isinstance(p, click.Option) and not p.hidden]
    return {flag: option for option in shown for flag in option.opts + option.secondary_opts}


def _takes_a_name(path: list[str]) -> bool:
    return len(path) > 2 and path[-1] not in _NAMES_A_NEW_ONE


def _values(option: click.Option) -> list[str]:
    if isinstance(option.type, click.Choice):
        return list(option.type.choices)
    flag = option.opts[0]
    return _names(_KINDS.get(flag, flag.removeprefix("--")))


def _names(kind: str) -> list[str]:
    """From a hub that runs already: a key press should start none."""
    from jupyter_xz.client.connection import connect
    from jupyter_xz.client.discovery import running_hub
    from jupyter_xz.specs.address import named_address

    with suppress(XzError):
        if kind in _ROUTES and (named_address() or running_hub()):
            params = {"limit": 200} if kind == "task" else {}
            found = connect().call("GET", _ROUTES[kind], params=params, timeout=3)
            return [item.get("ref", item["name"]) for item in found]
    return []
