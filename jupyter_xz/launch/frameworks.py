"""What each `--framework` runs on a node, and the variables and files that it expects there."""

import json
import os
import shlex
import uuid
from pathlib import Path

from jupyter_xz.specs.runs import LED, Program, RunSpec

REMOTE = Path(__file__).parents[1] / "worker" / "remote"
_ACCELERATORS = (
    "nvidia[0-9]*",
    "dxg",
    "kfd",
    "dri/render*",
    "accel*",
    "davinci*",
    "neuron*",
    "vfio/[0-9]*",
)


def uses_torchrun(spec: RunSpec) -> bool:
    return spec.program.kind != "shell" and spec.framework in ("pytorch", "megatron")


def _is_led(spec: RunSpec) -> bool:
    return spec.framework in LED and bool(spec.places)


def program(spec: RunSpec) -> Program:
    """The user's program under its framework's launcher."""
    if uses_torchrun(spec):
        return spec.program
    line = spec.program.target if spec.program.kind == "shell" else _line(spec)
    if _is_led(spec):
        door = [spec.python, "-IS", str(REMOTE / "door.py"), spec.door]
        line = f"exec {shlex.join(door + [line] * (spec.node_rank == 0))}"
    return Program(kind="shell", target=line)


def _line(spec: RunSpec) -> str:
    is_module, words = spec.program.kind == "module", [spec.program.target, *spec.program.args]
    python = [spec.python, "-u", "-m" if is_module else "--", *words]
    if spec.framework == "tensorflow":  # with a rank, its errors and output are told apart
        return f"RANK={spec.node_rank} LOCAL_RANK=0 exec {shlex.join(python)}"
    if spec.framework == "mpi":
        count = ["-np", str(spec.nproc * spec.nnodes), *["--oversubscribe"] * (not spec.places)]
        return f"exec {shlex.join(['mpirun', *count, *python])}"
    options = [f"--num_gpus={spec.nproc}"]
    if spec.places:
        options = [f"--hostfile={spec.hosts_folder}/hostfile", f"--master_port={spec.master_port}"]
    if spec.nnodes > 1:  # DeepSpeed then joins the words for a shell, and quotes only some
        words = [words[0], *map(_for_deepspeed, words[1:])]
    return f"exec {shlex.join(['deepspeed', *options, *['--module'] * is_module, *words])}"


def _for_deepspeed(word: str) -> str:
    """With no space in it, which would have DeepSpeed add quotes of its own."""
    return shlex.quote(word).replace(" ", "'$'\\x20''")


def _for_libraries(spec: RunSpec, env: dict[str, str]) -> dict[str, str]:
    """Without these, each rank of a Lightning script, or on CPUs of Accelerate, trains alone."""
    if not uses_torchrun(spec) or spec.nproc * spec.nnodes == 1:
        return {}
    found = {"PL_TRAINER_DEVICES": str(spec.nproc), "PL_TRAINER_NUM_NODES": str(spec.nnodes)}
    has_device = any(any(Path("/dev").glob(pattern)) for pattern in _ACCELERATORS)
    if not has_device or env.get("CUDA_VISIBLE_DEVICES") == "":
        found["ACCELERATE_USE_CPU"] = "true"
    return found


def variables(spec: RunSpec, env: dict[str, str]) -> dict[str, str]:
    """What to add to `env`."""
    found = {name: value for name, value in _for_libraries(spec, env).items() if name not in env}
    if spec.framework == "megatron" and spec.places:
        found |= {"NNODES": str(spec.nnodes), "NODE_RANK": str(spec.node_rank)}
        found |= dict.fromkeys(("GPUS_PER_NODE", "NPROC_PER_NODE"), str(spec.nproc))
        # As a PyTorchJob sets them, which is what scripts from hosted platforms are written for.
        found["RANK"] = str(spec.node_rank)
        found["WORLD_SIZE"] = str(spec.nnodes * (spec.nproc if spec.nproc_given else 1))
    if spec.framework == "tensorflow" and spec.nnodes > 1:
        workers = [f"{place.ip}:{place.free_port}" for place in spec.places]
        task = {"type": "worker", "index": spec.node_rank}
        found["TF_CONFIG"] = json.dumps({"cluster": {"worker": workers}, "task": task})
    if _is_led(spec):
        found["PATH"] = os.pathsep.join([f"{spec.hosts_folder}/bin", env["PATH"]])
        found["XZ_HOSTFILE"] = f"{spec.hosts_folder}/hostfile"
        found["XZ_PEERS"] = ",".join(f"{place.ip}:{place.agent_port}" for place in spec.places)
    if spec.framework in LED:
        found |= {name: value for name, value in _open_mpi(spec).items() if name not in env}
    return found


def _open_mpi(spec: RunSpec) -> dict[str, str]:
    """Each setting under the name that version 4 has for it, and under version 5's."""
    settings = {"hwloc_base_binding_policy": "none", "hwloc_default_binding_policy": "none"}
    settings["odls_base_sigkill_timeout"] = str(int(spec.grace))
    if spec.places:
        hostfile, ssh = f"{spec.hosts_folder}/hostfile", "ssh"
        settings |= {"orte_default_hostfile": hostfile, "prte_default_hostfile": hostfile}
        settings |= {"plm_rsh_agent": ssh, "plm_ssh_agent": ssh}
    if spec.master_addr.startswith("127."):
        settings |= dict.fromkeys(("oob_tcp_if_include", "btl_tcp_if_include"), "lo")
        if spec.nnodes > 1:  # they have one host name, and so would share their memory files
            settings["btl"] = "self,tcp"
    found = dict.fromkeys(("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"), "1")
    return found | {
        f"{prefix}_MCA_{name}": value
        for prefix in ("OMPI", "PRTE")
        for name, value in settings.items()
    }


def write_files(spec: RunSpec) -> None:
    """Name this attempt's nodes, and give launchers an `ssh` and a `pdsh` that reach them."""
    if not _is_led(spec):
        return
    hosts = [place.ip for place in spec.places]
    dial = shlex.join([spec.python, "-IS", str(REMOTE / "dial.py")])
    files = {
        "hostfile": "".join(f"{host} slots={spec.nproc}\n" for host in hosts),
        "discover_hosts.sh": "#!/bin/sh\n" + "".join(f"echo {h}:{spec.nproc}\n" for h in hosts),
        **{f"bin/{name}": f'#!/bin/sh\nexec {dial} {name} "$@"\n' for name in ("ssh", "pdsh")},
    }
    for name, text in files.items():
        path = Path(spec.hosts_folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{uuid.uuid4().hex}")  # nodes on one computer share the folder
        draft.write_text(text)
        draft.chmod(0o755 if text.startswith("#!") else 0o644)
        draft.replace(path)
