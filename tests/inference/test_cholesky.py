"""The batched sparse factors against dense ones, and the proposal against its own density."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special, stats

from bayesdecide.inference.cholesky import Factor, UpdatedFactor
from bayesdecide.inference.elimination import SparsityPattern
from bayesdecide.inference.proposal import Proposal

ROWS = np.arange(1200)


def indicators(codes):
    return sparse.csr_array((np.ones(len(codes)), (ROWS, codes)))


def design(kind, rng):
    groups, ones = indicators(ROWS // 6), np.ones((len(ROWS), 1))
    others = {
        "nested": [indicators(ROWS // 30), indicators(ROWS // 600)],
        "slopes": [groups * rng.normal(size=(len(ROWS), 1)) for _ in range(2)],
        "crossed": [indicators(ROWS % 37)],
        "nearly all crossed": [indicators(ROWS % 7)],
        "large dense rest": [rng.normal(size=(len(ROWS), 270))],
    }[kind]
    return sparse.hstack([sparse.csr_array(x) for x in (groups, *others, ones)], "csr")


def factored(matrices):
    rows, columns = np.tril(matrices[0]).nonzero()
    pattern = SparsityPattern(
        sparse.csr_array(matrices[0] != 0), np.arange(len(matrices[0])), 1 / 6
    )
    values = np.zeros((pattern.slots, len(matrices)))
    values[pattern.slot(rows, columns)] = matrices[:, rows, columns].T
    return Factor.of(pattern, values)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    "kind", ["nested", "slopes", "crossed", "nearly all crossed", "large dense rest"]
)
def test_factors_solve_and_whiten(kind, count):
    rng = np.random.default_rng(0)
    x = design(kind, rng).toarray()
    matrices = np.stack([x.T @ x + np.diag(rng.uniform(1, 5, x.shape[1])) for _ in range(count)])
    factor, vectors = factored(matrices), rng.normal(size=(x.shape[1], 3))
    expected = np.linalg.solve(matrices, vectors.T[..., None])[..., 0].T
    tolerance = 1e-4 if kind == "large dense rest" else 1e-10  # which is in single precision
    assert_allclose(factor.solve_transposed(factor.solve(vectors)), expected, atol=tolerance)
    assert_allclose(2 * factor.log_determinant, np.linalg.slogdet(matrices)[1], rtol=tolerance)
    white = np.sum(factor.solve(vectors) ** 2, axis=0)
    assert_allclose(white, np.sum(vectors * expected, axis=0), rtol=tolerance)
    assert kind == "large dense rest" or factor.pattern.dense_size < 50


def test_a_low_rank_update():
    rng = np.random.default_rng(1)
    prior, root = np.diag(rng.uniform(1, 5, 60)), rng.normal(size=(60, 5))
    factor, whole = UpdatedFactor.adding(factored(prior[None]), root), prior + root @ root.T
    inverse = factor.solve_transposed(factor.solve(np.eye(60)))
    assert_allclose(inverse, np.linalg.inv(whole), atol=1e-10)
    assert_allclose(2 * factor.log_determinant, np.linalg.slogdet(whole)[1])


def test_the_proposal_draws_from_its_density_and_local_moves_keep_it():
    rng = np.random.default_rng(2)
    proposal = Proposal.fitted(np.log(abs(rng.normal(size=(1, 500)))))
    draws = moved = proposal.draw(20_000, rng)
    for _ in range(20):
        moved = proposal.nearby(moved, 0.7, rng)
    grid = np.linspace(-300, 100, 200_001)
    cdf = np.cumsum(special.softmax(proposal.log_density(grid[None])))
    for points in (draws, moved):
        shares = np.interp(points[np.isfinite(points)], grid, cdf)
        assert stats.kstest(shares, "uniform").pvalue > 0.01
        assert np.mean(abs(shares - 0.5) > 0.495) == pytest.approx(0.01, abs=0.003)


def test_many_small_factors_of_which_one_is_not_positive_definite():
    roots = np.random.default_rng(0).normal(size=(20, 5, 9))
    matrices = roots @ roots.mT
    matrices[7, 2, 2] = -1
    with np.errstate(invalid="ignore"):
        factor = factored(matrices)
    sound = np.arange(20) != 7
    solved = factor.solve_transposed(factor.solve(np.ones((5, 20))))
    assert_allclose(solved.T[sound], np.linalg.solve(matrices[sound], np.ones(5)))
    assert_allclose(2 * factor.log_determinant[sound], np.linalg.slogdet(matrices[sound])[1])
    assert np.isnan(factor.log_determinant[7])
