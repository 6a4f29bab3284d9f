"""The distribution of a whole book's loss under one or several policies."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from numbers import Integral
from operator import add
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..core.arrays import as_array
from ..core.blocks import map_blocks
from ..core.errors import LimitError, listing
from ..core.labels import label_array, positions
from ..core.layouts import empty_layout
from ..core.partitions import Partitions, computed
from ..core.probabilities import Probabilities
from ..core.samples import SampleDims, Seed, resolve_seed
from ..decision.loss_functions import Function
from ..decision.loss_tables import Loss
from ..decision.pairing import price
from ..decision.policy import Do, Policy
from ..decision.pricing import ListedPricing, Pricing
from ..decision.probabilities import chunked_cases
from ..decision.risk_aversion import require_level, shortfall_draws, value_at_risk
from ..kernels.intervals import Interval
from ..kernels.monte_carlo import mean_error
from .per_case import per_case

BOOKS = 4000
MOST_BOOKS = 10**7


@dataclass(frozen=True)
class _Books:
    """Sums over some of the cases. Those of the parts of a table add up to the table's."""

    simulated: Floats  # (policy, draw)
    expected: Floats  # (policy, draw)
    counts: NDArray[np.int64]  # (policy, action), in the actions' order of precedence

    def __add__(self, other: Self) -> "_Books":
        return _Books(
            self.simulated + other.simulated,
            self.expected + other.expected,
            self.counts + other.counts,
        )


def portfolio(
    probabilities: Probabilities,
    loss: Loss | Function,
    policy: Any = None,
    *,
    actions: Iterable[Any] | None = None,
    bounds: Any = None,
    do: Do = None,
    reject_unfamiliar: bool = False,
    level: float = 0.95,
    books: int | None = None,
    seed: Seed = None,
    states: Sequence[Any] | None = None,
    sample_dims: SampleDims = None,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
) -> xr.Dataset:
    """Simulate a policy's total loss, the sum over cases i of loss(a_i, y_i), with y_i ~ P(y|x_i).

    Each draw of the parameters gives one book. Its cases share that draw, and each gets its own
    outcome, so the spread holds both what is unknown about the model and sheer luck.

    Parameters
    ----------
    probabilities, loss
        As in `decide`. ``fit.cases(data)`` gives the probabilities in bounded memory.
    policy : optional
        By default the Bayes decisions. Or a result of `decide` or `allocate`, an action for each
        case, one action for all, or ``{name: policy}`` to compare several on the same outcomes.
    actions, bounds, do, reject_unfamiliar : optional
        As in `Fit.decide`. The last two need ``fit.cases(data)``.
    level : float
        Where the tail starts: 0.95 for the worst 5% of books.
    books : int, optional
        How many books to simulate, 4,000 by default, if probabilities and costs hold no draws.
    seed : int or Generator, optional
        For the outcomes.
    states, sample_dims, ci_prob, ci_kind : optional
        As in `decide`.

    Returns
    -------
    Dataset
        Over the sample dims, ``total``, each book's loss, and ``expected_total``, its mean given
        that draw. ``risk``, ``sd`` and ``total_ci`` are the mean, spread and interval of the
        total. ``value_at_risk`` is its quantile at `level` and ``expected_shortfall`` the mean of
        the tail; those two and ``risk`` each have a ``_mcse``. ``cases`` (action) counts the
        decisions. Named policies add the dim ``policy``; ``p_best``, the share of books in which
        each loses least; and ``difference`` from the first, with its ``_ci`` and ``_mcse``.

    Examples
    --------
    >>> loss = {"approve": {"good": 0, "bad": 5}, "decline": {"good": 1, "bad": 0}}
    >>> book = portfolio({"bad": np.full(8, 0.125)}, loss, seed=1)
    >>> book.risk.item(), book.value_at_risk.item()
    (5.0, 15.0)
    """
    rules = Policy.of(
        loss,
        getattr(probabilities, "table", None),
        actions=actions,
        bounds=bounds,
        do=do,
        reject_unfamiliar=reject_unfamiliar,
    )
    options: dict[str, Any] = {
        "level": level,
        "books": books,
        "seed": seed,
        "ci_prob": ci_prob,
        "ci_kind": ci_kind,
    }
    return simulate_books(
        rules, probabilities, policy, states=states, sample_dims=sample_dims, **options
    )


def simulate_books(
    rules: Policy,
    probabilities: Probabilities,
    policy: Any,
    *,
    level: float = 0.95,
    books: int | None = None,
    seed: Seed = None,
    states: Sequence[Any] | None = None,
    sample_dims: SampleDims = None,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
) -> xr.Dataset:
    """Do `portfolio` with a loss and options that are already checked."""
    require_level(level, "level")
    interval, key = Interval.resolve(ci_prob, ci_kind), resolve_seed(seed)
    named = isinstance(policy, Mapping) and not isinstance(policy, xr.Dataset)
    policies = dict(policy) if named else {"policy": policy}
    if not policies:
        raise ValueError("The policies are empty. Give {name: policy}, or none for the Bayes one.")
    if chunked := chunked_cases(probabilities, rules.costs, states):
        rebuild, by_case = rules.split()
        pair = partial(_priced_partition, rebuild, sample_dims, books)
        given = [_on_obs(_decisions(each)) for each in policies.values()]
        cut = Partitions(chunked[0], by_case, *given, rows=chunked[1])
        priced = cut.on_no_rows(lambda cases, by_case, *_: pair(cases, by_case))
        totals = reduce(
            add, computed(cut.map(partial(_partition_totals, pair, key), first_row=True))
        )
    else:
        priced = _with_books(price(probabilities, rules, states, sample_dims), books)
        totals = _totals(priced, list(policies.values()), key)
    result = _finish(totals, priced, level, interval)
    if named:
        result = _compared(result, list(priced.samples.dims), interval)
        result = result.assign_coords(policy=label_array(policies))
    else:
        result = result.isel(policy=0)
    return result.assign_attrs(interval.attrs | {"level": float(level), "seed": key})


def _priced_partition(
    rebuild: Callable[[Any], Policy],
    sample_dims: SampleDims,
    books: int | None,
    cases: Probabilities,
    by_case: xr.DataArray | None,
) -> Pricing:
    priced = price(cases, rebuild(by_case), None, sample_dims)
    if priced.cases.dims != ("obs",):
        raise ValueError(f"Chunked cases lie on 'obs' alone, not on {listing(priced.cases.dims)}.")
    return _with_books(priced, books)


def _partition_totals(
    pair: Callable[[Any, Any], Pricing],
    seed: int,
    cases: Any,
    by_case: Any,
    *policies: Any,
    first_row: int,
) -> _Books:
    return _totals(pair(cases, by_case), list(policies), seed, first_row)


def _on_obs(policy: Any) -> Any:
    """Label a policy that has an action for each case, so that it can be cut with the cases."""
    return as_array(policy, "the policy") if np.ndim(policy) else policy


def _totals(priced: Pricing, policies: list[Any], seed: int, first_row: int = 0) -> _Books:
    """Return the totals of cases that start at `first_row` of the whole table."""
    given = [_choices(policy, priced) for policy in policies]
    actions = priced.actions.size if isinstance(priced, ListedPricing) else 0

    def block_totals(rows: slice) -> _Books:
        block = priced.block(rows)
        bayes: Any = block.choose(rows) if any(choices is None for choices in given) else None
        choices = np.stack([bayes if x is None else x[rows] for x in given], axis=1)
        counts = [np.bincount(x, minlength=actions) if actions else () for x in choices.T]
        return _Books(*block.simulate(rows, choices, seed, first_row), np.array(counts, np.int64))

    sums = np.zeros((2, len(policies), priced.draws))
    nothing = _Books(sums[0], sums[1], np.zeros((len(policies), actions), np.int64))
    return sum(map_blocks(block_totals, priced.blocks(), label="Simulating"), nothing)


def _finish(totals: _Books, priced: Pricing, level: float, interval: Interval) -> xr.Dataset:
    """Label and summarise the totals of all the cases, over ``policy``."""
    samples, dims = priced.samples, list(priced.samples.dims)
    total, expected = (
        xr.DataArray(sums.reshape(-1, *samples.shape), samples.coords, ["policy", *dims])
        for sums in (totals.simulated, totals.expected)
    )
    tail = shortfall_draws(total, level, dims)
    variables = {
        "total": total.transpose(*dims, ...),
        "expected_total": expected.transpose(*dims, ...),
        "risk": expected.mean(dims),
        "risk_mcse": _error(expected),
        "sd": total.std(dims),
        "total_ci": interval.of(total, dims),
        "value_at_risk": value_at_risk(total, level, dims),
        "value_at_risk_mcse": ("policy", [_quantile_error(row, level) for row in totals.simulated]),
        "expected_shortfall": tail.mean(dims),
        "expected_shortfall_mcse": _error(tail),
    }
    if not isinstance(priced, ListedPricing):
        return xr.Dataset(variables)
    counts = ("policy", "action"), totals.counts[:, np.argsort(priced.precedence)]
    return xr.Dataset(variables | {"cases": counts}, coords={"action": priced.actions.values})


def _error(draws: xr.DataArray) -> xr.Variable:
    values = draws.transpose("policy", ...).values
    return xr.Variable("policy", mean_error(values.reshape(len(values), -1)))


def _quantile_error(draws: Floats, level: float) -> float:
    """Carry the error of the share of draws below the quantile over to the scale of the loss."""
    error = mean_error((draws <= np.quantile(draws, level)).astype(float))
    return float(np.ptp(np.quantile(draws, np.clip([level - error, level + error], 0, 1))) / 2)


def _compared(result: xr.Dataset, dims: list[Hashable], interval: Interval) -> xr.Dataset:
    total, expected = result["total"], result["expected_total"]
    slack = 1e-12 * abs(total).max()
    least = total <= total.min("policy") + slack
    gaps = expected - expected.isel(policy=0)
    return result.assign(
        p_best=(least / least.sum("policy")).mean(dims),
        difference=gaps.mean(dims),
        difference_ci=interval.of(total - total.isel(policy=0), dims),
        difference_mcse=_error(gaps),
    )


def _with_books(priced: Pricing, books: int | None) -> Pricing:
    """Return the pricing with a draw for each book. Draws that it has already are the books."""
    if priced.draws > 1:
        if books is not None:
            raise ValueError(
                f"books is {books!r}, but each of the {priced.draws:,} draws gives one book. "
                "Leave it out, and sample more draws for more books."
            )
        return priced
    books = BOOKS if books is None else books
    if not isinstance(books, Integral) or books < 2:
        raise ValueError(f"books is {books!r}; give a whole number, 2 or more.")
    if books > MOST_BOOKS:
        raise LimitError(f"books is {books:,}; the limit is {MOST_BOOKS:,}. Ask for fewer.")
    return priced.over(empty_layout({"sample": books}, {}))


def _choices(policy: Any, priced: Pricing) -> NDArray[Any] | None:
    """Return each case's action as `Pricing.choose` would, or None for the Bayes action."""
    if policy is None:
        return None
    labels = per_case(_decisions(policy), priced.cases, "the policy")
    if not isinstance(priced, ListedPricing):
        if labels.dtype.kind not in "iuf" or not np.isfinite(labels).all():
            raise ValueError(f"The policy is {listing(labels, most=3)}; give each case an amount.")
        return labels.astype(float)
    codes = positions(priced.ordered, labels)
    if (codes < 0).any():
        raise ValueError(
            f"The policy takes the actions {listing(pd.unique(labels[codes < 0]))}, but the loss "
            f"table has {listing(priced.actions.values)}. Use its labels."
        )
    return codes


def _decisions(policy: Any) -> Any:
    if not isinstance(policy, xr.Dataset):
        return policy
    if "decision" not in policy:
        raise ValueError(
            f"The policy is a Dataset of {listing(policy)} with no 'decision'. "
            "Give a result of decide or allocate, or the column that holds the actions."
        )
    return policy["decision"]
