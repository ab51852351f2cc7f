"""The main job without root, and without user namespaces."""

import os
import shlex
import shutil
import stat
import subprocess
import sys
import tempfile
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pytest

import jupyter_xz
from tests.support import slow
from tests.support.hub import new_hub
from tests.support.ide import Ide
from tests.support.work import ALL_REDUCE, agents, machine, sh, write

NOBODY = 65534


@contextmanager
def no_namespaces(prefix):
    """A longer prefix, into a user namespace whose own limit allows no further one."""
    script = "echo 0 > /proc/sys/user/max_user_namespaces && echo ready && exec cat"
    command = [*prefix, "unshare", "--map-current-user", "--keep-caps", "sh", "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"ready\n"
        yield [*prefix, "nsenter", "--user", "--preserve-credentials", f"--target={holder.pid}"]


def as_nobody(folder):
    """A command prefix. In a mount namespace of its own, it opens the way to this Python."""
    steps, closed = [], set()
    for index, path in enumerate(
        [sys.base_prefix, sys.prefix, Path(jupyter_xz.__file__).parents[1]]
    ):
        if shut := [p for p in Path(path).parents if not p.stat().st_mode & stat.S_IXOTH]:
            (spare := folder / f"spare-{index}").mkdir()
            closed.add(shut[-1])
            steps.append((shlex.quote(str(path)), shlex.quote(str(spare))))
    script = [f"mount --rbind {path} {spare}" for path, spare in steps]
    script += [f"mount -t tmpfs -o mode=755 tmpfs {shlex.quote(str(path))}" for path in closed]
    script += [f"mkdir -p {path} && mount --rbind {spare} {path}" for path, spare in steps]
    script += [f'exec setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups "$@"']
    return ["unshare", "--mount", "--propagation", "private", "sh", "-ec", "\n".join(script), "sh"]


@pytest.fixture(params=["namespaces", slow("no namespaces")])
def hub(request):
    folder = Path(tempfile.mkdtemp(prefix="xz-test-"))  # pytest's folders are closed to others
    prefix = []
    if os.getuid() == 0:
        (folder / "jupyter-config").mkdir()
        for path in (folder, folder / "jupyter-config"):
            os.chown(path, NOBODY, NOBODY)
        prefix = as_nobody(folder)
    env = {"HOME": str(folder), "USER": "nobody", "LOGNAME": "nobody"}
    private = request.param == "namespaces"
    with (
        nullcontext(prefix) if private else no_namespaces(prefix) as prefix,
        new_hub(folder, prefix=prefix, env=env) as hub,
    ):
        hub.private = private
        yield hub
    assert not agents(hub)
    shutil.rmtree(folder)


def test_the_main_job(hub):
    hub.xz("machine", "create", "dev")
    told = hub.xz("machine", "start", "dev").stderr
    assert agents(hub)[0].uids().real != 0
    assert ("no private /work" in told) != hub.private
    assert (sh(hub, "dev", "echo $XZ_WORK") == "/work") == hub.private
    script = write(hub.folder, {"train.py": ALL_REDUCE}) / "train.py"
    sh(hub, "dev", f"cp {script} $XZ_WORK/cache && echo mine > $XZ_WORK/share/file")
    kernel = Ide(hub, "dev").kernel()
    kernel.run("%xz_train --nproc 2 --name here train.py")
    assert "of 2 sums 3" in sh(hub, "dev", "cat xz-runs/here/logs/*")
    printed = kernel.run("task = %xz_train --nodes 2 train.py\nprint(task.wait(), task.logs())")
    assert printed.startswith("succeeded")
    assert printed.count("of 2 sums 3") == 2
    hub.kill()
    assert "train.py" in sh(hub, "dev", "ls")  # the next hub has adopted it
    assert hub.json("machine", "stop", "dev")["state"] == "stopped"
    assert hub.xz("machine", "start", "dev").stderr.count("no private /work") == 0  # told once
    assert "train.py" in sh(hub, "dev", "ls")
    with machine(hub, "other") as other:
        assert sh(hub, other, "ls; cat $XZ_WORK/share/file") == "mine"
