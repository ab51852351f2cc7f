"""The sync of a machine's mounts."""

from dataclasses import asdict

from pydantic import TypeAdapter

from jupyter_xz.hub.core import Hub
from jupyter_xz.server.routing import Router
from jupyter_xz.server.rules import WRITE
from jupyter_xz.specs.mounts import SyncRequest, SyncStatus

router = Router()
_STATUS = TypeAdapter(SyncStatus)


@router.post("/machines/{name}/sync", WRITE)
def sync_machine(hub: Hub, name: str, body: SyncRequest) -> SyncStatus:
    """Sync a running machine's mounts both ways, and confirm or undo a mass deletion."""
    reply = hub.machines.agent(name).call("POST", "sync", json=asdict(body))
    hub.loop.wake(hub.machines.records.get(name).id)
    return _STATUS.validate_python(reply)
