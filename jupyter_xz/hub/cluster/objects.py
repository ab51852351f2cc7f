"""Creating and deleting a machine's or a task's objects. Each step may be repeated."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from jupyter_xz.hub.cluster import plans
from jupyter_xz.hub.cluster.connection import Cluster
from jupyter_xz.hub.records import Record
from jupyter_xz.runtimes.kubernetes import manifests
from jupyter_xz.runtimes.kubernetes.api import Forbidden, Json
from jupyter_xz.runtimes.kubernetes.capacity import amounts
from jupyter_xz.runtimes.kubernetes.manifests import ID_LABEL, MACHINE_PRIORITY
from jupyter_xz.specs.errors import Outage, XzError

if TYPE_CHECKING:
    from jupyter_xz.hub.core import Hub

_GONE_SECONDS = 10


def name_of(record: Record[Any]) -> str:
    return manifests.object_name(record.id, record.name, record.status.cluster.start or 0)


def create(hub: "Hub", cluster: Cluster, record: Record[Any], size: int) -> None:
    """Make them, or bring an elastic task's up to `size` pods."""
    api, on, order = cluster.api, record.status.cluster, plans.order(hub, record, cluster.spec)
    if not on.size:
        api.create(manifests.secret(order, record.status.nodes[0].token))
        for claim in manifests.claims(order):
            _claim(cluster, record, claim)
        for policy in manifests.policies(order):
            api.create(policy)
    for slot, service in enumerate(manifests.services(order, size), -1):
        made = api.create(service) or api.get("services", service["metadata"]["name"])
        if made and slot >= 0:
            on.ports[slot] = {port["port"]: port["nodePort"] for port in made["spec"]["ports"]}
    if on.size:
        api.patch("jobs", name_of(record), {"spec": {"completions": size, "parallelism": size}})
    else:
        _workload(cluster, manifests.workload(order, size))
    on.size = size


def _workload(cluster: Cluster, body: Json) -> None:
    try:
        cluster.api.create(body)
    except Forbidden as error:
        if f"PriorityClass with name {MACHINE_PRIORITY}" not in error.message:
            raise
        del body["spec"]["priorityClassName"]  # with no classes, no task can preempt it either
        cluster.api.create(body)


def _claim(cluster: Cluster, record: Record[Any], claim: Json) -> None:
    api, name, wanted = cluster.api, claim["metadata"]["name"], claim["spec"]["resources"]
    if (found := api.get("persistentvolumeclaims", name)) is None:
        api.create(claim)
    elif "deletionTimestamp" in found["metadata"]:
        raise Outage(f"Waiting for the cluster to delete the expired claim {name}")
    elif amounts(wanted["requests"]) - amounts(found["spec"]["resources"]["requests"]):
        try:
            api.patch("persistentvolumeclaims", name, {"spec": {"resources": wanted}})
        except Forbidden as error:
            record.status.notices.append(f"The claim {name} keeps its old size. {error.message}")


def require(cluster: Cluster, record: Record[Any]) -> Json:
    """Its Job or Pod, which someone else may have deleted."""
    kind, name = "jobs" if record.kind == "task" else "pods", name_of(record)
    if found := cluster.objects(kind).get(name) or cluster.api.get(kind, name):
        return found
    raise XzError(f"Its {kind[:-1]} {name} was deleted from the cluster")


def delete(cluster: Cluster, record: Record[Any]) -> None:
    """All but its claims. Its agents have ended or are beyond reach, so no pod gets a grace."""
    api, name, own = cluster.api, name_of(record), f"{ID_LABEL}={record.id}"
    if record.kind == "task":
        api.delete("jobs", name)
        api.delete("services", labelSelector=own)
    api.delete("secrets", name)
    deadline = time.monotonic() + _GONE_SECONDS
    while api.list("pods", labelSelector=own)["items"] and time.monotonic() < deadline:
        api.delete("pods", labelSelector=own, gracePeriodSeconds="0")
        time.sleep(0.1)
    if record.kind == "task":  # last, so that no pod of it is ever open to others
        with suppress(Forbidden):  # then it made none
            api.delete("networkpolicies", name)


def delete_claims(hub: "Hub", record: Record[Any]) -> None:
    claims = record.status.cluster.claims
    for group in list(claims):
        for part in ("cache", "mounts"):
            with hub.pods.unless_forced(record):
                name = manifests.claim_name(record.id, part)
                hub.groups.cluster(group).api.delete("persistentvolumeclaims", name)
        claims.remove(group)
