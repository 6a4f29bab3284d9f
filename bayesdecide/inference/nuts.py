"""The general samplers: nutpie, or PyMC's own steps where a variable is discrete."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from typing import NamedTuple

import pymc as pm
import pytensor
import xarray as xr

from ..core.blocks import core_count
from .settings import Sampling
from .trace import to_datatree


class _Attempt(NamedTuple):
    adaptation: str
    target_accept: float
    tune: int
    multiple: int  # of the draws
    after_divergences: bool = False  # whether it is tried only then


_ATTEMPTS = [
    _Attempt("low_rank", 0.8, 800, 1),
    # A funnel's neck needs small steps, and a low-rank metric fitted to its mouth does not help.
    _Attempt("diag", 0.98, 1000, 1, after_divergences=True),
    _Attempt("low_rank", 0.95, 1500, 2),
    _Attempt("diag", 0.99, 3000, 4),
]


def nuts_attempts(model: pm.Model, sampling: Sampling) -> Iterator[tuple[str, xr.DataTree]]:
    """Yield the sampler's name and its draws, from ever more careful runs."""
    names = [variable.name for variable in model.free_RVs]
    with _running():
        sampler, run = _prepared(model, names)
    diverged = False
    for attempt in _ATTEMPTS:
        if attempt.after_divergences and not diverged:
            continue
        size = sampling if attempt is _ATTEMPTS[0] else sampling.enough()
        size = replace(size, draws=size.draws * attempt.multiple)
        with _running():
            idata = run(attempt, size)
        posterior = idata["posterior"].to_dataset()
        if posterior.sizes["draw"] < size.draws or posterior.sizes["chain"] < size.chains:
            raise KeyboardInterrupt  # both samplers swallow it, and return what they have
        stats = {str(name): x.values for name, x in idata["sample_stats"].data_vars.items()}
        diverged = "diverging" in stats and bool(stats["diverging"].any())
        yield sampler, to_datatree(model, {name: posterior[name].values for name in names}, stats)


def _prepared(
    model: pm.Model, names: list[str]
) -> tuple[str, Callable[[_Attempt, Sampling], xr.DataTree]]:
    """Choose the sampler. nutpie's model is compiled once for all attempts."""
    if model.discrete_value_vars:
        return "pymc", partial(_run_pymc, model, names)
    import nutpie

    compiled = nutpie.compile_pymc_model(model, var_names=names)

    def run(attempt: _Attempt, size: Sampling) -> xr.DataTree:
        return nutpie.sample(
            compiled,
            adaptation=attempt.adaptation,
            target_accept=attempt.target_accept,
            tune=attempt.tune,
            cores=min(core_count(), size.chains),
            save_warmup=False,
            progress_bar=sys.stderr.isatty(),
            **asdict(size),
        )

    return "nutpie", run


def _run_pymc(model: pm.Model, names: list[str], attempt: _Attempt, size: Sampling) -> xr.DataTree:
    return pm.sample(
        size.draws,
        tune=attempt.tune,
        chains=size.chains,
        cores=1,
        random_seed=size.seed,
        model=model,
        var_names=names,
        nuts_sampler="pymc",
        blas_cores=None,
        quiet=not sys.stderr.isatty(),
        compute_convergence_checks=False,
        **({"target_accept": attempt.target_accept} if model.continuous_value_vars else {}),
    )


@contextmanager
def _running() -> Iterator[None]:
    # With fast math, code from PyTensor's cache rounds otherwise than new code, and chains part.
    with warnings.catch_warnings(), pytensor.config.change_flags(numba__fastmath=False):
        warnings.filterwarnings("ignore", ".*DataTree.ds", FutureWarning)
        try:
            yield
        except RuntimeError as error:
            raise ValueError(
                "The sampler could not run this model. The usual cause is a NaN in its data, or "
                f"an observation that its priors rule out; model.debug() shows where. ({error})"
            ) from error
