import numpy
import pytest
import torch

import jupyter_xz as xz
from tests.support.launch import Launched, write_script


def test_without_a_launcher_any_single_number_is_taken():
    loss = torch.ones((), requires_grad=True)
    assert xz.log({"val/loss": numpy.float32(1)}, loss=loss, done=True, step=numpy.int64(3)) is None


@pytest.mark.parametrize("value", [torch.ones(2), "high", None, [1]])
def test_anything_else_is_refused_by_name(value):
    with pytest.raises(TypeError, match="accuracy"):
        xz.log(accuracy=value)


def test_limits():
    with pytest.raises(ValueError, match="1,000"):
        xz.log({str(n): n for n in range(1001)})
    with pytest.raises(TypeError, match="a name"):
        xz.log(0.5)


def test_steps_are_counted_given_or_taken_from_the_loop(tmp_path):
    body = """
        from jupyter_xz.worker.channel import report
        for loss in (3, 2):
            xz.log(loss=loss)
            xz.log(lr=0.1)
        xz.log(loss=float("nan"), lr=0.2, step=40)
        report("begin", step=7, total=9)
        xz.log(loss=1)
    """
    run = Launched(tmp_path, write_script(tmp_path, body)).succeed()
    assert [(point.step, point.values) for point in run.metrics] == [
        (1, {"loss": 3}),
        (1, {"lr": 0.1}),
        (2, {"loss": 2}),
        (2, {"lr": 0.1}),
        (40, {"lr": 0.2}),
        (7, {"loss": 1}),
    ]
    assert [event.message for event in run.events] == ["loss is nan at step 40"]
    assert (run.run.progress.step, run.run.progress.total) == (7, 9)
