"""Groups: this computer, or the nodes of a Kubernetes cluster that a selector picks."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from jupyter_xz.specs.base import Spec
from jupyter_xz.specs.errors import BadInput
from jupyter_xz.specs.images import parse_reference
from jupyter_xz.specs.names import check_name, check_object_name
from jupyter_xz.specs.units import parse_duration, parse_size
from jupyter_xz.specs.work import check_pod_template

DATA_CACHE_SIZE = "100GiB"
_KEY = r"(?:[a-z0-9.-]{1,253}/)?[A-Za-z0-9][\w.-]{0,62}"
_VALUE = r"[\w.-]{0,63}"
_EFFECTS = {name.lower(): name for name in ("NoSchedule", "PreferNoSchedule", "NoExecute")}


@dataclass(kw_only=True)
class GroupSpec(Spec):
    """The hub fills in the context, the namespace and the storage when the group is added."""

    name: str
    kubeconfig: str | None = None  # a path on the hub's computer, or several as in $KUBECONFIG
    context: str | None = None
    namespace: str | None = None
    selector: dict[str, str] = field(default_factory=dict)  # labels that its nodes have
    dedicated: bool = False  # its nodes are tainted, so that no other work lands there
    storage: str | None = None  # the bucket through which files travel
    registry: str | None = None  # HOST[/PATH], for the toolbox and saved images
    base_image: str | None = None  # by default the official slim image of the hub's Python
    share_claim: str | None = None  # holds /work/share, in place of the storage
    cache_claim: str | None = None  # holds the cache of datasets that tasks share
    data_cache_size: str = DATA_CACHE_SIZE
    prometheus: str | None = None  # the URL of a server that has the DCGM exporter's metrics
    storage_class: str | None = None  # of machines' claims
    pull_secrets: list[str] = field(default_factory=list)
    tolerations: list[str] = field(default_factory=list)  # KEY[=VALUE][:EFFECT]
    start_timeout: str = "10m"  # for a pod that cannot start
    pod_template: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_name(self.name)
        for name in ("namespace", "share_claim", "cache_claim", "storage_class"):
            if (value := getattr(self, name)) is not None:
                check_object_name(value, name)
        for secret in self.pull_secrets:
            check_object_name(secret, "pull_secrets")
        for key, value in self.selector.items():
            if not re.fullmatch(f"{_KEY}={_VALUE}", f"{key}={value}", re.ASCII):
                label = json.dumps(f"{key}={value}"[:100])
                raise BadInput(f"{label} is not a Kubernetes label.", field="selector")
        if self.dedicated and not self.selector:
            raise BadInput("A dedicated group needs a selector for its nodes.", field="selector")
        if self.registry is not None:
            self.registry = self.registry.strip().rstrip("/")
            parse_reference(f"{self.registry}/jupyter-xz", "registry")
        for text in self.tolerations:
            parse_toleration(text)
        if not parse_duration(self.start_timeout, "start_timeout"):
            raise BadInput("start_timeout must be above 0.", field="start_timeout")
        parse_size(self.data_cache_size, "data_cache_size")
        if self.prometheus is not None and not re.fullmatch(r"https?://[^@\s]+", self.prometheus):
            message = "Write Prometheus's URL like http://prometheus:9090, with no password in it."
            raise BadInput(message, field="prometheus")
        check_pod_template(self.pod_template)


def parse_toleration(text: str) -> dict[str, str]:
    """Read a taint as `kubectl taint` spells it. With no value, any value is tolerated."""
    match = re.fullmatch(rf"({_KEY})(?:=({_VALUE}))?(?::(\w+))?", text.strip(), re.ASCII)
    if not match or (match[3] and match[3].lower() not in _EFFECTS):
        raise BadInput(
            f"{text[:100]!r} is not a toleration. Write KEY[=VALUE][:EFFECT], where the effect is "
            f"one of {', '.join(_EFFECTS.values())}.",
            field="tolerations",
        )
    key, value, effect = match.groups()
    found = {"key": key} | ({"operator": "Exists"} if value is None else {"value": value})
    return found | ({"effect": _EFFECTS[effect.lower()]} if effect else {})


@dataclass(kw_only=True)
class Host:
    """One of a cluster's nodes. What is free is what no pod has requested."""

    name: str
    ready: bool  # and not cordoned
    cpu: float
    free_cpu: float
    memory_bytes: int
    free_memory_bytes: int
    accelerators: dict[str, int]
    free_accelerators: dict[str, int]


@dataclass(kw_only=True)
class Group:
    name: str
    cpu: int
    memory_bytes: int
    accelerators: dict[str, int]
    free_accelerators: dict[str, int]
    spec: GroupSpec | None = None  # missing for this computer
    nodes: list[Host] = field(default_factory=list)
    avoided: dict[str, str] = field(default_factory=dict)  # nodes that get no new work, and why
    warnings: list[str] = field(default_factory=list)
