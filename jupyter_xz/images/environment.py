"""A `host` machine's Python environment, on its way into an image and out of it.

In an image it lies at /opt/xz-env. On a machine its path is the machine's own, so the few files
that spell that path out are rewritten each way.
"""

import os
import re
import shlex
from dataclasses import replace
from pathlib import Path

from jupyter_xz.images.layers import Item
from jupyter_xz.images.selection import change
from jupyter_xz.images.unpack import Node, apply_layer, resolve

PREFIX = "opt/xz-env/"
_IN_IMAGE = b"/opt/xz-env"
RECORDS = ".xz-image"  # in the environment, so that they go when it does
BASELINE = "baseline.json"
SOFTWARE = re.compile(r"^(bin|lib)/")
LOCAL = "each machine makes its own"
_LOCAL = re.compile(
    rf"pyvenv\.cfg|bin/(python[\d.]*|[aA]ctivate.*)|.*/_xz_host\.pth|{re.escape(RECORDS)}"
)
_SPELLS_PATH = re.compile(r"(^|/)bin/[^/]+$|/kernel\.json$|\.pth$|\.egg-link$")
_LONGEST_SCRIPT = 1024 * 1024
_LONGEST_SHEBANG = 127


def rule(name: str) -> str | None:
    return LOCAL if _LOCAL.fullmatch(name) else None


def kept_change(environment: Path) -> str | None:
    """As `selection.change`, for the environment of a machine that need not be running."""
    baseline = environment / RECORDS / BASELINE
    return change(str(environment), rule, baseline, SOFTWARE) if baseline.exists() else None


def _script(path: str) -> bytes | None:
    """The contents of a text file that may name its environment."""
    if not _SPELLS_PATH.search(path) or os.path.islink(path) or not os.path.isfile(path):
        return None
    data = Path(path).read_bytes() if os.path.getsize(path) <= _LONGEST_SCRIPT else b"\0"
    return None if b"\0" in data else data


def into_image(item: Item, environment: Path) -> Item:
    if item.path is None:
        return item
    here = os.fsencode(environment)
    if os.path.islink(item.path):
        target = Path(os.readlink(item.path))
        if target.is_relative_to(environment):
            return replace(item, link=f"/{PREFIX}{target.relative_to(environment)}")
    elif (data := _script(item.path)) and here in data:
        # Installers start a script through sh when its Python's path is long or has a space.
        through_sh = rb"""\A#!/bin/sh\n'''exec' ["']?(%s/[^"' ]+)["']? "\$0" "\$@"\n' '''"""
        data = re.sub(through_sh % re.escape(here), rb"#!\1", data)
        return replace(item, data=data.replace(here, _IN_IMAGE))
    return item


def lay_into(layer: Path, environment: Path) -> None:
    here = os.fsencode(environment)
    for path in apply_layer(layer, environment, PREFIX):
        if path.is_symlink():
            if (target := os.readlink(path)).startswith(f"/{PREFIX}"):
                path.unlink()
                path.symlink_to(environment / target.removeprefix(f"/{PREFIX}"))
        elif (data := _script(str(path))) and _IN_IMAGE in data:
            first, _, rest = data.partition(b"\n")
            python = first[2:].replace(_IN_IMAGE, here)
            if first.startswith(b"#!" + _IN_IMAGE) and (
                len(python) > _LONGEST_SHEBANG - 2 or re.search(rb"\s", here)
            ):
                program, space, option = os.fsdecode(first[2 + len(_IN_IMAGE) :]).partition(" ")
                quoted = shlex.quote(f"{environment}{program}") + space + option
                data = os.fsencode(f"#!/bin/sh\n'''exec' {quoted} \"$0\" \"$@\"\n' '''\n") + rest
            mode = path.stat().st_mode
            path.unlink()
            path.write_bytes(data.replace(_IN_IMAGE, here))
            path.chmod(mode)


def find_python(root: Node, search_path: str, version: str) -> str | None:
    """Where a flattened image has the Python `version`, such as 3.11."""
    found = (resolve(root, f"{folder}/python{version}") for folder in search_path.split(":"))
    return next(filter(None, found), None)


def interpreter(python: str, version: str, host_folders: list[str]) -> list[Item]:
    """What makes the saved packages a virtual environment of a base image's `python`."""
    settings = f"home = {os.path.dirname(python)}\ninclude-system-site-packages = true\n"
    hook = "".join(f"import site; site.addsitedir('/{folder}')\n" for folder in host_folders)
    return [
        Item(f"{PREFIX}pyvenv.cfg", data=settings.encode()),
        Item(f"{PREFIX}lib/python{version}/site-packages/host.pth", data=hook.encode()),
        *(Item(f"{PREFIX}bin/python{end}", link=python) for end in ("", "3", version)),
    ]
