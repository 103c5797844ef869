"""Reads the weights of a safetensors file. It is a JSON header and plain numbers, so nothing in it can run."""

import math
import struct
from collections.abc import Iterator, Sequence
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Raw, Struct

_MAX_HEADER_BYTES = 4 << 20
_CHUNK_BYTES = 1 << 18
_FLOATS = {"F64": ("d", 8), "F32": ("f", 4), "F16": ("e", 2), "BF16": ("f", 2)}
_Size = Annotated[int, Meta(ge=0, le=1 << 40)]


class _Tensor(Struct):
    dtype: str
    shape: Annotated[list[_Size], Meta(max_length=16)]
    data_offsets: tuple[_Size, _Size]


class Weights(NamedTuple):
    layout: str
    """Every tensor's name and shape."""
    size: int
    norm: float
    sample: list[float]
    """Weights from even steps across all the tensors."""


def has_lora(data: bytes) -> bool:
    return (
        data[8:9] == b"{"
        and b"lora" in data[8 : 8 + min(int.from_bytes(data[:8], "little"), _MAX_HEADER_BYTES)].lower()
    )


def read_weights(data: bytes, sampled: int) -> Weights:
    """Raises `ValueError` with the cause. Tensors that hold no floats are left out."""
    length = int.from_bytes(data[:8], "little")
    if not 2 <= length <= min(len(data) - 8, _MAX_HEADER_BYTES):
        raise ValueError("its header's length is impossible")
    try:
        header = msgspec.json.decode(data[8 : 8 + length], type=dict[str, Raw])
        header.pop("__metadata__", None)
        tensors = {name: msgspec.json.decode(header[name], type=_Tensor) for name in sorted(header)}
    except (ValueError, RecursionError):
        raise ValueError("its header is not a table of tensors") from None
    body, reached = memoryview(data)[8 + length :], 0
    # Tensors that overlap could make a small file cost any amount of work.
    for start, end in sorted(tensor.data_offsets for tensor in tensors.values()):
        if not reached <= start <= end <= len(body):
            raise ValueError("its tensors overlap, or reach past its end")
        reached = end
    floats = {name: tensor for name, tensor in tensors.items() if tensor.dtype in _FLOATS}
    size = sum(math.prod(tensor.shape) for tensor in floats.values())
    step, passed, norm = max(size // sampled, 1) | 1, 0, 0.0
    sample: list[float] = []
    for name, tensor in floats.items():
        start, end = tensor.data_offsets
        if end - start != math.prod(tensor.shape) * _FLOATS[tensor.dtype][1]:
            raise ValueError(f"the tensor {name!r:.80} does not have the size of its shape")
        for values in _chunks(body[start:end], tensor.dtype):
            norm = math.hypot(norm, *values)
            sample += values[-passed % step :: step]
            passed += len(values)
    return Weights(repr([(name, tensor.shape) for name, tensor in tensors.items()]), size, norm, sample[:sampled])


def _chunks(data: memoryview, dtype: str) -> Iterator[Sequence[float]]:
    code, width = _FLOATS[dtype]
    for start in range(0, len(data), _CHUNK_BYTES):
        chunk = bytearray(data[start : start + _CHUNK_BYTES])
        count = len(chunk) // width
        if dtype == "BF16":  # The upper half of a binary32.
            halves, chunk = chunk, bytearray(4 * count)
            chunk[2::4], chunk[3::4] = halves[::2], halves[1::2]
        yield struct.unpack(f"<{count}{code}", chunk)
