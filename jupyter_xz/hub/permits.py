"""What a user may ask of a machine or task: its queue, its priority, and the host under it."""

from typing import TYPE_CHECKING

from jupyter_xz.hub.sharing import Actor
from jupyter_xz.specs.compute import LOCAL, QueueSpec
from jupyter_xz.specs.errors import Forbidden
from jupyter_xz.specs.work import WorkSpec

if TYPE_CHECKING:
    from jupyter_xz.hub.core import Hub


def may_use(user: Actor, queue: QueueSpec) -> bool:
    if queue.group == LOCAL:
        return user.local
    named = user.name in queue.users or bool(set(user.teams) & set(queue.teams))
    return user.admin or named or not (queue.users or queue.teams)


def check_start(hub: "Hub", spec: WorkSpec) -> None:
    queue = hub.compute.queue_spec(spec.queue)
    if not may_use(hub.user, queue):
        why = "runs on the hub's computer, which is for admins"
        raise Forbidden(
            f"The queue {queue.name!r} {why if queue.group == LOCAL else 'is for other users'}. "
            "`jupyter xz queue list` shows yours.",
            field="queue",
        )
    if getattr(spec, "priority", None) == "urgent" and not hub.user.urgent:
        raise Forbidden("Urgent tasks need a permission, which an admin gives.", field="priority")


def check_new(hub: "Hub", spec: WorkSpec, *earlier: WorkSpec) -> None:
    """Choose its queue if it has none. It may keep what the user's own `earlier` work has."""
    if hub.team and not spec.queue:
        queues = [queue for queue in hub.compute.queue_specs() if may_use(hub.user, queue)]
        if not queues:
            raise Forbidden("No queue is open to you. Ask an admin for one.", field="queue")
        spec.queue = min(queues, key=lambda queue: queue.group == LOCAL).name
    check_start(hub, spec)
    if spec.pod_template and all(spec.pod_template != other.pod_template for other in earlier):
        hub.user.need_admin("give a pod template", "pod_template")
    if _on_host_network(spec) and not any(map(_on_host_network, earlier)):
        hub.user.need_admin("use the host's network", "network")


def _on_host_network(spec: WorkSpec) -> bool:
    return "host" in getattr(spec, "network", ())
