"""Real failures of real ranks, and what each is taken for."""

import ctypes
import os
import sys
import time
import types

import pynvml
import pytest

from jupyter_xz.launch import hangs, health
from tests.support.launch import is_gone

# Rank 1 does something while the others wait for it in a collective.
RANK_1 = """
    dist.init_process_group("gloo")
    dist.barrier()
    if rank == 1:
        {}
    dist.all_reduce(torch.ones(1))
"""
ECC = "CUDA error: uncorrectable ECC error encountered"


def test_the_rank_that_raised_leads_even_if_its_peers_complain_first(launch):
    run = launch(
        """
        dist.init_process_group("gloo")
        dist.barrier()
        try:
            if rank == 2:
                raise ValueError("bad batch")
            dist.all_reduce(torch.ones(1))
        finally:
            if rank == 2:
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
                dist.destroy_process_group()
                time.sleep(0.2)
        """,
        nproc=4,
    )
    outcome = run.end()
    assert (outcome.kind, outcome.rank, outcome.exit_code) == ("error", 2, 1)
    assert outcome.message == "Rank 2 raised ValueError: bad batch (train.py, line 12)"
    assert 'raise ValueError("bad batch")' in outcome.detail
    assert "jupyter_xz" not in outcome.detail
    assert [(event.type, event.rank) for event in run.events] == [("exception", 2)]


@pytest.mark.parametrize(
    "action, kind, cause, exit_code, words",
    [
        ("import no_such_module", "error", "exception", 1, "ModuleNotFoundError"),
        ("os.kill(os.getpid(), 9)", "fault", "signal", 137, "killed by SIGKILL"),
        ("import ctypes; ctypes.string_at(0)", "fault", "signal", 139, "SIGSEGV"),
        ("os._exit(7)", "fault", "exit", 7, "exited with code 7"),
        ("sys.exit(143)", "fault", "signal", 143, "after SIGTERM"),
        ("torch.empty(2**60, dtype=torch.uint8)", "fault", "out_of_memory", 1, "out of memory"),
        (f"raise RuntimeError({ECC!r})", "fault", "accelerator", 1, "ECC"),
        (f"print({ECC!r}); os.abort()", "fault", "accelerator", 134, "ECC"),
        ("import argparse; argparse.ArgumentParser().parse_args(['-x'])", "error", "exit", 2, "-x"),
    ],
)
def test_causes(launch, action, kind, cause, exit_code, words):
    outcome = launch(RANK_1.format(action), nproc=2).end()
    assert (outcome.kind, outcome.cause, outcome.exit_code) == (kind, cause, exit_code), outcome
    assert (outcome.rank, outcome.secondary) == (1, False)
    assert words in outcome.message


def test_the_loss_of_a_peer_is_secondary(launch):
    outcome = launch(RANK_1.format("os._exit(0)"), nproc=2).end()
    assert (outcome.kind, outcome.rank, outcome.secondary) == ("fault", 0, True)


def test_a_syntax_error_names_its_line(launch):
    outcome = launch("def broken(:").end()
    assert outcome.kind == "error"
    assert outcome.message.endswith("(train.py, line 7)")


def test_a_dead_ranks_loader_does_not_keep_its_peers_waiting(launch):
    run = launch(
        """
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        dist.init_process_group("gloo")
        dist.barrier()
        if rank == 1:
            if os.fork() == 0:
                time.sleep(3600)
            os.kill(os.getpid(), 9)
        dist.all_reduce(torch.ones(1))
        """,
        nproc=2,
        grace=3600,
    )
    assert run.end().rank == 1


def test_a_stopped_rank_is_a_hang_and_does_not_use_up_the_grace(launch):
    run = launch(RANK_1.format("os.kill(os.getpid(), 19); time.sleep(3600)"), nproc=2, grace=3600)
    outcome = run.end()
    assert (outcome.kind, outcome.cause, outcome.rank) == ("fault", "hang", 1)


def test_a_hang_timeout_records_every_stack_and_names_the_stuck_rank(launch):
    run = launch(RANK_1.format("time.sleep(3600)"), nproc=3, hang_timeout=5)
    outcome = run.end()
    assert (outcome.cause, outcome.rank) == ("hang", 1)
    assert outcome.detail.startswith("Stack of rank 1:")
    assert 'train.py", line 11' in "\n".join(run.lines(1))
    for rank in (0, 2):
        assert "in all_reduce" in "\n".join(run.lines(rank))


def test_steps_that_stop_coming_are_a_hang_but_work_after_the_loop_is_not(launch, monkeypatch):
    monkeypatch.setattr(hangs, "IDLE_SECONDS", 2)
    body = """
        from jupyter_xz.worker.channel import report
        report("step", step={}, total=5)
        time.sleep({})
    """
    assert launch(body.format(1, 3600)).end().cause == "hang"
    launch(body.format(5, 4)).succeed()


def test_spinning_ranks_hang_before_nccls_watchdog_and_none_is_blamed(launch, monkeypatch):
    monkeypatch.setattr(hangs, "IDLE_SECONDS", 10)
    body = """
        from jupyter_xz.worker.channel import report
        dist.init_process_group("gloo")
        dist.barrier()
        report("begin", step=0, total=5, watchdog=4)
        while True:
            pass
    """
    outcome = launch(body, nproc=2).end()
    assert (outcome.cause, outcome.rank) == ("hang", None)
    assert outcome.message == "Training hung: no step or output for 2 s"


def test_a_rank_that_waits_for_its_gpu_is_not_the_stuck_one():
    stack = 'Thread 0x1 (most recent call first):\n  File "/lib/{}", line 9 in synchronize'
    assert hangs.waits_for_peers(stack.format("torch/cuda/streams.py"))
    assert not hangs.waits_for_peers(stack.format("train.py"))


def test_a_failing_health_check_is_an_accelerator_fault(launch, tmp_path, monkeypatch):
    monkeypatch.setattr(health, "CHECK_INTERVAL", 0.1)
    check = "if test -e broken; then echo NPU 3 is offline; exit 4; fi"
    run = launch("print('ready', os.getpid()); time.sleep(3600)", health_check=check)
    [pid] = run.wait_until_ready([0])
    assert run.run.failure is None
    (tmp_path / "broken").touch()
    outcome = run.end()
    assert (outcome.kind, outcome.cause) == ("fault", "accelerator")
    assert outcome.message == "The health check failed with code 4: NPU 3 is offline"
    assert is_gone(pid)


def test_an_exception_on_an_unhealthy_node_is_not_the_users(launch):
    body = "Path('broken').touch(); raise RuntimeError('ACL error 507011')"
    outcome = launch(body, health_check="test ! -e broken").end()
    assert (outcome.kind, outcome.cause) == ("fault", "accelerator")


def test_an_xid_event_is_an_accelerator_fault(launch, monkeypatch):
    """The driver is replaced, to inject an application's Xid and then a card's."""
    xids, watched = [79, 13], []

    def wait(events, timeout):
        if not xids:
            time.sleep(timeout / 1000)
            raise pynvml.NVMLError(pynvml.NVML_ERROR_TIMEOUT)
        return types.SimpleNamespace(eventData=xids.pop(), device=1)

    for name, function in {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetCount": lambda: 2,
        "nvmlDeviceGetHandleByIndex": int,
        "nvmlDeviceGetIndex": int,
        "nvmlEventSetCreate": ctypes.c_void_p,
        "nvmlEventSetFree": lambda events: None,
        "nvmlDeviceRegisterEvents": lambda device, kinds, events: watched.append(device),
        "nvmlEventSetWait": wait,
        "nvmlDeviceGetUUID": lambda device: f"GPU-{device}abc",
    }.items():
        monkeypatch.setattr(pynvml, name, function)
    outcome = launch(shell="sleep 3600", env={"CUDA_VISIBLE_DEVICES": "GPU-1a"}).end()
    assert (outcome.cause, outcome.message) == ("accelerator", "GPU 1 reported Xid 79")
    assert watched == [1]


@pytest.mark.parametrize(
    "command, kind, cause",
    [
        ("no-such-command", "error", "exit"),
        ("if then", "error", "exit"),
        ("python missing.py", "error", "exit"),
        (f"{sys.executable} -c 'import no_such_module'", "error", "exception"),
        ("exit 3", "fault", "exit"),
        ("sh -c 'kill -9 $$'; exit $?", "fault", "signal"),
    ],
)
def test_causes_in_a_shell_command(launch, command, kind, cause):
    outcome = launch(shell=command).end()
    assert (outcome.kind, outcome.cause) == (kind, cause), outcome


def test_a_rank_of_the_commands_own_torchrun_is_followed(launch, tmp_path):
    (tmp_path / "light.py").write_text(
        "import os, time, jupyter_xz as xz\n"
        "xz.log(loss=2, step=5); print('ready', os.getpid()); time.sleep(3600)"
    )
    run = launch(shell="torchrun --standalone --nproc-per-node 2 light.py; echo masked")
    pids = run.wait_until_ready([0, 1])
    os.kill(pids[1], 9)
    outcome = run.end()
    assert (outcome.message, outcome.rank) == ("Rank 1 was killed by SIGKILL", 1)
    assert sorted((point.rank, point.step) for point in run.metrics) == [(0, 5), (1, 5)]
    assert all(map(is_gone, pids))


def test_secrets_are_masked_in_output_and_errors(launch):
    body = "print('token', 'canary-' + '123'); raise ValueError('canary-' + '123')"
    run = launch(body, secrets=["canary-123"])
    assert "canary-123" not in repr([run.end(), run.records])
    assert run.lines()[0] == "token ***"
