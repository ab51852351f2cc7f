"""Who else may use a machine, task, storage or asset."""

from jupyter_xz.hub.core import Hub
from jupyter_xz.server.routing import Router
from jupyter_xz.server.rules import OWN
from jupyter_xz.specs.assets import AssetKind
from jupyter_xz.specs.users import Sharing

router = Router()


@router.get("/machines/{name}/sharing", OWN)
def show_machine_sharing(hub: Hub, name: str) -> Sharing:
    """Show who else may use a machine."""
    return hub.grants.sharing(hub.thing("machine", name))


@router.put("/machines/{name}/sharing", OWN)
def share_machine(hub: Hub, name: str, body: Sharing) -> Sharing:
    """Replace who else may use a machine."""
    return hub.grants.share(hub.thing("machine", name), body)


@router.get("/tasks/{name}/sharing", OWN)
def show_task_sharing(hub: Hub, name: str) -> Sharing:
    """Show who else may use a task."""
    return hub.grants.sharing(hub.thing("task", name))


@router.put("/tasks/{name}/sharing", OWN)
def share_task(hub: Hub, name: str, body: Sharing) -> Sharing:
    """Replace who else may use a task."""
    return hub.grants.share(hub.thing("task", name), body)


@router.get("/storages/{name}/sharing", OWN)
def show_storage_sharing(hub: Hub, name: str) -> Sharing:
    """Show who else may use a storage."""
    return hub.grants.sharing(hub.thing("storage", name))


@router.put("/storages/{name}/sharing", OWN)
def share_storage(hub: Hub, name: str, body: Sharing) -> Sharing:
    """Replace who else may use a storage."""
    return hub.grants.share(hub.thing("storage", name), body)


@router.get("/assets/{kind}/{name}/sharing", OWN)
def show_asset_sharing(hub: Hub, kind: AssetKind, name: str) -> Sharing:
    """Show who else may use an asset."""
    return hub.grants.sharing(hub.thing(kind, name))


@router.put("/assets/{kind}/{name}/sharing", OWN)
def share_asset(hub: Hub, kind: AssetKind, name: str, body: Sharing) -> Sharing:
    """Replace who else may use an asset."""
    return hub.grants.share(hub.thing(kind, name), body)
