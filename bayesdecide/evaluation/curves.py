"""Curves of a classifier's performance, as Datasets with pointwise intervals.

Each function takes ``(fit, data)`` for held-out cases, ``(fit, None)`` for leave-one-out on the
training cases, or ``(y, probabilities)`` as `losses.log` does, for predictions from anywhere.
"""

from functools import reduce
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr

from ..core.aliases import Floats
from ..core.errors import listing
from ..core.labels import REJECT
from ..decision.loss_tables import Loss, zero_one_table
from .binning import sum_between, sum_either_side
from .classification import mean_costs
from .predictions import predictions, priced_predictions
from .uncertainty import Moments, normal_interval, share_of

_POINTS = 101


def calibration(
    fit: Any, data: Any = None, *, bins: int = 10, ci_prob: float | None = None
) -> xr.Dataset:
    """Set each state's predicted probability against how often that state occurred.

    Parameters
    ----------
    fit, data
        A fit and held-out cases, or None for leave-one-out; or y and probabilities.
    bins : int
        Cases go into this many bins of about equal size; equal probabilities share a bin.
    ci_prob : float, optional
        The mass of the intervals, by default that of ArviZ's rcParams.

    Returns
    -------
    Dataset
        Over (state, bin): ``predicted``, the mean probability; ``observed``, the share of cases
        in that state, with Wilson's interval ``observed_ci``; and ``cases``. An empty bin is NaN.

    Examples
    --------
    >>> curve = calibration([0, 0, 1, 0, 1, 1], {1: [0.2, 0.2, 0.2, 0.7, 0.7, 0.7]}, bins=2)
    >>> curve.observed.sel(state=1).values.round(2)
    array([0.33, 0.67])
    """
    if not isinstance(bins, Integral) or bins < 1:
        raise ValueError(f"bins is {bins!r}; give a whole number of 1 or more.")
    given = predictions(fit, data)
    sums = np.empty((3, len(given.states), bins))
    for state, chances in enumerate(given.probability.values.T):
        edges = np.quantile(chances, np.arange(1, bins) / bins, method="inverted_cdf")
        sums[:, state] = sum_between(edges, chances, [None, chances, given.truth == state])
    coords = {"state": given.probability["state"].values, "bin": np.arange(bins)}
    cases, predicted, observed = (xr.DataArray(values, coords) for values in sums)
    curve = share_of("observed", observed, cases, ci_prob)
    return curve.assign(predicted=predicted / cases.where(cases > 0), cases=cases.astype(int))


def reject_curve(fit: Any, data: Any = None, *, ci_prob: float | None = None) -> xr.Dataset:
    """Show how the error falls as the least certain cases are rejected.

    The arguments are those of `calibration`.

    Returns
    -------
    Dataset
        Over ``reject_rate``: ``error`` among the cases that are kept, with Wilson's interval
        ``error_ci``; ``expected_error``, what the model itself expects; ``cases`` kept; and
        ``reject_cost``, which under 0-1 loss rejects just the others.

    Examples
    --------
    >>> curve = reject_curve([1, 1, 0, 0], {1: [0.9, 0.9, 0.6, 0.4]})
    >>> curve.reject_rate.values, curve.error.values
    (array([0. , 0.5]), array([0.25, 0.  ]))
    """
    given = predictions(fit, data)
    wrong = given.chosen(zero_one_table(given.states)) != given.truth
    doubt = 1 - reduce(np.maximum, given.probability.values.T)
    doubt, of_wrong = np.sort(doubt), np.sort(doubt[wrong])
    # Cases that are equally doubtful, to within rounding, are kept or rejected together.
    ends = np.flatnonzero(np.diff(doubt, append=np.inf) > max(given.precision, 1e-12)) + 1
    kept = np.unique(ends[np.searchsorted(ends, np.linspace(0, len(doubt), _POINTS)[1:])])[::-1]
    cases = xr.DataArray(kept, {"reject_rate": 1 - kept / len(doubt)})
    errors = cases.copy(data=of_wrong.searchsorted(doubt[kept - 1], "right"))
    return share_of("error", errors, cases, ci_prob).assign(
        expected_error=doubt.cumsum()[kept - 1] / cases,
        cases=cases,
        reject_cost=cases.copy(data=(doubt[kept - 1] + np.append(doubt, 1)[kept]) / 2),
    )


def net_benefit(
    fit: Any,
    data: Any = None,
    *,
    state: Any = None,
    thresholds: Any = None,
    ci_prob: float | None = None,
) -> xr.Dataset:
    """Return the decision curve: (true positives - false positives t / (1 - t)) / cases.

    A case is treated if its probability of `state` is at least the threshold t.

    Parameters
    ----------
    fit, data, ci_prob
        As in `calibration`.
    state : label
        The state that calls for treatment. It may be left out if the probabilities name one
        state, or if the states are 0 and 1, or False and True.
    thresholds : array, optional
        From 0 up to but not including 1; by default every hundredth.

    Returns
    -------
    Dataset
        Over ``threshold``: ``net_benefit`` and that of ``treat_all``, each with ``*_se`` and
        ``*_ci``, and the share ``treated``. Treating none has a net benefit of 0.

    Examples
    --------
    >>> net_benefit([1, 0, 0, 0], {1: [0.9, 0.6, 0.1, 0.1]}, thresholds=[0.2]).net_benefit.values
    array([0.1875])
    """
    grid = _thresholds(thresholds, include_one=False)
    given = predictions(fit, data)
    state = given.named if state is None else state
    at = given.position(1 if state is None and set(given.states) == {0, 1} else state)
    chances, ill = given.probability.values[:, at], given.truth == at
    cuts = np.nextafter(grid - _slack(grid, given.precision), -1)  # so that a tie is beyond its cut
    _, (treated, helped) = sum_either_side(cuts, chances, [None, ill])
    count, odds = len(ill), grid / (1 - grid)
    curve = xr.Dataset()
    for name, hits, cases in [("net_benefit", helped, treated), ("treat_all", ill.sum(), count)]:
        total, squares = hits - odds * (cases - hits), hits + odds**2 * (cases - hits)
        curve = curve.assign(_mean_curve(name, count, total, squares, grid, ci_prob))
    curve["treated"] = "threshold", treated / count
    return curve.assign_attrs(state=str(given.states[at]))


def cost_curve(
    fit: Any,
    data: Any,
    loss: Loss,
    *,
    state: Any = None,
    thresholds: Any = None,
    ci_prob: float | None = None,
) -> xr.Dataset:
    """Return the realised cost of acting wherever a state's probability exceeds a threshold.

    Parameters
    ----------
    fit, data, ci_prob
        As in `calibration`. There are two states.
    loss : DataArray
        A table of two actions, and perhaps ``"reject"``, which the curve does not use. Above the
        threshold, a case gets the action that suits `state`.
    state : label, optional
        The state whose probability is cut; by default the one that is the dearer to miss.
    thresholds : array, optional
        From 0 to 1; by default every hundredth.

    Returns
    -------
    Dataset
        ``risk`` (threshold), with ``risk_se`` and ``risk_ci``; ``bayes_risk``, the realised cost
        of the Bayes action under the whole table; and ``bayes_threshold``, where the two actions'
        risks cross at their mean costs. Its attrs name the ``state`` and the ``action``.

    Examples
    --------
    >>> loss = {"approve": {"good": 0, "bad": 3}, "decline": {"good": 1, "bad": 0}}
    >>> curve = cost_curve(["good", "bad"], {"bad": [0.1, 0.4]}, loss, thresholds=[0, 0.25, 0.5])
    >>> curve.risk.values, curve.bayes_threshold.item()
    (array([0.5, 0. , 1.5]), 0.25)
    """
    grid = _thresholds(thresholds, include_one=True)
    given, loss, chosen = priced_predictions(fit, data, loss)
    truth, states = given.truth, given.states
    actions = loss["action"].values.tolist()
    pair = [at for at, action in enumerate(actions) if action != REJECT]
    if len(states) != 2 or len(pair) != 2:
        raise ValueError(
            f"One threshold divides two actions for two states, but the states are "
            f"{listing(states)} and the actions {listing(actions)}. Use evaluate or reject_curve."
        )
    costs = mean_costs(loss, len(truth))
    realised = costs[np.arange(len(truth)), :, truth]
    saved = _typical_saving(costs[:, pair])
    state = given.named if state is None else state
    at = int(abs(saved).argmax()) if state is None else given.position(state)
    below, above = pair if saved[at] > saved[1 - at] else pair[::-1]
    # Costs are taken from a typical one, so that their squares keep their digits.
    finite = realised[:1000][np.isfinite(realised[:1000])]
    origin = np.median(finite) if finite.size else 0.0
    low, high = realised[:, below] - origin, realised[:, above] - origin
    cuts, chances = grid + _slack(grid, given.precision), given.probability.values[:, at]
    under, over = sum_either_side(cuts, chances, [low, low**2, high, high**2])
    total, squares = under[:2] + over[2:]
    curve = _mean_curve("risk", len(truth), total, squares, grid, ci_prob, origin)
    curve["bayes_risk"] = realised[np.arange(len(truth)), chosen].mean()
    with np.errstate(invalid="ignore", divide="ignore"):
        curve["bayes_threshold"] = np.clip(1 / (1 - saved[at] / saved[1 - at]), 0, 1) + 0.0
    return curve.assign_attrs(state=str(states[at]), action=str(actions[above]))


def _typical_saving(costs: Floats) -> Floats:
    """Return what the second of two actions saves in each state, over cases that allow both."""
    finite = np.isfinite(costs).all(axis=(1, 2), keepdims=True)
    first, second = costs.mean(axis=0, where=finite if finite.any() else True)
    with np.errstate(invalid="ignore"):
        return np.where(first == second, 0, first - second)


def _thresholds(thresholds: Any, *, include_one: bool) -> Floats:
    if thresholds is None:
        return np.arange(_POINTS - (not include_one)) / (_POINTS - 1)
    grid = np.atleast_1d(np.asarray(thresholds, dtype=float))
    within = (grid >= 0) & (grid <= 1 if include_one else grid < 1)
    if grid.ndim > 1 or not grid.size or not within.all():
        raise ValueError(f"thresholds is {listing(grid.flat)}; give probabilities between 0 and 1.")
    return grid


def _slack(grid: Floats, precision: float) -> Floats:
    """Return how far rounding may have moved a probability that equals each threshold."""
    return np.minimum(precision, 1e-3 * np.minimum(grid, 1 - grid))


def _mean_curve(
    name: str,
    count: int,
    total: Any,
    squares: Any,
    grid: Floats,
    ci_prob: float | None,
    origin: Any = 0.0,
) -> xr.Dataset:
    """Label means and their errors, from the sums and sums of squares of values less `origin`."""
    with np.errstate(invalid="ignore"):
        moments = Moments(count, total, np.maximum(squares - total**2 / count, 0))
    mean = xr.DataArray(origin + moments.mean, {"threshold": grid})
    se = mean.copy(data=moments.se)
    return xr.Dataset(
        {name: mean, f"{name}_se": se, f"{name}_ci": normal_interval(mean, se, ci_prob)}
    )
