"""What Docker and GPUs are asked for. Neither is here to run it."""

from pathlib import Path

import pytest

from jupyter_xz.runtimes.engine import create_options, loaded_name, write_archive
from jupyter_xz.specs.compute import Resources
from jupyter_xz.specs.images import ImagePlan
from jupyter_xz.specs.nodes import Bind, NodePlan
from tests.support.containers import describe, need, run, umoci_unpack

PLAN = NodePlan(
    id="node",
    name="dev",
    token="canary-token",
    folder="/home/xz/dev/nodes/0",
    sockets="/tmp/sockets",
    state="/home/xz/dev",
    work="/work",
    image=ImagePlan(name="image", runtime="container"),
    binds=[Bind(source="/data/a,readonly=false", target="/opt/ml", read_only=True)],
    mounts=[],
    resources=Resources(cpu=0.5, memory="1GiB"),
    gpus=None,
    env={"A": "canary-value"},
    secrets={"B": "canary-secret"},
)


def options(podman=False, user=None, gpus=()):
    return create_options(PLAN, Path("/toolbox"), podman=podman, user=user, gpus=list(gpus))


@pytest.mark.parametrize(
    ("podman", "gpus", "asked"),
    [
        (True, ["all"], ["--device=nvidia.com/gpu=all"]),
        (True, ["1", "3"], ["--device=nvidia.com/gpu=1", "--device=nvidia.com/gpu=3"]),
        (False, ["all"], ["--gpus=all"]),
        (False, ["1", "3"], ['--gpus="device=1,3"']),
        (False, [], ["--env=NVIDIA_VISIBLE_DEVICES=void"]),
    ],
)
def test_gpus(podman, gpus, asked):
    given = options(podman, gpus=gpus)
    assert [word for word in given if "gpu" in word or "NVIDIA" in word] == asked


def test_limits_user_and_mounts_but_no_values():
    given = options(user="1000:100")
    assert {"--cpus=0.5", f"--memory={2**30}", "--user=1000:100"} <= set(given)
    assert '--mount=type=bind,"source=/data/a,readonly=false",target=/opt/ml,readonly' in given
    assert "canary" not in str(given)


def test_the_archive_for_docker_load_is_the_image(box, tmp_path):
    need("skopeo")
    for name in ("base", "added"):
        box.write(name, name)
        box.save()
    with (tmp_path / "image.tar").open("wb") as file:
        write_archive(box.store.root, box.manifest, file)
    source = f"docker-archive:{tmp_path / 'image.tar'}:{loaded_name(box.manifest)}:latest"
    run("skopeo", "copy", source, f"oci:{tmp_path / 'copy'}:v1")
    assert describe(umoci_unpack(f"{tmp_path / 'copy'}:v1", tmp_path / "root")) == describe(
        box.root
    )
