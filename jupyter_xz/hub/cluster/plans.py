"""What a pod mounts, and what its agent is told."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jupyter_xz.hub import layout
from jupyter_xz.hub.cluster.files import CARRIED, carried
from jupyter_xz.hub.cluster.toolbox import kind_for
from jupyter_xz.hub.records import Node, Record
from jupyter_xz.runtimes.base import WORK
from jupyter_xz.runtimes.kubernetes import manifests
from jupyter_xz.runtimes.kubernetes.api import Json
from jupyter_xz.runtimes.kubernetes.manifests import Order
from jupyter_xz.specs.errors import BadInput
from jupyter_xz.specs.groups import GroupSpec
from jupyter_xz.specs.images import ImagePlan
from jupyter_xz.specs.mounts import SHARE, Mount, MountPlan
from jupyter_xz.specs.nodes import POD_CACHE, POD_COPIES, POD_STATE, Bind, NodePlan, PodPlan
from jupyter_xz.specs.storages import CLAIM, Keys, Location
from jupyter_xz.specs.tasks import node_range
from jupyter_xz.specs.units import parse_size
from jupyter_xz.specs.work import HOST_IMAGE, Kind, WorkSpec
from jupyter_xz.storage.cache import view_folder
from jupyter_xz.storage.connection import connect
from jupyter_xz.storage.staging import Staging

if TYPE_CHECKING:
    from jupyter_xz.hub.core import Hub


def check(hub: "Hub", spec: WorkSpec, kind: Kind, group: GroupSpec) -> None:
    """Refuse what cannot run in the group, and fill in its image."""
    for key, example in (("storage", "BUCKET_STORAGE"), ("registry", "HOST/PATH")):
        if getattr(group, key) is None:
            raise BadInput(
                f"The group {group.name!r} has no {key}. Give it one with "
                f"`jupyter xz group edit {group.name} --{key} {example}`.",
                field="queue",
            )
    if spec.image == HOST_IMAGE:
        spec.image = hub.base_image_of(group)
    if hub.images.find(spec.image).on_host:
        raise BadInput(
            f"The image {spec.image} holds only a `host` machine's packages, and no system to run "
            "them on. Save it again with --base.",
            field="image",
        )
    for plan in hub.library.plan(spec, kind, Path())[1]:
        mount = plan.mount
        if plan.method == "lazy":
            raise BadInput(f"A pod cannot mount {mount.name} with :lazy, which needs FUSE.")
        if not (plan.source.is_bucket or plan.source.is_claim):
            bucket = hub.storage_of(group)
            remedy = f"`jupyter xz {mount.kind} clone {mount.name} NEW --storage {bucket}`"
            raise BadInput(
                f"The {mount.kind} {mount.name!r} is on the hub's computer, out of pods' reach. "
                + (
                    "Use a pvc:// storage."
                    if mount.kind == "storage"
                    else f"Copy it with {remedy}."
                )
            )


def mounts_of(
    hub: "Hub", record: Record[Any], group: GroupSpec
) -> tuple[list[Bind], list[MountPlan]]:
    storages, library, plans = hub.root.library.storages, hub.of(record).library, []
    for plan in library.plan(record.spec, record.kind, Path(), start=record.start_id)[1]:
        folder = POD_CACHE if plan.mount.cached else f"{POD_COPIES}/{Path(plan.folder).name}"
        plans.append(replace(plan, folder=folder, writers_lock=None))
    binds = [Bind(source=f"{POD_STATE}/mount", target=f"{WORK}/mount")]
    data = (
        f"{CLAIM}{group.cache_claim}/{record.owner}" if group.cache_claim else f"{POD_STATE}/data"
    )
    if any(plan.mount.cached for plan in plans):
        binds.append(Bind(source=data, target=POD_CACHE))
    storage_id = storages.id_of(group.storage)
    if group.share_claim:
        binds.append(Bind(source=f"{CLAIM}{group.share_claim}/{record.owner}", target=SHARE))
    else:
        mount = Mount(kind="share", name="share", version=None, path=SHARE, read_only=False)
        source = storages.location(storage_id).below(f"xz/share/{record.owner}")
        folder = f"{POD_COPIES}/share-{storage_id}"
        plans.append(MountPlan(mount=mount, source=source, method="copy", folder=folder))
    if record.kind == "task":
        exchange = hub.pods.files.exchange(record, record.status.cluster.storage or storage_id)
        plans += [carried(exchange, name, f"{POD_COPIES}/{name}") for name in CARRIED]
        output = str(Staging(Path(POD_COPIES, "output")).files)
        binds += layout.binds(record.spec, output, f"{POD_STATE}/{record.id}")
    else:
        cache = f"{CLAIM}{manifests.claim_name(record.id, 'cache')}/cache"
        binds.append(Bind(source=cache, target=f"{WORK}/cache"))
    for plan in plans:
        where = plan.source.url if plan.source.is_claim else str(Staging(Path(plan.folder)).files)
        if plan.mount.cached:
            where = str(view_folder(plan)).replace(POD_CACHE, data, 1)
        for target in filter(None, (plan.mount.path, plan.mount.also_at)):
            binds.append(Bind(source=where, target=target, read_only=plan.mount.read_only))
    return binds, plans


def order(hub: "Hub", record: Record[Any], group: GroupSpec) -> Order:
    on = record.status.cluster
    return Order(
        id=record.id,
        name=record.name,
        start=on.start or 0,
        spec=record.spec,
        group=group,
        queue=hub.compute.queue_spec(record.spec.queue),
        resources=hub.compute.resources(record.spec),
        image=on.image
        or hub.pods.images.address(group, hub.of(record).images.find(record.spec.image)),
        toolbox=on.toolbox or hub.pods.images.toolbox_address(group, kind_for(record.spec)),
        binds=mounts_of(hub, record, group)[0],
    )


def rendered(hub: "Hub", record: Record[Any]) -> list[Json]:
    """What starting it would create, for a dry run. Nothing for work on this computer."""
    if (group := hub.compute.group_of(record.spec)) is None:
        return []
    if not hub.user.admin:
        group = replace(group, pod_template={})
    made, nodes = order(hub, record, group), node_range(getattr(record.spec, "nodes", "1"))[0]
    return [
        manifests.secret(made, "made when it starts"),
        *manifests.claims(made),
        *manifests.policies(made),
        *manifests.services(made, nodes),
        manifests.workload(made, nodes),
    ]


def node_plan(hub: "Hub", record: Record[Any], node: Node, group: GroupSpec) -> NodePlan:
    binds, mounts = mounts_of(hub, record, group)
    files: dict[str, str] = {}

    def portable(location: Location) -> Location:
        """A pod has neither the hub's files nor its user's AWS profiles."""
        if location.profile:
            keys = connect(location).keys()
            given = Keys(
                access_key_id=keys["access_key_id"],
                secret_access_key=keys["secret_access_key"],
                session_token=keys.get("token"),
            )
            location = replace(location, keys=given, profile=None)
        if location.ca_file:
            path = f"{POD_STATE}/{Path(location.ca_file).name}"
            files[path] = Path(location.ca_file).read_text()
            location = replace(location, ca_file=path)
        return location

    return NodePlan(
        id=node.id,
        name=record.name,
        token=node.token,
        folder=f"{POD_STATE}/{record.node_folder(node).name}",
        sockets=f"{POD_STATE}/sockets",
        state=f"{POD_STATE}/{record.id}",
        work=WORK,
        image=ImagePlan(name=str(record.spec.image), runtime="container"),
        binds=binds,
        mounts=[replace(plan, source=portable(plan.source)) for plan in mounts],
        resources=hub.compute.resources(record.spec),
        gpus=None,
        env=record.spec.env,
        secrets=record.secrets(),
        slot=node.slot,
        cache_limit=parse_size(group.data_cache_size),
        pod=PodPlan(exchange=portable(hub.pods.files.exchange(record)), files=files),
    )
