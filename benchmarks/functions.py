"""Every public function on a small and a large input, and its growth over ten times the size.

Names on the command line pick jobs, as in ``python benchmarks/functions.py fit_decide``.
``--quick`` runs each at a tenth of its large size alone.
"""

import sys
import tracemalloc
from collections.abc import Callable
from typing import Any

import lending_jobs  # noqa: F401  (adds its jobs)
import model_jobs  # noqa: F401
from harness import QUICK, chosen, race, report, timed
from jobs import JOBS, Job

SMALL = 200


def traced_megabytes(call: Callable[[], Any]) -> float:
    """Return the peak of what Python, NumPy and Numba allocate during a call."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def side_by_side(name: str, job: Job, size: int) -> tuple[float, float]:
    sides = job.sides(size)
    (seconds, answer), (peer_seconds, expected) = race(sides.ours, sides.theirs)
    try:
        sides.check(answer, expected)
    except AssertionError as error:
        error.add_note(f"in {name} at a size of {size}")
        raise
    return seconds, peer_seconds / seconds


def measure(name: str, job: Job) -> dict[str, Any]:
    if QUICK:
        seconds, times = side_by_side(name, job, job.large // 10)
        return {"job": name, "beside": job.peer, "size": job.large // 10, "s": seconds, "x": times}
    small, large = (side_by_side(name, job, size) for size in (SMALL, job.large))
    tenth, whole = (job.sides(size).ours for size in (job.large // 10, job.large))
    return {
        "job": name,
        "beside": job.peer,
        "small ms": 1000 * small[0],
        "small x": small[1],
        "large size": job.large,
        "large s": large[0],
        "large x": large[1],
        "time growth": large[0] / timed(tenth)[0],
        "memory growth": traced_megabytes(whole) / traced_megabytes(tenth),
    }


def main() -> None:
    rows = []
    for name, job in chosen(JOBS).items():
        rows.append(measure(name, job))
        print(
            *(f"{x:.3g}" if isinstance(x, float) else x for x in rows[-1].values()), file=sys.stderr
        )
    report(f"Functions (small: a size of {SMALL}; x: times faster than the other)", rows)


if __name__ == "__main__":
    main()
