"""Which pod is which node, from the moment that it appears until it runs."""

import json
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from jupyter_xz.hub.cluster import objects, placing
from jupyter_xz.hub.cluster.connection import Cluster
from jupyter_xz.hub.lifecycle import Requeue
from jupyter_xz.hub.records import Node, Record
from jupyter_xz.runtimes.kubernetes import pods
from jupyter_xz.runtimes.kubernetes.api import Json
from jupyter_xz.runtimes.kubernetes.manifests import ID_LABEL, INDEX_LABEL, ports_of
from jupyter_xz.runtimes.kubernetes.pods import Wait
from jupyter_xz.specs.errors import Conflict
from jupyter_xz.specs.images import IMAGE_FILE

if TYPE_CHECKING:
    from jupyter_xz.hub.core import Hub


def pod_of(cluster: Cluster, node: Node) -> Json | None:
    return cluster.objects("pods").get(node.pod)


class Matching:
    def __init__(self, hub: "Hub") -> None:
        self._hub = hub
        self._discarded: dict[str, set[str]] = {}  # pods that a watch may still show

    def place(self, cluster: Cluster, record: Record[Any], fewest: int) -> list[Wait]:
        """Match nodes with pods, and give the reason of each that does not run yet."""
        status, waits = record.status, []
        job = cluster.objects("jobs").get(objects.name_of(record), {"spec": {}})
        status.cluster.suspended = bool(job["spec"].get("suspend"))
        avoided = set(self._hub.groups.faults.avoided(cluster.spec.name))
        for node in status.nodes:
            node.pod = node.pod or self._new_pod(cluster, record, node)
            wait: Wait | None = None
            if (pod := pod_of(cluster, node)) is None:
                if not node.pod:
                    wait = placing.why_no_pod(cluster, objects.require(cluster, record))
            elif self._must_requeue(record, pod):
                raise Requeue("Preempted by work of a higher priority")
            else:
                node.host = pod["spec"].get("nodeName", "")
                node.host_ip = pod["status"].get("hostIP", "")
                wait = self._bring_up(cluster, record, node, pod, avoided, fewest)
            if wait:
                node.last.reason = wait.reason
                waits.append(wait)
        return waits

    def _must_requeue(self, record: Record[Any], pod: Json) -> bool:
        preempted = pods.disruption(pod).get("reason") == "PreemptionByScheduler"
        return (
            preempted and record.kind == "task" and not self._hub.compute.is_delegated(record.spec)
        )

    def _bring_up(
        self,
        cluster: Cluster,
        record: Record[Any],
        node: Node,
        pod: Json,
        avoided: set[str],
        fewest: int,
    ) -> Wait | None:
        if node.ip or pods.has_ended(pod):
            return None
        if pods.is_running(pod):
            node.ip, node.port = pod["status"]["podIP"], ports_of(record.id)[1]
            node.last.reason = ""
            folder = record.node_folder(node)
            folder.mkdir(parents=True, exist_ok=True)
            ran = pods.main_status(pod).get("imageID", "").rpartition("://")[2]
            known = {"id": ran, "digests": [ran if "@" in ran else record.status.cluster.image]}
            (folder / IMAGE_FILE).write_text(json.dumps(known))
            return None
        if pods.is_gated(pod):
            with suppress(Conflict):  # it has changed, and the next step sees how
                pods.release(cluster.api, pod, avoided)
        wait = placing.why_waiting(self._hub, cluster, record, pod, fewest)
        if wait.unplaced and pods.avoids(pod) - avoided:  # a pod's affinity cannot be widened
            self.discard(cluster, record, node)
            node.pod = ""
            if record.kind == "machine":
                record.status.cluster.size = 0
        return wait

    def _new_pod(self, cluster: Cluster, record: Record[Any], node: Node) -> str:
        name, gone = objects.name_of(record), self._discarded.get(record.id, ())
        for key, pod in cluster.objects("pods").items():
            metadata = pod["metadata"]
            if metadata["labels"].get(ID_LABEL) == record.id and metadata["uid"] not in gone:
                owners = [owner["name"] for owner in metadata.get("ownerReferences", [])]
                in_slot = metadata["labels"].get(INDEX_LABEL) == str(node.slot)
                if key == name or (owners == [name] and in_slot):
                    return key
        return ""

    def discard(self, cluster: Cluster, record: Record[Any], node: Node) -> None:
        if pod := pod_of(cluster, node):
            pods.discard(cluster.api, node.pod)
            self._discarded.setdefault(record.id, set()).add(pod["metadata"]["uid"])

    def forget(self, record: Record[Any]) -> None:
        self._discarded.pop(record.id, None)
