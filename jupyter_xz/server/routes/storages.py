"""Storages."""

from jupyter_xz.hub.asset_files import browse
from jupyter_xz.hub.core import Hub
from jupyter_xz.server.routing import Router
from jupyter_xz.server.rules import ANYONE, OWN, READ, WRITE
from jupyter_xz.specs.storages import Keys, Listing, Storage, StorageSpec

router = Router()


@router.get("/storages", ANYONE)
def list_storages(hub: Hub) -> list[Storage]:
    """List the storages."""
    return hub.library.storages.every()


@router.post("/storages", ANYONE, status=201)
def add_storage(hub: Hub, body: StorageSpec) -> Storage:
    """Check a bucket or a directory, and add it."""
    return hub.library.storages.add(body)


@router.get("/storages/{name}", READ)
def show_storage(hub: Hub, name: str) -> Storage:
    """Show a storage, without its keys."""
    return hub.library.storages.show(name)


@router.delete("/storages/{name}", OWN)
def delete_storage(hub: Hub, name: str) -> None:
    """Forget a storage that nothing uses. Its data stays."""
    hub.library.delete_storage(name)


@router.post("/storages/{name}/check", WRITE)
def check_storage(hub: Hub, name: str) -> Storage:
    """Test a storage's connection and its conditional writes again."""
    return hub.library.storages.check(name)


@router.post("/storages/{name}/keys", OWN)
def replace_storage_keys(hub: Hub, name: str, body: Keys) -> Storage:
    """Give a bucket new keys, if they work."""
    return hub.library.storages.check(name, body)


@router.post("/storages/{name}/default", OWN)
def make_default_storage(hub: Hub, name: str) -> Storage:
    """Put new versions in this storage, unless they name another."""
    return hub.library.storages.make_default(name)


@router.get("/storages/{name}/files", READ)
def list_storage_files(hub: Hub, name: str, path: str = "", cursor: str | None = None) -> Listing:
    """List one page of a folder in a storage."""
    storages = hub.library.storages
    return browse(storages.location(storages.id_of(name)), path, cursor)
