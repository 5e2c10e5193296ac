"""When torch's radix sort should stand in for numpy's sort on a CPU. Both give the same result.

numpy's AVX-512 sort relies on an instruction that AMD's Zen 4 runs very slowly, which makes it six times slower there
than its own AVX2 sort. It only uses that instruction on long arrays, so timing long against short ones shows the fault.
"""

import functools
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Below these sizes torch does not sort by radix, and above them its 24 spare bytes a value are too many.
SIZES = range(2**16, 2**23)
_SUSPECT_RATIO = 8  # about 3 on a sound CPU, and about 20 on Zen 4


def pays(keys: NDArray[Any]) -> bool:
    return keys.ndim == 1 and keys.dtype.kind == "i" and len(keys) in SIZES and numpy_is_slow()


@functools.cache
def numpy_is_slow() -> bool:
    keys = np.random.default_rng(0).integers(2**31, size=2**16, dtype=np.int32)
    return _seconds_to_sort(keys) > _SUSPECT_RATIO * _seconds_to_sort(keys.reshape(-1, 128))


def _seconds_to_sort(keys: NDArray[Any]) -> float:
    times = []
    for _ in range(3):
        began = time.perf_counter()
        np.sort(keys)
        times.append(time.perf_counter() - began)
    return min(times)
