"""Cross-validated regression on parameter draws with P-splines (Eilers and Marx 1996).

Each term (linear, smooth or interaction) has its own ridge penalty, chosen by marginal likelihood,
so a term that explains nothing is shrunk away.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, reduce
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import interpolate, linalg, special

from ..core.aliases import Floats
from ..core.blocks import row_blocks
from ..core.errors import LimitError
from ..kernels.monte_carlo import mean_error

type Basis = Callable[[slice], Floats]

MOST_PARAMETERS = 200
MOST_COLUMNS = 2000
FOLDS = 10
_WIDEST = {1: 40, 2: 14, 3: 4}  # columns for each parameter, by the order of the interaction
_SMOOTH_COLUMNS = 200  # shared by the smooths of one order
_MOST_PRODUCTS = 500
_ROWS = 2048
_TABLE_STEPS = 4096  # at which the splines are tabulated: over a hundred between knots
_CLEAR_SIGNAL = 0.1  # the least R-squared at which a link function is estimated


class Smoother:
    """A regression of any target on fixed parameters, each given as a 1-D array of draws."""

    def __init__(self, parameters: Sequence[NDArray[Any]]) -> None:
        self.draws, self.several = len(parameters[0]), len(parameters) > 1
        _require_at_most(len(parameters), MOST_PARAMETERS, "parameters")
        self.terms = _terms([values for values in parameters if (values != values[0]).any()])
        widths = [math.prod(basis(slice(1)).shape[1] for basis in term) for term in self.terms]
        _require_at_most(sum(widths), MOST_COLUMNS, "regression columns")
        self.term_of = np.repeat(np.arange(len(widths)), widths)
        # Folds are runs of draws, because neighbours in a chain are nearly the same draw.
        edges = np.linspace(0, self.draws, FOLDS + 1).astype(int)
        self.fold_of = np.repeat(np.arange(FOLDS), np.diff(edges))
        self.blocks = [
            (fold, slice(start + rows.start, start + rows.stop))
            for fold, (start, stop) in enumerate(pairwise(edges))
            for rows in row_blocks(stop - start, _ROWS)
        ]
        self.grams = np.zeros((FOLDS, 1 + sum(widths), 1 + sum(widths)))
        for fold, rows in self.blocks:
            design = self._design(rows)
            self.grams[fold] += design.T @ design

    def fit(self, target: Floats) -> tuple[Floats, Floats]:
        """Return the fitted value of each draw: in sample, and from a fit to the other folds."""
        if not self.terms or np.ptp(target) == 0:
            return (np.full(self.draws, target.mean()),) * 2
        scaled = (target - target.mean()) / target.std()
        crosses, squares = np.zeros(self.grams.shape[:2]), np.zeros(FOLDS)
        for fold, rows in self.blocks:
            crosses[fold] += scaled[rows] @ self._design(rows)
            squares[fold] += scaled[rows] @ scaled[rows]
        sums = self.grams.sum(axis=0), crosses.sum(axis=0), squares.sum()
        inflation = max(self.draws * float(mean_error(scaled)) ** 2, 1)
        whole = _ridge(*sums, self.term_of, inflation)
        others = [
            _ridge(sums[0] - gram, sums[1] - cross, sums[2] - square, self.term_of, inflation)
            for gram, cross, square in zip(self.grams, crosses, squares, strict=True)
        ]
        coefficients = np.array([*others, whole])
        fits = np.hstack([coefficients @ self._design(rows).T for _, rows in self.blocks])
        if self.several and fits[-1].var() > _CLEAR_SIGNAL:
            for fold, fit in enumerate(fits):
                fit += _link_correction(fit, scaled - fit, self.fold_of != fold, inflation)
        fits = fits * target.std() + target.mean()
        return fits[-1], fits[self.fold_of, np.arange(self.draws)]

    def _design(self, rows: slice) -> Floats:
        margins = {basis: basis(rows) for basis in {basis for term in self.terms for basis in term}}
        products = [reduce(_row_products, map(margins.__getitem__, term)) for term in self.terms]
        return np.hstack([np.ones((rows.stop - rows.start, 1)), *products])


def _require_at_most(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise LimitError(
            f"This needs {count:,} {what}; the limit is {limit:,}. Pass fewer parameters, or "
            "summaries of them, such as a study's mean in place of its observations."
        )


def _terms(parameters: list[NDArray[Any]]) -> list[tuple[Basis, ...]]:
    """Return the linear and smooth terms, with as many interactions as the limits allow."""
    lines = [_linear_basis(values) for values in parameters if values.dtype.kind == "f"]
    terms: list[tuple[Basis, ...]] = []
    for order, widest in _WIDEST.items():
        if math.comb(len(lines), order) <= _MOST_PRODUCTS // (1 if order < 3 else 4):
            terms += combinations(lines, order)
        if groups := math.comb(len(parameters), order):
            width = min(widest, int((_SMOOTH_COLUMNS / groups) ** (1 / order)))
            width = max(width, 4) if order == 1 else width
            if width > 1:
                smooths = [_smooth_basis(values, width) for values in parameters]
                terms += combinations(smooths, order)
    return terms


def _link_correction(
    fit: Floats, residual: Floats, training: NDArray[np.bool_], inflation: float
) -> Floats:
    """Smooth the residuals against the fitted values, to capture a nonlinear link function."""
    design = np.column_stack([np.ones(len(fit)), _smooth_basis(fit, 14)(slice(None))])
    x, y = design[training], residual[training]
    one_term = np.zeros(design.shape[1] - 1, np.intp)
    return design @ _ridge(x.T @ x, y @ x, np.sum(y**2), one_term, inflation)


def _linear_basis(values: Floats) -> Basis:
    standard = (values - values.mean()) / values.std()
    return lambda rows: standard[rows, None]


def _smooth_basis(values: NDArray[Any], width: int) -> Basis:
    """Return a column for each level of a discrete parameter, or else `width` spline columns."""
    if values.dtype.kind != "f":
        return _indicators(pd.factorize(values)[0])
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(counts) <= width:
        return _indicators(codes)
    # Ranks are free of units and of outliers; normal scores add resolution in the tails.
    rank = (counts.cumsum() - counts / 2) / len(values)
    place = rank + special.ndtri(rank) / 6
    steps = np.rint((place - place[0]) / (place[-1] - place[0]) * _TABLE_STEPS).astype(np.intp)[
        codes
    ]
    return lambda rows: _splines(width).take(steps[rows], axis=0)


def _indicators(codes: NDArray[np.intp]) -> Basis:
    shares = np.bincount(codes) / len(codes)
    return lambda rows: (codes[rows, None] == np.arange(len(shares))) - shares


@cache
def _splines(width: int) -> Floats:
    """Tabulate cubic splines on [0, 1], scaled so that a ridge penalty is one on curvature."""
    size = max(width + 1, 8)
    knots = np.arange(-3, size + 1) / (size - 3)
    differences = np.diff(np.eye(size), 2, axis=0)
    roughness, shapes = np.linalg.eigh(differences.T @ differences)
    curved = shapes[:, 2:] * np.sqrt(size * roughness[2] / roughness[2:])
    slope = np.linspace(-2, 2, size)
    splines = interpolate.BSpline(knots, np.column_stack([slope, curved])[:, :width], 3)
    return splines(np.linspace(0, 1, _TABLE_STEPS + 1))


def _row_products(left: Floats, right: Floats) -> Floats:
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)


def _ridge(
    gram: Floats, cross: Floats, square: float, term_of: NDArray[np.intp], inflation: float
) -> Floats:
    """Return the intercept and coefficients of a ridge regression, from X'X, X'y and y'y.

    Each term's penalty comes from MacKay's (1992) fixed-point update of the marginal likelihood,
    in which `edf` is the term's effective degrees of freedom.

    `inflation` is the number of autocorrelated draws that are worth one independent draw.
    """
    count, means, target_mean = gram[0, 0], gram[0, 1:] / gram[0, 0], cross[0] / gram[0, 0]
    gram = gram[1:, 1:] - count * np.outer(means, means)
    cross, square = cross[1:] - count * means * target_mean, square - count * target_mean**2
    penalty, last_edf = np.ones(term_of[-1] + 1), np.full(term_of[-1] + 1, np.inf)
    for _ in range(12):
        factor = linalg.cholesky(gram + np.diag(penalty[term_of]), check_finite=False)
        root = linalg.lapack.dtrtri(factor, overwrite_c=True)[0]
        slopes, variances = root @ (cross @ root), np.einsum("ij,ij->i", root, root)
        edf = np.bincount(term_of, 1 - penalty[term_of] * variances).clip(1e-12)
        if np.abs(edf - last_edf).max() < 0.05:
            break
        last_edf = edf
        residual = max(square - slopes @ (2 * cross - gram @ slopes), 0)
        noise = inflation * residual / max(count - edf.sum(), 1)
        sizes = np.bincount(term_of, slopes**2) + 1e-30
        penalty = (noise * edf / sizes).clip(1e-9 * count, 1e6 * count)
    return np.r_[target_mean - means @ slopes, slopes]
