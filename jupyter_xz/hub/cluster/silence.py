"""Whether a pod that says nothing is lost, or only the hub's way to it is."""

import time
from collections.abc import Mapping
from typing import Any

from jupyter_xz.hub.cluster.link import FRESH_SECONDS, Link
from jupyter_xz.hub.records import Node, Record
from jupyter_xz.runtimes.kubernetes import pods
from jupyter_xz.runtimes.kubernetes.api import Api, Json

LOST_SECONDS = 8  # of silence that a peer or Kubernetes confirms
UNCONFIRMED_SECONDS = 120


def is_lost(
    api: Api, record: Record[Any], node: Node, pod: Json, links: Mapping[str, Link]
) -> bool:
    """Raises Outage if the API server is what does not answer."""
    link = links[node.id]
    if time.monotonic() < link.heard_at + LOST_SECONDS:
        return False
    if time.monotonic() > link.checked_at + 1:
        api.get("pods", node.pod, seconds=FRESH_SECONDS)
        link.checked_at = time.monotonic()
    quiet = time.monotonic() - max(link.heard_at, api.down_at)
    if quiet < LOST_SECONDS:
        return False
    # Every node reports to the first, once it has its files. So these hear each other.
    joined = [other for other in record.status.nodes if other.launched]
    partners = joined[1:] if joined[:1] == [node] else joined[:1]
    witnesses = [
        other
        for other in partners
        if other.last.phase == node.last.phase == "running"
        and other.id in links
        and links[other.id].fresh
    ]
    if witnesses:
        return not any(node.id in other.last.heard for other in witnesses)
    return pods.condition(pod, "Ready").get("status") == "False" or quiet > UNCONFIRMED_SECONDS
