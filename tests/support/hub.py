"""A real headless hub in a home of its own."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from jupyter_xz.client.connection import Connection, segment
from jupyter_xz.specs.address import HubFile
from jupyter_xz.specs.tasks import FINISHED
from tests.support import wait_for

SCRIPTS = Path(sys.executable).parent


class _Following(Connection):
    """Follows the hub through restarts, without this process's XZ_HOME."""

    def __init__(self, hub):
        super().__init__()
        self._hub = hub

    def _send(self, method, path, request):
        address = self._hub.file.address
        if address != self._fixed:
            self._fixed, self._client = address, None
        return super()._send(method, path, request)


class Hub:
    def __init__(self, folder, *, env=None, settings=None, prefix=()):
        """`settings` are XzApp's. `prefix` wraps every command, such as to change the user."""
        self.folder = Path(folder)
        self.home = self.folder / "xz"
        self.prefix = list(prefix)
        config = self.folder / "jupyter-config"
        config.mkdir(parents=True, exist_ok=True)
        (config / "jupyter_server_config.json").write_text(json.dumps({"XzApp": settings or {}}))
        self.env = os.environ | {
            "XZ_HOME": str(self.home),
            "JUPYTER_CONFIG_DIR": str(config),
            "JUPYTER_DATA_DIR": str(self.folder / "jupyter-data"),
            "IPYTHONDIR": str(self.folder / "ipython"),
            "PATH": f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}",
            **(env or {}),
        }
        self.api = _Following(self)

    def command(self, *args):
        return [*self.prefix, str(SCRIPTS / "jupyter-xz"), *map(str, args)]

    def xz(self, *args, cwd=None, env=None, check=True, input="", timeout=300):
        result = subprocess.run(
            self.command(*args),
            cwd=cwd or self.folder,
            env=self.env | (env or {}),
            input=input,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert not check or result.returncode == 0, f"{args}:\n{result.stdout}{result.stderr}"
        return result

    def json(self, *args, **options):
        """Run a command with --json, and parse what it prints."""
        args = ("train", "--json", *args[1:]) if args[0] == "train" else (*args, "--json")
        return json.loads(self.xz(*args, **options).stdout)

    @property
    def file(self):
        """The running hub's address. It is started as a user would start it, if need be."""
        path = self.home / "hub.json"  # which may be another user's
        with suppress(FileNotFoundError):
            if running((file := HubFile(**json.loads(path.read_text()))).pid):
                return file
        self.xz("queue", "list")
        return HubFile(**json.loads(path.read_text()))

    @property
    def url(self):
        return self.file.url

    @property
    def token(self):
        return self.file.token

    def machine(self, name):
        return self.api.call("GET", f"machines/{name}")

    def task(self, name):
        return self.api.call("GET", f"tasks/{name}")

    def ended(self, name, timeout=240):
        wait_for(lambda: self.task(name)["state"] in FINISHED, timeout, f"the end of {name}")
        return self.task(name)

    def kill(self):
        """`kill -9` the hub."""
        pid = self.file.pid
        psutil.Process(pid).kill()
        wait_for(lambda: not running(pid))

    def close(self):
        if not (self.home / "hub.db").exists():
            return
        try:
            for kind in ("tasks", "machines"):
                for item in self.api.call("GET", kind):
                    if item["state"] not in FINISHED:
                        self.api.call("POST", f"{kind}/{segment(item['ref'])}/stop")
            wait_for(lambda: not self._active(), what="all work to stop")
        finally:
            pid = self.file.pid
            self.api.call("POST", "shutdown")
            with suppress(psutil.Error):
                wait_for(lambda: not running(pid), what="the hub to exit")

    def _active(self):
        work = self.api.call("GET", "tasks") + self.api.call("GET", "machines")
        return [item["name"] for item in work if item["state"] not in FINISHED]


def running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def new_hub(folder, **options):
    hub = Hub(folder, **options)
    try:
        yield hub
    finally:
        hub.close()
