"""xz.Resume in tasks: faults from outside, at moments that the script does not choose."""

import random
import re

import pytest

from tests.support.resume import LARGE
from tests.support.resume_tasks import endure


@pytest.mark.parametrize(
    ("width", "faults"),
    [
        (16, [("SIGKILL", 0), ("SIGKILL", 1), ("SIGKILL", 2), ("node", 2)]),
        (LARGE, [("SIGKILL", 0), ("SIGKILL", 1), ("SIGKILL", 2), ("node", 0), ("SIGSTOP", 1)]),
    ],
    ids=["copied", "borrowed"],
)
def test_random_faults_cost_one_step_each_and_change_no_bit(hub, tmp_path, width, faults):
    faults = random.Random(width).sample(faults, len(faults))
    ordeal = endure(hub, tmp_path, faults, seed=width, width=width)
    job, task = ordeal.job, ordeal.task
    assert (task["state"], task["attempt"]) == ("succeeded", len(faults)), task["reason"]
    assert len(job.redone()) == len(faults) and max(job.redone()) <= 1
    assert job.result() == ordeal.unbroken
    assert task["goodput"]["lost_steps"] == 0
    told = {"SIGKILL": "Rank {} .*SIGKILL", "SIGSTOP": "Rank {} hung", "node": "Node {} was lost"}
    for (kind, target), message in zip(faults, job.events("restarting"), strict=True):
        assert re.search(told[kind].format(target), message)
    loaded = [message for message in job.events("checkpoint") if message.startswith("loaded")]
    assert loaded == [f"loaded step-{step:08d}-breakpoint" for step in job.starts()[1:]]
