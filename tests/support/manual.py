"""Runs the manual's examples."""

import re
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
KEYS = "export AWS_ACCESS_KEY_ID=... AWS_SECRET_ACCESS_KEY=..."


def blocks(page):
    return re.findall(r"```sh\n(.*?)```", page.read_text(), re.S)


def follow(hub, name, swaps=None, env=None, only=(0,)):
    """Run a page's examples, with real places for the made-up ones."""
    script = "".join(blocks(ROOT / f"docs/{name}.md")[index] for index in only)
    for made_up, real in (swaps or {}).items():
        assert made_up in script
        script = script.replace(made_up, real)
    how = {"cwd": hub.folder / "project", "env": hub.env | (env or {}), "input": ""}
    done = subprocess.run(["bash", "-ex", "-c", script], capture_output=True, text=True, **how)
    assert done.returncode == 0, done.stdout + done.stderr


def follow_readme(hub, bucket, swaps=None, env=None, only=(1, 2)):
    """From the quickstart onwards. Gives each task's state, the newest first."""
    for folder in ("examples", "docs"):
        shutil.copytree(ROOT / folder, hub.folder / "project" / folder)
    places = {"s3://ml": bucket.url, "https://s3.example.org": bucket.server.endpoint}
    swaps = {"source .venv/bin/activate && ": "", KEYS: ""} | places | (swaps or {})
    follow(hub, "../README", swaps, bucket.server.env | (env or {}), only)
    return [task["state"] for task in hub.api.call("GET", "tasks")]
