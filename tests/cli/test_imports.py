"""A training script pays nothing for `import jupyter_xz`."""

import subprocess
import sys


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, jupyter_xz; jupyter_xz.log; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "jupyter_xz" in loaded
    assert not loaded & {"torch", "boto3", "kubernetes", "pydantic"}
