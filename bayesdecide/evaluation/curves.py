"""Curves of a classifier's performance, as Datasets with pointwise intervals.

Each function takes ``(fit, data)`` for held-out cases, ``(fit, None)`` for leave-one-out on the
training cases, or ``(y, probabilities)`` as `losses.log` does, for predictions from anywhere.
A fit takes `prior` and `reject_unfamiliar` as it does in `evaluate` and `loo_risk`.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import xarray as xr

from ..core.aliases import Floats
from ..core.errors import listing
from ..core.labels import positions
from ..decision.loss_tables import Loss, abstaining, zero_one_table
from ..decision.policy import Policy
from ..kernels.intervals import CI_BOUND, Interval
from .binning import (
    POINTS,
    inner_edges,
    refined,
    slack,
    sum_between,
    sum_either_side,
    threshold_grid,
)
from .moments import Mean, Moments
from .predictions import Predictions, predictions
from .tasks import bayes_choices
from .uncertainty import Cells, Sums, mean_interval, share_bounds


def calibration(
    fit: Any,
    data: Any = None,
    *,
    bins: int | Sequence[float] = 10,
    prior: Any = None,
    reject_unfamiliar: bool = False,
    ci_prob: float | None = None,
) -> xr.Dataset:
    """Set each state's predicted probability against how often that state occurred.

    Parameters
    ----------
    fit, data
        A fit and held-out cases, or None for leave-one-out; or y and probabilities.
    bins : int or sequence
        Cases go into this many bins of about equal size; equal probabilities share a bin. Or the
        rising edges of bands, such as a lender's grades, which reach on to 0 and to 1. A band
        holds its upper edge.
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
        Bands add the coords ``lower`` and ``upper``.

    Examples
    --------
    >>> curve = calibration([0, 0, 1, 0, 1, 1], {1: [0.2, 0.2, 0.2, 0.7, 0.7, 0.7]}, bins=2)
    >>> curve.observed.sel(state=1).values.round(2)
    array([0.33, 0.67])
    """
    cuts, banded = inner_edges(bins), bool(np.ndim(bins))
    given = predictions(fit, data, prior, reject_unfamiliar).familiar()
    prob, each = Interval.resolve(ci_prob).prob, []
    for state, chances in enumerate(given.probability.values.T):
        if banded:
            edges = cuts + slack(cuts, given.precision)
        else:
            edges = np.quantile(chances, cuts, method="inverted_cdf")
        in_bins = partial(sum_between, edges)
        strata = given.sums(in_bins, chances, [None, given.truth == state, chances])
        weight, _, total = _weighted(strata)
        counts = weight if given.design.weights is None else in_bins(chances, [None])[0]
        predicted = total / np.where(weight > 0, weight, np.nan)
        each.append((*share_bounds(strata, prob), predicted, counts.astype(int)))
    observed, bounds, predicted, counts = map(np.array, zip(*each, strict=True))
    coords = {"state": given.probability["state"].values, "bin": np.arange(len(cuts) + 1)}
    curve = _share_curve("observed", observed, bounds, coords, prob).assign(
        predicted=(tuple(coords), predicted), cases=(tuple(coords), counts)
    )
    bands = {"lower": ("bin", np.r_[0, cuts]), "upper": ("bin", np.r_[cuts, 1])}
    return curve.assign_coords(bands) if banded else curve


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
    kept = np.unique(ends[np.searchsorted(ends, np.linspace(0, len(doubt), POINTS)[1:])])[::-1]
    cuts = ordered[kept - 1]
    strata = given.sums(lambda *x: sum_either_side(cuts, *x)[0], doubt, [None, wrong, doubt])
    (weight, _, expected), prob = _weighted(strata), Interval.resolve(ci_prob).prob
    coords = {"reject_rate": (1 - weight / everyone.weight).clip(0)}
    return _share_curve("error", *share_bounds(strata, prob), coords, prob).assign(
        expected_error=("reject_rate", expected / weight),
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
    grid = threshold_grid(thresholds, include_one=False)
    given = predictions(fit, data, prior, reject_unfamiliar).familiar()
    state = given.named if state is None else state
    binary = sorted(positions([0, 1], given.probability["state"].values)) == [0, 1]
    at = given.position(1 if state is None and binary else state)
    chances, ill = given.probability.values[:, at], given.truth == at
    cuts = np.nextafter(grid - slack(grid, given.precision), -1)  # so that a tie is beyond its cut
    strata = given.sums(partial(_both_sides, cuts), chances, [None, ill])
    treated = np.column_stack([-grid / (1 - grid), np.ones(len(grid))])
    curve = xr.Dataset()
    for name, below in [("net_benefit", 0 * treated), ("treat_all", treated)]:
        gains = np.stack([below, treated], axis=1)
        cells = Cells.weighted(gains if at else gains[..., ::-1], 1)
        mean = _mean_of(strata, partial(_powers_of_table, gains))
        curve = curve.assign(_mean_curve(name, mean, cells, grid, ci_prob))
    curve["treated"] = "threshold", _weighted(strata)[0, 1] / given.weight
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
        From 0 to 1. By default every hundredth, with finer steps towards an end if the Bayes
        threshold or a state's share is within 0.05 of it.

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
    grid = threshold_grid(thresholds, include_one=True)
    given = predictions(fit, data, prior, reject_unfamiliar, loss)
    assert given.costs is not None
    states, actions = given.states, given.costs["action"].values
    pair = threshold_actions(given.costs)
    if len(states) != 2 or len(pair) != 2:
        raise ValueError(
            f"One threshold divides two actions for two states, but the states are "
            f"{listing(states)} and the actions {listing(actions)}. If one of three abstains, "
            "name it with abstain= in loss_table. Otherwise use evaluate or reject_curve."
        )
    sizes = {"obs": given.costs.sizes.get("obs", 1), "action": len(actions), "state": 2}
    costs = given.costs.astype(float, copy=False).variable.set_dims(sizes).values
    paid = costs[np.arange(len(costs)), given.chosen, given.truth]
    saved = _typical_saving(costs[:, pair], given.design.weights if len(costs) > 1 else None)
    state = given.named if state is None else state
    at = int(abs(saved).argmax()) if state is None else given.position(state)
    sides = pair if saved[at] > saved[1 - at] else pair[::-1]
    with np.errstate(invalid="ignore", divide="ignore"):
        crossing = np.clip(1 / (1 - saved[at] / saved[1 - at]), 0, 1) + 0.0
    chances = np.ascontiguousarray(given.probability.values[:, at])
    if thresholds is None:
        grid = refined(grid, crossing, [chances.mean(), np.mean(given.truth == at)])
    either = costs[:, sides]
    if given.referred is not None and given.referred.any():
        either = np.where(
            given.referred[:, None, None], costs[:, [abstaining(given.costs)]], either
        )
    mean, cells = _cost_by_threshold(given, chances, either, grid + slack(grid, given.precision))
    curve = _mean_curve("risk", mean, cells, grid, ci_prob)
    curve = curve.assign(bayes_risk=given.design.mean(paid).value, bayes_threshold=crossing)
    return curve.assign_attrs(state=str(states[at]), action=str(actions[sides[1]]))


def threshold_actions(loss: xr.DataArray) -> list[int]:
    """Return the positions of the actions, less the one that abstains if there are over two."""
    count = loss.sizes["action"]
    return [at for at in range(count) if count == 2 or at != abstaining(loss)]


def _cost_by_threshold(
    given: Predictions, chances: Floats, costs: Floats, cuts: Floats
) -> tuple[Mean, Cells]:
    """Return the mean of (case, side of the cut, state) costs. One case may stand for all."""
    sides = np.column_stack([chances.min() <= cuts, chances.max() > cuts])[..., None]
    # The cells of a few thousand cases stand for all: they only size a case that was not seen.
    cells = Cells(Cells.weighted(costs[:: len(costs) // 4096 + 1], 1).sums.sum(1)[:, None] * sides)
    if len(costs) == 1:
        strata = given.sums(partial(_both_sides, cuts), chances, [None, given.truth == 1])
        return _mean_of(strata, partial(_powers_of_table, costs)), cells
    realised = np.where(given.truth == 1, costs[..., 1].T, costs[..., 0].T)
    # Costs are taken from a typical one, so that their powers keep their digits.
    first = realised[:, :1000][np.isfinite(realised[:, :1000])]
    origin = float(np.median(first)) if first.size else 0.0
    realised -= origin
    squares = realised * realised
    columns = [None, *realised, *squares, *(squares * realised)]
    strata = given.sums(partial(_both_sides, cuts), chances, columns)
    return _mean_of(strata, lambda x: [x[0, :, 0].sum(), *(x[1::2, 0] + x[2::2, 1])], origin), cells


def _both_sides(cuts: Floats, chances: Floats, columns: list[Any]) -> Floats:
    return np.stack(sum_either_side(cuts, chances, columns), axis=1)


def _powers_of_table(values: Floats, sums: Floats) -> list[Any]:
    """Sum the powers of (cut, side, state) values, given the sums of all cases and of state 1."""
    weights = np.transpose([np.maximum(sums[0] - sums[1], 0), sums[1]])
    values = np.where(weights > 0, values, 0)
    return [sums[0, :, 0].sum(), *((weights * values**k).sum(axis=(1, 2)) for k in (1, 2, 3))]


def _mean_of(strata: list[Sums], powers: Callable[[Floats], Any], origin: float = 0.0) -> Mean:
    with np.errstate(invalid="ignore", over="ignore"):
        return Mean(
            {x.stratum: Moments.of_sums(x.cases, [*map(powers, x.values)], origin) for x in strata}
        )


def _weighted(strata: list[Sums]) -> Floats:
    return np.sum([x.values[0] for x in strata], axis=0)


def _typical_saving(costs: Floats, weights: Floats | None) -> Floats:
    """Return what the second of two actions saves in each state, over cases that allow both."""
    shares = np.ones(len(costs)) if weights is None else weights
    if not np.isfinite(costs).all():
        finite = np.isfinite(costs).all(axis=(1, 2))
        counted = (shares > 0) & (finite if finite.any() else True)
        costs, shares = costs[counted], shares[counted]
    first, second = np.einsum("i,ijk->jk", shares, costs) / shares.sum()
    with np.errstate(invalid="ignore"):
        return np.where(first == second, 0, first - second)


def _mean_curve(
    name: str, mean: Mean, cells: Cells, grid: Floats, ci_prob: float | None
) -> xr.Dataset:
    value = xr.DataArray(mean.value, {"threshold": grid})
    bounds = mean_interval(mean, value, ci_prob, cells)
    return xr.Dataset({name: value, f"{name}_se": ("threshold", mean.se), f"{name}_ci": bounds})


def _share_curve(
    name: str, share: Floats, bounds: Floats, coords: dict[str, Any], prob: float
) -> xr.Dataset:
    interval = (*coords, "ci_bound"), bounds, {"ci_prob": prob}
    variables = {name: (tuple(coords), share), f"{name}_ci": interval}
    return xr.Dataset(variables, coords | {"ci_bound": CI_BOUND})
