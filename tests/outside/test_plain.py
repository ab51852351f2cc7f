"""Scripts that know nothing of jupyter-xz, and are given only an output path."""

import json
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support import require, slow
from tests.support.work import lines

SCRIPTS = Path(__file__).with_name("scripts")
# Of the 24 rows each of two ranks gets half, in batches of 2.
STEPS = 6


@pytest.mark.parametrize("where", ["--nproc=2", "--nodes=2"])
@pytest.mark.parametrize(
    "kind", ["ddp", slow("accelerate"), slow("transformers"), slow("lightning")]
)
def test_two_ranks_train_one_model(hub, tmp_path, kind, where):
    require(kind == "ddp" or find_spec(kind), "slow", "Run `make test-slow`.")
    code, output = shutil.copytree(SCRIPTS, tmp_path / "code"), tmp_path / "output"
    if where == "--nodes=2":
        name = hub.json("train", where, f"plain_{kind}.py", "/work/output", cwd=code)["name"]
        assert hub.ended(name)["state"] == "succeeded", "\n".join(lines(hub, name))
        hub.xz("task", "output", name, output)
    else:
        hub.xz("train", where, f"plain_{kind}.py", output, cwd=code)
    first, second = (json.loads((output / f"weights-{rank}.json").read_bytes()) for rank in (0, 1))
    assert first == second and first["steps"] == STEPS
