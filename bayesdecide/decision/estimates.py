"""Bayes estimates: the value of least posterior expected loss."""

from collections.abc import Callable, Hashable, Mapping, Sequence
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
from ..core.blocks import BLOCK_VALUES, map_blocks, row_blocks, run_blocks
from ..core.labels import label_array, locate
from ..core.layouts import Reader, coords_within, empty_layout
from ..core.samples import SampleDims, find_sample_dims
from ..core.tables import is_frame
from ..losses.of_points import checked_asymmetry, checked_quantile
from .bayes_action import decide
from .chains import as_draws, require_mixed
from .choices import choose
from .loss_functions import Function, LossFunction, unwrapped
from .loss_tables import zero_one_table
from .optimum_errors import batch_error, batches
from .pairing import bounds_reader
from .policy import Bound, Policy
from .quadrature.rules import DrawnOutcomes, by_amounts
from .search import ScalarSearch

_ATOM = 0.05  # a value with this share of the draws is a point mass, not a rejected proposal
_TOLERANCE = 1e-8
_QUANTILES = np.linspace(0, 1, 25)


def estimate(
    draws: Any,
    loss: str | Function = "squared",
    *,
    bounds: Sequence[Bound] | None = None,
    sample_dims: SampleDims = None,
    **parameters: object,
) -> xr.DataArray:
    """Return the prediction F that minimises the mean of loss(y, F) over the draws y.

    Parameters
    ----------
    draws : DataArray or array
        Numeric or categorical draws; any dim but the sample dims holds separate cases. An array
        is (sample) or (chain, draw). With a ``state`` dim they are draws of probabilities.
    loss : str or callable
        A function of `bayesdecide.losses`, or its name: ``zero_one`` gives the mode, ``squared``
        the mean, ``absolute`` the median, ``pinball`` a quantile, ``linex`` its closed form, and
        ``log`` and ``brier`` the predictive distribution over ``state``. Any other function
        ``loss(y, prediction)`` is minimised by the search of `Fit.decide`.
    bounds : pair, optional
        The least and the greatest prediction, as in `Fit.decide`. The result then has the
        coordinates ``mcse``, its Monte Carlo error, and ``at_bound``.
    sample_dims : str or sequence, optional
        The dims that hold draws, if not ``chain`` and ``draw``, or ``sample``.
    **parameters
        The loss's own, such as ``quantile=0.9``.

    Returns
    -------
    DataArray
        The estimate for each case.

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
    if function is losses.zero_one and "state" in draws.dims:
        table = zero_one_table(draws["state"])
        return decide(draws, table, sample_dims=dims)["decision"].rename("estimate")
    cases = draws.isel(dict.fromkeys(dims, 0), drop=True)
    samples = empty_layout({dim: draws.sizes[dim] for dim in dims}, coords_within(draws, dims))
    values = draws.transpose(*cases.dims, *dims).values.reshape(cases.size, samples.size)
    blocks = row_blocks(cases.size, BLOCK_VALUES // samples.size)
    read = require_mixed(
        lambda rows: np.ascontiguousarray(values[rows], float), draws, samples, "the draws"
    )
    found: dict[str, NDArray[Any]]
    if function in (losses.log, losses.brier, losses.zero_one) and bounds is None:
        if values.dtype.kind in "biuf":
            run_blocks(read, blocks)  # only to check that the chains agree
        if function is not losses.zero_one:
            return _distribution(draws, dims).rename("estimate")
        found = {"estimate": label_array(map(_mode, values))}
    elif function in _CLOSED_FORMS and bounds is None:
        require_numbers(draws, "the draws")
        form = partial(_CLOSED_FORMS[function], **parameters)
        found = {
            "estimate": np.concatenate([[], *map_blocks(lambda rows: form(read(rows)), blocks)])
        }
    else:
        bound = LossFunction.bind(partial(function, **parameters), cases)
        if values.dtype.kind in "iuf" or bounds is not None:
            require_numbers(draws, "the draws")
            found = _searched(bound, read, blocks, bounds)
        else:
            found = {"estimate": _best_label(bound, values)}
    labelled = {name: (cases.dims, x.reshape(cases.shape)) for name, x in found.items()}
    return xr.Dataset(labelled, cases.coords).set_coords(list(found)[1:])["estimate"]


def _checked_draws(draws: Any, sample_dims: SampleDims) -> tuple[xr.DataArray, list[Hashable]]:
    if is_frame(draws) or isinstance(draws, Mapping):
        raise ValueError(
            f"The draws are a {type(draws).__name__}, which may hold several quantities. Select "
            "one, or give a DataArray whose other dims tell them apart."
        )
    draws = as_array(as_draws(draws, "draws"), "the draws", "sample")
    dims = find_sample_dims(draws, named=sample_dims)
    if not dims or not all(draws.sizes[dim] for dim in dims):
        raise ValueError(
            f"Found no draws in an array of the shape {dict(draws.sizes)}. Name the dims that "
            "hold them with sample_dims=."
        )
    bad = ~np.isfinite(draws) if draws.dtype.kind == "f" else draws.isnull()
    if bad.any():
        raise ValueError(f"The draws are NaN or infinite at {locate(bad)}. Give finite values.")
    return draws, dims


def _distribution(draws: xr.DataArray, dims: list[Hashable]) -> xr.DataArray:
    if "state" in draws.dims:
        return draws.mean(dims)
    states = np.unique(draws.values)
    if draws.dtype.kind == "f" and (states % 1).any():
        raise ValueError(
            "Under log or Brier loss the estimate is the whole distribution, which for numbers "
            "is the draws themselves. Give draws of labels, or of probabilities over 'state'."
        )
    shares = [(draws == state).mean(dims) for state in states]
    return xr.concat(shares, "state").assign_coords(state=states).transpose(..., "state")


def _mode(draws: NDArray[Any]) -> object:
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
    # A bandwidth of order n^(-1/7) is best for the mode, where n^(-1/5) is best for the density.
    bandwidth = 0.7 * min(draws.std(), (high - low) / 1.34) * len(draws) ** (-1 / 7)
    from scipy import ndimage  # slow to import, and seldom needed

    peak = ndimage.gaussian_filter1d(
        heights.astype(float), bandwidth / (edges[1] - edges[0])
    ).argmax()
    return edges[peak : peak + 2].mean()


def _quantile(draws: Floats, quantile: float = 0.5) -> Floats:
    # Interpolating between draws would miss the minimum, which is at one or between two equals.
    return np.quantile(draws, checked_quantile(quantile), axis=-1, method="averaged_inverted_cdf")


def _linex(draws: Floats, a: float = 1.0) -> Floats:
    a, centre = checked_asymmetry(a), draws.mean(axis=-1, keepdims=True)
    return centre[..., 0] - special.logsumexp(a * (centre - draws), -1, b=1 / draws.shape[-1]) / a


_CLOSED_FORMS: dict[Function, Callable[..., Floats]] = {
    losses.squared: lambda draws: draws.mean(axis=-1),
    losses.absolute: lambda draws: _quantile(draws),
    losses.pinball: _quantile,
    losses.linex: _linex,
}


def _searched(
    loss: LossFunction, read: Reader, blocks: list[slice], bounds: Sequence[Bound] | None
) -> dict[str, NDArray[Any]]:
    """Minimise the mean loss numerically. With `bounds`, add ``mcse`` and ``at_bound``."""
    cases = loss.cases
    limits = bounds_reader(Policy.of(loss.function, bounds=bounds), cases)
    (best, mcse), at_bound = np.zeros((2, cases.size)), np.zeros(cases.size, bool)

    def search(y: Floats, rows: slice) -> ScalarSearch:
        rule = DrawnOutcomes(y).rule(np.arange(len(y)))
        low, high = np.broadcast_to(limits(rows)[..., 0], (len(y), 2)).T
        typical = np.sort(y)[:, (_QUANTILES * (y.shape[1] - 1)).astype(int)]
        objective = by_amounts(loss, rule, rows.start)
        return ScalarSearch(objective, low, high, typical, _TOLERANCE, cases, np.r_[rows])

    def work(rows: slice) -> None:
        y = read(rows)
        whole = search(y, rows)
        best[rows] = found = whole.minimum()
        if bounds is None:
            return

        def change(step: Floats) -> Floats:
            ends = found[:, None] + step[:, None] * [-1, 1]
            ends = ends.clip(whole.low[:, None], whole.high[:, None])
            return np.diff(loss(y, ends, rows), axis=1)[:, 0]

        optima = [search(y[:, some], rows).minimum() for some in batches(y.shape[1])]
        mcse[rows] = batch_error(np.array(optima), change) if optima else np.nan
        at_bound[rows] = whole.at_bound(found)

    run_blocks(work, blocks, label="Estimating")
    return {"estimate": best} | ({} if bounds is None else {"mcse": mcse, "at_bound": at_bound})


def _best_label(loss: LossFunction, draws: NDArray[Any]) -> NDArray[Any]:
    """Try every label that is drawn, weighing each outcome by its share of a case's draws."""
    codes, labels = pd.factorize(draws.ravel())
    codes, everyone = codes.reshape(draws.shape), slice(0, len(draws))
    shares = np.array([np.bincount(row, minlength=len(labels)) for row in codes]) / draws.shape[1]
    costs = loss.checked(loss(labels[None], labels[None], everyone), everyone, labels)
    risks = np.where(shares[:, None] > 0, costs, 0) @ shares[..., None]
    chosen = choose(xr.DataArray(risks[..., 0], {"action": range(len(labels))}, ("obs", "action")))
    return labels[chosen["decision"].values]
