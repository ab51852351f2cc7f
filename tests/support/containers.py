"""A real registry, a real container engine, and trees to compare."""

import base64
import hashlib
import io
import json
import os
import shlex
import shutil
import socket
import stat
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from tests.support import require, wait_for

TOOLS = Path(__file__).parents[2] / ".tools/containers"
BASE = TOOLS / "base"  # an OCI layout: Debian with Python and pip, tagged latest
BASE_IMAGE = "localhost/xz-test-base:latest"  # the same, in the engine
USER, PASSWORD = "ada", "registry-canary-7Hq2"
HOW = "run scripts/tools/containers.sh as root"


def need(*programs):
    require(all(map(shutil.which, programs)), "containers", HOW)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


@contextmanager
def container_engine():
    """Podman with a store of its own that holds BASE_IMAGE, and a toolbox of today's source.

    Gives the variables that make a hub use them. XZ_CONTAINER_ENGINE is also the way to run it,
    and argv.log beside it has every command line.
    """
    need("podman", "runc")
    require(os.getuid() == 0 and BASE.exists() and (TOOLS / "toolbox").exists(), "containers", HOW)
    env = {"XZ_TOOLBOX": str(TOOLS / "toolbox")}
    run(Path(sys.executable).with_name("jupyter-xz"), "toolbox", "build", env=os.environ | env)
    with tempfile.TemporaryDirectory(prefix="xz-podman-", dir="/tmp") as folder:
        podman = [shutil.which("podman"), "--cgroup-manager=cgroupfs", "--events-backend=none"]
        podman += [f"--{part}={folder}/{part}" for part in ("root", "runroot", "tmpdir")]
        podman += ["--storage-driver=overlay", "--storage-opt=overlay.skip_mount_home=true"]
        nested = ""
        if not Path("/sys/fs/cgroup/cgroup.controllers").exists():
            # crun does not support hybrid cgroups. A relative parent keeps containers within
            # whatever limits the tests themselves run under.
            podman.append("--runtime=runc")
            nested = "--cgroups=no-conmon --cgroup-parent=xz-tests"
        wrapper = Path(folder, "podman")
        wrapper.write_text(
            f'#!/bin/sh\necho "$@" >> {folder}/argv.log\n'
            f'verb=$1\nshift\ncase $verb in create|run) set -- {nested} "$@";; esac\n'
            f'exec {shlex.join(podman)} "$verb" "$@"\n'
        )
        wrapper.chmod(0o755)
        run(wrapper, "tag", run(wrapper, "pull", "-q", "oci:base", cwd=TOOLS).strip(), BASE_IMAGE)
        try:
            yield env | {"XZ_CONTAINER_ENGINE": str(wrapper)}
        finally:
            run(wrapper, "rm", "--all", "--force", "--time=0")


def podman_run(env, image, *command):
    """A plain `podman run`, with limits low enough for a root that may not raise them."""
    limits = ("--ulimit=nofile=1024:1024", "--ulimit=nproc=4096:4096")
    engine = env["XZ_CONTAINER_ENGINE"]
    return run(engine, "run", "--rm", "--pull=never", "--network=none", *limits, image, *command)


@dataclass
class Registry:
    address: str
    folder: Path

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def get(self, path):
        accept = {"Accept": "application/vnd.oci.image.manifest.v1+json"}
        return httpx.get(f"http://{self.address}/v2/{path}", auth=(USER, PASSWORD), headers=accept)

    def login_folder(self, folder, *addresses):
        """Write what `docker login` would, for DOCKER_CONFIG."""
        entry = {"auth": base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()}
        folder.mkdir(parents=True, exist_ok=True)
        auths = dict.fromkeys((self.address, *addresses), entry)
        (folder / "config.json").write_text(json.dumps({"auths": auths}))
        return str(folder)

    def copy_in(self, source, name, *options):
        login = ("--dest-tls-verify=false", f"--dest-creds={USER}:{PASSWORD}")
        run("skopeo", "copy", *login, *options, source, f"docker://{self.address}/{name}")

    def copy_out(self, name, target):
        login = ("--src-tls-verify=false", f"--src-creds={USER}:{PASSWORD}")
        run("skopeo", "copy", *login, f"docker://{self.address}/{name}", target)


@contextmanager
def running_registry(folder):
    """A registry on loopback that demands a password."""
    need("docker-registry", "htpasswd", "skopeo")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    run("htpasswd", "-Bbc", "-C4", folder / "passwords", USER, PASSWORD)
    settings = {
        "version": "0.1",
        "log": {"level": "error"},
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
        "http": {"addr": address, "relativeurls": True},
        "auth": {"htpasswd": {"realm": "tests", "path": str(folder / "passwords")}},
    }
    (folder / "settings.yaml").write_text(json.dumps(settings))
    with (folder / "log").open("w") as log:
        command = ["docker-registry", "serve", folder / "settings.yaml"]
        process = subprocess.Popen(command, stdout=log, stderr=log)
    registry = Registry(address, folder)

    def answers():
        with suppress(httpx.TransportError):
            return registry.get("").is_success

    try:
        wait_for(answers)
        yield registry
    finally:
        process.kill()
        process.wait()


def export(store, manifest, folder):
    with tarfile.open(fileobj=io.BytesIO(b"".join(store.export(manifest, "v1")))) as tar:
        tar.extractall(folder, filter="data")
    return f"{folder}:v1"


def umoci_unpack(image, folder):
    need("umoci")
    rootless = ["--rootless"] if os.getuid() else []
    run("umoci", "raw", "unpack", *rootless, "--image", image, folder)
    return Path(folder)


def describe(root, skip=lambda name: False):
    """All that an image must keep of a tree, by path. Hard links show as a shared first name."""
    found, first_names = {}, {}

    def visit(folder):
        for path in sorted(folder.iterdir()):
            name = str(path.relative_to(root))
            if skip(name):
                continue
            status = path.lstat()
            facts = {"mode": oct(status.st_mode), "owner": (status.st_uid, status.st_gid)}
            found[name] = facts
            if stat.S_ISLNK(status.st_mode):
                facts["target"] = os.readlink(path)
                continue
            keys = [key for key in os.listxattr(path) if key.startswith("user.")]
            facts["xattrs"] = {key: os.getxattr(path, key) for key in keys}
            if stat.S_ISDIR(status.st_mode):
                visit(path)
            elif stat.S_ISREG(status.st_mode):
                facts["sha256"] = hashlib.sha256(path.read_bytes()).hexdigest()
                facts["mtime"] = int(status.st_mtime)
                facts["same as"] = first_names.setdefault(status.st_ino, name)

    visit(Path(root))
    return found
