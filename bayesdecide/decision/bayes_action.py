"""The Bayes action: the one of least posterior mean loss, with its risk and how sure that is."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial

import xarray as xr

from ..core.partitions import Partitions
from ..core.probabilities import Probabilities
from ..core.samples import SampleDims
from ..kernels.intervals import Interval
from .loss_functions import Function
from .loss_tables import Loss
from .pairing import price
from .policy import Bound, Do, Policy
from .probabilities import chunked_cases


def decide(
    probabilities: Probabilities,
    loss: Loss | Function,
    *,
    actions: Iterable[Hashable] | None = None,
    bounds: Sequence[Bound] | None = None,
    do: Do = None,
    states: Sequence[Hashable] | None = None,
    sample_dims: SampleDims = None,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
) -> xr.Dataset:
    """Choose for each case the action of least risk, R(a|x) = sum over k of loss(a, k) P(k|x).

    On a tie, to within rounding, the action that abstains wins, and then the one listed first.

    Parameters
    ----------
    probabilities : DataArray, data frame, mapping or array
        A DataArray with a ``state`` dim, with or without sample dims and ``obs``; a data frame
        with a column for each state; ``{state: probabilities}``, where one of two states is
        enough; or an array, whose last axis `states` names, of the shape (state), (obs, state),
        (sample, obs, state) or (chain, draw, obs, state). With a dim ``action`` they are the
        probabilities if that action is taken. Draws whose chains disagree are refused.
    loss : DataArray or callable
        From `loss_table` or `zero_one_table`, or a function ``loss(state, action)``.
    actions, bounds, do : optional
        As in `Fit.decide`. `do` needs ``fit.cases(data)`` in place of probabilities.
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
        mean, and ``error``, one minus the largest probability. Where the action changes the
        outcome, ``probability`` is over (action, state) and there is no ``error``.

    Examples
    --------
    >>> loss = {"approve": {"good": 0, "bad": 5}, "decline": {"good": 1, "bad": 0}}
    >>> result = decide({"good": 0.7, "bad": 0.3}, loss)
    >>> result.decision.item(), result.risk.values
    ('decline', array([1.5, 0.7]))
    """
    interval = Interval.resolve(ci_prob, ci_kind)
    policy = Policy.of(
        loss, getattr(probabilities, "table", None), actions=actions, bounds=bounds, do=do
    )
    return decide_by(policy, probabilities, interval, states, sample_dims)


def decide_by(
    policy: Policy,
    probabilities: Probabilities,
    interval: Interval,
    states: Sequence[Hashable] | None = None,
    sample_dims: SampleDims = None,
) -> xr.Dataset:
    """Run `decide` under a policy that has already been checked."""
    if chunked := chunked_cases(probabilities, policy.costs, states):
        cases, most_rows = chunked
        rebuild, by_case = policy.split()
        each = partial(_decide_partition, rebuild, interval, sample_dims)
        return Partitions(cases, by_case, rows=most_rows).lazily(each)
    return price(probabilities, policy, states, sample_dims).result(interval)


def _decide_partition(
    rebuild: Callable[[xr.DataArray | None], Policy],
    interval: Interval,
    sample_dims: SampleDims,
    probabilities: Probabilities,
    by_case: xr.DataArray | None,
) -> xr.Dataset:
    return price(probabilities, rebuild(by_case), None, sample_dims).result(interval)
