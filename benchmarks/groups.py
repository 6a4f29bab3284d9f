"""Least bulk ESS a second of the whole `sample` call on hierarchical models, beside nutpie's best.

python benchmarks/groups.py [radon] [cbpp] ... [insteval]

Trial runs choose nutpie's adaptation and parametrisation. Each side then runs in a new process
with empty caches. Its first run gives the cold figure, with imports and compiling, and the median
over seeds gives the warm one, without them.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import group_models
import numpy as np
from harness import chosen, own_peak_megabytes, report, timed

MODELS = {write.__name__: write for write in (*group_models.EIGHT, group_models.insteval)}
SLOW = ("verbagg", "election88", "chem97")  # these get short trials
TRIAL_SECONDS = 15


class Run(NamedTuple):
    seconds: float
    draws: np.ndarray  # (chain, draw, parameter)
    divergences: int

    @property
    def ess(self) -> float:
        from arviz_stats.base import array_stats

        return array_stats.ess(self.draws, chain_axis=0, draw_axis=1, method="bulk").min()


def as_run(seconds: float, idata: Any, model: Any) -> Run:
    from agreement import flat

    draws = flat(idata["posterior"], [variable.name for variable in model.free_RVs])
    return Run(seconds, draws, int(idata["sample_stats"]["diverging"].sum()))


def nutpie_sampler(model: Any) -> Any:
    """Compile once. A run returns None if it passes the time limit."""
    import nutpie
    from threadpoolctl import threadpool_limits

    compiled = nutpie.compile_pymc_model(model, var_names=[v.name for v in model.free_RVs])

    def sample(timeout: float | None = None, **settings: Any) -> Any:
        settings = {"chains": 4, "draws": 1000, "save_warmup": False} | settings
        with threadpool_limits(1):  # the chains have the cores
            running = nutpie.sample(compiled, blocking=False, progress_bar=False, **settings)
            try:
                return running.wait(timeout=timeout)
            except TimeoutError:
                return running.cancel()

    return sample


def best_setting(name: str) -> tuple[bool, str]:
    """Return whether to centre, and the adaptation. If no trial ends in time, the usual ones."""
    size = {"chains": 2, "draws": 300, "tune": 300} if name in SLOW else {}
    models = {centred: group_models.model(MODELS[name], centred) for centred in (False, True)}
    samplers, rates = {key: nutpie_sampler(model) for key, model in models.items()}, {}
    for centred, adaptation in product(models, ("diag", "low_rank")):
        trial = partial(samplers[centred], TRIAL_SECONDS, adaptation=adaptation, seed=0, **size)
        seconds, idata = timed(trial, repeats=1)
        rates[centred, adaptation] = as_run(0, idata, models[centred]).ess / seconds if idata else 0
    print(name, {key: round(rate, 1) for key, rate in rates.items()}, file=sys.stderr)
    return max(rates, key=rates.get)


def child(path: str, name: str, centred: str, adaptation: str) -> None:
    model = group_models.model(MODELS[name], centred == "True")
    if adaptation:
        sample = partial(nutpie_sampler(model), adaptation=adaptation)
    else:
        import bayesdecide as bd

        sample = partial(bd.sample, model)
    first, ended = timed(partial(sample, seed=1), repeats=1), time.time()
    peak = own_peak_megabytes()
    seeds = () if name == "insteval" else (2, 3)
    others = [timed(partial(sample, seed=seed), repeats=1) for seed in seeds]
    runs = [tuple(as_run(*result, model)) for result in (first, *others)]
    Path(path).write_bytes(pickle.dumps((ended, peak, runs)))


def from_cold(name: str, centred: bool, adaptation: str = "") -> tuple[float, float, list[Run]]:
    """Return the seconds to the first posterior, the peak memory by then, and the runs."""
    with tempfile.TemporaryDirectory() as folder:
        caches = {"NUMBA_CACHE_DIR": folder, "PYTENSOR_FLAGS": f"base_compiledir={folder}"}
        start, path = time.time(), Path(folder) / "runs"
        command = [sys.executable, __file__, "--child", path, name, str(centred), adaptation]
        subprocess.run(command, env=os.environ | caches, check=True)
        ended, peak, runs = pickle.loads(path.read_bytes())
    return ended - start, peak, [Run(*run) for run in runs]


def compare(name: str) -> dict[str, Any]:
    from agreement import assert_same_posterior

    centred, adaptation = best_setting(name)
    (our_cold, _, ours), (their_cold, _, theirs) = (
        from_cold(name, centred, side) for side in ("", adaptation)
    )
    rates = [median(run.ess / run.seconds for run in runs) for runs in (ours, theirs)]
    row = {
        "model": name,
        "nutpie's best": f"{'centred' if centred else 'non-centred'}, {adaptation}",
        "its divergences": theirs[0].divergences,
        "our s": median(run.seconds for run in ours),
        "nutpie s": median(run.seconds for run in theirs),
        "our ESS/s": rates[0],
        "nutpie ESS/s": rates[1],
        "x": rates[0] / rates[1],
        "our cold s": our_cold,
        "nutpie cold s": their_cold,
        "cold x": ours[0].ess / our_cold / (theirs[0].ess / their_cold),
    }
    print(row, file=sys.stderr)
    return row | {"largest gap in errors": assert_same_posterior(ours[0].draws, theirs[0].draws)}


def main() -> None:
    names = list(chosen(MODELS))
    if rows := [compare(name) for name in names if name != "insteval"]:
        means = {key: geometric_mean(row[key] for row in rows) for key in ("x", "cold x")}
        report(
            "Hierarchical models, 4 chains of 1,000", [*rows, {"model": "geometric mean"} | means]
        )
    if "insteval" in names:
        cold, peak, (run,) = from_cold("insteval", centred=False)
        report("InstEval", [{"s": run.seconds, "cold s": cold, "ESS": run.ess, "peak MB": peak}])


if __name__ == "__main__":
    child(*sys.argv[2:]) if sys.argv[1:2] == ["--child"] else main()
