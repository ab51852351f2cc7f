"""The options that machines and training share, and the spec that they make."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from jupyter_xz.cli.spec_file import read_spec, read_yaml
from jupyter_xz.specs.errors import BadInput
from jupyter_xz.specs.names import check_variable

F = TypeVar("F", bound=Callable[..., Any])
_REFERENCE = "NAME[:VERSION][:ro|:rw|:lazy|:cache|:unpack][@PATH]"


def options(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def choice(words: object) -> "click.Choice[str]":
    """One of a Literal's, in any letter case."""
    return click.Choice(get_args(words), case_sensitive=False)


def _mount(flag: str, field: str, what: str) -> Any:
    return click.option(flag, field, multiple=True, metavar="REF", help=f"Mount {what}.")


pod_template_option = click.option(
    "--pod-template", type=Path, metavar="FILE", help="On a cluster, merge this into each pod."
)
common_options = options(
    click.option("--queue", metavar="NAME", help="Where it runs. The default is local."),
    click.option("--flavor", metavar="NAME", help="Each node's CPUs, memory and accelerators."),
    click.option("--image", metavar="NAME", help="The default, host, is this computer's Python."),
    click.option("--env", multiple=True, metavar="K=V", help="Set a variable."),
    click.option(
        "--secret", "secrets", multiple=True, metavar="NAME", help="Pass on a variable, unshown."
    ),
    _mount("--dataset", "datasets", f"a dataset: {_REFERENCE}"),
    _mount("--model", "models", "a model"),
    _mount("--code", "code", "a code package"),
    _mount("--storage", "storages", "a storage"),
    click.option(
        "--access", type=click.Choice(["private", "read", "write"]), help="What others may do."
    ),
    pod_template_option,
    click.option("--file", type=Path, metavar="SPEC.yaml", help="Read these settings from a file."),
    click.option("--dry-run", is_flag=True, help="Check and show the result, and change nothing."),
)

resource_options = options(
    click.option("--cpu", type=float, metavar="N", help="CPUs for each node."),
    click.option("--memory", metavar="SIZE", help="Memory for each node."),
    click.option(
        "--accelerator",
        "accelerators",
        multiple=True,
        metavar="RESOURCE=N",
        help="Such as nvidia.com/gpu=2, for each node.",
    ),
)


def spec_fields(given: dict[str, Any], kind: type) -> dict[str, Any]:
    """The fields of a `kind` that the options set, over those of `--file`."""
    given = dict(given)
    file = given.pop("file")
    spec = read_spec(file, kind) if file else {}
    if env := pairs(given.pop("env"), "--env", "K=V"):
        spec["env"] = spec.get("env", {}) | env
    if template := given.pop("pod_template"):
        spec["pod_template"] = read_yaml(template)
    for name, value in given.items():
        if value not in (None, ()):
            spec[name] = list(value) if isinstance(value, tuple) else value
    return spec


def read_secrets(names: list[str]) -> dict[str, str]:
    for name in names:
        check_variable(name, "secrets")
        if name not in os.environ:
            raise BadInput(f"--secret {name} passes on that variable, but it is not set here.")
    return {name: os.environ[name] for name in names}


def resource_fields(
    cpu: float | None, memory: str | None, accelerators: tuple[str, ...]
) -> dict[str, Any]:
    counts = pairs(accelerators, "--accelerator", "RESOURCE=N")
    if not all(count.isdecimal() and len(count) < 10 for count in counts.values()):
        raise BadInput("--accelerator takes a whole number, as in nvidia.com/gpu=2.")
    return {"cpu": cpu, "memory": memory, "accelerators": {k: int(n) for k, n in counts.items()}}


def pairs(words: tuple[str, ...], flag: str, form: str) -> dict[str, str]:
    for word in words:
        if "=" not in word:
            raise BadInput(f"{flag} takes {form}, and {word[:40]!r} has no '='.")
    return {name: value for name, _, value in (word.partition("=") for word in words)}
