"""A hub on a small disk of its own, a bucket behind a line that can be cut, and the cluster."""

import json
import shutil
import sysconfig
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from tests.support import s3
from tests.support.cluster import ADDRESS, Cluster, control, new_cluster
from tests.support.containers import run

DISK = "1500m"


@dataclass
class World:
    cluster: Cluster
    bucket: s3.Bucket
    proxy: s3.Proxy

    @property
    def hub(self):
        return self.cluster.hub


def _lend_torch(cluster):
    """Pods mount this Python's packages from a claim, which is quicker than an image of them."""
    size, name = {"storage": "1Gi"}, f"{cluster.namespace}-packages"
    common = {"accessModes": ["ReadWriteMany"], "storageClassName": name}
    volume = common | {"capacity": size, "hostPath": {"path": sysconfig.get_path("purelib")}}
    claim = common | {"resources": {"requests": size}}
    for kind, spec in (("PersistentVolume", volume), ("PersistentVolumeClaim", claim)):
        body = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
        cluster.kubectl("create", "-f-", input=json.dumps(body))
    cluster.hub.xz("storage", "add", "packages", f"pvc://{name}")


def _keep_evidence(cluster, folder):
    """The hub's disk and the cluster are about to go."""
    for pattern in ("hub.db*", "**/*.log", "**/*.jsonl", "**/status.json"):
        for path in cluster.hub.home.glob(pattern):
            (copy := folder / path.relative_to(cluster.hub.home)).parent.mkdir(
                parents=True, exist_ok=True
            )
            shutil.copy(path, copy)
    (folder / "cluster.yaml").write_text(cluster.kubectl("get", "pods,jobs,events", "-o=yaml"))
    print("The logs and the cluster's objects are in", folder)


@contextmanager
def new_world(folder):
    control("exec", "true")  # from here on, mounts and processes are the test cluster's own
    with ExitStack() as stack:
        (home := folder / "xz").mkdir()
        run("mount", "-t", "tmpfs", "-o", f"size={DISK}", "soak", home)
        stack.callback(run, "umount", "--lazy", home)
        cluster = stack.enter_context(new_cluster(folder))
        server = cluster.bucket.server
        proxy, bucket = stack.enter_context(s3.Proxy(server, ADDRESS)), server.bucket()
        reach = bucket.url, "--endpoint", proxy.endpoint, "--default"
        cluster.hub.xz("storage", "add", "lake", *reach, env=server.env)
        cluster.add_queue("cluster")
        _lend_torch(cluster)
        try:
            yield World(cluster, bucket, proxy)
        except BaseException:
            _keep_evidence(cluster, folder / "evidence")
            raise
