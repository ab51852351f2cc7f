"""`python -m jupyter_xz.specs.lean MODULE [ARG...]`: run a module, less its slow optional imports.

Only for processes that are wholly ours, and so never for a kernel.
"""

import runpy
import sys

_UNUSED = (
    "rfc3987_syntax",  # for jsonschema's `iri` format. It builds parsers for two seconds.
    "httpx._main",  # the `httpx` command, with rich and pygments
)


def skip_unused() -> None:
    for name in _UNUSED:
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]


def command(module: str) -> list[str]:
    return [sys.executable, *["-I"] * sys.flags.isolated, "-m", "jupyter_xz.specs.lean", module]


if __name__ == "__main__":
    skip_unused()
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
