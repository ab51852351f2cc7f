"""Seeing pods onto nodes: why one waits, and when to stop waiting."""

import time
from datetime import datetime
from typing import TYPE_CHECKING, Any

from jupyter_xz.hub.cluster.connection import Cluster
from jupyter_xz.hub.lifecycle import Requeue
from jupyter_xz.hub.records import Record
from jupyter_xz.runtimes.kubernetes import pods
from jupyter_xz.runtimes.kubernetes.api import Json
from jupyter_xz.runtimes.kubernetes.capacity import most_pods
from jupyter_xz.runtimes.kubernetes.manifests import requests
from jupyter_xz.runtimes.kubernetes.pods import Wait
from jupyter_xz.specs.errors import XzError
from jupyter_xz.specs.units import parse_duration

if TYPE_CHECKING:
    from jupyter_xz.hub.core import Hub

PARTIAL_SECONDS = 5  # for which a task may hold some of its nodes and lack the others
_QUICK_SECONDS = 3  # what starts in this time needs no explaining


def why_no_pod(cluster: Cluster, job: Json) -> Wait:
    if job["spec"].get("suspend"):
        queue = job["metadata"]["labels"].get("kueue.x-k8s.io/queue-name")
        return Wait(
            f"Waiting for Kueue to admit it to {queue}" if queue else "Its Job is suspended"
        )
    event = _last_event(cluster, job)
    if event.get("reason") == "FailedCreate":
        busy = "exceeded quota" in event["message"]
        return Wait(event["message"][:600], stuck=not busy, unplaced=True, busy=busy)
    return Wait("Waiting for its pod")


def why_waiting(hub: "Hub", cluster: Cluster, record: Record[Any], pod: Json, fewest: int) -> Wait:
    wait = pods.why_waiting(pod)
    if wait.busy and (nodes := cluster.nodes()) is not None:
        most = most_pods(nodes, requests(record.spec, hub.compute.resources(record.spec)))
        if most < fewest:
            wait.reason += f". Even empty, the group has room for only {most} such node(s)"
            wait.stuck, wait.busy = True, False
    if wait.unplaced and (hosts := pods.avoids(pod)):
        wait.reason += f". It avoids {', '.join(sorted(hosts))}: see `jupyter xz group show`"
    if pod["spec"].get("nodeName") and not wait.stuck:
        event = _last_event(cluster, pod)
        if event.get("type") == "Warning" and event["reason"] != "FailedScheduling":
            return Wait(event["message"][:600], stuck=True)
        if event.get("reason") == "Pulling":
            return Wait(event["message"][:600])
    return wait


def why_apart(record: Record[Any]) -> list[Wait]:
    """The nodes that are ready and cannot reach the leader, as under a NetworkPolicy."""
    status, waits = record.status, []
    leader, *others = status.nodes
    for node in others if status.gang.action == "wait" else ():
        if leader.last.phase == node.last.phase == "running" and node.id not in leader.last.heard:
            where = f"node {leader.slot} at {leader.ip}:{leader.port}"
            waits.append(Wait(f"Node {node.slot} cannot reach {where}", stuck=True))
    lasting = time.time() > (status.cluster.stuck_at or time.time()) + _QUICK_SECONDS
    status.cluster.reason = waits[0].reason if waits and lasting else ""
    return waits


def _last_event(cluster: Cluster, item: Json) -> Json:
    made = datetime.fromisoformat(item["metadata"]["creationTimestamp"].replace("Z", "+00:00"))
    young = abs(time.time() - made.timestamp()) < _QUICK_SECONDS
    return {} if young else cluster.last_event(item["metadata"]["uid"])


def judge(
    cluster: Cluster, record: Record[Any], waits: list[Wait], fewest: int, whole: bool
) -> None:
    """End a wait that cannot succeed. If it must start `whole`, let go of a part of its nodes."""
    on, nodes, now = record.status.cluster, record.status.nodes, time.time()
    stuck = next((wait for wait in waits if wait.stuck), None)
    if len(nodes) - len(waits) >= fewest or (not stuck and any(wait.busy for wait in waits)):
        on.stuck_at = None
    elif stuck:
        on.stuck_at = on.stuck_at or now
        if now > on.stuck_at + parse_duration(limit := cluster.spec.start_timeout):
            raise XzError(f"It could not start within {limit}. {stuck.reason}")
    unplaced = next((wait for wait in waits if wait.unplaced), None)
    placed = sum(bool(node.host) for node in nodes)
    on.placing = whole and placed < fewest and (placed > 0 or not unplaced)
    if not (on.placing and unplaced):
        on.partial_at = None
    elif now > (since := on.partial_at or now) + PARTIAL_SECONDS:
        raise Requeue(f"Waiting for room for all of its {fewest} nodes. {unplaced.reason}")
    else:
        on.partial_at = since
