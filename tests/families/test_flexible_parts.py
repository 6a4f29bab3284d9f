"""The flexible model's numerical parts, each against a plain reference."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit, logit

from bayesdecide.families.flexible import contrast, inputs, kernel, products
from bayesdecide.inference.design import WithBasis
from bayesdecide.inference.distributions import of_states
from bayesdecide.inference.likelihood import Cases, Likelihood


@pytest.mark.parametrize(("rows", "inner", "width"), [(1, 1, 1), (19, 7, 16), (64, 33, 45)])
def test_products_match_numpy(rows, inner, width):
    rng = np.random.default_rng(0)
    left, right = (rng.normal(size=x).astype(np.float32) for x in [(rows, inner), (inner, width)])
    assert_allclose(products.RightFactor(right).times(left), left @ right, atol=1e-4)


@pytest.mark.parametrize("states", [2, 4, 6])
def test_the_likelihood_is_that_of_the_whole_design(states):
    rng, rows = np.random.default_rng(0), 4500
    design = sparse.random_array((rows, 6), density=0.1, rng=rng, format="csr")
    basis = rng.normal(size=(rows, 5)).astype(np.float32)
    whole = sparse.kron(np.c_[design.toarray(), basis], sparse.eye_array(states - 1), "csr")
    rest = np.zeros((rows, states - 1)), rng.integers(states, size=rows) * 1.0, rng.random(rows)
    ours = Likelihood([Cases(of_states(states), WithBasis(design, basis), *rest, compiled=True)])
    plain = Likelihood([Cases(of_states(states), whole, *rest)])
    centre, steps = rng.normal(size=whole.shape[1]), rng.normal(0, 0.1, (whole.shape[1], 16))
    assert_allclose(ours.parts[0].full_design().toarray(), whole.toarray())
    assert_allclose(ours.value(steps), plain.value(steps))
    for found, expected in zip(ours.derivatives(centre), plain.derivatives(centre), strict=True):
        assert_allclose(found, expected, atol=1e-9)
    expected = plain.around(centre, float)(steps, None)
    for dtype, error in [(np.float32, 0.05), (float, 1e-8)]:
        for found, wanted in zip(ours.around(centre, dtype)(steps, None), expected, strict=True):
            assert_allclose(found, wanted, atol=error)


def test_the_gradient_of_the_evidence_matches_differences():
    rng = np.random.default_rng(0)
    cases = rng.normal(size=(400, 3)).astype(np.float32)
    observed, zeros = rng.logistic(size=400) < 2 * cases[:, 0] * cases[:, 1], np.zeros(400)
    start = contrast.Contrast(
        np.arange(400), cases, cases, observed, 2 * rng.random(400), zeros, zeros
    )
    points = rng.normal(size=(30, 3)).astype(np.float32)

    def at_the_mode(logs):
        trial = replace(start)
        return [trial.gradient(points, kernel.Kernel.from_logs(logs)) for _ in range(8)][-1]

    logs = np.log([0.5, 0.3, 0.4, 3.0, 0.1])
    rises = [at_the_mode(logs + h)[0] - at_the_mode(logs - h)[0] for h in 0.02 * np.eye(5)]
    assert_allclose(at_the_mode(logs)[1], np.array(rises) / 0.04, atol=0.03)


def test_the_kept_cases_follow_their_shifted_log_odds():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200_000)
    observed = rng.random(len(x)) < expit(x - 3)
    guess = expit(0.5 * x - 2)
    rows, shift = contrast._local_case_control(observed, guess, 20_000, rng)
    assert len(rows) == pytest.approx(20_000, rel=0.03)
    assert observed[rows].mean() == pytest.approx(expit(x[rows] - 3 + shift).mean(), abs=0.01)
    assert logit(observed[rows].mean()) > logit(observed.mean()) + 1


def test_a_step_is_found_where_it_is_and_none_in_a_line():
    rng = np.random.default_rng(0)
    x, weights = rng.random(5000), np.ones((5000, 2))
    line = np.outer(x + rng.normal(0, 0.5, 5000), [-1, 1])
    assert inputs._steps(x, weights, line) == []
    stepped = line + np.outer(x > 0.37, [-1, 1])
    assert inputs._steps(x, weights, stepped) == [pytest.approx(0.37, abs=0.003)]
