"""Saving from `host` machines, and starting from what was saved."""

import json
import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from jupyter_xz.specs.errors import BadInput, Conflict, NotFound
from tests.support import wait_for
from tests.support.containers import run, running_registry, umoci_unpack
from tests.support.hub import new_hub
from tests.support.wheels import make_wheel


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    # With a space in their path, installers start scripts through sh.
    folder = tmp_path_factory.mktemp("my hub")
    env = {"DOCKER_CONFIG": str(folder / "docker"), "XZ_CONTAINER_ENGINE": "none-is-needed"}
    with new_hub(folder, env=env) as hub:
        start(hub, "first")
        yield hub


def start(hub, name, **spec):
    hub.api.call("POST", "machines", json={"name": name, **spec})
    hub.xz("machine", "start", name)


def shell(hub, machine, script, **options):
    return hub.xz("machine", "exec", machine, "--", "sh", "-ec", script, **options).stdout


def install(hub, machine, package):
    wheel = make_wheel(hub.folder / "wheels", package)
    shell(hub, machine, f"pip install -q --no-index '{wheel}'")


def versions(hub, kind, name):
    try:
        return hub.api.call("GET", f"assets/{kind}/{name}")["versions"]
    except NotFound:
        return []


def state_folder(hub, machine):
    return hub.home / "machines" / hub.machine(machine)["ide_path"].split("/")[-2]


def ended(hub, save):
    def look():
        seen = hub.api.call("GET", f"saves/{save['id']}")
        return seen["state"] != "running" and seen

    return wait_for(look)


def hand_off(hub, name, code):
    program = {"kind": "shell", "target": f"python -c '{code}'"}
    spec = {"name": name, "machine": "first", "folder": "cache", "program": program}
    return hub.api.call("POST", "tasks", json=spec)["spec"]["image"]


@pytest.mark.slow
def test_a_hand_off_saves_the_packages_only_when_they_changed(hub):
    shell(hub, "first", "python -c 'import json, yaml'")
    assert hand_off(hub, "unchanged", "pass") == "host"
    assert versions(hub, "image", "first-environment") == []
    install(hub, "first", "handed")
    wait_for(lambda: "+ handed 1.0" in str(hub.machine("first")["warnings"]))
    assert hand_off(hub, "changed", "import handed") == "first-environment:v1"
    shell(hub, "first", "python -Oc 'import handed'")
    assert hand_off(hub, "again", "pass") == "first-environment:v1"
    assert hub.ended("changed")["state"] == "succeeded"
    wait_for(lambda: hub.machine("first")["warnings"] == [])


def test_a_second_machine_starts_from_a_saved_image(hub, tmp_path):
    install(hub, "first", "kept")
    install(hub, "first", "dropped")
    shell(hub, "first", "echo canary > /work/cache/private.txt")
    preview = hub.json("save", "image", "tools", "--machine", "first", "--dry-run")
    assert {"+ kept 1.0", "+ dropped 1.0"} <= set(preview["packages"])
    assert "/work" in [entry["path"] for entry in preview["left_out"]]
    assert versions(hub, "image", "tools") == []
    saved = json.loads(shell(hub, "first", "jupyter xz save image tools --json"))
    assert (saved["version"], saved["contents"]["files"]) == ("v1", preview["files"])
    assert [v["source"] for v in versions(hub, "image", "tools")] == ["JupyterLab"]

    start(hub, "second", image="tools")
    assert hub.machine("second")["image"] == "tools:v1"
    assert shell(hub, "second", "kept").strip() == f"42 {state_folder(hub, 'second') / 'env'}"
    assert subprocess.run([sys.executable, "-c", "import kept"], capture_output=True).returncode
    with pytest.raises(Conflict, match="machine second"):
        hub.api.call("DELETE", "assets/image/tools")

    shell(hub, "second", "pip uninstall -qy dropped")
    wait_for(lambda: hub.machine("second")["warnings"])
    failed = hub.xz("machine", "stop", "second", "--save-image", "bad name", check=False)
    assert (failed.returncode, hub.machine("second")["state"]) == (2, "running")
    assert "- dropped 1.0" in hub.xz("machine", "stop", "second", "--save-image", "tools").stderr
    assert hub.machine("second")["state"] == "stopped"

    for version in ("v1", "v2"):
        hub.xz("image", "export", f"tools:{version}", tmp_path / "layout")
        root = umoci_unpack(f"{tmp_path / 'layout'}:{version}", tmp_path / version)
        assert os.listdir(root) == ["opt"]
        scripts = root / "opt/xz-env/bin"
        assert (scripts / "kept").read_text().startswith("#!/opt/xz-env/bin/python\n")
        assert (scripts / "dropped").exists() == (version == "v1")

    blobs = hub.home / "images/blobs/sha256"
    before = len(os.listdir(blobs))
    hub.api.call("DELETE", "machines/second")
    hub.xz("image", "delete", "tools", "--yes")
    assert len(os.listdir(blobs)) == before - 6  # two each of layers, configs and manifests


def test_a_base_with_another_python_is_refused(hub, tmp_path):
    layout = tmp_path / "layout"
    run("umoci", "init", "--layout", layout)
    run("umoci", "new", "--image", f"{layout}:1")
    (tmp_path / "python3.9").touch()
    run("umoci", "insert", "--image", f"{layout}:1", tmp_path / "python3.9", "/usr/bin/python3.9")
    with running_registry(tmp_path) as registry:
        registry.copy_in(f"oci:{layout}:1", "old:1")
        registry.login_folder(hub.folder / "docker")
        base = ("--base", f"{registry.address}/old:1")
        failed = hub.xz("save", "image", "laid", "--machine", "first", *base, check=False)
    assert f"has no python3.{sys.version_info.minor} on its PATH" in failed.stderr
    assert versions(hub, "image", "laid") == []


def test_models_and_code_become_versions(hub, tmp_path):
    shell(
        hub,
        "first",
        "mkdir -p project/data out; cd project; git init -q; echo data/ > .gitignore; "
        "echo 'print(1)' > run.py; chmod +x run.py; touch data/big; git add .; "
        "git -c user.name=t -c user.email=t@example.com commit -qm first; "
        "echo one > ../out/weights.pt; jupyter xz save code app .",
    )
    (version,) = versions(hub, "code", "app")
    commit = shell(hub, "first", "git -C project rev-parse HEAD").strip()
    assert (version["source"], version["details"]["commit"]) == ("JupyterLab", commit)
    hub.xz("code", "get", "app", tmp_path / "app")
    assert sorted(os.listdir(tmp_path / "app")) == [".gitignore", "run.py"]
    assert os.access(tmp_path / "app/run.py", os.X_OK)

    hub.xz("save", "model", "net", "out", "--machine", "first")
    (hub.folder / "local.pt").write_text("two")
    assert hub.json("save", "model", "net", "local.pt")["version"] == "v2"
    program = {"kind": "shell", "target": "grep one /work/mount/model/net/weights.pt"}
    hub.api.call(
        "POST",
        "tasks",
        json={
            "name": "reads",
            "program": program,
            "models": ["net:v1"],
            "machine": "first",
            "folder": "cache/out",
        },
    )
    assert hub.ended("reads")["state"] == "succeeded"
    missing = hub.xz("save", "model", "net", "absent", "--machine", "first", check=False)
    assert missing.returncode == 2
    assert "no file or folder /work/cache/absent" in missing.stderr


def test_presets_and_external_images_are_only_references(hub):
    presets = [a for a in hub.json("image", "list") if a["versions"][0]["source"] == "Preset"]
    assert {asset["tags"][0] for asset in presets} == {"python", "pytorch", "tensorflow"}
    hub.xz("image", "add", "theirs", "127.0.0.1:1/team/app:1")
    for typed, pinned in (("theirs", "theirs:v1"), ("127.0.0.1:1/a:2", "127.0.0.1:1/a:2")):
        spec = {"name": "draft", "image": typed}
        draft = hub.api.call("POST", "machines", json=spec, params={"dry_run": True})
        assert draft["image"] == pinned
    for typo in ("thiers", "theirs:v2", "someone/theirs"):
        with pytest.raises(NotFound):
            hub.api.call("POST", "machines", json={"name": "draft", "image": typo})


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"kind": "image", "name": "a"}, "machine"),
        ({"kind": "image", "name": "host", "machine": "first"}, "name"),
        ({"kind": "image", "name": "a", "machine": "first", "push": "https://r/a"}, "push"),
        ({"kind": "image", "name": "a", "machine": "first", "base": "host"}, "base"),
        ({"kind": "model", "name": "a", "machine": "first"}, "paths"),
        ({"kind": "code", "name": "../a", "paths": ["."]}, "name"),
    ],
)
def test_bad_requests_name_the_field(hub, body, field):
    with pytest.raises(BadInput) as caught:
        hub.api.call("POST", "saves", json=body)
    assert caught.value.field == field


@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        ("model", "cancel"),
        ("image", "Ctrl-C"),
        ("image", "kill the hub"),
        ("model", "kill the agent"),
        ("image", "kill the agent"),
    ],
)
def test_an_interrupted_save_leaves_no_version_and_no_files(hub, kind, fault):
    hub.api.call("POST", "machines/first/start")
    wait_for(lambda: hub.machine("first")["state"] == "running")
    state = state_folder(hub, "first")
    huge = state / "env/lib/huge"
    with huge.open("wb") as file:
        file.truncate(min(8 * 2**30, shutil.disk_usage(state).free // 2))
    blobs = set(os.listdir(hub.home / "images/blobs/sha256"))
    paths = [str(huge)] if kind == "model" else []
    command = hub.command("save", kind, "half", *paths, "--machine", "first")
    cli = subprocess.Popen(
        command,
        env=hub.env,
        stderr=subprocess.PIPE,
        text=True,
        # A job in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert "file(s)" in next(line for line in cli.stderr if line[0].isdigit())

    def under_way():
        saves = hub.api.call("GET", "saves")
        return [save for save in saves if save["state"] == "running" and save["done_bytes"]]

    [save] = wait_for(under_way, every=0.01)
    if fault == "cancel":
        hub.api.call("POST", f"saves/{save['id']}/cancel")
        assert ended(hub, save)["state"] == "cancelled"
    elif fault == "Ctrl-C":
        cli.send_signal(signal.SIGINT)
        assert "Nothing was saved" in cli.stderr.read()
        assert ended(hub, save)["state"] == "cancelled"
    elif fault == "kill the hub":
        hub.kill()
        assert "a whole version or none" in cli.stderr.read()
        hub.xz("machine", "stop", "first")
    else:
        psutil.Process(int(max(state.glob("nodes/*/agent.pid")).read_text())).kill()
        assert "stopped during the save" in ended(hub, save)["reason"]
        wait_for(lambda: hub.machine("first")["state"] == "failed")
    cli.communicate()
    assert cli.returncode
    huge.unlink()
    assert versions(hub, kind, "half") == []
    assert list(state.glob("nodes/*/saves/*")) == []
    assert set(os.listdir(hub.home / "images/blobs/sha256")) == blobs


def test_a_stopped_machine_does_not_hand_off_without_its_packages(hub):
    hub.xz("machine", "start", "first")
    install(hub, "first", "late")
    assert "+ late 1.0" in hub.xz("machine", "stop", "first").stderr
    with pytest.raises(Conflict, match="packages that are in no image"):
        hand_off(hub, "too-late", "import late")
