"""Tasks: what they carry, what they see, and what they leave."""

import json
import sys

import pytest

from tests.support import wait_for
from tests.support.ide import Ide
from tests.support.work import (
    ALL_REDUCE,
    agents,
    await_lines,
    await_state,
    lines,
    machine,
    sh,
    write,
)

CANARY = "canary-0f3a9c51e7"
WAIT_FOR_GO = "echo waiting; until test -e /work/share/{0}; do sleep 0.1; done; echo went"


def go(hub, name):
    [share] = hub.home.glob("share/*")
    (share / name).touch()


@pytest.mark.slow
def test_the_static_torchrun_line_runs_unchanged_as_a_task(hub, tmp_path):
    line = (
        "torchrun --nproc_per_node 8 --nnodes $PET_NNODES --node_rank $PET_NODE_RANK \\\n"
        "         --master_addr $PET_MASTER_ADDR --master_port $PET_MASTER_PORT train.py"
    )
    write(tmp_path, {"train.py": ALL_REDUCE})
    result = hub.xz("train", "--nodes", 2, "--wait", "--shell", line, cwd=tmp_path, timeout=400)
    assert result.stdout.count("of 16 sums 136") == 16


def test_a_script_gets_its_exact_arguments_and_its_logs_can_be_narrowed(hub, tmp_path):
    words = ["two words", '{"a": [1, "b"]}', "it's", "$PET_NNODES", "", "--nodes", "*", "训练"]
    write(tmp_path, {"args.py": "import json, sys; print(json.dumps(sys.argv[1:]))"})
    options = ["--name", "args", "--nodes", 2, "--nproc", 2, "--wait"]
    task = hub.json("train", *options, "args.py", *words, cwd=tmp_path)
    assert (task["state"], task["exit_code"], task["attempt"]) == ("succeeded", 0, 0)
    assert len({instance["ip"] for instance in task["instances"]}) == 2
    logs = hub.json("task", "logs", "args")
    assert [json.loads(line["text"]) for line in logs] == [words] * 4
    assert {line["rank"] for line in hub.json("task", "logs", "args", "--node", 1)} == {2, 3}
    assert json.loads(hub.xz("task", "logs", "args", "--rank", 3).stdout) == words
    assert hub.json("task", "logs", "args", "--tail", 1) == logs[-1:]
    assert lines(hub, "args", attempt=1) == []
    kinds = [event["type"] for event in hub.json("task", "events", "args")]
    assert kinds == ["queued", "admitted", "started", "succeeded"]


def test_the_snapshot_is_the_folder_at_hand_off_and_new_files_come_back(hub, tmp_path):
    folder = write(
        tmp_path / "project",
        {
            ".gitignore": "*.bin\ndata/\n",
            ".xzignore": "notes.txt\n!keep.bin\n",
            **dict.fromkeys(["a.bin", "keep.bin", "notes.txt", "data/x", "xz-runs/old/x"], ""),
            "src/value.txt": "before",
        },
    )
    line = (
        WAIT_FOR_GO.format("snapshot")
        + "; find . -type f | sort | xargs; cat src/value.txt > copy.txt"
        + "; echo result > $XZ_OUTPUT_DIR/result.txt"
    )
    hub.xz("train", "--name", "snapshot", "--submit", "--shell", line, cwd=folder)
    write(folder, {"src/value.txt": "after"})
    await_lines(hub, "snapshot", "waiting")
    go(hub, "snapshot")
    followed = hub.xz("task", "logs", "snapshot", "--follow").stdout
    assert followed.endswith("] ./.gitignore ./.xzignore ./keep.bin ./src/value.txt\n")
    hub.xz("task", "output", "snapshot", out := tmp_path / "out")
    kept = {str(p.relative_to(out)): p.read_text() for p in out.rglob("*.txt")}
    assert kept == {"result.txt": "result\n", "workdir/copy.txt": "before"}
    assert not (folder / "copy.txt").exists()
    write(out, {"result.txt": "edited"})
    assert "--overwrite" in hub.xz("task", "output", "snapshot", out, check=False).stderr
    assert (out / "result.txt").read_text() == "edited"


def test_a_folder_that_is_too_large_is_refused_with_its_largest_files(hub, tmp_path):
    with (tmp_path / "weights.pt").open("wb") as file:
        file.truncate(600 << 20)
    result = hub.xz("train", "--submit", "--shell", "true", cwd=tmp_path, check=False)
    assert result.returncode == 2
    assert "at most 512 MiB. Largest: weights.pt (600 MiB)" in result.stderr


def test_a_failure_leads_with_the_first_failing_rank_and_is_not_retried(hub, tmp_path):
    script = ALL_REDUCE.replace("    total =", "    1 / (dist.get_rank() - 2)\n    total =")
    write(tmp_path, {"train.py": script})
    options = ["--name", "bug", "--nodes", 2, "--nproc", 2]
    hub.xz("train", *options, "train.py", cwd=tmp_path)
    result = hub.xz("task", "wait", "bug", check=False)
    assert result.returncode == 1
    assert "Node 1: Rank 2" in result.stderr.splitlines()[0]
    assert "ZeroDivisionError" in result.stderr.splitlines()[0]
    assert "1 / (dist.get_rank() - 2)" in result.stderr
    assert (hub.task("bug")["attempt"], hub.task("bug")["exit_code"]) == (0, 1)


def test_an_error_may_name_a_file_that_is_not_utf_8(hub, tmp_path):
    write(tmp_path, {"odd.py": r"import os; raise ValueError(os.fsdecode(b'caf\xe9.jpg'))"})
    hub.xz("train", "--name", "odd", "--submit", "odd.py", cwd=tmp_path)
    assert r"ValueError: caf\udce9.jpg" in hub.ended("odd")["reason"]
    assert hub.json("task", "events", "odd")[-1]["type"] == "failed"


def test_stop_start_again_resume_and_delete(hub, tmp_path):
    line = "cd $XZ_OUTPUT_DIR; trap 'echo saved >> file; exit' TERM; cat file; echo up; sleep 600"
    hub.xz("train", "--name", "again", "--submit", "--shell", line, cwd=tmp_path)
    await_lines(hub, "again", "up")
    assert hub.xz("task", "wait", "again", "--timeout", "1s", check=False).returncode == 1
    assert [task["name"] for task in hub.json("task", "list", "--active")] == ["again"]
    assert hub.json("task", "stop", "again")["state"] == "stopped"
    assert hub.json("task", "start", "again")["attempt"] == 1
    await_lines(hub, "again", "up", attempt=1)
    assert lines(hub, "again", attempt=1) == ["saved", "up"]
    hub.xz("task", "stop", "again")
    for where in (["--submit", "--wait"], []):
        show = "cat $XZ_OUTPUT_DIR/file"
        result = hub.xz("train", *where, "--resume", "again", "--shell", show, cwd=tmp_path)
        assert result.stdout.count("saved") == 2
    before = set(hub.home.glob("tasks/*"))
    hub.xz("task", "delete", "again", "--yes")
    assert len(before - set(hub.home.glob("tasks/*"))) == 1
    assert hub.xz("task", "show", "again", check=False).returncode == 2


def test_a_task_resumes_a_run_that_ran_in_place(hub, tmp_path):
    save = "echo from-here > $XZ_OUTPUT_DIR/file"
    hub.xz("train", "--name", "local-run", "--shell", save, cwd=tmp_path)
    options = ["--submit", "--wait", "--resume", "local-run"]
    result = hub.xz("train", *options, "--shell", "cat $XZ_OUTPUT_DIR/file", cwd=tmp_path)
    assert "from-here" in result.stdout


def test_a_task_carries_its_machine_and_outlives_it_and_the_hub(hub):
    options = ["--env", "COLOUR=red", "--env", "SIZE=1", "--secret", "KEY"]
    with machine(hub, "origin", *options, env={"KEY": CANARY}) as name:
        line = "echo $COLOUR $SIZE $KEY ${#KEY} ${KERNELS:-none} $(cat note); "
        line += WAIT_FOR_GO.format("heir") + "; echo beside > ../stray"
        sh(hub, name, "mkdir project; echo carried > project/note")
        code = "import os; os.environ['KERNELS'] = 'own'; os.chdir('project')\n"
        code += f"%xz_train --name heir --nodes 2 --env SIZE=2 --shell '{line}'"
        Ide(hub, name).kernel().run(code)
        await_lines(hub, "heir", "waiting", 2)
    hub.kill()
    go(hub, "heir")
    wait_for(lambda: not agents(hub, "task"), what="the task to end with no hub")
    assert hub.ended("heir")["state"] == "succeeded"
    hub.xz("task", "output", "heir", "heir")
    assert (hub.folder / "heir/cache/stray").read_text() == "beside\n"
    assert lines(hub, "heir", node=1) == [
        f"red 2 *** {len(CANARY)} none carried",
        "waiting",
        "went",
    ]


def test_no_secret_shows_when_a_start_or_a_run_fails(hub, tmp_path):
    secret, seen = {"env": {"KEY": CANARY}, "check": False}, []
    write(tmp_path, {"leak.py": "import os; raise KeyError(os.environ['KEY'])"})
    options = ["--name", "leak", "--submit", "--secret", "KEY"]
    seen.append(hub.xz("train", *options, "--dry-run", "leak.py", cwd=tmp_path, **secret))
    seen.append(hub.xz("train", *options, "--wait", "leak.py", cwd=tmp_path, **secret))
    assert "KeyError: '***'" in seen[-1].stderr
    # A package of the user's that breaks JupyterLab, and prints the secret as it does.
    write(tmp_path, {"jupyterlab.py": "import os, sys; sys.exit('broken: ' + os.environ['KEY'])"})
    broken = ["--secret", "KEY", "--env", f"PYTHONPATH={tmp_path}"]
    seen.append(hub.xz("machine", "create", "leak", *broken, **secret))
    seen.append(hub.xz("machine", "start", "leak", check=False))
    assert "JupyterLab did not start: broken: ***" in seen[-1].stderr
    for words in ("task show", "task logs", "task events", "machine show"):
        seen.append(hub.xz(*words.split(), "leak", "--json"))
    assert CANARY not in "".join(result.stdout + result.stderr for result in seen)
    files = [path for path in hub.home.rglob("*") if path.is_file() and not path.is_symlink()]
    holders = {path for path in files if CANARY.encode() in path.read_bytes()}
    assert {(path.name, path.stat().st_mode & 0o777) for path in holders} == {
        ("secrets.json", 0o600)
    }


@pytest.mark.parametrize("name", ["My_Job", "my-job", "1st", "训练一", "x" * 128])
def test_any_valid_name_runs_and_shows_as_typed(hub, name):
    program = {"kind": "shell", "target": f"{sys.executable} -V"}
    hub.api.call("POST", "tasks", json={"name": name, "program": program})
    task = await_state(hub, "task", name, "succeeded", "failed")
    assert (task["name"], task["state"]) == (name, "succeeded")
