"""The magics in a real kernel, training in place."""

import json
import re
import subprocess
import sys

import psutil
import pytest

from tests.support import wait_for
from tests.support.kernels import Kernel
from tests.support.launch import is_gone

STUBBORN = """%%xz_train --nproc 2 --grace {grace}
import os, signal, subprocess, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
child = subprocess.check_output("setsid sleep 3600 >/dev/null & echo $!", shell=True, text=True)
print("ready", os.getpid(), child.strip())
time.sleep(3600)
"""


def start_stubborn(kernel, grace):
    cell = kernel.start(STUBBORN.format(grace=grace))
    kernel.until(lambda: cell.live().count("ready ") == 2)
    return cell, [int(p) for pair in re.findall(r"ready (\d+) (\d+)", cell.live()) for p in pair]


def test_the_scripts_arguments_are_exact(kernel):
    (kernel.folder / "argv.py").write_text("import json, sys; print(json.dumps(sys.argv[1:]))")
    kernel.run('note = "it\'s two words"')
    cell = kernel.run(
        """%xz_train argv.py {note} "$note!" '{"a": "{note}"}' $PET_NNODES --nproc 5"""
    )
    expected = [
        "it's two words",
        "it's two words!",
        '{"a": "{note}"}',
        "$PET_NNODES",
        "--nproc",
        "5",
    ]
    assert json.dumps(expected) in cell.shown()


def test_a_magic_in_a_function_sees_its_locals(kernel):
    (kernel.folder / "echo.py").write_text("import sys; print('got', sys.argv[1])")
    assert "got 7" in kernel.run("def sweep(n):\n    %xz_train echo.py {n}\nsweep(7)").shown()


def test_a_cell_sees_the_notebook_and_its_results_come_back(kernel):
    (kernel.folder / "local_module.py").write_text("BIAS = False")
    kernel.run("""
import threading, torch, local_module, jupyter_xz as xz
torch.set_num_threads(2)
torch.ones(500, 500) @ torch.ones(500, 500)  # a fork of this kernel would now hang
class Net(torch.nn.Linear):
    def describe(self):
        return f"scale {scale}"
def scaled(x):
    return x * scale
scale, unnamed, f = 2, threading.Lock(), threading.Lock()
net = Net(1, 1, bias=local_module.BIAS)
""")
    cell = kernel.run("""%%xz_train --nproc 2 --out model,losses
import torch.distributed as dist
dist.init_process_group("gloo")
torch.set_num_threads(2)
torch.ones(500, 500) @ torch.ones(500, 500)
scale += 1
with open(local_module.__file__) as f:
    print(f.read())
model = torch.nn.parallel.DistributedDataParallel(net)
model.module.weight.data.fill_(scaled(10 + dist.get_rank()))
torch.save(model.module, f"net-{dist.get_rank()}.pt")
losses = [3, 2]
for loss in losses:
    xz.log(loss=loss)
""")
    assert "loss: 3 at step 1, 2 at step 2" in cell.shown()
    assert 'alt="loss 2"' in cell.shown("text/html")
    assert [set(data) for data in cell.displays.values()] == [{"text/plain", "text/html"}]
    facts = "scale = 5; print(type(model) is Net, model.weight.item(), losses, model.describe())"
    assert kernel.run(facts).printed == "True 30.0 [3, 2] scale 5\n"


def test_the_first_failing_rank_leads_with_the_cells_own_lines(kernel):
    kernel.run("def check(rank):\n    assert rank != 2, 'bad batch'")
    cell = kernel.run(
        """%%xz_train --nproc 4
import torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
check(dist.get_rank())
dist.all_reduce(torch.ones(1))
""",
        fails=True,
    )
    assert cell.error["ename"] == "TrainingError"
    text = "\n".join(cell.error["traceback"])
    assert re.search(r"Rank 2 raised AssertionError: bad batch \(Cell In\[\d+\], line 2\)", text)
    assert re.search(r'"Cell In\[\d+\]", line 5, in <module>\n +check\(dist.get_rank\(\)\)', text)
    assert "assert rank != 2" in text
    assert "gloo" not in text
    assert "jupyter_xz" not in text
    assert "<details open" not in cell.shown("text/html")


@pytest.mark.parametrize(
    "code, words",
    [
        ("%xz_train argv.py {undefined}", "no variable undefined"),
        ("%xz_train absent.py", "no script absent.py"),
        ("%xz_train --nproc many argv.py", "--nproc"),
        ("%%xz_train --out typo\nx = 1", "--out names typo"),
        ("%%xz_train --nodes 2 --out x\nx = 1", "--wait"),
        ("%%xz_train\nx = 1\ndef broken(:", "line 3"),
        (
            "numbers = (n for n in [1])\n"
            "get_ipython().run_cell_magic('xz_train', '', 'print(numbers)')",
            "uses numbers",
        ),
    ],
)
def test_a_mistake_is_named_before_anything_starts(kernel, code, words):
    before = set(kernel.folder.glob("xz-runs/*"))
    assert words in kernel.run(code, fails=True).error["evalue"]
    assert set(kernel.folder.glob("xz-runs/*")) == before


def test_help(kernel):
    assert "--max-restarts" in kernel.run("%xz_train --help").printed
    assert "machine" in kernel.run("%xz --help").printed
    assert "No such command" in kernel.run("%xz frobnicate", fails=True).printed


def test_a_flood_of_updates_leaves_a_small_cell_and_a_whole_log(kernel):
    cell = kernel.run(r"""%%xz_train --nproc 2 --name flood
import os
data = "".join(f"\r进度 {n}" for n in range(100_000)).encode()
for start in range(0, len(data), 1000):  # cuts characters in two
    os.write(1, data[start : start + 1000])
""")
    assert len(json.dumps(cell.displays)) < 5000
    assert re.findall(r"进度 \d+", cell.shown()) == ["进度 99999"] * 2
    for rank in (0, 1):
        log = (kernel.folder / f"xz-runs/flood/logs/rank-{rank}.log").read_text()
        assert log.splitlines() == [f"进度 {n}" for n in range(100_000)]


def test_a_restart_shows_its_cause_and_the_goodput(kernel):
    cell = kernel.run("""%%xz_train --nproc 2 --max-restarts 1
import os, time, jupyter_xz as xz
first = os.environ["XZ_ATTEMPT"] == "0"
for step in range(1, 6) if first else range(4, 9):
    xz.log(loss=1 / step, step=step)
if first:
    os.kill(os.getpid(), 9) if os.environ["RANK"] == "1" else time.sleep(3600)
""")
    assert "succeeded, step 8, 1 restart" in cell.shown()
    assert "Rank 1 was killed by SIGKILL" in cell.shown()
    assert re.search(r"Goodput \d+%, 2 steps lost: starting", cell.shown())


def test_a_secret_reaches_the_ranks_and_not_the_notebook(kernel):
    code = "%%xz_train --secret API_TOKEN\nimport os\nraise ValueError(os.environ['API_TOKEN'])"
    cell = kernel.run(code, fails=True)
    assert "ValueError: ***" in cell.error["evalue"]
    assert "canary" not in repr(cell)


def test_the_stop_button_works_while_the_cell_runs(kernel):
    cell = kernel.start("""%%xz_train --grace 1h
import signal, time, jupyter_xz as xz
signal.signal(signal.SIGTERM, lambda *_: (time.sleep(1), print("saved"), exit()))
xz.log(loss=0.25)
time.sleep(3600)
""")
    kernel.until(lambda: 'alt="loss 0.25"' in cell.live() and "running" in cell.live())
    kernel.click(cell, "Stop")
    assert "--resume" in kernel.finish(cell).error["evalue"]
    assert "stopped" in cell.shown()
    assert "saved" in cell.shown()


def test_a_second_interrupt_cuts_the_grace_and_no_process_is_left(kernel):
    cell, pids = start_stubborn(kernel, "1h")
    kernel.manager.interrupt_kernel()
    kernel.until(lambda: "stopping" in cell.live())
    assert not any(map(is_gone, pids))
    kernel.manager.interrupt_kernel()
    assert kernel.finish(cell).error["ename"] == "KeyboardInterrupt"
    assert all(map(is_gone, pids))


def test_killing_the_kernel_leaves_no_process(hub, tmp_path):
    kernel = Kernel(tmp_path, hub.env)
    try:
        kernel.run("%load_ext jupyter_xz")
        _, pids = start_stubborn(kernel, "1h")
        process = psutil.Process(kernel.manager.provisioner.pid)
        everything = {child.pid for child in process.children(recursive=True)}
        assert everything > set(pids)
        process.kill()
        wait_for(lambda: all(map(is_gone, everything)))
    finally:
        kernel.close()


def test_plain_ipython(hub, tmp_path):
    (tmp_path / "hello.ipy").write_text("%xz_train --shell 'echo hello $XZ_ATTEMPT'")
    command = [sys.executable, "-m", "IPython", "hello.ipy"]
    result = subprocess.run(command, cwd=tmp_path, env=hub.env, capture_output=True, text=True)
    assert result.stdout == "hello 0\n"
    assert "succeeded" in result.stderr
