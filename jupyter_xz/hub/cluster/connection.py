"""The hub's view of one group's cluster."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from jupyter_xz.runtimes.kubernetes import capacity
from jupyter_xz.runtimes.kubernetes.api import Api, Forbidden, Json
from jupyter_xz.runtimes.kubernetes.manifests import MANAGED
from jupyter_xz.runtimes.kubernetes.watch import Watch
from jupyter_xz.specs.errors import XzError
from jupyter_xz.specs.groups import GroupSpec, Host

T = TypeVar("T")
_FRESH_SECONDS = 2
_LIVE = "status.phase!=Succeeded,status.phase!=Failed"


def selector(labels: dict[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in labels.items())


class Cluster:
    def __init__(self, spec: GroupSpec) -> None:
        self.spec = spec
        self.api = Api(spec.kubeconfig, str(spec.context), str(spec.namespace))
        self._lock = threading.Lock()
        self._watches: dict[str, Watch] = {}
        self._answers: dict[str, tuple[float, Any]] = {}

    def objects(self, kind: str, *, wait: bool = True) -> dict[str, Json]:
        """Our pods or jobs, or the namespace's quotas. Watching begins at the first call."""
        with self._lock:
            if kind not in self._watches:
                labels = {} if kind == "resourcequotas" else MANAGED
                self._watches[kind] = Watch(self.api, kind, labelSelector=selector(labels))
        return self._watches[kind].objects(wait=wait)

    def nodes(self) -> list[Json] | None:
        """The group's nodes, or None without the right to see them."""

        def ask() -> list[Json] | None:
            with suppress(Forbidden):
                found = self.api.list("nodes", labelSelector=selector(self.spec.selector))
                return list(found["items"])
            return None

        return self._recent(f"nodes {self.spec.selector}", ask)

    def hosts(self) -> list[Host]:
        def ask() -> list[Host]:
            pods = self.api.list("pods", everywhere=True, fieldSelector=_LIVE, resourceVersion="0")
            return capacity.hosts(self.nodes() or [], pods["items"])

        return self._recent("hosts", ask)

    def last_event(self, uid: str) -> Json:
        def ask() -> Json:
            events = self.api.list("events", fieldSelector=f"involvedObject.uid={uid}")["items"]
            told = [event for event in events if event.get("lastTimestamp")]
            told = [event for event in told if not event["message"].startswith("Error: ")]  # curt
            # Times are whole seconds, and of two in one second the later name is the later event.
            return dict(
                max(told, key=lambda e: (e["lastTimestamp"], e["metadata"]["name"]), default={})
            )

        return self._recent(uid, ask)

    def close(self) -> None:
        for watch in list(self._watches.values()):
            watch.close()

    def _recent(self, key: str, ask: Callable[[], T]) -> T:
        """Ask, unless the answer or the error of a moment ago will do."""
        now = time.monotonic()
        answers = {k: a for k, a in self._answers.copy().items() if now < a[0] + _FRESH_SECONDS}
        self._answers = answers
        if (known := answers.get(key)) is None:
            try:
                answer: Any = ask()
            except XzError as error:
                answer = error
            known = self._answers[key] = time.monotonic(), answer
        if isinstance(known[1], XzError):
            raise known[1]
        return cast(T, known[1])
