"""Polynomial regression with a conjugate prior, so that its draws are exact.

Each numeric column gets polynomials that are orthonormal on its training values. Each level gets an
effect, as does being missing. The prior is normal-inverse-gamma.
"""

from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy import linalg, sparse

from ...core.aliases import Floats
from ...core.blocks import one_blas_thread, row_blocks
from ...core.diagnostics import Diagnostics
from ...core.errors import LimitError
from ...fit.columns import Column, read_columns
from ...fit.family import Family
from ...fit.terms import (
    SHAPES,
    Gap,
    Levels,
    Term,
    coefficient_labels,
    dense_design,
    design_matrix,
    line_through,
)
from ...fit.training import Training, target_values
from ...inference.settings import Sampling, exact
from .polynomials import Polynomial
from .predictor import Normal, RegressionPredictor
from .shrinkage import FREE, LEAST_NOISE, learn_scales, posterior_factor

if TYPE_CHECKING:
    import pymc as pm

MAX_DEGREE = 30
MAX_COEFFICIENTS = 3000

# Prior standard deviations, in those of the target.
_FREE_SCALE = 10.0  # too wide to shrink anything; the learned scales start here
_EFFECT_SCALE = 1.0  # of a level that training never showed
_OWN_POOL = 8  # levels, which are enough to learn a scale from
_BLOCK_VALUES = 2**16  # few enough to be factorised within the cache


@dataclass(frozen=True)
class Regression(Family):
    """The columns and their terms, whose prior variances are multiples of the noise variance.

    `noise` is an estimate of the noise's standard deviation. It turns scales in the target's units
    into those multiples, and centres the variance's prior, whose weight makes up for the `rank`
    degrees of freedom that coefficients with wide priors use. `triangle` is the sufficient
    statistic, R of the QR factors of [design, y]. A restored family has its draws instead.
    """

    columns: list[Column]
    terms: list[Term]
    centre: float
    spread: float
    noise: float
    rank: float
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
        columns = [Column.learn(training.table[name], y) for name in training.features]
        data = [values.data for values in read_columns(columns, training.table)]
        effect_scale = prior_scale or _EFFECT_SCALE
        terms = _terms(columns, data, degree)
        line = line_through(y)
        with one_blas_thread():
            triangle = _triangle(terms, data, (y - line.centre) / line.scale)
            noise, rank = _least_squares(triangle, len(y))
            scales = np.full(triangle.shape[1] - 1, prior_scale or _FREE_SCALE, float)
            if prior_scale is None and terms:
                shrunk = learn_scales(triangle, len(y), _pools(terms), scales, noise)
                scales, noise, rank = shrunk.scales, shrunk.noise, max(len(y) - shrunk.squares, 1)
        variances = iter((scales[1:] / noise) ** 2)
        terms = [
            replace(t, prior=list(map(float, islice(variances, t.shape.count)))) for t in terms
        ]
        sizes = line.centre, line.scale, noise * line.scale, float(rank), effect_scale / noise
        return cls(columns, terms, *sizes, triangle), training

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

    def fit(self, training: Training, sampling: Sampling) -> tuple[None, xr.DataTree, Diagnostics]:
        """Draw without PyMC. Its model is built from the same terms and priors, when asked for."""
        y, sample_axes = target_values(training.table, training.target), ["chain", "draw"]
        with one_blas_thread():
            variance, effects = self._draw(len(y), sampling)
        posterior = xr.Dataset(
            {
                "variance": (sample_axes, variance),
                "intercept": (sample_axes, self.centre + effects[..., 0]),
            },
            {"chain": np.arange(sampling.chains), "draw": np.arange(sampling.draws)},
            {"sample_dims": sample_axes},
        )
        if labels := coefficient_labels(self.terms, self.columns):
            posterior["coefficient"] = [*sample_axes, "feature"], effects[..., 1:]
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
        variances = [
            x for term in self.terms for x in np.broadcast_to(term.prior, term.shape.count)
        ]
        return np.r_[_FREE_SCALE * self.spread / self.noise, np.sqrt(variances)]

    def _draw(self, rows: int, sampling: Sampling) -> tuple[Floats, Floats]:
        """Draw the variance, and the coefficients less their prior means, over (chain, draw)."""
        assert self.triangle is not None
        scales, (shape, scale) = self._prior_scales(), self._variance_prior()
        r = posterior_factor(self.triangle * np.r_[scales, self.spread])
        rng, count = np.random.default_rng(sampling.seed), sampling.chains * sampling.draws
        variance = (scale + r[-1, -1] ** 2 / 2) / rng.gamma(shape + rows / 2, size=count)
        noise_draws = rng.standard_normal((len(scales), count)) * np.sqrt(variance)
        effects = scales * linalg.solve_triangular(r[:-1, :-1], r[:-1, -1:] + noise_draws).T
        sample_axes = sampling.chains, sampling.draws
        return variance.reshape(sample_axes), effects.reshape(*sample_axes, -1)

    def predictor(self, posterior: xr.Dataset, seed: int) -> RegressionPredictor:
        scales, normal = [self.effect_scale] * len(self.columns), Normal(self.centre)
        return RegressionPredictor(self.columns, self.terms, scales, posterior, seed, normal)

    def inputs(self) -> list[Column]:
        return self.columns

    def settings(self) -> dict[str, Any]:
        shapes = [type(term.shape).__name__ for term in self.terms]
        return asdict(replace(self, triangle=None)) | {"shapes": shapes}

    @classmethod
    def restore(cls, settings: dict[str, Any], training: Training, model: object) -> Self:
        fields, shapes = dict(settings), SHAPES | {"Polynomial": Polynomial}
        fields["columns"] = [Column(**column) for column in fields["columns"]]
        fields["terms"] = [
            Term(**term | {"shape": shapes[name](**term["shape"])})
            for term, name in zip(fields["terms"], fields.pop("shapes"), strict=True)
        ]
        return cls(**fields)


def _check_options(degree: int, prior_scale: float | None) -> None:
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


def _terms(columns: list[Column], data: list[np.ndarray], degree: int) -> list[Term]:
    """Return the terms, with no priors as yet."""
    terms = []
    for at, column in enumerate(columns):
        if column.levels is not None:
            terms.append(Term(at, Levels(len(column.levels)), None))
            continue
        curve: Any = Polynomial.through(data[at], degree)
        if curve.count:
            terms.append(Term(at, curve, None))
        if column.has_gaps:
            terms.append(Term(at, Gap(), None))
    if (count := sum(term.shape.count for term in terms)) > MAX_COEFFICIENTS:
        raise LimitError(
            f"The regression would have {count:,} coefficients; the limit is "
            f"{MAX_COEFFICIENTS:,}. Lower the degree, choose fewer features or merge levels."
        )
    return terms


def _pools(terms: list[Term]) -> NDArray[np.intp]:
    """Say which coefficients share a scale, after the intercept.

    The pools are the slopes, the higher degrees, the effects, and each category of many levels.
    """
    pools = [FREE]
    for at, term in enumerate(terms):
        count = term.shape.count
        if isinstance(term.shape, Polynomial):
            pools += [0] + [1] * (count - 1)
        else:
            pools += [2 if count < _OWN_POOL else 3 + at] * count
    return np.array(pools)


def _triangle(terms: list[Term], data: list[np.ndarray], y: Floats) -> Floats:
    """Return R of the QR factors of [design, y], in one pass. Normal equations lose digits."""
    width = 2 + sum(term.shape.count for term in terms)
    triangle = np.empty((0, width))
    for rows in row_blocks(len(y), max(_BLOCK_VALUES // width, 2000)):
        design = dense_design(terms, [values[rows] for values in data], rows.stop - rows.start)
        block = np.hstack([triangle.T, np.vstack([design.T, y[rows]])]).T
        triangle = np.linalg.qr(block, mode="r")
    return triangle


def _least_squares(triangle: Floats, rows: int) -> tuple[float, float]:
    """Return the residual standard deviation of a standardised target, and the design's rank."""
    design, y = triangle[:, :-1], triangle[:, -1]
    solution, _, rank, _ = linalg.lstsq(design, y, cond=1e-10, lapack_driver="gelsy")
    noise = linalg.norm(design @ solution - y) / np.sqrt(rows - rank) if rows > rank else 1.0
    return max(float(noise), LEAST_NOISE), int(rank)
