"""Short ways to start machines and tasks, and to find their processes."""

import textwrap
from contextlib import contextmanager, suppress

import psutil

from jupyter_xz.specs.nodes import NODE_VARIABLE
from tests.support import wait_for
from tests.support.hub import running

ALL_REDUCE = """
    import os, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    total = torch.tensor(dist.get_rank() + 1)
    dist.all_reduce(total)
    print(f"rank {dist.get_rank()} of {dist.get_world_size()} sums {total.item()}\\n", end="")
    dist.destroy_process_group()
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text).lstrip("\n"))
    return folder


@contextmanager
def machine(hub, name, *options, **given):
    hub.xz("machine", "create", name, *options, **given)
    try:
        hub.xz("machine", "start", name)
        yield name
    finally:
        hub.api.call("DELETE", f"machines/{name}")


def sh(hub, name, line, **options):
    return hub.xz("machine", "exec", name, "--", "sh", "-c", line, **options).stdout.strip()


def lines(hub, task, **only):
    page = hub.api.call("GET", f"tasks/{task}/logs", params=only)
    return [line["text"] for line in page["lines"]]


def await_lines(hub, task, text, count=1, **only):
    def found():
        assert (state := hub.task(task))["state"] != "failed", state
        # Two processes that share a pipe can leave their words in one line.
        return sum(line.count(text) for line in lines(hub, task, **only)) >= count

    wait_for(found, 240, f"{count} of {text!r} from {task}", every=0.25)


def await_state(hub, kind, name, *states):
    def reached():
        found = hub.api.call("GET", f"{kind}s/{name}")
        return found["state"] in states and found

    return wait_for(reached, 240, f"{name} to be {states}")


def events(hub, task, kind):
    return [e for e in hub.api.call("GET", f"tasks/{task}/events") if e["type"] == kind]


def agents(hub, kind="machine"):
    """The live agents of this hub's machines or tasks."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            words = process.cmdline()
            if "jupyter_xz.agent" in words and words[-1].startswith(f"{hub.home}/{kind}s/"):
                found.append(process)
    return [process for process in found if process.ppid() not in [p.pid for p in found]]


def agent_pid(hub, task, rank):
    """A node may log, and its task run, before the hub has heard from its agent."""

    def known():
        return next(node["pid"] for node in hub.task(task)["instances"] if node["rank"] == rank)

    return wait_for(known, what=f"the agent of node {rank}")


def node_processes(agent):
    """Every process of a node, the agent included."""
    node, found = psutil.Process(agent).environ()[NODE_VARIABLE], []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(NODE_VARIABLE) == node:
                found.append(process)
    return found


def kill_node(agent):
    """As a power cut would: no process of the node gets to react."""
    processes = node_processes(agent)
    for action in (psutil.Process.suspend, psutil.Process.kill):
        for process in processes:
            with suppress(psutil.Error):
                action(process)


def await_gone(pids):
    wait_for(lambda: not any(map(running, pids)), 60, f"the end of {pids}")
