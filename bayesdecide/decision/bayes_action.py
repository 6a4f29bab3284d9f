"""The Bayes action: the one of least posterior mean loss, with its risk and how sure that is."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial, reduce
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..core.arrays import as_array, stack_cells, with_obs
from ..core.blocks import run_blocks
from ..core.errors import listing
from ..core.labels import label_array
from ..core.partitions import Partitions
from ..core.probabilities import Probabilities
from ..core.samples import SampleDims, find_sample_dims
from ..core.tables import as_table, is_frame
from ..kernels.intervals import CI_BOUND, Interval
from . import risk_aversion
from .loss_tables import Loss, checked_loss
from .pricing import PricedCases, price_cases, price_losses
from .probabilities import chunked_cases
from .risk_kernel import summarise, summarise_plain
from .two_states import summarise_lines


def decide(
    probabilities: Probabilities,
    loss: Loss,
    *,
    states: Sequence[Any] | None = None,
    sample_dims: SampleDims = None,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
) -> xr.Dataset:
    """Choose for each case the action of least risk, R(a|x) = sum over k of loss(a, k) P(k|x).

    On a tie, to within rounding, ``"reject"`` wins, and then the action listed first.

    Parameters
    ----------
    probabilities : DataArray, data frame, mapping or array
        A DataArray with a ``state`` dim, with or without sample dims and ``obs``; a data frame
        with a column for each state; ``{state: probabilities}``, where one of two states is
        enough; or an array, whose last axis `states` names, of the shape (state), (obs, state),
        (sample, obs, state) or (chain, draw, obs, state).
    loss : DataArray
        From `loss_table` or `zero_one_table`.
    states : sequence, optional
        The labels of an unlabelled array, such as a scikit-learn classifier's ``classes_``.
    sample_dims : str or sequence, optional
        The dims that hold draws, if not ``chain`` and ``draw``, or ``sample``.
    ci_prob, ci_kind : optional
        The mass and kind of ``risk_ci``. ArviZ's rcParams give the defaults.

    Returns
    -------
    Dataset
        For each case, the variables of `choose`, and also ``probability`` (state), the posterior
        mean, and ``error``, one minus the largest probability.

    Examples
    --------
    >>> loss = {"approve": {"good": 0, "bad": 5}, "decline": {"good": 1, "bad": 0}}
    >>> result = decide({"good": 0.7, "bad": 0.3}, loss)
    >>> result.decision.item(), result.risk.values
    ('decline', array([1.5, 0.7]))
    """
    interval = Interval.resolve(ci_prob, ci_kind)
    loss = checked_loss(loss, lazy=True)
    if chunked := chunked_cases(probabilities, loss, states):
        each = partial(decide, sample_dims=sample_dims, **interval.attrs)
        return Partitions(chunked[0], with_obs(loss), rows=chunked[1]).lazily(each)
    return _assess(price_cases(probabilities, loss, states, sample_dims), interval)


def choose(
    losses: xr.DataArray | Mapping[Any, Any],
    *,
    expected_shortfall: float | None = None,
    utility: risk_aversion.Utility | None = None,
    action_dim: Hashable = "action",
    sample_dims: SampleDims = None,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
) -> xr.Dataset:
    """Choose the action of least mean loss, from draws of each action's loss.

    Parameters
    ----------
    losses : DataArray, mapping or data frame
        Draws over (sample dims, action); any further dim holds separate cases. Or
        ``{action: draws}``, or a data frame with a column for each action and a row for each
        draw. To maximise a gain, pass its negative.
    expected_shortfall : float, optional
        A level such as 0.95: minimise the mean of the worst 5% of the losses instead.
    utility : callable, optional
        An increasing function of an array of gains, which are minus the losses: maximise its
        mean instead. A concave one is averse to risk.
    action_dim : str
        The dim that holds the actions, if it has another name.
    sample_dims, ci_prob, ci_kind : optional
        As in `decide`.

    Returns
    -------
    Dataset
        ``decision``; ``risk`` (action), the mean loss; ``risk_ci`` (action, ci_bound); ``p_best``
        (action), the share of draws in which the action is best; ``evpi``, what knowing the
        parameters would save; ``margin_mcse``, the Monte Carlo error of the gap between the two
        best actions.

        With `expected_shortfall`, that measure replaces the mean in ``risk``, ``evpi`` and
        ``margin_mcse``. With `utility`, every loss is restated as minus its utility, and
        ``certainty_equivalent`` (action) is the sure loss that is as bad as the action. Both add
        ``mean_loss`` (action).

    Examples
    --------
    >>> result = choose({"insure": 2.0, "gamble": [0.0, 0.0, 0.0, 12.0]})
    >>> result.decision.item(), result.p_best.values, result.evpi.item()
    ('insure', array([0.25, 0.75]), 1.5)
    >>> losses = {"insure": 4.0, "gamble": [0.0, 0.0, 0.0, 12.0]}
    >>> choose(losses).decision.item(), choose(losses, expected_shortfall=0.5).decision.item()
    ('gamble', 'insure')
    """
    interval = Interval.resolve(ci_prob, ci_kind)
    losses = as_losses(losses, action_dim)
    if expected_shortfall is not None and utility is not None:
        raise ValueError("Both expected_shortfall and utility are given. Choose one criterion.")
    dims = find_sample_dims(losses, named=sample_dims)
    result = _least_mean(losses, dims, interval)
    mean_loss = result["risk"]
    if utility is not None:
        result = _least_mean(risk_aversion.disutility_draws(losses, utility), dims, interval)
        sure = risk_aversion.certainty_equivalent(losses, result["risk"], utility, dims)
        return result.assign(mean_loss=mean_loss, certainty_equivalent=sure)
    if expected_shortfall is not None:
        level = expected_shortfall
        risk_aversion.require_level(level, "expected_shortfall")
        tail = _least_mean(risk_aversion.shortfall_draws(losses, level, dims), dims, interval)
        saved = tail["risk"].min("action") - risk_aversion.shortfall_if_known(losses, level, dims)
        result.update(tail[["decision", "risk", "margin_mcse"]])
        return result.assign(evpi=saved.clip(min=0).variable, mean_loss=mean_loss)
    return result


def _least_mean(losses: xr.DataArray, dims: list[Hashable], interval: Interval) -> xr.Dataset:
    result = _assess(price_losses(losses, dims), interval)
    return result.drop_vars(["probability", "error", "state"])


def as_losses(losses: Any, action_dim: Hashable = "action") -> xr.DataArray:
    """Return draws of each action's loss as a checked DataArray with an ``action`` dim."""
    if is_frame(losses):
        losses = dict(as_table(losses).rename(obs="sample"))
    if isinstance(losses, Mapping) and losses:
        cells = {f"the loss of {action!r}": _as_draws(draws) for action, draws in losses.items()}
        losses = stack_cells(cells).rename(cell="action").assign_coords(action=label_array(losses))
    if not isinstance(losses, xr.DataArray):
        raise ValueError(
            f"The losses are a {type(losses).__name__} with no named action. Give a DataArray "
            "over (sample dims, action), or {action: draws}."
        )
    if action_dim not in losses.dims:
        raise ValueError(
            f"The losses have no dim {action_dim!r}; their dims are {listing(losses.dims)}. "
            "Say which one holds the actions with action_dim=."
        )
    if action_dim != "action":
        losses = losses.rename({action_dim: "action"})
    losses = checked_loss(losses, ("action",))
    return losses if losses.dtype.kind == "f" else losses.astype(float)


def _as_draws(draws: Any) -> Any:
    if isinstance(draws, pd.Series):
        return as_array(draws, "the losses", "sample")
    if isinstance(draws, xr.DataArray) or np.ndim(draws) not in (1, 2):
        return draws
    return xr.DataArray(
        np.asarray(draws), dims=["sample"] if np.ndim(draws) == 1 else ["chain", "draw"]
    )


class _Summary(NamedTuple):
    """One row a case, in the order that the kernel takes them."""

    best: NDArray[np.int64]
    risk: Floats
    p_best: Floats
    evpi: Floats
    margin_mcse: Floats
    probability: Floats


def _assess(priced: PricedCases, interval: Interval) -> xr.Dataset:
    count, actions = priced.count, len(priced.actions)
    summary = _Summary(
        best=np.empty(count, np.int64),
        risk=np.empty((count, actions)),
        p_best=np.empty((count, actions)),
        evpi=np.empty(count),
        margin_mcse=np.empty(count),
        probability=np.empty((count, priced.cases.layout.sizes["state"])),
    )
    risk_ci = np.empty((count, actions, 2))

    def assess_blocks(blocks: tuple[slice, ...]) -> None:
        for rows in blocks:
            written = _Summary._make(column[rows] for column in summary)
            risk_ci[rows] = _summarise(priced, rows, interval, written)

    # A block takes under a millisecond, so several make a task worth waking a thread for.
    blocks = priced.blocks()
    tasks = list(batched(blocks, min(len(blocks) // 32 + 1, 8)))
    run_blocks(assess_blocks, tasks, label="Deciding")
    if summary.risk.max(initial=0) == np.inf:
        priced.require_open(np.isinf(summary.risk))
    return _labelled(priced, summary, risk_ci).assign_attrs(interval.attrs)


def _summarise(priced: PricedCases, rows: slice, interval: Interval, summary: _Summary) -> Floats:
    """Fill in the summary of a block and return the intervals of its risks."""
    probabilities, costs = priced.read(rows)
    (count, actions), draws, precision = summary.risk.shape, priced.draws, priced.precision
    if draws == 1:
        summarise_plain(probabilities, costs, precision, *summary)
        return summary.risk[..., None]
    lines = priced.suits_lines and costs.shape[-1] == 1 and np.isfinite(costs).all()
    if lines and len(probabilities) == count and interval.kind == "eti":
        risk_ci = np.empty((count, actions, 2))
        summarise_lines(probabilities, costs, precision, (1 - interval.prob) / 2, risk_ci, *summary)
        return risk_ci
    risk_draws = np.empty((count, actions, draws))
    summarise(probabilities, costs, precision, risk_draws, *summary)
    return interval.bounds(risk_draws, overwrite=True)


def _labelled(priced: PricedCases, summary: _Summary, risk_ci: Floats) -> xr.Dataset:
    def over(values: NDArray[Any], *dims: str) -> tuple[Any, ...]:
        if "action" in dims and (np.diff(priced.precedence) < 0).any():
            values = values.take(np.argsort(priced.precedence), axis=1)
        shape = (*priced.case_sizes.values(), *values.shape[1:])
        return (*priced.case_sizes, *dims), values.reshape(shape)

    states = priced.cases.layout["state"].values
    return xr.Dataset(
        {
            "action": ("action", priced.actions),
            "state": ("state", states),
            "ci_bound": ("ci_bound", CI_BOUND),
            "decision": over(priced.actions[priced.precedence][summary.best]),
            "risk": over(summary.risk, "action"),
            "risk_ci": over(risk_ci, "action", "ci_bound"),
            "p_best": over(summary.p_best, "action"),
            "evpi": over(summary.evpi),
            "margin_mcse": over(summary.margin_mcse),
            "probability": over(summary.probability, "state"),
            "error": over(1 - reduce(np.maximum, summary.probability.T)),
        },
        coords=priced.case_coords,
    )
