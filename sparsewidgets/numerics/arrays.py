"""Array work on a tensor's own device.

On a CPU, numpy sorts an order of magnitude faster than torch and releases the GIL, so chunks go to numpy and to a few
threads. On any other device they stay tensors. Operators and indexing are the same for both; the rest is here.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from . import devices

# mypy allows only what both kinds have, until `isinstance` has told them apart.
Array: TypeAlias = NDArray[Any] | torch.Tensor
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

CHUNK = 2**19
_HUGE_PAGE_BYTES = 2**22  # numpy asks for huge pages from this size on
_ALIGNMENT = 64  # the same as torch's own memory, so that its kernels round in the same way
# Tests empty this, to take a GPU's path on a CPU.
NUMPY_DEVICES: tuple[str, ...] = ("cpu",)

INTEGER_OF_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def chunk_size(device: torch.device) -> int:
    """How many values go in a chunk. A GPU gets more, or it would be idle between launches."""
    return CHUNK if device.type == "cpu" else CHUNK * 16


@contextmanager
def without_torch_threads() -> Iterator[None]:
    """Limit torch to one thread in short calls on our own threads, where its others would spin waiting for a core.

    Only for exact work, since the number of threads changes how sums round.
    """
    torch.get_num_threads()  # torch sets a thread's limit at its first call there
    with _openmp().limit(limits=1):
        yield


@cache
def _openmp() -> ThreadpoolController:
    """The kinds of OpenMP that torch uses. Their limits hold for one thread only, unlike `torch.set_num_threads`."""
    return ThreadpoolController().select(prefix=["libgomp", "libiomp", "libomp"])


def native(tensor: torch.Tensor) -> Array:
    """The same memory, as the kind of array that is faster on its device."""
    return tensor.numpy() if tensor.device.type in NUMPY_DEVICES else tensor


def bits(tensor: torch.Tensor) -> Array:
    """The bit patterns of a tensor, as integers of the same width."""
    return native(tensor.view(INTEGER_OF_SIZE[tensor.element_size()]))


def host(array: Array) -> NDArray[Any]:
    """The values as a numpy array. Those on another device are copied to the CPU."""
    return array if isinstance(array, np.ndarray) else devices.moved(array, torch.device("cpu")).numpy()


def beside(values: NDArray[Any], array: Array) -> Array:
    """Host values, moved to where `array` is."""
    return values if isinstance(array, np.ndarray) else torch.tensor(values, device=array.device)


def as_tensor(array: Array) -> torch.Tensor:
    return torch.from_numpy(array) if isinstance(array, np.ndarray) else array


def widen(array: Array) -> Array:
    """16-bit integers as 32-bit ones, which every CPU sorts quickly and torch takes as indexes."""
    if array.itemsize >= 4:
        return array
    return array.astype(np.int32) if isinstance(array, np.ndarray) else array.int()


def singles(tensor: torch.Tensor) -> Array:
    """The values as float32. On a CPU numpy converts them, since torch's threads would compete with ours."""
    if tensor.device.type not in NUMPY_DEVICES or tensor.element_size() == 1:
        return native(tensor.float())
    if tensor.dtype == torch.bfloat16:
        return np.left_shift(bits(tensor), 16, dtype=np.int32, order="C").view(np.float32)
    with np.errstate(over="ignore"):
        return tensor.numpy().astype(np.float32, copy=False)


def like(array: Array, other: Array) -> Array:
    """A copy of `array`, or the array itself, in the dtype of `other`."""
    return array.astype(host(other).dtype) if isinstance(array, np.ndarray) else array.to(as_tensor(other).dtype)


def magnitudes(array: Array) -> Array:
    return np.abs(array) if isinstance(array, np.ndarray) else array.abs()


def finite(array: Array) -> Array:
    """The finite values of a flat array."""
    return array[np.isfinite(array)] if isinstance(array, np.ndarray) else array[array.isfinite()]


def copy_into(target: Array, values: Array) -> None:
    """Overwrite `target`, which may be a view, with values of any dtype and device."""
    if isinstance(target, np.ndarray):
        target[...] = host(values)
    else:
        target.copy_(as_tensor(values))


def contiguous(array: Array) -> Array:
    """A row-major copy."""
    return array.copy() if isinstance(array, np.ndarray) else array.clone(memory_format=torch.contiguous_format)


def doubles(array: Array) -> Array:
    """A float64 copy."""
    return array.astype(np.float64) if isinstance(array, np.ndarray) else array.to(torch.float64, copy=True)


def concatenate(parts: Sequence[Array]) -> Array:
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else torch.cat(list(map(as_tensor, parts)))


def sort(array: Array, *, in_place: bool = False) -> Array:
    """Sort along the last axis. With `in_place`, the array given may be the one that is returned."""
    if not isinstance(array, np.ndarray):
        return array.sort().values
    ordered = array if in_place else array.copy()
    ordered.sort()
    return ordered


def count_below(ordered: Array, limits: NDArray[Any], *, inclusive: bool = False) -> Ints:
    """How many values of a sorted array lie below each limit. The limits must fit its dtype."""
    if isinstance(ordered, np.ndarray):
        return ordered.searchsorted(limits.astype(ordered.dtype), "right" if inclusive else "left")
    return host(torch.searchsorted(ordered, torch.tensor(limits).to(ordered), right=inclusive))


def greater(array: Array, limit: int, *, out: Array) -> None:
    if isinstance(out, np.ndarray):
        np.greater(host(array), limit, out=out)
    else:
        torch.gt(as_tensor(array), limit, out=out)


def count_true(array: Array) -> int:
    return int(np.count_nonzero(array) if isinstance(array, np.ndarray) else array.count_nonzero())


def count_nans(array: Array) -> int:
    return count_true(np.isnan(array) if isinstance(array, np.ndarray) else array.isnan())


def count_along(array: Array) -> Array:
    """Count the true values along the first axis, which must be shorter than 256."""
    return array.sum(0, dtype=np.uint8) if isinstance(array, np.ndarray) else array.sum(0, dtype=torch.uint8)


def kth_smallest(array: Array, k: int) -> int:
    """The k-th smallest of flat integers, counting from 1."""
    wide = widen(array)
    if not isinstance(wide, np.ndarray):
        return int(sort(wide)[k - 1])
    # Many equal smallest values, such as a sparse layer's zeros, slow numpy's partition twenty times.
    least = wide.min()
    above = wide > least
    tied = len(wide) - count_true(above)
    if k <= tied:
        return int(least)
    if tied > len(wide) // 20:
        wide, k = wide.compress(above), k - tied
    return int(np.partition(wide, k - 1)[k - 1])


def positions(array: Array) -> Ints:
    """The flat indexes of the true values."""
    return np.flatnonzero(array) if isinstance(array, np.ndarray) else host(array.flatten().nonzero()[:, 0])


def chosen(array: Array, where: Array) -> Array:
    """`array[where]` for a flat array, which numpy's `compress` does faster."""
    return array.compress(where) if isinstance(array, np.ndarray) else array[where]


def tally(counts: torch.Tensor, indexes: Array, amount: int = 1) -> None:
    """Add to `counts` at each index. Unlike bincount, this allocates nothing."""
    counts.index_add_(0, as_tensor(widen(indexes)), counts.new_full((1,), amount).expand(len(indexes)))


def occurrences(indexes: Array, length: int) -> Ints:
    """How often each number below `length` occurs."""
    if isinstance(indexes, np.ndarray):
        with without_torch_threads():
            return host(torch.from_numpy(indexes).bincount(minlength=length).numpy())
    counts = torch.zeros(length, dtype=torch.int64, device=indexes.device)
    tally(counts, indexes)
    return host(counts)


def stable_order(keys: Array) -> Array:
    """The indexes that sort non-negative integers along the last axis, equal ones in their own order."""
    if not isinstance(keys, np.ndarray):
        return keys.argsort(stable=True)
    if keys.itemsize != 4 or keys.shape[-1] > 2**32:  # numpy sorts 16 bits by radix, which is quick
        return keys.argsort(kind="stable")
    packed = keys.astype(np.int64, order="C")
    packed <<= 32
    for start in range(0, keys.shape[-1], CHUNK):
        packed[..., start : start + CHUNK] |= np.arange(start, min(start + CHUNK, keys.shape[-1]))
    return _sorted_indexes(packed)


def matrix_order(keys: Array) -> Array:
    """`stable_order` of a matrix's keys row by row. One that is stored transposed is not copied for it."""
    if not isinstance(keys, np.ndarray) or keys.flags.c_contiguous or keys.itemsize != 4 or keys.size > 2**32:
        return stable_order(keys.reshape(-1))
    packed = np.left_shift(keys.T, 32, dtype=np.int64, order="C")
    packed += np.arange(0, keys.size, keys.shape[1])
    packed += np.arange(keys.shape[1])[:, None]
    return _sorted_indexes(packed.reshape(-1))


def _sorted_indexes(packed: Ints) -> Ints:
    """Sorting key and index as one number is several times faster than a stable argsort."""
    packed.sort()
    packed &= 2**32 - 1
    return packed


def empty_for(sample: torch.Tensor, shape: tuple[int, ...], *, scratch: bool) -> torch.Tensor:
    """An empty tensor with the dtype, the device and the memory format of some of its rows.

    Large scratch memory on a CPU comes from numpy, which asks for huge pages: those fill ten times faster.
    """
    if sample.ndim == 4 and not sample.is_contiguous() and sample.is_contiguous(memory_format=torch.channels_last):
        return torch.empty(shape, dtype=sample.dtype, device=sample.device, memory_format=torch.channels_last)
    size = math.prod(shape) * sample.element_size()
    if not scratch or sample.device.type != "cpu" or size < _HUGE_PAGE_BYTES:
        return sample.new_empty(shape)
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return torch.from_numpy(raw[start : start + size]).view(sample.dtype).view(shape)


def comparable(values: torch.Tensor) -> torch.Tensor:
    """The values as float32, or as float64 where float32 would round."""
    return values.float() if values.is_floating_point() and values.element_size() <= 4 else values.double()


def in_chunks(tensor: torch.Tensor, times: int = 1) -> list[torch.Tensor]:
    flat, size = tensor.reshape(-1), times * chunk_size(tensor.device)
    return [flat[start : start + size] for start in range(0, len(flat), size)]


def numbers(chunk: torch.Tensor) -> Array:
    """The `comparable` values, with complex ones as magnitudes. numpy converts 16 bits, as it starts no threads."""
    if chunk.is_complex():
        chunk = chunk.abs()
    if chunk.device.type not in NUMPY_DEVICES or not chunk.is_floating_point() or chunk.element_size() > 2:
        return native(comparable(chunk))
    codes = host(bits(chunk)).view(f"u{chunk.element_size()}")
    if chunk.dtype == torch.bfloat16:
        shifted: NDArray[np.uint32] = np.left_shift(codes, 16, dtype=np.uint32)
        return shifted.view(np.float32)
    return _every_value(chunk.dtype).take(codes)


@functools.cache
def _every_value(dtype: torch.dtype) -> NDArray[Any]:
    codes = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}")
    return torch.from_numpy(codes.view(np.uint8)).view(dtype).float().numpy()
