"""The files of one checkpoint: `<name>.pt` for each object, and what is each rank's own."""

import io
import pickle
import re
import sys
from pathlib import Path
from typing import IO, Any

import torch

from jupyter_xz.worker.resume.folder import describe
from jupyter_xz.worker.resume.frozen import Frozen, freeze, unpack
from jupyter_xz.worker.resume.notices import CheckpointError
from jupyter_xz.worker.resume.objects import combine
from jupyter_xz.worker.resume.peers import Parts

PER_RANK = "per-rank.pt"  # with its hyphen, no object's name


def _numpy_types() -> list[Any]:
    """Arrays and scalars are data, and common in state dicts: a schedule need only use np.cos."""
    if not (numpy := sys.modules.get("numpy")):
        return []
    builders = [numpy.empty(0).__reduce__()[0], numpy.float64(0).__reduce__()[0]]
    kinds = {type(numpy.dtype(code)) for code in "?bhilqBHILQefdFDSU"}
    # NumPy 2 renamed the builders' module.
    homes = ("numpy.core.multiarray", "numpy._core.multiarray")
    named = [(builder, f"{home}.{builder.__name__}") for builder in builders for home in homes]
    return [numpy.ndarray, numpy.dtype, *kinds, *named]


def read(source: Path | IO[bytes], name: str) -> Any:
    try:
        # Its own list is left alone: on the way out, the context would take from that too.
        known = torch.serialization.get_safe_globals()
        extra = [kind for kind in (bytes, *_numpy_types()) if kind not in known]
        with torch.serialization.safe_globals(extra):
            return torch.load(source, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        found = re.search(r"GLOBAL (\S+)", str(error))
        raise CheckpointError(
            f"{name} holds {found[1] if found else 'an object'}, which is not safe to load. Keep "
            "a state dict to tensors, numbers, strings, lists, tuples, sets and plain dicts, or "
            "allow the class with torch.serialization.add_safe_globals()."
        ) from None


def check_loadable(state: Frozen, name: str) -> None:
    """Better to hear of it now than when the checkpoint is needed."""
    stream = io.BytesIO()
    torch.save(state.thaw([None] * len(state.tensors)), stream, pickle_protocol=2)
    stream.seek(0)
    read(stream, name)


def _sections(parts: Parts) -> dict[str, dict[str, Any]]:
    sections: dict[str, dict[str, Any]] = {"objects": {}, "random": {}, "loop": {}}
    for key, part in parts.items():
        section, name = key.split("/")
        sections[section][name] = unpack(part) if section == "objects" else pickle.loads(part)
    return sections


def write(draft: Path, shared: dict[str, Any], ranks: list[Parts]) -> dict[str, tuple[int, str]]:
    """Write every file but the manifest. `<name>.pt` is that object as rank 0 had it."""
    own = [_sections(parts) for parts in ranks]
    states = {f"{name}.pt": state for name, state in combine(shared, own[0]["objects"]).items()}
    files = {}
    for name, state in (states | {PER_RANK: own}).items():
        check_loadable(freeze(state), name)
        torch.save(state, draft / name)
        files[name] = describe(draft / name, flush=True)
    return files
