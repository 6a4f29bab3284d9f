"""Sampling any PyMC model by the fastest exact method that suits it, until it converges."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pymc as pm
import xarray as xr

from ..core.aliases import Floats
from ..core.blocks import one_blas_thread
from ..core.diagnostics import ConvergenceError
from ..core.errors import quiet_arviz
from ..core.samples import Seed, resolve_seed
from .conjugate import beta_posterior
from .convergence import diagnose
from .density import ModelDensity, check_beta, check_linear_form, probes
from .effects_mode import SeparateModes
from .latent import SamplerFailed
from .likelihood import Likelihood
from .linear_form import linear_form
from .modes import find_start
from .nodes import NotLinear
from .nuts import nuts_attempts
from .runs import split_hmc_runs
from .settings import CHAINS, DRAWS, Sampled, Sampling, exact, stamped
from .trace import to_datatree
from .validation import check_model

_log = logging.getLogger(__name__)


def sample(
    model: pm.Model | None = None,
    *,
    seed: Seed = None,
    draws: int = DRAWS,
    chains: int = CHAINS,
    target_accept: float | None = None,
) -> xr.DataTree:
    """Sample a PyMC model, and return its posterior only if it converged.

    A Beta prior on Binomial data is drawn exactly. A latent Gaussian model, such as a multilevel
    regression, goes to split HMC. Either runs only if its density matches the model's own at
    several points. All else goes to nutpie, as does a run that fails.

    Convergence means R-hat at most 1.01, bulk and tail ESS of 400 or more, no divergence and no
    stuck chain; a run that misses these is repeated with smaller steps and more draws.

    Parameters
    ----------
    model : pymc.Model, optional
        By default that of the enclosing ``with`` block.
    seed : int or Generator, optional
        The same seed gives the same draws on any number of cores.
    draws, chains : int
        The least number of draws in each chain, and the number of chains.
    target_accept : float, optional
        The least acceptance rate to tune for. A higher one means smaller steps.

    Returns
    -------
    DataTree
        ``posterior.attrs`` records the ``sampler`` that ran and the ``seed``.

    Raises
    ------
    ConvergenceError
        If the last attempt fails too. It carries that attempt's draws.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     _ = pm.Binomial("heads", 10, pm.Beta("p", 1, 1), observed=7)
    >>> sample(model, seed=1).posterior.attrs["sampler"]
    'exact'
    """
    if model is None:
        model = pm.Model.get_context(error_if_none=False)
    if model is None:
        raise ValueError("No model was given: pass one, or call sample() inside `with model:`.")
    sampling = Sampling(draws, chains, resolve_seed(seed), target_accept)
    idata, diagnostics = sample_checked(model, sampling)
    if not diagnostics.ok:
        raise ConvergenceError(idata, diagnostics)
    quiet_arviz()
    return idata


def sample_checked(
    model: pm.Model, sampling: Sampling, likelihood: Likelihood | None = None
) -> Sampled:
    """Return the first attempt that converges, or else the last one.

    A `likelihood` replaces the model's own: that of all partitions, for a model of a few rows.
    """
    check_model(model)
    if (rates := _beta_draws(model, sampling)) is not None:
        return exact(to_datatree(model, {model.free_RVs[0].name: rates}), sampling)
    with one_blas_thread():
        for idata, diagnostics in _attempts(model, sampling, likelihood):  # noqa: B007
            if diagnostics.ok:
                break
    return stamped(idata, diagnostics, sampling)


def _beta_draws(model: pm.Model, sampling: Sampling) -> Floats | None:
    with _fall_back_on_error("The exact Beta sampler"):
        alpha, beta = beta_posterior(model)
        check_beta(model, alpha, beta)
        size = (sampling.chains, sampling.draws, *alpha.shape)
        return np.random.default_rng(sampling.seed).beta(alpha, beta, size)
    return None


def _attempts(
    model: pm.Model, sampling: Sampling, likelihood: Likelihood | None
) -> Iterator[Sampled]:
    if likelihood is None:
        with _fall_back_on_error("Split HMC"):
            yield from _split_hmc_attempts(model, sampling, None)
        _log.info("No fast sampler serves this model, so NUTS takes over.")
        for sampler, idata in nuts_attempts(model, sampling):
            yield idata, diagnose(idata, _names(model), sampler)
        return
    try:
        yield from _split_hmc_attempts(model, sampling, likelihood)
    except (NotLinear, SamplerFailed, np.linalg.LinAlgError) as error:
        raise ValueError(
            "Only split HMC runs over partitions, and it does not suit this posterior. Use fewer "
            "features or tighter priors, or load the table with .compute(), so that NUTS can run."
        ) from error


def _split_hmc_attempts(
    model: pm.Model, sampling: Sampling, likelihood: Likelihood | None
) -> Iterator[Sampled]:
    with np.errstate(all="ignore"):
        form = linear_form(model)
        density = ModelDensity(model)
        start = find_start(
            replace(form.posterior, likelihood=likelihood or form.posterior.likelihood)
        )
        check_linear_form(density, form, *probes(start))
    for run in split_hmc_runs(start, sampling):
        if len(run.hyper):  # rounding is worst where a scale is at its least or greatest
            ends = np.unique([run.hyper.argmin(axis=1), run.hyper.argmax(axis=1)])
            check_linear_form(density, form, run.hyper[:, ends], run.theta[:, ends])
        form.require_light_tails(run.hyper, run.theta)
        log_jacobian, draws = form.unpack(run.hyper, run.theta)
        stats = run.stats | {"lp": run.stats["lp"] - log_jacobian}
        draws = {name: draws[name] for name in _names(model)}
        idata = to_datatree(model, _by_chain(draws, sampling), _by_chain(stats, sampling))
        idata["posterior"].attrs["walkers"] = run.walkers
        diagnostics = diagnose(idata, _names(model), "split_hmc", walkers=run.walkers)
        yield idata, diagnostics
        if len(run.theta.T) >= DRAWS * CHAINS and not run.may_converge(diagnostics.r_hat):
            return


def _by_chain(arrays: dict[str, Floats], sampling: Sampling) -> dict[str, Floats]:
    return {name: x.reshape(sampling.chains, -1, *x.shape[1:]) for name, x in arrays.items()}


def _names(model: pm.Model) -> list[str]:
    return [variable.name for variable in model.free_RVs]


@contextmanager
def _fall_back_on_error(sampler: str) -> Iterator[None]:
    """Give up a fast sampler on any error: the general one will sample the model, or explain."""
    try:
        yield
    except SeparateModes:
        raise
    except Exception:
        _log.debug("%s does not serve this model.", sampler, exc_info=True)
