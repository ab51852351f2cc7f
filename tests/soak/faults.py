"""What goes wrong in a soak. Each fault is over when its function returns True."""

import os
import time
from contextlib import suppress

import psutil

from tests.support.cluster import hosts, power_cut


def _agents(world, in_pod):
    """Every process in the test cluster's namespace was started by the soak."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            words = process.cmdline()
            if "jupyter_xz.agent" in words and words[-1].startswith(str(world.hub.home)) != in_pod:
                found.append(process)
    return found


def _kill(processes):
    killed = False
    for action in (psutil.Process.suspend, psutil.Process.kill):
        for process in processes:
            with suppress(psutil.Error):
                action(process)
                killed = True
    return killed


def _below(agent):
    with suppress(psutil.Error):
        return agent.children(recursive=True)
    return []


def hub(world, chance):
    world.hub.kill()
    return True


def agent(world, chance):
    found = _agents(world, chance.random() < 0.4)
    return found and _kill([chance.choice(found)])


def worker(world, chance):
    """Any process under an agent: a rank, torchrun, the warm template, an IDE."""
    found = [one for agent in _agents(world, chance.random() < 0.5) for one in _below(agent)]
    return found and _kill([chance.choice(found)])


def local_node(world, chance):
    found = _agents(world, in_pod=False)
    return found and _kill([chosen := chance.choice(found), *_below(chosen)])


def pod(world, chance):
    if found := world.cluster.objects("pods"):
        force = ("--force", "--grace-period=0") * (chance.random() < 0.5)
        world.cluster.kubectl(
            "delete", chance.choice(found), "--wait=false", "--ignore-not-found", *force
        )
    return bool(found)


def cluster_node(world, chance):
    with power_cut(chance.choice(hosts())):
        time.sleep(chance.uniform(2, 20))
    return True


def store(world, chance):
    world.proxy.down = True
    time.sleep(chance.uniform(1, 8))
    world.proxy.down = False
    return True


def api_server(world, chance):
    with world.cluster.line.cut():
        time.sleep(chance.uniform(1, 8))
    return True


def disk(world, chance):
    with (ballast := world.hub.home / "ballast").open("wb", buffering=0) as file:
        until = time.monotonic() + chance.uniform(1, 5)
        while time.monotonic() < until:
            free = os.fstatvfs(file.fileno())
            with suppress(OSError):
                size = os.fstat(file.fileno()).st_size
                os.posix_fallocate(file.fileno(), size, free.f_bavail * free.f_frsize)
            time.sleep(0.02)
    ballast.unlink()
    return True


DECK = (*[hub, agent, worker, store] * 2, worker, local_node, pod, cluster_node, api_server, disk)
