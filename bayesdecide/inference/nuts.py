"""The general samplers: nutpie, or PyMC's own steps where nutpie cannot run the model."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import xarray as xr
from pytensor.graph.traversal import ancestors

from ..core.blocks import core_count
from .affine import is_random
from .graphs import NUMPY_MODE
from .settings import Sampling
from .trace import to_datatree

_log = logging.getLogger(__name__)

_CANDIDATE_STARTS = 100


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


type _Run = Callable[[_Attempt, Sampling], xr.DataTree]


def nuts_attempts(model: pm.Model, sampling: Sampling) -> Iterator[tuple[str, xr.DataTree]]:
    """Yield the sampler's name and its draws, from ever more careful runs."""
    if any(map(is_random, ancestors([model.logp()]))):
        raise ValueError(
            "The model's log density is random, as with pm.Minibatch or pm.Simulator, and MCMC "
            "needs one that is exact. Give the model all its data, or use pm.fit or pm.sample_smc."
        )
    names = [variable.name for variable in model.free_RVs]
    with _running():
        sampler, run, idata = _first_run(model, names, sampling)
    diverged = False
    for attempt in _ATTEMPTS:
        if attempt.after_divergences and not diverged:
            continue
        size = sampling if attempt is _ATTEMPTS[0] else sampling.enough()
        size = replace(size, draws=size.draws * attempt.multiple)
        if attempt is not _ATTEMPTS[0]:
            with _running():
                idata = run(attempt, size)
        posterior = idata["posterior"].to_dataset()
        if posterior.sizes["draw"] < size.draws or posterior.sizes["chain"] < size.chains:
            raise KeyboardInterrupt  # both samplers swallow it, and return what they have
        stats = {str(name): x.values for name, x in idata["sample_stats"].data_vars.items()}
        diverged = "diverging" in stats and bool(stats["diverging"].any())
        yield sampler, to_datatree(model, {name: posterior[name].values for name in names}, stats)


def _first_run(
    model: pm.Model, names: list[str], sampling: Sampling
) -> tuple[str, _Run, xr.DataTree]:
    """Choose the sampler by trying it: nutpie needs gradients, and labels of plain types."""
    if not model.discrete_value_vars:
        try:
            run = _compile_nutpie(model, names)
            return "nutpie", run, run(_ATTEMPTS[0], sampling)
        except Exception:
            _log.debug("nutpie does not serve this model.", exc_info=True)
    run = partial(_run_pymc, model, names, _starts(model, sampling))
    return "pymc", run, run(_ATTEMPTS[0], sampling)


def _compile_nutpie(model: pm.Model, names: list[str]) -> _Run:
    """Compile the model once for all attempts."""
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
            draws=size.draws,
            chains=size.chains,
            seed=size.seed,
        )

    return run


def _starts(model: pm.Model, sampling: Sampling) -> list[dict[str, Any]]:
    """Return a possible point for each chain, with discrete values that differ if they can.

    PyMC starts all chains at one point. If its steps cannot leave the discrete values there, the
    chains agree, and look like a posterior that is certain of them.
    """
    from pymc.initial_point import make_initial_point_fn

    discrete = [model.values_to_rvs[value] for value in model.discrete_value_vars]
    drawn = {rv: "prior" for rv in discrete if model.rvs_to_initial_values.get(rv) is None}
    jittered = set(model.free_RVs) - set(discrete)
    seeds = np.random.default_rng(sampling.seed).integers(2**30, size=_CANDIDATE_STARTS).tolist()
    logp = model.compile_logp(mode=NUMPY_MODE)
    for options in ({"overrides": drawn, "jitter_rvs": jittered}, {}):
        # A custom distribution may have no way to draw.
        with suppress(NotImplementedError), np.errstate(all="ignore"):
            points = map(make_initial_point_fn(model=model, **options), seeds)
            if possible := [point for point in points if np.isfinite(logp(point))]:
                distinct = {tuple(p[rv.name].tobytes() for rv in discrete): p for p in possible}
                pool = distinct.values() if len(distinct) > 1 else possible
                return list(islice(cycle(pool), sampling.chains))
    raise RuntimeError("No starting point has a finite log density; initval= can give one.")


def _run_pymc(
    model: pm.Model,
    names: list[str],
    starts: list[dict[str, Any]],
    attempt: _Attempt,
    size: Sampling,
) -> xr.DataTree:
    return pm.sample(
        size.draws,
        tune=attempt.tune,
        chains=size.chains,
        cores=1,
        random_seed=size.seed,
        model=model,
        initvals=starts,
        var_names=names,
        nuts_sampler="pymc",
        blas_cores=None,
        quiet=not sys.stderr.isatty(),
        compute_convergence_checks=False,
        **({"target_accept": attempt.target_accept} if _uses_nuts(model) else {}),
    )


def _uses_nuts(model: pm.Model) -> bool:
    """Return whether any variable has a gradient. PyMC refuses options for a step it leaves out."""
    logp = model.logp()
    for value in model.continuous_value_vars:
        with suppress(NotImplementedError, TypeError):  # the second is for an undefined gradient
            pytensor.grad(logp, value)
            return True
    return False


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
