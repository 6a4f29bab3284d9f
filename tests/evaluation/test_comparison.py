import numpy as np
import pytest
import xarray as xr
from scipy import stats

import bayesdecide as bd


@pytest.fixture(scope="module")
def weak(loans):
    backwards = loans.isel(obs=slice(None, None, -1))
    return bd.fit(backwards, "status", model="logistic", features=["income"], seed=1)


def test_differences_are_paired_by_label(fit, weak, loans):
    doubt = np.random.default_rng(0).gamma(9, 1 / 9, 50)
    loss = bd.loss_table(
        {
            "approve": {"good": 0, "bad": loans.amount / 1500},
            "decline": {"good": xr.DataArray(doubt, dims="sample"), "bad": 0},
            "gift": {"good": 0, "bad": np.inf},
        },
        reject=0.8,
    )
    table = bd.compare({"weak": weak, "full": fit}, loss)
    gaps = (bd.loo_risk(weak, loss).loss - bd.loo_risk(fit, loss).loss).values
    assert table.index.tolist() == ["full", "weak"]
    assert table.difference.tolist() == pytest.approx([0, gaps.mean()])
    assert table.difference_se.tolist() == pytest.approx([0, stats.sem(gaps)])
    chance = stats.norm.cdf(gaps.mean() / stats.sem(gaps))
    assert table.p_best.tolist() == pytest.approx([chance, 1 - chance], abs=0.01)


def test_equal_models_share_their_chance(fit):
    assert bd.compare({"a": fit, "b": fit}).p_best.tolist() == [0.5, 0.5]


def test_held_out_cases_can_decide(fit, weak, applicants, loss):
    table = bd.compare({"weak": weak, "full": fit}, loss, data=applicants)
    assert table.risk["weak"] == bd.evaluate(weak, applicants, loss).risk
    assert set(table.method) == {"held_out"}


def test_fits_of_other_rows_or_targets_are_refused(fit, loans):
    def small(table, target="status", model="logistic"):
        return bd.fit(table, target, model=model, features=["age"], seed=1)

    for other, message in [
        (small(loans.head(obs=200)), "different rows.*200"),
        (small(bd.simulate_loans(400, seed=9)), "different rows or targets"),
        (small(loans, "housing"), "same target"),
        (small(loans, "income", "regression"), "a quantity"),
    ]:
        with pytest.raises(ValueError, match=message):
            bd.compare({"one": fit, "other": other})
