"""Running work in blocks on all cores, with progress on a terminal."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, partial
from itertools import islice
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

BLOCK_VALUES = 3 * 2**17  # 3 MB of float64: large for Python's overhead, small for the cache

_SERIAL = ContextVar("serial", default=False)
_BLAS_LOCK = threading.Lock()
_BLAS_LIMITS: dict[ThreadpoolController, Any] = {}
_blas_users = 0


def core_count() -> int:
    """Return the number of cores that this process may use."""
    if _SERIAL.get():
        return 1
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def row_blocks(rows: int, size: int) -> list[slice]:
    """Split rows into slices of `size`. Never derive `size` from the number of cores."""
    size = max(size, 1)
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]


def serially[R](function: Callable[..., R], *arguments: object) -> R:
    """Call `function` with `core_count` at 1, because its caller already uses every core."""
    token = _SERIAL.set(True)
    try:
        with one_blas_thread():
            return function(*arguments)
    finally:
        _SERIAL.reset(token)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS serial: its threads compete with ours, and their number changes its rounding.

    The setting belongs to the process, so only the last of overlapping uses restores it.
    """
    global _blas_users
    with _BLAS_LOCK:
        _blas_users += 1
        pools = _blas_pools("scipy.linalg" in sys.modules)
        if pools not in _BLAS_LIMITS:
            _BLAS_LIMITS[pools] = pools.limit(limits=1, user_api="blas")
    try:
        yield
    finally:
        with _BLAS_LOCK:
            _blas_users -= 1
            while _BLAS_LIMITS and not _blas_users:
                _BLAS_LIMITS.popitem()[1].restore_original_limits()


@lru_cache
def _blas_pools(with_scipy: bool) -> ThreadpoolController:
    """Find the loaded BLAS libraries.

    The scan is slow, so it is cached. `with_scipy` is only the cache's key: SciPy loads a BLAS of
    its own, which calls for a second scan.
    """
    return ThreadpoolController()


def progress(label: str | None, total: int) -> tqdm:
    """Return a bar that shows only on a terminal, and only once the work has taken a second."""
    hidden = True if _SERIAL.get() or not label else None  # None leaves it to tqdm's terminal test
    return tqdm(desc=label, total=total, disable=hidden, delay=1, leave=False)


def map_blocks[T, R](
    work: Callable[[T], R], blocks: Sequence[T], *, label: str | None = None
) -> Iterator[R]:
    """Yield ``work(block)`` for each block, in order, from a thread on each core.

    Only a few blocks are in flight at once, so memory stays bounded, and an error or Ctrl-C
    waits for those alone. With a `label`, progress is shown.
    """
    if len(blocks) <= 1 or _SERIAL.get():
        yield from map(work, blocks)
        return
    cores = core_count()
    upcoming, pool = iter(blocks), thread_pool()
    running: deque[Future[R]] = deque()
    with one_blas_thread(), progress(label, len(blocks)) as bar:
        try:
            for _ in blocks:
                for block in islice(upcoming, 4 * cores - len(running)):
                    running.append(pool.submit(work, block))
                yield running.popleft().result()
                bar.update()
        finally:
            wait([future for future in running if not future.cancel()])


def run_blocks[T](
    work: Callable[[T], object], blocks: Sequence[T], *, label: str | None = None
) -> None:
    """Run `map_blocks` for work that writes its own results."""
    deque(map_blocks(work, blocks, label=label), maxlen=0)


def thread_pool() -> ThreadPoolExecutor:
    """Return this process's thread pool. A forked child gets a new one.

    Work inside the pool runs serially, so it cannot deadlock waiting for a free thread.
    """
    return _pool_of(core_count(), os.getpid())


@lru_cache
def _pool_of(cores: int, process: int) -> ThreadPoolExecutor:
    # Once glibc has freed a large array, it keeps smaller ones for reuse. Until then it hands
    # each block's memory back to the system, and the page faults can take a third of the time.
    np.empty(30 << 20, np.uint8)
    return ThreadPoolExecutor(cores, "bayesdecide", initializer=partial(_SERIAL.set, True))
