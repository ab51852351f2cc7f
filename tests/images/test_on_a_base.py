"""A `host` machine laid on a base. A small folder stands for the host's packages."""

import os
import shutil
import sys
import venv
from types import SimpleNamespace

import pytest

from jupyter_xz.agent.image_sources import HostEnvironment
from jupyter_xz.images.layers import write_layer
from jupyter_xz.images.unpack import apply_layer
from jupyter_xz.specs.images import python_version
from tests.support import require
from tests.support.containers import BASE, HOW, run, umoci_unpack
from tests.support.wheels import make_wheel


@pytest.mark.slow
def test_both_environments_run_on_the_base_and_an_editable_install_is_named(tmp_path):
    require(os.getuid() == 0 and BASE.exists(), "containers", HOW)
    root = umoci_unpack(f"{BASE}:latest", tmp_path / "root")
    python = f"/usr/bin/python{python_version()}"
    require((root / python[1:]).exists(), "containers", "Use the base image's Python version.")
    env, host = tmp_path / "my env", tmp_path / "host/site-packages"
    venv.create(env, symlinks=True)
    (next(env.glob("lib/*/site-packages")) / "_xz_host.pth").write_text(str(host))
    install = ("install", "--quiet", "--no-index")
    theirs = [make_wheel(tmp_path, name, value="host") for name in ("theirs", "mine")]
    run(sys.executable, "-m", "pip", *install, "--target", host, *theirs)
    mine = make_wheel(tmp_path, "mine", "2.0", "machine")
    run(sys.executable, "-m", "pip", "--python", env / "bin/python", *install, "-I", mine)
    (host / "__editable__.theirs-1.0.pth").write_text("/home/me/theirs")
    (host / "theirs-1.0.dist-info/direct_url.json").write_text(
        '{"url": "file:///home/me/theirs", "dir_info": {"editable": true}}'
    )

    source = HostEnvironment(SimpleNamespace(secrets={}, work="/work"), env)
    selection = source.select_with_host(python)
    write_layer(selection.items, tmp_path / "layer", lambda _: None, owners=False)
    apply_layer(tmp_path / "layer", root)
    script = "mine; python -c 'import theirs; theirs.main()'"
    printed = run(
        *(shutil.which("chroot"), root, "/bin/sh", "-ec", script), env={"PATH": "/opt/xz-env/bin"}
    )
    assert printed == "machine /opt/xz-env\nhost /opt/xz-env\n"
    assert {"+ mine 2.0", "+ theirs 1.0"} <= set(selection.contents.packages)
    [warning] = selection.contents.warnings
    assert "theirs is an editable install, and its code in /home/me/theirs" in warning
    assert not list(root.glob("opt/xz-env/*/__editable__*"))
