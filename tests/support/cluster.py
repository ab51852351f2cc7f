"""A real Kubernetes cluster, and a hub that may do there only what deploy/ grants."""

import json
import os
import secrets
import socket
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from jupyter_xz.specs.wire import splice
from tests.support import require, s3, wait_for
from tests.support.containers import BASE, HOW, TOOLS, need, run
from tests.support.hub import Hub, new_hub

ROOT = Path(__file__).parents[2]
REGISTRY = os.environ.get("TEST_REGISTRY")
ADDRESS = os.environ.get("TEST_ADDRESS")  # of this computer, as pods reach it
BASE_IMAGE = f"{REGISTRY}/xz-test-base:1"
GPU = "nvidia.com/gpu"


def kubectl(*words, input=None):
    """As an admin, and never with the user's own kubeconfig."""
    return run("kubectl", f"--kubeconfig={os.environ['TEST_KUBECONFIG']}", *words, input=input)


def control(*words):
    """Act on the test cluster's nodes."""
    require(os.environ.get("TESTCLUSTER_DIR"), "node faults", "It needs the test cluster.")
    return run(ROOT / "tests/cluster/testcluster", *words)


@contextmanager
def power_cut(host):
    control("kill-node", host)
    try:
        yield
    finally:
        control("start-node", host)


@contextmanager
def partition(host):
    control("exec", "ip", "link", "set", host, "down")
    try:
        yield
    finally:
        control("exec", "ip", "link", "set", host, "up")


def hosts():
    return kubectl("get", "nodes", "-o=jsonpath={.items[*].metadata.name}").split()


@cache
def prepare():
    names = "TEST_KUBECONFIG", "TEST_REGISTRY", "TEST_ADDRESS"
    how = f"Run `make test-cluster` as root with cgroup v1, or set {', '.join(names)}."
    require(all(map(os.environ.get, names)), "cluster", how)
    need("skopeo")
    require(BASE.exists() and (TOOLS / "toolbox").exists(), "cluster", HOW)
    env = {"XZ_TOOLBOX": str(TOOLS / "toolbox"), "XZ_INSECURE_REGISTRIES": REGISTRY}
    run(Path(sys.executable).with_name("jupyter-xz"), "toolbox", "build", env=os.environ | env)
    run("skopeo", "copy", "--dest-tls-verify=false", f"oci:{BASE}:latest", f"docker://{BASE_IMAGE}")
    kubectl("apply", "-f", ROOT / "deploy/cluster.yaml")
    return env


def add_volumes(count):
    """The test cluster has no provisioner. Its nodes share these folders, as they would NFS."""
    volumes = []
    for name in (secrets.token_hex(6) for _ in range(count)):
        (folder := Path(os.environ["TESTCLUSTER_DIR"], "volumes", name)).mkdir(parents=True)
        folder.chmod(0o777)
        spec = {"capacity": {"storage": "100Gi"}, "hostPath": {"path": str(folder)}}
        spec["accessModes"] = ["ReadWriteOnce", "ReadWriteMany"]
        metadata = {"name": name}
        volumes.append(
            {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec}
        )
    kubectl("create", "-f-", input="\n".join(map(json.dumps, volumes)))


class Line:
    """The hub's way to the API server, which a test can cut."""

    def __init__(self, server):
        self._upstream = server.hostname, server.port or 443
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._open, self._cut = set(), False
        self.url = f"https://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while caller := self._listener.accept()[0]:
                threading.Thread(target=self._join, args=(caller,), daemon=True).start()

    def _join(self, caller):
        self._open.add(caller)
        with caller, suppress(OSError):
            if not self._cut:
                upstream = socket.create_connection(self._upstream)
                for end in (caller, upstream):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                splice(caller, upstream)
        self._open.discard(caller)

    @contextmanager
    def cut(self):
        self._cut = True
        for caller in self._open.copy():
            with suppress(OSError):
                caller.shutdown(socket.SHUT_RDWR)
        try:
            yield
        finally:
            self._cut = False


@dataclass
class Cluster:
    hub: Hub
    namespace: str
    bucket: s3.Bucket
    line: Line
    kubeconfig: Path  # of the hub's account

    def kubectl(self, *words, **options):
        return kubectl(f"--namespace={self.namespace}", *words, **options)

    def get(self, kinds):
        return json.loads(self.kubectl("get", kinds, "-o=json"))["items"]

    def objects(self, kinds="pods,jobs,services,secrets"):
        return self.kubectl("get", kinds, "-o=name").split()

    def claim(self, name):
        spec = {
            "accessModes": ["ReadWriteMany" if "TESTCLUSTER_DIR" in os.environ else "ReadWriteOnce"]
        }
        spec["resources"] = {"requests": {"storage": "1Gi"}}
        metadata = {"name": name, "labels": {"made-by": "test"}}
        body = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata}
        self.kubectl("create", "-f-", input=json.dumps(body | {"spec": spec}))

    def add_queue(self, name, *options, queue=()):
        """With a group of its own."""
        place = "--kubeconfig", self.kubeconfig, "--registry", REGISTRY, "--base-image", BASE_IMAGE
        self.hub.xz("group", "add", name, *place, *options)
        self.hub.xz("queue", "add", name, "--group", name, *queue)

    def train(self, name, script, *options, queue="cluster", **how):
        (folder := self.hub.folder / "project").mkdir(exist_ok=True)
        words = "--queue", queue, "--name", name, *options, "--shell", script
        return self.hub.xz("train", *words, cwd=folder, **how)

    def await_reason(self, name, text, kind="tasks"):
        def shown():
            found = self.hub.api.call("GET", f"{kind}/{name}")
            assert found["state"] != "running", found
            return text in found["reason"] and found

        return wait_for(shown, what=f"{name} to say {text!r}", every=0.25)

    def hosts_of(self, task):
        return [instance["node"] for instance in self.hub.task(task)["instances"]]


def _account(namespace, folder, cluster_roles):
    def here(*words):
        return kubectl(f"--namespace={namespace}", *words)

    account = f"--serviceaccount={namespace}:hub"
    here("create", "serviceaccount", "hub")
    here("apply", "-f", ROOT / "deploy/role.yaml")
    here("create", "rolebinding", "hub", "--role=jupyter-xz", account)
    for role in cluster_roles:
        here(
            "create", "clusterrolebinding", f"{namespace}-{role}", f"--clusterrole={role}", account
        )
    admin = json.loads(kubectl("config", "view", "--minify", "--flatten", "-o=json"))
    cluster = admin["clusters"][0]["cluster"]
    server = urlsplit(cluster["server"])
    line = Line(server)
    config = {
        "current-context": "team",
        "contexts": [
            {"name": "team", "context": {"cluster": "c", "user": "u", "namespace": namespace}}
        ],
        "clusters": [{"name": "c", "cluster": cluster | {"server": line.url}}],
        "users": [
            {
                "name": "u",
                "user": {"token": here("create", "token", "hub", "--duration=3h").strip()},
            }
        ],
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    return line, folder / "kubeconfig"


@contextmanager
def new_cluster(folder, *, env=None, cluster_roles=()):
    """A namespace at the `baseline` level, and a hub whose default storage pods can reach."""
    env, namespace = prepare() | (env or {}), f"xz-test-{secrets.token_hex(3)}"
    with ExitStack() as stack:
        kubectl("create", "namespace", namespace)
        stack.callback(kubectl, "delete", "namespace", namespace, "--wait=false")
        for role in cluster_roles:
            binding = "clusterrolebinding", f"{namespace}-{role}"
            stack.callback(kubectl, "delete", *binding, "--ignore-not-found")
        kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=baseline")
        if "TESTCLUSTER_DIR" in os.environ:
            add_volumes(16)
        line, kubeconfig = _account(namespace, folder, cluster_roles)
        server = stack.enter_context(s3.minio(folder / "minio", host=ADDRESS))
        hub, bucket = stack.enter_context(new_hub(folder, env=env)), server.bucket()
        reach = "--endpoint", server.endpoint, "--default"
        hub.xz("storage", "add", "bucket", bucket.url, *reach, env=server.env)
        yield Cluster(hub, namespace, bucket, line, kubeconfig)
