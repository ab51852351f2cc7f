"""Machines and tasks in containers, and the images that are saved from them."""

import base64
import gzip
import json
import os
import sys
from pathlib import Path

import psutil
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
code = '''import sys; print(sys.executable)
%xz_train --nproc 1 --shell 'echo trained-$XZ_ATTEMPT > /work/cache/trained'
%xz machine list'''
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
    folder = tmp_path_factory.mktemp("Hub, with marks")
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
    return run(hub.env["XZ_CONTAINER_ENGINE"], *words, env=hub.env)


def build(hub, name, *options):
    podman(hub, "commit", *options, made := podman(hub, "create", BASE_IMAGE).strip(), name)
    podman(hub, "rm", made)


def task(hub, *words):
    (folder := hub.folder / "empty").mkdir(exist_ok=True)
    return hub.xz("train", "--submit", "--wait", *words, cwd=folder, check=False)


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
    assert shell(hub, box, "cat trained") == "trained-0\n"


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

    podman(hub, "pull", "--tls-verify=false", target)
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


def test_a_failed_push_keeps_the_version_and_shows_no_secret(hub, box, registry):
    logins = Path(hub.env["DOCKER_CONFIG"], "config.json")
    encoded = base64.b64encode(b"ada:canary-wrong").decode()
    logins.write_text(json.dumps({"auths": {registry.address: {"auth": encoded}}}))
    target = f"{registry.address}/team/refused:v1"
    save = ("save", "image", "refused", "--machine", box, "--push")
    try:
        failed = hub.xz(*save, target, check=False)
    finally:
        registry.login_folder(logins.parent)
    assert failed.returncode == 1
    assert "refused:v1 was saved, but not pushed" in failed.stderr
    assert registry.get("team/refused/manifests/v1").status_code == 404
    typed = hub.xz(*save, f"ada:canary-typed@{target}", check=False)
    assert typed.returncode == 2

    seen = [failed.stdout, failed.stderr, typed.stderr]
    seen += [str(hub.api.call("GET", path)) for path in ("saves", "assets/image", "tasks")]
    files = [Path(hub.env["XZ_CONTAINER_ENGINE"]).with_name("argv.log")]
    files += [path for kind in ("*.log", "*.jsonl") for path in hub.home.rglob(kind)]
    assert {"argv.log", "hub.log", "agent.log"} <= {path.name for path in files}
    seen += [path.read_text(errors="replace") for path in files]
    seen += [str(process.cmdline()) for process in psutil.Process(hub.file.pid).children(True)]
    for secret in ("canary-wrong", "canary-typed", "canary-secret", encoded, PASSWORD):
        assert not [text for text in seen if secret in text]

    hub.xz("image", "push", "refused:v1", target)  # as the error advises
    assert registry.get("team/refused/manifests/v1").is_success


@pytest.mark.slow
def test_stop_saves_and_the_image_starts_a_machine_that_saves_again(hub, box):
    shell(hub, box, f"pip install -q --no-index /work/share/{make_wheel(share(hub), 'last').name}")
    assert "+ last 1.0" in str(hub.machine(box)["warnings"])
    stopped = hub.xz("machine", "stop", box, "--save-image", "parting")
    assert "not saved" not in stopped.stderr
    hub.xz("machine", "edit", box, "--image", "parting")
    hub.xz("machine", "start", box)
    assert shell(hub, box, "last; pip uninstall -qy last") == "42 /usr\n"
    again = hub.json("save", "image", "parting", "--machine", box)
    assert (again["version"], again["contents"]["packages"]) == ("v2", ["- last 1.0"])
    shell(hub, box, f"pip install -q --no-index /work/share/{make_wheel(share(hub), 'lost').name}")
    assert "+ lost 1.0. They go when it stops" in hub.xz("machine", "stop", box).stderr
    gone = "! python -c 'import last' && ! python -c 'import lost'"
    assert task(hub, "--image", "parting", "--shell", gone).returncode == 0


def test_a_preset_runs_the_official_image_and_a_missing_torch_is_named(hub):
    build(hub, "docker.io/library/python:3.11", "--change=ENV WHOSE=official")  # so none is pulled
    assert "official" in task(hub, "--image", "python-3.11", "--shell", "echo $WHOSE").stdout
    failed = task(hub, "--image", "python-3.11", "-m", "this")
    assert failed.returncode == 1
    assert "pip install torch" in failed.stderr


@pytest.mark.slow
def test_an_image_that_only_the_engine_has_can_be_exported(hub, tmp_path):
    hub.xz("image", "add", "local", BASE_IMAGE)
    build(hub, "built-here")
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
    podman(hub, "pull", "--tls-verify=false", target)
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
