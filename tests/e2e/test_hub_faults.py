"""The hub dies, at every step of its work."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from jupyter_xz.specs.address import HubFile
from tests.support import wait_for
from tests.support.hub import new_hub, running
from tests.support.ide import Ide
from tests.support.work import agents, await_gone, await_lines, await_state, machine, sh

# A hub that gets SIGKILL just before or just after its first call of one method.
DOOMED = """
import os, pkgutil, sys
from jupyter_xz.server.headless import main

when, owner, name = sys.argv.pop(1).split()
owner = pkgutil.resolve_name("jupyter_xz." + owner)
real = getattr(owner, name)

def last(*args, **kwargs):
    if when == "after":
        real(*args, **kwargs)
    os.kill(os.getpid(), 9)

setattr(owner, name, last)
main()
"""
STARTING = [
    "before hub.nodes:Nodes admit",
    "after hub.nodes:Nodes admit",
    "before runtimes.process:ProcessRuntime start",
    "after runtimes.process:ProcessRuntime start",
    "after hub.nodes:Nodes observe",
]
STOPPING = [
    "before hub.nodes:Nodes wind_down",
    "after hub.nodes:Nodes tell",
    "before runtimes.process:ProcessRuntime stop",
    "after hub.nodes:Nodes remove_all",
    "after hub.machine_lifecycle:MachineLifecycle conclude",
]


def die_at(hub, step, *command):
    hub.kill()
    doomed = subprocess.Popen(
        [sys.executable, "-c", DOOMED, step, "--port=0"], env=hub.env, cwd=hub.folder
    )
    wait_for(lambda: (file := HubFile.read(hub.home)) and file.pid == doomed.pid)
    hub.xz(*command, check=False, cwd=hub.folder / "jupyter-config")
    assert doomed.wait(120) == -9


@pytest.mark.parametrize(
    ("start", "stop"),
    [
        pytest.param(*steps, marks=[pytest.mark.slow] * (index != 3))
        for index, steps in enumerate(zip(STARTING, STOPPING, strict=True))
    ],
)
def test_a_machine_settles_wherever_the_hub_is_killed(hub, start, stop):
    hub.api.call("POST", "machines", json={"name": "dev"})
    die_at(hub, start, "machine", "start", "dev", "--no-wait")
    assert await_state(hub, "machine", "dev", "running", "failed")["state"] == "running"
    [agent] = agents(hub)
    pids = [agent.pid, int(sh(hub, "dev", "sleep 600 > /dev/null 2>&1 & echo $!"))]
    die_at(hub, stop, "machine", "stop", "dev", "--no-wait")
    assert await_state(hub, "machine", "dev", "stopped", "failed")["state"] == "stopped"
    assert not any(map(running, pids))
    hub.api.call("DELETE", "machines/dev")
    assert not list(hub.home.glob("machines/*"))


def test_a_task_runs_once_though_the_hub_dies_between_its_nodes(hub):
    line = "echo ran $PET_NODE_RANK"
    die_at(hub, STARTING[3], "train", "--name", "half", "--nodes", 2, "--shell", line)
    assert (hub.ended("half")["state"], hub.task("half")["attempt"]) == ("succeeded", 0)
    assert sorted(line["text"] for line in hub.json("task", "logs", "half")) == ["ran 0", "ran 1"]


@pytest.mark.slow
def test_a_machine_that_died_with_the_hub_shows_so_and_starts_again(hub):
    with machine(hub, "crashed") as name:
        sh(hub, name, "echo kept > file")
        hub.kill()
        [agent] = agents(hub)
        pids = [process.pid for process in agent.children(recursive=True)]
        agent.kill()
        assert "agent was killed" in await_state(hub, "machine", name, "failed")["reason"]
        await_gone(pids)
        hub.xz("machine", "start", name)
        assert sh(hub, name, "cat file") == "kept"


def test_the_next_hub_adopts_machines_and_tasks(hub, tmp_path):
    with machine(hub, "adopted") as name:
        Ide(hub, name).kernel().run("pass")
        hub.xz(
            "train", "--name", "long", "--nodes", 2, "--shell", "echo up; sleep 600", cwd=tmp_path
        )
        await_lines(hub, "long", "up", 2)
        before = agents(hub) + agents(hub, "task")
        hub.kill()
        assert hub.json("machine", "show", name)["state"] == "running"
        assert "long" in sh(hub, name, "jupyter xz task list --active")
        assert len(Ide(hub, name).http.get("api/kernels").json()) == 1
        assert agents(hub) + agents(hub, "task") == before
        stopped = hub.json("task", "stop", "long")
        assert (stopped["state"], stopped["attempt"]) == ("stopped", 0)
    assert not any(running(agent.pid) for agent in before)


def test_commands_that_find_no_hub_start_one_between_them(tmp_path):
    with new_hub(tmp_path) as hub, ThreadPoolExecutor() as pool:
        list(pool.map(lambda n: hub.xz("queue", "add", f"q{n}"), range(4)))
        assert len(hub.json("queue", "list")) == 5
        assert "running already" in hub.xz("serve", check=False).stderr
        pid = hub.file.pid
        assert hub.json("shutdown") == {"was_running": True}
        await_gone([pid])
        assert hub.json("shutdown") == {"was_running": False}
