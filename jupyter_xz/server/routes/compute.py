"""Groups, flavors and queues."""

from typing import Any

from jupyter_xz.hub.core import Hub
from jupyter_xz.server.routing import Router
from jupyter_xz.specs.compute import Flavor, Queue, QueueSpec
from jupyter_xz.specs.groups import Group, GroupSpec

router = Router()


@router.get("/groups")
def list_groups(hub: Hub) -> list[Group]:
    """List the groups of computers."""
    return hub.groups.every()


@router.post("/groups", status=201)
def add_group(hub: Hub, body: GroupSpec) -> Group:
    """Add a namespace and some nodes of a Kubernetes cluster."""
    return hub.groups.add(body)


@router.get("/groups/{name}")
def show_group(hub: Hub, name: str) -> Group:
    """Show a group's resources."""
    return hub.groups.show(name)


@router.patch("/groups/{name}")
def edit_group(hub: Hub, name: str, body: dict[str, Any]) -> Group:
    """Replace some fields of a group's spec, for the work that starts from now on."""
    return hub.groups.edit(name, body)


@router.delete("/groups/{name}")
def delete_group(hub: Hub, name: str) -> None:
    """Delete a group that nothing uses."""
    hub.groups.delete(name)


@router.post("/groups/{name}/nodes/{node}/clear")
def clear_node(hub: Hub, name: str, node: str) -> Group:
    """Send work to a node again that was avoided after faults."""
    return hub.groups.clear(name, node)


@router.get("/flavors")
def list_flavors(hub: Hub) -> list[Flavor]:
    """List the flavors."""
    return hub.compute.flavors()


@router.post("/flavors", status=201)
def add_flavor(hub: Hub, body: Flavor) -> Flavor:
    """Add a flavor."""
    return hub.compute.add_flavor(body)


@router.get("/flavors/{name}")
def show_flavor(hub: Hub, name: str) -> Flavor:
    """Show a flavor."""
    return hub.compute.flavor(name)


@router.delete("/flavors/{name}")
def delete_flavor(hub: Hub, name: str) -> None:
    """Delete a flavor that nothing uses."""
    hub.compute.delete_flavor(name)


@router.get("/queues")
def list_queues(hub: Hub) -> list[Queue]:
    """List the queues."""
    return hub.compute.queues()


@router.post("/queues", status=201)
def add_queue(hub: Hub, body: QueueSpec) -> Queue:
    """Add a queue."""
    return hub.compute.add_queue(body)


@router.get("/queues/{name}")
def show_queue(hub: Hub, name: str) -> Queue:
    """Show a queue and its use."""
    return hub.compute.queue(name)


@router.delete("/queues/{name}")
def delete_queue(hub: Hub, name: str) -> None:
    """Delete a queue that nothing uses."""
    hub.compute.delete_queue(name)
