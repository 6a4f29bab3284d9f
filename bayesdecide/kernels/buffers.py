"""Scratch arrays for kernels: aligned to cache lines, and reused within a thread."""

import math
import sys
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MOST_KEPT = 2**23  # bytes
_LAST = threading.local()


def aligned(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Allocate so that no row of lanes straddles more cache lines than it must."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    # Dask's workers hand every freed block back to the system, and faulting its pages in again
    # takes longer than filling them. So a thread keeps its last block, once no view of it is left.
    raw = vars(_LAST).pop("block", None)
    if raw is None or len(raw) < size + 64 or sys.getrefcount(raw) > _unshared_count():
        raw = np.empty(size + 64, np.uint8)
    if size <= _MOST_KEPT:
        _LAST.block = raw
    skip = -raw.ctypes.data % 64
    return raw[skip : skip + size].view(dtype).reshape(shape)


def _unshared_count() -> int:
    """Return the reference count of a local array, which differs between Python versions."""
    probe = np.empty(0)
    return sys.getrefcount(probe)
