"""The general samplers: nutpie, or PyMC's own steps where nutpie cannot run the model."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor
import xarray as xr
from pytensor.graph.traversal import ancestors

from ..core.blocks import core_count
from .affine import holds_generator
from .convergence import diagnose
from .graphs import NUMPY_MODE
from .nodes import is_a
from .nuts_plan import PILOT, Attempt, Failure, first_attempt, next_attempt
from .settings import Sampling
from .trace import to_datatree
from .validation import check_proper

_log = logging.getLogger(__name__)

_CANDIDATE_STARTS = 100


class _Sampler(NamedTuple):
    name: str
    run: Callable[[Attempt], xr.DataTree]
    parameters: int | None = None  # their number; None if there is no choice of adaptation
    pilot: xr.DataTree | None = None


def nuts_attempts(model: pm.Model, sampling: Sampling) -> Iterator[tuple[str, xr.DataTree]]:
    """Yield the sampler's name and its draws. Each further run is tuned on the last's failures."""
    if any(map(holds_generator, ancestors([model.logp()]))):
        raise ValueError(
            "The model's log density is random, as with pm.Minibatch or pm.Simulator, and MCMC "
            "needs one that is exact. Give the model all its data, or use pm.fit or pm.sample_smc."
        )
    names = [variable.name for variable in model.free_RVs]
    with _sampler_context():
        sampler = _choose_sampler(model, names, sampling)
    steps = 0.0
    if sampler.pilot is not None:
        check_proper(model, sampler.pilot["posterior"].to_dataset())
        steps = _mean_steps(sampler.pilot)
    attempt: Attempt | None = first_attempt(sampling, sampler.parameters, steps)
    failures = []
    while attempt is not None:
        _log.info("Sampling with %s: %s", sampler.name, attempt)
        with _sampler_context():
            run = _run_to_end(sampler.run, attempt)
        posterior = run["posterior"].to_dataset()
        stats = {str(name): x.values for name, x in run["sample_stats"].data_vars.items()}
        idata = to_datatree(model, {name: posterior[name].values for name in names}, stats)
        yield sampler.name, idata
        check_proper(model, posterior)
        failures.append(Failure(attempt, diagnose(idata, names, sampler.name), _mean_steps(run)))
        _log.info("%s", failures[-1].diagnostics)
        attempt = next_attempt(failures, sampling, sampler.parameters)


def _run_to_end(run: Callable[[Attempt], xr.DataTree], attempt: Attempt) -> xr.DataTree:
    idata = run(attempt)
    sizes = idata["posterior"].sizes
    if sizes["draw"] < attempt.draws or sizes["chain"] < attempt.chains:
        raise KeyboardInterrupt  # both samplers swallow it, and return what they have
    return idata


def _mean_steps(idata: xr.DataTree) -> float:
    stats = idata["sample_stats"]
    return float(stats["n_steps"].mean()) if "n_steps" in stats else 0.0


def _choose_sampler(model: pm.Model, names: list[str], sampling: Sampling) -> _Sampler:
    """Choose the sampler by trying it: nutpie needs gradients, and labels of plain types."""
    if not model.discrete_value_vars:
        try:
            return _nutpie(model, names, sampling.seed)
        except Exception:
            _log.debug("nutpie does not serve this model.", exc_info=True)
    starts = _starts(model, sampling)
    return _Sampler("pymc", partial(_run_pymc, model, names, starts, sampling.seed))


def _nutpie(model: pm.Model, names: list[str], seed: int) -> _Sampler:
    """Compile the model once for all attempts, and run the pilot."""
    import nutpie

    compiled = nutpie.compile_pymc_model(model, var_names=names)

    def run(attempt: Attempt) -> xr.DataTree:
        return nutpie.sample(
            compiled,
            **asdict(attempt),
            seed=seed,
            cores=min(core_count(), attempt.chains),
            save_warmup=False,
            progress_bar=sys.stderr.isatty() and attempt is not PILOT,
        )

    return _Sampler("nutpie", run, compiled.n_dim, _run_to_end(run, PILOT))


def _starts(model: pm.Model, sampling: Sampling) -> list[dict[str, np.ndarray]]:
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
    starts: list[dict[str, np.ndarray]],
    seed: int,
    attempt: Attempt,
) -> xr.DataTree:
    return pm.sample(
        attempt.draws,
        tune=attempt.tune,
        chains=attempt.chains,
        cores=1,
        random_seed=seed,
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
def _sampler_context() -> Iterator[None]:
    """Make sampling reproducible and quiet, and turn a sampler's failure into a `ValueError`."""
    # With fast math, PyTensor's cached code rounds differently from new code, so seeded draws
    # would differ between runs.
    with warnings.catch_warnings(), pytensor.config.change_flags(numba__fastmath=False):
        warnings.filterwarnings("ignore", ".*DataTree.ds", FutureWarning)
        warnings.filterwarnings("ignore", "PyTensor could not link")  # Numba has its own BLAS
        try:
            yield
        except RuntimeError as error:
            raise ValueError(
                "The sampler could not run this model. The usual cause is a NaN in its data, or "
                f"an observation that its priors rule out; model.debug() shows where. ({error})"
            ) from error
        except BaseException as error:
            if not is_a(error, "PanicException"):  # from Rust, and not an Exception
                raise
            raise ValueError(
                "The sampler broke down on this model. The usual cause is an improper posterior, "
                "or numbers that overflow: give each parameter a proper prior, and standardise "
                f"the data. ({error})"
            ) from error
