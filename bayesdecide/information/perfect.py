"""What perfect information is worth: about all parameters, some of them, or the outcome."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..core.blocks import one_blas_thread, run_blocks
from ..core.samples import SampleDims
from ..decision.choices import as_losses
from ..decision.loss_tables import Loss
from ..decision.pairing import price_losses, price_states
from ..decision.pricing import ListedPricing
from ..kernels.monte_carlo import mean_error
from .parameter_draws import LossDraws, Parameters
from .smoothing import Smoother


def evpi(
    losses: Any,
    loss: Loss | None = None,
    *,
    states: Sequence[Any] | None = None,
    action_dim: Hashable = "action",
    sample_dims: SampleDims = None,
) -> xr.Dataset:
    """Return the value of knowing the parameters, min_a E[L(a)] - E[min_a L(a)], and its error.

    Call it as `choose`, ``evpi(losses)``, or as `decide`, ``evpi(probabilities, loss)``.

    Returns
    -------
    Dataset
        For each case, ``value`` and ``mcse``: the most that any amount of further data could save.
        Given a loss table, also ``outcome_value`` and ``outcome_mcse``: what knowing the case's
        own state would save. Plain probabilities have no uncertain parameter, so ``value`` is 0.

    Examples
    --------
    >>> evpi({"insure": 2.0, "gamble": [0.0, 0.0, 0.0, 12.0]}).value.item()
    1.5
    >>> drilling = {"drill": {"dry": 70, "wet": -50, "soaking": -200}, "walk away": 0}
    >>> evpi({"dry": 0.5, "wet": 0.3, "soaking": 0.2}, drilling).outcome_value.item()
    35.0
    """
    if loss is None:
        priced = price_losses(as_losses(losses, action_dim), sample_dims)
        return over_blocks(priced, _parameter_savings)
    priced = price_states(losses, loss, states, sample_dims)
    revealing = np.eye(len(priced.states))

    def savings(parts: Floats) -> Floats:
        return np.concatenate([_parameter_savings(parts), result_savings(parts, revealing)])

    return over_blocks(priced, savings, prefixes=("", "outcome_"))


def evppi(
    losses: Any,
    parameters: Parameters,
    *,
    action_dim: Hashable = "action",
    sample_dims: SampleDims = None,
) -> xr.Dataset:
    """Return the value of knowing some parameters, min_a E[L(a)] - E[min_a E[L(a) | parameters]].

    Penalised splines estimate the inner mean. Each draw is then decided by a fit that never saw
    it and charged its real loss, so overfitting cannot add value.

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
    losses: Any,
    parameters: Parameters,
    *,
    action_dim: Hashable = "action",
    sample_dims: SampleDims = None,
) -> xr.Dataset:
    """Return the `evppi` of each parameter alone, the most valuable first.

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
    perfect = over_blocks(draws.priced, _parameter_savings)["value"]
    result["share"] = result["value"] / perfect.where(perfect > 0, 1)
    totals = result["value"].sum(list(draws.priced.case_sizes)).values
    return result.isel(parameter=np.argsort(-totals, kind="stable"))


def regression_value(draws: LossDraws, columns: list[NDArray[Any]]) -> xr.Dataset:
    """Return the value of learning the `columns` before each case is decided."""

    def value(case: int) -> tuple[float, float]:
        regrets = draws.regrets(case)
        fits = np.array([smoother.fit(regret) for regret in regrets])
        seen, unseen = -np.take_along_axis(regrets, fits.argmin(axis=0), axis=0)
        # Noise in the fit flatters the first as much as it harms the second.
        return unseen.mean(), np.hypot(mean_error(unseen), (seen.mean() - unseen.mean()) / 2)

    with one_blas_thread():
        smoother = Smoother(columns)
        return over_cases(draws.priced, value)


def over_cases(priced: ListedPricing, value: Callable[[int], tuple[float, float]]) -> xr.Dataset:
    """Label the value and error of each case."""
    pairs = [value(case) for case in range(priced.count)]
    return _labelled(priced, np.reshape(pairs, (-1, 2)).T, ("",))


def over_blocks(
    priced: ListedPricing, savings: Callable[[Floats], Floats], prefixes: Sequence[str] = ("",)
) -> xr.Dataset:
    """Return the mean and error of what information saves in each draw.

    `savings` turns probability times cost, as (case, action, state, draw), into an array of
    (prefix, case, draw).
    """
    results = np.empty((2 * len(prefixes), priced.count))

    def work(rows: slice) -> None:
        probabilities, costs = priced.read(rows)
        chances = probabilities[:, None]
        parts = chances * np.where(chances > 0, costs, 0)
        priced.require_open(np.isinf(parts).any(axis=(2, 3)), rows.start)
        saved = savings(parts)
        results[::2, rows], results[1::2, rows] = saved.mean(axis=-1), mean_error(saved)

    run_blocks(work, priced.blocks(), label="Valuing")
    return _labelled(priced, results, prefixes)


def result_savings(parts: Floats, likelihood: Floats) -> Floats:
    """Return what a test saves in each draw, given its likelihoods as (result, state)."""
    means = parts.mean(axis=-1)
    cases = np.arange(len(parts))
    now = parts[cases, means.sum(axis=-1).argmin(axis=1)]
    saved = np.zeros((len(parts), parts.shape[-1]))
    for chances in likelihood:
        possible = chances > 0
        best = (means[..., possible] * chances[possible]).sum(axis=-1).argmin(axis=1)
        saved += chances[possible] @ (now - parts[cases, best])[:, possible]
    return saved[None]


def _parameter_savings(parts: Floats) -> Floats:
    risks = parts.sum(axis=2)
    now = risks[np.arange(len(risks)), risks.mean(axis=-1).argmin(axis=1)]
    return (now - risks.min(axis=1))[None]


def _labelled(priced: ListedPricing, results: Floats, prefixes: Sequence[str]) -> xr.Dataset:
    names = [prefix + name for prefix in prefixes for name in ("value", "mcse")]
    shaped = results.clip(min=0).reshape(len(names), *priced.case_sizes.values())
    variables = {name: (list(priced.case_sizes), x) for name, x in zip(names, shaped, strict=True)}
    return xr.Dataset(variables, coords=priced.cases.coords)
