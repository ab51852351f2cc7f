"""Who gets which nodes of a cluster, and what is said to those who wait."""

import json
from contextlib import contextmanager

import httpx
import pytest
import yaml

from tests.support import wait_for
from tests.support.cluster import GPU, REGISTRY, control, hosts, kubectl
from tests.support.work import await_lines, await_state, events, lines

pytestmark = pytest.mark.cluster
ON_GPUS = "--nodes=2", "--accelerator", f"{GPU}=1"


@pytest.fixture(scope="module")
def gpus(shared):
    """One on each of the three nodes."""
    for host in hosts():
        control("fake-gpus", host, "1")


@contextmanager
def quota(cluster, hard):
    cluster.kubectl("create", "quota", "team", f"--hard={hard}")
    try:
        wait_for(lambda: cluster.get("quota")[0]["status"].get("used"))
        yield
    finally:
        cluster.kubectl("delete", "quota", "team")


def test_two_tasks_that_do_not_fit_together_run_in_turn(cluster, hub, gpus):
    script = "echo up $PET_NPROC_PER_NODE; until [ -e /tmp/go ]; do sleep 0.1; done"
    for name in ("one", "two"):
        cluster.train(name, script, *ON_GPUS)
    await_lines(hub, "one", "up 1", 2)
    waiting = cluster.await_reason("two", f"Insufficient {GPU}")
    wait_for(lambda: hub.task("two")["state"] == "queued" and not hub.task("two")["instances"])
    assert waiting["attempt"] == 0 and not lines(hub, "two")
    group = hub.json("group", "show", "cluster")
    assert group["accelerators"] == {GPU: 3}
    busy = [node["name"] for node in group["nodes"] if not node["free_accelerators"][GPU]]
    assert set(cluster.hosts_of("one")) <= set(busy)
    for name in ("one", "two"):
        await_lines(hub, name, "up 1", 2)
        for instance in hub.task(name)["instances"]:
            assert instance["accelerators"] == [f"{GPU}=1"]
            cluster.kubectl("exec", instance["pod"], "--", "touch", "/tmp/go")
        assert hub.ended(name)["state"] == "succeeded"


def test_a_preempted_task_saves_and_queues_again(cluster, hub, gpus):
    script = """
        cd /work/output; if [ $XZ_ATTEMPT != 0 ]; then echo found $(ls saved-*); exit; fi
        trap 'touch saved-$PET_NODE_RANK; exit 143' TERM; echo up; sleep 600 & wait
    """
    cluster.train("low", script, *ON_GPUS, "--priority=low", "--max-restarts=0")
    await_lines(hub, "low", "up", 2)
    cluster.train("high", "echo up; sleep 600", *ON_GPUS, "--priority=high")
    await_lines(hub, "high", "up", 2)
    await_state(hub, "task", "low", "queued")
    assert len(events(hub, "low", "preempted")) == 1
    hub.xz("task", "stop", "high")
    assert hub.ended("low")["state"] == "succeeded"
    assert lines(hub, "low", attempt=1) == ["found saved-0 saved-1"] * 2


@pytest.mark.slow
def test_a_queue_respects_the_quota_and_an_elastic_task_grows(cluster, hub):
    with quota(cluster, "pods=2"):
        wait_for(lambda: hub.json("queue", "show", "cluster")["total"] == 2)
        cluster.train("large", "true", "--nodes=3")
        assert "can never start: the quota team" in hub.ended("large")["reason"]
        cluster.train("first", "echo up; sleep 600")
        await_lines(hub, "first", "up")
        cluster.train("elastic", "echo $PET_NNODES nodes; sleep 600", "--nodes=1:2")
        await_lines(hub, "elastic", "1 nodes")
        hub.xz("task", "stop", "first")
        await_lines(hub, "elastic", "2 nodes", 2)
        cluster.train("third", "true")
        cluster.await_reason("third", "2 of 2 pods in use")
        queue = hub.json("queue", "show", "cluster")
        assert (queue["total"], queue["used"], queue["waiting"]) == (2, 2, 1)


@pytest.mark.slow
def test_what_cannot_start_says_why_and_ends(cluster, hub):
    cluster.add_queue("brief", "--start-timeout=4s", "--storage-class=absent")
    causes = {
        "image": ("--image", f"{REGISTRY}/absent:1", "absent:1"),
        "node": ("--on", "absent", "No node fits"),
        "card": ("--accelerator", "cambricon.com/mlu=1", "room for only 0"),
    }
    for name, (*options, _) in causes.items():
        cluster.train(name, "true", *options, queue="brief")
    hub.xz("machine", "create", "claim", "--queue=brief")
    failed = hub.xz("machine", "start", "claim", check=False).stderr
    assert "could not start within 4s" in failed and "PersistentVolumeClaim" in failed
    for name, (*_, cause) in causes.items():
        task = hub.ended(name)
        assert (
            task["state"] == "failed"
            and cause in task["reason"]
            and not events(hub, name, "started")
        )
    with quota(cluster, "limits.memory=1Gi"):
        cluster.train("quota", "true", queue="brief")
        assert "must specify limits.memory" in hub.ended("quota")["reason"]


@pytest.mark.slow
def test_any_name_runs_and_is_shown_as_typed(cluster, hub):
    names = ["My_Job", "my-job", "1st", "训练一", "x" * 128]
    for number, name in enumerate(names):
        cluster.train(name, f"echo {number}")
    assert [(hub.ended(name)["name"], lines(hub, name)) for name in names] == [
        (name, [str(number)]) for number, name in enumerate(names)
    ]


@pytest.mark.slow
def test_a_dedicated_group_has_its_nodes_alone(cluster, hub):
    own = hosts()[0]
    cluster.add_queue("ours", "--selector", f"kubernetes.io/hostname={own}", "--dedicated")
    try:
        cluster.train("theirs", "true", "--on", own)
        cluster.await_reason("theirs", "untolerated taint")
        cluster.train("mine", "true", "--wait", queue="ours")
        assert cluster.hosts_of("mine") == [own]
    finally:
        hub.xz("task", "stop", "mine")
        hub.xz("queue", "delete", "ours", "--yes")
        hub.xz("group", "delete", "ours", "--yes")
    assert hub.ended("theirs")["state"] == "succeeded"


def test_a_task_of_another_user_has_its_ports_memory_and_claim(cluster, hub, tmp_path):
    (tmp_path / "user.yaml").write_text("\ufeffspec:\r\n  securityContext: {runAsUser: 4321}\r\n")
    cluster.claim("data")
    hub.xz("storage", "add", "disk", "pvc://data/set")
    script = """
        cd /work/mount/storage/disk; echo $PET_NODE_RANK > from-$PET_NODE_RANK
        python -c 'import jupyter_xz' || exit
        echo $(id -u) $(df -m --output=size /dev/shm | tail -1) $TOKEN
        mkdir /tmp/site; cd /tmp/site; echo $PET_NODE_RANK > rank
        python -m http.server 8000 & exec python -m http.server 8001
    """
    options = "--nodes=2", "--port=8000", "--port=8001", "--shm-size=96MiB", "--storage=disk"
    options += "--secret=TOKEN", "--pod-template", tmp_path / "user.yaml", "--placement=bestfit"
    cluster.train("served", script, *options, env={"TOKEN": "canary-31ab"})
    await_lines(hub, "served", "Serving HTTP", 4)
    assert lines(hub, "served").count("4321 96 ***") == 2
    instances = hub.task("served")["instances"]
    for instance in instances:
        assert set(instance["endpoints"]) == {"8000", "8001"}
        for address in instance["endpoints"].values():
            assert (
                httpx.get(f"http://{address}/rank", trust_env=False).text == f"{instance['rank']}\n"
            )
    assert instances[0]["node"] == instances[1]["node"]
    assert (
        cluster.kubectl("exec", instances[0]["pod"], "--", "cat", "/work/mount/storage/disk/from-1")
        == "1\n"
    )
    secrets = cluster.kubectl(
        "get",
        "secrets",
        "-o=go-template={{range .items}}{{range .data}}{{base64decode .}}{{end}}{{end}}",
    )
    seen = (
        json.dumps(cluster.get("pods,jobs,events"))
        + secrets
        + cluster.kubectl("logs", instances[0]["pod"])
    )
    assert "canary" not in seen
    assert (
        "Only pods reach" in hub.xz("machine", "create", "m", "--storage=disk", check=False).stderr
    )


def test_the_cluster_accepts_what_a_dry_run_prints(cluster, hub):
    hub.xz("queue", "add", "kueue", "--group=cluster", "--kueue=team")
    hub.xz("queue", "add", "volcano", "--group=cluster", "--volcano=team")
    network = "--network=host", "--network=rdma/hca=1", "--network=infiniband"
    printed = {
        "kueue": cluster.train("dry", "true", "--nodes=2", "--dry-run", queue="kueue").stdout,
        "volcano": cluster.train(
            "dry", "true", "--nodes=3", "--dry-run", *network, queue="volcano"
        ).stdout,
        "machine": hub.xz("machine", "create", "dry", "--queue=cluster", "--dry-run").stdout,
    }
    for text in printed.values():
        kubectl("create", "--dry-run=server", "--validate=strict", "-f-", input=text)
    job = list(yaml.safe_load_all(printed["volcano"]))[-1]
    assert job["metadata"]["annotations"]["scheduling.volcano.sh/group-min-member"] == "3"
    assert job["spec"]["template"]["spec"]["schedulerName"] == "volcano"
    assert not cluster.objects() and not hub.json("task", "list")

    # No Kueue runs here, so the test does its part.
    cluster.train("admitted", "true", queue="kueue")
    assert cluster.await_reason("admitted", "Waiting for Kueue")["state"] == "queued"
    [job] = cluster.get("jobs")
    assert job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "team"
    cluster.kubectl("patch", "job", job["metadata"]["name"], '-p={"spec":{"suspend":false}}')
    assert hub.ended("admitted")["state"] == "succeeded"


def test_the_doctor_names_each_missing_piece(cluster, hub):
    def verdicts(group):
        checks = hub.api.call("GET", "doctor")
        return {
            c["name"]: c["detail"] for c in checks if c["name"].startswith(group) and not c["ok"]
        }

    assert verdicts("cluster:") == {}
    hub.xz(
        "group",
        "add",
        "bare",
        "--kubeconfig",
        cluster.kubeconfig,
        "--selector=a=b",
        "--base-image",
        f"{REGISTRY}/absent:1",
    )
    hub.xz("queue", "add", "bare", "--group=bare")
    rules = cluster.get("roles")[0]["rules"]
    cluster.kubectl(
        "patch", "role", "jupyter-xz", "-p", json.dumps({"rules": rules[:-2] + rules[-1:]})
    )
    try:
        found = verdicts("bare:")
    finally:
        cluster.kubectl("patch", "role", "jupyter-xz", "-p", json.dumps({"rules": rules}))
    assert set(found) == {
        f"bare: {part}" for part in ("permissions", "nodes", "registry", "toolbox")
    }
    assert "may not: list events." in found["bare: permissions"]
    assert "has no registry" in cluster.train("x", "true", queue="bare", check=False).stderr
    hub.xz("queue", "delete", "bare", "--yes")
    hub.xz("group", "delete", "bare", "--yes")
