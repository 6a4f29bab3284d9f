"""A coin's prior, likelihood and posterior, and the convergence of any fit."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any, cast

import numpy as np
import xarray as xr
from scipy import stats

from ..core.diagnostics import STRICT
from ..core.labels import label_array
from ..families.coin.family import Coin
from ..fit.fitted import Fit
from ..inference.convergence import convergence_figures
from .drawing import Panel
from .figures import Plot, figure, small_panels
from .inputs import find, require_fit
from .scales import PERCENT
from .styles import Style, nth_style
from .wording import wrapped

MAX_COINS = 12
_STEPS, _WORST = 200, 8
_SHARED_AXIS = 8  # widths of the narrowest curve, within which coins are drawn on one axis


def plot_coin(
    fit: Fit,
    coins: Sequence[Any] | None = None,
    *,
    plot_collection: Plot | None = None,
    backend: str | None = None,
) -> Plot:
    """Show the prior, the likelihood and the posterior of each coin's chance of heads.

    The likelihood is scaled to an area of 1. After many tosses the axis closes in on the posterior.
    Coins that lie close together share it.

    Parameters
    ----------
    fit : Fit
        From `fit_coin`.
    coins : sequence, optional
        The labels of the coins to show; needed if there are more than twelve.

    Returns
    -------
    PlotCollection
        Its ``data`` has the exact densities ``prior``, ``likelihood`` and ``posterior`` at the
        chances ``p``, over (coin, point).
    """
    require_fit(fit)
    coin = cast(Coin, fit.family)
    if "coin" not in coin.plots:
        raise ValueError(f"Expected a fit from fit_coin, but its model is {coin.name!r}.")
    counts = fit.data.rename(obs="coin")
    if coins is not None:
        wanted = dict.fromkeys([coins] if np.ndim(coins) == 0 else coins)
        counts = counts.isel(coin=find(counts["coin"].values, wanted, "coins"))
    elif counts.sizes["coin"] > MAX_COINS:
        raise ValueError(f"There are {counts.sizes['coin']:,} coins. Choose some with coins=.")
    data = counts.merge(_densities(counts, *coin.prior))
    panels = {
        name: partial(_draw_coin, coin=data.isel(coin=at), name=f"{name}: " if coin.dim else "")
        for at, name in enumerate(data["coin"].values)
    }
    return figure(data, panels, plot_collection, backend, **small_panels(len(panels), legend=True))


def _densities(counts: xr.Dataset, alpha: float, beta: float) -> xr.Dataset:
    heads = counts["heads"].values[:, None]
    tails = counts["tosses"].values[:, None] - heads
    curves = {
        "prior": stats.beta(alpha + 0 * heads, beta),
        "likelihood": stats.beta(1 + heads, 1 + tails),
        "posterior": stats.beta(alpha + heads, beta + tails),
    }
    ends = np.hstack([curves[name].ppf([1e-4, 1 - 1e-4]) for name in ("likelihood", "posterior")])
    low, high = ends.min(axis=1, keepdims=True), ends.max(axis=1, keepdims=True)
    if high.max() - low.min() < _SHARED_AXIS * (high - low).min():
        low, high = np.full_like(low, low.min()), np.full_like(high, high.max())
    low, high = np.where(high - low > 0.3, 0, low), np.where(high - low > 0.3, 1, high)
    steps = (np.arange(_STEPS) + 0.5) / _STEPS
    # Each curve's own quantiles resolve it, however narrow it is beside the others.
    quantiles = [curve.ppf(np.linspace(0.001, 0.999, _STEPS)) for curve in curves.values()]
    edge = (high - low) / (2 * _STEPS)
    p = np.sort(np.hstack([low + (high - low) * steps, *quantiles]).clip(low + edge, high - edge))
    dims = ("coin", "point")
    return xr.Dataset(
        {name: (dims, curve.pdf(p)) for name, curve in curves.items()}, {"p": (dims, p)}
    )


def _draw_coin(panel: Panel, coin: xr.Dataset, name: str) -> None:
    panel.scale("x", PERCENT)
    panel.band(coin["p"], 0, coin["posterior"], nth_style(0))
    for curve, at in {"prior": 2, "likelihood": 1, "posterior": 0}.items():
        panel.line(coin["p"], coin[curve], nth_style(at), label=curve)
    title = f"{name}{coin['heads'].item():,} heads in {coin['tosses'].item():,}"
    panel.describe(x="probability of heads", y="density", title=title, width=30)


def plot_convergence(
    fit: Fit | xr.DataTree, *, plot_collection: Plot | None = None, backend: str | None = None
) -> Plot:
    """Show R-hat against effective sample size for every parameter, and name the least sure.

    The dashed lines are the limits that a fit must pass.

    Parameters
    ----------
    fit : Fit or DataTree
        It need not have converged.

    Returns
    -------
    PlotCollection
        Its ``data`` has ``r_hat``, ``ess_bulk`` and ``ess_tail`` over ``parameter``.
    """
    idata = fit.idata if isinstance(fit, Fit) else fit
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise ValueError("Expected a Fit, or a DataTree with a posterior as sample returns it.")
    data = _convergence(idata["posterior"].to_dataset())
    ess = np.minimum(data["ess_bulk"].values, data["ess_tail"].values)
    r_hat = data["r_hat"].values
    reach = 1.08 * np.nanmax([STRICT.ess, data["ess_bulk"].max(), data["ess_tail"].max()])
    passed = (r_hat <= STRICT.r_hat) & (ess >= STRICT.ess)
    worst = data.isel(parameter=np.lexsort([ess, passed])[:_WORST])

    def draw_all(panel: Panel) -> None:
        for at, (word, rows) in enumerate({"pass": passed, "fail": ~passed}.items()):
            if rows.any():
                group, label = data.isel(parameter=rows), f"{rows.sum():,} {word}"
                hover = group["parameter"].values.tolist()
                options = {"size": 20, "alpha": 0.6, "label": label, "hover": hover}
                panel.points(ess[rows], group["r_hat"], nth_style(at), **options)
        panel.guide(x=STRICT.ess)
        panel.guide(y=STRICT.r_hat)
        panel.limits("x", 0, reach)
        lowest, highest = np.sort([1, STRICT.r_hat, *r_hat[np.isfinite(r_hat)]])[[0, -1]]
        panel.limits("y", lowest - 0.06 * (highest - lowest), highest + 0.06 * (highest - lowest))
        panel.describe(x="effective sample size, bulk or tail", y="R-hat", title="Every parameter")

    def draw_worst(panel: Panel) -> None:
        rows = np.arange(worst.sizes["parameter"])
        styles = {"bulk": Style("B1", marker="C5"), "tail": Style("B2", marker="C1")}
        for part, style in styles.items():
            panel.points(worst[f"ess_{part}"], rows, style, label=part)
        panel.guide(x=STRICT.ess)
        panel.limits("x", 0, reach)
        panel.rows([wrapped(name, 34) for name in worst["parameter"].values], size=9)
        panel.describe(x="effective sample size", title="The least sure")

    panels, note = {"worst": draw_worst, "all": draw_all}, None
    if isinstance(fit, Fit) and idata["posterior"].attrs.get("walkers", 1) > 1:
        note = (
            "R-hat here compares whole chains, as in ArviZ.\nThe fit's own, "
            f"{fit.diagnostics.r_hat:.3f}, compares the shorter runs that make them up."
        )
    return figure(data, panels, plot_collection, backend, size=(1080, 440), title=note)


def _convergence(posterior: xr.Dataset) -> xr.Dataset:
    names, draws = [], []
    for name, variable in posterior.data_vars.items():
        variable = variable.transpose(..., "chain", "draw")
        indices = product(*(variable[dim].values for dim in variable.dims[:-2]))
        names += [f"{name}[{', '.join(map(str, at))}]" if at else str(name) for at in indices]
        draws.append(variable.values.reshape(-1, *variable.shape[-2:]))
    figures = convergence_figures(np.concatenate(draws, dtype=float))
    variables = zip(("r_hat", "ess_bulk", "ess_tail"), figures, strict=True)
    return xr.Dataset(
        {name: ("parameter", values) for name, values in variables},
        {"parameter": label_array(names)},
    )
