"""Polynomial regression with a conjugate prior, so that its draws are exact.

Each quantity gets polynomials that are orthonormal on its training values, and each level and gap
an effect. Given the noise variance the coefficients are Normal, and that variance is inverse gamma.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy import linalg, sparse

from ..core.blocks import one_blas_thread, row_blocks
from ..core.cases import Reader
from ..core.errors import LimitError, listing
from ..core.tables import require_columns
from ..inference.diagnostics import Diagnostics
from ..inference.settings import Sampling
from .base import Family
from .columns import Column, quantities, read_columns
from .scoring import ScorecardScorer
from .terms import SHAPES, Entries, Floats, Gap, Levels, Term, design_matrix, line_through
from .training import Training

if TYPE_CHECKING:
    import pymc as pm

MAX_DEGREE = 30
MAX_COEFFICIENTS = 3000

# Prior standard deviations, in those of the target. A polynomial's is too wide to hold it back.
_FREE_SCALE, _EFFECT_SCALE = 10.0, 1.0
_LEAST_NOISE = 1e-8


@dataclass(frozen=True)
class Polynomial:
    """Polynomials of degree 1 and up, each of mean 0 and variance 1 on the training values.

    With z the standardised value, norm[k] P[k+1] = (z - shift[k]) P[k] - norm[k-1] P[k-1].
    """

    centre: float
    scale: float
    shifts: Sequence[float]
    norms: Sequence[float]

    @classmethod
    def through(cls, values: Floats, degree: int) -> Self:
        """Learn the recurrence. Values with d distinct numbers carry a degree of d - 1 at most."""
        line, known = line_through(values), values[~np.isnan(values)]
        z = (known - line.centre) / line.scale
        shifts, norms, last, current = [], [0.0], np.zeros_like(z), np.ones_like(z)
        for _ in range(min(degree, len(np.unique(z)) - 1)):
            shifts.append(float(np.mean(z * current**2)))
            following = (z - shifts[-1]) * current - norms[-1] * last
            norms.append(float(np.sqrt(np.mean(following**2))))
            last, current = current, following / norms[-1]
        return cls(line.centre, line.scale, shifts, norms[1:])

    @property
    def count(self) -> int:
        return len(self.norms)

    def labels(self, column: Column) -> list[str]:
        return [f"{column.name}^{k + 1}" if k else str(column.name) for k in range(self.count)]

    def entries(self, values: Floats) -> Entries:
        return [(k, np.where(np.isnan(values), 0, p)) for k, p in enumerate(self._basis(values))]

    def _basis(self, values: Floats) -> Iterator[Floats]:
        z = (values - self.centre) / self.scale
        last, current = np.zeros_like(z), np.ones_like(z)
        for shift, before, norm in zip(self.shifts, [0, *self.norms], self.norms, strict=False):
            last, current = current, ((z - shift) * current - before * last) / norm
            yield current


@dataclass(frozen=True)
class Regression(Family):
    """The columns and their terms, whose prior variances are multiples of the noise variance.

    `noise` is the least squares estimate of the noise's standard deviation. It turns scales in
    the target's units into those multiples, and centres the variance's prior, whose weight makes
    up for the `rank` degrees of freedom that the coefficients use.
    """

    columns: list[Column]
    terms: list[Term]
    centre: float
    spread: float
    noise: float
    rank: int
    effect_scale: float
    name = "regression"

    @classmethod
    def learn(  # type: ignore[override]
        cls, training: Training, *, degree: int = 1, prior_scale: float | None = None
    ) -> tuple[Self, Training]:
        _check_options(degree, prior_scale)
        y = target_values(training.table, training.target)
        if y.min() == y.max():
            raise ValueError(
                f"The target {training.target!r} is {y[0]:g} in every row, so there is nothing to "
                "learn. Give rows in which it varies."
            )
        columns = [Column.learn(training.table[name]) for name in training.features]
        data = [values.data for values in read_columns(columns, training.table)]
        effect_scale = prior_scale or _EFFECT_SCALE
        terms = _terms(columns, data, degree, prior_scale or _FREE_SCALE, effect_scale)
        line = line_through(y)
        noise, rank = _least_squares(
            design_matrix(terms, data, len(y)), (y - line.centre) / line.scale
        )
        terms = [replace(term, prior=term.prior / noise**2) for term in terms]
        scales = line.centre, line.scale, noise * line.scale, rank, effect_scale / noise
        return cls(columns, terms, *scales), training

    def build(self, training: Training) -> "pm.Model":
        import pymc as pm
        import pytensor.sparse

        table = training.table
        data = [values.data for values in read_columns(self.columns, table)]
        design = design_matrix(self.terms, data, table.sizes["obs"], intercept=False)
        labels = [x for term in self.terms for x in term.shape.labels(self.columns[term.column])]
        scales = np.sqrt([term.prior for term in self.terms for _ in range(term.shape.count)])
        with pm.Model(coords={"obs": table["obs"].values, "feature": labels}) as model:
            sigma = pm.math.sqrt(pm.InverseGamma("variance", 1, self.rank * self.noise**2 / 2))
            mean = pm.Normal(
                "intercept", self.centre, _FREE_SCALE * self.spread / self.noise * sigma
            )
            if labels:
                coefficients = pm.Normal("coefficient", 0, scales * sigma, dims="feature")
                constant = pytensor.sparse.as_sparse_variable(sparse.csr_matrix(design))
                mean = mean + pytensor.sparse.structured_dot(constant, coefficients[:, None])[:, 0]
            y = target_values(table, training.target)
            pm.Normal("outcome", mean, sigma, observed=y, dims="obs")
        return model

    def sample(self, model: "pm.Model", sampling: Sampling) -> tuple[xr.DataTree, Diagnostics]:
        from ..inference.sampling import exact
        from ..inference.trace import to_datatree

        with one_blas_thread():
            draws = _conjugate_draws(model, sampling)
        idata = to_datatree(model, draws)
        idata["posterior"]["sigma"] = np.sqrt(idata["posterior"]["variance"])
        return exact(idata, sampling)

    def scorer(self, posterior: xr.Dataset, seed: int) -> NoReturn:
        raise ValueError(
            "A regression predicts a quantity, so it has no states to decide among or explain. "
            "Take draws with fit.predict(data), and pass them to estimate or choose."
        )

    def column_kinds(self) -> dict[Hashable, str]:
        return {column.name: column.kind for column in self.columns}

    def settings(self) -> dict[str, Any]:
        return asdict(self) | {"shapes": [type(term.shape).__name__ for term in self.terms]}

    @classmethod
    def restore(cls, settings: dict[str, Any], training: Training, model: Any) -> Self:
        fields, shapes = dict(settings), SHAPES | {"Polynomial": Polynomial}
        fields["columns"] = [Column(**column) for column in fields["columns"]]
        fields["terms"] = [
            Term(**term | {"shape": shapes[name](**term["shape"])})
            for term, name in zip(fields["terms"], fields.pop("shapes"), strict=True)
        ]
        return cls(**fields)


class MeanScorer(ScorecardScorer):
    """A regression's mean, which is summed as a scorecard's one logit is."""

    def __init__(self, family: Regression, posterior: xr.Dataset, seed: int) -> None:
        scales = [family.effect_scale] * len(family.columns)
        super().__init__(family.columns, family.terms, scales, posterior.expand_dims("state"), seed)
        self.sigma = posterior["sigma"].transpose("chain", "draw").values.ravel()

    def means(self, table: xr.Dataset) -> tuple[Reader, NDArray[np.bool_]]:
        """Return a reader of (case, draw) blocks, and which cases are unfamiliar."""
        sums, unfamiliar = self.logits(table)
        return lambda rows: sums(rows)[:, 1], unfamiliar

    def _prior_effect(self, column: int, label: Any) -> Floats:
        return super()._prior_effect(column, label) * self.sigma


def target_values(table: xr.Dataset, target: Hashable, *, allow_gaps: bool = False) -> Floats:
    """Return a table's numeric target."""
    require_columns(table, [target], "as the target")
    y = quantities(table[target])
    if not allow_gaps and (gaps := np.isnan(y)).any():
        raise ValueError(
            f"{gaps.sum():,} rows have no value in the target {target!r}: obs "
            f"{listing(table['obs'].values[gaps], most=5)}. Drop them."
        )
    return y


def _check_options(degree: Any, prior_scale: Any) -> None:
    if not isinstance(degree, Integral) or degree < 0:
        raise ValueError(
            f"degree is {degree!r}; give a whole number, such as 1 for straight lines."
        )
    if int(degree) > MAX_DEGREE:
        raise LimitError(f"degree is {degree}; the limit is {MAX_DEGREE}. Choose a lower one.")
    if prior_scale is not None and not (
        isinstance(prior_scale, Real) and 0 < float(prior_scale) < np.inf
    ):
        raise ValueError(
            f"prior_scale is {prior_scale!r}; give a positive number, in standard deviations of "
            "the target."
        )


def _terms(
    columns: list[Column], data: list[Any], degree: int, curve_scale: float, effect_scale: float
) -> list[Term]:
    terms = []
    for at, column in enumerate(columns):
        if column.levels is not None:
            terms.append(Term(at, Levels(len(column.levels)), effect_scale**2))
            continue
        curve: Any = Polynomial.through(data[at], degree)
        terms += [Term(at, curve, curve_scale**2)] * bool(curve.count)
        terms += [Term(at, Gap(), effect_scale**2)] * column.has_gaps
    if (count := sum(term.shape.count for term in terms)) > MAX_COEFFICIENTS:
        raise LimitError(
            f"The regression would have {count:,} coefficients; the limit is "
            f"{MAX_COEFFICIENTS:,}. Lower the degree, choose fewer features or merge levels."
        )
    return terms


def _triangle(design: sparse.csr_array, y: Floats, start: Floats) -> Floats:
    """Return R of the QR factors of `start` above [design, y], whose squares would lose digits."""
    for rows in row_blocks(len(y), 2000):
        block = np.column_stack([design[rows].toarray(), y[rows]])
        start = np.linalg.qr(np.vstack([start, block]), mode="r")
    return start


def _least_squares(design: sparse.csr_array, y: Floats) -> tuple[float, int]:
    """Return the residual standard deviation of a standardised target, and the design's rank."""
    with one_blas_thread():
        r = _triangle(design, y, np.empty((0, design.shape[1] + 1)))
        solution, _, rank, _ = linalg.lstsq(r[:, :-1], r[:, -1], cond=1e-10, lapack_driver="gelsy")
        residual = linalg.norm(r[:, :-1] @ solution - r[:, -1])
    noise = residual / np.sqrt(len(y) - rank) if len(y) > rank else 1.0
    return max(float(noise), _LEAST_NOISE), int(rank)


def _conjugate_draws(model: "pm.Model", sampling: Sampling) -> dict[str, Floats]:
    """Read the priors, the design and the data from the model's graph, and draw the posterior."""
    from ..inference.affine import Affine, run_graph
    from ..inference.linear_form import distribution_parameters

    variance, *effects = model.free_RVs
    (outcome,) = model.observed_RVs
    shape, scale = run_graph(distribution_parameters(variance))
    given: dict[Any, Any] = {variance: np.array(1.0)}
    priors = [np.broadcast_arrays(*run_graph(distribution_parameters(v), given)) for v in effects]
    centres, spreads = (np.hstack(part) for part in zip(*priors, strict=True))
    places = np.split(np.arange(len(centres)), np.cumsum([prior[0].size for prior in priors])[:-1])
    # Each effect is its prior mean plus its prior scale times a standard variable.
    scaled = sparse.diags_array(spreads, format="csr")
    for variable, at, (centre, _) in zip(effects, places, priors, strict=True):
        given[variable] = Affine(scaled[at], centre.astype(float))
    mean, y = run_graph([distribution_parameters(outcome)[0], model.rvs_to_values[outcome]], given)
    mean = mean.broadcast(y.shape)
    r = _triangle(mean.matrix, y - mean.offset, np.eye(len(centres), len(centres) + 1))
    r *= np.where(np.diag(r) < 0, -1, 1)[:, None]
    rng, count = np.random.default_rng(sampling.seed), sampling.chains * sampling.draws
    variances = (scale + r[-1, -1] ** 2 / 2) / rng.gamma(shape + len(y) / 2, size=count)
    jitter = rng.standard_normal((len(centres), count)) * np.sqrt(variances)
    values = centres + spreads * linalg.solve_triangular(r[:-1, :-1], r[:-1, -1:] + jitter).T
    return {variance.name: variances.reshape(sampling.chains, -1)} | {
        variable.name: values[:, at].reshape(sampling.chains, -1, *prior[0].shape)
        for variable, at, prior in zip(effects, places, priors, strict=True)
    }
