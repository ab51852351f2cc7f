"""What a machine sees under /work/mount, and what becomes of its writes."""

import json
from pathlib import Path

import psutil
import pytest

from jupyter_xz.storage.deletions import MASS
from tests.support import require, s3, wait_for
from tests.support.hub import new_hub
from tests.support.mirrors import add_storage, contents, in_machine, start_machine, write
from tests.support.s3 import ACCESS_KEY, SECRET_KEY

TEAM = "/work/mount/storage/team"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with s3.minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="module")
def hub(server, tmp_path_factory):
    path = Path(s3.program("rclone")).parent
    with new_hub(tmp_path_factory.mktemp("hub")) as hub:
        hub.env["PATH"] += f":{path}"
        yield hub


@pytest.fixture(scope="module")
def team(hub, server):
    """A bucket that the running machines `one` and `two` both mount."""
    bucket = server.bucket()
    bucket.write("base", b"base")
    add_storage(hub, "team", bucket)
    for name in ("one", "two"):
        start_machine(hub, name, storages=["team"])
    return bucket


def sync(hub, name, *options):
    return hub.json("machine", "sync", name, *options)


def test_changes_go_back_by_themselves_and_reach_another_machine(hub, team):
    script = "mkdir -p p/old; echo 'echo ran' > p/old/run; echo 1 > p/gone; ln -s new/run p/link"
    in_machine(hub, "one", f"cd {TEAM}; {script}")
    wait_for(lambda: len(team.read("p/")) == 3)
    in_machine(hub, "one", f"cd {TEAM}/p; mv old new; rm gone; chmod +x new/run")
    wait_for(lambda: team.read("p/") == {"new/run": b"echo ran\n", "link": b"new/run"})
    sync(hub, "two")
    assert in_machine(hub, "two", f"cd {TEAM}/p; ./link; ls") == "ran\nlink\nnew\n"


def test_changes_at_the_source_arrive_on_the_timer(hub, team):
    team.write("timer", b"arrived")
    script = f"until test -e {TEAM}/timer; do sleep 0.2; done; cat {TEAM}/timer"
    assert in_machine(hub, "one", script) == "arrived"


def test_two_machines_edit_one_file_and_both_versions_survive(hub, team):
    team.write("c/a.txt", b"base\n")
    for name in ("one", "two"):
        sync(hub, name)
    # The file stays open in `two` while `one` edits it, so that no timer can bring that edit first.
    edit = f"jupyter-xz machine exec one -- sh -c 'echo one > {TEAM}/c/a.txt'"
    script = f"exec 3<> {TEAM}/c/a.txt; {edit}; jupyter-xz machine sync one; echo ..two >&3"
    in_machine(hub, "two", script)
    result = hub.xz("machine", "sync", "two")
    (conflict,) = hub.machine("two")["sync"]["conflicts"]
    assert conflict.startswith(f"{TEAM}/c/a.conflict-two-") and conflict in result.stderr
    assert team.read("c/") == {"a.txt": b"one\n", conflict.rpartition("/")[2]: b"..two\n"}
    assert sync(hub, "one")["conflicts"] == []
    assert in_machine(hub, "one", f"cat {conflict}") == "..two\n"
    in_machine(hub, "two", f"mv {conflict} {TEAM}/c/a.txt")
    assert sync(hub, "two")["conflicts"] == []
    assert team.read("c/") == {"a.txt": b"..two\n"}


def test_a_file_that_cannot_sync_is_named_and_holds_up_no_other(hub, team):
    in_machine(hub, "one", f"cd {TEAM}; mkdir odd; touch odd/fine $(printf 'odd/caf\\351')")
    result = hub.xz("machine", "sync", "one", check=False)
    assert result.returncode == 1 and "odd/caf" in result.stderr and "UTF-8" in result.stderr
    assert team.read("odd/") == {"fine": b""}
    in_machine(hub, "one", f"mv {TEAM}/odd/caf* {TEAM}/odd/café")
    assert sync(hub, "one")["errors"] == []
    assert set(team.read("odd/")) == {"fine", "café"}


def test_a_mass_deletion_waits_even_over_a_restart_and_strays_go_at_stop(hub, team):
    in_machine(hub, "two", f"cd {TEAM}; mkdir many; cd many; touch $(seq {MASS + 20})")
    sync(hub, "two")
    everything = set(team.objects())
    strays = ["/work/mount/abc", "/work/mount/storage/mine"]
    in_machine(hub, "two", f"rm -r {TEAM}/many; mkdir {strays[0]}; touch {strays[0]}/a {strays[1]}")
    assert sync(hub, "two")["held"] == [{"mount": TEAM, "files": MASS + 20}]
    machine = hub.machine("two")
    assert machine["sync"]["unsynced"] == strays and strays[0] in machine["warnings"][0]

    told = hub.xz("machine", "stop", "two").stderr
    assert all(words in told for words in (*strays, "removed at stop", "--undo-deletions"))
    hub.xz("machine", "start", "two")
    assert in_machine(hub, "two", "ls /work/mount; ls /work/mount/storage") == "storage\nteam\n"
    assert sync(hub, "two")["held"] and set(team.objects()) == everything
    assert sync(hub, "two", "--undo-deletions")["held"] == []
    assert in_machine(hub, "two", f"ls {TEAM}/many | wc -l") == f"{MASS + 20}\n"

    in_machine(hub, "two", f"rm -r {TEAM}/many")
    assert sync(hub, "two", "--confirm-deletions")["held"] == []
    assert set(team.objects()) == {key for key in everything if not key.startswith("many/")}


def test_a_task_sees_the_last_edit_of_the_machine_that_hands_it_off(hub, server):
    bucket = server.bucket()
    with s3.Proxy(server) as proxy:
        add_storage(hub, "slow", bucket, proxy)
        start_machine(hub, "editor", storages=["slow"])
        proxy.rule = s3.slowly("PUT", 8)
        file = "/work/mount/storage/slow/settings"
        script = f"echo edited > {file}; jupyter-xz train --submit --wait --shell 'cat {file}' 2>&1"
        assert "edited" in in_machine(hub, "editor", script)
        hub.xz("machine", "stop", "editor")


def test_five_of_each_kind_in_a_machine_and_a_task(hub, server, tmp_path):
    bucket, options = server.bucket(), []
    add_storage(hub, "assets", bucket, prefix="assets")
    for number in range(5):
        write(tmp_path / f"disk{number}", {"name": f"disk{number}".encode()})
        hub.api.call(
            "POST", "storages", json={"name": f"disk{number}", "url": f"{tmp_path}/disk{number}"}
        )
        bucket.write(f"{number}/name", f"bucket{number}".encode())
        add_storage(hub, f"bucket{number}", bucket, prefix=str(number))
        options += ["--storage", f"disk{number}", "--storage", f"bucket{number}"]
        for kind, word in (("dataset", "data"), ("model", "own"), ("model", "preset")):
            name, storage = f"{word}{number}", "assets" if number % 2 else "embedded"
            spec = json.dumps({"storage": storage, "preset": word == "preset"})
            route, params = f"assets/{kind}/{name}/upload", {"filename": "name", "spec": spec}
            hub.api.call("POST", route, params=params, content=name.encode())
            options += [f"--{kind}", name]
    names = set(options[1::2])
    options[options.index("own1")] = "own1:ro"
    options[options.index("data1")] = f"data1:rw@{tmp_path}/second/place"

    def script(who):
        return (
            f'for m in /work/mount/*/*; do test "$(cat $m/name)" = "${{m##*/}}" || exit 1; '
            f'touch $m/{who} 2>&1 | grep -q "Read-only" && echo "${{m##*/}} refused"; done; '
            f"test -e {tmp_path}/second/place/{who}"
        )

    def reached(who):
        found = set()
        for mount in mounts:
            kind = mount["kind"]
            route = "storages" if kind == "storage" else f"assets/{kind}"
            entries = hub.api.call("GET", f"{route}/{mount['name']}/files")["entries"]
            found |= {mount["name"] for entry in entries if entry["name"] == who}
        return found

    mounts = hub.json("machine", "create", "many", *options)["mounts"]
    assert len(mounts) == 25
    hub.xz("machine", "start", "many")
    read_only = {"own1", *(f"preset{number}" for number in range(5))}
    assert {mount["name"] for mount in mounts if mount["read_only"]} == read_only
    assert set(in_machine(hub, "many", script("machine")).split()) == {"refused", *read_only}
    assert "mounted writable" in hub.xz("model", "seal", "own3", check=False).stderr
    hub.xz("machine", "stop", "many")
    assert reached("machine") == names - read_only

    hub.xz("model", "seal", "own3")
    read_only |= {"own3", "data0", "data2", "data3", "data4"}
    (tmp_path / "code").mkdir()
    words = ["train", "--submit", "--wait", "--name", "many", *options, "--shell", script("task")]
    hub.xz(*words, cwd=tmp_path / "code")
    lines = {line["text"] for line in hub.json("task", "logs", "many")}
    assert lines == {f"{name} refused" for name in read_only}
    assert reached("task") == names - read_only


def test_a_lazy_mount_copies_nothing_and_shows_no_key(hub, server):
    require(Path("/dev/fuse").exists(), "FUSE", "Load the fuse module, and install fuse3.")
    bucket = server.bucket()
    for key in ("read", "unread"):
        bucket.write(key, key.encode())
    with s3.Proxy(server) as proxy:
        add_storage(hub, "huge", bucket, proxy)
        start_machine(hub, "lazy", storages=["huge:lazy"])
        said = in_machine(hub, "lazy", "cd /work/mount/storage/huge; cat read; ! touch new 2>&1")
        assert said.startswith("read") and "Read-only" in said
        assert not any("unread" in path for _, path in proxy.requests)
        (pid,) = hub.home.glob("lazy/*/*/pid")
        rclone = psutil.Process(int(pid.read_text()))
        assert not any(key in word for word in rclone.cmdline() for key in (ACCESS_KEY, SECRET_KEY))
        assert hub.machine("lazy")["sync"]["errors"] == []
        rclone.kill()
        wait_for(lambda: "rclone has ended" in str(hub.machine("lazy")["sync"]["errors"]))
        hub.xz("machine", "stop", "lazy")
    assert not list(hub.home.glob("lazy/*"))


@pytest.mark.slow
def test_without_a_namespace_read_only_is_told_and_never_uploaded(tmp_path):
    write(tmp_path / "data", {"a": b"sealed"})
    with new_hub(tmp_path, settings={"sandbox": False}) as hub:
        (version,) = hub.json("dataset", "add", "d", "data", "--seal")["versions"]
        start_machine(hub, "plain", datasets=["d"])
        in_machine(hub, "plain", "echo changed > $XZ_WORK/mount/dataset/d/a")
        sync(hub, "plain")
        told = hub.xz("machine", "stop", "plain").stderr
    assert "cannot enforce" in told and "never uploaded: a." in told
    assert contents(Path(version["url"])) == {"a": b"sealed"}
