"""The points that a flexible fit keeps are no person's, on simulated customers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import bayesdecide as bd
from bayesdecide.families.flexible.anonymity import anonymised
from bayesdecide.families.flexible.inputs import Input


def kept(cases):
    """Anonymise a point at every case, with each column as its own input."""
    inputs = [Input(at, [-99, 99], [-99, 99]) for at in range(cases.shape[1])]
    return anonymised(cases, inputs, list(cases.T), np.random.default_rng(0))


@pytest.mark.parametrize("change", ["none", "jitter", "balance"])
def test_no_point_gives_away_a_customer_who_has_many_rows(change):
    rng = np.random.default_rng(1)
    customers = rng.normal(size=(150, 4))
    rows = np.c_[customers.repeat(8, axis=0), rng.normal(size=150).repeat(8)]
    if change == "jitter":
        rows += 0.005 * rng.normal(size=rows.shape)
    if change == "balance":
        rows[:, 4] += 0.1 * rng.normal(size=len(rows))
    points = kept(rows)
    assert cdist(points[:, :4], customers, "chebyshev").min() > 0.02
    assert np.corrcoef(points.ravel(), rows.ravel())[0, 1] > 0.85


def test_in_coarse_columns_a_point_stays_only_in_a_common_cell():
    rng = np.random.default_rng(1)
    rare = rng.integers(6, size=(400, 4)).repeat(6, axis=0).astype(float)
    assert cdist(kept(rare), rare, "chebyshev").min() > 1e-4
    common = rng.integers(3, size=(600, 2)).astype(float)
    assert_allclose(kept(common), common)


def test_a_saved_fit_holds_no_customer_of_a_panel(tmp_path):
    rng = np.random.default_rng(0)
    past = pd.DataFrame(rng.normal(size=(150, 3)).repeat(6, axis=0), columns=[*"abc"])
    past["month"] = past.index % 6
    past["y"] = rng.logistic(size=len(past)) < 2 * past.a * (past.b + past.c)
    fit = bd.fit(past, "y", draws=250, seed=1)
    fit.save(tmp_path / "fit.nc")
    process = bd.load(tmp_path / "fit.nc").family.process
    fixed = process.owners < 3
    cases = process.positions([past[name].to_numpy(float) for name in past])[:, fixed]
    points = np.r_[process.points, process.background][:, fixed]
    assert cdist(points / cases.std(axis=0), cases / cases.std(axis=0), "chebyshev").min() > 0.005
