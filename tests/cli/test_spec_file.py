"""`--file SPEC.yaml`, as people save it."""

import pytest

from jupyter_xz.cli.spec_file import read_spec
from jupyter_xz.specs.errors import BadInput
from jupyter_xz.specs.tasks import TaskSpec

TEXT = "nodes: 2:4\nmax_restarts: 5\nenv:\n  LR: 1.10\n  ON: no\ndatasets: [训练]\n"
FIELDS = {
    "nodes": "2:4",
    "max_restarts": 5,
    "env": {"LR": "1.10", "ON": "no"},
    "datasets": ["训练"],
}


def read(tmp_path, data):
    (tmp_path / "spec.yaml").write_bytes(data)
    return read_spec(tmp_path / "spec.yaml", TaskSpec)


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "  \n\n").encode(),
        TEXT.replace("max_restarts", "Max-Restarts").encode(),
        TEXT.rstrip().encode(),
    ],
)
def test_values_stay_as_typed_however_the_file_was_saved(tmp_path, data):
    assert read(tmp_path, data) == FIELDS


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"nodes: 1\nnode: 2", "line 2: there is no setting 'node'. Did you mean 'nodes'?"),
        (b"nodes: 1\nNodes: 2", "line 2: 'Nodes' is set twice"),
        (b"nproc: many", "line 1: 'many' is not a number"),
        (b"datasets: one", "a list"),
        (b"env:\n\tA: b", "line 2"),
        ("name: é".encode("latin-1") + b" x", "invalid"),
        (b"env: " + b"[" * 5000, "nested too deeply"),
        (b"#" * 2**21, "over 1 MiB"),
    ],
    ids=range(8),
)
def test_a_mistake_is_named(tmp_path, data, message):
    with pytest.raises(BadInput) as error:
        read(tmp_path, data)
    assert message in str(error.value)
