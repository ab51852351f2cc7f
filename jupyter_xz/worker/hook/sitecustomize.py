"""Runs as each Python under the launcher starts, whatever environment that Python belongs to.

It makes `jupyter_xz` importable, and attaches a rank that another launcher started, such as the
torchrun of a shell command. Then it gives way to the environment's own `sitecustomize`.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

_HERE = os.path.dirname(os.path.abspath(__file__))
_OLDEST_PYTHON = (3, 10)
_FROM_MPI = {"RANK": "RANK", "LOCAL_RANK": "LOCAL_RANK", "WORLD_SIZE": "SIZE"}


class _LastResort:
    """Finds this one package, and none of its neighbours, which may be built for another Python."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name != "jupyter_xz":
            return None
        return PathFinder.find_spec(name, [os.path.normpath(os.path.join(_HERE, "../../.."))])


def _install() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    if sys.version_info >= _OLDEST_PYTHON:
        sys.meta_path.append(_LastResort)
        for name, theirs in _FROM_MPI.items():
            if value := os.environ.get(f"OMPI_COMM_WORLD_{theirs}"):
                os.environ.setdefault(name, value)
        is_rank = "LOCAL_RANK" in os.environ and "XZ_RANK_PID" not in os.environ
        if is_rank and os.path.exists(os.environ.get("XZ_CHANNEL", "")):
            from jupyter_xz.worker.rank import attach

            attach()
    if PathFinder.find_spec("sitecustomize"):
        del sys.modules["sitecustomize"]
        __import__("sitecustomize")


if __name__ == "sitecustomize":
    _install()
