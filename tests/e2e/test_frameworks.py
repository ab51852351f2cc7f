"""Two nodes under each framework's real launcher."""

import json
import shutil
from importlib.util import find_spec

import pytest

from tests.support import require
from tests.support.work import (
    ALL_REDUCE,
    agent_pid,
    await_lines,
    await_state,
    kill_node,
    lines,
    write,
)

SAVES = """
    import os, signal, sys, time
    rank = os.environ["RANK"]
    def save(*_):
        time.sleep(2 * int(rank))  # longer than a launcher would wait
        open(f"/work/output/saved-{rank}", "w").close()
        sys.exit(0)
    signal.signal(signal.SIGTERM, save)
    print("up", flush=True)
    time.sleep(600)
"""


def train(hub, folder, name, *words):
    hub.xz("train", "--name", name, "--env=OMP_NUM_THREADS=1", *words, cwd=folder)


def succeeded(hub, name):
    task = hub.ended(name)
    assert task["state"] == "succeeded", (task["reason"], lines(hub, name)[-40:])
    return lines(hub, name)


@pytest.fixture
def mpi():
    require(shutil.which("mpirun"), "MPI", "Run scripts/tools/tasks.sh.")


def test_open_mpi_reduces_over_two_nodes(hub, tmp_path, mpi):
    script = """
        import os, sys, jupyter_xz as xz
        from mpi4py import MPI
        total = MPI.COMM_WORLD.allreduce(MPI.COMM_WORLD.rank + 1)
        os.write(1, f"{total} {os.environ['PET_NODE_RANK']} {sys.argv[1:]}\\n".encode())
        xz.log(rank=MPI.COMM_WORLD.rank)
    """
    write(tmp_path, {"sum.py": script})
    train(hub, tmp_path, "mpi", "--framework=MPI", "--nodes=2", "--nproc=2", "sum.py", "a $b")
    assert sorted(succeeded(hub, "mpi")) == [f"10 {node} ['a $b']" for node in "0011"]
    points = hub.json("task", "metrics", "mpi")
    assert sorted((p["rank"], p["values"]["rank"]) for p in points) == [(n, n) for n in range(4)]


def test_a_stop_gives_ranks_under_mpirun_their_grace(hub, tmp_path, mpi):
    write(tmp_path, {"saves.py": SAVES})
    train(
        hub, tmp_path, "grace", "--framework=mpi", "--nodes=2", "--shell", "mpirun python saves.py"
    )
    await_lines(hub, "grace", "up", 2)
    assert hub.json("task", "stop", "grace")["state"] == "stopped"
    hub.xz("task", "output", "grace", tmp_path / "out")
    assert {path.name for path in tmp_path.glob("out/saved-*")} == {"saved-0", "saved-1"}


@pytest.mark.slow
def test_deepspeed_trains_over_two_nodes(hub, tmp_path):
    script = """
        import os, sys, deepspeed, torch
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # minutes of compiling
        torch.manual_seed(int(os.environ["RANK"]))
        model = torch.nn.Linear(4, 1)
        engine, *_ = deepspeed.initialize(
            model=model,
            optimizer=torch.optim.SGD(model.parameters(), lr=0.1),
            config={"train_batch_size": 4},
        )
        before = model.weight.sum().item()
        engine.backward(engine(torch.randn(2, 4)).square().mean())
        engine.step()
        print("trained", before != model.weight.sum().item(), model.weight.tolist(), sys.argv[2:])
    """
    write(tmp_path, {"ds.py": script})
    line = "deepspeed --hostfile=/opt/kube/hostfile --master_port $MASTER_PORT ds.py"
    train(hub, tmp_path, "ds", "--framework=deepspeed", "--nodes=2", "--shell", line)
    succeeded(hub, "ds")
    said = [line for line in hub.json("task", "logs", "ds") if line["text"].startswith("trained")]
    assert sorted((line["node"], line["rank"]) for line in said) == [(0, 0), (1, 1)]
    assert said[0]["text"] == said[1]["text"] and "True" in said[0]["text"]


@pytest.mark.slow
def test_deepspeed_gets_arguments_as_typed_and_a_stop_ends_no_one_else(hub, tmp_path):
    write(tmp_path, {"saves.py": SAVES.replace('"up"', '"up", sys.argv[2:]')})
    # DeepSpeed's own way to stop is `pkill -f` on every node.
    write(tmp_path, {"bin/pkill": "#!/bin/sh\ntouch /work/output/saved-by-pkill\n"})
    (tmp_path / "bin/pkill").chmod(0o755)
    words = ["two words", "$HOME", "it's", "50%n;"]
    path = f"--env=PATH={tmp_path}/bin:{hub.env['PATH']}"
    train(hub, tmp_path, "typed", "--framework=deepspeed", "--nodes=2", path, "saves.py", *words)
    await_lines(hub, "typed", f"up {words}", 2)
    hub.xz("task", "stop", "typed")
    hub.xz("task", "output", "typed", tmp_path / "out")
    assert {path.name for path in tmp_path.glob("out/saved-*")} == {"saved-0", "saved-1"}


def test_the_hosts_follow_an_elastic_task_through_growth_and_a_lost_node(hub, tmp_path):
    hub.xz("queue", "add", "three", "--limit=3")
    train(hub, tmp_path, "other", "--queue=three", "--shell", "sleep 600")
    line = "echo $(/etc/mpi/discover_hosts.sh) = $(cat /etc/mpi/hostfile); sleep 600"
    options = "--framework=mpi", "--queue=three", "--nodes=2:3", "--nproc=4"
    train(hub, tmp_path, "elastic", *options, "--shell", line)

    def check(attempt, count):
        await_lines(hub, "elastic", "=", attempt=attempt)
        ips = [instance["ip"] for instance in hub.task("elastic")["instances"]]
        # Horovod reads HOST:SLOTS, one to a line.
        told = [*(f"{ip}:4" for ip in ips), "=", *(f"{ip} slots=4" for ip in ips)]
        assert (len(ips), lines(hub, "elastic", attempt=attempt)) == (count, [" ".join(told)])

    check(0, 2)
    hub.xz("task", "stop", "other")
    check(1, 3)
    await_state(hub, "task", "elastic", "running")
    kill_node(agent_pid(hub, "elastic", 2))
    await_lines(hub, "elastic", "=", attempt=2)
    hub.xz("task", "stop", "elastic")


def test_a_launcher_reaches_no_node_of_another_task(hub, tmp_path):
    train(
        hub,
        tmp_path,
        "theirs",
        "--framework=mpi",
        "--submit",
        "--shell",
        "echo $XZ_PEERS; sleep 600",
    )
    await_lines(hub, "theirs", ":")
    [peer] = lines(hub, "theirs")
    ssh = f"ssh {peer.partition(':')[0]} touch {tmp_path}/entered; echo $?"
    train(
        hub,
        tmp_path,
        "ours",
        "--framework=mpi",
        "--submit",
        "--shell",
        f"{ssh}; XZ_PEERS={peer} {ssh}",
    )
    said = succeeded(hub, "ours")
    assert "is not a node of this task" in said[0] and said[1::2] == ["255", "255"]
    assert not (tmp_path / "entered").exists()
    hub.xz("task", "stop", "theirs")


@pytest.mark.parametrize(("options", "world"), [((), "2"), (("--nproc=3",), "6")])
def test_megatron_has_a_master_and_workers(hub, tmp_path, options, world):
    line = "echo $RANK $NODE_RANK $NNODES $WORLD_SIZE $GPUS_PER_NODE $MASTER_ADDR"
    name, each = f"megatron-{world}", int(world) // 2
    train(hub, tmp_path, name, "--framework=megatron", "--nodes=2", *options, "--shell", line)
    said, master = sorted(succeeded(hub, name)), hub.task(name)["instances"][0]["ip"]
    assert said == [f"{node} {node} 2 {world} {each} {master}" for node in (0, 1)]


@pytest.mark.slow
def test_a_plain_ddp_script_runs_under_mpirun_in_place(hub, tmp_path, mpi):
    write(
        tmp_path,
        {
            "sum.py": ALL_REDUCE.replace(
                '"gloo"',
                '"gloo", f"file://{os.getcwd()}/meet?rank={os.environ[\'RANK\']}&world_size=2"',
            )
        },
    )
    printed = hub.xz("train", "--framework=mpi", "--nproc=2", "sum.py", cwd=tmp_path).stdout
    assert printed.count("of 2 sums 3") == 2


def test_tensorflow_scripts_get_their_config_and_their_errors_are_named(hub, tmp_path):
    write(tmp_path, {"tf.py": "import os\nprint(os.environ['TF_CONFIG'])"})
    train(hub, tmp_path, "config", "--framework=tensorflow", "--nodes=2", "tf.py")
    first, second = map(json.loads, sorted(succeeded(hub, "config")))
    assert first["cluster"] == second["cluster"] and len(set(first["cluster"]["worker"])) == 2
    assert [one["task"] for one in (first, second)] == [
        {"type": "worker", "index": n} for n in (0, 1)
    ]
    train(hub, tmp_path, "alone", "--framework=tensorflow", "--submit", "tf.py")
    assert "Rank 0 raised KeyError: 'TF_CONFIG' (tf.py, line 2)" in hub.ended("alone")["reason"]


@pytest.mark.slow
def test_tensorflow_mirrors_over_two_nodes(hub, tmp_path):
    require(find_spec("tensorflow"), "TensorFlow", "Run `make test-slow`.")
    script = """
        import tensorflow as tf
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        with strategy.scope():
            weight = tf.Variable(0.0, aggregation=tf.VariableAggregation.SUM)

        @tf.function
        def step():
            replica = tf.distribute.get_replica_context().replica_id_in_sync_group
            weight.assign_add(tf.cast(replica + 1, tf.float32))

        for _ in range(5):
            strategy.run(step)
        print("weight", weight.numpy(), "on", strategy.num_replicas_in_sync)
    """
    write(tmp_path, {"mirror.py": script})
    train(hub, tmp_path, "mirror", "--framework=tensorflow", "--nodes=2", "mirror.py")
    assert succeeded(hub, "mirror").count("weight 15.0 on 2") == 2
