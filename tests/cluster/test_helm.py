"""`helm install`, two users, and `helm upgrade` while they train."""

import base64
import json
import secrets
from contextlib import suppress

import pytest

from jupyter_xz.specs.errors import Unavailable
from tests.support import s3, wait_for
from tests.support.cluster import ADDRESS, BASE_IMAGE, REGISTRY, add_volumes, kubectl, prepare
from tests.support.helm import CHART, helm, hub_image, values_file
from tests.support.team import Member
from tests.support.work import await_lines, await_state, events, lines, sh, write

pytestmark = [pytest.mark.cluster, pytest.mark.slow, pytest.mark.timeout(1500)]
TRAIN = """
    import os, time
    import jupyter_xz as xz

    print(open("/opt/added").read().strip())
    weight, step = 0.0, 0
    while not os.path.exists("/work/share/enough"):
        step, weight = step + 1, weight + 0.01 * (3 - weight)
        xz.log(step=step, loss=(3 - weight) ** 2)
        print("step", step, flush=True)
        time.sleep(0.1)
"""


@pytest.fixture
def installed(tmp_path):
    prepare()
    add_volumes(8)
    namespace = f"xz-helm-{secrets.token_hex(3)}"
    here = f"--namespace={namespace}"
    kubectl("create", "namespace", namespace)
    kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=baseline")
    with s3.minio(tmp_path / "minio", host=ADDRESS) as server:
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}}
        kubectl(here, "create", "-f-", input=json.dumps(secret | {"stringData": server.env}))
        bucket = server.bucket()
        values = values_file(
            tmp_path,
            image=hub_image(tmp_path),
            bucket={"url": bucket.url, "endpoint": server.endpoint, "secret": "keys"},
            registry={"address": REGISTRY},
            group={"base_image": BASE_IMAGE},
            env=[{"name": "XZ_INSECURE_REGISTRIES", "value": REGISTRY}],
            priorityClasses=False,  # the other tests' deploy/cluster.yaml has made them
        )
        try:
            helm("install", "xz", CHART, here, values, "--wait", "--timeout=10m")
            yield here, values, bucket
        finally:
            print(kubectl(here, "get", "pods"), kubectl(here, "logs", "deployment/xz-hub"))
            helm("uninstall", "xz", here)
            kubectl("delete", "namespace", namespace, "--wait=false")


def test_two_users_work_through_an_upgrade(installed, tmp_path):
    here, values, bucket = installed

    def field(name, path):
        return kubectl(here, "get", name, f"-o=jsonpath={{{path}}}")

    url = f"http://{field('service/xz-hub', '.spec.clusterIP')}:8888/"
    token = base64.b64decode(field("secret/xz-hub", ".data.token")).decode()
    admin = Member(tmp_path / "admin", url, "admin", token)
    assert kubectl(here, "exec", "deployment/xz-hub", "--", "id", "-u").strip() == "1000"
    checks = admin.api.call("GET", "doctor")
    assert all(check["ok"] for check in checks if "cluster" in check["name"]), checks
    ann, bob = admin.add("ann"), admin.add("bob")

    ann.xz("machine", "create", "dev"), ann.xz("machine", "start", "dev", timeout=600)
    sh(ann, "dev", "echo from ann > /opt/added")
    ann.xz("save", "image", "tuned", "--machine=dev")
    assert bob.xz("machine", "create", "dev", "--image=ann/tuned", check=False).returncode == 2
    ann.xz("image", "share", "tuned", "--user=bob")
    bob.xz("machine", "create", "dev", "--image=ann/tuned"), bob.xz("machine", "start", "dev")
    assert sh(bob, "dev", "cat /opt/added; echo mine > note") == "from ann"

    code = write(tmp_path / "code", {"train.py": TRAIN})
    ann.xz(
        "train", "--name=fit", "--submit", "--image=tuned", "--shell", "python3 train.py", cwd=code
    )
    sh(bob, "dev", f"cat > train.py <<'END'\n{(code / 'train.py').read_text()}\nEND")
    sh(bob, "dev", "jupyter xz train --name=fit --nodes=2 --shell 'python3 train.py'")
    for member in (ann, bob):
        await_lines(member, "fit", "step 5")
        assert member.task("fit")["spec"]["queue"] == "cluster"

    def pods(label):
        found = json.loads(kubectl(here, "get", "pods", f"--selector={label}", "-o=json"))
        return {pod["metadata"]["uid"] for pod in found["items"]}

    work, hub = "app.kubernetes.io/managed-by=jupyter-xz", "app.kubernetes.io/component=hub"
    before = pods(work), pods(hub)
    helm("upgrade", "xz", CHART, here, values, "--set=pageDomain=pages.test", "--wait")
    assert len(before[0]) == 5 and pods(work) == before[0] and not pods(hub) & before[1]

    def answers():
        with suppress(Unavailable):
            return admin.api.call("GET", "info")

    wait_for(answers)
    for member in (ann, bob):
        await_state(member, "machine", "dev", "running")
        sh(member, "dev", "touch /work/share/enough")
    assert sh(bob, "dev", "cat note") == "mine"
    for member in (ann, bob):
        task = member.ended("fit")
        assert (task["state"], task["attempt"]) == ("succeeded", 0), task
        first, *steps = lines(member, "fit", node=0)
        assert first == "from ann" and steps == [f"step {n + 1}" for n in range(len(steps))]
        logged = [point["step"] for point in member.json("task", "metrics", "fit")]
        assert sorted(set(logged))[: len(steps)] == list(range(1, len(steps) + 1))
        assert not events(member, "fit", "node_lost")
        member.xz("machine", "delete", "dev", "--yes")
    assert {"ann/enough", "bob/enough"} == set(bucket.objects("xz/share/"))
