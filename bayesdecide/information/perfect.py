"""The expected value of perfect information (EVPI) and of partial perfect information (EVPPI)."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..core.blocks import one_blas_thread, run_blocks
from ..core.layouts import empty_layout
from ..core.samples import SampleDims
from ..decision.choices import as_losses
from ..decision.loss_tables import Loss, checked_loss
from ..decision.pairing import price, price_losses
from ..decision.policy import Policy
from ..decision.pricing import ListedPricing
from ..decision.state_pricing import StatePricing
from ..kernels.monte_carlo import mean_error
from ..predictive import QuantityPredictive
from .parameter_draws import LossDraws, ParameterDraws
from .smoothing import Smoother

_ONE_DRAW = empty_layout({}, {})


def evpi(
    losses: Any,
    loss: Loss | None = None,
    *,
    states: Sequence[Hashable] | None = None,
    action_dim: Hashable = "action",
    sample_dims: SampleDims = None,
) -> xr.Dataset:
    """Return the expected value of perfect information, min_a E[L(a)] - E[min_a L(a)].

    Call it as `choose`, ``evpi(losses)``, or as `decide`, ``evpi(probabilities, loss)``.

    Parameters
    ----------
    losses : DataArray, mapping or data frame
        Draws of each action's loss; or, with `loss`, the probabilities of the states.
    loss : DataArray, optional
        A loss table.
    states, action_dim, sample_dims : optional
        As in `decide` and `choose`.

    Returns
    -------
    Dataset
        For each case, ``value`` and ``mcse``: the most that any amount of further data could save.
        Given a loss table, also ``outcome_value`` and ``outcome_mcse``: what knowing the case's
        own state would save. Plain probabilities have no uncertain parameter, so ``value`` is 0.
        If the probabilities have a dim ``action``, a case has no one state, and so no such value.

    Examples
    --------
    >>> evpi({"insure": 2.0, "gamble": [0.0, 0.0, 0.0, 12.0]}).value.item()
    1.5
    >>> drilling = {"drill": {"dry": 70, "wet": -50, "soaking": -200}, "walk away": 0}
    >>> evpi({"dry": 0.5, "wet": 0.3, "soaking": 0.2}, drilling).outcome_value.item()
    35.0
    """
    if loss is None:
        return _parameter_evpi(price_losses(as_losses(losses, action_dim), sample_dims))
    if isinstance(losses, QuantityPredictive):
        raise ValueError(
            "These predictions are of a quantity, but evpi with a loss needs states. Call "
            "fit.decide(data, loss, actions=[...]) and read its variable evpi."
        )
    priced = price(losses, Policy.of(checked_loss(loss)), states, sample_dims)
    assert isinstance(priced, ListedPricing)
    if not isinstance(priced, StatePricing):
        return _parameter_evpi(priced)
    perfect_test = np.eye(len(priced.states))

    def savings(rows: slice) -> list[Floats]:
        block = priced.block(rows)
        return [_parameter_savings(block, rows), _after_results(block, rows, perfect_test)[0]]

    return _over_blocks(priced, savings, prefixes=("", "outcome_"))


def evppi(
    losses: object,
    parameters: ParameterDraws,
    *,
    action_dim: Hashable = "action",
    sample_dims: SampleDims = None,
) -> xr.Dataset:
    """Return the value of knowing some parameters, min_a E[L(a)] - E[min_a E[L(a) | parameters]].

    This is the expected value of partial perfect information. Penalised splines estimate the inner
    mean, as in Strong, Oakley and Brennan (2014). Each draw is then decided by a cross-validated
    fit and charged its real loss, so overfitting cannot add value.

    Parameters
    ----------
    losses : DataArray, mapping or data frame
        Draws of each action's loss, as `choose` takes them.
    parameters : DataArray, Dataset, mapping or data frame
        The same draws of the parameters, numbers or labels. All that are given are learnt
        together; `rank_parameters` takes them one at a time.
    action_dim, sample_dims : optional
        As in `choose`.

    Returns
    -------
    Dataset
        For each case, ``value`` and its error ``mcse``, which allows for autocorrelation and for
        noise in the regression.

    Examples
    --------
    >>> effect, cost = np.random.default_rng(1).normal([1, 0], [1, 2], (10_000, 2)).T
    >>> round(evppi({"treat": cost - effect, "wait": 0}, cost).value.item(), 1)
    0.4
    """
    draws = LossDraws.read(losses, action_dim, sample_dims)
    return regression_value(draws, list(draws.columns(parameters).values()))


def rank_parameters(
    losses: object,
    parameters: ParameterDraws,
    *,
    action_dim: Hashable = "action",
    sample_dims: SampleDims = None,
) -> xr.Dataset:
    """Return the `evppi` of each parameter alone, the most valuable first.

    Parameters
    ----------
    losses, parameters, action_dim, sample_dims
        As in `evppi`.

    Returns
    -------
    Dataset
        ``value``, ``mcse`` and ``share`` of the EVPI over ``parameter``, on which each element of
        a vector has its own label. Shares need not sum to 1. Several cases rank by their total.

    Examples
    --------
    >>> effect, cost = np.random.default_rng(1).normal([1, 0], [1, 2], (2000, 2)).T
    >>> losses = {"treat": cost - effect, "wait": 0}
    >>> rank_parameters(losses, {"effect": effect, "cost": cost}).parameter.values.tolist()
    ['cost', 'effect']
    """
    draws = LossDraws.read(losses, action_dim, sample_dims)
    columns = draws.columns(parameters)
    each = [regression_value(draws, [column]) for column in columns.values()]
    result = xr.concat(each, "parameter").assign_coords(parameter=list(columns))
    perfect = _parameter_evpi(draws.priced)["value"]
    result["share"] = result["value"] / perfect.where(perfect > 0, 1)
    totals = result["value"].sum(list(draws.priced.case_sizes)).values
    return result.isel(parameter=np.argsort(-totals, kind="stable"))


def regression_value(draws: LossDraws, columns: list[NDArray[Any]]) -> xr.Dataset:
    """Return the value of learning the `columns` before each case is decided."""

    def value(case: int) -> tuple[float, float]:
        regrets = draws.regrets(case)
        fits = np.array([smoother.fit(regret) for regret in regrets.values])
        in_sample, held_out = -np.take_along_axis(regrets.values, regrets.least(fits), axis=0)
        # Noise in the fit biases the in-sample saving up as much as the held-out one down.
        return held_out.mean(), np.hypot(
            mean_error(held_out), (in_sample.mean() - held_out.mean()) / 2
        )

    with one_blas_thread():
        smoother = Smoother(columns)
        return over_cases(draws.priced, value)


def over_cases(priced: ListedPricing, value: Callable[[int], tuple[float, float]]) -> xr.Dataset:
    """Label the value and error of each case."""
    pairs = [value(case) for case in range(priced.count)]
    return _labelled(priced, np.reshape(pairs, (-1, 2)).T, ("",))


def value_of_test(priced: StatePricing, likelihood: xr.DataArray) -> xr.Dataset:
    """Return the value of a test over (result, state), and the action to take after each result."""
    shape = priced.count, likelihood.sizes["result"]
    best, probability = np.empty(shape, np.intp), np.empty(shape)

    def savings(rows: slice) -> list[Floats]:
        block = priced.block(rows)
        saved, best[rows], probability[rows] = _after_results(block, rows, likelihood.values)
        return [saved]

    value = _over_blocks(priced, savings)
    return with_plan(value, likelihood["result"].values, priced.ordered[best], probability)


def with_plan(
    value: xr.Dataset, results: NDArray[Any], decision: NDArray[Any], probability: Floats
) -> xr.Dataset:
    """Add the decision after each result, and its probability, both given as (case, result)."""
    dims, shape = (*value["value"].dims, "result"), (*value["value"].shape, len(results))
    return value.assign_coords(result=results).assign(
        decision=(dims, decision.reshape(shape)), probability=(dims, probability.reshape(shape))
    )


def _parameter_evpi(priced: ListedPricing) -> xr.Dataset:
    return _over_blocks(priced, lambda rows: [_parameter_savings(priced.block(rows), rows)])


def _over_blocks(
    priced: ListedPricing, savings: Callable[[slice], list[Floats]], prefixes: Sequence[str] = ("",)
) -> xr.Dataset:
    """Return the mean and error of the `savings`, which are (case, draw) for each prefix."""
    results = np.empty((len(prefixes), 2, priced.count))

    def work(rows: slice) -> None:
        for own, saved in zip(results, savings(rows), strict=True):
            own[:, rows] = saved.mean(axis=-1), mean_error(saved)

    run_blocks(work, priced.blocks(), label="Valuing")
    return _labelled(priced, results, prefixes)


def _parameter_savings(block: ListedPricing, rows: slice) -> Floats:
    """Return the (case, draw) regret of the Bayes action, whose mean is the EVPI."""
    now, risks = block.choose(rows), block.risks(rows)
    saved: Floats = risks[np.arange(len(risks)), now] - risks.min(axis=1)
    return saved


def _after_results(
    block: StatePricing, rows: slice, likelihood: Floats
) -> tuple[Floats, NDArray[np.int64], Floats]:
    """Do the preposterior analysis of a test whose `likelihood` is over (result, state).

    Return the (case, draw) saving, and the (case, result) best action and probability.
    """
    probabilities, costs = block.read(rows)
    cases = np.arange(rows.stop - rows.start)
    p = np.broadcast_to(probabilities, (len(cases), *probabilities.shape[1:]))[:, None]
    weighted_costs = p * np.where(p > 0, costs, 0)
    prior = p[:, 0].mean(axis=-1)
    if costs.shape[-1] > 1:  # uncertain costs: take their mean given each state
        costs = (weighted_costs.mean(axis=-1) / np.where(prior > 0, prior, 1)[:, None])[..., None]

    def choose(mean_probabilities: Floats) -> NDArray[np.int64]:
        predictive = replace(
            block.predictive, probabilities=lambda _: mean_probabilities[..., None]
        )
        plain = replace(block, predictive=predictive, costs=lambda _: costs, samples=_ONE_DRAW)
        return plain.choose(rows)

    without_test, shares = weighted_costs[cases, choose(prior)], prior @ likelihood.T
    saved, best = np.zeros((len(cases), block.draws)), np.empty(shares.shape, np.int64)
    for result, given in enumerate(likelihood):
        share, possible = shares[:, result, None], given > 0
        # A result that cannot occur has no posterior, so it leaves the decision as it was.
        best[:, result] = choose(np.divide(prior * given, share, out=prior.copy(), where=share > 0))
        saved += (
            given[possible] @ (without_test - weighted_costs[cases, best[:, result]])[:, possible]
        )
    return saved, best, shares


def _labelled(priced: ListedPricing, results: Floats, prefixes: Sequence[str]) -> xr.Dataset:
    names = [prefix + name for prefix in prefixes for name in ("value", "mcse")]
    shaped = results.clip(min=0).reshape(len(names), *priced.case_sizes.values())
    variables = {name: (list(priced.case_sizes), x) for name, x in zip(names, shaped, strict=True)}
    return xr.Dataset(variables, coords=priced.cases.coords)
