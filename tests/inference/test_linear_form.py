"""The fast sampler's log density is the PyMC model's own."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime

import bayesdecide as bd
from bayesdecide.inference.affine import OtherForm
from bayesdecide.inference.graphs import NUMPY_MODE
from bayesdecide.inference.linear_form import linear_form
from bayesdecide.kernels.lanes import WIDTH

rng = np.random.default_rng(0)
X = rng.normal(size=(70, 3))
GROUP = rng.integers(4, size=70)
TWO, THREE = rng.integers(2, size=70), rng.integers(3, size=70)
SPREAD = np.array([[2, 0.5, 0], [0.5, 1, -0.3], [0, -0.3, 0.7]])


def scalars():
    a, b = pm.Normal("a", 1, 2), pm.Normal("b", -0.5, tau=4)
    x = pm.Data("x", X[:, 0])
    pm.Bernoulli("y", logit_p=a - b * (x - x.mean()) / 3 + 0.7, observed=pm.Data("seen", TWO))


def dot_and_groups():
    beta = pm.MvNormal("beta", [1, 0, -1], cov=SPREAD)
    effect = pm.Normal("effect", 0, [1, 2, 3, 4])
    p = pm.Deterministic("p", pm.math.invlogit(pm.math.dot(X, beta) + 2 * effect[GROUP]))
    pm.Bernoulli("y", p=p, observed=TWO)


def sums_and_zero_sum():
    beta = pm.Normal("beta", shape=4)
    effect = pm.ZeroSumNormal("effect", sigma=0.7, shape=4)
    logit = -beta[0] + (X * beta[1:]).sum(axis=1) + effect[GROUP] + beta[:3] @ X.T**2
    pm.Bernoulli("y", logit_p=logit, observed=TWO)


def softmax_of_all():
    beta = pm.Normal("beta", shape=(3, 3))
    level = pm.ZeroSumNormal("level", shape=(4, 3))
    pm.Categorical("y", p=pm.math.softmax(X @ beta + level[GROUP], axis=1), observed=THREE)


def stacked_logits():
    beta = pm.MvNormal("beta", 0, tau=SPREAD, shape=(2, 3))
    logits = pt.stack([X @ beta[0], pt.ones(70), X @ beta[1]], axis=1)
    pm.Categorical("y", logit_p=logits, observed=THREE)


def intercept_only():
    pm.Bernoulli("y", logit_p=pm.Normal("a"), observed=TWO)


def built_in(model, states, levels=3):
    loans = bd.simulate_loans(200, seed=1)
    loans["status"] = ("obs", np.arange(200) % states)
    loans["shop"] = ("obs", [f"s{i % levels}" for i in range(200)])
    return bd.fit(loans, "status", model=model, seed=1).model


def within(build):
    with pm.Model() as model:
        build()
    return model


MODELS = {
    **{
        build.__name__: lambda build=build: within(build)
        for build in (
            scalars,
            dot_and_groups,
            sums_and_zero_sum,
            softmax_of_all,
            stacked_logits,
            intercept_only,
        )
    },
    "logistic": lambda: built_in("logistic", 2),
    "logistic, sparse, three states": lambda: built_in("logistic", 3, levels=40),
    "additive": lambda: built_in("additive", 2),
    "additive, three states": lambda: built_in("additive", 3),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.filterwarnings("ignore:Each of .* nearly gives")
def test_log_density_equals_the_models(name):
    model = MODELS[name]()
    form = linear_form(model)
    posterior = form.posterior
    factor = np.linalg.cholesky(np.linalg.inv(posterior.precision))
    thetas = np.random.default_rng(1).normal(size=(WIDTH, len(factor))) @ factor.T
    values = form.unpack(thetas[None])
    plain = pm.model.transform.remove_value_transforms(model)
    logp = plain.compile_logp(mode=NUMPY_MODE)
    theirs = np.array([logp({k: v[0, i] for k, v in values.items()}) for i in range(WIDTH)])
    ours = np.array([posterior.log_density(theta) for theta in thetas])
    assert_allclose(ours - ours[0], theirs - theirs[0], atol=1e-7)

    likelihood, centre = posterior.likelihood, thetas[0]
    sums, gradients = likelihood.around(centre)((thetas - centre).T)
    assert_allclose(sums, [likelihood.value(theta) for theta in thetas], rtol=1e-6, atol=1e-4)
    assert_allclose(gradients[:, 1], likelihood.derivatives(thetas[1])[0], rtol=1e-4, atol=1e-4)

    gradient, curvature = likelihood.derivatives(centre)
    assert_allclose(gradient, approx_fprime(centre, likelihood.value), atol=2e-3)
    slopes = approx_fprime(centre, lambda theta: likelihood.derivatives(theta)[0])
    assert_allclose(curvature, -slopes.reshape(curvature.shape), atol=2e-3)


def coin(logit):
    return pm.Bernoulli("y", logit_p=logit, observed=TWO)


OTHERS = {
    "product of parameters": lambda: coin(pm.Normal("a") * pm.Normal("b") * X[:, 0]),
    "square": lambda: coin(pm.Normal("a") ** 2),
    "quotient": lambda: coin(1 / pm.Normal("a")),
    "rounding": lambda: coin(pm.Normal("a").astype("int64")),
    "clip": lambda: coin(pt.maximum(pm.Normal("a") * X[:, 0], 0)),
    "learned scale": lambda: coin(pm.Normal("a", 0, pm.HalfNormal("s"))),
    "learned mean": lambda: coin(pm.Normal("a", pm.Normal("m"))),
    "heavy tails": lambda: coin(pm.StudentT("a", 3)),
    "truncation": lambda: coin(pm.TruncatedNormal("a", lower=0)),
    "order": lambda: coin(
        X @ pm.Normal("a", shape=3, transform=pm.distributions.transforms.ordered)
    ),
    "potential": lambda: (coin(a := pm.Normal("a")), pm.Potential("pull", -(a**4))),
    "second likelihood": lambda: (coin(a := pm.Normal("a")), pm.Normal("z", a, observed=1)),
    "probit": lambda: pm.Bernoulli("y", pm.math.invprobit(pm.Normal("a")), observed=TWO),
    "guessing": lambda: pm.Bernoulli("y", 0.9 * pm.math.sigmoid(pm.Normal("a")), observed=TWO),
    "softmax over rows": lambda: pm.Categorical(
        "y", pm.math.softmax(X * pm.Normal("a"), axis=0), observed=THREE
    ),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_models_are_not_mistaken_for_linear(name):
    with pytest.raises(OtherForm):
        linear_form(within(OTHERS[name]))
