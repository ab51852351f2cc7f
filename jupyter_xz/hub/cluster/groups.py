"""Requests about groups."""

import json
import sqlite3
import threading
from collections import Counter
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from jupyter_xz.hub.cluster.connection import Cluster, selector
from jupyter_xz.hub.cluster.faults import Faults
from jupyter_xz.runtimes.kubernetes.api import Forbidden, Json, resolve
from jupyter_xz.runtimes.kubernetes.manifests import DEDICATED, dedication
from jupyter_xz.specs.compute import LOCAL
from jupyter_xz.specs.errors import BadInput, Conflict, NotFound, XzError
from jupyter_xz.specs.groups import Group, GroupSpec

if TYPE_CHECKING:
    from jupyter_xz.hub.core import Hub

_SPEC = TypeAdapter(GroupSpec)
# What has been started, stored or tainted would be left behind by a change to these.
_FIXED = ("name", "context", "namespace", "selector", "dedicated")


class Groups:
    def __init__(self, hub: "Hub") -> None:
        self.faults = Faults(hub.db)
        self._hub = hub
        self._lock = threading.Lock()
        self._clusters: dict[str, Cluster] = {}

    def specs(self) -> list[GroupSpec]:
        rows = self._hub.db.execute("SELECT spec FROM groups ORDER BY name")
        return [_SPEC.validate_json(row[0]) for row in rows]

    def spec(self, name: str) -> GroupSpec:
        if name == LOCAL:
            raise Conflict(f"The group {LOCAL!r} is this computer. It has no settings, and stays.")
        for row in self._hub.db.execute("SELECT spec FROM groups WHERE name = ?", name):
            return _SPEC.validate_json(row[0])
        message = f"There is no group named {name!r}. `jupyter xz group list` shows them."
        raise NotFound(message, field="group")

    def cluster(self, name: str) -> Cluster:
        spec = self.spec(name)
        with self._lock:
            if name not in self._clusters:
                self._clusters[name] = Cluster(spec)
            self._clusters[name].spec = spec
            return self._clusters[name]

    def every(self) -> list[Group]:
        return [self.show(name) for name in (LOCAL, *(spec.name for spec in self.specs()))]

    def show(self, name: str) -> Group:
        if name == LOCAL:
            return self._hub.compute.local_group()
        cluster, hosts, warnings = self.cluster(name), [], []
        try:
            hosts = cluster.hosts()
        except Forbidden:
            warnings = ["Its nodes are not shown, since the hub may not list nodes and all pods."]
        except XzError as error:
            warnings = [error.message]
        avoided = self.faults.avoided(name)
        usable = [host for host in hosts if host.ready and host.name not in avoided]
        return Group(
            name=name,
            cpu=int(sum(host.cpu for host in hosts)),
            memory_bytes=sum(host.memory_bytes for host in hosts),
            accelerators=dict(sum((Counter(host.accelerators) for host in hosts), Counter())),
            free_accelerators=dict(sum((Counter(h.free_accelerators) for h in usable), Counter())),
            spec=cluster.spec,
            nodes=hosts,
            avoided=avoided,
            warnings=warnings,
        )

    def add(self, spec: GroupSpec, writer: str) -> Group:
        """`writer` is the admin whose names `spec` uses."""
        taken = Conflict(f"A group named {spec.name!r} exists already.", field="name")
        if spec.name in (LOCAL, *(other.name for other in self.specs())):
            raise taken
        cluster = Cluster(self._completed(self._respelled(spec, writer, asdict(spec))))
        cluster.api.list("pods", limit="1")
        if spec.dedicated:
            _taint(cluster, wanted=True)
        try:
            stored = json.dumps(asdict(cluster.spec))
            self._hub.db.execute("INSERT INTO groups VALUES (?, ?)", spec.name, stored)
        except sqlite3.IntegrityError:
            raise taken from None
        return self.show(spec.name)

    def edit(self, name: str, changes: dict[str, Any], writer: str) -> Group:
        """It also taints the nodes that have joined a dedicated group since."""
        old = self.spec(name)
        spec = _SPEC.validate_python(asdict(old) | changes)
        for key in _FIXED:
            if getattr(spec, key) != getattr(old, key):
                raise BadInput(f"A group's {key} cannot change. Add another group.", field=key)
        spec = self._completed(self._respelled(spec, writer, changes))
        if (spec.storage, spec.share_claim) != (old.storage, old.share_claim):
            for record in self._hub.work():
                busy = record.active or record.status.sync.pending
                if busy and self._hub.compute.group_of(record.spec) == old:
                    raise Conflict(
                        f"The {record.kind} {record.name!r} is using the group's storage and "
                        "/work/share. They can change once it has stopped, with nothing unsynced."
                    )
        if spec.dedicated:
            _taint(Cluster(spec), wanted=True)
        stored = json.dumps(asdict(spec))
        self._hub.db.execute("UPDATE groups SET spec = ? WHERE name = ?", stored, name)
        if spec.kubeconfig != old.kubeconfig:
            self.cluster(name).api.use(spec.kubeconfig)
        return self.show(name)

    def delete(self, name: str) -> None:
        cluster, hub = self.cluster(name), self._hub
        users = [f"queue {queue.name}" for queue in hub.compute.queues() if queue.group == name]
        machines = hub.machines.records.every()
        users += [f"the cache of {m.name}" for m in machines if name in m.status.cluster.claims]
        if users:
            raise Conflict(f"The group {name!r} is in use by {', '.join(users)}.")
        if cluster.spec.dedicated:
            _taint(cluster, wanted=False)
        hub.db.execute("DELETE FROM groups WHERE name = ?", name)
        with self._lock:
            self._clusters.pop(name, cluster).close()

    def clear(self, name: str, host: str) -> Group:
        self.faults.clear(self.spec(name).name, host)
        return self.show(name)

    def close(self) -> None:
        for cluster in list(self._clusters.values()):
            cluster.close()

    def _respelled(self, spec: GroupSpec, writer: str, given: dict[str, Any]) -> GroupSpec:
        """A group names its storage and its base image as the hub's owner does."""
        if spec.storage and "storage" in given:
            spec.storage = self._hub.grants.respell(spec.storage, writer)
        if spec.base_image and "base_image" in given:
            named = self._hub.as_user(self._hub.users.actor(writer)).images.find(spec.base_image)
            spec.base_image = self._hub.images.respell(named.name, writer)
        return spec

    def _completed(self, spec: GroupSpec) -> GroupSpec:
        kubeconfig, context, namespace = resolve(spec.kubeconfig, spec.context)
        storage = self._hub.library.storages.show(spec.storage)
        storages = self._hub.library.storages
        usable = storage.kind == "s3" and storages.location(storages.id_of(storage.ref)).writable
        if spec.storage and not usable:
            message = f"A group needs a bucket that takes writes, and {storage.name!r} is none."
            raise BadInput(message, field="storage")
        base = spec.base_image and self._hub.images.find(spec.base_image)
        if base and base.on_host:
            raise BadInput(f"{base.name} has no system of its own to run.", field="base_image")
        return replace(
            spec,
            kubeconfig=kubeconfig,
            context=context,
            namespace=spec.namespace or namespace,
            storage=storage.ref if usable else None,
            base_image=base.name if base else None,
        )


def is_tainted(node: Json, spec: GroupSpec) -> bool:
    return _dedicated_to(node) == dedication(spec)


def _dedicated_to(node: Json) -> str | None:
    taints = node["spec"].get("taints", [])
    return next((taint.get("value") for taint in taints if taint["key"] == DEDICATED), None)


def _taint(cluster: Cluster, *, wanted: bool) -> None:
    spec, value = cluster.spec, dedication(cluster.spec)
    nodes = cluster.nodes()
    if nodes is None:  # an admin may have seen to it, and `doctor` says that this is unknown
        return
    if wanted and (others := [n for n in nodes if _dedicated_to(n) not in (None, value)]):
        name = others[0]["metadata"]["name"]
        raise Conflict(f"The node {name} is dedicated to another group.", field="selector")
    for node in (node for node in nodes if is_tainted(node, spec) != wanted):
        taints = [taint for taint in node["spec"].get("taints", []) if taint["key"] != DEDICATED]
        taints += [{"key": DEDICATED, "value": value, "effect": "NoSchedule"}] * wanted
        version = {"resourceVersion": node["metadata"]["resourceVersion"]}
        try:
            changes = {"metadata": version, "spec": {"taints": taints}}
            cluster.api.patch("nodes", node["metadata"]["name"], changes)
        except Forbidden:
            raise Conflict(
                f"The hub may not change nodes. Have an admin run `{taint_command(spec)}"
                f"{'' if wanted else '-'}`, then try again."
            ) from None


def taint_command(spec: GroupSpec) -> str:
    taint = f"{DEDICATED}={dedication(spec)}:NoSchedule"
    return f"kubectl taint nodes -l {selector(spec.selector)} {taint}"
