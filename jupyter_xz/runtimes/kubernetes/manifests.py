"""The objects that a machine or a task is on a cluster. Nothing here talks to one."""

import hashlib
import re
import unicodedata
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from jupyter_xz.runtimes.base import WORK
from jupyter_xz.runtimes.kubernetes.api import Json
from jupyter_xz.specs.compute import QueueSpec, Resources
from jupyter_xz.specs.groups import GroupSpec, parse_toleration
from jupyter_xz.specs.images import TOOLBOX
from jupyter_xz.specs.machines import MachineSpec
from jupyter_xz.specs.nodes import POD_COPIES, POD_STATE, TOKEN_VARIABLE, Bind
from jupyter_xz.specs.storages import CLAIM
from jupyter_xz.specs.tasks import SHM_SIZE, TaskSpec
from jupyter_xz.specs.units import parse_duration, parse_size
from jupyter_xz.specs.work import WorkSpec

MANAGED = {"app.kubernetes.io/managed-by": "jupyter-xz"}
ID_LABEL = "jupyter-xz/id"
INDEX_LABEL = "batch.kubernetes.io/job-completion-index"
DEDICATED = "jupyter-xz/dedicated"  # the taint
GATE = "jupyter-xz/placement"  # holds a pod until the hub has named the nodes to avoid
CONTAINER = "main"
MACHINE_PRIORITY = "jupyter-xz-machine"
_HOSTNAME = "kubernetes.io/hostname"
_FLUSH_SECONDS = 120  # beyond the grace, to upload what was saved
_FS_GROUP = 100
_MOST_FAILURES = 10_000  # the hub counts restarts, and the Job must never give up first


@dataclass(kw_only=True)
class Order:
    """One start of a machine or a task."""

    id: str
    name: str  # as the user typed it
    start: int  # tells this start's objects from those of earlier ones
    spec: MachineSpec | TaskSpec
    group: GroupSpec
    queue: QueueSpec
    resources: Resources
    image: str
    toolbox: str
    binds: list[Bind]  # from below POD_STATE or POD_COPIES, or from a claim's pvc:// address


def object_name(key: str, name: str, start: int) -> str:
    """Names may be any text, and objects' only short lower-case ASCII. The id sets them apart."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    words = re.findall("[a-z0-9]+", re.sub("[^a-z0-9]+", "-", plain)[:24])
    return "-".join(["xz", *words, key[:10], str(start)])


def claim_name(key: str, part: str) -> str:
    return f"xz-{key}-{part}"


def ports_of(key: str) -> tuple[int, int]:
    """The agent's ports, for the hub and for peers. On the host's network they must differ."""
    first = 20000 + 2 * (int(key[:8], 16) % 4000)
    return first, first + 1


def secret(order: Order, token: str) -> Json:
    return _object(order, "Secret") | {"immutable": True, "stringData": {"token": token}}


def claims(order: Order) -> list[Json]:
    """A machine's cache, and its copies of mounts, which a full cache must not hold up."""
    if not isinstance(order.spec, MachineSpec):
        return []
    spec: Json = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": _size(order.spec.cache_size)}},
    }
    if order.group.storage_class:
        spec["storageClassName"] = order.group.storage_class
    return [
        _object(order, "PersistentVolumeClaim", claim_name(order.id, part)) | {"spec": spec}
        for part in ("cache", "mounts")
    ]


def services(order: Order, nodes: int) -> list[Json]:
    """One that names a task's pods, and one for each pod that has ports to open."""
    if not isinstance(order.spec, TaskSpec):
        return []
    name, selector = _name(order), {ID_LABEL: order.id}
    headless = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": selector}
    ports = [{"name": f"port-{port}", "port": port} for port in order.spec.ports]
    return [_object(order, "Service") | {"spec": headless}] + [
        _object(order, "Service", f"{name}-port-{slot}")
        | {
            "spec": {
                "type": "NodePort",
                "selector": selector | {INDEX_LABEL: str(slot)},
                "ports": ports,
            }
        }
        for slot in range(nodes if ports else 0)
    ]


def policies(order: Order) -> list[Json]:
    """Ranks ask each other for no proof, so only a task's own pods may reach them."""
    if not isinstance(order.spec, TaskSpec) or "host" in order.spec.network:
        return []
    own = {"matchLabels": {ID_LABEL: order.id}}
    ingress: list[Json] = [{"from": [{"podSelector": own}]}]
    if order.spec.ports:
        ingress.append({"ports": [{"port": port} for port in order.spec.ports]})
    spec = {"podSelector": own, "policyTypes": ["Ingress"], "ingress": ingress}
    return [_object(order, "NetworkPolicy") | {"apiVersion": "networking.k8s.io/v1", "spec": spec}]


def workload(order: Order, nodes: int) -> Json:
    """A machine's Pod or a task's Job."""
    template = _template(order)
    if not isinstance(order.spec, TaskSpec):
        return dict(merge(_object(order, "Pod"), template))
    job: Json = _object(order, "Job") | {"apiVersion": "batch/v1"}
    job["spec"] = {
        "completionMode": "Indexed",
        "completions": nodes,
        "parallelism": nodes,
        # With these two, a pod that is taken out of the Job is replaced with no back-off.
        "backoffLimitPerIndex": _MOST_FAILURES,
        "podReplacementPolicy": "Failed",
        "template": template,
    }
    if order.queue.kueue:
        job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] = order.queue.kueue
        job["spec"]["suspend"] = True
    if order.queue.volcano:
        job["metadata"]["annotations"] |= _volcano(order.queue.volcano, nodes)
        template["metadata"]["annotations"] |= _volcano(order.queue.volcano, nodes)
    return job


def requests(spec: WorkSpec, resources: Resources) -> dict[str, str]:
    """What one pod asks for, which is also its limit."""
    found = {name: str(count) for name, count in resources.accelerators.items() if count}
    found.update(word.split("=") for word in getattr(spec, "network", ()) if "=" in word)
    if resources.cpu:
        found["cpu"] = f"{max(round(resources.cpu * 1000), 1)}m"
    if resources.memory:
        found["memory"] = _size(resources.memory)
    return found


def merge(base: Any, over: Any) -> Any:
    """Mappings merge, and null removes a key. Lists add up, and entries of one name merge."""
    if isinstance(base, dict) and isinstance(over, dict):
        merged = base | {key: merge(base.get(key), value) for key, value in over.items()}
        return {key: value for key, value in merged.items() if value is not None}
    if isinstance(base, list) and isinstance(over, list):
        merged_list = list(base)
        for entry in over:
            same = [
                i for i, old in enumerate(merged_list) if _key(old) and _key(old) == _key(entry)
            ]
            if same:
                merged_list[same[0]] = merge(merged_list[same[0]], entry)
            else:
                merged_list.append(entry)
        return merged_list
    return over


def _key(entry: Any) -> Any:
    return (entry.get("mountPath") or entry.get("name")) if isinstance(entry, dict) else None


def _name(order: Order) -> str:
    return object_name(order.id, order.name, order.start)


def _object(order: Order, kind: str, name: str | None = None) -> Json:
    metadata = {"name": name or _name(order), "namespace": order.group.namespace}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata | _marks(order)}


def _marks(order: Order) -> Json:
    return {
        "labels": MANAGED | {ID_LABEL: order.id},
        "annotations": {"jupyter-xz/name": order.name},
    }


def _size(text: str) -> str:
    size = parse_size(text)
    units = (("Gi", 30), ("Mi", 20), ("Ki", 10), ("", 0))
    return next(f"{size >> bits}{unit}" for unit, bits in units if not size % (1 << bits))


def _volcano(queue: str, members: int) -> dict[str, str]:
    names = "scheduling.volcano.sh/queue-name", "scheduling.volcano.sh/group-min-member"
    return dict(zip(names, (queue, str(members)), strict=True))


def _template(order: Order) -> Json:
    group, task = order.group, order.spec if isinstance(order.spec, TaskSpec) else None
    wanted = requests(order.spec, order.resources)
    resources = {"requests": wanted, "limits": dict(wanted)}
    volumes, mounts = _volumes(order, task.shm_size if task else SHM_SIZE)
    token = {"secretKeyRef": {"name": _name(order), "key": "token"}}
    main: Json = {
        "name": CONTAINER,
        "image": order.image,
        "command": [f"{TOOLBOX}/python/bin/python3", "-I", "-m", "jupyter_xz.agent.first_process"],
        "args": ["--pod", str(ports_of(order.id)[0])],
        "workingDir": "/",
        "env": [{"name": TOKEN_VARIABLE, "valueFrom": token}],
        "resources": resources,
        "volumeMounts": mounts,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    if not any(name.startswith("nvidia.com/") for name in wanted):  # CUDA images ask for all
        main["env"].append({"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"})
    # /work is read-only, so the places of what is mounted in it must be there before.
    places = {bind.target for bind in order.binds if str(PurePosixPath(bind.target).parent) == WORK}
    script = f'cp -pR {TOOLBOX} /volume/toolbox && cd /volume && mkdir -p "$@"'
    setup = {
        "name": "toolbox",
        "image": order.toolbox,
        "command": ["sh", "-c", script, "sh", *sorted(place.lstrip("/") for place in places)],
        "resources": resources,
        "volumeMounts": [{"name": "toolbox", "mountPath": "/volume"}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    tolerations = [parse_toleration(text) for text in group.tolerations]
    tolerations += [{"key": DEDICATED, "value": dedication(group)}] * group.dedicated
    tolerations += [{"key": name, "operator": "Exists"} for name in order.resources.accelerators]
    spec: Json = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": int(parse_duration(task.grace if task else "30s"))
        + _FLUSH_SECONDS,
        "securityContext": {"fsGroup": _FS_GROUP, "fsGroupChangePolicy": "OnRootMismatch"},
        "schedulingGates": [{"name": GATE}],
        "schedulerName": "volcano" if order.queue.volcano else None,
        "nodeSelector": group.selector,
        "tolerations": tolerations,
        "imagePullSecrets": [{"name": name} for name in group.pull_secrets],
        "initContainers": [setup],
        "containers": [main],
        "volumes": volumes,
    }
    metadata = _marks(order)
    metadata["annotations"]["kubectl.kubernetes.io/default-container"] = CONTAINER
    if task:
        spec |= {"subdomain": _name(order), "affinity": _affinity(order, task)}
        if task.priority != "normal":
            spec["priorityClassName"] = f"jupyter-xz-{task.priority}"
        _connect(task, ports_of(order.id), metadata, spec)
    else:
        spec["priorityClassName"] = MACHINE_PRIORITY
        if order.queue.volcano:
            metadata["annotations"] |= _volcano(order.queue.volcano, 1)
        if order.queue.kueue:
            metadata["labels"]["kueue.x-k8s.io/queue-name"] = order.queue.kueue
    filled = {key: value for key, value in spec.items() if value not in (None, [], {})}
    template = merge({"metadata": metadata, "spec": filled}, group.pod_template)
    return dict(merge(template, order.spec.pod_template))


def dedication(group: GroupSpec) -> str:
    """The value of the taint on a dedicated group's nodes."""
    return object_name(hashlib.sha256(group.name.encode()).hexdigest(), group.name, 0)[:-2]


def _volumes(order: Order, shm_size: str) -> tuple[list[Json], list[Json]]:
    durable = isinstance(order.spec, MachineSpec)
    copies = {"persistentVolumeClaim": {"claimName": claim_name(order.id, "mounts")}}
    volumes: dict[str, Json] = {
        "toolbox": {"emptyDir": {}},
        "state": {"emptyDir": {}},
        "copies": copies if durable else {"emptyDir": {}},
        "shm": {"emptyDir": {"medium": "Memory", "sizeLimit": _size(shm_size)}},
    }
    mounts: list[Json] = [
        {"name": "toolbox", "mountPath": TOOLBOX, "subPath": "toolbox", "readOnly": True},
        {"name": "toolbox", "mountPath": WORK, "subPath": "work", "readOnly": True},
        {"name": "state", "mountPath": POD_STATE},
        {"name": "copies", "mountPath": POD_COPIES},
        {"name": "shm", "mountPath": "/dev/shm"},
    ]
    names: dict[str, str] = {}
    for bind in order.binds:
        if bind.source.startswith(CLAIM):
            claim, _, path = bind.source.removeprefix(CLAIM).partition("/")
            name = names.setdefault(claim, f"claim-{len(names)}")
            volumes[name] = {"persistentVolumeClaim": {"claimName": claim}}
        elif (source := PurePosixPath(bind.source)).is_relative_to(POD_COPIES):
            name, path = "copies", str(source.relative_to(POD_COPIES))
        else:
            name, path = "state", str(source.relative_to(POD_STATE))
        mount: Json = {"name": name, "mountPath": bind.target} | ({"subPath": path} if path else {})
        mounts.append(mount | ({"readOnly": True} if bind.read_only else {}))
    return [{"name": name} | volume for name, volume in volumes.items()], mounts


def _affinity(order: Order, task: TaskSpec) -> Json:
    affinity: Json = {}
    if task.on:
        terms = [{"matchFields": [host_rule("In", host)]} for host in task.on]
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        affinity["nodeAffinity"] = required
    if task.placement:
        spread = task.placement == "spread"
        others = {"matchLabels": {ID_LABEL: order.id} if spread else dict(MANAGED)}
        term = {
            "weight": 100,
            "podAffinityTerm": {"labelSelector": others, "topologyKey": _HOSTNAME},
        }
        affinity["podAntiAffinity" if spread else "podAffinity"] = {
            "preferredDuringSchedulingIgnoredDuringExecution": [term]
        }
    return affinity


def host_rule(operator: str, host: str) -> Json:
    return {"key": "metadata.name", "operator": operator, "values": [host]}


def _connect(task: TaskSpec, own_ports: tuple[int, int], metadata: Json, spec: Json) -> None:
    main, ports = spec["containers"][0], list(task.ports)
    if "host" in task.network:
        spec |= {"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"}
        ports += own_ports  # so that the scheduler puts no two pods that need them on one host
    if any("=" in word for word in task.network):  # RDMA pins memory
        main["securityContext"] = {"capabilities": {"add": ["IPC_LOCK"]}}
    if attachments := [word for word in task.network if word != "host" and "=" not in word]:
        metadata["annotations"]["k8s.v1.cni.cncf.io/networks"] = ",".join(attachments)
    if ports:
        main["ports"] = [{"containerPort": port} for port in ports]
