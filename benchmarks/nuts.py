"""A whole `fit` call beside nutpie on the same model, with compiling off both clocks."""

from collections.abc import Callable
from functools import partial
from statistics import median

import nutpie
import xarray as xr
from agreement import assert_same_posterior, flat
from arviz_stats.base import array_stats
from harness import race
from threadpoolctl import threadpool_limits

import bayesdecide as bd

SEEDS = (1, 2, 3)
# Low-rank adaptation needs a quarter of its default warm-up on these models, and the limit on
# depth only cuts short its first, badly scaled trajectories.
SETTINGS = {"adaptation": "low_rank", "tune": 200, "maxdepth": 5}


def sample(compiled: object, seed: int) -> xr.DataTree:
    with threadpool_limits(1):  # the chains have the cores
        return nutpie.sample(
            compiled,
            draws=1000,
            chains=4,
            seed=seed,
            progress_bar=False,
            save_warmup=False,
            **SETTINGS,
        )


def beside_nutpie(fit: Callable[..., bd.Fit]) -> dict[str, float]:
    """Return each side's median, over the same seeds, of its time and least bulk ESS a second."""
    model = fit(seed=0).model  # also loads our kernels
    compiled, names = nutpie.compile_pymc_model(model), [rv.name for rv in model.free_RVs]
    runs = []
    for seed in SEEDS:
        (ours, fitted), (theirs, idata) = race(
            partial(fit, seed=seed), partial(sample, compiled, seed), repeats=1
        )
        a, b = (flat(tree["posterior"], names) for tree in (fitted.idata, idata))
        ess = [array_stats.ess(x, chain_axis=0, draw_axis=1, method="bulk").min() for x in (a, b)]
        runs.append((ours, theirs, ess[0] / ours, ess[1] / theirs, assert_same_posterior(a, b)))
    *figures, gaps = zip(*runs, strict=True)
    row = dict(
        zip(("our s", "nutpie s", "our ESS/s", "nutpie ESS/s"), map(median, figures), strict=True)
    )
    return row | {"x": row["our ESS/s"] / row["nutpie ESS/s"], "largest gap in errors": max(gaps)}
