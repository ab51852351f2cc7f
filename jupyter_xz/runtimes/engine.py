"""Podman's or Docker's command line."""

import csv
import io
import json
import os
import resource
import shutil
import subprocess
import tarfile
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import psutil

from jupyter_xz.runtimes.base import WORK
from jupyter_xz.specs.errors import XzError
from jupyter_xz.specs.images import TOOLBOX, parse_reference
from jupyter_xz.specs.nodes import NODE_VARIABLE, PLAN_FILE, Bind, NodePlan
from jupyter_xz.specs.units import parse_size

OWN_HOME = "/var/tmp/home"  # for a user whom the image does not know
_AWS_FILES = {"AWS_CONFIG_FILE": "config", "AWS_SHARED_CREDENTIALS_FILE": "credentials"}
_OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"


@dataclass(frozen=True)
class Engine:
    program: str

    @staticmethod
    def find() -> "Engine":
        named = os.environ.get("XZ_CONTAINER_ENGINE")
        for name in [named] if named else ["podman", "docker"]:
            if program := shutil.which(name):
                return Engine(program)
        raise XzError(
            f"XZ_CONTAINER_ENGINE names {named!r}, which is not a program."
            if named
            else "This image runs in a container, which needs Podman or Docker. Install either."
        )

    @property
    def is_podman(self) -> bool:
        """Some systems install Podman under Docker's name."""
        return "podman" in self.run("--version").lower()

    def run(self, *words: str, cwd: str | None = None, stdin: IO[bytes] | None = None) -> str:
        done = subprocess.run(
            [self.program, *words],
            cwd=cwd,
            stdin=stdin or subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            said = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
            cause = next((line for line in reversed(said) if "rror" in line), said[-1])
            raise XzError(f"`{Path(self.program).name} {words[0]}` failed: {cause[:600]}")
        return done.stdout

    def inspect(self, image: str) -> dict[str, Any] | None:
        with suppress(XzError):
            return dict(json.loads(self.run("image", "inspect", image))[0])
        return None

    def pull(self, typed: str) -> str:
        reference = parse_reference(typed)
        plain = ["--tls-verify=false"] if reference.may_be_plain and self.is_podman else []
        self.run("pull", "--quiet", *plain, str(reference))
        return str(reference)

    def load(self, store: Path, manifest: str, scratch: str) -> None:
        """Give the engine an image of the embedded store, as `loaded_name(manifest)`."""
        name = loaded_name(manifest)
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            if self.is_podman:
                # From a layout it reads only the layers that it lacks. The folder names the image.
                layout = Path(folder, name.removeprefix("localhost/"))
                layout.mkdir()
                for part in ("blobs", "oci-layout"):
                    (layout / part).symlink_to(store / part)
                size = (store / _blob(manifest)).stat().st_size
                entry = {"mediaType": _OCI_MANIFEST, "digest": manifest, "size": size}
                index = {"schemaVersion": 2, "manifests": [entry]}
                (layout / "index.json").write_text(json.dumps(index))
                self.run("pull", "--quiet", f"oci:{layout.name}", cwd=folder)
            else:
                with Path(folder, "image.tar").open("w+b") as file:
                    write_archive(store, manifest, file)
                    file.seek(0)
                    self.run("load", "--quiet", stdin=file)

    def forget(self, manifests: list[str]) -> None:
        """Remove the engine's copies of deleted images."""
        present = set(self.run("images", "--format", "{{.Repository}}").split())
        if names := present.intersection(map(loaded_name, manifests)):
            self.run("rmi", *names)

    def user(self) -> str | None:
        """Whom to run as, if not root. The hub must own the files that a node writes."""
        if os.getuid() == 0 or self.is_podman:
            return None
        rootless = "rootless" in self.run("info", "--format", "{{.SecurityOptions}}")
        return None if rootless else f"{os.getuid()}:{os.getgid()}"


def loaded_name(manifest: str) -> str:
    return f"localhost/jupyter-xz-{manifest.removeprefix('sha256:')[:24]}"


def container_name(node_id: str) -> str:
    return f"jupyter-xz-{node_id}"


def _blob(digest: str) -> str:
    return "blobs/" + digest.replace(":", "/")


def write_archive(store: Path, manifest: str, file: IO[bytes]) -> None:
    """Write what `docker load` reads."""
    body = json.loads((store / _blob(manifest)).read_bytes())
    config, layers = _blob(body["config"]["digest"]), [_blob(e["digest"]) for e in body["layers"]]
    tags = [f"{loaded_name(manifest)}:latest"]
    listing = json.dumps([{"Config": config, "RepoTags": tags, "Layers": layers}]).encode()
    with tarfile.open(fileobj=file, mode="w") as tar:
        header = tarfile.TarInfo("manifest.json")
        header.size = len(listing)
        tar.addfile(header, io.BytesIO(listing))
        for name in {config, *layers}:
            tar.add(store / name, name)


def create_options(
    plan: NodePlan, toolbox: Path, *, podman: bool, user: str | None, gpus: list[str]
) -> list[str]:
    """The options of `create` for a node. `gpus` holds ids, or `all`."""
    options = [
        f"--name={container_name(plan.id)}",
        "--rm",
        "--stop-timeout=0",
        "--log-driver=none",
        "--network=host",  # the nodes of a task meet on loopback addresses
        "--ipc=host",  # a container's own /dev/shm is too small for PyTorch's data loaders
        "--security-opt=label=disable",  # or SELinux would have the user's folders relabelled
        f"--user={user or '0:0'}",
        "--workdir=/",
        f"--env={NODE_VARIABLE}={plan.id}",
        f"--entrypoint={TOOLBOX}/python/bin/python3",
        *(f"--env={variable}={path}" for variable, path in _profile_files(plan).items()),
    ]
    if user:
        options.append(f"--env=HOME={OWN_HOME}")
    if cpu := plan.resources.cpu:
        options.append(f"--cpus={min(cpu, psutil.cpu_count() or cpu):g}")
    if memory := plan.resources.memory:
        options += [f"--{kind}={parse_size(memory)}" for kind in ("memory", "memory-swap")]
    if podman:
        options += [*_limits(), *(f"--device=nvidia.com/gpu={gpu}" for gpu in gpus)]
    elif gpus:
        options.append("--gpus=all" if gpus == ["all"] else f'--gpus="device={",".join(gpus)}"')
    if not gpus:
        options.append("--env=NVIDIA_VISIBLE_DEVICES=void")  # CUDA images ask for all
    return options + [_mount(bind) for bind in _binds(plan, toolbox)]


def agent_command(plan: NodePlan) -> list[str]:
    return ["-I", "-m", "jupyter_xz.agent.first_process", str(Path(plan.folder, PLAN_FILE))]


def work_folder(plan: NodePlan) -> Path:
    """Holds only mount points. Bound read-only, it keeps files out of `/work` itself."""
    return Path(plan.sockets, "work")


def _binds(plan: NodePlan, toolbox: Path) -> list[Bind]:
    own = [plan.state, plan.sockets, plan.folder, *(mount.folder for mount in plan.mounts)]
    own += [os.path.dirname(mount.writers_lock) for mount in plan.mounts if mount.writers_lock]
    read = {mount.source.ca_file for mount in plan.mounts if mount.source.ca_file}
    cached = [mount.source for mount in plan.mounts if mount.method == "cache"]
    read.update(source.url for source in cached if not source.is_bucket)
    read.update(_profile_files(plan).values())
    same_path = {path for path in own if not any(Path(p) in Path(path).parents for p in own)}
    return [
        Bind(source=str(toolbox), target=TOOLBOX, read_only=True),
        Bind(source=str(work_folder(plan)), target=WORK, read_only=True),
        *(Bind(source=path, target=path) for path in sorted(same_path)),
        *(Bind(source=path, target=path, read_only=True) for path in sorted(read)),
        *plan.binds,
    ]


def _profile_files(plan: NodePlan) -> dict[str, str]:
    """The AWS files of the hub's user by the variable that names each, if a mount needs them."""
    if not any(mount.source.profile and mount.method in ("copy", "cache") for mount in plan.mounts):
        return {}
    paths = {
        variable: Path(os.environ.get(variable) or f"~/.aws/{name}").expanduser().absolute()
        for variable, name in _AWS_FILES.items()
    }
    return {variable: str(path) for variable, path in paths.items() if path.is_file()}


def _mount(bind: Bind) -> str:
    fields = ["type=bind", f"source={bind.source}", f"target={bind.target}"]
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(fields + ["readonly"] * bind.read_only)
    return f"--mount={line.getvalue()}"


def _limits() -> list[str]:
    """The hub's own limits. Podman asks for more by default, which a confined root cannot have."""
    most_pids = int(Path("/proc/sys/kernel/pid_max").read_text())
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    processes = resource.getrlimit(resource.RLIMIT_NPROC)[1]
    limits = {
        "nofile": min(files, 2**20),
        "nproc": most_pids if processes < 0 else min(processes, most_pids),
        "memlock": resource.getrlimit(resource.RLIMIT_MEMLOCK)[1],
    }
    return ["--pids-limit=-1", *(f"--ulimit={name}={n}:{n}" for name, n in limits.items())]
