"""Sync engines for tests, and what their folders hold."""

import os
from pathlib import Path

from jupyter_xz.specs.mounts import Mount, MountPlan
from jupyter_xz.storage.mirror import Mirror


def mount_plan(location, folder, read_only=False, **options):
    mount = Mount(
        kind="code", name="c", version="v1", path="/work/mount/code/c", read_only=read_only
    )
    return MountPlan(mount=mount, source=location, method="copy", folder=str(folder), **options)


def contents(folder):
    """Each file's bytes and each link's target, by path."""
    found = {}
    for top, folders, names in os.walk(folder):
        for path in (Path(top, name) for name in folders + names):
            if path.is_symlink():
                found[str(path.relative_to(folder))] = os.fsencode(os.readlink(path))
            elif path.is_file():
                found[str(path.relative_to(folder))] = path.read_bytes()
    return found


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


class Side:
    """One machine's copy of a mount."""

    def __init__(self, location, folder, name, **options):
        self.plan = mount_plan(location, folder, **options)
        self.name = name
        self.files = folder / "files"
        self.open()

    def open(self):
        self.mirror = Mirror(self.plan, self.name)

    def sync(self, *paths, **options):
        self.mirror.sync(*paths, **options)
        return self.mirror.status()

    def settle(self):
        status = self.sync()
        assert (status.pending, status.errors) == (0, []), status
        return status

    def restart(self):
        self.mirror.close()
        self.open()

    def write(self, files):
        write(self.files, files)

    def read(self):
        return contents(self.files)


def add_storage(hub, name, bucket, through=None, prefix=""):
    location = bucket.location(prefix, through and through.endpoint)
    spec = {"url": location.url, "endpoint": location.endpoint, "keys": vars(location.keys)}
    hub.api.call("POST", "storages", json={"name": name, **spec})


def start_machine(hub, name, **spec):
    hub.api.call("POST", "machines", json={"name": name, **spec})
    hub.xz("machine", "start", name)


def in_machine(hub, name, script):
    return hub.xz("machine", "exec", name, "--", "sh", "-ec", script).stdout
