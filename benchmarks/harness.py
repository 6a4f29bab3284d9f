"""What the benchmarks share: the data folder, timing, peak memory and the printed table."""

import multiprocessing
import os
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd

DATA = Path(os.environ.get("BAYESDECIDE_DATA", Path(__file__).parents[2] / "shared" / "data"))


def timed[T](call: Callable[[], T], *, repeats: int = 3) -> tuple[float, T]:
    """Return the least time in seconds over about `repeats` calls, and the last result."""
    seconds: list[float] = []
    # A call of a few milliseconds needs more tries than asked for to shed its noise.
    while len(seconds) < repeats or (repeats > 1 and sum(seconds) < 0.2):
        result = None  # free the last result off the clock
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
        if sum(seconds) > 10:  # noise no longer matters
            break
    return min(seconds), result


def peak_megabytes(job: Callable[..., Any], *arguments: Any) -> float:
    """Run a module-level function in a new process and return that process's peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_peak_after, job, *arguments).result()


def _peak_after(job: Callable[..., Any], *arguments: Any) -> float:
    job(*arguments)
    return own_peak_megabytes()


def own_peak_megabytes() -> float:
    """Return this process's peak memory."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    # On Linux, getrusage starts from the parent's peak.
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def report(title: str, rows: list[dict[str, Any]]) -> None:
    """Print one table of results."""
    table = pd.DataFrame(rows).to_string(index=False, float_format="{:.4g}".format, na_rep="")
    print(f"\n{title}\n{table}", flush=True)
