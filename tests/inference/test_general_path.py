"""NUTS chooses its runs by evidence and refuses early, and any draws get their Deterministics."""

import numpy as np
import nutpie
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import special

from bayesdecide.core.diagnostics import Diagnostics
from bayesdecide.inference.convergence import diagnose
from bayesdecide.inference.nuts import nuts_attempts
from bayesdecide.inference.nuts_plan import Failure, first_attempt, next_attempt
from bayesdecide.inference.settings import Sampling
from bayesdecide.inference.trace import to_datatree
from bayesdecide.inference.validation import check_model, check_proper

DEFAULT = Sampling(1000, 4, 1)
X = np.linspace(-2, 2, 40)


def plan(*, r_hat=1.0, ess=2000, divergences=0, steps=10, parameters=10, sampling=DEFAULT):
    """Return all the attempts that are made if each ends with these figures."""
    diagnostics = Diagnostics("nutpie", r_hat, ess, ess, divergences, ("failed",))
    failures, attempt = [], first_attempt(sampling, parameters, steps)
    while attempt:
        failures.append(Failure(attempt, diagnostics, steps))
        attempt = next_attempt(failures, sampling, parameters)
    return [failure.attempt for failure in failures]


@pytest.mark.parametrize(
    ("parameters", "steps", "adaptation"),
    [(15, 63, "low_rank"), (15, 7, "diag"), (340, 63, "diag"), (None, 1023, "diag")],
)
def test_low_rank_comes_first_only_for_long_trees_in_few_parameters(parameters, steps, adaptation):
    assert first_attempt(DEFAULT, parameters, steps).adaptation == adaptation


def test_a_stray_divergence_leads_to_smaller_steps_alone():
    attempts = plan(divergences=1)
    assert [attempt.target_accept for attempt in attempts] == [0.8, 0.95, 0.99, 0.999]
    assert {attempt.draws for attempt in attempts} == {1000}


def test_a_low_ess_leads_to_more_draws():
    assert [attempt.draws for attempt in plan(ess=200)] == [1000, 3000, 8000]


def test_a_funnel_gets_one_long_run_with_small_steps():
    attempts = plan(ess=150, divergences=30)
    assert [(a.target_accept, a.draws) for a in attempts[1:]] == [(0.95, 1000), (0.99, 4000)]


@pytest.mark.parametrize(("steps", "runs"), [(1023, 1), (10, 2)])
def test_chains_that_disagree_are_not_run_longer(steps, runs):
    assert [attempt.draws for attempt in plan(r_hat=2, ess=5, steps=steps)] == [1000] * runs


def test_chains_that_do_not_mix_get_low_rank_though_their_trees_are_short():
    attempts = plan(r_hat=2, ess=5, steps=15, parameters=300)
    assert [attempt.adaptation for attempt in attempts] == ["diag", "low_rank"]


def test_every_plan_ends_and_keeps_the_users_settings():
    rng = np.random.default_rng(0)
    for _ in range(500):
        sampling = Sampling(rng.choice([2, 1000, 5000]), rng.integers(1, 6), 1, rng.uniform(0.5, 1))
        attempts = plan(
            r_hat=rng.choice([1, 1.03, 2, np.inf]),
            ess=rng.choice([0, 100, 2000]),
            divergences=rng.choice([0, 1, 50, 1000]),
            steps=rng.choice([3, 100, 1023]),
            parameters=rng.choice([None, 5, 500]),
            sampling=sampling,
        )
        assert len(attempts) <= 7
        assert min(attempt.target_accept for attempt in attempts) >= sampling.target_accept
        assert min(attempt.draws for attempt in attempts) >= sampling.draws


def converged(model, seed):
    names = [variable.name for variable in model.free_RVs]
    attempts = nuts_attempts(model, Sampling(1000, 4, seed))
    return next((idata for name, idata in attempts if diagnose(idata, names, name).ok), None)


def compile_once(monkeypatch, model):
    compiled = nutpie.compile_pymc_model(model)
    monkeypatch.setattr(nutpie, "compile_pymc_model", lambda *_, **__: compiled)


def test_eight_schools_pass_on_every_seed(monkeypatch):
    effects, errors = np.array([[28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])
    with pm.Model() as model:
        deviations = pm.HalfCauchy("tau", 5) * pm.Normal("z", shape=8)
        pm.Normal("y", pm.Normal("mu", 0, 5) + deviations, errors, observed=effects)
    compile_once(monkeypatch, model)
    means = [converged(model, seed)["posterior"]["tau"].mean() for seed in range(8)]
    assert_allclose(means, 3.6, atol=0.3)  # posteriordb's reference


@pytest.mark.parametrize(
    ("outcome", "running"),
    [(X > 0.3, "'slope'"), ((X > 1.5) | (np.arange(40) % 2 == 0), r"\['rare'\]")],
    ids=["complete", "of one level"],
)
def test_flat_priors_on_separated_outcomes_are_refused(outcome, running):
    with pm.Model() as model:
        logit = pm.Flat("base") + pm.Flat("slope") * X + pm.Flat("rare") * (X > 1.5)
        pm.Bernoulli("y", logit_p=logit, observed=outcome)
    with pytest.raises(ValueError, match=f"improper.*{running}.*pm.Normal"):
        converged(model, 1)


def test_a_flat_prior_that_a_potential_bounds_is_not_refused():
    with pm.Model() as model:
        slope = pm.Flat("slope")
        pm.Potential("prior", -((slope / 1e9) ** 2))
        pm.Bernoulli("y", logit_p=slope * X * pm.HalfNormal("scale"), observed=X > 0)
    idata = to_datatree(model, {"slope": np.full((1, 1), 50.0), "scale": np.ones((1, 1))})
    check_model(model)
    assert check_proper(model, idata["posterior"].to_dataset()) is None


def test_a_flat_prior_without_data_is_refused():
    with pm.Model() as model:
        pm.Deterministic("twice", 2 * pm.Flat("idle"))
        pm.Normal("y", pm.Flat("mean"), observed=X)
    with pytest.raises(ValueError, match=r"improper: \['idle'\]"):
        check_model(model)


def test_a_panic_becomes_a_value_error(monkeypatch):
    class PanicException(BaseException):
        pass

    def panic(*_, **__):
        raise PanicException("index out of bounds")

    monkeypatch.setattr(nutpie, "compile_pymc_model", panic)
    with pm.Model() as model:
        pm.Normal("x")
    with pytest.raises(ValueError, match=r"broke down.*out of bounds"):
        converged(model, 1)


USUAL = {
    "product": lambda s, b, k: (s * b @ b.T).T,
    "rows": lambda s, b, k: pt.sigmoid(pt.dot(X[:30].reshape(10, 3), b[:, 0]) + b[[0, 2] * 5, 1]),
    "baseline": lambda s, b, k: pm.math.softmax(pt.concatenate([[[0, 1]], b]), axis=1),
    "set": lambda s, b, k: pt.zeros((4, 3))[1:, :2].set(b)[[0, 3], [2, 0]].set(s),
    "mask": lambda s, b, k: b[np.array([True, False, True])].ravel()[::-1],
    "stack": lambda s, b, k: pt.stack([s, b[1, 1], 2, k]).cumsum(),
    "centred": lambda s, b, k: b - b.mean(axis=0) + pt.switch(s > 0, k, -k),
    "fixed": lambda s, b, k: pt.as_tensor(X) * 2,
    "itself": lambda s, b, k: k,
}
OTHERS = {
    "added": lambda s, b, k: pt.zeros(3)[[0, 0]].inc(b[0]),
    "chosen": lambda s, b, k: b[k],
    "set where chosen": lambda s, b, k: b[k].set(s),
    "logarithm": lambda s, b, k: pt.log(1 - pt.sigmoid(36 + s)),
}


@pytest.mark.parametrize("name", USUAL | OTHERS)
def test_deterministics_are_those_of_each_draw(name, monkeypatch):
    rng = np.random.default_rng(0)
    draws = {"s": rng.normal(size=(2, 3)), "b": rng.normal(size=(2, 3, 3, 2))}
    draws["k"] = rng.integers(3, size=(2, 3))
    with pm.Model() as model:
        free = pm.Normal("s"), pm.Normal("b", shape=(3, 2)), pm.DiscreteUniform("k", 0, 2)
        value = pm.Deterministic("value", (USUAL | OTHERS)[name](*free))
    mode = pytensor.compile.Mode("py", "fast_run").excluding("fusion", "cxx_only")
    one = pytensor.function(free, value, mode=mode, on_unused_input="ignore")
    expected = [[one(*(x[c, d] for x in draws.values())) for d in range(3)] for c in range(2)]
    if name in USUAL:
        monkeypatch.delattr(pytensor, "function")
    found = to_datatree(model, draws)["posterior"]["value"].values
    assert_allclose(found, np.array(expected), rtol=1e-12, strict=True)


def test_correlations_need_no_function_to_be_built(monkeypatch):
    with pm.Model() as model:
        pm.LKJCholeskyCov("factor", n=2, eta=1, sd_dist=pm.HalfNormal.dist(shape=2))
    monkeypatch.delattr(pytensor, "function")
    posterior = to_datatree(model, {"factor": np.tile([2.0, 3, 4], (2, 5, 1))})["posterior"]
    assert_allclose(posterior["factor_stds"][1, 4], [2, 5])
    assert_allclose(posterior["factor_corr"][1, 4], [[1, 0.6], [0.6, 1]])


def test_a_deterministic_that_overflows_as_written():
    with pm.Model() as model:
        odds = pt.exp(pm.Normal("logit"))
        pm.Deterministic("p", odds / (1 + odds))
    logits = np.array([[0.0, 1000]])
    assert_allclose(to_datatree(model, {"logit": logits})["posterior"]["p"], special.expit(logits))


@pytest.mark.parametrize("summary", [True, False])
def test_a_large_deterministic_is_left_out_but_not_its_summary(summary):
    with pm.Model() as model:
        rows = pm.Deterministic("rows", pm.Normal("b") * np.arange(50_001.0))
        if summary:
            pm.Deterministic("mean", rows.mean())
    draws = np.random.default_rng(0).normal(size=(4, 101))
    posterior = to_datatree(model, {"b": draws})["posterior"]
    assert "rows" not in posterior
    if summary:
        assert_allclose(posterior["mean"], draws * 25_000)
