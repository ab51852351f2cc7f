"""Machines and tasks whose store is slow, down or refusing, and agents that are killed."""

import json
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support import require, s3, wait_for
from tests.support.hub import new_hub
from tests.support.mirrors import add_storage, contents, in_machine, start_machine, write
from tests.support.s3 import SECRET_KEY, refusal


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with s3.minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with new_hub(tmp_path_factory.mktemp("hub")) as hub:
        hub.env["PATH"] += f":{Path(s3.program('rclone')).parent}"
        yield hub


@pytest.fixture
def bucket(server):
    return server.bucket()


@pytest.fixture
def proxy(server):
    with s3.Proxy(server) as proxy:
        yield proxy


def twenty(storage, start):
    return f"for n in $(seq 20); do echo $n > /work/mount/storage/{storage}/{start}$n; done"


def downloads(proxy):
    return [
        path.rpartition("/")[2] for way, path in proxy.requests if way == "GET" and "?" not in path
    ]


def state_of(hub, name):
    return hub.home / "machines" / hub.machine(name)["ide_path"].split("/")[-2]


def submit(hub, folder, name, *options):
    hub.xz("train", "--submit", "--name", name, *options, cwd=folder)


@pytest.mark.slow
def test_stop_waits_for_a_slow_store_and_a_restart_downloads_only_changes(hub, bucket, proxy):
    bucket.write("old", b"old")
    add_storage(hub, "slow", bucket, proxy)
    hub.xz("machine", "create", "slow", "--storage", "slow")
    proxy.rule = s3.slowly("GET", 2)
    assert "Downloading slow: 0 of 1 files" in hub.xz("machine", "start", "slow").stderr
    proxy.rule = s3.slowly("PUT", 3)
    in_machine(hub, "slow", twenty("slow", "f"))
    assert hub.json("machine", "stop", "slow")["state"] == "stopped"
    assert len(bucket.read()) == 21

    proxy.rule = None
    bucket.write("f1", b"changed")
    bucket.delete("f2")
    proxy.requests.clear()
    hub.xz("machine", "start", "slow")
    script = "cd /work/mount/storage/slow; cat f1 f3; ls | wc -l"
    assert in_machine(hub, "slow", script) == "changed3\n20\n"
    assert downloads(proxy) == ["f1"]
    hub.xz("machine", "stop", "slow")


@pytest.mark.slow
def test_writes_that_a_stop_could_not_flush_outlast_the_cache_and_the_hub(hub, bucket, proxy):
    add_storage(hub, "down", bucket, proxy)
    start_machine(hub, "down", storages=["down"], cache_keep="1s")
    state = state_of(hub, "down")
    proxy.down = True
    in_machine(hub, "down", twenty("down", "f") + "; echo 1 > /work/cache/file")
    result = hub.xz("machine", "stop", "down", check=False)
    assert result.returncode == 1
    assert all(f"/work/mount/storage/down/f{number}" in result.stderr for number in range(1, 21))
    machine = hub.machine("down")
    assert (machine["state"], machine["sync"]["pending"]) == ("stopped", 20)
    for words in (["delete", "down", "--yes"], ["edit", "down", "--clear", "storages"]):
        assert "have not reached" in hub.xz("machine", *words, check=False).stderr

    hub.xz("machine", "start", "down")  # which expires the cache, with the store still down
    script = "ls /work/cache | wc -l; ls /work/mount/storage/down | wc -l"
    assert in_machine(hub, "down", script) == "0\n20\n"
    hub.xz("machine", "stop", "down", check=False)
    hub.kill()
    proxy.down = False
    wait_for(lambda: not hub.machine("down")["sync"]["pending"])
    assert bucket.read() == {f"f{number}": b"%d\n" % number for number in range(1, 21)}
    wait_for(lambda: not list(state.glob("mounts/*")), what="the clean copy to expire")
    assert len(bucket.read()) == 20


def test_a_task_that_starts_while_the_store_is_down_waits_for_it(hub, bucket, proxy):
    require(Path("/dev/fuse").exists(), "FUSE", "Load the fuse module, and install fuse3.")
    bucket.write("file", b"there")
    add_storage(hub, "away", bucket, proxy)
    proxy.down = True
    modes = {"copies": "rw", "caches": "cache", "reads": "lazy", "stopped": "rw"}
    for name, mode in modes.items():
        program = {"kind": "shell", "target": "grep there /work/mount/storage/away/file"}
        body = {"name": name, "storages": [f"away:{mode}"], "program": program}
        hub.api.call("POST", "tasks", json=body)
    for name in modes:
        wait_for(lambda name=name: "Waiting for its storage" in hub.task(name)["reason"])
    assert hub.json("task", "stop", "stopped")["state"] == "stopped"
    proxy.down = False
    assert [hub.ended(name)["state"] for name in modes] == [*["succeeded"] * 3, "stopped"]


def test_the_hub_uploads_what_a_killed_agent_left(hub, bucket, proxy):
    add_storage(hub, "killed", bucket, proxy)
    start_machine(hub, "killed", storages=["killed"])
    proxy.down = True
    agent = psutil.Process(int(in_machine(hub, "killed", twenty("killed", "f") + "; echo $PPID")))
    assert "jupyter_xz.agent" in agent.cmdline()
    agent.kill()
    proxy.down = False
    wait_for(lambda: hub.machine("killed")["state"] == "failed" and len(bucket.read()) == 20)


@pytest.mark.slow
def test_a_task_succeeds_only_once_its_writes_and_its_output_are_stored(
    hub, bucket, proxy, tmp_path
):
    def refuse(start):
        def rule(request):
            wanted = request.method == "PUT" and f"/{start}/" in request.path
            return wanted and refusal(503, "SlowDown")

        proxy.rule = rule

    def held_up_by(cause):
        wait_for(lambda: cause in hub.task("result")["reason"], what=cause)
        assert hub.task("result")["state"] != "succeeded"
        assert hub.api.call("GET", "assets/model") == []

    add_storage(hub, "results", bucket, proxy)
    hub.xz("storage", "default", "results")
    refuse("notes")
    script = "echo $PET_NODE_RANK | tee /work/output/$PET_NODE_RANK $NOTES/$PET_NODE_RANK"
    script = f"NOTES=/work/mount/storage/results/notes; mkdir -p $NOTES; {script}"
    options = ["--nodes", "2", "--storage", "results", "--output", "net", "--shell", script]
    submit(hub, tmp_path, "result", *options)
    held_up_by("2 write(s) have not reached")
    refuse("xz")
    held_up_by("could not be stored")
    proxy.rule = None
    task = hub.ended("result")
    assert (task["state"], task["model"]) == ("succeeded", "net:v1")
    files = {"0": b"0\n", "1": b"1\n"}
    assert bucket.read("notes/") == files
    (version,) = hub.json("model", "show", "net")["versions"]
    assert version["source"] == "Task"
    hub.xz("model", "get", "net", tmp_path / "net")
    assert contents(tmp_path / "net") == files
    assert len(bucket.read("xz/")) == len(files)
    hub.xz("storage", "default", "embedded")


@pytest.mark.slow
def test_unsynced_writes_to_a_version_that_is_then_sealed_are_kept(hub, bucket, proxy, tmp_path):
    add_storage(hub, "late", bucket, proxy)
    hub.xz("code", "add", "late", "--storage", "late")
    proxy.rule = lambda request: request.method == "PUT" and refusal(403, "AccessDenied")
    submit(hub, tmp_path, "late", "--code", "late", "--shell", "echo 1 > /work/mount/code/late/a")
    wait_for(lambda: "have not reached" in hub.task("late")["reason"])
    hub.xz("code", "seal", "late")
    wait_for(lambda: "now read-only" in hub.task("late")["reason"])
    proxy.rule = None
    assert "--force" in hub.xz("task", "delete", "late", "--yes", check=False).stderr
    (kept,) = hub.task("late")["sync"]["pending_files"]
    assert contents(Path(kept)) == {"a": b"1\n"} and bucket.read() == {}


def test_an_output_over_its_model_s_limit_fails_the_task_and_is_kept(hub, tmp_path):
    hub.xz("model", "add", "tiny", "--size-limit", "1B")
    submit(hub, tmp_path, "big", "--output", "tiny", "--shell", "echo weights > /work/output/w")
    task = hub.ended("big")
    assert task["state"] == "failed" and "size limit" in task["reason"]
    hub.xz("task", "output", "big", tmp_path / "out")
    assert contents(tmp_path / "out") == {"w": b"weights\n"}


def test_a_directory_that_is_not_there_fails_the_start_and_is_not_made(hub, tmp_path):
    write(disk := tmp_path / "disk", {"a": b"1"})
    hub.xz("storage", "add", "disk", disk)
    hub.xz("machine", "create", "diskless", "--storage", "disk")
    disk.rename(tmp_path / "unmounted")
    assert "is missing" in hub.xz("machine", "start", "diskless", check=False).stderr
    assert not disk.exists()


@pytest.mark.slow
def test_a_machine_starts_on_a_full_disk_and_files_can_be_deleted(bucket, tmp_path):
    for key in ("kept", "junk"):
        bucket.write(key, bytes(100_000))
    command = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", "echo in; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        require(holder.stdout.readline(), "namespace", "Allow unprivileged user namespaces.")
        enter = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        with new_hub(tmp_path, prefix=enter) as hub:
            add_storage(hub, "full", bucket)
            hub.xz("machine", "create", "full", "--storage", "full")
            (state,) = hub.home.glob("machines/*")
            (disk := state / "mounts").mkdir()
            subprocess.run([*enter, "mount", "-t", "tmpfs", "-o", "size=4m", "x", disk], check=True)
            hub.xz("machine", "start", "full")
            hub.xz("machine", "stop", "full")
            (copy,) = Path(f"/proc/{hub.file.pid}/root{disk}").iterdir()
            with pytest.raises(OSError, match="No space"):
                (copy / "filler").write_bytes(bytes(8 << 20))
            bucket.write("kept", b"K" * 500_000)

            hub.xz("machine", "start", "full")
            in_machine(hub, "full", "rm /work/mount/storage/full/junk")
            assert "disk space" in hub.xz("machine", "sync", "full", check=False).stderr
            assert bucket.read() == {"kept": b"K" * 500_000}


def test_no_secret_shows_when_a_start_or_a_sync_fails(hub, bucket, proxy, tmp_path):
    canaries = (SECRET_KEY, "user-secret-canary")
    env, said = {"TOKEN": canaries[1]}, []

    def run(*words):
        result = hub.xz(*words, env=env, cwd=tmp_path, check=False)
        said.append(result.stdout + result.stderr)
        return result.stderr

    def repeat_the_secret(request):
        body = f"<Error><Code>SignatureDoesNotMatch</Code><Message>{SECRET_KEY}</Message></Error>"
        return 403, body.encode()

    add_storage(hub, "secret", bucket, proxy)
    options = ["--storage", "secret", "--secret", "TOKEN"]
    run("machine", "create", "secret", *options)
    proxy.rule = repeat_the_secret
    assert "SignatureDoesNotMatch" in run("machine", "start", "secret")
    words = ["train", "--submit", "--wait", "--name", "secret", *options, "--shell", "true"]
    assert "SignatureDoesNotMatch" in run(*words)
    proxy.rule = None
    run("machine", "start", "secret")
    proxy.rule = repeat_the_secret
    assert SECRET_KEY not in in_machine(hub, "secret", "env; touch /work/mount/storage/secret/a")
    assert "SignatureDoesNotMatch" in run("machine", "sync", "secret")
    for process in psutil.Process(hub.file.pid).children(recursive=True):
        with suppress(psutil.Error):
            said += process.cmdline()
    assert "jupyter_xz.agent" in said
    assert "SignatureDoesNotMatch" in run("machine", "stop", "secret")
    for route in ("machines", "tasks", "tasks/secret/events", "tasks/secret/logs", "storages"):
        said.append(json.dumps(hub.api.call("GET", route)))
    assert not [text for text in said for canary in canaries if canary in text]

    holders = []
    for path in hub.home.rglob("*"):
        with suppress(FileNotFoundError):  # the hub is still trying to upload
            if path.is_file() and any(one.encode() in path.read_bytes() for one in canaries):
                holders.append(path.resolve())
    assert {path.name for path in holders if path.parent.name != "storages"} == {"secrets.json"}
    run("machine", "delete", "secret", "--yes", "--force")
