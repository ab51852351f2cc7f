"""The parent of everything that one attempt runs on a node.

It adopts orphans, so that nothing can slip away by detaching, and reports each exit. When the
launcher hangs up or dies, it kills whatever is left.
"""

import ctypes
import json
import os
import select
import shutil
import signal
import socket
import sys
from contextlib import suppress
from typing import Any, NoReturn

from jupyter_xz.worker import engine, rank
from jupyter_xz.worker.channel import encode
from jupyter_xz.worker.title import set_title, stat_fields

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_PPID = 4


def receive(connection: socket.socket) -> tuple[dict[str, Any], int]:
    """The launcher's request, and the pipe for output."""
    _, [output], _, _ = socket.recv_fds(connection, 1, 1)
    with connection.makefile("rb") as stream:
        return json.loads(stream.readline()), output


def keep(connection: socket.socket, request: dict[str, Any], output: int) -> NoReturn:
    os.setsid()
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    for descriptor in (1, 2):
        os.dup2(output, descriptor)
    os.close(output)
    os.chdir(request["workdir"])
    os.environ.clear()
    os.environ.update(request["env"], XZ_SHARED_OUTPUT=rank.pipe_id(1))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    ranks: list[int] = []
    if request["program"]["kind"] == "shell":
        leader, all_ended = _start_shell(connection, request), None
    else:
        leader, ranks, all_ended = _start_ranks(connection, request)
    try:
        connection.sendall(encode("started", keeper=os.getpid(), leader=leader, ranks=ranks))
        _watch(connection, request["caller"], set(ranks), all_ended)
    finally:
        _kill_all([leader, *ranks])
        with suppress(OSError):
            connection.sendall(encode("gone"))
        os._exit(0)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def _fork(connection: socket.socket) -> int:
    if (pid := os.fork()) == 0:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        os.setsid()
        connection.close()
    return pid


def _start_shell(connection: socket.socket, request: dict[str, Any]) -> int:
    if (pid := _fork(connection)) == 0:
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        shell = shutil.which("bash") or "/bin/sh"
        os.execv(shell, [os.path.basename(shell), "-c", request["program"]["target"]])
    return pid


def _start_ranks(connection: socket.socket, request: dict[str, Any]) -> tuple[int, list[int], int]:
    """Fork torchrun and the ranks side by side: once it has a store, torchrun is unsafe to fork."""
    pairs = [socket.socketpair() for _ in range(request["nproc"])]
    waiting, all_ended = os.pipe()
    if (leader := _fork(connection)) == 0:
        os.close(all_ended)
        engine.run(request, [theirs for theirs, _ in pairs], waiting)
    os.close(waiting)
    for theirs, _ in pairs:
        theirs.close()
    ranks = []
    for index, (_, standby) in enumerate(pairs):
        if (pid := _fork(connection)) == 0:
            os.close(all_ended)
            for _, other in pairs[index + 1 :]:
                other.close()
            _become_rank(standby, request)
        standby.close()
        ranks.append(pid)
    return leader, ranks, all_ended


def _become_rank(standby: socket.socket, request: dict[str, Any]) -> NoReturn:
    with standby, standby.makefile("rb") as stream:
        standby.sendall(str(os.getpid()).encode())
        try:
            os.environ.update(json.loads(stream.readline()))
        except (OSError, ValueError):
            signal.pause()  # torchrun has failed, and its error is the one to report
    os.environ["TORCHELASTIC_RESTART_COUNT"] = os.environ["XZ_ATTEMPT"]
    arguments = rank.python_arguments(request["program"])
    if not request["warm"]:
        os.execv(arguments[0], arguments)
    set_title([word for word in arguments if word != "--"])
    rank.run(request["program"])


def _watch(
    connection: socket.socket, caller: int, unfinished: set[int], all_ended: int | None
) -> None:
    woken, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    lifelines = [connection.fileno()]
    # The socket alone would stay open if the caller had forked.
    with suppress(AttributeError, OSError):
        lifelines.append(os.pidfd_open(caller))
    while True:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                code = os.waitstatus_to_exitcode(ended[1])
                connection.sendall(encode("exit", pid=ended[0], code=code))
                unfinished.discard(ended[0])
        if all_ended is not None and not unfinished:
            os.close(all_ended)
            all_ended = None
        if select.select([woken, *lifelines], [], [])[0] != [woken]:
            return
        os.read(woken, 4096)


def _kill_all(sessions: list[int]) -> None:
    """Kill children until there are none: each death makes its children ours."""
    with suppress(ChildProcessError):
        while True:
            for pid in _children() if sys.platform == "linux" else [-pid for pid in sessions]:
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            os.wait()
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def _children() -> list[int]:
    children = []
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError, IndexError):
            if int(stat_fields(name)[_PPID]) == os.getpid():
                children.append(int(name))
    return children


if __name__ == "__main__":
    # A shell command needs no template.
    launcher = socket.socket(fileno=int(sys.argv[1]))
    keep(launcher, *receive(launcher))
