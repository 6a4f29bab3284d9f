"""`portfolio` beside PyMC's compiled predictive draws, and `allocate` beside a sort.

``--quick`` only checks that the answers agree.
"""

import logging
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from agreement import assert_same_simulation
from harness import QUICK, fastest, peak_megabytes, race, report

import bayesdecide as bd

FEATURES = 20
BLOCK_SIZES = (100, 500, 2000)
CREDIT = {"approve": {"good": 0, "bad": 5}, "decline": {"good": 1, "bad": 0}}


def simulate(rows: int, seed: int) -> xr.Dataset:
    """Return cases with normal features and a logistic outcome."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(FEATURES, rows))
    bad = rng.logistic(size=rows) < np.linspace(-0.5, 0.5, FEATURES) @ x - 1.5
    columns = {f"x{k}": ("obs", column) for k, column in enumerate(x)}
    return xr.Dataset(columns | {"status": ("obs", np.where(bad, "bad", "good"))})


def ours(fit: bd.Fit, cases: xr.Dataset) -> xr.DataArray:
    """Decide every case and simulate the books."""
    return bd.portfolio(fit.cases(cases), CREDIT, seed=1)["total"]


def ours_from_file(path: Path, rows: int) -> None:
    """Do the whole job in a new process."""
    ours(bd.load(path), simulate(rows, 2))


def same_posterior(fit: bd.Fit) -> xr.DataTree:
    """Return the fit's draws as coefficients of the raw features, for a plain PyMC model."""
    points = np.eye(FEATURES + 1, FEATURES, -1)
    p = fit.predict(xr.Dataset({f"x{k}": ("obs", x) for k, x in enumerate(points.T)}))
    logit = np.log(p.sel(state="bad", drop=True) / p.sel(state="good", drop=True)).drop_vars("obs")
    origin = logit.isel(obs=0)
    slopes = (logit.isel(obs=slice(1, None)) - origin).rename(obs="feature")
    return xr.DataTree.from_dict({"posterior": xr.Dataset({"a": origin, "b": slopes})})


def compiled_peer(idata: xr.DataTree) -> Callable[[np.ndarray], np.ndarray]:
    """Compile, once, PyMC's simulation of some cases' outcomes under every draw."""
    import pymc as pm
    import pytensor.tensor as pt
    from pymc.sampling.forward import vectorize_over_posterior

    x, a, b = pt.matrix("x"), pm.Normal.dist(name="a"), pm.Normal.dist(shape=FEATURES, name="b")
    bad = pm.Bernoulli.dist(logit_p=a + x @ b)
    (drawn,) = vectorize_over_posterior([bad], idata["posterior"].to_dataset(), [a, b])
    return pm.compile([x], drawn, random_seed=1)


def peer(draw: Callable[..., np.ndarray], x: np.ndarray, approve: np.ndarray, size: int) -> Any:
    """Simulate outcomes in blocks and price them. It is handed the decisions."""
    extra = np.where(approve, 5.0, -1.0)
    blocks = (slice(start, start + size) for start in range(0, len(x), size))
    return sum(draw(x[rows]) @ extra[rows] for rows in blocks) + (~approve).sum()


def portfolio_row(rows: int) -> dict[str, Any]:
    """Time both sides on the same posterior; the peer runs at its best block size."""
    fit = bd.fit(simulate(2000, 1), target="status", model="logistic", seed=1)
    cases, draw = simulate(rows, 2), compiled_peer(same_posterior(fit))
    approve = fit.decide(cases, CREDIT)["decision"].values == "approve"
    x = np.column_stack([cases[f"x{k}"] for k in range(FEATURES)])
    draw(x[:1])  # Numba compiles on the first call
    size = fastest(partial(peer, draw, x[:2000], approve[:2000]), BLOCK_SIZES)
    (seconds, total), (best, theirs) = race(
        partial(ours, fit, cases), partial(peer, draw, x, approve, size)
    )
    assert_same_simulation(total, theirs)
    with tempfile.TemporaryDirectory() as folder:
        fit.save(path := Path(folder) / "fit.nc")
        megabytes = peak_megabytes(ours_from_file, path, rows)
    return {"cases": rows, "draws": total.size, "s": seconds, "x": best / seconds, "MB": megabytes}


def allocate_row(rows: int) -> dict[str, Any]:
    """Time one limit on referrals beside sorting as many numbers."""
    bad, places = np.random.default_rng(1).beta(1, 4, rows), rows // 100
    result = bd.decide({"bad": bad}, bd.loss_table(CREDIT, reject=0.4))
    benefit = np.minimum(5 * bad, 1 - bad) - 0.4
    (seconds, plan), (sort, _), (argsort, order) = race(
        partial(bd.allocate, result, {"reject": places}),
        partial(np.sort, benefit),
        partial(np.argsort, benefit),
        repeats=7,
    )
    assert np.array_equal(np.flatnonzero(plan["decision"] == "reject"), np.sort(order[-places:]))
    return {"cases": rows, "s": seconds, "sort x": sort / seconds, "argsort x": argsort / seconds}


def main() -> None:
    """Print the tables."""
    logging.disable(logging.INFO)
    row = allocate_row(10_000 if QUICK else 1_000_000)
    report("allocate (x: times faster than sorting)", [row])
    row = portfolio_row(1000 if QUICK else 100_000)
    report("portfolio (x: times faster than PyMC)", [row])


if __name__ == "__main__":
    main()
