"""The main job on a cluster, with real training."""

import json
import time

import pytest

from tests.support import s3, wait_for
from tests.support.cluster import ADDRESS, hosts, power_cut
from tests.support.ide import Ide
from tests.support.resume import SCRIPT, Job, Traced
from tests.support.wheels import make_wheel
from tests.support.work import (
    ALL_REDUCE,
    await_lines,
    await_state,
    events,
    lines,
    machine,
    sh,
    write,
)

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]
OPTIONS = {"epochs": 8, "every": 7}


@pytest.fixture(scope="module")
def handed_off(shared):
    """A task from a machine on this computer. Its image is the only one here that has torch."""
    hub = shared.hub
    wheel = make_wheel(hub.folder / "wheels", "tinylib")
    write(hub.folder / "sum", {"sum.py": ALL_REDUCE + "    import tinylib; print(tinylib.VALUE)"})
    with machine(hub, "laptop"):
        sh(hub, "laptop", f"pip install -q --no-index {wheel}")
        train = (
            f"cd {hub.folder}/sum; jupyter xz train --queue cluster --nodes 2 --placement spread"
        )
        sh(hub, "laptop", f"{train} --name sum sum.py")
        again = json.loads(sh(hub, "laptop", f"{train} --on absent --name again --json sum.py"))
    hub.xz("task", "delete", "again", "--yes")
    return hub.ended("sum", 600), lines(hub, "sum"), again["spec"]["image"]


@pytest.mark.slow
def test_a_host_machine_hands_off_with_no_further_option(handed_off, cluster):
    task, printed, second_image = handed_off
    assert task["state"] == "succeeded", task
    assert sorted(printed) == ["42", "42", "rank 0 of 2 sums 3", "rank 1 of 2 sums 3"]
    assert task["spec"]["image"] == second_image == "laptop-environment:v1"


@pytest.mark.slow
def test_the_whole_story(handed_off, cluster, hub, tmp_path):
    lake, server = cluster.bucket.server.bucket(), cluster.bucket.server
    lake.write("train.py", SCRIPT.read_bytes())
    wheel = make_wheel(tmp_path, "newlib", value=7)
    lake.write(wheel.name, wheel.read_bytes())
    hub.xz("storage", "add", "lake", lake.url, "--endpoint", server.endpoint, env=server.env)
    place = "--queue=cluster", "--image=laptop-environment", "--env=OMP_NUM_THREADS=1"
    hub.xz("machine", "create", "dev", *place, "--storage=lake")
    hub.xz("machine", "start", "dev", timeout=600)

    kernel, mount = Ide(hub, "dev").kernel(), "/work/mount/storage/lake"
    kernel.run(f"%pip install -q --no-index {mount}/{wheel.name}")
    kernel.run(f"open('train.py', 'w').write('import newlib\\n' + open('{mount}/train.py').read())")
    # Each rank's notes go to the log, which outlives a power cut.
    argument = json.dumps(OPTIONS | {"trace": "/dev/stdout", "await_faults": [1, 20]})
    others = " ".join(f"--on {h}" for h in hosts() if h != hub.machine("dev")["node"])
    train = f"--nodes 2 --name story --output net --placement spread {others}"
    kernel.run(f"task = %xz_train {train} train.py '{argument}'")
    await_lines(hub, "story", '"step": 20,', 2)

    lost = cluster.hosts_of("story")[0]
    with power_cut(lost):
        await_state(hub, "task", "story", "scheduling")
        task = hub.ended("story", 400)
    assert (task["state"], task["model"], task["attempt"]) == ("succeeded", "net:v1", 1), task
    assert lost in events(hub, "story", "node_lost")[0]["message"]
    assert lost not in cluster.hosts_of("story")

    notes = [line + "\n" for line in lines(hub, "story") if line.startswith('{"kind"')]
    (tmp_path / "trace").write_text("".join(notes))
    broken, unbroken = Traced(tmp_path / "trace"), Job(tmp_path / "unbroken", 2, **OPTIONS)
    unbroken.run()
    assert broken.starts() == [0, 20] and broken.result() == unbroken.result()
    hub.xz("model", "get", "net", tmp_path / "net")
    assert (tmp_path / "net/checkpoints/step-00000048/model.pt").exists()

    sh(hub, "dev", "mkdir weights; echo 1 > weights/w; echo kept > /work/share/note")
    hub.xz("save", "model", "picked", "/work/cache/weights", "--machine=dev")
    hub.xz("save", "code", "source", "/work/cache/train.py", "--machine=dev")
    hub.xz("save", "image", "tuned", "--machine=dev")
    elsewhere = next(host for host in hosts() if host not in (lost, hub.machine("dev")["node"]))
    hub.xz("machine", "stop", "dev")
    (tmp_path / "there.json").write_text(
        json.dumps({"spec": {"nodeSelector": {"kubernetes.io/hostname": elsewhere}}})
    )
    place = "--queue=cluster", "--image=tuned", "--pod-template", tmp_path / "there.json"
    hub.xz("machine", "create", "second", *place, "--model=picked", "--code=source")
    assert hub.json("machine", "start", "second")["node"] == elsewhere
    found = "python -c 'import newlib; print(newlib.VALUE)'; cat ../share/note"
    found += "; cd ../mount; find * -type f | sort"
    assert sh(hub, "second", found).split() == [
        "7",
        "kept",
        "code/source/train.py",
        "model/picked/w",
    ]


@pytest.mark.slow
def test_a_cache_expires_unless_writes_wait_on_its_claim(cluster, hub):
    server = cluster.bucket.server
    with s3.Proxy(server, ADDRESS) as proxy:
        lake = server.bucket()
        hub.xz("storage", "add", "flaky", lake.url, "--endpoint", proxy.endpoint, env=server.env)
        options = "--queue=cluster", "--storage=flaky", "--cache-keep=1s", "--cache-size=2GiB"
        hub.xz("machine", "create", "brief", *options)
        hub.xz("machine", "start", "brief")
        assert {
            claim["spec"]["resources"]["requests"]["storage"] for claim in cluster.get("pvc")
        } == {"2Gi"}

        # As the sidebar hands off, which cannot pack the folder itself.
        sh(hub, "brief", "mkdir job; echo 'echo from $PWD' > job/run.sh")
        program = {"kind": "shell", "target": "sh run.sh"}
        request = {"name": "picked", "machine": "brief", "folder": "cache/job", "program": program}
        hub.api.call("POST", "tasks", json=request)
        assert (hub.ended("picked")["state"], lines(hub, "picked")) == (
            "succeeded",
            ["from /work/cache/job"],
        )

        proxy.down = True
        sh(hub, "brief", "echo precious > ../mount/storage/flaky/result")
        assert hub.json("machine", "stop", "brief", check=False)["sync"]["pending"] == 1
        assert not cluster.objects() and not lake.read()
        time.sleep(2)
        proxy.down = False
        hub.xz("machine", "start", "brief")
        assert wait_for(lake.read) == {"result": b"precious\n"}
        assert sh(hub, "brief", "ls") == "job"
        hub.xz("machine", "stop", "brief")
        wait_for(lambda: not cluster.objects("pvc"), what="the claims to expire")
