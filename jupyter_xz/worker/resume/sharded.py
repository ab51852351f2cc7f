"""DTensors, as FSDP2 makes them, written and read through torch.distributed.checkpoint.

They lie in `shards/` under keys such as `model.0.weight` and `optimizer.state.3.exp_avg`. In the
object's own file each leaves a marker, `{"xz.shard": key}`. Imported only when there are any.
"""

import pickle
import warnings
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch import Tensor
from torch.distributed.tensor import DTensor

from jupyter_xz.worker.resume.folder import describe
from jupyter_xz.worker.resume.notices import CheckpointError
from jupyter_xz.worker.resume.peers import Peers
from jupyter_xz.worker.resume.trees import SHARD, rebuild

_METADATA = {
    "torch.distributed.checkpoint.metadata": {
        *("Metadata", "MetadataIndex", "StorageMeta", "TensorProperties", "_MEM_FORMAT_ENCODING"),
        *("TensorStorageMetadata", "ChunkStorageMetadata", "BytesStorageMetadata"),
    },
    "torch.distributed.checkpoint.filesystem": {"_StorageInfo"},
    "torch.serialization": {"_get_layout"},
    "torch": {"Size"} | {n for n, value in vars(torch).items() if isinstance(value, torch.dtype)},
    "pathlib": {"PosixPath"},
    "pathlib._local": {"PosixPath"},
}

# A world of one is as good as any other.
warnings.filterwarnings("ignore", "torch.distributed is disabled, unavailable or uninitialized")


class _MetadataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _METADATA.get(module, ()):
            raise CheckpointError(f"shards/.metadata holds {module}.{name}, which is not safe.")
        return super().find_class(module, name)


class _Reader(dcp.FileSystemReader):  # type: ignore[name-defined,misc]
    """torch's own reader unpickles whatever the metadata file holds."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with (path / ".metadata").open("rb") as file:
            self.metadata = _MetadataUnpickler(file).load()

    def read_metadata(self, *args: Any, **kwargs: Any) -> Any:
        return self.metadata


def local(tensor: Tensor) -> Tensor:
    return tensor._local_tensor if isinstance(tensor, DTensor) else tensor


def with_local(tensor: Tensor, shard: Tensor) -> Tensor:
    """`tensor`'s place in the whole, with other memory behind it."""
    if not isinstance(tensor, DTensor):
        return shard
    twin: Any = tensor.detach()
    twin._local_tensor = shard  # from_local() would move it back to the mesh's device
    return twin  # type: ignore[no-any-return]


def write(draft: Path, states: dict[str, Any], peers: Peers) -> dict[str, tuple[int, str]]:
    """On all ranks together. Leaves markers in `states`, and returns this rank's files."""
    shards = {}

    def extract(path: tuple[Any, ...], value: Any) -> Any:
        if not isinstance(value, DTensor):
            return value
        shards[key := ".".join(map(str, path))] = value
        return {SHARD: key}

    rebuild(states, extract)
    try:
        dcp.save(  # type: ignore[attr-defined]
            shards,
            storage_writer=dcp.FileSystemWriter(draft / "shards", per_thread_copy_ahead=0),  # type: ignore[attr-defined]
            process_group=peers.group,
            no_dist=peers.group is None,
        )
    except dcp.CheckpointException as error:  # type: ignore[attr-defined]
        rank, (cause, _) = min(error.failures.items())
        raise CheckpointError(f"rank {rank}: {cause}") from None
    mine = list(draft.glob(f"shards/__{peers.rank}_*.distcp"))
    if peers.rank == 0:
        mine.append(draft / "shards" / ".metadata")
    return {f"shards/{path.name}": describe(path, flush=True) for path in mine}


class Shards:
    """Makes room for the shards that this rank needs, then reads them all in one go."""

    def __init__(self, checkpoint: Path) -> None:
        self._reader = _Reader(checkpoint / "shards")
        self._wanted: dict[str, Tensor] = {}

    def expect(self, key: str, like: Any) -> Tensor:
        stored = self._reader.metadata.state_dict_metadata[key]
        dtype = stored.properties.dtype
        if isinstance(like, DTensor) and like.shape == stored.size:
            self._wanted[key] = torch.empty_like(like, dtype=dtype)
        elif isinstance(like, DTensor):
            raise CheckpointError(f"{key} has shape {[*stored.size]}, and now {[*like.shape]}")
        else:
            self._wanted[key] = torch.empty(stored.size, dtype=dtype, device="cpu")
        return self._wanted[key]

    def read(self) -> None:
        try:
            dcp.load(self._wanted, storage_reader=self._reader, no_dist=True)  # type: ignore[attr-defined]
        except dcp.CheckpointException as error:  # type: ignore[attr-defined]
            raise CheckpointError(str(error.failures[0][0])) from None
