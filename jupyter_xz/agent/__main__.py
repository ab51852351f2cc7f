"""`python -m jupyter_xz.agent PLAN_FILE`, or in a pod `--pod PORT`: what a runtime starts."""

import signal
import sys
from pathlib import Path

from pydantic import TypeAdapter

from jupyter_xz.agent.node import Node
from jupyter_xz.specs.lean import skip_unused
from jupyter_xz.specs.nodes import NodePlan


def main() -> None:
    skip_unused()
    pod = None
    if sys.argv[1] == "--pod":
        from jupyter_xz.agent.pod import Pod

        pod = Pod(int(sys.argv[2]))
        plan = pod.await_plan()
    else:
        file = Path(sys.argv[1])
        plan = TypeAdapter(NodePlan).validate_json(file.read_bytes())
        file.unlink()  # it holds secrets
    node: Node
    if plan.machine:
        from jupyter_xz.agent.machine import MachineNode

        node = MachineNode(plan, plan.machine)
    elif plan.task:
        from jupyter_xz.agent.task import TaskNode

        node = TaskNode(plan, plan.task)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: node.leave())
    if pod:
        pod.attach(node)
        node.run(pod.farewell)
    else:
        node.run()


if __name__ == "__main__":
    main()
