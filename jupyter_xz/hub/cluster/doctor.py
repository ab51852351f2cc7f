"""What a group needs in order to run work, and which pieces it lacks."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import TYPE_CHECKING

from jupyter_xz.hub.cluster.connection import Cluster
from jupyter_xz.hub.cluster.groups import is_tainted, taint_command
from jupyter_xz.hub.cluster.images import base_image
from jupyter_xz.images.jobs import Job
from jupyter_xz.images.registry import Repository
from jupyter_xz.specs.errors import XzError
from jupyter_xz.specs.images import parse_reference

if TYPE_CHECKING:
    from jupyter_xz.hub.core import Hub

ROLE = {
    "pods": "get list watch create patch delete deletecollection",
    "pods/portforward": "get create",
    "jobs": "get list watch create patch delete",
    "services": "get create deletecollection",
    "networkpolicies": "create delete",
    "secrets": "create delete",
    "persistentvolumeclaims": "get create patch delete",
    "events": "list",
    "resourcequotas": "list watch",
}


def checks(hub: "Hub", name: str) -> Iterator[tuple[str, bool, str]]:
    cluster = hub.groups.cluster(name)
    parts: dict[str, Callable[[Hub, Cluster], str]] = {
        "permissions": _permissions,
        "nodes": _nodes,
        "storage": _storage,
        "registry": _registry,
        "toolbox": _toolbox,
    }
    for part, check in parts.items():
        try:
            yield f"{name}: {part}", True, check(hub, cluster)
        except XzError as error:
            yield f"{name}: {part}", False, error.message


def _permissions(hub: "Hub", cluster: Cluster) -> str:
    asked = [(verb, kind) for kind, verbs in ROLE.items() for verb in verbs.split()]
    if lacking := [" ".join(each) for each in asked if not cluster.api.may(*each)]:
        raise XzError(
            f"In {cluster.spec.namespace} the hub may not: {', '.join(lacking)}. "
            "deploy/role.yaml grants them."
        )
    return f"All that it needs in {cluster.spec.namespace}."


def _nodes(hub: "Hub", cluster: Cluster) -> str:
    spec, nodes = cluster.spec, cluster.nodes()
    if nodes is None or not cluster.api.may("list", "pods", everywhere=True):
        check = f" Nor can it check that an admin ran `{taint_command(spec)}`." * spec.dedicated
        raise XzError(
            "Work runs, but free resources are not shown: the hub may not list nodes and all pods. "
            f"deploy/cluster.yaml grants that.{check}"
        )
    if not nodes:
        raise XzError("No node has the labels of its selector.")
    if spec.dedicated and not all(is_tainted(node, spec) for node in nodes):
        raise XzError(f"Other work can land on some of its nodes. Run `{taint_command(spec)}`.")
    return f"{len(nodes)} found."


def _storage(hub: "Hub", cluster: Cluster) -> str:
    spec, storages = cluster.spec, hub.library.storages
    if spec.storage is None:
        raise XzError(f"It has none. Run `jupyter xz group edit {spec.name} --storage NAME`.")
    storage = storages.check(spec.storage)
    if not storages.location(storages.id_of(spec.storage)).writable:
        raise XzError(f"{storage.url} refuses writes.")
    if spec.share_claim and not cluster.api.get("persistentvolumeclaims", spec.share_claim):
        raise XzError(f"There is no claim {spec.share_claim} in {spec.namespace}.")
    return f"{storage.url} takes writes. Pods must reach {storage.endpoint or 'AWS S3'} too."


def _registry(hub: "Hub", cluster: Cluster) -> str:
    spec = cluster.spec
    if spec.registry is None:
        raise XzError(f"It has none. Run `jupyter xz group edit {spec.name} --registry HOST/PATH`.")
    with closing(
        Repository(parse_reference(f"{spec.registry}/jupyter-xz-toolbox"), Job())
    ) as there:
        there.check_push()
    return f"{spec.registry} takes pushes."


def _toolbox(hub: "Hub", cluster: Cluster) -> str:
    hub.pods.images.toolbox_address(cluster.spec, "task")
    base = hub.images.find(base_image(cluster.spec))
    if not base.manifest:
        with closing(Repository(parse_reference(str(base.reference)), Job())) as there:
            if not there.has_image():
                raise XzError(f"The base image {base.name}, on which it lies, does not exist.")
    return f"Built. It is pushed on {base.name} when work first needs it."
