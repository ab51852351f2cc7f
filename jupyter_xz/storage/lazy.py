"""A read-only rclone mount, for a bucket too large to copy.

It is made outside the node's namespace and then bound into it, since an ordinary user cannot
mount FUSE from inside one.
"""

import os
import shutil
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from jupyter_xz.specs.errors import BadInput, XzError
from jupyter_xz.specs.paths import remove
from jupyter_xz.specs.storages import Location
from jupyter_xz.storage.base import open_store

_START_SECONDS = 60
_CACHE_SIZE = "10G"


def find_rclone() -> str:
    if not (program := shutil.which("rclone")):
        raise BadInput("A lazy mount needs rclone on the hub's PATH. Install it, or drop :lazy.")
    if sys.platform == "linux" and not shutil.which("fusermount3"):
        raise BadInput("A lazy mount needs fusermount3. Install fuse3, or drop :lazy.")
    return program


def mount_point(folder: Path) -> Path:
    return folder / "files"


def _environment(source: Location) -> dict[str, str]:
    keys = source.keys
    settings = {
        "S3_PROVIDER": "Other" if source.endpoint else "AWS",
        "S3_ENDPOINT": source.endpoint,
        "S3_REGION": source.region or "us-east-1",
        "S3_FORCE_PATH_STYLE": "true" if source.by_path else "false",
        "S3_ACCESS_KEY_ID": keys and keys.access_key_id,
        "S3_SECRET_ACCESS_KEY": keys and keys.secret_access_key,
        "S3_SESSION_TOKEN": keys and keys.session_token,
        "S3_ENV_AUTH": source.profile and "true",
        "S3_PROFILE": source.profile,
        "CA_CERT": source.ca_file,
    }
    kept = ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_EC2_METADATA_DISABLED")
    return {
        name: value
        for name, value in os.environ.items()
        if name in kept or not name.startswith(("AWS_", "RCLONE_"))
    } | {f"RCLONE_{name}": str(value) for name, value in settings.items() if value}


def _process(folder: Path) -> psutil.Process | None:
    with suppress(OSError, ValueError, psutil.Error):
        process = psutil.Process(int((folder / "pid").read_text()))
        if str(mount_point(folder)) in process.cmdline():
            return process
    return None


def mount(source: Location, folder: Path) -> None:
    """Mount `source`, unless that is done. rclone outlives this process."""
    if _process(folder) and os.path.ismount(mount_point(folder)):
        return
    unmount(folder)
    open_store(source).children(None)  # rclone would mount even what it cannot reach
    mount_point(folder).mkdir(parents=True)
    command = [
        *(find_rclone(), "mount", f":s3:{source.url[5:]}", str(mount_point(folder))),
        *("--read-only", "--config", os.devnull, "--use-server-modtime", "--dir-cache-time", "1m"),
        *("--vfs-cache-mode", "full", "--vfs-cache-max-size", _CACHE_SIZE),
        *("--vfs-cache-min-free-space", "1G", "--cache-dir", str(folder / "cache")),
    ]
    with (folder / "log").open("wb") as log:
        process = subprocess.Popen(
            command,
            env=_environment(source),
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    (folder / "pid").write_text(str(process.pid))
    deadline = time.monotonic() + _START_SECONDS
    while not os.path.ismount(mount_point(folder)):
        if process.poll() is not None or time.monotonic() > deadline:
            said = (folder / "log").read_text(errors="replace").strip().splitlines()
            unmount(folder)
            raise XzError(
                f"rclone could not mount {source.url}: {said[-1] if said else 'no answer'}"
            )
        time.sleep(0.05)
    threading.Thread(target=process.wait, daemon=True).start()


def unmount(folder: Path) -> None:
    if not folder.exists():
        return
    process = _process(folder)
    command = ["fusermount3", "-u", "-z"] if sys.platform == "linux" else ["umount", "-f"]
    with suppress(FileNotFoundError):
        subprocess.run([*command, str(mount_point(folder))], capture_output=True, check=False)
    if process:
        with suppress(psutil.Error):
            process.kill()  # it only reads, so it has nothing to finish
            process.wait(5)
    with suppress(FileNotFoundError):
        mount_point(folder).rmdir()  # fails, rather than walk the bucket, if it is still mounted
    remove(folder)
