"""`jupyter xz group`."""

import os
from pathlib import Path
from typing import Any

import click

from jupyter_xz.cli.options import options, pairs, pod_template_option
from jupyter_xz.cli.output import json_option, report
from jupyter_xz.cli.resources import add_delete, add_reports, counts
from jupyter_xz.cli.spec_file import read_yaml
from jupyter_xz.client.connection import connect, segment
from jupyter_xz.specs.units import format_size

settings = options(
    click.option("--kubeconfig", metavar="FILE", help="By default $KUBECONFIG or ~/.kube/config."),
    click.option("--storage", metavar="NAME", help="The bucket that files travel through."),
    click.option("--registry", metavar="HOST[/PATH]", help="For the toolbox and saved images."),
    click.option("--base-image", metavar="IMAGE", help="What `host` stands for there."),
    click.option("--share-claim", metavar="CLAIM", help="Keep /work/share on this claim."),
    click.option(
        "--cache-claim", metavar="CLAIM", help="Keep the cache of datasets on this claim."
    ),
    click.option("--data-cache-size", metavar="SIZE", help="Of that cache (100GiB)."),
    click.option("--prometheus", metavar="URL", help="A server with the DCGM exporter's metrics."),
    click.option("--storage-class", metavar="NAME", help="Of machines' claims."),
    click.option(
        "--pull-secret", "pull_secrets", multiple=True, metavar="NAME", help="For images."
    ),
    click.option(
        "--toleration", "tolerations", multiple=True, metavar="KEY[=V][:EFFECT]", help="Of a taint."
    ),
    click.option("--start-timeout", metavar="DURATION", help="For a pod that cannot start (10m)."),
    pod_template_option,
    json_option,
)


@click.group("group")
def command() -> None:
    """The computers that work runs on: this one, and nodes of Kubernetes clusters."""


def _body(given: dict[str, Any]) -> dict[str, Any]:
    body: dict[str, Any] = {k: v or None for k, v in given.items() if v not in (None, ())}
    if template := body.get("pod_template"):
        body["pod_template"] = read_yaml(template)
    if paths := body.get("kubeconfig"):
        found = (Path(path).expanduser().absolute() for path in paths.split(os.pathsep) if path)
        body["kubeconfig"] = os.pathsep.join(map(str, found))
    for name in {"pull_secrets", "tolerations"} & set(body):
        body[name] = [*filter(None, body[name])]
    return body


@command.command()
@click.argument("name")
@click.option("--context", metavar="NAME", help="By default the kubeconfig's current one.")
@click.option("--namespace", metavar="NAME", help="By default the context's.")
@click.option("--selector", multiple=True, metavar="K=V", help="Use the nodes with this label.")
@click.option("--dedicated", is_flag=True, help="Taint those nodes, to keep other work off them.")
@settings
def add(as_json: bool, selector: tuple[str, ...], dedicated: bool, **given: Any) -> None:
    """Add a namespace and some nodes of a cluster."""
    given["kubeconfig"] = given["kubeconfig"] or os.environ.get("KUBECONFIG")
    words = tuple(word.strip() for labels in selector for word in labels.split(","))
    body = _body(given) | {"selector": pairs(words, "--selector", "K=V"), "dedicated": dedicated}
    report(connect().call("POST", "groups", json=body), as_json)


@command.command()
@click.argument("name")
@settings
def edit(name: str, as_json: bool, **given: Any) -> None:
    """Change a group, for the work that starts from now on. An empty value unsets."""
    report(connect().call("PATCH", f"groups/{segment(name)}", json=_body(given)), as_json)


@command.command()
@click.argument("name")
@click.argument("node")
@json_option
def clear(name: str, node: str, as_json: bool) -> None:
    """Send work to a node again that was avoided after faults."""
    path = f"groups/{segment(name)}/nodes/{segment(node)}/clear"
    report(connect().call("POST", path), as_json)


add_reports(
    command,
    {
        "name": lambda group: group["name"],
        "cpu": lambda group: group["cpu"],
        "memory": lambda group: format_size(group["memory_bytes"]),
        "accelerators": lambda group: counts(group["accelerators"]),
        "free": lambda group: counts(group["free_accelerators"]),
        "avoided": lambda group: ", ".join(group["avoided"]) or None,
    },
)
add_delete(command)
