import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import bayesdecide as bd
from bayesdecide.sklearn import BayesClassifier


@pytest.fixture(scope="module")
def loans():
    table = bd.simulate_loans(600, seed=1).to_dataframe().rename(lambda row: 900 - row)
    return table.drop(columns="status"), table["status"]


# Its small tables hold leaks and values beyond the range, which are announced.
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scikit_learn_accepts_it():
    results = check_estimator(BayesClassifier("logistic"), on_fail=None, on_skip=None)
    assert len(results) > 40
    assert {x["check_name"]: x["exception"] for x in results if x["status"] == "failed"} == {}


def test_it_agrees_with_logistic_regression_under_the_same_prior(loans):
    X, y = loans[0][["amount", "age"]].to_numpy(), np.where(loans[1] == "bad", 10, 9)
    ours = BayesClassifier("logistic", random_state=1).fit(X, y)
    theirs = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=0.015)


def test_a_raw_frame_with_costs_and_a_base_rate(loans):
    X, y = loans
    loss = {"approve": {"good": 0, "bad": 4}, "decline": {"good": 1, "bad": 0}}
    model = BayesClassifier(loss=loss, prior={"bad": 0.2}, random_state=1).fit(X, y)
    bad = model.predict_proba(X)[:, list(model.classes_).index("bad")]
    assert_array_equal(model.predict(X), np.where(bad > 0.2, "decline", "approve"))
    assert bad[y == "bad"].mean() * 0.2 + bad[y == "good"].mean() * 0.8 == pytest.approx(0.2, 0.05)
    assert_array_equal(model.predict(pl.from_pandas(X)), model.predict(X))
    assert model.fit_.target == "status"
    own = model.fit_.predict(X).sel(state="bad").mean(("chain", "draw"))
    assert_allclose(own, bad)
    costs = np.where(bad > 0.2, y == "good", 4 * (y == "bad"))
    assert model.score(X, y) == pytest.approx(-costs.mean())
    with pytest.raises(ValueError, match="feature names"):
        model.predict(X.iloc[:, ::-1])


@pytest.mark.filterwarnings("ignore::bayesdecide.UnfamiliarWarning")
def test_a_search_finds_the_prior_that_lets_it_learn(loans):
    grid = {"options": [{"prior_scale": 0.001}, {"prior_scale": 1}]}
    model = BayesClassifier("logistic", random_state=1)
    search = GridSearchCV(model, grid, scoring="neg_log_loss", cv=2, refit=False).fit(*loans)
    assert search.best_index_ == 1
