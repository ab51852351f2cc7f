"""Every test here runs once on each runtime, through a real hub and the CLI.

A runtime joins by adding a context manager to RUNTIMES.
"""

import secrets
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil
import pytest

from tests.support.cluster import ADDRESS, new_cluster
from tests.support.containers import BASE_IMAGE, TOOLS, container_engine, run
from tests.support.hub import Hub, new_hub


@dataclass
class Site:
    hub: Hub
    options: tuple[str, ...]  # those that send a machine or a task to this runtime
    objects: Callable[[], list[str]] = list  # what its engine holds for nodes, ended or not
    address: str = "127.0.0.1"  # of this computer, as its nodes reach it

    def start(self, name, *options, env=None):
        self.hub.xz("machine", "create", name, *self.options, *options, env=env)
        self.hub.xz("machine", "start", name)

    def exec(self, machine, script, **how):
        return self.hub.xz("machine", "exec", machine, "--", "sh", "-ec", script, **how)

    def shell(self, machine, script):
        return self.exec(machine, script).stdout

    def train(self, name, script, *options, **how):
        words = ("--submit", "--name", name, *self.options, *options, "--shell", script)
        (folder := self.hub.folder / "project").mkdir(exist_ok=True)
        return self.hub.xz("train", *words, cwd=folder, **how)


class Daemon:
    """A process that detaches. `command` starts it, and `stubborn` one that ignores SIGTERM."""

    def __init__(self):
        self._seconds = f"900.{secrets.randbelow(10**12)}"  # by which it is recognised
        self.command = f"setsid sleep {self._seconds} >/dev/null 2>&1 </dev/null &"
        self.stubborn = f"(trap '' TERM; {self.command});"

    def processes(self):
        listed = psutil.process_iter(["cmdline"])
        return [each for each in listed if each.info["cmdline"] == ["sleep", self._seconds]]


@contextmanager
def _process(folder, env):
    with new_hub(folder, env=env) as hub:
        yield Site(hub, ())


@contextmanager
def _container(folder, env):
    with container_engine() as engine, new_hub(folder, env=env | engine) as hub:
        listing = (engine["XZ_CONTAINER_ENGINE"], "ps", "--all", "--quiet")
        yield Site(hub, ("--image", BASE_IMAGE), lambda: run(*listing).split())


@contextmanager
def _kubernetes(folder, env):
    with new_cluster(folder, env=env) as cluster:
        cluster.claim("share")
        cluster.claim("data")
        cluster.add_queue("cluster", "--share-claim=share", "--cache-claim=data")
        yield Site(cluster.hub, ("--queue", "cluster"), cluster.objects, ADDRESS)


RUNTIMES = {"process": _process, "container": _container, "kubernetes": _kubernetes}
PARAMS = [pytest.param(n, marks=[pytest.mark.cluster] * (n == "kubernetes")) for n in RUNTIMES]


@pytest.fixture(scope="module", params=PARAMS)
def site(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    env = {"HOME": str(folder), "HUB_ONLY": "a variable that no node may inherit"}
    env["XZ_TOOLBOX"] = str(TOOLS / "toolbox")
    with RUNTIMES[request.param](folder, env) as site:
        yield site


@pytest.fixture
def daemon():
    daemon = Daemon()
    yield daemon
    for process in daemon.processes():
        with suppress(psutil.NoSuchProcess):
            process.kill()
