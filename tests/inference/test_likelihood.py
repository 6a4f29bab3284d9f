import numpy as np
import pytest
from scipy import sparse, special

from bayesdecide.core.blocks import serially
from bayesdecide.inference.distributions import of_states
from bayesdecide.inference.likelihood import NO_SCALES, Cases, Likelihood


def simulated(states, form, count=203, compiled=True):
    """Return weighted cases with an offset, and their design over (case, row, coefficient)."""
    rng = np.random.default_rng(states)
    x = rng.normal(size=(count, 9)) * (rng.random((count, 9)) < np.linspace(0.05, 1, 9))
    full = np.kron(x, np.eye(states - 1))
    design = {"array": x, "shared": sparse.csr_array(x), "full": sparse.csr_array(full)}[form]
    offset, observed = rng.normal(size=(count, states - 1)), rng.integers(states, size=count)
    weights = rng.choice([0, 1, 2.5], count)
    cases = Cases(of_states(states), design, offset, observed.astype(float), weights, compiled)
    return cases, full.reshape(count, states - 1, -1)


def by_scipy(cases, design, theta):
    logits = np.pad(design @ theta + cases.offset, ((0, 0), (1, 0)))
    logs = special.log_softmax(logits, axis=1)
    chosen = cases.observed[:, None] == np.arange(logs.shape[1])
    chances = np.exp(logs[:, 1:])
    gradient = np.einsum("i,ia,iap->p", cases.weights, chosen[:, 1:] - chances, design)
    each = chances[:, :, None] * (np.eye(chances.shape[1]) - chances[:, None])
    weighted = cases.weights[:, None, None] * each @ design
    curvature = np.tensordot(design, weighted, ([0, 1], [0, 1]))
    return cases.weights @ logs[chosen], gradient, curvature


@pytest.mark.parametrize("form", ["array", "shared", "full"])
@pytest.mark.parametrize("states", [2, 3, 7])
class TestAgainstSciPy:
    @pytest.mark.parametrize(("compiled", "dtype"), [(True, "f4"), (False, "f4"), (True, "f8")])
    def test_values_and_gradients(self, states, form, compiled, dtype):
        cases, design = simulated(states, form, compiled=compiled)
        rng = np.random.default_rng(0)
        centre = rng.normal(size=design.shape[2])
        # More walkers than a vector holds, from the centre out to where every case is certain.
        steps = rng.normal(size=(len(centre), 19)) * np.geomspace(1e-3, 300, 19)
        values, gradients = Likelihood.of(cases).around(centre, np.dtype(dtype))(steps, NO_SCALES)
        tolerance = 20 * float(np.finfo(dtype).eps)
        for step, value, gradient in zip(steps.T, values, gradients.T, strict=True):
            expected = by_scipy(cases, design, centre + step)
            assert value == pytest.approx(expected[0], rel=tolerance)
            np.testing.assert_allclose(gradient, expected[1], atol=300 * tolerance)

    @pytest.mark.parametrize("dense", [True, False])
    @pytest.mark.parametrize("walkers", [1, 3])
    def test_curvature(self, states, form, dense, walkers):
        cases, design = simulated(states, form)
        points = np.random.default_rng(0).normal(size=(design.shape[2], walkers))
        values, *expected = zip(*(by_scipy(cases, design, x) for x in points.T), strict=True)
        gradient, curvature = Likelihood.of(cases).derivatives(points, dense=dense)
        np.testing.assert_allclose(Likelihood.of(cases).value(points), values)
        np.testing.assert_allclose(gradient, np.mean(expected[0], axis=0), atol=1e-10)
        found = curvature if dense else curvature.toarray()
        np.testing.assert_allclose(found, np.mean(expected[1], axis=0), atol=1e-10)
        np.testing.assert_array_equal(cases.full_design().toarray(), np.concatenate(design))


@pytest.mark.parametrize("states", [2, 4])
def test_a_walker_that_is_not_finite_is_impossible_and_spares_the_others(states):
    cases, design = simulated(states, "shared")
    steps = np.zeros((design.shape[2], 4))
    steps[-1, 1:] = np.nan, np.inf, -np.inf
    values, _ = Likelihood.of(cases).around(steps[:, 0])(steps, NO_SCALES)
    assert np.isfinite(values).tolist() == [True, False, False, False]


def test_many_blocks_give_the_same_sums_on_one_core():
    cases, _ = simulated(3, "shared", count=30_001)
    likelihood, steps = Likelihood.of(cases), np.random.default_rng(0).normal(size=(18, 16))

    def sums():
        return *likelihood.around(np.zeros(18))(steps, NO_SCALES), *likelihood.derivatives(steps)

    for ours, serial in zip(sums(), serially(sums), strict=True):
        np.testing.assert_array_equal(ours, serial)
    np.testing.assert_allclose(sums()[0], likelihood.value(steps), rtol=1e-6)


@pytest.mark.parametrize("form", ["array", "shared", "full"])
@pytest.mark.parametrize("states", [2, 3])
def test_copies_of_a_case_count_as_often_as_they_stand(states, form):
    distinct, design = simulated(states, form, count=40)
    rng = np.random.default_rng(0)
    rows, each = rng.integers(40, size=500), distinct.design.shape[0] // 40
    cases = Cases(
        distinct.distribution,
        distinct.design[(rows[:, None] * each + np.arange(each)).ravel()],
        distinct.offset[rows] + (rng.random((500, 1)) < 0.1),  # alike but for the offset
        np.where(rng.random(500) < 0.1, 0, distinct.observed[rows]),  # or the outcome
        rng.choice([0, 1, 2.5], 500),
    )
    centre, step = rng.normal(size=(2, design.shape[2]))
    value, gradient = Likelihood.of(cases).around(centre, float)(step[:, None], NO_SCALES)
    expected = by_scipy(cases, design[rows], centre + step)
    assert each > 1 or len(cases.merged().offset) < 160
    assert value[0] == pytest.approx(expected[0], rel=1e-12)
    np.testing.assert_allclose(gradient[:, 0], expected[1], atol=1e-10)
