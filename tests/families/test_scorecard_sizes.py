import numpy as np
import pandas as pd
import pytest
from scipy import linalg, sparse

import bayesdecide as bd
from bayesdecide.families.scorecard import likelihood
from bayesdecide.families.scorecard.curvature import Curvature, Gaussian
from bayesdecide.families.scorecard.family import Additive
from bayesdecide.fit.terms import Curve, state_covariance
from bayesdecide.fit.training import Training
from bayesdecide.inference.nodes import NotLinear


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("logits", [1, 3])
@pytest.mark.parametrize("eliminated", [True, False])
def test_eliminating_a_category_gives_the_dense_inverse(form, logits, eliminated):
    rng = np.random.default_rng(0)
    x = np.c_[np.ones(60), np.eye(7)[np.arange(60) % 7], rng.normal(size=(60, 4))]
    roots = rng.normal(size=(60, logits, logits))
    whole = sum(np.kron(np.outer(row, row), r @ r.T) for row, r in zip(x, roots, strict=True))
    spans = [slice(logits * a, logits * b) for a, b in [(0, 1), (1, 8), (8, 12)]]
    across, smooth = np.linalg.inv(state_covariance(logits + 1)), np.eye(4) + 0.3
    curvature = Curvature.of(form(whole), spans[1] if eliminated else slice(0, 0), logits)
    gaussian = Gaussian(curvature, spans, [0.04, 2.0, smooth], across)

    inverse = linalg.inv(whole + np.kron(linalg.block_diag(0.04, 2 * np.eye(7), smooth), across))
    spread = np.einsum("iajb,ab->ij", inverse.reshape(12, logits, 12, logits), across)
    vector = rng.normal(size=len(whole))
    np.testing.assert_allclose(gaussian.solve(vector), inverse @ vector)
    np.testing.assert_allclose(gaussian.covariance(spans[2]), inverse[spans[2], spans[2]])
    np.testing.assert_allclose(gaussian.column_covariance(spans[2]), spread[8:, 8:])
    assert gaussian.total_variance(spans[1]) == pytest.approx(spread[1:8, 1:8].trace())


def test_a_wide_table_keeps_curves_for_the_columns_that_tell():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 200))
    table = pd.DataFrame(x).add_prefix("x").assign(y=rng.logistic(size=600) < 2 * x[:, 7] ** 2 - 2)
    fit = bd.fit(table[:400], "y", model="additive", seed=1)
    curves = [term.column for term in fit.family.terms if isinstance(term.shape, Curve)]
    assert 7 in curves
    assert len(curves) <= 5  # one is expected by chance
    decided = fit.decide(table[400:], bd.zero_one_table(fit.states))["decision"].values
    assert np.mean(decided == table["y"][400:]) > 0.72  # the truth gets 0.82, and lines 0.58


def test_many_states_get_fewer_knots():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1200, 8))).assign(y=np.arange(1200) % 30)
    terms = Additive.learn(Training.select(table, "y", None))[0].terms
    assert min(term.shape.count for term in terms) >= 5
    assert 29 * sum(term.shape.count for term in terms) <= 1600


def test_a_likelihood_that_is_not_the_models_is_caught(monkeypatch):
    design = likelihood.smaller_design
    monkeypatch.setattr(likelihood, "smaller_design", lambda *given: 1.01 * design(*given))
    with pytest.raises(NotLinear):
        bd.fit(bd.simulate_loans(200, seed=1), "status", model="logistic", seed=1)
