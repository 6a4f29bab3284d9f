"""The distribution of a portfolio's total loss under one or several policies.

A book is one simulation of the whole portfolio: an outcome for each case, under one posterior draw.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats, Indexes
from ..core.arrays import as_array
from ..core.blocks import map_blocks
from ..core.errors import listing
from ..core.labels import label_array, positions
from ..core.layouts import empty_layout
from ..core.partitions import Partitions, compute
from ..core.probabilities import Probabilities
from ..core.samples import SampleDims, Seed, resolve_seed
from ..decision.loss_functions import Function
from ..decision.loss_tables import Loss
from ..decision.pairing import price
from ..decision.policy import Bound, Do, Policy
from ..decision.pricing import ListedPricing, Pricing
from ..decision.probabilities import chunked_cases
from ..decision.risk_aversion import require_level, shortfall_draws, value_at_risk
from ..kernels.intervals import Interval
from ..kernels.monte_carlo import mean_error
from .limits import per_case
from .simulation import Rounds, Simulation


@dataclass(frozen=True)
class _BookTotals:
    """Sums over some of the cases. Those of the parts of a table add up to the table's."""

    simulated: Floats  # (policy, round, draw)
    expected: Floats  # (policy, draw)
    counts: NDArray[np.int64]  # (policy, action), in the actions' order of precedence

    def __add__(self, other: Self) -> "_BookTotals":
        return _BookTotals(
            self.simulated + other.simulated,
            self.expected + other.expected,
            self.counts + other.counts,
        )


def portfolio(
    probabilities: Probabilities,
    loss: Loss | Function,
    policy: object = None,
    *,
    actions: Iterable[object] | None = None,
    bounds: tuple[Bound, Bound] | None = None,
    do: Do = None,
    reject_unfamiliar: bool = False,
    level: float = 0.95,
    books: int | None = None,
    correlation: float = 0.0,
    seed: Seed = None,
    states: Sequence[Hashable] | None = None,
    sample_dims: SampleDims = None,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
) -> xr.Dataset:
    """Simulate a policy's total loss, the sum over cases i of loss(a_i, y_i), with y_i ~ P(y|x_i).

    Each draw of the parameters gives one book. Its cases share that draw, and each gets its own
    outcome, so the spread holds both parameter uncertainty and the randomness of outcomes.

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
        How many books to simulate: by default one for each draw, or 4,000 if there are none. Ask
        for more to see a far tail; the draws are then used again, with new outcomes.
    correlation : float
        The asset correlation of the one-factor Gaussian model (Vasicek 2002), in which a book's
        cases share a normal factor. It needs two states, and changes no probability or decision.
        At 0, outcomes are independent given the draw.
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
        If `books` is not the number of draws, they lie on ``sample``. The attrs record ``books``,
        ``correlation`` and, in words, the ``assumption``.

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
    return simulate_books(
        rules,
        probabilities,
        policy,
        level=level,
        books=books,
        correlation=correlation,
        seed=seed,
        states=states,
        sample_dims=sample_dims,
        ci_prob=ci_prob,
        ci_kind=ci_kind,
    )


def simulate_books(
    rules: Policy,
    probabilities: Probabilities,
    policy: Any,
    *,
    level: float = 0.95,
    books: int | None = None,
    correlation: float = 0.0,
    seed: Seed = None,
    states: Sequence[Hashable] | None = None,
    sample_dims: SampleDims = None,
    ci_prob: float | None = None,
    ci_kind: str | None = None,
) -> xr.Dataset:
    """Do `portfolio` with a loss and options that are already checked."""
    require_level(level, "level")
    interval, key = Interval.resolve(ci_prob, ci_kind), resolve_seed(seed)
    simulation = Simulation(key, books, correlation)
    named = isinstance(policy, Mapping) and not isinstance(policy, xr.Dataset)
    policies = dict(policy) if named else {"policy": policy}
    if not policies:
        raise ValueError("The policies are empty. Give {name: policy}, or none for the Bayes one.")
    if chunked := chunked_cases(probabilities, rules.costs, states):
        rebuild, by_case = rules.split()
        price_partition = partial(_priced_partition, rebuild, sample_dims, simulation)
        given = [_on_obs(_decisions(each)) for each in policies.values()]
        partitions = Partitions(chunked[0], by_case, *given, rows=chunked[1])
        priced = partitions.on_no_rows(lambda cases, by_case, *_: price_partition(cases, by_case))
        parts = partitions.map(
            partial(_partition_totals, price_partition, simulation), first_row=True
        )
        totals = reduce(add, compute(parts))
    else:
        priced = simulation.with_draws(price(probabilities, rules, states, sample_dims))
        totals = _totals(priced, list(policies.values()), simulation)
    rounds = simulation.rounds(priced.draws)
    result = _finish(totals, priced, rounds, level, interval)
    if named:
        result = _add_comparison(result, totals.expected, interval)
        result = result.assign_coords(policy=label_array(policies))
    else:
        result = result.isel(policy=0)
    assumed = {
        "books": rounds.books,
        "correlation": rounds.correlation,
        "assumption": rounds.assumption,
    }
    return result.assign_attrs(interval.attrs | {"level": float(level), "seed": key} | assumed)


def _priced_partition(
    rebuild: Callable[[xr.DataArray | None], Policy],
    sample_dims: SampleDims,
    simulation: Simulation,
    cases: Probabilities,
    by_case: xr.DataArray | None,
) -> Pricing:
    priced = price(cases, rebuild(by_case), None, sample_dims)
    if priced.cases.dims != ("obs",):
        raise ValueError(f"Chunked cases lie on 'obs' alone, not on {listing(priced.cases.dims)}.")
    return simulation.with_draws(priced)


def _partition_totals(
    price_partition: Callable[[Probabilities, xr.DataArray | None], Pricing],
    simulation: Simulation,
    cases: Probabilities,
    by_case: xr.DataArray | None,
    *policies: object,
    first_row: int,
) -> _BookTotals:
    return _totals(price_partition(cases, by_case), list(policies), simulation, first_row)


def _on_obs(policy: Any) -> object:
    """Label a policy that has an action for each case, so that it can be cut with the cases."""
    return as_array(policy, "the policy") if np.ndim(policy) else policy


def _totals(
    priced: Pricing, policies: list[object], simulation: Simulation, first_row: int = 0
) -> _BookTotals:
    """Return the totals of cases that start at `first_row` of the whole table."""
    given = [_choices(policy, priced) for policy in policies]
    actions = priced.actions.size if isinstance(priced, ListedPricing) else 0
    rounds = simulation.rounds(priced.draws)

    def block_totals(rows: slice) -> _BookTotals:
        block = priced.block(rows)
        bayes: Any = block.choose(rows) if any(choices is None for choices in given) else None
        choices = np.stack([bayes if x is None else x[rows] for x in given], axis=1)
        counts = [np.bincount(x, minlength=actions) if actions else () for x in choices.T]
        sums = rounds.simulate(block, rows, choices, first_row)
        return _BookTotals(*sums, np.array(counts, np.int64))

    zeros = np.zeros((len(policies), rounds.count, priced.draws))
    empty = _BookTotals(zeros, zeros[:, 0], np.zeros((len(policies), actions), np.int64))
    return sum(map_blocks(block_totals, priced.blocks(), label="Simulating"), empty)


def _finish(
    totals: _BookTotals, priced: Pricing, rounds: Rounds, level: float, interval: Interval
) -> xr.Dataset:
    """Label and summarise the totals of all the cases, over ``policy``."""
    samples = priced.samples
    if rounds.books != rounds.draws:
        samples = empty_layout({"sample": rounds.books}, {})
    book_round, book_draw = rounds.book_index
    simulated, dims = totals.simulated[:, book_round, book_draw], list(samples.dims)
    total, expected = (
        xr.DataArray(sums.reshape(-1, *samples.shape), samples.coords, ["policy", *dims])
        for sums in (simulated, totals.expected[:, book_draw])
    )
    tail = shortfall_draws(total, level, dims)
    tails = tail.transpose("policy", ...).values.reshape(simulated.shape)
    variables = {
        "total": total.transpose(*dims, ...),
        "expected_total": expected.transpose(*dims, ...),
        "risk": ("policy", totals.expected.mean(axis=1)),
        "risk_mcse": ("policy", mean_error(totals.expected)),
        "sd": total.std(dims),
        "total_ci": interval.of(total, dims),
        "value_at_risk": value_at_risk(total, level, dims),
        "value_at_risk_mcse": ("policy", [_quantile_error(x, rounds, level) for x in simulated]),
        "expected_shortfall": tail.mean(dims),
        "expected_shortfall_mcse": ("policy", mean_error(rounds.by_draw(tails))),
    }
    if not isinstance(priced, ListedPricing):
        return xr.Dataset(variables)
    counts = ("policy", "action"), totals.counts[:, np.argsort(priced.precedence)]
    return xr.Dataset(variables | {"cases": counts}, coords={"action": priced.actions.values})


def _quantile_error(books: Floats, rounds: Rounds, level: float) -> float:
    """Return a quantile's Monte Carlo error, from that of the share of books below it."""
    error = mean_error(rounds.by_draw((books <= np.quantile(books, level)).astype(float)))
    return float(np.ptp(np.quantile(books, np.clip([level - error, level + error], 0, 1))) / 2)


def _add_comparison(result: xr.Dataset, expected: Floats, interval: Interval) -> xr.Dataset:
    total = result["total"]
    dims, rounding = list(total.dims[:-1]), 1e-12 * abs(total).max()
    least = total <= total.min("policy") + rounding
    differences = expected - expected[0]
    return result.assign(
        p_best=(least / least.sum("policy")).mean(dims),
        difference=("policy", differences.mean(axis=1)),
        difference_ci=interval.of(total - total.isel(policy=0), dims),
        difference_mcse=("policy", mean_error(differences)),
    )


def _choices(policy: object, priced: Pricing) -> Floats | Indexes | None:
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


def _decisions(policy: object) -> object:
    if not isinstance(policy, xr.Dataset):
        return policy
    if "decision" not in policy:
        raise ValueError(
            f"The policy is a Dataset of {listing(policy)} with no 'decision'. "
            "Give a result of decide or allocate, or the column that holds the actions."
        )
    return policy["decision"]
