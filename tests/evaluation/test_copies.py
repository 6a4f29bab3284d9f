import numpy as np
import pandas as pd
import pytest

import bayesdecide as bd

OPTIONS = {"model": "regression", "seed": 1}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(60, 3)), columns=["a", "b", "y"])
    table = table.assign(y=table.y + table.a, side=np.where(table.b > 0, "left", "right"))
    return table.loc[np.r_[0:60, 0:30, 0:10]].rename_axis("customer").reset_index()


@pytest.fixture(scope="module")
def fit(table):
    return bd.fit(table, "y", features=["a", "b"], **OPTIONS)


def test_reweighting_leaves_out_what_a_refit_would(table, fit):
    result = bd.loo_risk(fit, "squared")
    design = np.c_[np.ones(100), table.a, table.b]

    def least_squares(row, kept):
        return design[row] @ np.linalg.lstsq(design[kept], table.y[kept])[0]

    together = [least_squares(row, table.customer != table.customer[row]) for row in range(100)]
    singly = [least_squares(row, table.index != row) for row in range(100)]
    wanted, moved = np.subtract(together, singly), result.prediction.values - singly
    assert moved @ wanted / (wanted @ wanted) == pytest.approx(1, abs=0.25)
    totals = (result.loss - result.risk).to_series().groupby(table.customer.values).sum()
    assert result.se == pytest.approx(np.linalg.norm(totals) * (60 / 59) ** 0.5 / 100, rel=0.01)


def test_folds_keep_copies_together(table, fit):
    predictions = bd.loo_risk(fit, "squared", folds=3).prediction.to_series()
    assert predictions.groupby(table.customer.values).std().max() < 1e-9


def test_a_refit_leaves_out_every_copy(table):
    wild = table.assign(
        a=table.a.mask(table.customer == 0, 9), y=table.y.mask(table.customer == 0, -9)
    )
    result = bd.loo_risk(bd.fit(wild, "y", features=["a", "b"], **OPTIONS), "squared")
    assert result.refitted[wild.customer.values == 0].all()
    assert result.prediction[0] > 5


def test_compare_leaves_the_same_rows_out_of_every_model(table, fit):
    coarse = bd.fit(table[::-1], "y", features=["side"], **OPTIONS)
    ranked = bd.compare({"fine": fit, "coarse": coarse}, "squared")
    others = [
        table.y[(table.side == x.side) & (table.customer != x.customer)] for x in table.itertuples()
    ]
    expected = np.mean((table.y - [y.mean() for y in others]) ** 2)
    assert ranked.risk["coarse"] == pytest.approx(expected, rel=0.01)
    assert ranked.risk["coarse"] > 1.01 * bd.loo_risk(coarse, "squared").risk


def test_oversampling_changes_little_under_the_true_prior(loans):
    past = loans.to_dataframe()[["income", "amount", "status"]]
    copied = pd.concat([past, *[past[past.status == "bad"]] * 2], ignore_index=True)
    prior = past.status.value_counts(normalize=True).to_dict()
    plain, over = (
        bd.loo_risk(bd.fit(x, "status", model="lda", seed=1), prior=prior) for x in (past, copied)
    )
    assert over.risk == pytest.approx(plain.risk.item(), rel=0.02)
    # The error is that of the original cases, as a sample stratified by state.
    states = pd.Series(over.loss.values[: len(past)]).groupby(past.status.values)
    assert over.se == pytest.approx(np.sqrt(states.var() @ states.size()) / len(past))
