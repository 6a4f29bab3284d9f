"""Losses of a point prediction, or of each draw of one."""

from collections.abc import Callable
from functools import partial
from numbers import Real

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from ..core.aliases import Floats
from ..core.arrays import require_numbers
from ..core.blocks import map_blocks, row_blocks
from ..core.labels import REJECT
from .inputs import Labels, elementwise, label_mismatch, paired, refuse

type ErrorLoss = Callable[[Floats], Floats]  # of prediction - y, which it may overwrite

_BLOCK_VALUES = 2**18


def zero_one(y: ArrayLike, prediction: ArrayLike) -> xr.DataArray:
    """Return 1 where the prediction differs from y, and 0 where it is right.

    Its Bayes estimate is the mode.

    Examples
    --------
    >>> zero_one(["cat", "dog"], ["cat", "cat"]).values
    array([0., 1.])
    """

    def formula(truth: Labels, predicted: Labels, cases: Labels) -> NDArray[np.bool_]:
        refuse(pd.isna(predicted), cases, "The prediction is missing", "Predict every case.")
        if truth.dtype.kind not in "biuf" or predicted.dtype.kind not in "biuf":
            _require_same_spelling(pd.unique(truth.ravel()), pd.unique(predicted.ravel()))
        return truth != predicted

    return elementwise(formula, *paired(y, prediction))


def squared(y: ArrayLike, prediction: ArrayLike) -> xr.DataArray:
    """Return (y - prediction)^2. Its Bayes estimate is the mean.

    Examples
    --------
    >>> squared([1, 2], [1, 5]).values
    array([0., 9.])
    """
    return _of_error(_squared(), y, prediction)


def absolute(y: ArrayLike, prediction: ArrayLike) -> xr.DataArray:
    """Return |y - prediction|. Its Bayes estimate is the median.

    Examples
    --------
    >>> absolute([1, 2], [1, 5]).values
    array([0., 3.])
    """
    return _of_error(_absolute(), y, prediction)


def pinball(y: ArrayLike, prediction: ArrayLike, quantile: float = 0.5) -> xr.DataArray:
    """Return q (y - prediction) where that is positive, and else (1 - q) (prediction - y).

    This is the check loss of Koenker and Bassett (1978). Its Bayes estimate is the `quantile` q.

    Examples
    --------
    >>> pinball([4, 0], [0, 4], quantile=0.75).values
    array([3., 1.])
    """
    return _of_error(_pinball(quantile), y, prediction)


def linex(y: ArrayLike, prediction: ArrayLike, a: float = 1.0) -> xr.DataArray:
    """Return exp(a d) - a d - 1, where d = prediction - y.

    With a > 0, too high a prediction costs exponentially and too low a one linearly; with a < 0
    the reverse (Varian 1975). Its Bayes estimate is -log(E exp(-a y)) / a (Zellner 1986).

    Examples
    --------
    >>> linex([0, 1], [1, 0]).values.round(3)
    array([0.718, 0.368])
    """
    return _of_error(_linex(a), y, prediction)


def _squared() -> ErrorLoss:
    return lambda error: np.square(error, out=error)


def _absolute() -> ErrorLoss:
    return lambda error: np.abs(error, out=error)


def _pinball(quantile: float = 0.5) -> ErrorLoss:
    q = checked_quantile(quantile)
    return lambda error: np.maximum(-q * error, (1 - q) * error) + 0.0  # never -0.0


def _linex(a: float = 1.0) -> ErrorLoss:
    a = checked_asymmetry(a)

    def loss(error: Floats) -> Floats:
        error *= a
        return np.expm1(error) - error

    return loss


# For each public loss, the function that takes its parameters and gives its formula on arrays.
SHAPES: dict[Callable[..., xr.DataArray], Callable[..., ErrorLoss]] = {
    squared: _squared,
    absolute: _absolute,
    pinball: _pinball,
    linex: _linex,
}


def checked_quantile(quantile: object) -> float:
    """Return the pinball loss's parameter, if it is a valid one."""
    if not isinstance(quantile, Real) or not 0 < float(quantile) < 1:
        raise ValueError(f"quantile is {quantile!r}; give a number between 0 and 1, such as 0.9.")
    return float(quantile)


def checked_asymmetry(a: object) -> float:
    """Return the LINEX loss's parameter, if it is a valid one."""
    if not isinstance(a, Real) or not 0 < abs(float(a)) < np.inf:
        raise ValueError(f"a is {a!r}; give a number other than 0, in the units of 1 / y.")
    return float(a)


def _of_error(loss: ErrorLoss, y: ArrayLike, prediction: ArrayLike) -> xr.DataArray:
    truth, predicted = paired(y, prediction)
    return elementwise(
        partial(_in_blocks, loss),
        require_numbers(truth, "y"),
        require_numbers(predicted, "the prediction"),
    )


def _in_blocks(loss: ErrorLoss, truth: Floats, predicted: Floats, cases: Labels) -> Floats:
    """Subtract, check and price a block at a time, so that memory is passed over only once."""
    # NumPy's iterator lays the result out as the inputs are, and gives views in that order.
    iterator = np.nditer([truth, predicted, None], ["zerosize_ok"], op_dtypes=[None, None, float])
    truths, predictions, losses = np.atleast_1d(*iterator.itviews)

    def fill(rows: slice) -> bool:
        with np.errstate(over="ignore", invalid="ignore"):
            error = np.subtract(predictions[rows], truths[rows], out=losses[rows], dtype=float)
            finite = bool(np.isfinite(error).all())
            losses[rows] = loss(error)
        return finite

    blocks = row_blocks(len(losses), _BLOCK_VALUES // max(losses[:1].size, 1))
    finite = list(map_blocks(fill, blocks))
    if not all(finite):
        refuse(np.isinf(truth), cases, "y is infinite", "Give finite numbers.")
        refuse(~np.isfinite(predicted), cases, "The prediction is not finite", "Give numbers.")
    return iterator.operands[2]


def _require_same_spelling(of_y: Labels, predicted: Labels) -> None:
    """A label that is spelt another way on the other side would count as an error every time."""

    def simplified(labels: set[object]) -> set[str]:
        return {str(label).strip(" .").casefold() for label in labels}

    truths, predictions = set(of_y), set(predicted)
    respelt = simplified(truths - predictions) & simplified(predictions - truths)
    truth_is_text = {isinstance(label, str) for label in truths}
    prediction_is_text = {isinstance(label, str) for label in predictions - {REJECT}}
    text_against_numbers = (truth_is_text, prediction_is_text) in [
        ({True}, {False}),
        ({False}, {True}),
    ]
    if respelt or text_against_numbers:
        raise label_mismatch(of_y, predicted, "the prediction")
