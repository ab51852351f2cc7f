"""Starting, watching and stopping machines, and the expiry of their caches."""

import time

from jupyter_xz.hub import copies
from jupyter_xz.hub.lifecycle import Lifecycle
from jupyter_xz.hub.records import Node, Record
from jupyter_xz.specs.address import IDE, VSCODE
from jupyter_xz.specs.errors import Outage, XzError
from jupyter_xz.specs.images import toolbox_folder
from jupyter_xz.specs.machines import MachineSpec
from jupyter_xz.specs.nodes import NodePlan
from jupyter_xz.specs.units import parse_duration

MachineRecord = Record[MachineSpec]


def ide_path(record: MachineRecord) -> str:
    return f"{VSCODE if record.spec.ide == 'vscode' else IDE}{record.id}/"


def cache_expiry(record: MachineRecord) -> float | None:
    stopped_at = record.status.cache_stopped_at
    return None if stopped_at is None else stopped_at + parse_duration(record.spec.cache_keep)


class MachineLifecycle(Lifecycle[MachineSpec]):
    def begin(self, record: MachineRecord) -> None:
        status = record.status
        if not (status.sync.pending and status.cluster.claims):  # which would hold those writes
            try:
                self.tidy(record)
            except Outage:
                if self.hub.compute.group_of(record.spec):
                    raise
        status.cluster.storage = ""  # a machine leaves nothing there between starts
        self.hub.discard(record.folder / "nodes")
        if status.image != record.spec.image:
            self.hub.discard(record.folder / "env")
        status.state, status.image, status.cache_stopped_at = "starting", record.spec.image, None

    def advance(self, record: MachineRecord) -> None:
        status, nodes = record.status, self.hub.nodes_of(record)
        if not status.nodes:
            status.reason = nodes.admit(self.records, record, 1, 1)
            if not status.nodes:
                return None

        def complete(plan: NodePlan, _: Node) -> None:
            plan.machine, plan.ide_path = record.spec, ide_path(record)
            plan.toolbox = str(toolbox_folder(self.hub.home))

        node = status.nodes[0]
        nodes.start(self.records, record, complete)
        if not nodes.observe(record, node):
            if node.last.phase == "ended":
                return self.end(record, "stopped", nodes.last_words(record, node))
            raise XzError(nodes.last_words(record, node))
        self.take_note(record)
        status.reason = node.last.reason
        if nodes.silent(node):
            if status.state == "starting":
                raise XzError("Its agent does not answer")
            status.reason = "Its agent does not answer"
        elif node.last.phase == "running":
            status.state = "running"
        return None

    def take_note(self, record: MachineRecord) -> None:
        status, last = record.status, record.status.nodes[0].last
        # The hub cannot look on a claim, so there it keeps the count that it last trusted.
        if last.phase != "starting" and (last.mounted or not status.cluster.claims):
            status.sync = last.sync
        if last.cache_bytes is not None:
            status.cache_bytes = last.cache_bytes

    def conclude(self, record: MachineRecord) -> bool:
        record.status.cache_stopped_at = time.time()
        return True

    def tidy(self, record: MachineRecord) -> float | None:
        expiry = cache_expiry(record)
        if expiry is None or time.time() < expiry:
            return expiry
        self.hub.discard(record.folder / "cache")
        copies.expire(record.folder, self.hub.discard)
        self.release(record)
        record.status.cache_bytes, record.status.cache_stopped_at = 0, None
        return None
