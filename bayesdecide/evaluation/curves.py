"""Curves of a classifier's performance, as Datasets with pointwise intervals.

Each function takes ``(fit, data)`` for held-out cases, ``(fit, None)`` for leave-one-out on the
training cases, or ``(y, probabilities)`` as `losses.log` does, for predictions from anywhere.
A fit takes `prior` and `reject_unfamiliar` as it does in `evaluate` and `loo_risk`.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple, Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ..core.aliases import Floats
from ..core.errors import listing
from ..core.labels import positions
from ..core.probabilities import Probabilities
from ..core.tables import Table
from ..decision.loss_tables import Loss, abstaining
from ..fit.fitted import Fit
from ..kernels.intervals import CI_BOUND, Interval
from .binning import (
    POINTS,
    Summands,
    inner_edges,
    refine_grid,
    sum_between,
    sum_either_side,
    threshold_grid,
    tie_tolerance,
)
from .framing import BaseRates
from .moments import Mean, Moments, Powers
from .predictions import Predictions, Source, predictions
from .ranking import Ranking
from .tasks import likeliest
from .uncertainty import CellCosts, StratumSums, mean_interval, proportion_bounds


def calibration(
    fit: Source,
    data: Table | Probabilities | None = None,
    *,
    bins: int | Sequence[float] = 10,
    prior: BaseRates = None,
    reject_unfamiliar: bool = False,
    ci_prob: float | None = None,
) -> xr.Dataset:
    """Return the reliability curve: each state's predicted probability and observed frequency.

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
    for state, probs in enumerate(given.probability.values.T):
        if banded:
            edges = cuts + tie_tolerance(cuts, given.precision)
        else:
            edges = np.quantile(probs, cuts, method="inverted_cdf")
        in_bins = partial(sum_between, edges)
        strata = given.sums(in_bins, probs, [None, given.truth == state, probs])
        weight, _, total = _weighted_sums(strata)
        counts = weight if given.design.weights is None else in_bins(probs, [None])[0]
        predicted = total / np.where(weight > 0, weight, np.nan)
        each.append((*proportion_bounds(strata, prob), predicted, counts.astype(int)))
    observed, bounds, predicted, counts = map(np.array, zip(*each, strict=True))
    coords = {"state": given.probability["state"].values, "bin": np.arange(len(cuts) + 1)}
    curve = _proportion_curve("observed", observed, bounds, coords, prob).assign(
        predicted=(tuple(coords), predicted), cases=(tuple(coords), counts)
    )
    bands = {"lower": ("bin", np.r_[0, cuts]), "upper": ("bin", np.r_[cuts, 1])}
    return (curve.assign_coords(bands) if banded else curve).assign_attrs(plot_attrs(fit, given))


def reject_curve(
    fit: Source,
    data: Table | Probabilities | None = None,
    *,
    prior: BaseRates = None,
    reject_unfamiliar: bool = False,
    ci_prob: float | None = None,
) -> xr.Dataset:
    """Return the error-reject curve (Chow 1970): the error as the least certain are rejected.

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
    wrong = likeliest(given.probability.values, given.precision) != given.truth
    error_prob = 1 - reduce(np.maximum, given.probability.values.T)
    ordered = np.sort(error_prob)
    # Cases that are equally uncertain, to within rounding, are kept or rejected together.
    ends = np.flatnonzero(np.diff(ordered, append=np.inf) > max(given.precision, 1e-12)) + 1
    kept = np.unique(ends[np.searchsorted(ends, np.linspace(0, len(error_prob), POINTS)[1:])])[::-1]
    cuts = ordered[kept - 1]
    strata = given.sums(partial(_up_to, cuts), error_prob, [None, wrong, error_prob])
    weight, _, expected = _weighted_sums(strata)
    prob = Interval.resolve(ci_prob).prob
    coords = {"reject_rate": (1 - weight / everyone.weight).clip(0)}
    return _proportion_curve("error", *proportion_bounds(strata, prob), coords, prob).assign(
        expected_error=("reject_rate", expected / weight),
        cases=("reject_rate", kept),
        reject_cost=("reject_rate", (cuts + np.append(ordered, 1)[kept]) / 2),
    )


def net_benefit(
    fit: Source,
    data: Table | Probabilities | None = None,
    *,
    state: Hashable = None,
    thresholds: ArrayLike | None = None,
    prior: BaseRates = None,
    reject_unfamiliar: bool = False,
    ci_prob: float | None = None,
) -> xr.Dataset:
    """Return the decision curve: (true positives - false positives t / (1 - t)) / cases.

    A case is treated if its probability of `state` is at least the threshold t (Vickers and Elkin
    2006).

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
    probs, positive = given.probability.values[:, at], given.truth == at
    cuts = np.nextafter(
        grid - tie_tolerance(grid, given.precision), -1
    )  # so that a tie is beyond its cut
    strata = given.sums(partial(_both_sides, cuts), probs, [None, positive])
    treated = np.column_stack([-grid / (1 - grid), np.ones(len(grid))])
    curve = xr.Dataset()
    for name, below in [("net_benefit", 0 * treated), ("treat_all", treated)]:
        gains = np.stack([below, treated], axis=1)
        cells = CellCosts.weighted(gains if at else gains[..., ::-1], 1)
        mean = _mean_of(strata, partial(_powers_of_table, gains))
        curve = curve.assign(_mean_curve(name, mean, cells, grid, ci_prob))
    curve["treated"] = "threshold", _weighted_sums(strata)[0, 1] / given.weight
    return curve.assign_attrs(plot_attrs(fit, given), state=str(given.states[at]))


def cost_curve(
    fit: Source,
    data: Table | Probabilities | None,
    loss: Loss,
    *,
    state: Hashable = None,
    thresholds: ArrayLike | None = None,
    prior: BaseRates = None,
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
    rule = _ThresholdRule.of(given, state)
    if thresholds is None:
        grid = refine_grid(
            grid, rule.bayes_threshold, [rule.probs.mean(), np.mean(given.truth == rule.at)]
        )
    cuts = grid + tie_tolerance(grid, given.precision)
    curve = _mean_curve(
        "risk", *_cost_by_threshold(given, rule.probs, rule.costs_by_side, cuts), grid, ci_prob
    )
    bayes_costs = rule.costs[np.arange(len(rule.costs)), given.chosen, given.truth]
    curve = curve.assign(
        bayes_risk=given.design.mean(bayes_costs).value, bayes_threshold=rule.bayes_threshold
    )
    return curve.assign_attrs(
        plot_attrs(fit, given), state=str(given.states[rule.at]), action=rule.actions[1]
    )


def roc_curve(
    fit: Source,
    data: Table | Probabilities | None = None,
    *,
    state: Hashable = None,
    prior: BaseRates = None,
    reject_unfamiliar: bool = False,
) -> xr.Dataset:
    """Return the receiver operating characteristic: whom each threshold flags, rightly or not.

    A case is flagged if its probability of `state` exceeds the threshold.

    Parameters
    ----------
    fit, data, prior, reject_unfamiliar
        As in `calibration`.
    state : label, optional
        The state to find, against all the others; by default the rarest.

    Returns
    -------
    Dataset
        ``true_positive_rate`` and ``false_positive_rate`` over ``threshold``, exact at up to 200
        quantiles of either kind of case. ``auc``, ``gini`` and ``ks`` are those of all the cases,
        with ``*_se`` as in `evaluate`.

    Examples
    --------
    >>> curve = roc_curve([0, 0, 1, 1], {1: [0.1, 0.4, 0.35, 0.8]})
    >>> curve.true_positive_rate.values, curve.auc.item()
    (array([1. , 1. , 0.5, 0.5, 0. ]), 0.75)
    """
    given = predictions(fit, data, prior, reject_unfamiliar).familiar()
    about = plot_attrs(fit, given)
    at = _event(fit, given, state)
    values, found = given.probability.values, given.truth == at
    if found.all() or not found.any():
        raise ValueError(
            f"{'Every' if found.any() else 'No'} case is {given.states[at]!r}, so there is nothing "
            "to tell apart. Give cases of both kinds."
        )
    probs = np.ascontiguousarray(values[:, at])
    cuts = np.unique(
        [-np.inf, *_quantiles(np.sort(probs[found])), *_quantiles(np.sort(probs[~found]))]
    )
    flagged = _weighted_sums(given.sums(partial(_both_sides, cuts), probs, [~found, found]))[:, 1]
    rates = {"false_positive_rate": flagged[0], "true_positive_rate": flagged[1]}
    pair = np.column_stack([np.delete(values, at, axis=1).sum(axis=1), probs])
    curve = xr.Dataset({k: ("threshold", x / x[0]) for k, x in rates.items()}, {"threshold": cuts})
    curve = curve.assign(Ranking.of(pair, found, given.design.weights).variables())
    return curve.assign_attrs(about, state=str(given.states[at]))


def approval_curve(
    fit: Source,
    data: Table | Probabilities | None = None,
    loss: Loss | None = None,
    *,
    state: Hashable = None,
    prior: BaseRates = None,
    reject_unfamiliar: bool = False,
    ci_prob: float | None = None,
) -> xr.Dataset:
    """Show how the bad rate and the profit change as more cases are approved, the safest first.

    Parameters
    ----------
    fit, data, prior, ci_prob
        As in `calibration`.
    loss : DataArray, optional
        As in `cost_curve`. To approve is to take the action that does not suit `state`.
    state : label, optional
        The bad state; by default the dearer to miss, or without a loss the rarest.
    reject_unfamiliar : bool
        Approve no unfamiliar case, and charge it for abstaining.

    Returns
    -------
    Dataset
        Over ``approval_rate``: the ``threshold``, which is the highest probability approved;
        ``bad_rate`` among the approved, with Wilson's interval ``bad_rate_ci``; and
        ``expected_bad_rate``, what the model itself expects. With a loss, ``profit`` with
        ``profit_se`` and ``profit_ci``: what is saved against declining everyone, for each case
        that applies. ``bayes_approval_rate`` is that of `cost_curve`'s ``bayes_threshold``.

    Examples
    --------
    >>> loss = {"approve": {"good": -1, "bad": 3}, "decline": 0}
    >>> curve = approval_curve(["good", "good", "bad", "good"], {"bad": [0.1, 0.2, 0.3, 0.4]}, loss)
    >>> curve.bad_rate.values.round(2), curve.profit.values
    (array([0.  , 0.  , 0.33, 0.25]), array([ 0.25,  0.5 , -0.25,  0.  ]))
    """
    given = predictions(fit, data, prior, reject_unfamiliar, loss)
    rule = None if loss is None else _ThresholdRule.of(given, state)
    at = _event(fit, given, state) if rule is None else rule.at
    probs = given.probability.values[:, at].copy()
    ordered = np.sort(given.familiar().probability.values[:, at])
    cuts = np.unique(_quantiles(ordered, POINTS - 1))
    if given.referred is not None:
        probs[given.referred] = 2  # beyond every cut
    if rule is not None:
        bayes = rule.bayes_threshold + tie_tolerance(
            np.array(rule.bayes_threshold), given.precision
        )
        cuts = np.union1d(cuts, ordered[ordered <= bayes][-1:])
    strata = given.sums(partial(_up_to, cuts), probs, [None, given.truth == at, probs])
    weight, _, expected = _weighted_sums(strata)
    prob = Interval.resolve(ci_prob).prob
    coords = {"approval_rate": weight / given.weight}
    curve = _proportion_curve("bad_rate", *proportion_bounds(strata, prob), coords, prob).assign(
        expected_bad_rate=("approval_rate", expected / weight), threshold=("approval_rate", cuts)
    )
    if rule is not None:
        with np.errstate(invalid="ignore"):
            saved = np.where(
                rule.costs_by_side == rule.declined, 0, rule.declined - rule.costs_by_side
            )
        profit = _mean_curve("profit", *_cost_by_threshold(given, probs, saved, cuts), cuts, prob)
        curve = curve.assign(profit.drop_vars("threshold").rename_dims(threshold="approval_rate"))
        curve["bayes_approval_rate"] = coords["approval_rate"][cuts <= bayes].max(initial=0)
    return curve.assign_attrs(plot_attrs(fit, given), state=str(given.states[at]))


def plot_attrs(fit: Source, given: Predictions) -> dict[str, object]:
    """Return the attrs that plots name and colour by: ``target``, ``states`` and the ``rarest``."""
    target = fit.target if isinstance(fit, Fit) else getattr(fit, "name", None)
    named = {} if target is None else {"target": str(target)}
    states = [str(state) for state in given.states]
    return named | {"states": states, "rarest": states[_rarest(fit, given)]}


def _rarest(fit: Source, given: Predictions) -> int:
    """Find the rarest state, in training if there is a fit. A tie goes to the named or last."""
    if isinstance(fit, Fit):
        counts = fit.training.state_counts()
    else:
        counts = np.bincount(given.truth, minlength=len(given.states))
    tied = np.flatnonzero(counts == counts.min())
    return int(tied[-1 if given.named is None else 0])


def _event(fit: Source, given: Predictions, state: Hashable) -> int:
    """Find `state`, or else the one whose probability was given alone, or else the rarest."""
    state = given.named if state is None else state
    return _rarest(fit, given) if state is None else given.position(state)


def _quantiles(ordered: Floats, count: int = 200) -> Floats:
    """Return some of the sorted values, evenly spaced by rank up to the greatest."""
    ranks = (np.arange(1, count + 1) * len(ordered) + count - 1) // count  # rounded up
    return ordered[ranks - 1]


class _ThresholdRule(NamedTuple):
    """A threshold on the `probs` of the state `at`, with an action below it and one above.

    `costs_by_side` holds their (case, side, state) costs, and `declined` those of the second alone,
    even for a case that is referred. If costs do not vary by case, there is one row.
    `costs` is the whole table, over (case, action, state).
    """

    at: int
    probs: Floats
    actions: list[str]
    costs_by_side: Floats
    declined: Floats
    bayes_threshold: float
    costs: Floats

    @classmethod
    def of(cls, given: Predictions, state: Hashable) -> Self:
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
        saved = _typical_saving(costs[:, pair], given.design.weights if len(costs) > 1 else None)
        state = given.named if state is None else state
        at = int(abs(saved).argmax()) if state is None else given.position(state)
        sides = pair if saved[at] > saved[1 - at] else pair[::-1]
        with np.errstate(invalid="ignore", divide="ignore"):
            bayes_threshold = np.clip(1 / (1 - saved[at] / saved[1 - at]), 0, 1) + 0.0  # not -0.0
        costs_by_side = costs[:, sides]
        declined = costs_by_side[:, 1:]
        if given.referred is not None and given.referred.any():
            costs_by_side = np.where(
                given.referred[:, None, None], costs[:, [abstaining(given.costs)]], costs_by_side
            )
        probs = np.ascontiguousarray(given.probability.values[:, at])
        return cls(
            at,
            probs,
            [str(actions[x]) for x in sides],
            costs_by_side,
            declined,
            bayes_threshold,
            costs,
        )


def threshold_actions(loss: xr.DataArray) -> list[int]:
    """Return the positions of the actions, less the one that abstains if there are over two."""
    count = loss.sizes["action"]
    return [at for at in range(count) if count == 2 or at != abstaining(loss)]


def _cost_by_threshold(
    given: Predictions, probs: Floats, costs: Floats, cuts: Floats
) -> tuple[Mean, CellCosts]:
    """Return the mean of (case, side of the cut, state) costs. One case may stand for all."""
    sides = np.column_stack([probs.min() <= cuts, probs.max() > cuts])[..., None]
    # A few thousand cases are enough here: they only size the intervals' pseudo-observation.
    sample = CellCosts.weighted(costs[:: len(costs) // 4096 + 1], 1)
    cells = CellCosts(sample.sums.sum(1)[:, None] * sides)
    if len(costs) == 1:
        strata = given.sums(partial(_both_sides, cuts), probs, [None, given.truth == 1])
        return _mean_of(strata, partial(_powers_of_table, costs)), cells
    realised = np.where(given.truth == 1, costs[..., 1].T, costs[..., 0].T)
    # Centre the costs on a typical one, so that sums of their powers do not lose precision.
    first = realised[:, :1000][np.isfinite(realised[:, :1000])]
    origin = float(np.median(first)) if first.size else 0.0
    realised -= origin
    squares = realised * realised
    columns = [None, *realised, *squares, *(squares * realised)]
    strata = given.sums(partial(_both_sides, cuts), probs, columns)

    def powers(sums: Floats) -> Powers:
        # `sums` is (column, side, cut). Each power has a column for either side's action.
        return [sums[0, :, 0].sum(), *(sums[1::2, 0] + sums[2::2, 1])]

    return _mean_of(strata, powers, origin), cells


def _up_to(cuts: Floats, probs: Floats, columns: Summands) -> Floats:
    return sum_either_side(cuts, probs, columns)[0]


def _both_sides(cuts: Floats, probs: Floats, columns: Summands) -> Floats:
    return np.stack(sum_either_side(cuts, probs, columns), axis=1)


def _powers_of_table(values: Floats, sums: Floats) -> Powers:
    """Sum the powers of (cut, side, state) values, given the sums of all cases and of state 1."""
    weights = np.transpose([np.maximum(sums[0] - sums[1], 0), sums[1]])
    values = np.where(weights > 0, values, 0)
    return [sums[0, :, 0].sum(), *((weights * values**k).sum(axis=(1, 2)) for k in (1, 2, 3))]


def _mean_of(
    strata: list[StratumSums], powers: Callable[[Floats], Powers], origin: float = 0.0
) -> Mean:
    with np.errstate(invalid="ignore", over="ignore"):
        return Mean(
            {x.stratum: Moments.of_sums(x.cases, [*map(powers, x.values)], origin) for x in strata}
        )


def _weighted_sums(strata: list[StratumSums]) -> Floats:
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
    name: str, mean: Mean, cells: CellCosts, grid: Floats, ci_prob: float | None
) -> xr.Dataset:
    value = xr.DataArray(mean.value, {"threshold": grid})
    bounds = mean_interval(mean, value, ci_prob, cells)
    return xr.Dataset({name: value, f"{name}_se": ("threshold", mean.se), f"{name}_ci": bounds})


def _proportion_curve(
    name: str, share: Floats, bounds: Floats, coords: Mapping[str, object], prob: float
) -> xr.Dataset:
    interval = (*coords, "ci_bound"), bounds, {"ci_prob": prob}
    variables = {name: (tuple(coords), share), f"{name}_ci": interval}
    return xr.Dataset(variables, {**coords, "ci_bound": CI_BOUND})
