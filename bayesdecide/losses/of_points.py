"""Losses of a point prediction, or of each draw of one."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..core.arrays import require_numbers
from ..core.labels import REJECT
from .inputs import elementwise, label_mismatch, paired, refuse

type Shape = Callable[[Floats], Floats]  # the loss of prediction - y, which it may overwrite


def zero_one(y: Any, prediction: Any) -> xr.DataArray:
    """Return 1 where the prediction differs from y, and 0 where it is right.

    Its Bayes estimate is the mode.

    Examples
    --------
    >>> zero_one(["cat", "dog"], ["cat", "cat"]).values
    array([0., 1.])
    """

    def formula(truth: NDArray[Any], predicted: NDArray[Any], cases: Any) -> NDArray[Any]:
        refuse(pd.isna(predicted), cases, "The prediction has a gap", "Predict every case.")
        if truth.dtype.kind not in "biuf" or predicted.dtype.kind not in "biuf":
            _require_same_spelling(pd.unique(truth.ravel()), pd.unique(predicted.ravel()))
        return truth != predicted

    return elementwise(formula, *paired(y, prediction))


def squared(y: Any, prediction: Any) -> xr.DataArray:
    """Return (y - prediction)^2. Its Bayes estimate is the mean.

    Examples
    --------
    >>> squared([1, 2], [1, 5]).values
    array([0., 9.])
    """
    return _of_excess(_squared(), y, prediction)


def absolute(y: Any, prediction: Any) -> xr.DataArray:
    """Return |y - prediction|. Its Bayes estimate is the median.

    Examples
    --------
    >>> absolute([1, 2], [1, 5]).values
    array([0., 3.])
    """
    return _of_excess(_absolute(), y, prediction)


def pinball(y: Any, prediction: Any, quantile: float = 0.5) -> xr.DataArray:
    """Return q (y - prediction) where that is positive, and else (1 - q) (prediction - y).

    Its Bayes estimate is the `quantile` q.

    Examples
    --------
    >>> pinball([4, 0], [0, 4], quantile=0.75).values
    array([3., 1.])
    """
    return _of_excess(_pinball(quantile), y, prediction)


def linex(y: Any, prediction: Any, a: float = 1.0) -> xr.DataArray:
    """Return exp(a d) - a d - 1, where d = prediction - y.

    With a > 0, too high a prediction costs exponentially and too low a one linearly; with a < 0
    the reverse. Its Bayes estimate is -log(E exp(-a y)) / a.

    Examples
    --------
    >>> linex([0, 1], [1, 0]).values.round(3)
    array([0.718, 0.368])
    """
    return _of_excess(_linex(a), y, prediction)


def _squared() -> Shape:
    return lambda over: np.square(over, out=over)


def _absolute() -> Shape:
    return lambda over: np.abs(over, out=over)


def _pinball(quantile: float = 0.5) -> Shape:
    q = checked_quantile(quantile)
    return lambda over: np.maximum(-q * over, (1 - q) * over) + 0.0


def _linex(a: float = 1.0) -> Shape:
    a = checked_asymmetry(a)

    def shape(over: Floats) -> Floats:
        over *= a
        return np.expm1(over) - over

    return shape


# From each loss's parameters to its formula on plain arrays.
SHAPES: dict[Callable[..., Any], Callable[..., Shape]] = {
    squared: _squared,
    absolute: _absolute,
    pinball: _pinball,
    linex: _linex,
}


def checked_quantile(quantile: Any) -> float:
    """Return the pinball loss's parameter, if it is a valid one."""
    if not isinstance(quantile, Real) or not 0 < float(quantile) < 1:
        raise ValueError(f"quantile is {quantile!r}; give a number between 0 and 1, such as 0.9.")
    return float(quantile)


def checked_asymmetry(a: Any) -> float:
    """Return the LINEX loss's parameter, if it is a valid one."""
    if not isinstance(a, Real) or not 0 < abs(float(a)) < np.inf:
        raise ValueError(f"a is {a!r}; give a number other than 0, in the units of 1 / y.")
    return float(a)


def _of_excess(shape: Shape, y: Any, prediction: Any) -> xr.DataArray:
    def formula(truth: NDArray[Any], predicted: NDArray[Any], cases: Any) -> NDArray[Any]:
        with np.errstate(over="ignore", invalid="ignore"):
            over = np.asarray(np.subtract(predicted, truth, dtype=float))
            if not np.isfinite(over.sum()):
                refuse(np.isinf(truth), cases, "y is infinite", "Give finite numbers.")
                refuse(
                    ~np.isfinite(predicted), cases, "The prediction is not finite", "Give numbers."
                )
            return shape(over)

    y, prediction = paired(y, prediction)
    return elementwise(
        formula, require_numbers(y, "y"), require_numbers(prediction, "the prediction")
    )


def _require_same_spelling(ours: NDArray[Any], theirs: NDArray[Any]) -> None:
    """A label that is spelt another way on the other side would count as an error every time."""

    def loose(labels: set[Any]) -> set[str]:
        return {str(label).strip(" .").casefold() for label in labels}

    truths, predictions = set(ours), set(theirs)
    kinds = [
        {isinstance(label, str) for label in side} for side in (truths, predictions - {REJECT})
    ]
    if loose(truths - predictions) & loose(predictions - truths) or (
        all(kinds) and not kinds[0] & kinds[1]
    ):
        raise label_mismatch(ours, theirs, "the prediction")
