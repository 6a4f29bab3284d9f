"""Bayes estimates: the value of least posterior expected loss."""

import math
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from scipy import special

from .. import losses
from ..core.aliases import Floats
from ..core.arrays import as_array, require_numbers
from ..core.blocks import BLOCK_VALUES, map_blocks, row_blocks
from ..core.errors import listing
from ..core.labels import label_array, locate, match, name_case
from ..core.samples import SampleDims, find_sample_dims
from ..core.tables import is_frame
from ..losses.of_points import checked_asymmetry, checked_quantile
from .bayes_action import decide
from .loss_tables import zero_one_table

type LossFunction = Callable[..., Any]

_ATOM = 0.05  # a value that holds this share of the draws is no accident of the sampler
_GOLDEN = (3 - 5**0.5) / 2
_GRID, _WIDENINGS, _NARROWINGS = 33, 60, 40


def estimate(
    draws: Any,
    loss: str | LossFunction = "squared",
    *,
    sample_dims: SampleDims = None,
    **parameters: Any,
) -> xr.DataArray:
    """Return the prediction F that minimises the mean of loss(y, F) over the draws y.

    Parameters
    ----------
    draws : DataArray or array
        Draws of a quantity or a label; any dim but the sample dims holds separate cases. An array
        is (sample) or (chain, draw). With a ``state`` dim they are draws of probabilities.
    loss : str or callable
        A function of `bayesdecide.losses`, or its name: ``zero_one`` gives the mode, ``squared``
        the mean, ``absolute`` the median, ``pinball`` a quantile, ``linex`` its closed form, and
        ``log`` and ``brier`` the predictive distribution over ``state``. Any other function
        ``loss(y, prediction)`` is minimised by a search on the draws' own scale.
    sample_dims : str or sequence, optional
        The dims that hold draws, if not ``chain`` and ``draw``, or ``sample``.
    **parameters
        The loss's own, such as ``quantile=0.9``.

    Examples
    --------
    >>> draws = [1.0, 2.0, 9.0]
    >>> estimate(draws, "squared").item(), estimate(draws, "absolute").item()
    (4.0, 2.0)
    >>> estimate(draws, lambda y, stock: np.maximum(5 * (y - stock), stock - y)).item()
    9.0
    """
    function, parameters = unwrapped(loss, parameters)
    draws, dims = _checked_draws(draws, sample_dims)
    if function in (losses.log, losses.brier):
        return _distribution(draws, dims).rename("estimate")
    if function is losses.zero_one and "state" in draws.dims:
        table = zero_one_table(draws["state"])
        return decide(draws, table, sample_dims=dims)["decision"].rename("estimate")
    cases = draws.isel(dict.fromkeys(dims, 0), drop=True)
    count = math.prod(draws.sizes[dim] for dim in dims)
    values = draws.transpose(*cases.dims, *dims).values.reshape(*cases.shape, count)
    if function is losses.zero_one:
        found = label_array(map(_mode, values.reshape(-1, count))).reshape(cases.shape)
    elif function in _CLOSED_FORMS:
        require_numbers(draws, "the draws")
        found = _in_blocks(partial(_CLOSED_FORMS[function], **parameters), values)
    else:
        y = xr.DataArray(values, cases.coords, (*cases.dims, "sample"))
        found = _search(_mean_loss(partial(function, **parameters), y), y)
    return xr.DataArray(found, cases.coords, cases.dims, name="estimate")


def unwrapped(
    loss: str | LossFunction, parameters: dict[str, Any] | None = None
) -> tuple[LossFunction, dict[str, Any]]:
    """Return the function behind a name or a ``functools.partial``, and its parameters."""
    if isinstance(loss, str) and loss in losses.__all__:
        loss = getattr(losses, loss)
    if not callable(loss):
        given = repr(loss) if isinstance(loss, str) else f"a {type(loss).__name__}"
        raise ValueError(
            f"loss is {given}; give one of {listing(losses.__all__)}, or a function "
            "loss(y, prediction). A loss table prices the states of a classifier."
        )
    if isinstance(loss, partial) and not loss.args:
        return loss.func, loss.keywords | (parameters or {})
    return loss, parameters or {}


def _checked_draws(draws: Any, sample_dims: SampleDims) -> tuple[xr.DataArray, list[Hashable]]:
    if is_frame(draws) or isinstance(draws, Mapping):
        raise ValueError(
            f"The draws are a {type(draws).__name__}, which may hold several quantities. Select "
            "one, or give a DataArray whose other dims tell them apart."
        )
    if not isinstance(draws, xr.DataArray) and np.ndim(draws) == 2:
        draws = xr.DataArray(np.asarray(draws), dims=("chain", "draw"))
    draws = as_array(draws, "the draws", "sample")
    dims = find_sample_dims(draws, named=sample_dims)
    if not dims or not all(draws.sizes[dim] for dim in dims):
        raise ValueError(
            f"Found no draws in an array of the shape {dict(draws.sizes)}. Name the dims that "
            "hold them with sample_dims=."
        )
    if (bad := ~np.isfinite(draws) if draws.dtype.kind == "f" else draws.isnull()).any():
        raise ValueError(f"The draws are NaN or infinite at {locate(bad)}. Give finite values.")
    return draws, dims


def _distribution(draws: xr.DataArray, dims: list[Hashable]) -> xr.DataArray:
    if "state" in draws.dims:
        return draws.mean(dims)
    states = np.unique(draws.values)
    if draws.dtype.kind == "f" and (states % 1).any():
        raise ValueError(
            "Under log or Brier loss the estimate is the whole distribution, which for a quantity "
            "is the draws themselves. Give draws of labels, or of probabilities over 'state'."
        )
    shares = [(draws == state).mean(dims) for state in states]
    return xr.concat(shares, "state").assign_coords(state=states).transpose(..., "state")


def _mode(draws: NDArray[Any]) -> Any:
    """Return the commonest value or, if the draws are continuous, the peak of their density."""
    codes, distinct = pd.factorize(draws, sort=draws.dtype != object)
    counts = np.bincount(codes)
    if draws.dtype.kind != "f" or counts.max() > max(1, _ATOM * len(draws)) or len(draws) == 1:
        return distinct[counts.argmax()]
    if counts.max() > 1 and not (distinct % 1).any():
        return distinct[counts.argmax()]
    low, middle, high = np.quantile(draws, [0.25, 0.5, 0.75])
    reach = 10 * (high - low)
    span = max(draws.min(), middle - reach), min(draws.max(), middle + reach)
    heights, edges = np.histogram(draws, 2048, span)
    # The rate 1/7 suits the place of a peak; the usual 1/5 suits the density's height.
    width = 0.7 * min(draws.std(), (high - low) / 1.34) * len(draws) ** (-1 / 7)
    from scipy import ndimage  # slow to import, and seldom needed

    peak = ndimage.gaussian_filter1d(heights.astype(float), width / (edges[1] - edges[0])).argmax()
    return edges[peak : peak + 2].mean()


def _in_blocks(form: Callable[[Floats], Floats], draws: NDArray[Any]) -> Floats:
    """Reduce the last axis a few cases at a time, on all cores."""
    flat = draws.reshape(-1, draws.shape[-1])
    blocks = row_blocks(len(flat), BLOCK_VALUES // flat.shape[1]) or [slice(0)]
    parts = map_blocks(lambda rows: form(np.ascontiguousarray(flat[rows], float)), blocks)
    return np.concatenate(list(parts)).reshape(draws.shape[:-1])


def _quantile(draws: Floats, quantile: float = 0.5) -> Floats:
    # Interpolating between draws would miss the minimum, which is at one or between two equals.
    return np.quantile(draws, checked_quantile(quantile), axis=-1, method="averaged_inverted_cdf")


def _linex(draws: Floats, a: float = 1.0) -> Floats:
    a, centre = checked_asymmetry(a), draws.mean(axis=-1, keepdims=True)
    return centre[..., 0] - special.logsumexp(a * (centre - draws), -1, b=1 / draws.shape[-1]) / a


_CLOSED_FORMS: dict[LossFunction, Callable[..., Floats]] = {
    losses.squared: lambda draws: draws.mean(axis=-1),
    losses.absolute: lambda draws: _quantile(draws),
    losses.pinball: _quantile,
    losses.linex: _linex,
}


def apply_loss(function: LossFunction, y: xr.DataArray, prediction: Any) -> Floats:
    """Run a user's function on y and a prediction that broadcasts to it, and return y's shape."""
    prediction = y.copy(deep=False, data=np.broadcast_to(prediction, y.shape))
    with np.errstate(all="ignore"):
        try:
            result = function(y, prediction)
        except (TypeError, ValueError):  # written for one pair of numbers, with `if` or `max`
            result = np.vectorize(function, otypes=[float])(y.values, prediction.values)
    if isinstance(result, xr.DataArray) and set(result.dims) == set(y.dims):
        result = match(result, y, names=("the loss function's result", "the cases"))
        result = result.transpose(*y.dims)
    if np.shape(result) != y.shape:
        raise ValueError(
            f"The loss function returned the shape {np.shape(result)} for arguments of the shape "
            f"{y.shape}. It must return a loss for each element, and not their mean."
        )
    return np.asarray(result, dtype=float)


def _mean_loss(function: LossFunction, y: xr.DataArray) -> Callable[[Any], Floats]:
    def risk(prediction: Any) -> Floats:
        with np.errstate(all="ignore"):
            means = apply_loss(function, y, np.asarray(prediction)[..., None]).mean(axis=-1)
        return np.where(np.isnan(means), np.inf, means)  # outside the function's domain

    return risk


def _search(risk: Callable[[Any], Floats], y: xr.DataArray) -> NDArray[Any]:
    """Find the best of a grid over the draws, look beyond their ends, and then close in."""
    numeric = y.dtype.kind in "iuf"
    grid = _grid(y.values) if numeric else _labels(y.values)
    risks = np.stack([risk(candidate) for candidate in grid])
    best, least = _pick(grid, risks.argmin(axis=0)), risks.min(axis=0)
    _refuse(~np.isfinite(least), y, "is infinite or NaN for every prediction tried")
    if not numeric:
        return best
    step = np.where(grid[-1] > grid[0], grid[-1] - grid[0], abs(best) + (best == 0))
    low = np.where(grid < best, grid, grid[0] - step).max(axis=0)
    high = np.where(grid > best, grid, grid[-1] + step).min(axis=0)
    for _ in range(_WIDENINGS):
        below, above = risk(low), risk(high)
        down, up = (below < least) & (below <= above), (above < least) & (above < below)
        if not (down | up).any():
            return _narrow(risk, low, best, high, least)
        reach = 2 * (high - low)
        low, best, high = np.where(
            down,
            [low - reach, low, best],
            np.where(up, [best, high, high + reach], [low, best, high]),
        )
        least = np.minimum(least, np.minimum(below, above))
    _refuse(down | up, y, "keeps falling as the prediction moves away from the draws")
    return best


def _labels(draws: NDArray[Any]) -> NDArray[Any]:
    """Return every label as a candidate for every case, along a first axis."""
    labels = pd.unique(draws.ravel())
    return np.moveaxis(np.broadcast_to(labels, (*draws.shape[:-1], len(labels))), -1, 0)


def _grid(draws: NDArray[Any]) -> Floats:
    """Return candidates along a first axis: where the draws are dense, and in their gaps."""
    ordered = np.moveaxis(np.sort(draws, axis=-1), -1, 0).astype(float)
    ranks = np.unique(np.linspace(0, len(ordered) - 1, _GRID).astype(int))
    even = np.linspace(ordered[0], ordered[-1], _GRID // 2, endpoint=False)[1:]
    return np.concatenate([ordered[ranks[:-1]], even, ordered[-1:]])


def _pick(grid: NDArray[Any], at: NDArray[np.intp]) -> NDArray[Any]:
    return np.take_along_axis(grid, np.asarray(at)[None], axis=0)[0]


def _narrow(
    risk: Callable[[Any], Floats], low: Floats, best: Floats, high: Floats, least: Floats
) -> Floats:
    """Run a golden section search on all cases at once. It only compares, so scale is nothing."""
    for _ in range(_NARROWINGS):
        upward = high - best > best - low
        trial = best + _GOLDEN * (np.where(upward, high, low) - best)
        tried = risk(trial)
        better = tried < least
        best, beaten = np.where(better, [trial, best], [best, trial])
        low, high = np.where(better == upward, [beaten, high], [low, beaten])
        least = np.minimum(least, tried)
    return best


def _refuse(bad: NDArray[np.bool_], y: xr.DataArray, problem: str) -> None:
    if bad.any():
        case = name_case(y, y.dims[:-1], int(bad.argmax()))
        raise ValueError(
            f"The mean loss of {case} {problem}, so it has no minimum. Check the function's sign "
            "and that its arguments are (y, prediction)."
        )
