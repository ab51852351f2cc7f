"""Make a container image's own Python ready to run kernels, training and `jupyter xz`."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from jupyter_xz.specs.errors import XzError
from jupyter_xz.specs.images import TOOLBOX

_ASK = (
    "import json, site, sys, sysconfig; print(json.dumps("
    "[sys.version_info[:2], sysconfig.get_path('purelib'), "
    "site.ENABLE_USER_SITE and site.getusersitepackages()]))"
)
_COMMANDS = {"jupyter": "jupyter_core.command", "jupyter-xz": "jupyter_xz.cli"}


def adopt(folder: Path, variables: dict[str, str]) -> str:
    """Return the image's Python. `folder`/bin gets the commands that the image may lack."""
    python = shutil.which("python3") or shutil.which("python")
    if not python:
        raise XzError("The image has no python3 on its PATH. Use one with Python 3.10 or later.")
    done = subprocess.run([python, "-c", _ASK], capture_output=True, text=True)
    if done.returncode:
        raise XzError(f"The image's {python} does not run: {done.stderr.strip()[-300:]}")
    (major, minor), *sites = json.loads(done.stdout.splitlines()[-1])
    if (major, minor) < (3, 10):
        raise XzError(f"The image has Python {major}.{minor}. Use one with 3.10 or later.")
    # These files are older than the baseline, so no saved image holds them.
    hook = f"{TOOLBOX}/hook"
    try:
        _leave(
            "jupyter-xz-toolbox.pth", f"{hook}\nimport jupyter_xz_hook\n", [*filter(None, sites)]
        )
    except XzError:  # a virtual environment of root's, under another user
        _leave("sitecustomize.py", "import jupyter_xz_hook\n", [str(folder / "hook")])
        paths = [variables.get("PYTHONPATH"), str(folder / "hook"), hook]
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    for startup in Path(sys.prefix).glob("etc/ipython/startup/*.py"):  # it loads the magics
        places = ["/etc/ipython/startup", "~/.ipython/profile_default/startup"]
        _leave(startup.name, startup.read_text(), places)
    # The working folder is not on the path of a command, as it would be with plain `-c`.
    start = "import sys; sys.path[:] = filter(None, sys.path); sys.argv.pop(0)"
    scripts = {"python": f'{shlex.quote(python)} "$@"'}
    for name, module in _COMMANDS.items():
        code = shlex.quote(f"{start}; from {module} import main; sys.exit(main())")
        scripts[name] = f'{shlex.quote(python)} -c {code} "$0" "$@"'
    (folder / "bin").mkdir(parents=True, exist_ok=True)
    for name, command in scripts.items():
        script = folder / "bin" / name
        text = f"#!/bin/sh\nexec {command}\n"
        if not script.exists() or script.read_text() != text:  # a task's nodes share the folder
            script.write_text(text)
            script.chmod(0o755)
    return python


def _leave(name: str, text: str, folders: list[str]) -> None:
    """Write a file in the first of the folders that takes it."""
    for folder in (Path(folder).expanduser() for folder in folders):
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
            return
    raise XzError(f"The container cannot write to {' or '.join(folders)}.")
