"""Tasks on the test cluster, with Kubernetes' default timings, beside plain Jobs.

start  from submitting to the first step, beside an Indexed Job that runs torchrun
power  from a power cut to the first new step, beside the wait for a plain Job's replacement pod
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

from tests.support import wait_for
from tests.support.cluster import BASE_IMAGE, ROOT, hosts, kubectl, new_cluster, power_cut
from tests.support.work import lines, machine

PACED = Path(__file__).with_name("resume_scripts") / "paced.py"
FIRST_STEP = """
import time
import torch, torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
optimizer = torch.optim.AdamW(model.parameters())
model(torch.randn(8, 64)).sum().backward()
optimizer.step()
print("stepped", time.time(), flush=True)
dist.destroy_process_group()
"""
IMAGE = "bench-environment"


def _verdict(met: bool) -> str:
    return "met" if met else "missed"


def _stepped(printed: list[str]) -> float:
    return max(float(line.split()[1]) for line in printed if line.startswith("stepped"))


def _job(name: str, container: dict[str, Any], job: dict[str, Any], pod: dict[str, Any]) -> str:
    spec = {"restartPolicy": "Never", "containers": [{"name": "main"} | container]} | pod
    body = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}}
    return json.dumps(body | {"spec": job | {"template": {"spec": spec}}})


class Bench:
    def __init__(self, cluster: Any, rounds: int) -> None:
        """Every node pulls the image and the toolbox first, so that neither side waits for one."""
        self.cluster, self.hub, self.rounds = cluster, cluster.hub, rounds
        self.folder = self.hub.folder / "code"
        self.folder.mkdir()
        (self.folder / "first.py").write_text(FIRST_STEP)
        shutil.copy(PACED, self.folder)
        cluster.add_queue("cluster")
        with machine(self.hub, "bench"):
            everywhere = "--nodes", len(hosts()), "--placement=spread", "--machine=bench"
            self.train("pull", *everywhere, "first.py")
        assert self.hub.ended("pull", 900)["state"] == "succeeded"
        self.version = json.loads(kubectl("version", "-o=json"))["serverVersion"]["gitVersion"]

    def train(self, name: str, *words: object) -> Any:
        options = "--queue=cluster", "--env=OMP_NUM_THREADS=1", "--name", name
        return self.hub.json("train", *options, *words, cwd=self.folder)

    def start(self) -> None:
        words = "--nodes=2", f"--image={IMAGE}", "first.py"
        job = self.train("dry", "--dry-run", *words)["manifests"][-1]
        image = job["spec"]["template"]["spec"]["containers"][0]["image"]
        ours, peer = [], []
        for number in range(self.rounds):
            began, name = time.time(), f"round-{number}"
            self.train(name, *words)
            assert self.hub.ended(name)["state"] == "succeeded"
            ours.append(_stepped(lines(self.hub, name)) - began)
            peer.append(self._bare(name, image))
        ratio = median(ours) / median(peer)
        print(
            f"Submit to first step on 2 nodes, median of {self.rounds}: {median(ours):.1f} s; "
            f"a bare Indexed Job (Kubernetes {self.version}) {median(peer):.1f} s; "
            f"{ratio:.2f}x the time; target 1.5x or less: {_verdict(ratio <= 1.5)}"
        )

    def _bare(self, name: str, image: str) -> float:
        run = "python -m torch.distributed.run --nnodes=2 --node-rank=$JOB_COMPLETION_INDEX"
        command = (
            f'echo "$0" > /tmp/first.py; exec {run} --master-addr={name}-0.{name} /tmp/first.py'
        )
        container = {"image": image, "command": ["sh", "-c", command, FIRST_STEP]}
        container["env"] = [{"name": "OMP_NUM_THREADS", "value": "1"}]  # type: ignore[list-item]
        indexed = {"completionMode": "Indexed", "completions": 2, "parallelism": 2}
        names = {
            "clusterIP": "None",
            "publishNotReadyAddresses": True,
            "selector": {"job-name": name},
        }
        service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": names}
        both = json.dumps(service) + _job(name, container, indexed, {"subdomain": name})
        began = time.time()
        self.cluster.kubectl("create", "-f-", input=both)
        self.cluster.kubectl("wait", f"job/{name}", "--for=condition=complete", "--timeout=300s")
        return _stepped(self.cluster.kubectl("logs", f"-l=job-name={name}").splitlines()) - began

    def power(self) -> None:
        options = {"width": 512, "depth": 4, "pause": 0.05, "every": 500, "by_hand": False}
        program = PACED.name, "recover", json.dumps(options | {"trace": "/dev/stdout"})
        self.train("cut", "--nodes=2", "--placement=spread", f"--image={IMAGE}", *program)

        def steps(attempt: int) -> list[dict[str, Any]]:
            printed = lines(self.hub, "cut", attempt=attempt)
            return [json.loads(line) for line in printed if line.startswith('{"kind"')]

        wait_for(lambda: len(steps(0)) > 40, every=1)
        host = self.cluster.hosts_of("cut")[0]
        there = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [host]}]}
        preferred = [{"weight": 100, "preference": there}]
        affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
        sleeper = {"image": BASE_IMAGE, "command": ["sleep", "3600"]}
        self.cluster.kubectl(
            "create", "-f-", input=_job("plain", sleeper, {}, {"affinity": affinity})
        )

        def running() -> list[str]:
            only = "-l=job-name=plain", "--field-selector=status.phase=Running"
            shown = "-o=jsonpath={.items[*].spec.nodeName}"
            return list(self.cluster.kubectl("get", "pods", *only, shown).split())

        assert wait_for(running) == [host]
        began = time.time()
        with power_cut(host):
            wait_for(lambda: len(steps(1)) > 4, every=2)
            reached = max(entry["step"] for entry in steps(0))
            ours = next(entry["time"] for entry in steps(1) if entry["step"] > reached) - began
            self.hub.xz("task", "stop", "cut")
            print(f"(ours took {ours:.1f} s; waiting for the plain Job)", flush=True)
            wait_for(lambda: set(running()) - {host}, 900, every=2)
            peer = time.time() - began
        print(
            f"Power cut of node 0's host to first new step: {ours:.1f} s; a plain Job (Kubernetes "
            f"{self.version}) has its replacement pod after {peer:.0f} s; "
            f"{peer / ours:.1f}x sooner; target 10x or more: {_verdict(peer >= 10 * ours)}"
        )


def main() -> None:
    parts = ["start", "power"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="by default, both")
    parser.add_argument("--quick", action="store_true", help="one round, in place of five")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    if not {"TEST_KUBECONFIG", "TESTCLUSTER_TOOLS"} & set(os.environ):
        os.execv(run := ROOT / "tests/cluster/run", [run, *sys.orig_argv])
    with tempfile.TemporaryDirectory() as folder, new_cluster(Path(folder)) as cluster:
        bench = Bench(cluster, 1 if arguments.quick else 5)
        for part in arguments.parts or parts:
            getattr(bench, part)()
            sys.stdout.flush()


if __name__ == "__main__":
    main()
