"""Exact draws for a PyMC model that is a Beta prior under Binomial or Bernoulli data."""

import numpy as np
import pymc as pm
from scipy import sparse

from ..core.aliases import Floats
from .affine import Affine, run_graph
from .linear_form import shapes_of
from .nodes import is_a, require
from .terms import distribution_parameters, transform_name


def beta_posterior(model: pm.Model) -> tuple[Floats, Floats]:
    """Return the two Beta parameters of the posterior, or raise `NotLinear`."""
    require(len(model.free_RVs) == 1 and not model.potentials)
    (rate,) = model.free_RVs
    require(is_a(rate.owner.op, "BetaRV"))
    require(transform_name(model, rate) in (None, "LogOddsTransform"))
    prior = run_graph(distribution_parameters(rate))
    shape = shapes_of([rate])[rate]
    alpha, beta = (np.broadcast_to(value, shape).astype(float).ravel() for value in prior)
    require((alpha > 0).all() and (beta > 0).all())
    given = {rate: Affine(sparse.eye_array(len(alpha), format="csr"), np.zeros(shape))}
    for observed in model.observed_RVs:
        require(is_a(observed.owner.op, "BinomialRV", "BernoulliRV"))
        symbolic = [*distribution_parameters(observed), model.rvs_to_values[observed]]
        *trials, chance, heads = run_graph(symbolic, given)
        require(isinstance(chance, Affine) and not any(isinstance(n, Affine) for n in trials))
        heads = heads.astype(float)
        tails = (trials[0] if trials else 1) - heads
        selection = chance.broadcast(heads.shape).matrix
        # Each observation must use one rate as it is.
        require((np.diff(selection.indptr) == 1).all() and (selection.data == 1).all())
        require(not chance.offset.any() and (heads >= 0).all() and (tails >= 0).all())
        alpha, beta = alpha + heads.ravel() @ selection, beta + tails.ravel() @ selection
    return alpha.reshape(shape), beta.reshape(shape)
