"""What a task does on every runtime. No image need have torch, so these run shell commands."""

import json
import shutil

from tests.support import wait_for
from tests.support.boards import scalars, write_events
from tests.support.work import events, lines, write

# Node 0 listens where the variables say, and node 1 must reach it there.
MEET = """
import json, os, socket, time
import jupyter_xz as xz

env = os.environ
address = env["PET_MASTER_ADDR"], int(env["PET_MASTER_PORT"])
if env["PET_NODE_RANK"] == "0":
    heard = socket.create_server(address).accept()[0].recv(99).decode()
    open(env["XZ_OUTPUT_DIR"] + "/heard", "w").write(heard)
    xz.log(loss=0.5)
else:
    while (peer := socket.socket()).connect_ex(address):
        time.sleep(0.05)
    peer.sendall(open("/work/mount/dataset/rows/rows.csv", "rb").read())
wanted = "PET_", "MASTER_", "XZ_ATTEMPT", "MY_"
print(json.dumps({name: env[name] for name in env if name.startswith(wanted)}))
"""


def logs(site, name):
    return site.hub.api.call("GET", f"tasks/{name}/logs")["lines"]


def await_lines(site, name, text, count):
    wait_for(lambda: [line["text"] for line in logs(site, name)].count(text) == count, what=text)


def test_two_nodes_meet_and_leave_logs_metrics_and_output(site, tmp_path):
    hub = site.hub
    (hub.folder / "project").mkdir(exist_ok=True)
    (hub.folder / "project/meet.py").write_text(MEET)
    (tmp_path / "rows.csv").write_text("1,2")
    hub.xz("dataset", "add", "rows", tmp_path / "rows.csv")
    options = "--nodes 2 --nproc 3 --dataset rows --output net --env MY_A=1 --secret MY_B --wait"
    site.train("meet", "python meet.py", *options.split(), env={"MY_B": "canary-77d1"})

    task, printed = hub.task("meet"), hub.json("task", "logs", "meet")
    assert (task["state"], task["exit_code"], len(task["instances"])) == ("succeeded", 0, 2)
    seen = {line["node"]: json.loads(line["text"]) for line in printed}
    address, port = task["instances"][0]["ip"], seen[0]["MASTER_PORT"]
    for node in (0, 1):
        assert seen[node] == {
            "PET_NNODES": "2",
            "PET_NODE_RANK": str(node),
            "PET_NPROC_PER_NODE": "3",
            "PET_MASTER_ADDR": address,
            "PET_MASTER_PORT": port,
            "MASTER_ADDR": address,
            "MASTER_PORT": port,
            "XZ_ATTEMPT": "0",
            "MY_A": "1",
            "MY_B": "***",
        }
    assert [point["values"] for point in hub.json("task", "metrics", "meet")] == [{"loss": 0.5}]
    hub.xz("task", "output", "meet", tmp_path / "output")
    hub.xz("model", "get", "net", tmp_path / "net")
    assert [(tmp_path / where / "heard").read_text() for where in ("output", "net")] == ["1,2"] * 2
    assert site.objects() == []


def test_a_failure_on_one_node_ends_the_other_and_is_named(site, daemon):
    script = (
        f"if [ $PET_NODE_RANK = 0 ]; then {daemon.stubborn} touch /work/output/up; sleep 600; fi; "
        "until [ -e /work/output/up ]; do sleep 0.1; done; echo out of luck >&2; exit 3"
    )
    options = ("--nodes=2", "--max-restarts=0", "--grace=1s", "--wait")
    failed = site.train("fails", script, *options, check=False)
    task = site.hub.task("fails")
    assert (failed.returncode, task["state"], task["exit_code"]) == (1, "failed", 3)
    assert "out of luck" in task["reason"]
    assert [(line["node"], line["text"]) for line in logs(site, "fails")] == [(1, "out of luck")]
    assert (daemon.processes(), site.objects()) == ([], [])


def test_a_task_outlives_its_hub_and_every_node_hears_a_stop(site, daemon, tmp_path):
    save = "sleep 1; touch /work/output/saved-$PET_NODE_RANK; exit"
    site.train(
        "long", f"{daemon.command} trap '{save}' TERM; echo up; sleep 600 & wait", "--nodes=2"
    )
    await_lines(site, "long", "up", 2)
    wait_for(lambda: len(daemon.processes()) == 2)
    before = daemon.processes()
    site.hub.kill()
    assert site.hub.json("task", "show", "long")["attempt"] == 0
    assert daemon.processes() == before
    assert site.hub.json("task", "stop", "long")["state"] == "stopped"
    site.hub.xz("task", "output", "long", tmp_path)
    assert {path.name for path in tmp_path.glob("saved-*")} == {"saved-0", "saved-1"}
    assert (daemon.processes(), site.objects()) == ([], [])
    tasks = len(list((site.hub.home / "tasks").iterdir()))
    site.hub.xz("task", "delete", "long", "--yes")
    assert len(list((site.hub.home / "tasks").iterdir())) == tasks - 1


def test_a_lost_node_is_replaced_and_the_output_is_kept(site, daemon, tmp_path):
    script = (
        "if [ $XZ_ATTEMPT != 0 ]; then exec cat /work/output/first; fi; "
        f"if [ $PET_NODE_RANK = 1 ]; then echo kept > /work/output/first; {daemon.command} fi; "
        "echo up; sleep 600"
    )
    site.train("lossy", script, "--nodes=2")
    await_lines(site, "lossy", "up", 2)
    [process] = wait_for(daemon.processes)
    wait_for(
        lambda: site.hub.xz("task", "output", "lossy", tmp_path) and (tmp_path / "first").exists()
    )
    [agent] = [each for each in process.parents() if "jupyter_xz.agent" in each.cmdline()]
    agent.kill()
    task = site.hub.ended("lossy")
    assert (task["state"], task["attempt"]) == ("succeeded", 1)
    assert [line["text"] for line in logs(site, "lossy") if line["attempt"]] == ["kept"] * 2
    assert "node_lost" in [event["type"] for event in site.hub.json("task", "events", "lossy")]
    assert (daemon.processes(), site.objects()) == ([], [])


def test_a_hosted_layout_with_a_launcher_a_cached_dataset_curves_and_tensorboard(site, tmp_path):
    hub = site.hub
    write(tmp_path, {"raw/a.txt": "apple", "algo/run.sh": "cat /opt/ml/input/data/fruit/x/a.txt"})
    shutil.make_archive(str(tmp_path / "fruit/x"), "gztar", tmp_path / "raw")
    write_events(tmp_path / "algo/events", [0.5, 0.25])
    hub.xz("dataset", "add", "fruit", tmp_path / "fruit")
    hub.xz("code", "add", "algo", tmp_path / "algo")
    options = (
        *("--framework=mpi", "--nodes=2", "--output=@/opt/ml/output", "--log-dir=/opt/ml/log"),
        *("--dataset=fruit:unpack@/opt/ml/input/data/fruit", "--code=algo@/workspace/algorithm"),
    )
    script = (
        "other=$(tail -1 /opt/kube/hostfile | cut -d' ' -f1); cd /workspace/algorithm; "
        "ssh $other 'sh > /opt/ml/output/by-$PET_NODE_RANK' < run.sh; cp -r events $XZ_LOG_DIR; "
        "touch /opt/ml/input/data/fruit/new 2>&- || echo read-only; sleep 1.5"
    )
    site.train("hosted", script, *options, "--wait")
    assert lines(hub, "hosted") == ["read-only"]
    hub.xz("task", "output", "hosted", tmp_path / "output")
    assert (tmp_path / "output/by-1").read_text() == "apple"
    board = hub.json("task", "tensorboard", "hosted")
    assert (board["log_dir"], scalars(board["url"], "events")) == ("/opt/ml/log", [0.5, 0.25])
    usage = hub.json("task", "metrics", "hosted", "--resources")["series"]
    assert [each["node"] for each in usage if each["metric"] == "memory"] == [0, 1]

    hub.xz("task", "resubmit", "hosted", "--name=again", "--nodes=1", "--wait", "--shell", "true")
    told = [
        event["message"] for name in ("hosted", "again") for event in events(hub, name, "cached")
    ]
    assert [text.partition(" files")[0] for text in sorted(told)] == [
        "fruit: downloaded 0 of 1",
        "fruit: downloaded 1 of 1",
    ]
