import numpy as np
import pandas as pd
import pytest

import bayesdecide as bd

pytestmark = pytest.mark.filterwarnings("ignore:Some values of .* lie far")


def cases(rng, count, features, law, gaps):
    y = rng.integers(2, size=count)
    x = getattr(rng, law)(size=(count, features)) + y[:, None]
    return pd.DataFrame(np.where(rng.random(x.shape) < gaps, np.nan, x)).assign(y=y)


@pytest.mark.parametrize(
    ("model", "count", "features", "law", "gaps"),
    [
        ("lda", 2000, 5, "normal", 0),
        ("qda", 300, 4, "lognormal", 0),
        ("qda", 60, 20, "normal", 0),
        ("naive", 300, 5, "exponential", 0.2),
    ],
)
def test_false_alarms_are_as_stated(model, count, features, law, gaps):
    rng, p_values = np.random.default_rng(0), []
    for _ in range(8):
        fit = bd.fit(cases(rng, count, features, law, gaps), "y", model=model, seed=1, draws=10)
        p_values += [fit.outliers(cases(rng, 5000, features, law, gaps)).p_value]
    assert np.mean(np.array(p_values) <= 0.5) == pytest.approx(0.5, abs=0.12)
    assert np.mean(np.array(p_values) <= 0.01) < 0.016
    assert np.mean(np.array(p_values) <= 0.001) < 0.002


def test_gaps_make_a_case_neither_odd_nor_ordinary(simulate):
    fit = bd.fit(simulate(900, gaps=0.1), "y", model="qda", seed=1)
    new = simulate(20_000, seed=1, gaps=0.2)
    marked = fit.outliers(new, false_alarms=0.05).unfamiliar.to_series()
    assert marked.groupby(new.isna().any(axis=1)).mean().between(0.02, 0.08).all()


@pytest.mark.parametrize("count", [6, 40, 3000])
@pytest.mark.parametrize("law", ["normal", "standard_cauchy"])
def test_a_far_case_is_always_marked_and_can_be_rejected(count, law):
    table = cases(np.random.default_rng(1), count, 2, law, 0)
    fit = bd.fit(table, "y", model="lda", seed=1, draws=50)
    new = pd.DataFrame({0: [table[0].median(), 20 * table[0].abs().max()], 1: table[1].median()})
    result = fit.decide(new, bd.zero_one_table([0, 1], reject=0.9), reject_unfamiliar=True)
    assert result.unfamiliar.values.tolist() == [False, True]
    assert (result.decision == "reject").values.tolist() == [False, True]


def test_usual_values_in_an_unusual_pairing_are_marked():
    x = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.97], [0.97, 1]], 400)
    fit = bd.fit(pd.DataFrame(x).assign(y=[0, 1] * 200), "y", model="lda", seed=1)
    new = pd.DataFrame([[1.5, 1.5], [1.5, -1.5]])
    assert fit.outliers(new).unfamiliar.values.tolist() == [False, True]
    with pytest.raises(ValueError, match="false_alarms is 5"):
        fit.outliers(new, false_alarms=5)
