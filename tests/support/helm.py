"""Helm, and an image of the hub that needs no network to make."""

import json
import os
import re
import shutil
from importlib.metadata import distribution, distributions
from pathlib import Path

from tests.support import require
from tests.support.cluster import REGISTRY, ROOT
from tests.support.containers import BASE, TOOLS, run

CHART = ROOT / "deploy/helm/jupyter-xz"
_COMMAND = '#!/bin/sh\nexec python3 -c "from jupyter_xz.cli import main; main()" "$@"\n'


def helm(*words):
    path = f"{ROOT / '.tools/helm/bin'}{os.pathsep}{os.environ['PATH']}"
    program = require(shutil.which("helm", path=path), "helm", "Run scripts/tools/helm.sh.")
    return run(program, *map(str, words), env=os.environ | {"KUBECONFIG": _kubeconfig()})


def _kubeconfig():
    return os.environ.get("TEST_KUBECONFIG", os.devnull)


def hub_image(folder):
    """The OCI layout that $TEST_HUB_IMAGE names, or else the tests' base image with the toolbox.

    The toolbox's Python lacks only the Kubernetes client, which comes from this one.
    """
    address = f"{REGISTRY}/xz-test-hub:1"
    if not (layout := os.environ.get("TEST_HUB_IMAGE")):
        layout, added = shutil.copytree(BASE, folder / "oci"), folder / "hub"
        _copy_missing("kubernetes", added / "lib")
        (added / "bin").mkdir()
        (added / "bin/jupyter-xz").write_text(_COMMAND)
        (added / "bin/jupyter-xz").chmod(0o755)
        (added / "lib.pth").write_text("/opt/hub/lib\n")
        packages = next(TOOLS.glob("toolbox/python/lib/python3.??/site-packages"))
        pth = f"/opt/{packages.relative_to(TOOLS)}/hub.pth"
        image = f"--image={layout}:latest"
        members = "toolbox.json", "python", "site", "hook", "fallback"
        moved = (
            f"--transform=s,^toolbox/,opt/toolbox/,S;s,^hub/lib.pth,{pth[1:]},S;s,^hub,opt/hub,S"
        )
        sources = "-C", TOOLS, *(f"toolbox/{name}" for name in members), "-C", folder, "hub"
        run(
            "tar", "-cf", folder / "layer.tar", "--mode=a+rX", "--hard-dereference", moved, *sources
        )
        run("umoci", "raw", "add-layer", image, folder / "layer.tar")
        path = "PATH=/opt/hub/bin:/opt/toolbox/python/bin:/usr/bin:/bin"
        run(
            "umoci", "config", image, f"--config.env={path}", "--config.env=XZ_TOOLBOX=/opt/toolbox"
        )
    run("skopeo", "copy", "--dest-tls-verify=false", f"oci:{layout}:latest", f"docker://{address}")
    return address


def _copy_missing(name, target):
    there = [str(path) for path in TOOLS.glob("toolbox/python/lib/python3.*/site-packages")]
    if next(iter(distributions(name=name, path=[*there, str(target)])), None):
        return
    found = distribution(name)
    for file in found.files:
        if file.parts[0] != ".." and file.suffix not in (".pyc", ".so"):
            (target / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(Path(file.locate()), target / file)
    for need in found.requires or ():
        if ";" not in need:
            _copy_missing(re.split(r"[^\w.-]", need)[0], target)


def values_file(folder, **values):
    (file := folder / "values.json").write_text(json.dumps(values))
    return f"--values={file}"
