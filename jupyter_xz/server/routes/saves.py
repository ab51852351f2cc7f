"""Saves, and images in registries and OCI layouts. The catalog's routes list images."""

from jupyter_xz.hub.core import Hub
from jupyter_xz.server.routing import Caller, Download, Router
from jupyter_xz.server.rules import ADMIN, ANYONE
from jupyter_xz.specs.assets import Asset
from jupyter_xz.specs.images import ImageSpec, PushSpec
from jupyter_xz.specs.saves import Contents, Save, SaveSource, SaveSpec

router = Router()


@router.post("/saves/preview", ANYONE, audited=False)
def preview_save(hub: Hub, caller: Caller, body: SaveSource) -> Contents:
    """Show what a save would hold and leave out. Asked from a machine, it is of that machine."""
    body.machine = body.machine or caller.machine
    return hub.images.saves.preview(body, caller.root)


@router.post("/saves", ANYONE, status=202)
def start_save(hub: Hub, caller: Caller, body: SaveSpec) -> Save:
    """Begin to save a machine as an image, or files as a model or a code package."""
    body.machine = body.machine or caller.machine
    return hub.images.saves.start(body, caller.root)


@router.get("/saves", ANYONE)
def list_saves(hub: Hub) -> list[Save]:
    """List the saves and pushes since the hub started, newest first."""
    return hub.images.saves.every()


@router.get("/saves/{id}", ANYONE)
def show_save(hub: Hub, id: str) -> Save:
    """Show how far a save or a push has come."""
    return hub.images.saves.show(id)


@router.post("/saves/{id}/cancel", ANYONE)
def cancel_save(hub: Hub, id: str) -> Save:
    """Cancel a save or a push. A version that it has already added stays."""
    return hub.images.saves.cancel(id)


@router.post("/images", ANYONE, status=201)
def add_image(hub: Hub, body: ImageSpec) -> Asset:
    """Add an external image to the catalog by reference."""
    return hub.images.add(body)


@router.post("/images/{name}/push", ADMIN, status=202)
def push_image(hub: Hub, name: str, body: PushSpec) -> Save:
    """Begin to push NAME[:VERSION] to a registry."""
    return hub.images.saves.push(name, body.reference)


@router.get("/images/{name}/export", ANYONE)
def export_image(hub: Hub, name: str) -> Download:
    """Download NAME[:VERSION] as a tar of an OCI layout, whose tag is the version."""
    return Download(hub.images.export(name), "application/x-tar", f"{name.replace(':', '-')}.tar")
