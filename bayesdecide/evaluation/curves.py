"""Curves of a classifier's performance, as Datasets with pointwise intervals.

Each function takes ``(fit, data)`` for held-out cases, ``(fit, None)`` for leave-one-out on the
training cases, or ``(y, probabilities)`` as `losses.log` does, for predictions from anywhere.
A fit takes `prior` and `reject_unfamiliar` as it does in `evaluate` and `loo_risk`.
"""

from functools import partial, reduce
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr

from ..core.aliases import Floats
from ..core.errors import listing
from ..core.labels import positions
from ..decision.loss_tables import Loss, abstaining, zero_one_table
from ..decision.policy import Policy
from .binning import sum_between, sum_either_side
from .predictions import Predictions, predictions
from .tasks import bayes_choices
from .uncertainty import Moments, normal_interval, share_of

_POINTS = 101


def calibration(
    fit: Any,
    data: Any = None,
    *,
    bins: int = 10,
    prior: Any = None,
    reject_unfamiliar: bool = False,
    ci_prob: float | None = None,
) -> xr.Dataset:
    """Set each state's predicted probability against how often that state occurred.

    Parameters
    ----------
    fit, data
        A fit and held-out cases, or None for leave-one-out; or y and probabilities.
    bins : int
        Cases go into this many bins of about equal size; equal probabilities share a bin.
    prior : optional
        As in `evaluate`, or for leave-one-out as in `loo_risk`, which also weights the cases.
    reject_unfamiliar : bool
        Leave out the unfamiliar cases.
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
    given = predictions(fit, data, prior, reject_unfamiliar).familiar()
    sums = np.empty((2, 3, len(given.states), bins))
    counts = np.empty(sums.shape[2:], dtype=int)
    for state, chances in enumerate(given.probability.values.T):
        edges = np.quantile(chances, np.arange(1, bins) / bins, method="inverted_cdf")
        in_bins = partial(sum_between, edges, chances)
        sums[:, :, state] = given.sums(in_bins, [None, given.truth == state, chances])
        counts[state] = sums[0, 0, state] if given.weights is None else in_bins([None])[0]
    coords = {"state": given.probability["state"].values, "bin": np.arange(bins)}
    first, second = (xr.DataArray(values, coords, ("sum", *coords)) for values in sums)
    return share_of("observed", first, second, ci_prob).assign(
        predicted=first[2] / first[0].where(first[0] > 0), cases=xr.DataArray(counts, coords)
    )


def reject_curve(
    fit: Any,
    data: Any = None,
    *,
    prior: Any = None,
    reject_unfamiliar: bool = False,
    ci_prob: float | None = None,
) -> xr.Dataset:
    """Show how the error falls as the least certain cases are rejected.

    The arguments are those of `calibration`. With `reject_unfamiliar` the unfamiliar cases are
    rejected first, so the curve starts at their share.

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
    everyone = predictions(fit, data, prior, reject_unfamiliar)
    given = everyone.familiar()
    zero_one = Policy.of(zero_one_table(given.states))
    wrong = bayes_choices(given.probability, zero_one, given.precision) != given.truth
    doubt = 1 - reduce(np.maximum, given.probability.values.T)
    ordered = np.sort(doubt)
    # Cases that are equally doubtful, to within rounding, are kept or rejected together.
    ends = np.flatnonzero(np.diff(ordered, append=np.inf) > max(given.precision, 1e-12)) + 1
    kept = np.unique(ends[np.searchsorted(ends, np.linspace(0, len(doubt), _POINTS)[1:])])[::-1]
    cuts = ordered[kept - 1]
    sums = given.sums(lambda x: sum_either_side(cuts, doubt, x)[0], [None, wrong, doubt])
    coords = {"reject_rate": (1 - sums[0][0] / everyone.weight).clip(0)}
    first, second = (xr.DataArray(values, coords, ("sum", "reject_rate")) for values in sums)
    return share_of("error", first, second, ci_prob).assign(
        expected_error=first[2] / first[0],
        cases=("reject_rate", kept),
        reject_cost=("reject_rate", (cuts + np.append(ordered, 1)[kept]) / 2),
    )


def net_benefit(
    fit: Any,
    data: Any = None,
    *,
    state: Any = None,
    thresholds: Any = None,
    prior: Any = None,
    reject_unfamiliar: bool = False,
    ci_prob: float | None = None,
) -> xr.Dataset:
    """Return the decision curve: (true positives - false positives t / (1 - t)) / cases.

    A case is treated if its probability of `state` is at least the threshold t.

    Parameters
    ----------
    fit, data, prior, reject_unfamiliar, ci_prob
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
    given = predictions(fit, data, prior, reject_unfamiliar).familiar()
    state = given.named if state is None else state
    binary = sorted(positions([0, 1], given.probability["state"].values)) == [0, 1]
    at = given.position(1 if state is None and binary else state)
    chances, ill = given.probability.values[:, at], given.truth == at
    cuts = np.nextafter(grid - _slack(grid, given.precision), -1)  # so that a tie is beyond its cut
    # The last cut lies below every case, which is to treat all.
    sums = given.sums(lambda x: sum_either_side(np.append(cuts, -1), chances, x)[1], [None, ill])
    odds, curve = grid / (1 - grid), xr.Dataset()
    for name, columns in [("net_benefit", slice(-1)), ("treat_all", slice(-1, None))]:
        powers = []
        for values in sums:
            hits, false = values[1, columns], values[0, columns] - values[1, columns]
            powers.append([values[0, -1], hits - odds * false, hits + odds**2 * false])
        curve = curve.assign(_mean_curve(name, Moments.of_sums(len(ill), *powers), grid, ci_prob))
    curve["treated"] = "threshold", sums[0][0, :-1] / given.weight
    return curve.assign_attrs(state=str(given.states[at]))


def cost_curve(
    fit: Any,
    data: Any,
    loss: Loss,
    *,
    state: Any = None,
    thresholds: Any = None,
    prior: Any = None,
    reject_unfamiliar: bool = False,
    ci_prob: float | None = None,
) -> xr.Dataset:
    """Return the realised cost of acting wherever a state's probability exceeds a threshold.

    Parameters
    ----------
    fit, data, prior, ci_prob
        As in `calibration`. There are two states.
    loss : DataArray
        A table of two actions, and perhaps one that abstains, which no threshold chooses. Above
        the threshold, a case gets the action that suits `state`.
    reject_unfamiliar : bool
        Charge each unfamiliar case for abstaining, at every threshold.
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
    given = predictions(fit, data, prior, reject_unfamiliar, loss)
    assert given.costs is not None
    states, actions, cases = given.states, given.costs["action"].values, np.arange(len(given.truth))
    pair = threshold_actions(given.costs)
    if len(states) != 2 or len(pair) != 2:
        raise ValueError(
            f"One threshold divides two actions for two states, but the states are "
            f"{listing(states)} and the actions {listing(actions)}. Use evaluate or reject_curve."
        )
    sizes = {"obs": len(cases), "action": len(actions), "state": 2}
    costs = given.costs.astype(float, copy=False).variable.set_dims(sizes).values
    realised = costs[cases, :, given.truth]
    paid = realised[cases, given.chosen]
    if given.referred is not None:
        realised[given.referred] = paid[given.referred, None]
    saved = _typical_saving(costs[:, pair], given.weights)
    state = given.named if state is None else state
    at = int(abs(saved).argmax()) if state is None else given.position(state)
    below, above = pair if saved[at] > saved[1 - at] else pair[::-1]
    curve = _cost_by_threshold(given, at, realised[:, below], realised[:, above], grid, ci_prob)
    curve["bayes_risk"] = Moments.of(paid, given.weights).mean
    with np.errstate(invalid="ignore", divide="ignore"):
        curve["bayes_threshold"] = np.clip(1 / (1 - saved[at] / saved[1 - at]), 0, 1) + 0.0
    return curve.assign_attrs(state=str(states[at]), action=str(actions[above]))


def threshold_actions(loss: xr.DataArray) -> list[int]:
    """Return the positions of the actions that do not abstain."""
    return [at for at in range(loss.sizes["action"]) if at != abstaining(loss)]


def _cost_by_threshold(
    given: Predictions, state: int, low: Floats, high: Floats, grid: Floats, ci_prob: float | None
) -> xr.Dataset:
    """Return the mean cost, where a case costs `low` up to a threshold and `high` beyond it."""
    # Costs are taken from a typical one, so that their squares keep their digits.
    first = np.append(low[:1000], high[:1000])
    origin = np.median(first[np.isfinite(first)]) if np.isfinite(first).any() else 0.0
    low, high = low - origin, high - origin
    cuts, chances = grid + _slack(grid, given.precision), given.probability.values[:, state]

    def powers(columns: list[Any]) -> Any:
        under, over = sum_either_side(cuts, chances, columns[1:])
        return [len(low) if columns[0] is None else columns[0].sum(), *(under[:2] + over[2:])]

    moments = Moments.of_sums(len(low), *given.sums(powers, [None, low, low**2, high, high**2]))
    return _mean_curve("risk", moments, grid, ci_prob, origin)


def _typical_saving(costs: Floats, weights: Floats | None) -> Floats:
    """Return what the second of two actions saves in each state, over cases that allow both."""
    finite = np.isfinite(costs).all(axis=(1, 2))
    shares = (finite if finite.any() else ~finite) * (1.0 if weights is None else weights)
    first, second = np.average(costs[shares > 0], axis=0, weights=shares[shares > 0])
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
    name: str, moments: Moments, grid: Floats, ci_prob: float | None, origin: Any = 0.0
) -> xr.Dataset:
    """Label means and their errors, from the moments of values less `origin`."""
    mean = xr.DataArray(origin + moments.mean, {"threshold": grid})
    se = mean.copy(data=moments.se)
    return xr.Dataset(
        {name: mean, f"{name}_se": se, f"{name}_ci": normal_interval(mean, se, ci_prob)}
    )
