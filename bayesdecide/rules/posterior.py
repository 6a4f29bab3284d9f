"""The posterior of a rule's 2 by 2 table."""

import numpy as np
import xarray as xr

from ..core.aliases import Floats
from ..core.blocks import map_blocks, row_blocks
from ..core.errors import LimitError
from ..core.samples import Seed, keyed_rng, resolve_seed
from ..kernels.intervals import CI_BOUND, Interval
from .results import Rules, on_rule_dim, read_rules
from .settings import whole_number

_DRAWS, _BLOCK_VALUES, _MAX_VALUES = 4_000, 250_000, 100_000_000
_NAMES = ("support", "confidence", "lift", "baseline")


def rule_draws(rules: xr.Dataset, *, draws: int = _DRAWS, seed: Seed = None) -> xr.Dataset:
    """Draw from the posterior of each rule X -> Y, for `decide` or `choose`.

    The four shares of baskets with and without X and Y are Dirichlet(counts + 1/2). Each rule is
    drawn on its own, so the draws do not show how overlapping rules depend on each other.

    Parameters
    ----------
    rules : Dataset
        Some rules from `apriori`, or a single one such as ``rules.isel(rule=0)``.
    draws : int
        How many draws.
    seed : int or Generator, optional
        The same seed gives a rule the same draws, whichever rules are beside it.

    Returns
    -------
    Dataset
        Over (chain, draw, rule): ``support``, ``confidence``, ``lift`` and ``baseline``, which is
        P(Y). ``probability`` adds the dim ``state``: whether a basket with X holds Y, ``"yes"`` or
        ``"no"``. A single rule has no ``rule`` dim.

    Examples
    --------
    >>> from bayesdecide import apriori
    >>> shop = 30 * [["tea", "jam"]] + 10 * [["tea"]] + 60 * [["oil"]]
    >>> rules = apriori(shop, min_count=10, min_confidence=0.5, consequent="jam")
    >>> rule_draws(rules.isel(rule=0), seed=1).probability.mean("draw").values.round(2)
    array([[0.74, 0.26]])
    """
    listed, draws, seed = on_rule_dim(rules), whole_number(draws, "draws"), resolve_seed(seed)
    arrays, size = read_rules(listed), listed.sizes["rule"]
    if size * draws > _MAX_VALUES:
        raise LimitError(
            f"{draws:,} draws of {size:,} rules pass the limit of {_MAX_VALUES:,} in all. "
            "Select the rules of interest first, or ask for fewer draws."
        )
    values = np.empty((len(_NAMES), 1, draws, size))
    blocks = row_blocks(size, _BLOCK_VALUES // draws)
    for rows, block in zip(
        blocks, map_blocks(lambda rows: _draw(arrays, rows, draws, seed), blocks), strict=True
    ):
        values[:, 0, :, rows] = block.transpose(0, 2, 1)
    dims = ("chain", "draw", "rule")
    result = xr.Dataset(
        {name: (dims, value) for name, value in zip(_NAMES, values, strict=True)},
        {"chain": [0], "draw": np.arange(draws), "rule": listed["rule"].values},
        {"seed": seed},
    ).assign_coords(state=["yes", "no"])
    result["probability"] = (*dims, "state"), np.stack([values[1], 1 - values[1]], axis=-1)
    return result if "rule" in rules.dims else result.isel(rule=0, drop=True)


def intervals(rules: Rules, interval: Interval, seed: int) -> xr.Dataset:
    """Return ``support_ci``, ``confidence_ci`` and ``lift_ci`` over (rule, ci_bound)."""

    def bounds(rows: slice) -> Floats:
        return interval.bounds(_draw(rules, rows, _DRAWS, seed)[:3], overwrite=True)

    blocks = row_blocks(len(rules.antecedent), _BLOCK_VALUES // _DRAWS)
    values = np.concatenate(
        [np.empty((3, 0, 2)), *map_blocks(bounds, blocks, label="Intervals")], axis=1
    )
    variables = {
        f"{name}_ci": (("rule", "ci_bound"), value, interval.attrs)
        for name, value in zip(_NAMES[:3], values, strict=True)
    }
    return xr.Dataset(variables, {"ci_bound": CI_BOUND})


def _draw(rules: Rules, rows: slice, draws: int, seed: int) -> Floats:
    """Return each of `_NAMES` over (rule, draw)."""
    xy, x, y, n = rules.counts
    # Independent gamma draws, divided by their sum, are Dirichlet.
    cells = np.empty((4, rows.stop - rows.start, draws))
    for at, row in enumerate(range(rows.start, rows.stop)):
        sides = (sorted(side[row][side[row] >= 0].tolist()) for side in rules[:2])
        rng = keyed_rng(seed, *sides)
        table = (xy[row], x[row] - xy[row], y[row] - xy[row], n - x[row] - y[row] + xy[row])
        for cell, count in zip(cells, table, strict=True):
            rng.standard_gamma(count + 0.5, out=cell[at])
    both, only_x, only_y, _ = cells / cells.sum(axis=0)
    confidence, baseline = both / (both + only_x), both + only_y
    return np.stack([both, confidence, confidence / baseline, baseline])
