"""The decisions of least total risk when an action is rationed."""

from collections.abc import Hashable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..core.errors import listing
from ..core.labels import REJECT, label_array, name_case, position
from ..core.layouts import coords_within, empty_layout, precision_of
from ..core.samples import find_sample_dims
from ..decision.loss_tables import abstaining, checked_loss, is_undeclared, tie_order
from .count_limit import BestActions, Codes, TieRule, best_actions, fill_places, total_risk
from .limits import Bounds, Limit, read_limits


def allocate(
    result: xr.Dataset | xr.DataArray,
    limits: Mapping[Any, Bounds],
    *,
    weights: Mapping[Any, object] | None = None,
    rank: bool = False,
    tolerance: float = 0.0,
) -> xr.Dataset:
    """Minimise the total risk, the sum over cases i of R(a_i|x_i), under limits on the actions.

    Ties go as in `decide` wherever the limits allow, and cases that `reject_unfamiliar` referred
    stay referred.

    Parameters
    ----------
    result : Dataset or DataArray
        From `decide` or `choose`, or the risks alone, over (obs, action).
    limits : mapping
        ``{action: most}`` or ``{action: (least, most)}``, where None leaves an end open.
    weights : mapping, optional
        ``{limit: what each case uses}`` turns a limit on a count into a budget. With
        ``{limit: {action: what each case uses}}``, the limit may have any name and span actions.
    rank : bool
        Add ``rank`` (obs, limit), which is 1 for the case of greatest ``benefit``.
    tolerance : float
        How far the total risk may be above its minimum. It speeds up hard budgets.

    Returns
    -------
    Dataset
        For each case, ``decision``, ``risk`` (action), and ``benefit`` (limit): the risk that the
        limited action saves against the best other one. ``total_risk``, and
        ``unconstrained_risk`` without the limits. For each limit, how much is ``used`` and its
        ``shadow_price``: what one more place saves, or for a budget the saving for each further
        unit if cases could be split.

    Examples
    --------
    >>> import bayesdecide as bd
    >>> loss = bd.zero_one_table(["rain", "sun"], reject=0.1)
    >>> result = bd.decide({"rain": [0.2, 0.5, 0.7]}, loss)
    >>> plan = allocate(result, {"reject": 1})
    >>> plan.decision.values.tolist(), round(plan.shadow_price.item(), 2)
    (['sun', 'reject', 'rain'], 0.2)
    """
    if not isinstance(tolerance, Real) or not tolerance >= 0:
        raise ValueError(f"tolerance is {tolerance!r}; give an amount of risk, 0 or more.")
    risk = _risks(result)
    actions, dims = risk["action"].values, risk.dims[:-1]
    cases = empty_layout({dim: risk.sizes[dim] for dim in dims}, coords_within(risk, dims))
    parsed = read_limits(limits, weights, actions, cases)
    values = _with_referrals_kept(result, risk).reshape(-1, len(actions))
    ties = TieRule.of(tie_order(risk), precision_of(risk))
    best = [best_actions(values, limit, ties) for limit in parsed]
    if not np.isfinite(best[0].least_total):
        checked_loss(risk, ("action",))
        case = name_case(cases, dims, int(np.isinf(values).all(axis=1).argmax()))
        raise ValueError(f"Every action has an infinite risk for {case}. Allow one.")
    choices, used, prices = _solve(values, parsed, best[0], ties, tolerance)

    def over_limits(
        columns: list[NDArray[np.number]],
    ) -> tuple[tuple[Hashable, ...], NDArray[np.number]]:
        stacked = columns[0] if len(columns) == 1 else np.stack(columns, axis=-1)
        return (*dims, "limit"), stacked.reshape(*cases.shape, len(parsed))

    variables = {
        "decision": (dims, actions.take(choices).reshape(cases.shape)),
        "risk": risk.variable,
        "benefit": over_limits([each.benefit for each in best]),
        "total_risk": total_risk(values, choices),
        "unconstrained_risk": best[0].least_total,
        "used": ("limit", np.array(used, dtype=float)),
        "shadow_price": ("limit", prices),
    }
    if rank:
        variables["rank"] = over_limits([_ranks(each.benefit) for each in best])
    return xr.Dataset(variables, coords=risk.coords).assign_coords(limit=label_array(limits))


def _risks(result: xr.Dataset | xr.DataArray) -> xr.DataArray:
    if isinstance(result, xr.Dataset) and "at_bound" in result:
        raise ValueError(
            "This result holds amounts, but allocate needs the risk of each listed action. Decide "
            "with actions=[...] in place of bounds=, and give the amounts as the limit's weights; "
            "or give minimize a constraint."
        )
    risk = result.get("risk") if isinstance(result, xr.Dataset) else result
    if not isinstance(risk, xr.DataArray) or "action" not in risk.indexes:
        raise ValueError(
            f"allocate got a {type(result).__name__} with no risk for each action. "
            "Give it the result of decide(probabilities, loss)."
        )
    extra = find_sample_dims(risk)
    if "state" in risk.dims:
        extra = [*extra, "state"]
    if extra:
        raise ValueError(
            f"The risks still have the dims {listing(extra)}. Give the result of decide or choose."
        )
    return risk.transpose(..., "action")


def _with_referrals_kept(result: xr.Dataset | xr.DataArray, risk: xr.DataArray) -> Floats:
    """Return the risks, with no other action open to cases that `reject_unfamiliar` referred."""
    values = np.ascontiguousarray(risk.values, dtype=float)
    flagged = isinstance(result, xr.Dataset) and "unfamiliar" in result
    if not flagged or not result.attrs.get("reject_unfamiliar"):
        return values
    flags = result["unfamiliar"].transpose(*risk.dims[:-1]).values
    # They went to the abstaining action. If the attr that names it was lost, that was "reject".
    referral = position(risk["action"].values, REJECT) if is_undeclared(risk) else abstaining(risk)
    other = np.arange(risk.sizes["action"]) != referral
    return np.where(flags[..., None] & other, np.inf, values)


def _solve(
    risk: Floats, limits: list[Limit], best: BestActions, ties: TieRule, tolerance: float
) -> tuple[Codes, list[float], list[float]]:
    """Return the choices, and for each limit its use and its shadow price."""
    if len(limits) == 1 and limits[0].is_count:
        counted, places, price = fill_places(best, limits[0])
        return counted, [places], [price]
    used = [limit.used(best.choices) for limit in limits]
    if all(limit.least <= use <= limit.most for limit, use in zip(limits, used, strict=True)):
        return best.choices, used, [0.0] * len(limits)
    # Importing SciPy's optimisers takes longer than most allocations.
    from .integer_program import shadow_price, solve

    choices = solve(risk, limits, ties, tolerance)
    prices = [shadow_price(risk, limits, limit, choices, tolerance) for limit in limits]
    return choices.astype(np.int32), [limit.used(choices) for limit in limits], prices


def _ranks(benefit: Floats) -> NDArray[np.intp]:
    ranks = np.empty(len(benefit), np.intp)
    ranks[np.argsort(-benefit, kind="stable")] = np.arange(1, len(benefit) + 1)
    return ranks
