"""Dev machines, as a user drives them."""

import json
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import psutil
import pytest

from tests.support import wait_for
from tests.support.hub import new_hub
from tests.support.ide import Ide
from tests.support.wheels import make_wheel
from tests.support.work import ALL_REDUCE, agents, await_state, machine, node_processes, sh, write


@pytest.fixture(scope="module")
def dev(hub):
    with machine(hub, "dev", "--cache-size", "1MiB") as name:
        yield name


def test_a_new_machine_is_stopped_and_can_be_edited_only_while_it_is(hub, dev):
    made = hub.json("machine", "create", "训练一", "--env", "A=1")
    assert (made["state"], made["url"], made["cache"]["limit_bytes"]) == ("stopped", None, 50 << 30)
    assert (made["spec"]["cache_keep"], made["spec"]["idle_stop"]) == ("5d", None)
    hub.xz("machine", "edit", "训练一", "--env", "B=2", "--cache-size", "1G")
    shown = hub.json("machine", "show", "训练一")
    assert (shown["spec"]["env"], shown["cache"]["limit_bytes"]) == ({"A": "1", "B": "2"}, 10**9)
    assert hub.xz("machine", "delete", "训练一", check=False).returncode != 0  # it asks
    hub.xz("machine", "delete", "训练一", "--yes")
    assert [found["name"] for found in hub.json("machine", "list")] == [dev]
    refused = hub.xz("machine", "edit", dev, "--env", "B=2", check=False)
    assert refused.returncode != 0
    assert "Stop it to edit it" in refused.stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["create", "_dev"], "not a valid name"),
        (["create", "x", "--cache-size", "lots"], "not a size"),
        (["create", "x", "--idle-stop", "soon"], "not a duration"),
        (["create", "x", "--env", "A"], "K=V"),
        (["create", "x", "--secret", "NOT_SET_HERE"], "not set here"),
        (["create", "x", "--queue", "far"], "no queue named 'far'"),
        (["create", "dev"], "exists already"),
        (["start", "nobody"], "no machine named 'nobody'"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(hub, dev, words, cause):
    result = hub.xz("machine", *words, check=False)
    assert result.returncode in (1, 2)
    assert cause in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert [found["name"] for found in hub.api.call("GET", "machines")] == [dev]


def test_work_is_private_and_takes_no_files_itself(hub, dev):
    assert sh(hub, dev, "pwd; touch here; touch /work/lost || echo refused").split() == [
        "/work/cache",
        "refused",
    ]
    assert not Path("/work/cache/here").exists()
    mine = write(hub.folder, {"mine.txt": "visible"}) / "mine.txt"
    assert sh(hub, dev, f"cat {mine}") == "visible"


def test_what_pip_installs_stays_in_the_machine(hub, dev, tmp_path):
    wheel = make_wheel(tmp_path, "only_here")
    sh(hub, dev, f"pip install --no-index --disable-pip-version-check {wheel}")
    sh(hub, dev, "python -c 'import only_here'")
    assert subprocess.run([sys.executable, "-c", "import only_here"], check=False).returncode


def test_a_full_cache_warns_and_loses_nothing(hub, dev):
    for name, size, warning in (("a", 960_000, "nearly full"), ("b", 200_000, "over its size")):
        sh(hub, dev, f"head -c {size} /dev/zero > {name}")
        wait_for(lambda w=warning: w in str(hub.machine(dev)["warnings"]), what=warning)
    assert hub.machine(dev)["cache"]["used_bytes"] >= 1_160_000
    assert sh(hub, dev, "cat a b | wc -c; rm a b") == "1160000"


def test_the_ide_shows_work_and_its_kernels_have_the_magics(hub, dev):
    ide = Ide(hub, dev)
    listed = {entry["name"] for entry in ide.http.get("api/contents").json()["content"]}
    assert {"cache", "mount", "share"} <= listed
    printed = ide.kernel().run("import os; print(os.getcwd())\n%xz machine list --json")
    folder, _, machines = printed.partition("\n")
    assert (folder, json.loads(machines)[0]["name"]) == ("/work/cache", dev)


def test_no_other_local_user_can_reach_it(hub, dev):
    Ide(hub, dev).kernel().run("pass")
    [agent] = agents(hub)
    sockets = [c for process in node_processes(agent.pid) for c in process.net_connections("all")]
    # ipykernel's pipe for the output of forked children is on loopback, behind a key of its own.
    exposed = [c for c in sockets if c.status == psutil.CONN_LISTEN and c.laddr.ip != "127.0.0.1"]
    assert not exposed
    [lab] = [p for p in agent.children() if "jupyterlab" in p.cmdline()]
    assert not lab.net_connections("inet")
    paths = {Path(c.laddr) for c in sockets if isinstance(c.laddr, str) and c.laddr[:1] == "/"}
    assert len(paths) > 3
    for folder in {path.parent for path in paths} | {hub.home}:
        assert folder.stat().st_mode & 0o777 == 0o700, folder


@pytest.mark.slow
def test_the_single_node_torchrun_line_runs_in_a_terminal(hub, dev):
    ide = Ide(hub, dev)
    script = write(hub.folder, {"train.py": ALL_REDUCE}) / "train.py"
    terminal = ide.terminal()
    assert terminal.run(f"cp {script} .") == 0
    line = (
        "torchrun --nproc_per_node 8 --nnodes 1 --node_rank 0 --master_addr localhost"
        " --master_port 65500 train.py"
    )
    assert terminal.run(line) == 0, terminal.screen
    assert terminal.screen.count("of 8 sums 36") == 8


@pytest.mark.parametrize("where", ["cell", "terminal"])
@pytest.mark.slow
def test_silent_work_with_the_browser_closed_is_not_idle(hub, where):
    with machine(hub, f"idle-{where}", "--idle-stop", "8s") as name:
        ide, work = Ide(hub, name), "sleep 20 && touch /work/share/done-" + where
        if where == "cell":
            tab = ide.kernel()
            next(tab.replies(tab.send(f"import os; os.system({work!r})")))
        else:
            tab = ide.terminal()
            tab.run("true")
            tab.type(work)
        tab.socket.close()
        assert "no activity" in await_state(hub, "machine", name, "stopped")["reason"]
        assert list(hub.home.glob(f"share/*/done-{where}"))


def test_a_stop_gives_training_its_grace(hub):
    script = """
        import pathlib, signal, sys, time
        def save(*_):
            time.sleep(5)
            pathlib.Path("/work/share/saved").touch()
            sys.exit()
        signal.signal(signal.SIGTERM, save)
        pathlib.Path("/work/share/training").touch()
        time.sleep(600)
    """
    with machine(hub, "trainer") as name:
        Ide(hub, name).kernel().send(f"%xz_train {write(hub.folder, {'slow.py': script})}/slow.py")
        wait_for(lambda: list(hub.home.glob("share/*/training")))
        hub.xz("machine", "stop", name)
        assert list(hub.home.glob("share/*/saved"))


def test_with_no_private_work_a_file_beside_the_folders_is_not_lost(tmp_path):
    with new_hub(tmp_path, settings={"sandbox": False}) as hub, machine(hub, "plain") as name:
        sh(hub, name, "chmod u+w $XZ_WORK && echo kept > $XZ_WORK/notes")
        hub.xz("machine", "stop", name)
        assert [path.read_text() for path in hub.home.glob("machines/*/cache/notes")] == ["kept\n"]


@pytest.mark.slow
def test_the_cache_outlasts_a_stop_by_its_keep_counted_from_the_last_stop(hub):
    def expiry(name):
        return datetime.fromisoformat(hub.machine(name)["cache"]["expires_at"]).timestamp()

    def now():
        return datetime.now().timestamp()

    with machine(hub, "keeper", "--cache-keep", "10s") as name:
        sh(hub, name, "echo precious > file")
        assert hub.machine(name)["cache"]["expires_at"] is None
        hub.api.call("POST", f"machines/{name}/stop")
        await_state(hub, "machine", name, "stopped")
        first = expiry(name)
        hub.api.call("POST", f"machines/{name}/start")
        await_state(hub, "machine", name, "running")
        wait_for(lambda: now() > first + 1)
        assert sh(hub, name, "cat file") == "precious"
        asked = now()
        hub.xz("machine", "stop", name)
        assert expiry(name) >= asked + 9
        wait_for(lambda: not list(hub.home.glob("machines/*/cache/file")), what="the expiry")
        assert now() >= asked + 9
        wait_for(lambda: hub.machine(name)["cache"]["used_bytes"] == 0)
