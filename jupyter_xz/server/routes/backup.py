"""Backups."""

import time

from jupyter_xz.hub import backup
from jupyter_xz.hub.core import Hub
from jupyter_xz.server.routing import Download, Router, Upload
from jupyter_xz.server.rules import ADMIN

router = Router()


@router.get("/backup", ADMIN, audited=True)
def download_backup(hub: Hub) -> Download:
    """Download the hub's state as a tar file. It holds every key and secret."""
    name = time.strftime("jupyter-xz-%Y-%m-%d.tar")
    return Download(backup.backup(hub), "application/x-tar", name)


@router.put("/backup", ADMIN)
def restore_backup(hub: Hub, upload: Upload) -> None:
    """Put a backup into this hub, which must be empty. It then ends, and starts with that state."""
    backup.stage(hub, upload.path)
    hub.shut_down()
