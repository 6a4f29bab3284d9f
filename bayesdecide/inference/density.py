"""Checking a fast sampler's density against the PyMC model's own, before the sampler may run.

PyMC's log density graphs are run node by node on plain arrays. That shares nothing with our
reading of the model as linear or conjugate, and takes milliseconds where compiling takes seconds.
"""

from collections.abc import Mapping

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike
from pytensor.graph import Variable
from scipy import special

from ..core.aliases import Floats
from .affine import GraphFunction
from .cones import Cone
from .distributions import NegativeBinomial
from .likelihood import Cases
from .linear_form import LinearForm
from .modes import Start
from .nodes import reading, require
from .terms import log_density, with_observations

_SEED = 0  # so that a model takes the same path under every seed of the user's
_SATURATED = 30  # a linear predictor beyond which an uncompiled density has no digits left


class ModelDensity:
    """The log density of each variable and Potential of a model, in the free variables' own terms.

    These are the terms of ``model.logp()``, whose rewriting of the whole graph takes four times
    as long and changes nothing for the distributions that the fast samplers read.
    """

    def __init__(self, model: pm.Model) -> None:
        require(type(model).logp is pm.Model.logp, "the model overrides logp")
        self._free, others = model.free_RVs, [*model.observed_RVs, *model.potentials]
        self._variables = [*self._free, *others]
        values = [variable.type() for variable in self._free]
        outputs = [pm.logp(*pair, warn_rvs=False) for pair in zip(self._free, values, strict=True)]
        outputs += [log_density(model, variable) for variable in others]
        outputs += [_round_trip(model, *pair) for pair in zip(self._free, values, strict=True)]
        self._function = GraphFunction([*self._free, *values], with_observations(model, outputs))
        dtypes = {getattr(variable.type, "dtype", None) for variable in self._function.varying}
        self.rounding = float(np.finfo("float32" if "float32" in dtypes else "float64").eps)
        self.tolerance = 1e-3 if "float32" in dtypes else 1e-5

    def __call__(self, point: Mapping[str, Floats]) -> dict[Variable, Floats]:
        """Return each term, elementwise."""
        values = [np.asarray(point[variable.name]) for variable in self._free]
        results = self._function(*values, *values)
        # A transform confines its variable to the values that come back from it unchanged.
        for value, back in zip(values, results[-len(values) :], strict=True):
            unchanged = abs(back - value) <= self.tolerance * abs(value).max(initial=0)
            require(unchanged.all(), "a transform narrows the support of a variable")
        return dict(zip(self._variables, results, strict=False))

    def require_proportional(
        self, ours: ArrayLike, theirs: ArrayLike, rounding: Floats | float = 0.0
    ) -> None:
        """Require two log densities over (..., point) to differ by a constant.

        `rounding` bounds the rounding error of PyMC's, `theirs`. It is infinite at any point to
        skip.
        """
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        with np.errstate(invalid="ignore"):
            shift = ours - theirs
            allowed = self.tolerance * (1 + abs(ours - ours[..., :1])) + rounding
            allowed += 1000 * self.rounding * abs(ours)
            allowed += allowed[..., :1]
            agrees = np.isinf(allowed) | (abs(shift - shift[..., :1]) <= allowed)
        require(agrees.all(), "the sampler's log density differs from the model's")
        require(np.isfinite(ours).all(), "the log density is not finite")


def check_beta(model: pm.Model, alpha: Floats, beta: Floats) -> None:
    """Raise `NotLinear` unless the model's posterior is this Beta, in its bulk and far outside."""
    density, rng = ModelDensity(model), np.random.default_rng(_SEED)
    far = special.expit(rng.normal(0, 4, alpha.shape))
    points = [rng.beta(alpha, beta), rng.beta(alpha, beta), rng.random(alpha.shape), far, 1 - far]
    ours, theirs = [], []
    for rate in np.clip(points, density.rounding**0.5, 1 - density.rounding**0.5):
        theirs.append(sum(map(np.sum, density({model.free_RVs[0].name: rate}).values())))
        ours.append(float(np.sum((alpha - 1) * np.log(rate) + (beta - 1) * np.log1p(-rate))))
    density.require_proportional(ours, theirs)


def probes(start: Start) -> tuple[Floats, Floats]:
    """Return hyperparameters and effects: two points about the mode, and two far on each side."""
    rng, approximation = np.random.default_rng(_SEED), start.approximation
    spread = np.sqrt(start.covariance.diagonal())[:, None]
    hyper = start.hyper + spread.clip(max=0.5) * rng.normal(size=(len(spread), 4)) * [0, 1, 3, 3]
    factor, mean = approximation.at(approximation.model.hyper(start.hyper)[1])
    noise = rng.standard_normal((len(mean), 3))[:, [0, 1, 2, 2]] * [1, 8, 1000, -1000]
    return hyper, approximation.theta + factor.solve_transposed(mean + noise)


def check_linear_form(
    density: ModelDensity, form: LinearForm, hyper: Floats, theta: Floats
) -> None:
    """Raise `NotLinear` unless the form has the model's density at these points, case by case."""
    posterior, (log_jacobian, values) = form.posterior, form.unpack(hyper, theta)
    points = [{name: value[at] for name, value in values.items()} for at in range(theta.shape[1])]
    terms = list(map(density, points))
    log_hyper, scales = posterior.hyper(hyper)
    columns = posterior.columns.values(scales, theta)
    ours = log_hyper - log_jacobian + posterior.log_gaussian(scales, theta)
    for variable, cases in form.cases.items():
        if variable.name in values:  # a prior, whose normaliser is in the hyperparameters' density
            ours += cases.value(columns, scales)
        else:
            theirs = np.stack([point.pop(variable).ravel() for point in terms], axis=1)
            with reading(variable):
                _check_cases(density, cases, columns, scales, theirs)
    density.require_proportional(ours, [sum(map(np.sum, point.values())) for point in terms])


def _check_cases(
    density: ModelDensity, cases: Cases, columns: Floats, scales: Floats, theirs: Floats
) -> None:
    ours, extreme = cases.pointwise(columns, scales), abs(cases.predictor(columns)).max(axis=1)
    # Uncompiled, log(1 - p) loses its digits as p nears 1, once for each trial.
    trials = 1 + cases.weights[:, None]
    distribution = cases.distribution
    if isinstance(distribution, NegativeBinomial):
        alpha = distribution.dispersions @ scales
        trials = trials * ((1 + distribution.counts) * (alpha + 1 / alpha)).max(axis=0)
    rounding = 8 * density.rounding * trials * np.exp(np.minimum(extreme, _SATURATED))
    rounding[extreme > _SATURATED] = np.inf
    if ours.shape != theirs.shape:  # a Potential that sums its cases
        ours, theirs, rounding = (x.sum(axis=0) for x in (ours, theirs, rounding))
        require(rounding[:2].max() < 0.01)
    density.require_proportional(ours, theirs, rounding)


def _round_trip(model: pm.Model, variable: Variable, value: Variable) -> Variable:
    """Return `value` as it comes back from the space in which PyMC would sample it."""
    transform = model.rvs_to_transforms[variable]
    if transform is None or type(transform) is Cone:  # the sampler enforces a cone's constraints
        return value
    inputs = variable.owner.inputs
    return transform.backward(transform.forward(value, *inputs), *inputs)
