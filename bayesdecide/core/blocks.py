"""Running work in blocks on all cores, with progress on a terminal."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController
from tqdm import tqdm


def core_count() -> int:
    """Return the number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def row_blocks(rows: int, size: int) -> list[slice]:
    """Split rows into slices of `size`. Never derive `size` from the number of cores."""
    size = max(size, 1)
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]


def one_blas_thread() -> AbstractContextManager[Any]:
    """Keep BLAS serial: its threads compete with ours, and their number changes its rounding."""
    return _thread_pools("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas")


@lru_cache
def _thread_pools(with_scipy: bool) -> ThreadpoolController:
    """Scan the loaded libraries, which is slow: once, and again after SciPy brings its own BLAS."""
    return ThreadpoolController()


def progress(label: str | None, total: int) -> tqdm:
    """Return a bar that shows only on a terminal, and only once the work has taken a second."""
    return tqdm(desc=label, total=total, disable=None if label else True, delay=1, leave=False)


def map_blocks[T, R](
    work: Callable[[T], R], blocks: Sequence[T], *, label: str | None = None
) -> Iterator[R]:
    """Yield ``work(block)`` for each block, in order, from a thread on each core.

    Only a few blocks are in flight at once, so memory stays bounded, and an error or Ctrl-C
    waits for those alone. With a `label`, progress is shown.
    """
    if len(blocks) <= 1:
        yield from map(work, blocks)
        return
    cores = core_count()
    with one_blas_thread(), progress(label, len(blocks)) as bar, ThreadPoolExecutor(cores) as pool:
        upcoming = iter(blocks)
        running: deque[Future[R]] = deque()
        try:
            for _ in blocks:
                while len(running) < 4 * cores and (block := next(upcoming, None)) is not None:
                    running.append(pool.submit(work, block))
                yield running.popleft().result()
                bar.update()
        finally:
            pool.shutdown(cancel_futures=True)
