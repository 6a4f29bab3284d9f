"""Curves of a classifier's performance, as Datasets with pointwise intervals.

Each function takes ``(fit, data)`` for held-out cases, ``(fit, None)`` for leave-one-out on the
training cases, or ``(y, probabilities)`` as `losses.log` does, for predictions from anywhere.
"""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from ..core.errors import listing, plain
from ..core.labels import REJECT, label_array, positions
from ..core.probabilities import labelled_probabilities
from ..core.samples import find_sample_dims
from ..decision.bayes_action import decide
from ..decision.loss_tables import Loss, zero_one_table
from ..fitting.fitted import Fit
from ..losses.inputs import case_dims, paired, refuse
from ..losses.of_probabilities import completed, state_codes
from .classification import matched_loss, mean_costs
from .empirical import normal_interval, normal_score
from .framing import frame_task
from .loo import loo_risk
from .totals import Moments

type Floats = NDArray[np.float64]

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
    truth, probability = _predictions(fit, data)
    sums = np.empty((3, probability.sizes["state"], bins))
    for state, chances in enumerate(probability.values.T):
        edges = np.quantile(chances, np.arange(1, bins) / bins, method="inverted_cdf")
        where = np.searchsorted(edges, chances)
        sums[:, state] = [np.bincount(where, w, bins) for w in (None, chances, truth == state)]
    coords = {"state": probability["state"].values, "bin": np.arange(bins)}
    cases, predicted, hits = (xr.DataArray(values, coords) for values in sums)
    curve = _share("observed", hits, cases, ci_prob)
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
    truth, probability = _predictions(fit, data)
    likeliest = decide(probability, zero_one_table(probability["state"]))
    order = np.argsort(likeliest["error"].values, kind="stable")
    doubt = likeliest["error"].values[order]
    wrong = (positions(probability["state"].values, likeliest["decision"].values) != truth)[order]
    # Cases that are equally doubtful, to within rounding, are kept or rejected together.
    ends = np.flatnonzero(np.diff(doubt, append=np.inf) > 1e-12) + 1
    kept = np.unique(ends[np.searchsorted(ends, np.linspace(0, len(doubt), _POINTS)[1:])])[::-1]
    cases = xr.DataArray(kept, {"reject_rate": 1 - kept / len(doubt)})
    return _share("error", cases.copy(data=wrong.cumsum()[kept - 1]), cases, ci_prob).assign(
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
    truth, probability = _predictions(fit, data)
    states = probability["state"].values.tolist()
    state = probability.attrs.get("named") if state is None else state
    at = _position(1 if state is None and set(states) == {0, 1} else state, states)
    chances, ill = probability.values[:, at], truth == at

    count, odds = len(truth), grid / (1 - grid)
    _, (treated, helped) = _either_side(chances, grid, "right", [np.ones(count), ill])
    curve = xr.Dataset()
    for name, hits, cases in [("net_benefit", helped, treated), ("treat_all", ill.sum(), count)]:
        total, squares = hits - odds * (cases - hits), hits + odds**2 * (cases - hits)
        curve = curve.assign(_mean_curve(name, count, total, squares, grid, ci_prob))
    curve["treated"] = "threshold", treated / count
    return curve.assign_attrs(state=str(states[at]))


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
    truth, probability = _predictions(fit, data)
    states = probability["state"].values.tolist()
    loss = matched_loss(loss, states, probability)
    actions = loss["action"].values.tolist()
    pair = [at for at, action in enumerate(actions) if action != REJECT]
    if len(states) != 2 or len(pair) != 2:
        raise ValueError(
            f"One threshold divides two actions for two states, but the states are "
            f"{listing(states)} and the actions {listing(actions)}. Use evaluate or reject_curve."
        )
    costs = mean_costs(loss, len(truth))
    realised = costs[np.arange(len(truth)), :, truth]
    finite = np.isfinite(costs[:, pair]).all(axis=(1, 2))
    with np.errstate(invalid="ignore", divide="ignore"):
        typical = costs[finite if finite.any() else slice(None)].mean(axis=0)
        saved = np.nan_to_num(typical[pair[0]] - typical[pair[1]])  # by the second action
        state = probability.attrs.get("named") if state is None else state
        at = int(abs(saved).argmax()) if state is None else _position(state, states)
        crossing = saved[1 - at] / (saved[1 - at] - saved[at])
    below, above = pair if saved[at] > saved[1 - at] else pair[::-1]
    chances = probability.values[:, at]
    # Costs are taken from a typical one, so that their squares keep their digits.
    origin = (
        np.median(realised[np.isfinite(realised)][:1000]) if np.isfinite(realised).any() else 0.0
    )
    low, high = realised[:, below] - origin, realised[:, above] - origin
    under, over = _either_side(chances, grid, "left", [low, low**2, high, high**2])
    total, squares = under[:2] + over[2:]
    curve = _mean_curve("risk", len(truth), total, squares, grid, ci_prob, origin)
    chosen = positions(loss["action"].values, decide(probability, loss)["decision"].values)
    curve["bayes_risk"] = realised[np.arange(len(truth)), chosen].mean()
    curve["bayes_threshold"] = np.clip(crossing, 0, 1)
    return curve.assign_attrs(state=str(states[at]), action=str(actions[above]))


class _Predictions(NamedTuple):
    truth: NDArray[np.intp]  # positions among the states
    probability: xr.DataArray  # (obs, state); the attr "named" is the state given alone, if one was


def _predictions(fit: Any, data: Any) -> _Predictions:
    if not isinstance(fit, Fit):
        return _given(fit, data)
    if not fit.states or fit.target is None:
        raise ValueError("This curve needs a classifier: a fit with a target that holds labels.")
    if data is None:
        scored = loo_risk(fit)
    else:
        task, _ = frame_task(fit, data, None)
        scored = task.score(task.forecast(fit))
    return _given(scored["outcome"], scored["probability"])


def _given(y: Any, probabilities: Any) -> _Predictions:
    y, array = paired(y, labelled_probabilities(probabilities))
    array = array.mean(find_sample_dims(array), skipna=False)
    if y.ndim != 1 or not y.size or case_dims(array) != list(y.dims):
        raise ValueError(
            f"A curve needs an outcome and probabilities for each case, but y has the shape "
            f"{dict(y.sizes)} and the probabilities {dict(array.sizes)}."
        )
    cases, states = y[y.dims[0]].values, array["state"].values
    refuse(pd.isna(y.values), cases, "y has a gap", "Drop the cases whose outcome is unknown.")
    truth = state_codes(y.values, states)
    values = completed(array.transpose(..., "state").values, cases)
    attrs = {"named": plain(states[0])} if len(states) == 1 else {}
    if attrs:
        states = label_array([states[0], *(y.values[truth == 1][:1].tolist() or ["other"])])
    labelled = y if y.dims[0] in y.indexes else array
    coords = {"obs": ("obs", labelled[y.dims[0]].values)} if y.dims[0] in labelled.indexes else {}
    return _Predictions(
        truth, xr.DataArray(values, coords | {"state": states}, ("obs", "state"), attrs=attrs)
    )


def _position(state: Any, states: list[Any]) -> int:
    if state not in states:
        raise ValueError(
            f"state is {state!r}; say which of {listing(states)} the threshold applies to."
        )
    return states.index(state)


def _thresholds(thresholds: Any, *, include_one: bool) -> Floats:
    if thresholds is None:
        return np.arange(_POINTS - (not include_one)) / (_POINTS - 1)
    grid = np.atleast_1d(np.asarray(thresholds, dtype=float))
    if (
        grid.ndim > 1
        or not grid.size
        or not ((grid >= 0) & ((grid < 1) | include_one & (grid == 1))).all()
    ):
        raise ValueError(f"thresholds is {listing(grid.flat)}; give probabilities between 0 and 1.")
    return grid


def _either_side(
    chances: Floats, grid: Floats, side: Any, columns: list[Any]
) -> tuple[Floats, Floats]:
    """Sum each column under and over each threshold. On the side "right", a tie is over."""
    cuts, places = np.unique(grid, return_inverse=True)
    bins = np.searchsorted(cuts, chances, side)
    sums = np.array([np.bincount(bins, column, len(cuts) + 1) for column in columns])
    return sums.cumsum(axis=1)[:, places], sums[:, ::-1].cumsum(axis=1)[:, ::-1][:, places + 1]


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


def _share(name: str, hits: xr.DataArray, cases: xr.DataArray, ci_prob: float | None) -> xr.Dataset:
    """Return a proportion with Wilson's interval, which keeps its width at 0 and at 1."""
    z, cases = normal_score(ci_prob), cases.where(cases > 0)
    reach = np.sqrt(hits * (cases - hits) / cases + z**2 / 4) * z
    bounds = ((hits + z**2 / 2 + reach) / (cases + z**2)).clip(0, 1)
    return xr.Dataset({name: hits / cases, f"{name}_ci": bounds.assign_attrs(z.attrs)})
