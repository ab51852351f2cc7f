"""One cluster's API server, through the official client. Objects are plain JSON."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from jupyter_xz.specs.errors import BadInput, Conflict, NotFound, Outage, XzError

Json = dict[str, Any]
IN_CLUSTER = "in-cluster"  # the context of a hub that runs in a pod
_ACCOUNT_NAMESPACE = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"
_GROUPS = {
    "jobs": "batch",
    "networkpolicies": "networking.k8s.io",
    "selfsubjectaccessreviews": "authorization.k8s.io",
}
_UNSCOPED = ("nodes", "selfsubjectaccessreviews")
_TIMEOUT = (4, 20)  # seconds to connect, and to answer
_WATCH_SECONDS = 50


class Forbidden(XzError):
    """The cluster understood a request and would not do it."""


class Expired(XzError):
    """A watch asked for changes that the cluster no longer remembers."""


def resolve(kubeconfig: str | None, context: str | None) -> tuple[str | None, str, str]:
    """The kubeconfig, context and namespace that are meant, so that they can be pinned."""
    from kubernetes.config import kube_config

    paths = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    found = [os.path.abspath(os.path.expanduser(path)) for path in paths.split(os.pathsep) if path]
    if not any(map(os.path.exists, found)):
        # The CLI sends its own $KUBECONFIG, which means nothing to a hub in a pod.
        own_account = context == IN_CLUSTER or not (kubeconfig or context)
        if not (own_account and os.path.exists(_ACCOUNT_NAMESPACE)):
            raise BadInput(f"There is no kubeconfig at {paths}.", field="kubeconfig")
        with open(_ACCOUNT_NAMESPACE) as file:
            return None, IN_CLUSTER, file.read().strip()
    paths = os.pathsep.join(found)
    try:
        config = kube_config.KubeConfigMerger(paths).config
        contexts = {entry["name"]: entry["context"].value for entry in config["contexts"]}
        context = context or config.safe_get("current-context")
    except Exception:  # the parser's own message would quote the file, and so its keys
        raise BadInput(f"{paths} cannot be read as a kubeconfig.", field="kubeconfig") from None
    if context is None or context not in contexts:
        lacks = f"no context {context!r}" if context else "no current context"
        raise BadInput(f"{paths} has {lacks}. Name one of: {', '.join(contexts)}.", field="context")
    return paths, context, contexts[context].get("namespace") or "default"


class Api:
    def __init__(self, kubeconfig: str | None, context: str, namespace: str) -> None:
        self.namespace = namespace
        self.down_at = 0.0  # when a request last went unanswered, on the monotonic clock
        self._kubeconfig = kubeconfig
        self._context = context
        self._made: Any = None

    def use(self, kubeconfig: str | None) -> None:
        self._kubeconfig, self._made = kubeconfig, None

    @property
    def _client(self) -> Any:
        from kubernetes import client, config

        if self._made is None:
            settings = client.Configuration()
            try:
                if self._kubeconfig is None:
                    config.load_incluster_config(settings)
                else:
                    config.load_kube_config(self._kubeconfig, self._context, settings, False)
            except Exception as error:
                known = isinstance(error, config.ConfigException)
                cause = str(error).partition("{")[0] if known else type(error).__name__
                raise self._outage(f"its kubeconfig cannot be used ({cause})") from None
            settings.retries, settings.connection_pool_maxsize = False, 64
            self._made = client.ApiClient(settings)
        return self._made

    def get(self, kind: str, name: str, *, seconds: float | None = None) -> Json | None:
        with suppress(NotFound):
            return self._call("GET", f"{self._path(kind)}/{name}", seconds=seconds)
        return None

    def list(self, kind: str, *, everywhere: bool = False, **query: Any) -> Json:
        return self._call("GET", self._path(kind, everywhere), **query)

    def create(self, body: Json, **query: Any) -> Json | None:
        """None if it exists already."""
        kind = f"{body['kind'].lower()}s".replace("policys", "policies")
        with suppress(Conflict):
            return self._call("POST", self._path(kind), body, **query)
        return None

    def patch(self, kind: str, name: str, changes: Json) -> None:
        with suppress(NotFound):
            self._call("PATCH", f"{self._path(kind)}/{name}", changes)

    def delete(self, kind: str, name: str = "", **query: Any) -> None:
        """One object, or with a `labelSelector` many."""
        assert name or query["labelSelector"]
        with suppress(NotFound):
            path = f"{self._path(kind)}/{name}".rstrip("/")
            self._call("DELETE", path, propagationPolicy="Background", **query)

    def may(self, verb: str, kind: str, *, everywhere: bool = False) -> bool:
        resource, _, part = kind.partition("/")
        asked = {"verb": verb, "resource": resource, "subresource": part}
        asked["group"] = _GROUPS.get(kind, "")
        asked["namespace"] = "" if everywhere else self.namespace
        review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview"}
        answer = self.create(review | {"spec": {"resourceAttributes": asked}})
        return bool(answer and answer["status"]["allowed"])

    def watch(self, kind: str, version: str, **query: Any) -> Iterator[tuple[str, Json]]:
        """Changes since `version`, for about a minute."""
        query |= {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": version}
        query["timeoutSeconds"] = str(_WATCH_SECONDS)
        with self._errors():
            reply = self._open("GET", self._path(kind), None, _WATCH_SECONDS + 10, query)
            with closing(reply):
                for line in reply:
                    event = json.loads(line)
                    if event["type"] == "ERROR":
                        raise self._refusal(event["object"]["code"], event["object"])
                    yield event["type"], event["object"]

    def forward(self, pod: str, port: int) -> Any:
        """A websocket to a port on the pod's own loopback."""
        from kubernetes.stream import ws_client

        path = f"{self._path('pods')}/{pod}/portforward"
        _, url, headers, *_ = self._serialize("GET", path, None, {"ports": str(port)})
        headers["sec-websocket-protocol"] = ws_client.V4_CHANNEL_PROTOCOL
        url = ws_client.get_websocket_url(url)
        return ws_client.create_websocket(self._client.configuration, url, headers)

    def _path(self, kind: str, everywhere: bool = False) -> str:
        scope = "" if everywhere or kind in _UNSCOPED else f"namespaces/{self.namespace}/"
        group = f"apis/{_GROUPS[kind]}" if kind in _GROUPS else "api"
        return f"/{group}/v1/{scope}{kind}"

    def _serialize(self, method: str, path: str, body: Json | None, query: dict[str, str]) -> Any:
        media = "application/merge-patch+json" if method == "PATCH" else "application/json"
        return self._client.param_serialize(
            method,
            path,
            query_params=list(query.items()),
            header_params={"Accept": "application/json", "Content-Type": media},
            body=body,
            auth_settings=["BearerToken"],
        )

    def _open(
        self,
        method: str,
        path: str,
        body: Json | None,
        seconds: float | None,
        query: dict[str, str],
    ) -> Any:
        request = self._serialize(method, path, body, query)
        timeout = (_TIMEOUT[0], seconds or _TIMEOUT[1])
        reply = self._client.call_api(*request, _request_timeout=timeout).response
        if reply.status >= 400:
            said = {}
            with suppress(ValueError):  # a proxy's page
                said = json.loads(reply.data)
            raise self._refusal(reply.status, said)
        return reply

    def _call(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        seconds: float | None = None,
        **query: Any,
    ) -> Json:
        with self._errors():
            return dict(json.loads(self._open(method, path, body, seconds, query).data))

    @contextmanager
    def _errors(self) -> Iterator[None]:
        from kubernetes.client import ApiException
        from urllib3.exceptions import HTTPError

        try:
            yield
        except (ApiException, HTTPError, OSError, json.JSONDecodeError) as error:
            tls = "SSL" in str(error)
            raise self._outage(
                "the TLS connection fails" if tls else "it gives no answer"
            ) from None

    def _refusal(self, code: int, status: Json) -> XzError:
        said = str(status.get("message") or f"HTTP {code}")[:600]
        if code == 401:
            self._made = None  # the kubeconfig may have a new login by now
            return self._outage("it refuses the login in the kubeconfig")
        if code == 429 or code >= 500:
            return self._outage(said)
        kind = {404: NotFound, 409: Conflict, 410: Expired}.get(code, Forbidden)
        return kind(f"The cluster refused: {said}")

    def _outage(self, cause: str) -> Outage:
        self.down_at = time.monotonic()
        return Outage(f"The cluster {self._context!r} cannot be reached: {cause}.")
