"""``--scheduler``: handing the work to a running Dask cluster."""

import argparse
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from operator import call
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from distributed import Client, Future


def add_scheduler(parser: argparse.ArgumentParser) -> None:
    """Add ``--scheduler``."""
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="run on this Dask cluster, such as tcp://host:8786"
    )


@contextmanager
def connected(address: str | None) -> Iterator["Client | None"]:
    """Yield a Dask client that all computing goes through, or None without an address."""
    if address is None:
        yield None
        return
    try:
        from dask.config import set as configured
        from distributed import Client
    except ImportError:
        raise ValueError("--scheduler needs Dask. Install the extra bayesdecide[dask].") from None
    # The file is read locally, so its chunks travel in the task graph, which is large by design.
    with (
        configured({"distributed.admin.large-graph-warning-threshold": "1TB"}),
        Client(address, timeout="10s") as client,
    ):
        yield client


def map_chunks[T, R](
    work: Callable[[T], R], chunks: Iterable[T], client: "Client | None"
) -> Iterator[R]:
    """Yield ``work(chunk)`` in order: locally, or on the cluster with a few chunks in flight."""
    if client is None:
        yield from map(work, chunks)
        return
    from ..core.partitions import delayed, persist, shared

    (job,) = persist([shared(work)])
    running: deque[Future] = deque()
    max_running = 2 * max(sum(client.nthreads().values()), 1)
    for chunk in chunks:
        running.append(client.compute(delayed(call, job, shared(chunk))))
        if len(running) >= max_running:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()
