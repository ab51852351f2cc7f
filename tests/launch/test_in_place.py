"""Restarts, limits and folders of a run in place."""

import json

import pytest

from jupyter_xz.launch.in_place import InPlace
from jupyter_xz.launch.terminal import Terminal
from jupyter_xz.specs.errors import BadInput, NotFound, TrainingError
from jupyter_xz.specs.runs import Program
from jupyter_xz.specs.tasks import TaskSpec
from tests.support.launch import write_script

DIE = "os.kill(os.getpid(), 9)"


@pytest.fixture
def train(tmp_path, monkeypatch):
    def run(body, **options):
        monkeypatch.delenv("PYTEST_CURRENT_TEST", raising=False)  # or no template is reused
        spec = TaskSpec(program=write_script(tmp_path, body), **{"max_restarts": 0, **options})
        with (tmp_path / "terminal").open("w") as terminal:
            return InPlace(spec, tmp_path, {}).run(Terminal(terminal, name_ranks=True))

    return run


@pytest.mark.parametrize(
    "body, max_restarts, state, attempt",
    [
        (DIE, 0, "failed", 0),
        (DIE, 2, "failed", 2),
        ("import no_such_module", 2, "failed", 0),
        (f"xz.log(loss=1, step=0); xz.log(loss=1, step=5); {DIE}", 2, "failed", 2),
        (f"(output / 'config.json').write_text('same'); {DIE}", 2, "failed", 2),
        (f"(output / 'a.log').write_text(str(attempt)); {DIE}", 2, "failed", 2),
        (f"xz.log(a=1, step=attempt); attempt < 4 and {DIE}", 1, "succeeded", 4),
        (
            f"(output / 'state.pt').write_text(str(attempt)); attempt < 4 and {DIE}",
            1,
            "succeeded",
            4,
        ),
    ],
)
def test_only_restarts_without_progress_are_counted(train, body, max_restarts, state, attempt):
    status = train(body, max_restarts=max_restarts)
    assert (status.state, status.attempt) == (state, attempt)


def test_lost_steps_are_reported(train, tmp_path):
    body = f"""
        for step in range(5 * attempt, 12):
            xz.log(loss=1, step=step)
            step == 8 and not attempt and {DIE}
    """
    status = train(body, max_restarts=1, name="run")
    assert (status.step, status.goodput.lost_steps) == (11, 4)
    events = (tmp_path / "xz-runs/run/logs/events.jsonl").read_text().splitlines()
    assert [json.loads(line)["type"] for line in events] == ["signal", "restart"]


@pytest.mark.parametrize("calls", [1, 3])
def test_each_call_of_log_is_a_step_done_and_the_first_counts_as_training(train, calls):
    status = train(f"for _ in range({calls}): time.sleep(0.5); xz.log(loss=1)")
    assert status.step == calls
    assert status.goodput.seconds["training"] >= 0.5 * calls - 0.1


def test_a_time_limit_lets_the_ranks_save_and_resume_goes_on_in_a_new_folder(train, tmp_path):
    train("pass")  # so that the limit is not spent on loading torch
    body = """
        signal.signal(signal.SIGTERM, lambda *_: ((output / "state").write_text("saved"), exit(0)))
        time.sleep(3600)
    """
    status = train(body, name="first", time_limit="4s")
    assert status.state == "expired"
    with pytest.raises(TrainingError, match="--resume first"):
        status.raise_unless_succeeded()
    train("print((output / 'state').read_text()); (output / 'state').unlink()", resume="first")
    assert (tmp_path / "terminal").read_text() == "[rank 0] saved\n"
    assert (tmp_path / "xz-runs/first/state").exists()


def test_a_name_in_use_starts_afresh(train):
    body = "assert not (output / 'mark').exists(); (output / 'mark').touch()"
    runs = [train(body, name="训练") for _ in range(2)]
    assert [(run.name, run.state) for run in runs] == [
        ("训练", "succeeded"),
        ("训练-2", "succeeded"),
    ]


def test_log_dir(train, tmp_path):
    train("print(os.environ['XZ_LOG_DIR'])", log_dir="my logs")
    assert (tmp_path / "my logs/rank-0.log").read_text() == f"{tmp_path / 'my logs'}\n"


def test_bad_requests_leave_no_run(train, tmp_path):
    with pytest.raises(NotFound, match="no run named nothing"):
        train("pass", resume="nothing")
    with pytest.raises(BadInput, match="not a valid name"):
        train("pass", resume="../..")
    with pytest.raises(NotFound, match="no script absent"):
        InPlace(TaskSpec(program=Program(target="absent.py")), tmp_path, {})
    assert not list(tmp_path.glob("xz-runs/[!.]*"))
