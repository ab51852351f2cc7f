"""Scripts that know nothing of jupyter-xz, when nodes and ranks fail."""

import shutil

import psutil
import pytest

from tests.support import wait_for
from tests.support.work import (
    agent_pid,
    await_gone,
    await_lines,
    await_state,
    events,
    kill_node,
    lines,
    node_processes,
    write,
)

# Each node notes its attempt in the output and the working folder, and saves on SIGTERM.
NOTES = """
    say() { echo $1 >> $XZ_OUTPUT_DIR/$PET_NODE_RANK; echo $1 >> $PET_NODE_RANK; }
    trap 'say saved; exit' TERM
    say attempt-$XZ_ATTEMPT
    test $XZ_ATTEMPT = 0 || { echo $(cat $XZ_OUTPUT_DIR/$PET_NODE_RANK $PET_NODE_RANK); exit; }
    echo up; sleep 600
"""


@pytest.mark.parametrize("lost", [0, 1])
def test_all_nodes_restart_with_the_same_folders_after_one_is_lost(hub, tmp_path, lost):
    name, line = f"lose-{lost}", "sh -c 'cd d; bash run.sh'"
    write(tmp_path, {"d/run.sh": NOTES})
    hub.xz("train", "--name", name, "--nodes", 2, "--shell", line, cwd=tmp_path)
    await_lines(hub, name, "up", 2)
    kill_node(agent_pid(hub, name, lost))
    await_state(hub, "task", name, "scheduling")
    task = hub.ended(name)
    assert (task["state"], task["attempt"]) == ("succeeded", 1)
    assert [event["node"] for event in events(hub, name, "node_lost")] == [lost]
    assert lines(hub, name, attempt=1, node=lost) == ["attempt-0 attempt-1 attempt-0 attempt-1"]
    assert lines(hub, name, attempt=1, node=1 - lost) == [
        "attempt-0 saved attempt-1 attempt-0 saved attempt-1"
    ]


def test_a_killed_agent_leaves_no_process(hub, tmp_path):
    script = """
        import signal, subprocess, time
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        child = subprocess.Popen(["sleep", "600"], start_new_session=True, env={})
        print("child", child.pid, flush=True)
        time.sleep(600)
    """
    write(tmp_path, {"stubborn.py": script})
    options = ["--name", "orphans", "--submit", "--nproc", 2, "--max-restarts", 0, "--grace", "1s"]
    hub.xz("train", *options, "stubborn.py", cwd=tmp_path)
    await_lines(hub, "orphans", "child", 2)
    pids = [process.pid for process in node_processes(agent_pid(hub, "orphans", 0))]
    pids += [int(line.split()[1]) for line in lines(hub, "orphans")]
    psutil.Process(agent_pid(hub, "orphans", 0)).kill()
    await_gone(pids)
    task = hub.ended("orphans")
    assert (task["state"], task["reason"]) == ("failed", "Node 0 was lost")


def test_a_crash_loop_ends_within_its_budget_though_the_hub_restarts(hub, tmp_path):
    line = "echo up; sleep 2; kill -9 $$"
    options = ["--name", "loop", "--nodes", 2, "--max-restarts", 2]
    hub.xz("train", *options, "--shell", line, cwd=tmp_path)
    await_lines(hub, "loop", "up", attempt=1)
    hub.kill()
    task = hub.ended("loop")
    assert (task["state"], task["attempt"]) == ("failed", 2)
    assert "gave up after 2 restart(s) with no progress" in task["reason"]
    assert "SIGKILL" in events(hub, "loop", "restarting")[0]["message"]


def test_a_task_whose_folder_is_lost_still_ends(hub, tmp_path):
    options = ["--name", "homeless", "--submit", "--max-restarts", 0, "--grace", "1s"]
    (tmp_path / "homeless.txt").touch()
    hub.xz("train", *options, "--shell", "echo up; sleep 600", cwd=tmp_path)
    await_lines(hub, "homeless", "up")
    pid = agent_pid(hub, "homeless", 0)
    hub.kill()
    kill_node(pid)
    shutil.rmtree(next(hub.home.glob("tasks/*/cache/homeless.txt")).parents[1])
    assert hub.ended("homeless")["state"] == "failed"
    hub.xz("task", "delete", "homeless", "--yes")


def test_restarts_that_follow_progress_are_free(hub, tmp_path):
    line = "date > $XZ_OUTPUT_DIR/part-$XZ_ATTEMPT; test $XZ_ATTEMPT = 4 || kill -9 $$"
    options = ["--submit", "--wait", "--max-restarts", 1]
    task = hub.json("train", *options, "--shell", line, cwd=tmp_path)
    assert (task["state"], task["attempt"]) == ("succeeded", 4)


def test_the_time_limit_lets_every_node_save(hub, tmp_path):
    write(tmp_path, {"run.sh": NOTES})
    options = ["--name", "limited", "--nodes", 2, "--time-limit", "8s"]
    hub.xz("train", *options, "--shell", "bash run.sh", cwd=tmp_path)
    assert hub.ended("limited")["state"] == "expired"
    assert hub.xz("task", "wait", "limited", check=False).returncode == 1
    hub.xz("task", "output", "limited", tmp_path / "out")
    assert [(tmp_path / "out" / node).read_text() for node in "01"] == ["attempt-0\nsaved\n"] * 2


def test_a_hang_records_every_stack_and_restarts(hub, tmp_path):
    script = """
        import os, time
        def stuck_here():
            time.sleep(600)
        print("begun", flush=True)
        if os.environ["XZ_ATTEMPT"] == "0":
            stuck_here()
    """
    write(tmp_path, {"hang.py": script})
    options = ["--name", "hang", "--nodes", 2, "--wait", "--hang-timeout", "10s"]
    task = hub.json("train", *options, "hang.py", cwd=tmp_path)
    assert (task["state"], task["attempt"]) == ("succeeded", 1)
    for rank in (0, 1):
        assert "stuck_here" in "\n".join(lines(hub, "hang", attempt=0, rank=rank))


@pytest.mark.slow
def test_the_elastic_torchrun_line_goes_on_with_fewer_nodes_and_grows(hub, tmp_path):
    script = """
        import os, time, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        print(f"world {dist.get_world_size()}\\n", end="", flush=True)
        while dist.get_world_size() < 4:
            dist.all_reduce(torch.zeros(1))
            time.sleep(0.2)
    """
    line = (
        "torchrun --nnodes=2:4 --nproc_per_node=1 --max_restarts=100 --rdzv_id=1"
        ' --rdzv_backend=c10d --rdzv_endpoint=$MASTER_ADDR":"$MASTER_PORT train.py'
    )
    write(tmp_path, {"train.py": script})
    hub.xz("queue", "add", "four", "--limit", 4)
    queued = ["train", "--queue", "four", "--name"]
    hub.xz(*queued, "other", "--nodes", 2, "--shell", "sleep 600", cwd=tmp_path)
    hub.xz(*queued, "elastic", "--nodes", "2:4", "--shell", line, cwd=tmp_path)
    await_lines(hub, "elastic", "world 2", 2)
    hub.xz("task", "stop", "other")
    assert hub.ended("elastic")["state"] == "succeeded"
    assert lines(hub, "elastic").count("world 4") == 4


@pytest.mark.slow
def test_an_elastic_task_does_not_wait_for_a_lost_node(hub, tmp_path):
    line = "echo nodes $PET_NNODES; sleep 600"
    hub.xz("train", "--name", "shrink", "--nodes", "1:2", "--shell", line, cwd=tmp_path)
    await_lines(hub, "shrink", "nodes 2", 2)
    first, second = (agent_pid(hub, "shrink", rank) for rank in (0, 1))
    hub.kill()  # so that nothing replaces the node
    kill_node(second)

    def shrunk():
        logs = hub.home.glob("tasks/*/nodes/*/logs.jsonl")
        return any("nodes 1" in log.read_text() for log in logs)

    wait_for(shrunk, what="the survivor to go on alone")
    await_lines(hub, "shrink", "nodes 2", 2, attempt=2)
    assert agent_pid(hub, "shrink", 0) == first
    hub.xz("task", "stop", "shrink")
