"""Groups, flavors and queues."""

from dataclasses import replace
from typing import Any

from jupyter_xz.hub.core import Hub
from jupyter_xz.hub.permits import may_use
from jupyter_xz.server.routing import Router
from jupyter_xz.server.rules import ADMIN, ANYONE
from jupyter_xz.specs.compute import Flavor, Queue, QueueSpec
from jupyter_xz.specs.groups import Group, GroupSpec

router = Router()


def _as_shown(hub: Hub, group: Group) -> Group:
    """In the user's names. A pod template may hold what only admins should know."""
    if spec := group.spec:
        base = spec.base_image and hub.base_image_of(spec)
        spec = replace(spec, storage=hub.storage_of(spec), base_image=base)
        group.spec = spec if hub.user.admin else replace(spec, kubeconfig=None, pod_template={})
    return group


@router.get("/groups", ANYONE)
def list_groups(hub: Hub) -> list[Group]:
    """List the groups of computers."""
    return [_as_shown(hub, group) for group in hub.groups.every()]


@router.post("/groups", ADMIN, status=201)
def add_group(hub: Hub, body: GroupSpec) -> Group:
    """Add a namespace and some nodes of a Kubernetes cluster."""
    return _as_shown(hub, hub.groups.add(body, hub.user.name))


@router.get("/groups/{name}", ANYONE)
def show_group(hub: Hub, name: str) -> Group:
    """Show a group's resources."""
    return _as_shown(hub, hub.groups.show(name))


@router.patch("/groups/{name}", ADMIN)
def edit_group(hub: Hub, name: str, body: dict[str, Any]) -> Group:
    """Replace some fields of a group's spec, for the work that starts from now on."""
    return _as_shown(hub, hub.groups.edit(name, body, hub.user.name))


@router.delete("/groups/{name}", ADMIN)
def delete_group(hub: Hub, name: str) -> None:
    """Delete a group that nothing uses."""
    hub.groups.delete(name)


@router.post("/groups/{name}/nodes/{node}/clear", ADMIN)
def clear_node(hub: Hub, name: str, node: str) -> Group:
    """Send work to a node again that was avoided after faults."""
    return _as_shown(hub, hub.groups.clear(name, node))


@router.get("/flavors", ANYONE)
def list_flavors(hub: Hub) -> list[Flavor]:
    """List the flavors."""
    return hub.compute.flavors()


@router.post("/flavors", ADMIN, status=201)
def add_flavor(hub: Hub, body: Flavor) -> Flavor:
    """Add a flavor."""
    return hub.compute.add_flavor(body)


@router.get("/flavors/{name}", ANYONE)
def show_flavor(hub: Hub, name: str) -> Flavor:
    """Show a flavor."""
    return hub.compute.flavor(name)


@router.delete("/flavors/{name}", ADMIN)
def delete_flavor(hub: Hub, name: str) -> None:
    """Delete a flavor that nothing uses."""
    hub.compute.delete_flavor(name)


@router.get("/queues", ANYONE)
def list_queues(hub: Hub) -> list[Queue]:
    """List the queues that the user may use."""
    return [queue for queue in hub.compute.queues() if may_use(hub.user, queue)]


@router.post("/queues", ADMIN, status=201)
def add_queue(hub: Hub, body: QueueSpec) -> Queue:
    """Add a queue."""
    return hub.compute.add_queue(body)


@router.get("/queues/{name}", ANYONE)
def show_queue(hub: Hub, name: str) -> Queue:
    """Show a queue and its use."""
    return hub.compute.queue(name)


@router.patch("/queues/{name}", ADMIN)
def edit_queue(hub: Hub, name: str, body: dict[str, Any]) -> Queue:
    """Replace a queue's flavor, its limit, or who may use it."""
    return hub.compute.edit_queue(name, body)


@router.delete("/queues/{name}", ADMIN)
def delete_queue(hub: Hub, name: str) -> None:
    """Delete a queue that nothing uses."""
    hub.compute.delete_queue(name)
