"""`jupyter xz train` in place, as a terminal runs it."""

import json
import signal
import subprocess

import pytest

from tests.support import wait_for
from tests.support.launch import is_gone, write_script

# Each command is a new process, and they share one template for a while.
WARM = {"XZ_KEEP_WARM": "20s", "OMP_NUM_THREADS": "1"}
TEMPLATE = "import psutil; print(psutil.Process().parent().ppid())"


def test_output_goes_to_stdout_and_restarts_and_later_commands_are_warm(hub, tmp_path):
    write_script(tmp_path, f"{TEMPLATE}; attempt or os.kill(os.getpid(), 9)")
    first = hub.xz("train", "--max-restarts", 1, "train.py", cwd=tmp_path, env=WARM)
    assert "Rank 0 was killed by SIGKILL" in first.stderr
    assert "Goodput" in first.stderr
    again = hub.xz("train", "train.py", cwd=tmp_path, env=WARM, check=False)
    assert again.returncode == 1  # in place nothing restarts unless asked to
    template, *others = (first.stdout + again.stdout).split()
    assert others == [template] * 2
    assert not (hub.home / "hub.db").exists()


def test_json_is_the_only_thing_on_stdout_and_an_error_leads(hub, tmp_path):
    write_script(tmp_path, "print('chatter'); raise ValueError('bad batch')")
    result = hub.xz("train", "--json", "train.py", cwd=tmp_path, env=WARM, check=False)
    status = json.loads(result.stdout)
    assert (result.returncode, status["state"], status["exit_code"]) == (1, "failed", 1)
    assert status["reason"] == "Rank 0 raised ValueError: bad batch (train.py, line 7)"
    assert "chatter" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_command_lets_every_rank_save(hub, tmp_path, number):
    body = """
        signal.signal(signal.SIGTERM, lambda *_: ((output / str(rank)).touch(), exit()))
        print(os.getpid())
        time.sleep(3600)
    """
    write_script(tmp_path, body)
    with subprocess.Popen(
        hub.command("train", "--name", "run", "--nproc", 2, "train.py"),
        cwd=tmp_path,
        env=hub.env | WARM,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as command:
        pids = [int(command.stdout.readline().split()[-1]) for _ in range(2)]
        command.send_signal(number)
        assert "--resume run" in command.stderr.read()
    assert command.returncode == 1
    assert {"0", "1"} <= {path.name for path in (tmp_path / "xz-runs/run").iterdir()}
    wait_for(lambda: all(map(is_gone, pids)))


def test_a_shell_command_restarts_with_the_same_output(hub, tmp_path):
    command = 'cd "$XZ_OUTPUT_DIR"; test -e state || { echo saved > state; kill -9 $$; }; cat state'
    result = hub.xz("train", "--max-restarts", 1, "--shell", command, cwd=tmp_path)
    assert result.stdout == "saved\n"


def test_an_option_for_tasks_is_refused_and_not_ignored(hub, tmp_path):
    result = hub.xz("train", "--dataset", "pets", "--shell", "true", cwd=tmp_path, check=False)
    assert result.returncode == 2
    assert "--dataset applies to a task" in result.stderr
    assert not list(tmp_path.iterdir())
