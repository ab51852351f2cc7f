"""Choosing the checkpoint that all ranks can trust, and putting it back into the objects."""

import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from jupyter_xz.worker.resume import files, randomness
from jupyter_xz.worker.resume.folder import Checkpoint, Damaged, Folder
from jupyter_xz.worker.resume.frozen import Frozen
from jupyter_xz.worker.resume.notices import CheckpointError, announce
from jupyter_xz.worker.resume.objects import Objects, is_sharded
from jupyter_xz.worker.resume.peers import Peers
from jupyter_xz.worker.resume.trees import SHARD, Keys, is_marker, lookup, rebuild


@dataclass(frozen=True)
class Loaded:
    """What is left to restore when the loop begins."""

    checkpoint: Checkpoint
    loop: dict[str, Any]
    random: randomness.State
    new_seed: int | None  # in place of `random`, when the number of ranks has changed

    def restore_randomness(self) -> None:
        if self.new_seed is None:
            randomness.restore(self.random)
        else:
            randomness.seed_all(self.new_seed)


def choose(folder: Folder, peers: Peers) -> Checkpoint | None:
    """Open a new session in `folder`, and return its newest checkpoint that every rank verifies."""
    session = max([time.time_ns(), *(number + 1 for number in folder.sessions().values())])
    views = peers.gather((session, {c: folder.finished(c) for c in folder.list()}))
    folder.session = max(session for session, _ in views)
    refused = []
    listed: set[Checkpoint] = {c for _, seen in views for c in seen}
    for checkpoint in sorted(listed, reverse=True):
        problems = peers.gather(_problem(folder, checkpoint, peers))
        if not any(problems):
            return checkpoint
        rank, problem = next((r, p) for r, p in enumerate(problems) if p)
        problem = problem if all(problems) else f"{problem} on rank {rank}"
        folder.skipped.add(checkpoint)
        message = f"skipped {checkpoint.name}: {problem}"
        announce("skipped", checkpoint.name, checkpoint.step, message, event=peers.rank == 0)
        if any(seen.get(checkpoint) for _, seen in views):
            refused.append(f"{checkpoint.name}: {problem}")
    if refused:
        raise CheckpointError(
            f"No checkpoint in {folder.path} verifies ({'; '.join(refused[:3])}). Nothing was "
            "changed. Make sure that every rank sees this directory and that it was copied whole, "
            "or move the checkpoints away to start afresh."
        )
    return None


def _problem(folder: Folder, checkpoint: Checkpoint, peers: Peers) -> str:
    try:
        folder.verify(checkpoint, rank=peers.rank, ranks=peers.size)
    except Damaged as problem:
        return str(problem)
    return ""


def load(
    folder: Folder, checkpoint: Checkpoint, objects: Objects, now: dict[str, Frozen], peers: Peers
) -> Loaded:
    path = folder.path / checkpoint.name
    listed = folder.manifest(checkpoint).files
    names = {name: f"{name}.pt" for name in objects.items}
    if missing := [file for file in (*names.values(), files.PER_RANK) if file not in listed]:
        raise CheckpointError(
            f"{path} has no {' or '.join(missing)}. Give Resume the objects of the run that wrote "
            "it, under the same names, or another directory to start afresh."
        )
    ranks = files.read(path / files.PER_RANK, str(path / files.PER_RANK))
    mine = ranks[peers.rank % len(ranks)]
    for name, item in objects.items.items():
        state = files.read(path / names[name], str(path / names[name]))
        if name in mine["objects"]:
            if isinstance(item, nn.Module):
                state.update(mine["objects"][name])
            elif peers.rank < len(ranks) or not _is_generator(objects.given[name]):
                state = mine["objects"][name]
            else:
                continue  # a new rank keeps its own stream, rather than repeat another's
        try:
            item.load_state_dict(_place(state, item, now[name].thaw(), path))
        except (RuntimeError, ValueError, KeyError) as error:
            raise CheckpointError(
                f"{path} does not fit {name}: {error}\nTo start afresh, use another directory."
            ) from error
    message, seed = f"loaded {checkpoint.name}", None
    if len(ranks) != peers.size:
        seed = randomness.derive(ranks[0]["random"]["torch"], checkpoint.step, peers.rank)
        message += f", going from {len(ranks)} ranks to {peers.size}"
    announce("loaded", checkpoint.name, checkpoint.step, message, event=peers.rank == 0)
    return Loaded(checkpoint, mine["loop"], mine["random"], seed)


def _is_generator(given: Any) -> bool:
    return not hasattr(given, "state_dict")


def _place(state: Any, item: Any, current: Any, path: Path) -> Any:
    """Read `state`'s shards, and move its tensors to where the object has them now."""
    parameters = [p for group in getattr(item, "param_groups", ()) for p in group["params"]]
    shards = None

    def place(moves_itself: bool, keys: Keys, value: Any) -> Any:
        nonlocal shards
        if not isinstance(value, Tensor) and not is_marker(value):
            return value
        like = lookup(current, keys)
        if is_marker(value):
            from jupyter_xz.worker.resume.sharded import Shards

            if like is None and parameters and keys[0] == "state":
                like = lookup(parameters, keys[1:2])  # a new optimizer has no state yet
            shards = shards or Shards(path)
            return shards.expect(value[SHARD], like)
        if is_sharded(like):
            raise CheckpointError("it was saved whole, and is now sharded")
        return value.to(like.device) if isinstance(like, Tensor) and not moves_itself else value

    state = rebuild(state, partial(place, isinstance(item, nn.Module)))
    if shards:
        shards.read()
    return state
