"""Requests about tasks."""

import re
import secrets
import socket
import tempfile
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, cast

from pydantic import TypeAdapter

from jupyter_xz.hub.cluster.images import base_image
from jupyter_xz.hub.cluster.plans import rendered
from jupyter_xz.hub.journal import Journal, add_event, read_events
from jupyter_xz.hub.machine_lifecycle import MachineRecord
from jupyter_xz.hub.records import ACTIVE, KUBERNETES, Node, write_secrets
from jupyter_xz.hub.task_files import copy_files, output_files, record_baseline
from jupyter_xz.hub.task_lifecycle import TaskRecord
from jupyter_xz.hub.workloads import Workloads, secret_values, spec_of
from jupyter_xz.snapshots.archive import all_files
from jupyter_xz.snapshots.placement import place
from jupyter_xz.snapshots.select import snapshot_files
from jupyter_xz.specs.assets import parse_reference
from jupyter_xz.specs.base import iso
from jupyter_xz.specs.errors import BadInput, Conflict
from jupyter_xz.specs.recovery import goodput
from jupyter_xz.specs.runs import Event, LogLine, Metrics
from jupyter_xz.specs.tasks import (
    Instance,
    LogPage,
    MetricsPage,
    Task,
    TaskRequest,
    TaskSpec,
    TaskState,
    node_range,
)


class Tasks(Workloads[TaskSpec]):
    def create(self, request: TaskRequest, *, root: Path, dry_run: bool = False) -> Task:
        """`root` is what a `folder` is relative to when no machine is named."""
        spec = spec_of(request, TaskSpec)
        spec.name = spec.name or _made_up_name(spec)
        machine = self.hub.machines.records.get(spec.machine) if spec.machine else None
        self.records.draft(spec.name, spec, "run", "queued")  # refuse a taken name before any work
        code: dict[str, Path] = {}
        if request.folder is not None and machine and self.hub.compute.group_of(machine.spec):
            spec, request.snapshot = self._code_in_pod(spec, request.folder, machine)
        elif request.folder is not None:
            spec, code = self._code(spec, request.folder, machine, root)
        if machine:
            spec = _inherit(spec, machine)
            if spec.image is None:
                spec.image = machine.spec.image if dry_run else self._image_of(machine, spec)
        spec = self._pin(spec, node_range(spec.nodes)[0])
        values = secret_values(spec, request.secret_values, machine.secrets() if machine else {})
        earlier = self._earlier_output(request, dry_run)
        record = self.records.draft(str(spec.name), spec, "run", "queued")
        if dry_run:
            return replace(self._view(record), manifests=rendered(self.hub, record))
        if machine:
            record.status.notices = self._flush(machine)
        cluster_only = spec.placement or spec.on or spec.network or spec.pod_template
        if cluster_only and not self.hub.compute.group_of(spec):
            record.status.notices.append(
                "--placement, --on, --network and --pod-template do nothing on this computer."
            )
        with tempfile.TemporaryDirectory(dir=self.hub.temporary) as temporary:
            folder = Path(temporary, "task")
            for key, files, where in (
                (request.snapshot, code, folder / "cache" / spec.workdir),
                (request.resume_snapshot, earlier, folder / "output"),
            ):
                self.hub.snapshots.claim(key, where) if key else copy_files(files, where)
            record_baseline(folder, spec)
            write_secrets(folder, values)
            add_event(folder, "queued", f"Submitted to queue {spec.queue}")
            with self.hub.db.transaction():
                self.records.insert(record)
                folder.rename(record.folder)
        self.hub.loop.wake()
        return self._view(record)

    def start(self, name: str) -> Task:
        spec = (record := self.records.get(name)).spec
        self._pin(replace(spec), node_range(spec.nodes)[0])  # what it needs may be gone by now
        if not self.hub.compute.group_of(spec):  # and its queue may be another of the same name
            self.hub.pods.files.fetch(record)
        return self._view(self._wish_start(name))

    def stop(self, name: str) -> Task:
        return self._view(self._wish_stop(name))

    def show(self, name: str) -> Task:
        return self._view(self.records.get(name))

    def every(self, *, active: bool | None) -> list[Task]:
        """Newest first."""
        return [self._view(record) for record in reversed(self.records.every(active=active))]

    def logs(self, name: str, cursor: str, tail: int | None, **only: int | None) -> LogPage:
        def wanted(line: dict[str, Any]) -> bool:
            return all(value is None or line[key] == value for key, value in only.items())

        journal = Journal(self.records.get(name).folder, "logs")
        if tail is not None and not cursor:
            (lines, cursor), more = journal.tail(tail, wanted), False
        else:
            lines, cursor, more = journal.page(cursor, wanted)
        return LogPage(lines=[LogLine(**line) for line in lines], cursor=cursor, more=more)

    def metrics(self, name: str, cursor: str) -> MetricsPage:
        points, cursor, more = Journal(self.records.get(name).folder, "metrics").page(cursor, bool)
        return MetricsPage(points=[Metrics(**point) for point in points], cursor=cursor, more=more)

    def events(self, name: str) -> list[Event]:
        return read_events(self.records.get(name).folder)

    def output(self, name: str) -> dict[str, Path]:
        record = self.records.get(name)
        self.hub.pods.files.fetch(record)
        return output_files(record)

    def _image_of(self, machine: MachineRecord, spec: TaskSpec) -> str:
        """One that has the machine's packages, and runs where the task goes."""
        images, group = self.hub.images, self.hub.compute.group_of(spec)
        if group and images.find(machine.spec.image).on_host:
            self._pin(replace(spec), node_range(spec.nodes)[0])  # before the long save
            return images.saves.for_a_cluster(machine.name, base_image(group))
        return images.for_hand_off(machine.name)

    def _code_in_pod(
        self, spec: TaskSpec, folder: str, machine: MachineRecord
    ) -> tuple[TaskSpec, str]:
        """The spec as it fits the snapshot, and that snapshot's key."""
        agent, order = (
            self.hub.machines.agent(machine.name),
            {"spec": asdict(spec), "folder": folder},
        )
        with tempfile.NamedTemporaryFile(dir=self.hub.temporary) as file:
            file.writelines(agent.stream("code", order))
            file.seek(0)
            placed = TypeAdapter(TaskSpec).validate_json(file.readline())
            return placed, self.hub.snapshots.add_stream(file)

    def _code(
        self, spec: TaskSpec, folder: str, machine: MachineRecord | None, root: Path
    ) -> tuple[TaskSpec, dict[str, Path]]:
        machines = self.hub.machines
        source = machines.host_path(machine, folder) if machine else (root / folder).resolve()
        if not source.is_dir():
            raise BadInput(f"There is no folder {folder!r}.", field="folder")
        target = spec.program.target
        if machine and spec.program.kind == "script" and target.startswith("/"):
            script = machines.host_path(machine, target)
            spec.program = replace(spec.program, target=str(script))
        spec, carried = place(spec, source, machine.folder / "cache" if machine else None)
        if target.startswith("/") and spec.program.target.startswith("/"):
            spec.program = replace(spec.program, target=target)  # the task sees it there too
        return spec, snapshot_files(source, carried)

    def _flush(self, machine: MachineRecord) -> list[str]:
        """The task reads the machine's mounts from their sources. Gives warnings of what lags."""
        sync = asdict(machine.status.sync)
        if machine.status.state == "running":
            sync = self.hub.machines.agent(machine.name).call("POST", "sync", json={})
        if sync["pending"] and sync["errors"]:
            raise Conflict(
                f"The task would miss {sync['pending']} change(s) in the mounts of "
                f"{machine.name!r} that have not reached their storage. {sync['errors'][0]}"
            )
        return [
            f"{path} is still open for writing in {machine.name}, so the task lacks its changes."
            for path in sync["pending_files"][:5]
        ]

    def _earlier_output(self, request: TaskRequest, dry_run: bool) -> dict[str, Path]:
        if request.resume is None or request.resume_snapshot:
            return {}
        earlier = self.records.get(request.resume)
        if earlier.active:
            raise Conflict(f"The task {earlier.name!r} has not ended. Stop it to resume from it.")
        if not dry_run:
            self.hub.pods.files.fetch(earlier)
        return all_files(earlier.folder / "output")

    def _view(self, record: TaskRecord) -> Task:
        status, gang, state = record.status, record.status.gang, _state(record)
        finished_at = None if record.active else status.finished_at
        outcome = gang.outcome if state == "failed" else None
        steps = [progress for progress in gang.history if progress.step is not None]
        nodes = status.nodes if record.active else status.last_nodes
        reported = [warning for node in status.nodes for warning in node.last.warnings]
        if state in ACTIVE and (shortage := self.hub.compute.shortage(record)):
            reported.append(shortage)
        return Task(
            name=record.name,
            state=state,
            reason=status.reason if state in (status.state, "scheduling") else "",
            attempt=max(gang.attempt, 0),
            exit_code=0 if state == "succeeded" else outcome.exit_code if outcome else None,
            error=outcome.detail if outcome else "",
            step=steps[-1].step if steps else None,
            total_steps=steps[-1].total if steps else None,
            created_at=iso(record.created_at),
            finished_at=None if finished_at is None else iso(finished_at),
            spec=record.spec,
            model=status.model,
            instances=[
                self._instance(record, node, rank, state)
                for rank, node in enumerate(sorted(nodes, key=lambda node: node.slot))
            ],
            goodput=goodput(
                gang.history,
                created_at=status.asked_at,
                admitted_at=status.admitted_at,
                now=(finished_at and gang.history and gang.history[-1].ended_at)
                or finished_at
                or time.time(),
            ),
            mounts=self.hub.library.mounts(record.spec, "task"),
            sync=status.sync,
            warnings=list(dict.fromkeys(status.notices + reported)),
        )

    def _instance(self, record: TaskRecord, node: Node, rank: int, state: TaskState) -> Instance:
        gang = record.status.gang
        working = state == "running" and node.id in gang.ranks
        gpus = self.hub.task_lifecycle.unreserved_gpus(record, node)
        endpoints = {str(port): f"{node.ip}:{port}" for port in record.spec.ports if node.ip}
        if in_pod := node.runtime == KUBERNETES:
            asked = self.hub.compute.resources(record.spec).accelerators if record.active else {}
            gpus = [f"{name}={count}" for name, count in asked.items() if count]
            opened = record.status.cluster.ports.get(node.slot, {}) if node.host_ip else {}
            endpoints = {str(port): f"{node.host_ip}:{outer}" for port, outer in opened.items()}
        return Instance(
            rank=rank,
            state="starting" if state in ("running", "scheduling") and not working else state,
            node=node.host if in_pod else socket.gethostname(),
            ip=node.ip,
            accelerators=(gpus or []) if node.gpus is None else node.gpus,
            ports=[gang.master_port] * (working and node.id == gang.ranks[0]) + record.spec.ports,
            endpoints=endpoints if record.active else {},
            pod=node.pod or None,
            pid=node.last.pid if record.active and node.runtime == "process" else None,
        )


def _state(record: TaskRecord) -> TaskState:
    """The state, counting a wish that the loop has yet to act on."""
    state = record.status.state
    if state in ACTIVE and record.wish != "run":
        return "stopping"
    if record.status.cluster.requeue:
        return "scheduling"
    if record.wants_start and state not in ("scheduling", "running"):
        return "queued"
    return cast(TaskState, state)


def _made_up_name(spec: TaskSpec) -> str:
    stem = {"script": Path(spec.program.target).stem, "module": spec.program.target}
    words = re.findall(r"[^\W_]+", stem.get(spec.program.kind, "")[:60]) or ["train"]
    return "-".join([*words, secrets.token_hex(3)])


def _inherit(spec: TaskSpec, machine: MachineRecord) -> TaskSpec:
    """The machine's configuration, wherever the task's does not override it."""

    def mounts(theirs: list[str], ours: list[str]) -> list[str]:
        named = {parse_reference(reference).name for reference in ours}
        return [ref for ref in theirs if parse_reference(ref).name not in named] + ours

    base = machine.spec
    return replace(
        spec,
        queue=spec.queue or base.queue,
        flavor=spec.flavor or base.flavor,
        pod_template=spec.pod_template or base.pod_template,
        env=base.env | spec.env,
        secrets=[name for name in base.secrets if name not in spec.env] + spec.secrets,
        datasets=mounts(base.datasets, spec.datasets),
        models=mounts(base.models, spec.models),
        code=mounts(base.code, spec.code),
        storages=mounts(base.storages, spec.storages),
    )
