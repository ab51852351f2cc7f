"""State dicts held still: the plain values are pickled at once, the tensors kept by reference.

These pickles never reach a disk. They stay in this process or go to the other ranks of its run.
"""

import ctypes
import io
import pickle
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor


def _slot(index: int) -> None:
    """Stands for a tensor in a skeleton."""


def _nested(skeleton: bytes, start: int, end: int) -> None:
    """Stands for a part that was frozen before."""


class _Freezer(pickle.Pickler):
    tensors: list[Tensor]

    def reducer_override(self, value: Any) -> Any:
        start = len(self.tensors)
        if type(value) is Frozen:
            self.tensors += value.tensors
            return _nested, (value.skeleton, start, len(self.tensors))
        if isinstance(value, Tensor):
            self.tensors.append(value)
            return _slot, (start,)
        return NotImplemented


class _Thawer(pickle.Unpickler):
    tensors: Sequence[Any]

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _slot.__name__):
            return self.tensors.__getitem__
        if (module, name) == (__name__, _nested.__name__):
            tensors = self.tensors
            return lambda skeleton, start, end: Frozen(skeleton, []).thaw(tensors[start:end])
        return super().find_class(module, name)


@dataclass(frozen=True)
class Frozen:
    skeleton: bytes
    tensors: list[Tensor]
    _layouts: dict[int, bytes] = field(default_factory=dict, compare=False)

    def layout(self, size: int) -> bytes:
        """Types and shapes, read again when the `size` of it all shows that one was resized."""
        if size not in self._layouts:
            self._layouts.clear()
            self._layouts[size] = pickle.dumps([(t.dtype, tuple(t.shape)) for t in self.tensors])
        return self._layouts[size]

    def thaw(self, tensors: Sequence[Any] | None = None) -> Any:
        """A new tree, with `tensors` in the place of its own if they are given."""
        thawer = _Thawer(io.BytesIO(self.skeleton))
        thawer.tensors = self.tensors if tensors is None else tensors
        return thawer.load()


def freeze(tree: Any) -> Frozen:
    stream = io.BytesIO()
    freezer = _Freezer(stream)
    freezer.tensors = []
    freezer.dump(tree)
    return Frozen(stream.getvalue(), freezer.tensors)


def size_of(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


def raw_bytes(tensor: Tensor) -> bytes:
    """The memory of a dense tensor on the CPU."""
    dense = tensor.contiguous()
    return ctypes.string_at(dense.data_ptr(), dense.nbytes)


def from_bytes(data: bytes, dtype: torch.dtype = torch.uint8) -> Tensor:
    return torch.frombuffer(bytearray(data), dtype=dtype) if data else torch.empty(0, dtype=dtype)


def pack(frozen: Frozen) -> bytes:
    """A small state by value, many times faster than pickling its tensors."""
    host = frozen.tensors
    if not all(tensor.is_cpu for tensor in host):
        host = [tensor.to("cpu", non_blocking=tensor.is_cuda) for tensor in host]
        wait_for_device()
    contents = list(map(raw_bytes, host))
    return pickle.dumps((frozen.skeleton, frozen.layout(sum(map(len, contents))), contents))


def unpack(packed: bytes) -> Any:
    skeleton, layout, contents = pickle.loads(packed)
    pairs = zip(pickle.loads(layout), contents, strict=True)
    return Frozen(skeleton, [from_bytes(b, kind).view(shape) for (kind, shape), b in pairs]).thaw()


def check_device(state: Frozen, name: str) -> None:
    """We wait for the current GPU and save its generator, so that must be the one that trains."""
    for tensor in state.tensors:
        if tensor.is_cuda and tensor.device.index != (current := torch.cuda.current_device()):
            raise RuntimeError(
                f"xz.Resume: {name} has tensors on {tensor.device}, but the current device is "
                f"cuda:{current}. Call torch.cuda.set_device({tensor.device.index}) first, and "
                "keep each rank's state on one GPU."
            )


def wait_for_device() -> None:
    """Python runs ahead of a GPU, so a step is only done when its queued kernels are."""
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.current_stream().synchronize()


def to_host(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Read tensors on streams of their own: the usual one may be stuck behind a collective."""
    with ExitStack() as streams:
        for device in {tensor.device for tensor in tensors if tensor.is_cuda}:
            stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
            streams.enter_context(torch.cuda.stream(stream))
        return [tensor.detach().cpu() for tensor in tensors]


class Copies:
    """Memory for copies of tensors, kept between uses: fresh pages cost several times the copy."""

    def __init__(self, *, on_host: bool) -> None:
        self._on_host = on_host
        self._layout: list[tuple[Any, ...]] = []
        self._copies: list[Tensor] = []

    def reserve(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        layout = [(t.shape, t.dtype, t.device) for t in tensors]
        if layout != self._layout:
            self._layout, self._copies = [], []  # frees the old memory first
            self._copies = [self._allocate(tensor) for tensor in tensors]
            self._layout = layout
        return self._copies

    def take(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        copies = self.reserve(tensors)
        with torch.no_grad():
            for copy, tensor in zip(copies, tensors, strict=True):
                copy.copy_(tensor, tensor.is_cuda)  # on a GPU, without waiting for each
        wait_for_device()
        return copies

    def _allocate(self, tensor: Tensor) -> Tensor:
        if self._on_host and tensor.is_cuda and tensor.layout == torch.strided:
            return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=True)
        return torch.zeros_like(tensor, device="cpu" if self._on_host else None)
