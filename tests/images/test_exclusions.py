import gzip
import os

from jupyter_xz.images.exclusions import mount_points, system_rule
from jupyter_xz.images.selection import installed, package_changes
from tests.support.containers import describe

LIB = "usr/lib/x86_64-linux-gnu"


def left_out(box, selection):
    return {os.path.relpath(e.path, box.root): e.reason for e in selection.contents.left_out}


def test_the_driver_stays_out_and_a_cuda_runtime_stays_in(box):
    driver = [f"{LIB}/libcuda.so.550.54", f"{LIB}/libnvidia-ml.so.550.54", "usr/bin/nvidia-smi"]
    runtime = [
        "usr/lib/python3/site-packages/nvidia/cuda_runtime/lib/libcudart.so.12",
        f"{LIB}/libcudart.so.12",
        f"{LIB}/libcudnn.so.9",
        "usr/local/cuda/lib64/stubs/libcuda.so",
    ]
    for name in driver + runtime:
        box.write(name)
    links = [f"{LIB}/libcuda.so.1", f"{LIB}/libcuda.so"]
    for name in links:
        (box.root / name).symlink_to("libcuda.so.550.54")
    assert left_out(box, box.save()) == dict.fromkeys(driver + links, "the host's GPU driver")
    files = {name for name, facts in describe(box.unpacked()).items() if "sha256" in facts}
    assert files == set(runtime)


def test_no_secret_reaches_any_blob(box):
    box.rule = system_rule(["/srv/me"], ["/", "/data"])
    hidden = {
        "root/.aws": "root/.aws/credentials",
        "root/.ssh": "root/.ssh/id_ed25519",
        "home/ada/.netrc": "home/ada/.netrc",
        "srv/me/.docker": "srv/me/.docker/config.json",
        "root/.local/share/jupyter/runtime": "root/.local/share/jupyter/runtime/jpserver-1.json",
        "root/.cache": "root/.cache/huggingface/token",
        "root/.bash_history": "root/.bash_history",
        "work": "work/mount/dataset/d/private.csv",
        "data": "data/private.csv",
    }
    for name in hidden.values():
        box.write(name, "canary in a file")
    box.write("root/.bashrc", "export HF_TOKEN=canary-from-env")
    box.write("etc/pip.conf", "[global]\nindex-url = https://me:canary@packages.example/simple")
    box.write("root/.config/pip/pip.conf", "[global]\nindex-url = https://packages.example/simple")
    box.write("opt/tool/.git/config", "[remote]\nurl = https://canary@git.example/tool")
    found = left_out(box, box.save(secrets={"HF_TOKEN": "canary-from-env"}))
    assert set(found) == {*hidden, "root/.bashrc", "etc/pip.conf", "opt/tool/.git/config"}
    assert found["root/.bashrc"] == "holds the value of the secret HF_TOKEN"
    assert "canary" not in str(found)
    blobs = [path.read_bytes() for path in (box.store.root / "blobs/sha256").iterdir()]
    plain = b"".join(blob if blob[:1] == b"{" else gzip.decompress(blob) for blob in blobs)
    assert b"packages.example" in plain
    assert b"canary" not in plain


def test_a_new_mount_does_not_delete_what_it_covers(box):
    box.write("data/from-base")
    box.save()
    box.rule = system_rule([], ["/data"])
    box.save()
    assert (box.unpacked() / "data/from-base").exists()


def test_mount_points_are_this_process_own():
    assert {"/", "/proc"} <= set(mount_points())


def test_packages_are_named_from_pip_conda_and_dpkg_records(box):
    for name in ("site-packages/my_lib-1.2.dist-info/x", "site-packages/a-b-c.json"):
        box.write(name)
    box.write("conda-meta/ca-certificates-2025.1-h0_0.json")
    status = box.write(
        "status",
        "Package: jq\nStatus: install ok installed\nSize: 1\nVersion: 1.6-2\n\n"
        "Package: gone\nStatus: deinstall ok config-files\nVersion: 1\n",
    )
    now = installed([box.root / n for n in ("site-packages", "conda-meta", "absent")], status)
    assert package_changes({"jq 1.6-2", "my_lib 1.1"}, now) == [
        "+ ca-certificates 2025.1",
        "- my_lib 1.1",
        "+ my_lib 1.2",
    ]
