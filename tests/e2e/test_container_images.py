"""Machines and tasks in containers, and the images that are saved from them."""

import gzip
import os
import sys

import pytest

from tests.support import wait_for
from tests.support.containers import (
    BASE,
    BASE_IMAGE,
    PASSWORD,
    container_engine,
    describe,
    podman_run,
    run,
    running_registry,
    umoci_unpack,
)
from tests.support.hub import new_hub
from tests.support.wheels import make_wheel

CELL = """
from jupyter_client.manager import start_new_kernel
manager, client = start_new_kernel(startup_timeout=120)
code = "import sys; print(sys.executable)\\n%xz_train --nproc 1 --shell 'echo trained-$XZ_ATTEMPT'\\n%xz machine list"
reply = client.execute_interactive(code, timeout=200)
manager.shutdown_kernel(now=True)
assert reply["content"]["status"] == "ok", reply
"""


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with running_registry(tmp_path_factory.mktemp("registry")) as running:
        running.copy_in(f"oci:{BASE}:latest", "debian:12")
        yield running


@pytest.fixture(scope="module")
def hub(tmp_path_factory, registry):
    folder = tmp_path_factory.mktemp("Hub, with: marks")
    with container_engine() as env:
        env["DOCKER_CONFIG"] = registry.login_folder(folder / "docker")
        with new_hub(folder, env=env) as hub:
            yield hub


@pytest.fixture(scope="module")
def box(hub, registry):
    """A running machine, from an image that the engine pulls with a password."""
    (hub.folder / "data").mkdir()
    (hub.folder / "data/rows.csv").write_text("canary-in-a-mount")
    hub.xz("dataset", "add", "rows", "data")
    hub.xz("image", "add", "debian", f"{registry.address}/debian:12")
    hub.xz("flavor", "add", "small", "--memory", "2GiB", "--cpu", "2")
    options = "--image debian --flavor small --dataset rows:ro@/opt/ml/train --secret HF_TOKEN"
    secret = {"HF_TOKEN": "canary-secret"}
    hub.xz("machine", "create", "box", *options.split(), "--env", "A=canary-env", env=secret)
    hub.xz("machine", "start", "box")
    return "box"


def shell(hub, machine, script):
    return hub.xz("machine", "exec", machine, "--", "sh", "-ec", script).stdout


def podman(hub, *words):
    return run(hub.env["XZ_CONTAINER_ENGINE"], *words)


def share(hub):
    return next((hub.home / "share").iterdir())


def make_deb(folder):
    (folder / "deb/DEBIAN").mkdir(parents=True)
    (folder / "deb/DEBIAN/control").write_text(
        "Package: greet\nVersion: 1.0\nArchitecture: all\nMaintainer: t\nDescription: a test\n"
    )
    (folder / "deb/usr/bin").mkdir(parents=True)
    (folder / "deb/usr/bin/greet").write_text("#!/bin/sh\necho greetings\n")
    (folder / "deb/usr/bin/greet").chmod(0o755)
    run("dpkg-deb", "--build", folder / "deb", folder / "greet.deb")


def test_the_container_has_its_mounts_limits_and_a_kernel(hub, box):
    assert shell(hub, box, "cat /opt/ml/train/rows.csv") == "canary-in-a-mount"
    refused = "for p in /work /opt/ml/train /opt/jupyter-xz; do touch $p/x 2>&1 || true; done"
    assert shell(hub, box, refused).count("Read-only file system") == 3
    limit = "cd /sys/fs/cgroup; cat memory.max 2>/dev/null || cat memory/memory.limit_in_bytes"
    assert int(shell(hub, box, limit)) == 2 * 2**30
    assert "canary" not in podman(hub, "inspect", podman(hub, "ps", "-q").strip())
    assert "ipykernel" not in shell(hub, box, "pip list")
    (share(hub) / "cell.py").write_text(CELL)
    printed = shell(hub, box, "python /work/share/cell.py")
    assert "/usr/bin/python3\n" in printed
    assert "debian:v1" in printed


def test_a_saved_image_is_standard_and_equals_the_live_tree(hub, box, registry, tmp_path):
    make_deb(share(hub))
    wheel = make_wheel(share(hub), "inside")
    shell(
        hub,
        box,
        f"dpkg -i /work/share/greet.deb; pip install -q --no-index /work/share/{wheel.name}; "
        "dpkg --purge --force-all tzdata e2fsprogs; chmod 700 /usr/bin/tac; "
        "ln /usr/bin/greet /srv/hard; rm -r /usr/share/lintian; ln -s /srv /usr/share/lintian; "
        "cd; mkdir -p .ssh .aws; echo canary-key | tee .ssh/id .aws/credentials .netrc /tmp/note; "
        "echo $HF_TOKEN > token.txt; echo canary-cache > /work/cache/note",
    )
    wait_for(lambda: "+ greet 1.0" in str(hub.machine(box)["warnings"]))
    target = f"{registry.address}/team/saved:v1"
    seen = len(registry.log)
    saved = hub.json("save", "image", "saved", "--machine", box, "--push", target)
    assert {"+ greet 1.0", "+ inside 1.0"} <= set(saved["contents"]["packages"])
    assert registry.log[seen:].count('"PUT /v2/team/saved/blobs') == 2  # the base is linked
    base, pushed = (
        registry.get(p).json() for p in ("debian/manifests/12", "team/saved/manifests/v1")
    )
    assert pushed["layers"][:-1] == base["layers"]

    registry.copy_out("team/saved:v1", f"oci:{tmp_path / 'copy'}:v1")
    for digest in (pushed["layers"][-1]["digest"], pushed["config"]["digest"]):
        blob = (tmp_path / "copy/blobs" / digest.replace(":", "/")).read_bytes()
        assert b"canary" not in (blob if blob[:1] == b"{" else gzip.decompress(blob))
    unpacked = describe(umoci_unpack(f"{tmp_path / 'copy'}:v1", tmp_path / "root"))
    live = describe(podman(hub, "mount", podman(hub, "ps", "-q").strip()).strip())
    left_out = [entry["path"].lstrip("/") for entry in saved["contents"]["left_out"]]
    assert {"root/.ssh", "root/.aws", "root/.netrc", "root/token.txt", "work"} <= set(left_out)
    differing = {
        name
        for name in {*live, *unpacked}
        if live.get(name) != unpacked.get(name)
        and not any(f"{name}/".startswith(f"{path}/") for path in left_out)
    }
    # Only what the runtime itself put there: the way to a mount, and the toolbox's two hooks.
    assert differing.isdisjoint(unpacked)
    assert {os.path.basename(name) for name in differing if "sha256" in live[name]} == {
        "jupyter-xz-toolbox.pth",
        "50-jupyter-xz.py",
    }

    podman(hub, "pull", "--tls-verify=false", f"--creds=ada:{PASSWORD}", target)
    assert podman_run(hub.env, target, "sh", "-ec", "greet; inside") == "greetings\n42 /usr\n"


def test_a_task_from_the_machine_has_its_new_packages(hub, box):
    wheel = make_wheel(share(hub), "unsaved")
    shell(hub, box, f"pip install -q --no-index /work/share/{wheel.name}")
    shell(hub, box, "echo 'import jupyter_xz, unsaved; print(\"got\", unsaved.VALUE)' > job.py")
    printed = shell(
        hub, box, "jupyter xz train --name job --nodes 2 --wait --shell 'python job.py'"
    )
    assert printed.count("got 42") == 2
    assert hub.task("job")["spec"]["image"] == "box-environment:v1"
    assert "jupyter-xz-" in podman(hub, "images")
    hub.xz("task", "delete", "job", "--yes")
    hub.xz("image", "delete", "box-environment", "--yes")
    assert "jupyter-xz-" not in podman(hub, "images")


def test_a_container_outlives_the_hub_and_goes_when_stopped(hub, box):
    hub.kill()
    assert shell(hub, box, "echo kept > note; touch /srv/unsaved; cat note") == "kept\n"
    hub.xz("machine", "stop", box)
    assert podman(hub, "ps", "--all", "--quiet") == ""


def test_an_image_that_only_the_engine_has_can_be_exported(hub, tmp_path):
    hub.xz("image", "add", "local", BASE_IMAGE)
    podman(hub, "commit", "-q", name := podman(hub, "create", BASE_IMAGE).strip(), "built-here")
    podman(hub, "rm", name)
    hub.xz("image", "add", "local", "localhost/built-here")
    hub.xz("image", "export", "local", tmp_path / "layout")
    assert (umoci_unpack(f"{tmp_path / 'layout'}:v2", tmp_path / "root") / "usr/bin/pip").exists()


def test_a_missing_image_or_toolbox_is_named(hub, registry, tmp_path):
    hub.xz("machine", "create", "lost", "--image", f"{registry.address}/absent:1")
    failed = hub.xz("machine", "start", "lost", check=False)
    assert "`podman pull` failed" in failed.stderr
    assert "absent" in hub.machine("lost")["reason"]
    with new_hub(
        tmp_path, env=hub.env | {"XZ_HOME": str(tmp_path / "xz"), "XZ_TOOLBOX": ""}
    ) as bare:
        bare.xz("machine", "create", "m", "--image", BASE_IMAGE)
        assert "jupyter xz toolbox build" in bare.xz("machine", "start", "m", check=False).stderr


@pytest.mark.slow
def test_a_host_machine_laid_on_a_base_runs_anywhere(hub, registry):
    hub.xz("machine", "create", "plain")
    hub.xz("machine", "start", "plain")
    shell(hub, "plain", f"pip install -q --no-index '{make_wheel(hub.folder, 'mine')}'")
    target, base = f"{registry.address}/anywhere:1", f"{registry.address}/debian:12"
    save = ("save", "image", "anywhere", "--machine", "plain", "--base", base, "--push", target)
    if sys.version_info[:2] != (3, 11):  # Debian 12's
        assert "has no python3." in hub.xz(*save, check=False).stderr
        return
    saved = hub.json(*save)
    assert any("jupyter_xz is an editable install" in w for w in saved["contents"]["warnings"])
    podman(hub, "pull", "--tls-verify=false", f"--creds=ada:{PASSWORD}", target)
    script = "mine; python -c 'import torch; print(torch.ones(2).sum())'; torchrun -h >/dev/null"
    assert podman_run(hub.env, target, "sh", "-ec", script) == "42 /opt/xz-env\ntensor(2.)\n"

    (share(hub) / "train.py").write_text(
        "import mine, torch, torch.distributed as dist, jupyter_xz as xz\n"
        "dist.init_process_group('gloo')\n"
        "dist.all_reduce(total := torch.tensor(mine.VALUE))\n"
        "xz.log(total=total.item()); print('total', total.item())\n"
    )
    options = ("--image", "anywhere", "--nodes", "2", "--wait")
    assert hub.xz("train", *options, "train.py", cwd=share(hub)).stdout.count("total 84") == 2
