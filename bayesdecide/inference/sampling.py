"""Sampling any PyMC model by the fastest exact method that suits it, until it converges."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace

import numpy as np
import pymc as pm
import xarray as xr

from ..core.blocks import one_blas_thread
from ..core.diagnostics import ConvergenceError
from ..core.errors import quiet_arviz
from ..core.samples import Seed, resolve_seed
from .affine import OtherForm
from .conjugate import beta_posterior
from .convergence import diagnose
from .laplace import find_mode
from .likelihood import Likelihood
from .linear_form import linear_form
from .nuts import nuts_attempts
from .settings import CHAINS, DRAWS, Sampled, Sampling, exact, stamped
from .split_hmc import Unsuited, sample_split_hmc
from .trace import to_datatree


def sample(
    model: pm.Model, *, seed: Seed = None, draws: int = DRAWS, chains: int = CHAINS
) -> xr.DataTree:
    """Sample a PyMC model, and return its posterior only if it converged.

    A Beta prior on Binomial data is drawn exactly. A Bernoulli or categorical likelihood of a
    linear predictor with Gaussian priors goes to split HMC. All else goes to nutpie, as does a
    run that fails. Convergence means R-hat at most 1.01, bulk and tail ESS of 400 or more, and
    no divergence; a run that misses these is repeated with smaller steps and more draws.

    Parameters
    ----------
    model : pymc.Model
    seed : int or Generator, optional
        The same seed gives the same draws on any number of cores.
    draws, chains : int
        The least number of draws in each chain, and the number of chains.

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
    idata, diagnostics = sample_checked(model, Sampling(draws, chains, resolve_seed(seed)))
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
    if not isinstance(model, pm.Model):
        raise ValueError(f"Expected a pymc.Model, but got a {type(model).__name__}.")
    if not model.free_RVs:
        raise ValueError("The model has no free variable, so there is nothing to sample.")
    with suppress(OtherForm):
        alpha, beta = beta_posterior(model)
        size = (sampling.chains, sampling.draws, *alpha.shape)
        rates = np.random.default_rng(sampling.seed).beta(alpha, beta, size)
        return exact(to_datatree(model, {model.free_RVs[0].name: rates}), sampling)
    names = [variable.name for variable in model.free_RVs]
    with one_blas_thread():
        for sampler, idata in _attempts(model, sampling, likelihood):
            diagnostics = diagnose(idata, names, sampler)
            if diagnostics.ok:
                break
    return stamped(idata, diagnostics, sampling)


def _attempts(
    model: pm.Model, sampling: Sampling, likelihood: Likelihood | None
) -> Iterator[tuple[str, xr.DataTree]]:
    with suppress(OtherForm, Unsuited, np.linalg.LinAlgError):
        form = linear_form(model)
        posterior = replace(form.posterior, likelihood=likelihood or form.posterior.likelihood)
        mode = find_mode(posterior)
        for thin, size in [(1, sampling), (3, sampling.enough())]:
            run = sample_split_hmc(posterior, mode, thin=thin, **asdict(size))
            yield "split_hmc", to_datatree(model, form.unpack(run.draws), run.stats)
        if likelihood:
            return
    if likelihood:
        raise ValueError(
            "Only split HMC runs over partitions, and it does not suit this posterior. Use fewer "
            "features or tighter priors, or load the table with .compute(), so that NUTS can run."
        )
    yield from nuts_attempts(model, sampling)
