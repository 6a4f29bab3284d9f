"""``--scheduler``: handing the work to a running Dask cluster."""

import argparse
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from operator import call
from typing import Any


def add_scheduler(parser: argparse.ArgumentParser) -> None:
    """Give a command the flag."""
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="run on this Dask cluster, such as tcp://host:8786"
    )


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """Yield a Dask client that all computing goes through, or None without an address."""
    if address is None:
        yield None
        return
    try:
        from dask.config import set as configured
        from distributed import Client
    except ImportError:
        raise ValueError("--scheduler needs Dask. Install the extra bayesdecide[dask].") from None
    # The pieces of a file that is read here travel in the graph, by design.
    with (
        configured({"distributed.admin.large-graph-warning-threshold": "1TB"}),
        Client(address, timeout="10s") as client,
    ):
        yield client


def each_piece[R](work: Callable[[Any], R], pieces: Iterable[Any], client: Any) -> Iterator[R]:
    """Yield ``work(piece)`` in order: here, or on the cluster with a few pieces in flight."""
    if client is None:
        yield from map(work, pieces)
        return
    from ..core.partitions import delayed, persist, shared

    (job,) = persist([shared(work)])
    running: deque[Any] = deque()
    most = 2 * max(sum(client.nthreads().values()), 1)
    for piece in pieces:
        running.append(client.compute(delayed(call, job, shared(piece))))
        if len(running) >= most:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()
