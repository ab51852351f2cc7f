"""The copies of mounts that work leaves when it no longer runs."""

from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from pathlib import Path

from jupyter_xz.specs.errors import Unavailable, XzError
from jupyter_xz.specs.mounts import MountPlan, SyncStatus
from jupyter_xz.storage.base import explain
from jupyter_xz.storage.mirror import Mirror
from jupyter_xz.storage.staging import Staging
from jupyter_xz.storage.syncer import flush

READ_ONLY = "-ro"  # ends the name of a copy whose changes are never uploaded


def settle(state: Path, plans: Mapping[Path, MountPlan], name: str, *, keep: bool) -> SyncStatus:
    """Upload what the agents could not, and say what is left."""
    total = SyncStatus()
    for folder in sorted(state.glob("mounts/*")):
        try:
            total.add(_settle(Staging(folder), plans.get(folder), name, keep=keep))
        except (XzError, OSError) as error:
            total.add(SyncStatus(pending=1, errors=[f"{folder}: {explain(error)}"]))
    return total


def expire(state: Path, discard: Callable[[Path], None]) -> None:
    """Free a stopped machine's copies, except those with unsynced changes."""
    for staging in map(Staging, state.glob("mounts/*")):
        with suppress(XzError, OSError):
            if lock := staging.lock():
                with lock:
                    if not _holds_writes(staging, deletions=True):
                        discard(staging.root)


def _holds_writes(staging: Staging, *, deletions: bool = False) -> bool:
    return not staging.root.name.endswith(READ_ONLY) and staging.holds_writes(deletions=deletions)


def _settle(staging: Staging, plan: MountPlan | None, name: str, *, keep: bool) -> SyncStatus:
    if (lock := staging.lock()) is None:
        raise Unavailable("Its agent is still syncing.")
    status = SyncStatus()
    with lock:
        if plan and not plan.mount.read_only:
            with closing(Mirror(plan, name)) as mirror:
                flush(mirror)
                status, answered = mirror.status(), not mirror.unreachable
            if status.errors and not status.pending and staging.holds_writes():
                status.pending = 1  # in a folder that cannot be read
            if status.errors and status.pending and answered:
                status.errors[0] += f" The copy is in {staging.files}."
        elif _holds_writes(staging):
            return SyncStatus(
                pending=1,
                pending_files=[str(staging.files)],
                errors=[
                    f"{staging.files} holds writes to a mount that is now read-only or gone. "
                    "Copy out what you need, then delete that folder."
                ],
            )
        if not (plan and keep) and not (status.pending or status.errors):
            staging.discard()
    return status
