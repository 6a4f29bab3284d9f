"""Polynomial regression with a conjugate prior, so that its draws are exact.

Each quantity gets polynomials that are orthonormal on its training values, and each level and gap
an effect. Given the noise variance the coefficients are Normal, and that variance is inverse gamma.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy import linalg, sparse

from ...core.aliases import Floats
from ...core.blocks import one_blas_thread, row_blocks
from ...core.diagnostics import Diagnostics
from ...core.errors import LimitError, listing
from ...core.layouts import Reader
from ...core.tables import require_columns
from ...fit.columns import Column, quantities, read_columns
from ...fit.family import Family
from ...fit.linear import ScorecardScorer
from ...fit.terms import (
    SHAPES,
    Entries,
    Gap,
    Levels,
    Term,
    coefficient_labels,
    dense_design,
    design_matrix,
    line_through,
)
from ...fit.training import Training
from ...inference.settings import Sampling, exact

if TYPE_CHECKING:
    import pymc as pm

MAX_DEGREE = 30
MAX_COEFFICIENTS = 3000

# Prior standard deviations, in those of the target. A polynomial's is too wide to hold it back.
_FREE_SCALE, _EFFECT_SCALE = 10.0, 1.0
_LEAST_NOISE = 1e-8
_BLOCK_VALUES = 2**16  # few enough to be factorised within the cache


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
        if len(np.unique(z[:1000])) <= degree:  # the first rows spare most columns a sort
            degree = min(degree, len(np.unique(z)) - 1)
        for _ in range(degree):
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
    up for the `rank` degrees of freedom that the coefficients use. `triangle` is all that the
    posterior needs of the rows; a restored family has none, as it is sampled.
    """

    columns: list[Column]
    terms: list[Term]
    centre: float
    spread: float
    noise: float
    rank: int
    effect_scale: float
    triangle: Floats | None = field(default=None, compare=False, repr=False)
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
        with one_blas_thread():
            triangle = _triangle(terms, data, (y - line.centre) / line.scale)
            noise, rank = _least_squares(triangle, len(y))
        terms = [replace(term, prior=term.prior / noise**2) for term in terms]
        scales = line.centre, line.scale, noise * line.scale, rank, effect_scale / noise
        return cls(columns, terms, *scales, triangle), training

    def build(self, training: Training) -> "pm.Model":
        import pymc as pm
        import pytensor.sparse

        table = training.table
        data = [values.data for values in read_columns(self.columns, table)]
        design = design_matrix(self.terms, data, table.sizes["obs"], intercept=False)
        labels, scales = coefficient_labels(self.terms, self.columns), self._prior_scales()
        with pm.Model(coords={"obs": table["obs"].values, "feature": labels}) as model:
            sigma = pm.math.sqrt(pm.InverseGamma("variance", *self._variance_prior()))
            mean = pm.Normal("intercept", self.centre, scales[0] * sigma)
            if labels:
                coefficients = pm.Normal("coefficient", 0, scales[1:] * sigma, dims="feature")
                constant = pytensor.sparse.as_sparse_variable(sparse.csr_matrix(design))
                mean = mean + pytensor.sparse.structured_dot(constant, coefficients[:, None])[:, 0]
            y = target_values(table, training.target)
            pm.Normal("outcome", mean, sigma, observed=y, dims="obs")
        return model

    def fit(self, training: Training, sampling: Sampling) -> tuple[Any, xr.DataTree, Diagnostics]:
        """Draw without PyMC. Its model is built from the same terms and priors, when asked for."""
        y, front = target_values(training.table, training.target), ["chain", "draw"]
        with one_blas_thread():
            variance, effects = self._draw(len(y), sampling)
        posterior = xr.Dataset(
            {"variance": (front, variance), "intercept": (front, self.centre + effects[..., 0])},
            {"chain": np.arange(sampling.chains), "draw": np.arange(sampling.draws)},
            {"sample_dims": front},
        )
        if labels := coefficient_labels(self.terms, self.columns):
            posterior["coefficient"] = [*front, "feature"], effects[..., 1:]
            posterior["feature"] = labels
        groups = {
            "posterior": posterior.assign(sigma=posterior["variance"] ** 0.5),
            "observed_data": training.observed(y),
        }
        return None, *exact(xr.DataTree.from_dict(groups), sampling)

    def _variance_prior(self) -> tuple[float, float]:
        """Return the shape and the scale of the inverse gamma."""
        return 1.0, self.rank * self.noise**2 / 2

    def _prior_scales(self) -> Floats:
        """Return the prior standard deviations, intercept first, as multiples of the noise's."""
        variances = [term.prior for term in self.terms for _ in range(term.shape.count)]
        return np.r_[_FREE_SCALE * self.spread / self.noise, np.sqrt(variances)]

    def _draw(self, rows: int, sampling: Sampling) -> tuple[Floats, Floats]:
        """Draw the variance, and the coefficients less their prior means, over (chain, draw)."""
        assert self.triangle is not None
        scales, (shape, scale) = self._prior_scales(), self._variance_prior()
        # In units of its prior scale, each coefficient's prior is one more row, which observes 0.
        prior = np.eye(len(scales), len(scales) + 1)
        r = np.linalg.qr(np.vstack([prior, self.triangle * np.r_[scales, self.spread]]), mode="r")
        r *= np.where(np.diag(r) < 0, -1, 1)[:, None]
        rng, count = np.random.default_rng(sampling.seed), sampling.chains * sampling.draws
        variance = (scale + r[-1, -1] ** 2 / 2) / rng.gamma(shape + rows / 2, size=count)
        jitter = rng.standard_normal((len(scales), count)) * np.sqrt(variance)
        effects = scales * linalg.solve_triangular(r[:-1, :-1], r[:-1, -1:] + jitter).T
        front = sampling.chains, sampling.draws
        return variance.reshape(front), effects.reshape(*front, -1)

    def scorer(self, posterior: xr.Dataset, seed: int) -> NoReturn:
        raise ValueError(
            "A regression predicts a quantity, so it has no states to decide among or explain. "
            "Take draws with fit.predict(data), and pass them to estimate or choose."
        )

    def inputs(self) -> list[Column]:
        return self.columns

    def settings(self) -> dict[str, Any]:
        shapes = [type(term.shape).__name__ for term in self.terms]
        return asdict(replace(self, triangle=None)) | {"shapes": shapes}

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

    def prior_effect(self, column: int, label: Any) -> Floats:
        return super().prior_effect(column, label) * self.sigma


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


def _triangle(terms: list[Term], data: list[Any], y: Floats) -> Floats:
    """Return R of the QR factors of [design, y], in one pass. Its square would lose digits."""
    width = 2 + sum(term.shape.count for term in terms)
    triangle = np.empty((0, width))
    for rows in row_blocks(len(y), max(_BLOCK_VALUES // width, 2000)):
        design = dense_design(terms, [values[rows] for values in data], rows.stop - rows.start)
        block = np.hstack([triangle.T, np.vstack([design.T, y[rows]])]).T
        triangle = np.linalg.qr(block, mode="r")
    return triangle


def _least_squares(triangle: Floats, rows: int) -> tuple[float, int]:
    """Return the residual standard deviation of a standardised target, and the design's rank."""
    design, y = triangle[:, :-1], triangle[:, -1]
    solution, _, rank, _ = linalg.lstsq(design, y, cond=1e-10, lapack_driver="gelsy")
    noise = linalg.norm(design @ solution - y) / np.sqrt(rows - rank) if rows > rank else 1.0
    return max(float(noise), _LEAST_NOISE), int(rank)
