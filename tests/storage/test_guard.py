"""The copies that a task's pods have of its output, on their way through a bucket."""

import pytest

from jupyter_xz.storage.checkpoints import checkpoint_folder
from jupyter_xz.storage.exchange import Exchange
from jupyter_xz.storage.guard import Guard
from tests.support import s3


@pytest.fixture
def pod(side, bucket):
    def make(name, through=None):
        made = side(name, prefix="output", through=through, carried=True)
        made.guard = Guard(Exchange(bucket.location()), "output", made.files, name)
        made.mirror.screen = made.guard.screen
        made.guard.begin(0)
        return made

    return make


def store(pod):
    for _ in range(2):
        pod.sync(fetch=False)
        pod.guard.settle(pod.mirror.pending, at_once=True)


@pytest.mark.parametrize(
    ("path", "folder"),
    [
        ("run/checkpoint-500/model.safetensors", "run/checkpoint-500"),
        ("checkpoint-500/global_step500/rank0.pt", "checkpoint-500"),
        ("step1/Checkpoint_0500/model.pt", "step1/Checkpoint_0500"),
        ("iter_0001000/mp_rank_00/model.pt", "iter_0001000"),
        ("checkpoints/step-00000007-breakpoint/model.pt", "checkpoints/step-00000007-breakpoint"),
        ("epoch=3-step=90/model.pt", "epoch=3-step=90"),
        ("step1_supervised/model.pt", None),
        ("epochs3/log.txt", None),
        ("checkpoint-5.pt", None),
        (".cut-short/attempt-0/checkpoint-5/model.pt", None),
    ],
)
def test_a_checkpoint_is_known_by_its_name(path, folder):
    assert checkpoint_folder(path) == folder


def test_of_the_survivors_breakpoints_one_is_stored_whole(pod, bucket):
    pods = pod("one"), pod("two")
    for each in pods:
        own = each.name.encode()
        each.write(
            {f"step-00000007-breakpoint/{name}": own for name in ("model.pt", "manifest.json")}
        )
    for each in pods:
        store(each)
    for each in pods:
        each.guard.end()
        each.settle()
    assert set(bucket.read("output/").values()) == {b"one"}
    assert pods[0].read() == pods[1].read() == bucket.read("output/")


@s3.on_both_servers
def test_half_a_checkpoint_is_set_aside_and_the_one_before_stays(pod, bucket, proxy):
    dying, survivor = pod("dying", proxy), pod("survivor")
    dying.write({"checkpoint-1/model": b"1", "latest": b"1"})
    store(dying)
    proxy.rule = lambda request: "2/optimizer" in request.path and s3.refusal(403, "AccessDenied")
    dying.write({"checkpoint-2/model": b"2", "checkpoint-2/optimizer": b"2", "latest": b"2"})
    (dying.files / "checkpoint-1/model").unlink()
    store(dying)

    assert len(Exchange(bucket.location()).set_aside(0)) == 1
    survivor.guard.end()
    survivor.settle()
    aside = ".cut-short/attempt-0/checkpoint-2/model"
    assert survivor.read() == {"checkpoint-1/model": b"1", "latest": b"1", aside: b"2"}
    assert not (survivor.files / "checkpoint-2").exists()


def test_a_folder_that_only_looks_like_one_keeps_its_code_and_its_checkpoints(pod, bucket, proxy):
    bucket.write("output/step1/train.py", b"code")
    dying = pod("dying", proxy)
    dying.write({"step1/checkpoint-5/model": b"5"})
    store(dying)
    proxy.rule = lambda request: "late" in request.path and s3.refusal(403, "AccessDenied")
    dying.write({"step1/late": b""})
    store(dying)
    assert Exchange(bucket.location()).set_aside(0)
    assert set(bucket.read("output/")) == {"step1/train.py", "step1/checkpoint-5/model"}


def test_a_node_that_was_given_up_writes_and_deletes_nothing(pod, bucket):
    ghost = pod("ghost")
    ghost.write({"early": b"1"})
    store(ghost)
    Exchange(bucket.location()).fence("ghost")
    ghost.write({"late": b"2"})
    (ghost.files / "early").unlink()
    store(ghost)
    assert (bucket.read("output/"), ghost.mirror.pending) == ({"early": b"1"}, set())
