import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support import require

ROOT = Path(__file__).parents[2]


def test_the_committed_api_types_match_the_routes():
    found = shutil.which("npm") and (ROOT / "node_modules").is_dir()
    require(found, "frontend", "install Node.js and run `npm ci`")
    done = subprocess.run(
        ["npm", "run", "--silent", "types", "--", "--check"],
        cwd=ROOT,
        env=os.environ | {"PYTHON": sys.executable},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
