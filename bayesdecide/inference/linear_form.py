"""Recognising a PyMC model as a latent Gaussian one, and taking its numbers.

Its free variables are effects, in which every term is linear, and a few hyperparameters.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm
from pymc.pytensorf import resolve_shapes
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from scipy import sparse

from ..core.aliases import Floats
from . import distributions
from .affine import Affine, Monomials, Value, dependents, operation, run_graph
from .elimination import Indices
from .hyperparameters import Hyperparameters
from .latent import Columns, LatentModel, SamplerFailed
from .likelihood import NO_SCALES, Cases, Likelihood
from .nodes import is_a, reading, require
from .terms import DensityTerm, Effect, as_effect, as_likelihood, log_density

MAX_EFFECTS = 200_000
_HEAVY_UP_TO = 2  # degrees of freedom
_WIDEST = 10  # range of the draws, in scales of such a prior


@dataclass(frozen=True)
class LinearForm:
    """A model's posterior, and how its variables and terms map onto that."""

    posterior: LatentModel
    hyperparameters: Hyperparameters
    effects: dict[str, Affine]
    cases: dict[Variable, Cases]  # of each variable or Potential whose density is not Gaussian

    def unpack(self, hyper: Floats, theta: Floats) -> tuple[Floats, dict[str, Floats]]:
        """Turn (parameter, point) arrays into the model's variables, over (point, ...).

        The first result is the logarithm of that change's Jacobian.
        """
        log_jacobian, values = self.hyperparameters.constrained(hyper)
        return log_jacobian, values | {
            name: (value.matrix[:, : len(theta)] @ theta).T.reshape(-1, *value.shape)
            for name, value in self.effects.items()
        }

    def require_light_tails(self, hyper: Floats, theta: Floats) -> None:
        """Raise if the data leave an effect with the tail of a Cauchy prior, as separation does.

        Split HMC never gets far along such a tail, and no diagnostic shows it.
        """
        priors = [
            x for x in self.cases.values() if isinstance(x.distribution, distributions.StudentT)
        ]
        if heavy := [cases for cases in priors if cases.observed.min() <= _HEAVY_UP_TO]:
            some, model = slice(None, None, len(theta.T) // 500 + 1), self.posterior
            scales = model.hyper(hyper[:, some])[1] if len(hyper) else NO_SCALES
            values = model.columns.values(scales, theta[:, some])
            if max(np.ptp(cases.predictor(values), axis=-1).max() for cases in heavy) > _WIDEST:
                raise SamplerFailed("an effect has the heavy tail of its prior")


def linear_form(model: pm.Model) -> LinearForm:
    """Return the model's linear form, or raise `NotLinear` if it has none."""
    require(not model.discrete_value_vars, f"{model.discrete_value_vars} are discrete")
    shapes = shapes_of(model.free_RVs)
    effects, likelihoods, others = _read_terms(model, shapes)
    terms = {v: e.prior for v, e in effects.items() if e.prior is not None} | likelihoods

    # Any other variable is a hyperparameter. What is computed from those alone becomes monomials.
    hyper = {v: shape for v, shape in shapes.items() if v not in effects}
    count = sum(effect.basis.shape[1] for effect in effects.values())
    require(count <= MAX_EFFECTS, f"{count:,} effects are too many")
    outputs = [x for term in terms.values() for x in _expressions(term)]
    tensors = _from_hyperparameters(outputs, list(hyper), effects)
    log_terms = [*others, *(term.log_normaliser for term in terms.values())] if hyper else []
    hyperparameters = Hyperparameters(model, hyper, tensors, log_terms, count)
    monomials = hyperparameters.monomials

    # Running the graph on affine values gives each term's design matrix.
    affine = _as_parameters(effects, shapes, monomials.width)
    given = affine | dict(zip(tensors, hyperparameters.tensors(), strict=True))
    values = dict(zip(outputs, run_graph(outputs, given, monomials), strict=True))
    rows = {v: _rows(term, values[term.expression], monomials) for v, term in terms.items()}
    gaussian = [(rows.pop(v), t) for v, t in terms.items() if t.distribution == "Normal"]
    residuals = [value.scaled(np.sqrt(term.weights).reshape(-1, 1)) for value, term in gaussian]
    columns = Columns.of([value.matrix for value in rows.values()], monomials.block)
    cases = {}
    for variable, value in rows.items():
        distribution, observed = _distribution(terms[variable], value, values, monomials)
        cases[variable] = Cases(
            design=columns.narrowed(value.matrix),
            offset=value.offset,
            weights=terms[variable].weights.ravel(),
            distribution=distribution,
            observed=observed,
        )
    posterior = LatentModel(
        hyperparameters.count,
        hyperparameters,
        _stacked(residuals, monomials),
        columns,
        Likelihood.of(*cases.values()),
        _elimination_order(list(effects.values())),
        _constraints(list(effects.values())),
    )
    require(posterior.constraints is None or not hyper, "constraints need fixed priors")
    variables = {variable.name: affine[variable] for variable in effects}
    return LinearForm(posterior, hyperparameters, variables, cases)


def shapes_of(variables: Sequence[Variable]) -> dict[Variable, tuple[int, ...]]:
    """Return the shapes of some random variables, without drawing them."""
    unknown = [v.shape[at] for v in variables for at, n in enumerate(v.type.shape) if n is None]
    sizes = iter(run_graph(list(resolve_shapes(unknown))) if unknown else [])
    return {v: tuple(int(next(sizes)) if n is None else n for n in v.type.shape) for v in variables}


def _read_terms(
    model: pm.Model, shapes: Mapping[Variable, tuple[int, ...]]
) -> tuple[dict[Variable, Effect], dict[Variable, DensityTerm], list[Variable]]:
    """Return the effects, the likelihoods of known form, and the log densities of the others."""
    effects, likelihoods, others = {}, {}, {}
    for variable in model.free_RVs:
        with reading(variable):
            effect = as_effect(model, variable, shapes[variable])
        if effect is not None:
            effects[variable] = effect
    for variable in [*model.observed_RVs, *model.potentials]:
        with reading(variable):
            term = as_likelihood(model, variable)
        if term is None:
            others[variable] = log_density(model, variable)
        else:
            likelihoods[variable] = term
    require(likelihoods, f"none of {list(others)} has a known likelihood")
    effects = _without_hyperparameters(model, effects, list(likelihoods.values()))
    require(effects, f"none of {model.free_RVs} is an effect with a known prior")
    for variable, density in others.items():
        reason = f"{variable} depends on an effect, and is not a known likelihood"
        require(_used(model, [density]).isdisjoint(effects), reason)
    return effects, likelihoods, list(others.values())


def _used(model: pm.Model, outputs: Sequence[Variable]) -> set[Variable]:
    return set(ancestors(outputs, blockers=model.basic_RVs))


def _expressions(term: DensityTerm) -> list[Variable]:
    return [term.expression, *(term.scales if term.distribution == "NegativeBinomial" else ())]


def _without_hyperparameters(
    model: pm.Model, effects: dict[Variable, Effect], likelihoods: list[DensityTerm]
) -> dict[Variable, Effect]:
    """Drop any candidate that a scale, an exponential or a hyperparameter's prior depends on."""
    terms = [*likelihoods, *(effect.prior for effect in effects.values() if effect.prior)]
    inner = _used(model, [term.expression for term in terms])
    roots = [variable for variable in inner if is_a(operation(variable), "Exp", "Softplus")]
    roots += [scale for term in terms for scale in term.scales]
    roots += [variable for variable in model.free_RVs if variable not in effects]
    reached = set(ancestors(roots))
    return {variable: effect for variable, effect in effects.items() if variable not in reached}


def _from_hyperparameters(
    outputs: Sequence[Variable], hyper: list[Variable], effects: Mapping[Variable, Effect]
) -> list[Variable]:
    """Return the last tensors on the way to `outputs` that hyperparameters alone determine."""
    inputs = [*effects, *(effect.coefficients for effect in effects.values())]
    of_effects, nodes = dependents(inputs, outputs, hyper)
    of_hyper, _ = dependents(hyper, outputs, inputs)
    used = [*outputs, *(variable for node in nodes for variable in node.inputs)]
    return list(dict.fromkeys(v for v in used if v in of_hyper and v not in of_effects))


def _as_parameters(
    effects: Mapping[Variable, Effect], shapes: Mapping[Variable, tuple[int, ...]], width: int
) -> dict[Variable, Affine]:
    """Write each effect, and its coefficients, as an `Affine` in one vector of parameters."""
    given, start = {}, 0
    for variable, (coefficients, shape, basis, *_) in effects.items():
        own = sparse.eye_array(basis.shape[1], width, k=start, format="csr")
        given[coefficients] = Affine(own, np.zeros(shape))
        given[variable] = Affine(basis @ own, np.zeros(shapes[variable]))
        start += basis.shape[1]
    return given


def _elimination_order(effects: Sequence[Effect]) -> Indices:
    """Order the effects by the size of their variable, the largest first."""
    sizes = np.array([effect.basis.shape[1] for effect in effects])
    return np.argsort(-np.repeat(sizes, sizes), kind="stable")


def _constraints(effects: Sequence[Effect]) -> sparse.csr_array | None:
    if all(effect.constraints is None for effect in effects):
        return None
    blocks = [
        sparse.csr_array((0, e.basis.shape[1])) if e.constraints is None else e.constraints
        for e in effects
    ]
    return sparse.block_diag(blocks, "csr")


def _rows(term: DensityTerm, value: Value, monomials: Monomials) -> Affine:
    """Lay a term's expression out over (case, row)."""
    value, shape = Affine.of(value, monomials.width), term.observed.shape
    if term.distribution == "Categorical":
        value = value.broadcast((*shape, value.shape[-1]))
        places = value.positions()
        value = value.take(places[..., 1:]).plus(value.take(places[..., :1]).scaled(-1))
        require(0 < value.shape[-1] >= term.observed.max())
    else:
        value = value.broadcast(shape)
    require(np.isfinite(value.offset).all() and np.isfinite(value.matrix.data).all())
    return Affine(value.matrix, value.offset.reshape(term.observed.size, -1))


def _distribution(
    term: DensityTerm, rows: Affine, values: Mapping[Variable, Value], monomials: Monomials
) -> tuple[distributions.GLMDistribution, Floats]:
    """Return a term's distribution, and its observed values as that distribution takes them."""
    observed = term.observed.ravel().astype(float)
    if term.distribution == "Categorical":
        return distributions.of_states(rows.shape[1] + 1), observed
    if term.distribution != "NegativeBinomial":
        return getattr(distributions, term.distribution)(), observed
    alpha = Affine.of(values[term.scales[0]], monomials.width).broadcast(term.observed.shape)
    by_monomial = alpha.matrix[:, monomials.effects :: monomials.block][:, : len(monomials.powers)]
    table = np.c_[observed, by_monomial.toarray()]
    table[:, 1] += alpha.offset.ravel()
    distinct, which = np.unique(table, axis=0, return_inverse=True)
    require(len(distinct) < 2**24)  # so that single precision holds the positions
    distribution = distributions.NegativeBinomial(distinct[:, :1], distinct[:, 1:])
    return distribution, which.astype(float)


def _stacked(residuals: Sequence[Affine], monomials: Monomials) -> sparse.csr_array:
    """Return the Gaussian terms' rows, with each offset in the first monomial's last column."""
    whole = sparse.vstack([sparse.csr_array((0, monomials.width)), *(r.matrix for r in residuals)])
    offset = np.concatenate([[], *(value.offset.ravel() for value in residuals)])
    last = sparse.eye_array(1, monomials.width, k=monomials.effects)
    whole = sparse.csr_array(whole + sparse.csr_array(offset[:, None]) @ last)
    return whole[:, : len(monomials.powers) * monomials.block]
