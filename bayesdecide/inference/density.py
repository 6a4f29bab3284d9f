"""Checking a fast sampler's density against the PyMC model's own, before the sampler may run.

PyMC's log density graphs are run node by node on plain arrays. That shares nothing with our
reading of the model as linear or conjugate, and takes milliseconds where compiling takes seconds.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.traversal import toposort
from scipy import linalg, special

from ..core.aliases import Floats
from .affine import require, run_graph
from .laplace import Mode
from .linear_form import LinearForm

_SEED = 0  # so that a model takes the same path under every seed of the user's


class ModelDensity:
    """The log density of each variable of a model, in the free variables' own terms.

    These are the terms of ``model.logp()``, whose rewriting of the whole graph takes four times
    as long and changes nothing for the distributions that the fast samplers read.
    """

    def __init__(self, model: pm.Model) -> None:
        require(not model.potentials and type(model).logp is pm.Model.logp)
        self._free = model.free_RVs
        self._values = [variable.type() for variable in self._free]
        observed = [model.rvs_to_values[variable] for variable in model.observed_RVs]
        pairs = zip([*self._free, *model.observed_RVs], self._values + observed, strict=True)
        self._outputs = [pm.logp(variable, value) for variable, value in pairs]
        self._outputs += map(_round_trip, [model] * len(self._free), self._free, self._values)
        varying, constant = _split(self._outputs, [*self._free, *self._values])
        self._constants = dict(zip(constant, run_graph(constant), strict=True))
        dtypes = {getattr(variable.type, "dtype", None) for variable in varying}
        self.rounding = float(np.finfo("float32" if "float32" in dtypes else "float64").eps)
        self.tolerance = 1e-3 if "float32" in dtypes else 1e-5

    def __call__(self, point: Mapping[str, Floats]) -> tuple[float, list[Floats]]:
        """Return the log prior, and each observed variable's log likelihood of each case."""
        values = [np.asarray(point[variable.name]) for variable in self._free]
        given = dict(zip([*self._free, *self._values], values * 2, strict=True))
        with np.errstate(all="ignore"):
            results = run_graph(self._outputs, self._constants | given)
        count = len(values)
        # A transform confines its variable to the values that come back from it unchanged.
        for value, back in zip(values, results[-count:], strict=True):
            require((abs(back - value) <= self.tolerance * abs(value).max(initial=0)).all())
        return sum(float(np.sum(term)) for term in results[:count]), results[count:-count]

    def require_proportional(self, ours: Sequence[float], theirs: Sequence[float]) -> None:
        """Require two log densities to differ by the same amount at every point."""
        shift = np.subtract(ours, theirs)
        allowed = self.tolerance * (1 + np.abs(theirs)) + 100 * self.rounding * np.abs(ours)
        require(np.isfinite(shift).all() and (abs(shift - shift[0]) <= allowed + allowed[0]).all())


def check_beta(model: pm.Model, alpha: Floats, beta: Floats) -> None:
    """Raise `OtherForm` unless the model's posterior is this Beta, in its bulk and far outside."""
    density, rng = ModelDensity(model), np.random.default_rng(_SEED)
    far = special.expit(rng.normal(0, 4, alpha.shape))
    points = [rng.beta(alpha, beta), rng.beta(alpha, beta), rng.random(alpha.shape), far, 1 - far]
    ours, theirs = [], []
    for rate in np.clip(points, density.rounding**0.5, 1 - density.rounding**0.5):
        prior, likelihoods = density({model.free_RVs[0].name: rate})
        theirs.append(prior + sum(float(np.sum(term)) for term in likelihoods))
        ours.append(float(np.sum((alpha - 1) * np.log(rate) + (beta - 1) * np.log1p(-rate))))
    density.require_proportional(ours, theirs)


def check_linear_form(model: pm.Model, form: LinearForm, mode: Mode) -> None:
    """Raise `OtherForm` unless the form has the model's prior, and its likelihood of each case.

    Two points lie about the mode, and two lie far out in the prior on opposite sides.
    """
    density, posterior = ModelDensity(model), form.posterior
    noise = np.random.default_rng(_SEED).standard_normal((3, len(mode.theta)))
    near = linalg.solve_triangular(mode.cholesky.T, noise[:2].T, check_finite=False).T * [[1], [8]]
    far = noise[2] / np.sqrt(np.diag(posterior.precision)) * [[3], [-3]]
    points = np.vstack([mode.theta + near, posterior.mean + far])
    values, priors = form.unpack(points), []
    for at, theta in enumerate(points):
        prior, (cases,) = density({name: value[at] for name, value in values.items()})
        priors.append(prior)
        # Uncompiled, log(1 - p) loses its digits as p nears 1, so probabilities are compared.
        ours, theirs = np.exp(posterior.likelihood.pointwise(theta)), np.exp(cases).ravel()
        require(ours.shape == theirs.shape)
        require((abs(ours - theirs) <= density.tolerance * ours + 8 * density.rounding).all())
    density.require_proportional([posterior.log_prior(theta) for theta in points], priors)


def _round_trip(model: pm.Model, variable: Any, value: Any) -> Any:
    """Return `value` as it comes back from the space in which PyMC would sample it."""
    if (transform := model.rvs_to_transforms[variable]) is None:
        return value
    inputs = variable.owner.inputs
    return transform.backward(transform.forward(value, *inputs), *inputs)


def _split(outputs: list[Any], inputs: list[Any]) -> tuple[set[Any], list[Any]]:
    """Return the variables that depend on `inputs`, and the others that they are computed from."""
    varying, constant = set(inputs), []
    for node in toposort(outputs, blockers=inputs):
        if not varying.isdisjoint(node.inputs):
            constant += [variable for variable in node.inputs if variable not in varying]
            varying.update(node.outputs)
    return varying, constant
