"""The fast sampler's log density is the PyMC model's own."""

from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime

import bayesdecide as bd
from bayesdecide.inference.affine import run_graph
from bayesdecide.inference.density import ModelDensity, check_linear_form, probes
from bayesdecide.inference.graphs import NUMPY_MODE
from bayesdecide.inference.hyperparameters import packed_cholesky
from bayesdecide.inference.linear_form import linear_form
from bayesdecide.inference.modes import find_start
from bayesdecide.inference.nodes import NotLinear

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


def two_likelihoods_and_heavy_tails():
    a, b, c = pm.StudentT("a", 3, mu=1, sigma=2), pm.Cauchy("b", 0, 2.5), pm.Flat("c")
    robust = pm.StudentT("robust", 5, mu=a, sigma=pm.HalfCauchy("s", 1), shape=4)
    pm.Bernoulli("y", logit_p=robust[GROUP] + b * X[:, 0] + c, observed=TWO)
    pm.Normal("z", a + c, 2, observed=X[:, 1])


def nested_and_centred():
    top = pm.Normal("top", pm.Normal("mean"), pm.InverseGamma("v", 3, 2) ** 0.5, shape=2)
    scales = pm.HalfNormal("scales", pm.Exponential("shared", 1), shape=2)
    inner = pm.Normal("inner", top[[0, 0, 1, 1]], scales[[0, 0, 1, 1]])
    pm.Binomial("y", 2, pm.math.invlogit(inner)[GROUP], observed=THREE)


def correlated_slopes():
    factor = pm.LKJCholeskyCov("factor", n=3, eta=2, sd_dist=pm.Exponential.dist(1, shape=3))[0]
    slopes = pm.math.dot(factor, pm.Normal("z", shape=(3, 4))).T
    pm.Poisson("y", pm.math.exp((slopes[GROUP] * X).sum(axis=1)) * (1 + TWO), observed=THREE)


def centred_slopes():
    factor = pm.LKJCholeskyCov("factor", n=3, eta=2, sd_dist=pm.Exponential.dist(1, shape=3))[0]
    slopes = pm.MvNormal("slopes", pm.Normal("mean", shape=3), chol=factor, shape=(4, 3))
    noise = pm.HalfNormal("noise", shape=4)
    pm.Normal("y", (slopes[GROUP] * X).sum(axis=1), noise[GROUP], observed=THREE)


def scales_and_a_correlation():
    factor = pm.HalfNormal("scales", shape=2)[:, None] * pm.LKJCorr("r", n=2, eta=2)
    slopes = pm.Normal("z", shape=(4, 2)) @ factor.T
    mean = pt.exp(slopes[GROUP, 0] + slopes[GROUP, 1] * X[:, 0])
    pm.NegativeBinomial("y", mu=mean, alpha=pm.Gamma("a", 2, 1, shape=2)[TWO], observed=THREE)


def shared_variance():
    scales = pm.HalfNormal("total") * pt.sqrt(pm.Dirichlet("shares", np.ones(2)))
    both = pm.ZeroSumNormal("both", scales[0], shape=(4, 3), n_zerosum_axes=2)
    level = pm.Normal("level", shape=(2, 3)) * scales[1]
    slope = pm.HalfNormal("slope") * X
    pm.Categorical("y", logit_p=both[GROUP] + level[TWO] + slope, observed=THREE)


def with_weights():
    weights, scale = abs(X[:, 1]) * (GROUP > 0), pm.HalfNormal("scale")
    a = pm.Normal("a", 0, scale, shape=4)[GROUP]
    for name, (dist, seen) in {
        "coin": (pm.Bernoulli.dist(logit_p=a), TWO),
        "trials": (pm.Binomial.dist(3, logit_p=a), THREE),
        "class": (pm.Categorical.dist(logit_p=a[:, None] * X), THREE),
        "count": (pm.Poisson.dist(pt.exp(a)), THREE),
        "spread": (pm.NegativeBinomial.dist(mu=pt.exp(a), alpha=scale), THREE),
        "amount": (pm.Normal.dist(a, scale), X[:, 0]),
    }.items():
        pm.Potential(name, pm.Data(f"{name}_weights", weights) * pm.logp(dist, seen))
    pm.Potential("summed", (pm.logp(pm.Bernoulli.dist(logit_p=a), TWO) * weights).sum() / 2)
    pm.Potential("dotted", weights @ pm.logp(pm.Poisson.dist(pt.exp(a)), THREE))
    pm.Potential("jeffreys", -pt.log(scale))


def from_bambi(formula, family):
    import bambi as bmb

    table = pd.DataFrame({"x": X[:, 0], "g": GROUP.astype(str), "y": TWO, "n": THREE + 1})
    model = bmb.Model(formula, table.assign(c=THREE.astype(str), w=abs(X[:, 1])), family=family)
    model.build()
    return model.backend.model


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
            two_likelihoods_and_heavy_tails,
            nested_and_centred,
            correlated_slopes,
            centred_slopes,
            scales_and_a_correlation,
            shared_variance,
            with_weights,
        )
    },
    **{
        f"{family}: {formula}": partial(from_bambi, formula, family)
        for formula, family in [
            ("w ~ x + (x|g) + (1|c)", "gaussian"),
            ("weighted(w, n) ~ x + (1|g)", "gaussian"),
            ("y ~ x + c + (1|g)", "bernoulli"),
            ("p(y, n) ~ x + (0 + c|g)", "binomial"),
            ("c ~ x + (1|g)", "categorical"),
            ("y ~ offset(w) + (1|g/c)", "poisson"),
            ("n ~ x + (1|g)", "negativebinomial"),
        ]
    },
    "logistic": lambda: built_in("logistic", 2),
    "logistic, sparse, three states": lambda: built_in("logistic", 3, levels=40),
    "additive": lambda: built_in("additive", 2),
    "additive, three states": lambda: built_in("additive", 3),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.filterwarnings(
    "ignore::DeprecationWarning:formulae", "ignore::DeprecationWarning:bambi"
)
@pytest.mark.filterwarnings("ignore:Each of .* nearly gives")
def test_log_density_equals_the_models(name):
    model = MODELS[name]()
    form = linear_form(model)
    posterior = form.posterior
    check_linear_form(ModelDensity(model), form, *probes(find_start(posterior)))
    rng = np.random.default_rng(1)
    hyper, theta = (rng.normal(0, 0.3, (n, 6)) for n in (posterior.hyper_count, posterior.size))
    values, points = form.unpack(hyper, theta)[1], [{} for _ in range(6)]
    for variable in model.free_RVs:
        transform = model.rvs_to_transforms[variable]
        for point, value in zip(points, values[variable.name], strict=True):
            if transform:
                value = run_graph([transform.forward(pt.as_tensor(value), *variable.owner.inputs)])[
                    0
                ]
            point[model.rvs_to_values[variable].name] = value
    theirs = np.array(list(map(model.compile_logp(jacobian=False, mode=NUMPY_MODE), points)))
    log_hyper, scales = posterior.hyper(hyper)
    log_hyper -= form.hyperparameters.constrained(hyper)[0]
    ours = log_hyper + posterior.log_effects(scales, theta)
    assert_allclose(ours - ours[0], theirs - theirs[0], atol=1e-7, rtol=1e-9)
    if not posterior.likelihood.parts:
        return

    likelihood, columns = posterior.likelihood, posterior.columns.values(scales, theta)
    centre, first = columns[:, 1], scales[:, 1:2]
    sums, gradients = likelihood.around(centre)(columns - centre[:, None], scales)
    assert_allclose(sums, likelihood.value(columns, scales), rtol=1e-6, atol=1e-4)
    gradient, curvature = likelihood.derivatives(centre, first)
    assert_allclose(gradients[:, 1], gradient, rtol=1e-4, atol=1e-4)
    assert_allclose(gradient, approx_fprime(centre, likelihood.value, 1e-7, first), atol=2e-3)
    assert_allclose(
        likelihood.derivatives(centre, first, dense=False)[1].toarray(), curvature, atol=1e-9
    )
    if "tails" not in name:  # their curvature is a bound
        slopes = approx_fprime(centre, lambda at: likelihood.derivatives(at, first)[0])
        assert_allclose(curvature, -slopes.reshape(curvature.shape), atol=2e-3)


def test_the_jacobian_of_a_packed_cholesky_factor():
    def run(point):
        return run_graph(list(packed_cholesky(pt.as_tensor(point[None]), 10)))

    point = np.random.default_rng(2).normal(size=10)
    slopes = approx_fprime(point, lambda at: run(at)[0][0])
    assert_allclose(run(point)[1], np.linalg.slogdet(slopes)[1], atol=1e-5)


def coin(logit):
    return pm.Bernoulli("y", logit_p=logit, observed=TWO)


OTHERS = {
    "product of parameters": lambda: coin(pm.Normal("a") * pm.Normal("b") * X[:, 0]),
    "square": lambda: coin(pm.Normal("a") ** 2),
    "quotient": lambda: coin(1 / pm.Normal("a")),
    "rounding": lambda: coin(pm.Normal("a").astype("int64")),
    "clip": lambda: coin(pt.maximum(pm.Normal("a") * X[:, 0], 0)),
    "a scale for each case": lambda: coin(pm.Normal("a", 0, pm.HalfNormal("s", shape=70))),
    "a curve in a scale": lambda: coin(pm.Normal("a") * pt.sin(pm.HalfNormal("s") * X[:, 0])),
    "identity link": lambda: pm.Poisson("y", 5 + pm.Normal("a"), observed=THREE),
    "truncation": lambda: coin(pm.TruncatedNormal("a", lower=0)),
    "order": lambda: coin(
        X @ pm.Normal("a", shape=3, transform=pm.distributions.transforms.ordered)
    ),
    "potential": lambda: (coin(a := pm.Normal("a")), pm.Potential("pull", -(a**4))),
    "second likelihood": lambda: (coin(a := pm.Normal("a")), pm.Cauchy("z", a, 1, observed=1)),
    "probit": lambda: pm.Bernoulli("y", pm.math.invprobit(pm.Normal("a")), observed=TWO),
    "guessing": lambda: pm.Bernoulli("y", 0.9 * pm.math.sigmoid(pm.Normal("a")), observed=TWO),
    "softmax over rows": lambda: pm.Categorical(
        "y", pm.math.softmax(X * pm.Normal("a"), axis=0), observed=THREE
    ),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_models_are_not_mistaken_for_linear(name):
    with pytest.raises(NotLinear):
        linear_form(within(OTHERS[name]))


@pytest.mark.parametrize(
    ("observe", "cause"),
    [
        (lambda b: pm.Bernoulli("y", pm.math.invprobit(b), observed=[0, 1]), "variable 'y'"),
        (lambda b: pm.Normal("y", pm.math.tanh(b), observed=[0, 1]), "operation Tanh"),
        (lambda b: pm.Normal("y", b * b, observed=[0, 1]), "two effects are multiplied"),
        (lambda b: pm.Laplace("y", b, 1, observed=[0, 1]), r"none of \[y\] has a known likelihood"),
    ],
    ids=["link", "function", "product", "likelihood"],
)
def test_a_refusal_names_its_cause(observe, cause):
    with pm.Model() as model:
        observe(pm.Normal("b"))
    with pytest.raises(NotLinear, match=cause):
        linear_form(model)
