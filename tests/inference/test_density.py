"""A fast sampler runs only on the density of the PyMC model, and never costs more than speed."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special, stats

import bayesdecide as bd
from bayesdecide.inference import affine, conjugate, linear_form, sampling, terms
from bayesdecide.inference.density import ModelDensity, check_beta, check_linear_form, probes
from bayesdecide.inference.graphs import NUMPY_MODE
from bayesdecide.inference.modes import find_start
from bayesdecide.inference.nodes import NotLinear
from bayesdecide.inference.settings import Sampling

transforms = pm.distributions.transforms
ROWS = 40


class Writer:
    """Writes a random model. `ordinary` stays true while a fast sampler ought to take it."""

    def __init__(self, seed):
        self.rng, self.ordinary, self.count = np.random.default_rng(seed), True, 0

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def unusual(self, *options):
        """Return, now and then, an option that no fast sampler need take."""
        if self.rng.random() > 0.04:
            return None
        self.ordinary = False
        return self.pick(*options)

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def data(self, values):
        return self.pick(pt.as_tensor, lambda x: pm.Data(self.name(), x))(values)

    def column(self):
        x = self.rng.normal(size=ROWS)
        flag, other = self.data(x > 0), self.data(self.rng.random(ROWS) < 0.5)
        counts = pt.as_tensor(self.rng.integers(1, 9, ROWS).astype(self.pick("i1", "u1", "i8")))
        real = self.data(x.astype(self.pick("f4", "f8")))
        whole = (counts, counts // 3, counts / 3, pt.log(counts), flag.astype("int64") - 1)
        flags = (flag, ~flag, flag * other, flag + (~flag & other), flag + 1 * other)
        return self.pick(real, (real - real.mean()) / real.std(), *flags, *whole)

    def effects(self, size):
        name, scale = self.name(), self.pick(1, 0.7, np.float32(0.3))
        pm.modelcontext(None).add_coord(f"{name}_level", range(size))
        shape = self.pick({"shape": size}, {"dims": f"{name}_level"})
        write = self.unusual(
            lambda: pm.Normal(name, transform=transforms.ordered, **shape),
            lambda: pm.Normal(name, transform=transforms.Interval(-50, 50), **shape),
            lambda: pm.Laplace(name, 0, 1, **shape),
        ) or self.pick(
            lambda: pm.Normal(name, 0, pm.HalfNormal(self.name()), **shape),
            lambda: pm.Normal(
                name, pm.Normal(self.name()), tau=pm.Gamma(self.name(), 3, 2), **shape
            ),
            lambda: pm.Normal(name, **shape) * pt.exp(pm.Normal(self.name(), 0, 0.5)),
            lambda: pm.ZeroSumNormal(name, pm.Uniform(self.name(), 0.1, 2), **shape),
            lambda: pm.StudentT(name, 4, mu=1, sigma=scale, **shape),
            lambda: pm.Normal(name, self.pick(0, -1, 0.4), scale, **shape),
            lambda: pm.ZeroSumNormal(name, scale, **shape),
            lambda: pm.MvNormal(name, np.ones(size), np.eye(size) + 0.5, **shape),
        )
        return write()

    def levels(self):
        base, free = self.pick(0, 2, np.array(True), 0.0, np.float32(0.5)), self.effects(2)
        write = self.pick(
            lambda: pt.concatenate([[base], free]),
            lambda: pt.stack([free[0], base, free[1]]),
            lambda: pt.full(3, float(base))[1:].set(free),
            lambda: pt.concatenate([free - free.mean(), np.array([base])]),
        )
        return write()[self.data(self.rng.integers(3, size=ROWS))]

    def term(self):
        write = self.pick(
            self.levels,
            lambda: self.effects(2)[0] * self.column(),
            lambda: self.levels() * self.column(),
            lambda: self.effects(2)[1] / self.data(self.rng.integers(1, 9, ROWS)),
            lambda: self.data(self.rng.random((ROWS, 3)) < 0.5) @ self.effects(3),
            lambda: pt.where(self.column() > 0, self.effects(2)[0], 1),
            lambda: pt.add(self.levels(), self.column(), 1.0 * self.column()),
        )
        return (self.unusual(pt.tanh, pt.floor, lambda term: term // 2) or pt.as_tensor)(write())

    def logit(self):
        return (self.term() + self.term() - self.pick(0, 1, self.column())) / 3

    def observed(self, states):
        seen = self.rng.integers(states, size=ROWS)
        return self.unusual(
            {"observed": np.ma.masked_array(seen, np.arange(ROWS) < 2)},
            {"observed": seen, "total_size": 3 * ROWS},
            {"observed": pm.Minibatch(seen.astype(float), batch_size=ROWS), "total_size": ROWS},
        ) or {"observed": self.pick(seen, seen.astype(float), pm.Data(self.name(), seen))}

    def binary(self):
        link = self.unusual(pm.math.invprobit, lambda z: 1 - pt.exp(-pt.exp(z))) or pt.sigmoid
        chance = self.pick(pt.as_tensor, lambda p: pm.Deterministic("p", p))(link(self.logit()))
        pm.Bernoulli("y", chance, **self.observed(2))

    def categorical(self):
        first = pt.zeros(ROWS, self.pick("int64", "float64"))
        logits = pt.stack([first, self.logit(), self.logit()], axis=1)
        pm.Categorical("y", logit_p=logits, **self.observed(3))

    def counts(self):
        exposure, seen = self.data(self.rng.integers(1, 9, ROWS)), self.observed(6)
        mean = self.pick(pt.exp, lambda x: exposure * pt.exp(x), lambda x: pt.exp(x) / exposure)
        alpha = self.pick(lambda: 2, lambda: pm.Exponential("alpha", 1))
        self.pick(
            lambda x: pm.Poisson("y", mean(x), **seen),
            lambda x: pm.NegativeBinomial("y", mu=mean(x), alpha=alpha(), **seen),
            lambda x: pm.Binomial("y", 5 + exposure, logit_p=x, **seen),
            lambda x: pm.Normal("y", x, alpha() / self.pick(1, exposure), **seen),
        )(self.logit())

    def rates(self):
        narrowed = self.unusual(transforms.ordered, transforms.Interval(1e-4, 0.9999))
        options = {"transform": narrowed} if narrowed else {}
        rate = pm.Beta("rate", self.pick(1, 0.5, [1, 2, 3]), 2, shape=3, **options)
        chance = (self.unusual(lambda p: p / 2, lambda p: 1 - p) or pt.as_tensor)(rate)
        trials = self.pick(5, self.rng.integers(5, 100, ROWS).astype("i1"))
        pm.Binomial("y", trials, chance[self.rng.integers(3, size=ROWS)], **self.observed(5))

    def model(self):
        with pm.Model(self.pick("", "named")) as model:
            self.pick(self.binary, self.counts, self.counts, self.categorical, self.rates)()
            if self.unusual(True):
                pm.Potential("pull", -(model.free_RVs[0] ** 2).sum())
        return model


def check(model, form):
    check_linear_form(ModelDensity(model), form, *probes(find_start(form.posterior)))


def accepted_density(model, rng):
    """Return some points and a fast sampler's log density at them, if one takes the model."""
    if model.free_RVs[0].name.endswith("rate"):
        alpha, beta = conjugate.beta_posterior(model)
        check_beta(model, alpha, beta)
        rates = rng.random((5, 3))
        return {model.free_RVs[0].name: rates}, stats.beta(alpha, beta).logpdf(rates).sum(axis=1)
    form = linear_form.linear_form(model)
    check(model, form)
    posterior = form.posterior
    hyper, theta = (rng.normal(size=(n, 5)) for n in (posterior.hyper_count, posterior.size))
    log_hyper, scales = posterior.hyper(hyper / 2)
    log_hyper -= form.hyperparameters.constrained(hyper / 2)[0]
    return form.unpack(hyper / 2, theta)[1], log_hyper + posterior.log_effects(scales, theta)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("seed", range(60))
def test_an_accepted_model_has_pymcs_density_and_an_ordinary_one_is_accepted(seed):
    writer = Writer(seed)
    model = writer.model()
    try:
        values, ours = accepted_density(model, writer.rng)
    except NotLinear:
        if writer.ordinary:
            raise
        return
    logp = model.compile_logp(jacobian=False, mode=NUMPY_MODE)
    points = [{} for _ in ours]
    for variable in model.free_RVs:
        draws = values[variable.name]
        if transform := model.rvs_to_transforms[variable]:
            draws = np.stack(
                affine.run_graph(
                    [transform.forward(pt.as_tensor(x), *variable.owner.inputs) for x in draws]
                )
            )
        for point, draw in zip(points, draws, strict=True):
            point[model.rvs_to_values[variable].name] = draw
    theirs = np.array([logp(point) for point in points])
    assert_allclose(ours - ours[0], theirs - theirs[0], atol=1e-4)


def grades(**options):
    """Three grades of 100 cases, against an integer baseline."""
    grade, seen = np.arange(300) // 100, np.arange(300) % 100 < np.repeat([20, 50, 70], 100)
    with pm.Model() as model:
        effect = pm.math.concatenate([[0], pm.Normal("b", 0, 100, shape=2, **options)])
        logit = pm.Normal("a", 0, 100) + effect
        pm.Deterministic("p", pm.math.sigmoid(logit))
        pm.Bernoulli("y", logit_p=logit[grade], observed=seen)
    return model


def assert_grades(model, sampler):
    posterior = bd.sample(model, seed=1).posterior
    assert posterior.attrs["sampler"] == sampler
    assert_allclose(posterior["p"].mean(("chain", "draw")), [0.2, 0.5, 0.7], atol=0.006)


def test_an_integer_baseline_stays_fast():
    assert_grades(grades(), "split_hmc")


def test_single_precision_stays_fast():
    with pytensor.config.change_flags(floatX="float32"):
        assert_grades(grades(), "split_hmc")


def test_a_misread_model_goes_to_the_general_sampler(monkeypatch):
    def reversed_join(node, *rest):
        moved = move(node, *rest)
        return moved.take(moved.positions()[::-1]) if affine.is_a(node.op, "Join") else moved

    move = affine._move
    monkeypatch.setattr(affine, "_move", reversed_join)
    assert_grades(grades(), "nutpie")


def test_a_misread_model_of_a_few_rows_is_refused_for_partitions(monkeypatch):
    form = linear_form.linear_form(model := grades())
    wrong = misread(form, [1.01, 1.01, 1.01, 1], 0)
    monkeypatch.setattr(sampling, "linear_form", lambda model: wrong)
    with pytest.raises(ValueError, match="Only split HMC runs over partitions"):
        sampling.sample_checked(model, Sampling(1000, 4, 1), form.posterior.likelihood)


def test_an_error_in_a_fast_sampler_costs_only_speed(monkeypatch):
    monkeypatch.setattr(sampling, "beta_posterior", lambda model: {}["surprise"])
    monkeypatch.setattr(sampling, "linear_form", lambda model: {}["surprise"])
    assert_grades(grades(), "nutpie")


def misread(form, factors, shifts):
    residuals = sparse.csr_array(form.posterior.residuals.toarray() * factors + shifts)
    return replace(form, posterior=replace(form.posterior, residuals=residuals))


@pytest.mark.parametrize("change", [(1.005, 0), (1, [0, 0, 0, 0.01])], ids=["scale", "mean"])
def test_a_misread_prior_is_caught(change):
    form = linear_form.linear_form(model := grades())
    check(model, form)
    with pytest.raises(NotLinear):
        check(model, misread(form, *change))


@pytest.mark.parametrize("transform", [transforms.ordered, transforms.Interval(-20, 20)])
def test_a_narrowed_support_is_caught_though_the_mode_lies_inside(monkeypatch, transform):
    monkeypatch.setattr(terms, "transform_name", lambda *_: None)
    form = linear_form.linear_form(model := grades(transform=transform))
    with pytest.raises(NotLinear):
        check(model, form)


def test_a_misread_beta_is_caught():
    with pm.Model() as model:
        pm.Binomial("heads", 1000, pm.Beta("p", 1, 1), observed=700)
    check_beta(model, np.array(701.0), np.array(301.0))
    with pytest.raises(NotLinear):
        check_beta(model, np.array(700.0), np.array(301.0))


def test_an_ordered_beta_is_ordered():
    with pm.Model() as model:
        p = pm.Beta("p", 1, 1, shape=2, transform=transforms.ordered, initval=[0.1, 0.2])
        pm.Binomial("k", 20, p, observed=[8, 5])
    grid = np.linspace(0, 1, 2001)
    lower = stats.beta(9, 13).pdf(grid) * stats.beta(6, 16).sf(grid)
    draws = bd.sample(model, seed=1).posterior["p"].values
    assert (np.diff(draws) > 0).all()
    assert draws[..., 0].mean() == pytest.approx(np.average(grid, weights=lower), abs=0.008)


def test_logits_that_saturate_in_double_precision_stay_fast():
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("a") + np.array([60, -60, 0]), observed=[0, 1, 1])
    grid = np.linspace(-6, 6, 2001)
    expected = np.average(grid, weights=stats.norm.pdf(grid) * special.expit(grid))
    posterior = bd.sample(model, seed=1).posterior
    assert posterior.attrs["sampler"] == "split_hmc"
    assert posterior["a"].mean() == pytest.approx(expected, abs=0.05)


def test_renamed_classes_cost_only_the_fast_samplers():
    script = """
import numpy as np, pandas as pd, pymc as pm, pytensor.tensor as pt
import pytensor.link.numba.dispatch  # PyTensor's own uses would follow a renaming
for name in ("BetaRV", "BernoulliRV"):
    getattr(pt.random.basic, name).__name__ = "Renamed"
    delattr(pt.random.basic, name)
import bayesdecide as bd
with pm.Model() as model:
    pm.Bernoulli("y", pm.Beta("p", 1, 1), observed=np.arange(98) < 29)
posterior = bd.sample(model, seed=1).posterior
print(posterior.attrs["sampler"], posterior["p"].mean().item())
table = {"x": np.arange(400) % 2, "y": np.arange(400) < 120}
fit = bd.fit(pd.DataFrame(table), "y", model="logistic", seed=1)
print(fit.diagnostics.sampler, fit.predict().sel(state=True).mean().item())
"""
    lines = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    samplers, means = zip(*map(str.split, lines), strict=True)
    assert samplers == ("nutpie", "nutpie")
    assert_allclose(np.array(means, float), 0.3, atol=0.006)
