"""Saving 300 MB of new packages: `jupyter xz save image` beside `buildah commit`.

Ours is the whole command on a running container machine: the preview, two walks of its root, the
layer, fsync and the catalog. buildah commits the same files to an OCI layout from an empty base, so
that it too compresses only the new layer. The packages are copied from this Python's own.
"""

import argparse
import json
import re
import shutil
import sysconfig
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from tests.support.containers import BASE_IMAGE, container_engine, run
from tests.support.hub import new_hub

SIZE = 300_000_000
PACKAGES = "numpy numpy.libs sympy jupyterlab botocore jedi debugpy networkx babel mypy obstore pip"
TARGET = "/usr/local/lib/python3.11/dist-packages"
_MOST_GROWTH = 1.1


def _gather(folder: Path) -> tuple[int, int]:
    """Copy files of installed packages up to SIZE. Returns their number and size."""
    site, files, size = Path(sysconfig.get_path("purelib")), 0, 0
    for package in (*PACKAGES.split(), "torch"):
        for path in sorted(path for path in (site / package).rglob("*") if path.is_file()):
            if size >= SIZE:
                return files, size
            copy = folder / path.relative_to(site)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
            files, size = files + 1, size + copy.stat().st_size
    raise SystemExit("This Python has less than 300 MB of packages. Run `make dev`.")


def _seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _last_layer(blobs: Path, manifest: str) -> int:
    return int(json.loads((blobs / manifest.replace(":", "/")).read_bytes())["layers"][-1]["size"])


def _peak(pid: int) -> float:
    """The most MiB that a process has ever had resident."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) / 1024


def _verdict(met: bool) -> str:
    return "met" if met else "missed"


class Peer:
    def __init__(self, folder: Path, packages: Path) -> None:
        self._layout = folder / "layout"
        self._buildah = ["buildah", f"--root={folder}/root", f"--runroot={folder}/run"]
        self._buildah += ["--storage-driver=overlay", "--storage-opt=overlay.skip_mount_home=true"]
        self._container = run(*self._buildah, "from", "scratch").strip()
        root = run(*self._buildah, "mount", self._container).strip()
        try:
            shutil.copytree(packages, root + TARGET)
        finally:
            run(*self._buildah, "umount", self._container)

    def commit(self) -> float:
        shutil.rmtree(self._layout, ignore_errors=True)
        words = ("commit", "--quiet", "--disable-compression=false", self._container)
        return _seconds(lambda: run(*self._buildah, *words, f"oci:{self._layout}"))

    def layer_size(self) -> int:
        index = json.loads((self._layout / "index.json").read_bytes())
        return _last_layer(self._layout / "blobs", index["manifests"][0]["digest"])


class Ours:
    def __init__(self, hub: Any, engine: str) -> None:
        self._hub = hub
        hub.xz("machine", "create", "bench", "--image", BASE_IMAGE)
        hub.xz("machine", "start", "bench")
        first = run(engine, "inspect", "--latest", "--format={{.State.Pid}}")
        self._agent = psutil.Process(int(first)).children()[0].pid
        self.share = next((hub.home / "share").iterdir())

    def shell(self, script: str) -> None:
        self._hub.xz("machine", "exec", "bench", "--", "sh", "-ec", script)

    def save(self, name: str) -> float:
        return _seconds(lambda: self._hub.xz("save", "image", name, "--machine", "bench"))

    def layer_size(self, name: str) -> int:
        details = self._hub.json("image", "show", name)["versions"][-1]["details"]
        return _last_layer(self._hub.home / "images/blobs", details["manifest"])

    def delete(self, name: str) -> None:
        self._hub.xz("image", "delete", name, "--yes")

    def peak(self) -> float:
        return _peak(self._agent) + _peak(self._hub.file.pid)


def _compare(ours: Ours, folder: Path, rounds: int) -> None:
    files, size = _gather(ours.share / "packages")
    peer = Peer(folder, ours.share / "packages")
    first = ours.save("unchanged")
    ours.shell(f"cp -r /work/share/packages/. {TARGET}")
    run("sync", "--file-system", folder)
    mine, theirs = [], []
    for _ in range(rounds):
        theirs.append(peer.commit())
        mine.append(ours.save("saved"))
        layer, peak = ours.layer_size("saved"), ours.peak()
        ours.delete("saved")
    ratio, larger = median(mine) / median(theirs), layer / peer.layer_size() - 1
    name = f"buildah {run('buildah', '--version').split()[2]} commit"
    print(
        f"Saving {size / 1e6:.0f} MB in {files:,} files: {median(mine):.2f} s; {name} "
        f"{median(theirs):.2f} s; {ratio:.2f}x the time; target 0.5x or less: "
        f"{_verdict(ratio <= 0.5)}\n"
        f"Its layer: {layer / 1e6:.1f} MB; {name} {peer.layer_size() / 1e6:.1f} MB; "
        f"{larger:.1%} larger; target 15% or less: {_verdict(larger <= 0.15)}\n"
        f"The rounds took {min(mine):.2f} to {max(mine):.2f} s; {name} {min(theirs):.2f} to "
        f"{max(theirs):.2f} s\n"
        f"The first save, of no changes, which copies in the base image: {first:.2f} s",
        flush=True,
    )
    ours.shell("for n in 1 2 3; do tar -cf /srv/$n.tar -C /work/share packages; done")
    ours.save("large")
    print(
        f"Peak memory of the agent and the hub: {peak:.0f} MiB after that layer, {ours.peak():.0f} "
        f"MiB after one of {ours.layer_size('large') / 1e6:.0f} MB; target no more than "
        f"{_MOST_GROWTH}x: {_verdict(ours.peak() <= _MOST_GROWTH * peak)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one round, in place of five")
    rounds = 1 if parser.parse_args().quick else 5
    with (
        tempfile.TemporaryDirectory() as folder,
        container_engine() as env,
        new_hub(Path(folder, "hub"), env=env) as hub,
    ):
        _compare(Ours(hub, env["XZ_CONTAINER_ENGINE"]), Path(folder), rounds)


if __name__ == "__main__":
    main()
