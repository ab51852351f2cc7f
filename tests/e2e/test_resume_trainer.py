"""A framework with checkpoints of its own needs no xz.Resume to survive a fault."""

import json
import re
import shutil
from importlib.util import find_spec

import pytest

from tests.support import require, wait_for
from tests.support.resume import SCRIPT
from tests.support.resume_tasks import kill_node


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_a_hugging_face_trainer_survives_the_loss_of_node_0(hub, tmp_path):
    require(find_spec("transformers") and find_spec("accelerate"), "slow", "make test-slow")
    shutil.copy(SCRIPT.with_name("trainer.py"), tmp_path)
    flags = ("--nodes", 2, "--env", "OMP_NUM_THREADS=1")
    name = hub.json("train", *flags, "trainer.py", cwd=tmp_path)["name"]

    def log(**only):
        lines = hub.api.call("GET", f"tasks/{name}/logs", params=only)["lines"]
        return "\n".join(line["text"] for line in lines)

    def past_a_checkpoint():
        assert hub.task(name)["state"] != "failed", log()
        return log(rank=0).count("'loss'") >= 4

    wait_for(past_a_checkpoint, timeout=600, every=0.5)
    kill_node(hub, name, 0)
    task = hub.ended(name, timeout=500)
    assert (task["state"], task["attempt"]) == ("succeeded", 1), log()
    starts = re.findall(r"Starting from (\S+)", log(attempt=1))
    assert starts in (["checkpoint-3"] * 2, ["checkpoint-6"] * 2)
    hub.xz("task", "output", name, tmp_path / "output")
    assert (tmp_path / "output/final/model.safetensors").stat().st_size > 300e6
    state = json.loads((tmp_path / "output/checkpoint-9/trainer_state.json").read_text())
    history = [entry for entry in state["log_history"] if "loss" in entry]
    assert [entry["step"] for entry in history] == list(range(1, 10))
    assert history[-1]["loss"] < history[0]["loss"] / 2
    hub.xz("task", "delete", name, "--yes")  # gigabytes
    shutil.rmtree(tmp_path / "output")
