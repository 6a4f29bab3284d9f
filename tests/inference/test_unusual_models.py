"""Valid models in unusual spellings are sampled, and those without a posterior are refused."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats

import bayesdecide as bd

X = np.linspace(-2, 2, 50)
SEEN = np.arange(50) % 3 == 0


@pytest.mark.parametrize("prefix", ["", "credit"])
def test_variables_named_like_statistics_and_dims(prefix):
    with pm.Model(prefix, coords={"row": range(100, 150), "n_steps": ["a", "b"]}) as model:
        energy, chain = pm.Data("energy", X, dims="row"), pm.Data("chain", X > 0, dims="row")
        lp = pm.Normal("lp", dims="n_steps")
        p = pm.Deterministic("diverging", pt.sigmoid(lp[0] * energy + lp[1] * ~chain), dims="row")
        outcome = pm.Bernoulli("obs", p, observed=SEEN, dims="row")
    idata = bd.sample(model, seed=1)
    assert idata.posterior.attrs["sampler"] == "split_hmc"
    assert dict(idata.sample_stats.sizes) == {"chain": 4, "draw": 1000}
    assert idata.posterior[p.name].dims == ("chain", "draw", "row")
    assert idata.posterior[lp.name]["n_steps"].values.tolist() == ["a", "b"]
    assert_array_equal(idata.constant_data[energy.name].sel(row=100), -2)
    assert_array_equal(idata.constant_data[chain.name], X > 0)
    assert_array_equal(idata.observed_data[outcome.name], SEEN)


def test_sparse_data():
    with pm.Model() as model:
        design = pm.Data("design", sparse.csr_matrix(np.ones((100, 1))))
        logit = pytensor.sparse.dot(design, pm.Normal("b", 0, 100, shape=(1, 1)))[:, 0]
        pm.Bernoulli("y", logit_p=logit, observed=np.arange(100) < 30)
    draws = bd.sample(model, seed=1).posterior["b"]
    assert special.expit(draws).mean() == pytest.approx(0.3, abs=0.005)


def test_a_parameter_named_like_a_sample_dim_is_refused():
    with pm.Model() as model:
        pm.Normal("draw")
    with pytest.raises(ValueError, match=r"named \['draw'\].*Rename"):
        bd.sample(model)


@pytest.mark.parametrize(
    "write",
    [
        lambda: pm.Data("late", X > 0) + pm.Data("over", X > 1),
        lambda: pt.as_tensor(np.arange(50, dtype="int8")) * 10,
    ],
    ids=["flags that overlap", "small integers"],
)
def test_arithmetic_that_overflows_is_refused(write):
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("b") * write(), observed=SEEN)
    with pytest.raises(ValueError, match=r"overflows.*astype"):
        bd.sample(model)


def test_a_minibatch_is_refused():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("m"), observed=pm.Minibatch(X, batch_size=5), total_size=50)
    with pytest.raises(ValueError, match="log density is random"):
        bd.sample(model)


def test_an_impossible_observation_is_refused():
    with pm.Model() as model:
        pm.Binomial("heads", 5, 0.2 + pm.Bernoulli("bent", 0.5) / 2, observed=7)
    with pytest.raises(ValueError, match="its priors rule out"):
        bd.sample(model, seed=1)


@pytest.mark.filterwarnings("ignore:Numba will use object mode")
def test_a_model_without_gradients():
    double = pytensor.wrap_py([pt.dscalar], [pt.dscalar])(lambda b: np.asarray(2 * b))
    with pm.Model() as model:
        pm.Normal("y", double(pm.Normal("b")), 1, observed=2.0)
    draws = bd.sample(model, seed=1).posterior["b"]
    assert_allclose([draws.mean(), draws.var()], [0.8, 0.2], atol=0.03)


@pytest.mark.filterwarnings("ignore:.*experimental")
def test_a_model_with_named_axes():
    import pymc.dims as pmd

    with pm.Model(coords={"row": range(50)}) as model:
        mean = pmd.Deterministic("mean", pmd.Normal("b") * pmd.Data("x", X, dims="row"))
        pmd.Normal("y", mean, 1, observed=pmd.as_xtensor(X, dims=("row",)), dims="row")
    posterior = bd.sample(model, seed=1).posterior
    assert posterior["b"].mean() == pytest.approx(X @ X / (X @ X + 1), abs=0.01)
    assert_allclose(posterior["mean"], posterior["b"].values[..., None] * X)


def far_from_its_prior(observed):
    with pm.Model() as model:
        pm.Normal("y", pm.StudentT("mean", 3), 100, observed=observed)
    return model


def test_the_data_outweigh_the_mode_of_a_student_t_prior():
    grid = np.arange(-100, 1500, 0.05)
    weights = special.softmax(stats.t(3).logpdf(grid) + stats.norm(grid, 100).logpdf(800))
    draws = bd.sample(far_from_its_prior(800), seed=1).posterior["mean"]
    assert float(draws.mean()) == pytest.approx(weights @ grid, abs=10)


def test_separate_modes_of_like_weight_are_refused():
    with pytest.raises(ValueError, match="separate modes"):
        bd.sample(far_from_its_prior(610), seed=1)


def test_each_coefficient_gets_its_own_mode():
    with pm.Model() as model:
        pm.Normal("y", pm.StudentT("b", 7, shape=2), np.array([50, 130]), observed=[1000, 1000])
    grid = np.arange(-100, 1500, 0.05)[:, None]
    logs = stats.t(7).logpdf(grid) + stats.norm(grid, [50, 130]).logpdf(1000)
    draws = bd.sample(model, seed=1).posterior["b"]
    assert_allclose(draws.mean(["chain", "draw"]), grid[:, 0] @ special.softmax(logs, 0), atol=4)


def test_separate_modes_are_refused_beside_a_scale():
    with far_from_its_prior(610):
        pm.Normal("other", 0, pm.HalfNormal("scale"), observed=[0.3, -1, 2])
        with pytest.raises(ValueError, match="separate modes"):
            bd.sample(seed=1)


def two_that_stand_for_each_other(size, correlation):
    """Return a model in which either coefficient could explain the data, and b[0]'s density."""
    covariance = (size / 2) ** 2 * np.array([[1, -correlation], [-correlation, 1]])
    root, estimate = np.linalg.cholesky(np.linalg.inv(covariance)).T, np.array([size, size])
    with pm.Model() as model:
        pm.Normal("y", root @ pm.StudentT("b", 3, shape=2), observed=root @ estimate)
    axis = np.linspace(-2 * size, 4 * size, 1000)
    grid = np.dstack(np.meshgrid(axis, axis, indexing="ij"))
    density = stats.t(3).pdf(grid).prod(-1) * stats.multivariate_normal(estimate, covariance).pdf(
        grid
    )
    return model, axis, density.sum(axis=1) / density.sum()


def test_modes_that_swap_two_coefficients_are_refused():
    with pytest.raises(ValueError, match="separate modes"):
        bd.sample(two_that_stand_for_each_other(100, 0.99)[0], seed=1)


def test_modes_with_a_shallow_valley_between_them_are_both_sampled():
    model, axis, chances = two_that_stand_for_each_other(6, 0.99)
    draws = bd.sample(model, seed=1).posterior["b"].values[..., 0]
    for cut in (1, 6, 11):
        assert np.mean(draws > cut) == pytest.approx(chances[axis > cut].sum(), abs=0.06)
