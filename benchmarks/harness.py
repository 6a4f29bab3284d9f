"""What the benchmarks share: the data folder, timing, peak memory and the printed table."""

import multiprocessing
import os
import resource
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

DATA = Path(os.environ.get("BAYESDECIDE_DATA", Path(__file__).parents[2] / "shared" / "data"))
QUICK = "--quick" in sys.argv


def chosen[T](parts: dict[str, T]) -> dict[str, T]:
    """Return the parts that the command line names, or all of them if it names none."""
    names = [word for word in sys.argv[1:] if not word.startswith("--")]
    if unknown := [name for name in names if name not in parts]:
        sys.exit(f"Unknown: {', '.join(unknown)}. Choose from {', '.join(parts)}.")
    return {name: parts[name] for name in names or parts}


def race(*calls: Callable[[], Any], repeats: int = 3) -> list[tuple[float, Any]]:
    """Run the calls in turn, equally often; return each one's least seconds and last result."""
    rounds: list[list[float]] = []
    # Calls of a few milliseconds need more rounds than asked for to shed their noise.
    while len(rounds) < repeats or (repeats > 1 and sum(map(sum, rounds)) < 0.3):
        results, seconds = [], []  # frees the last results off the clock
        for call in calls:
            start = time.perf_counter()
            results.append(call())
            seconds.append(time.perf_counter() - start)
        rounds.append(seconds)
        if len(rounds) > 1 and sum(map(sum, rounds)) > 10:  # noise no longer matters
            break
    return list(zip(map(min, zip(*rounds, strict=True)), results, strict=True))


def timed[T](call: Callable[[], T], *, repeats: int = 3) -> tuple[float, T]:
    """Time a call that is set against no other."""
    return race(call, repeats=repeats)[0]


def fastest[T](call: Callable[[T], Any], settings: Iterable[T]) -> T:
    """Return the setting with which a trial run is the shortest."""
    return min(settings, key=lambda setting: timed(partial(call, setting), repeats=1)[0])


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
