"""Checks that two answers agree: to rounding, or to within their Monte Carlo errors."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr
from arviz_stats.base import array_stats
from numpy.typing import ArrayLike, NDArray

DRAWS = ("chain", "draw")
LIMIT = 5  # a normal error passes this once in 1.7 million, and a check compares up to thousands


def assert_close(found: Any, expected: Any, *, rtol: float = 1e-6, atol: float = 1e-9) -> None:
    """Compare numbers that differ only by rounding."""
    np.testing.assert_allclose(found, expected, rtol=rtol, atol=atol, equal_nan=False)


def assert_same_variables(found: xr.Dataset, expected: dict[str, Any], rtol: float = 1e-6) -> None:
    """Compare some variables of a result: labels exactly, and numbers to rounding."""
    for name, values in expected.items():
        if np.asarray(values).dtype.kind == "f":
            assert_close(found[name].values.astype(float), values, rtol=rtol)
        else:
            np.testing.assert_array_equal(found[name].values, values, name)


def assert_same_table(found: Any, expected: Any) -> None:
    """Compare every cell of two tables, each a data frame, a Dataset or an Arrow table."""
    frames = []
    for table in (found, expected):
        if isinstance(table, xr.Dataset):
            table = table.to_pandas().reset_index(drop=True)
        if isinstance(table, pd.DataFrame):
            table = pa.Table.from_pandas(table)
        frames.append(table.to_pandas(date_as_object=False, ignore_metadata=True))
    pd.testing.assert_frame_equal(*frames, check_dtype=False, rtol=1e-14, atol=0)


def assert_same_itemsets(
    ours: pd.DataFrame, theirs: Iterable[tuple[Any, int]], baskets: int
) -> None:
    """Compare each set's items and count. PyFIM omits the sets that are in every basket."""
    found, expected = (
        np.sort([hash((frozenset(items), count)) for items, count in sets if count < baskets])
        for sets in (zip(ours["items"], ours["count"], strict=True), theirs)
    )
    assert np.array_equal(found, expected), "the itemsets differ"


def assert_same_rules(ours: pd.DataFrame, theirs: list[tuple[Any, ...]]) -> None:
    """Compare each rule's items and count with PyFIM's."""
    rules = zip(ours["consequent"], ours["antecedent"], ours["count"], strict=True)
    found = [hash((y, frozenset(x), count)) for (y,), x, count in rules]
    expected = [hash((y, frozenset(x), count)) for y, x, count, *_ in theirs]
    assert np.array_equal(np.sort(found), np.sort(expected)), "the rules differ"


def assert_within(gap: ArrayLike, error: ArrayLike, what: str, limit: float = LIMIT) -> float:
    """Require every gap to be under `limit` of its standard errors, and return the largest."""
    worst = float(np.max(np.abs(gap) / error))
    assert worst < limit, f"{what} differ by {worst:.1f} standard errors"
    return worst


def flat(posterior: xr.Dataset | xr.DataTree, names: list[str]) -> NDArray:
    """Return the draws of these variables over (chain, draw, parameter)."""
    arrays = [posterior[name].transpose(*DRAWS, ...).values for name in names]
    return np.concatenate([array.reshape(*array.shape[:2], -1) for array in arrays], axis=-1)


def mcse(draws: NDArray, of: str = "mean") -> NDArray:
    """Return the Monte Carlo error of the mean or the sd of draws over (chain, draw, ...)."""
    return array_stats.mcse(draws, chain_axis=0, draw_axis=1, method=of)


def assert_same_posterior(ours: NDArray, theirs: NDArray) -> float:
    """Compare each mean and sd of two runs over (chain, draw, ...); return the largest gap."""
    return max(
        assert_within(
            statistic(ours, axis=(0, 1)) - statistic(theirs, axis=(0, 1)),
            np.hypot(mcse(ours, name), mcse(theirs, name)),
            f"the posterior {name}s",
        )
        for name, statistic in (("mean", np.mean), ("sd", np.std))
    )


def assert_same_simulation(ours: ArrayLike, theirs: ArrayLike) -> None:
    """Compare the means and variances of two simulations from the same draws, draw by draw."""
    a, b = np.ravel(ours), np.ravel(theirs)
    for what, gap in (("means", a - b), ("variances", (a - a.mean()) ** 2 - (b - b.mean()) ** 2)):
        assert_within(gap.mean(), gap.std() / np.sqrt(gap.size), f"the {what}")


def assert_centred_on(draws: NDArray, estimate: ArrayLike, rows: int) -> None:
    """Compare posterior means with a point estimate from the same rows.

    Beside Monte Carlo error, the prior and the skew set the two apart by a number of posterior sds
    that falls as 1 / sqrt(rows). Allow LIMIT times that: 0.35 sd on 200 rows, 0.005 on a million.
    """
    error = mcse(draws) + draws.std(axis=(0, 1)) / np.sqrt(rows)
    assert_within(draws.mean(axis=(0, 1)) - estimate, error, "the estimates")


def assert_drawn_from(model: Any, posterior: xr.DataTree) -> None:
    """Check the draws of a PyMC model that has no transforms against its own gradient g.

    Under the posterior each g has mean 0, which tests the location, and covariance -1 with its
    parameter, which tests the scale (Stein's identity).
    """
    names, gradient = [rv.name for rv in model.free_RVs], model.compile_dlogp()
    early, late = (posterior.isel(draw=part) for part in (slice(500), slice(500, None, 5)))
    arrays, draws = {name: late[name].values for name in names}, flat(late, names)
    points = ({k: v[at] for k, v in arrays.items()} for at in np.ndindex(draws.shape[:2]))
    g = np.reshape([gradient(point) for point in points], draws.shape)
    # Whitening shows up errors among correlated parameters. Learned from the tested draws
    # themselves, it would bias the test.
    others = flat(early, names).reshape(-1, g.shape[-1])
    factor = np.linalg.cholesky(np.cov(others.T))
    g, centred = g @ factor, (draws - others.mean(axis=0)) @ np.linalg.inv(factor).T
    scale = g * centred + 1
    for what, zero in (("locations", g), ("scales", scale), ("scales", scale.mean(axis=-1))):
        error = mcse(zero)
        error = np.maximum(error, np.median(error))  # skewed terms often understate their own
        assert_within(zero.mean(axis=(0, 1)), error, f"the {what} of the draws and the model")
