import subprocess
import sys
from functools import cache

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import stats

import bayesdecide as bd
from bayesdecide.fit import groups
from bayesdecide.inference.graphs import NUMPY_MODE

rng = np.random.default_rng(1)
X = rng.normal(size=60)
TABLE = pd.DataFrame(
    {
        "x": X,
        "two": np.where(X + rng.logistic(size=60) > 0, "yes", "no"),
        "three": np.array(list("abc"))[np.digitize(X + rng.logistic(size=60), [-1, 1])],
        "y": X + rng.normal(size=60),
    },
    index=np.arange(100, 160),
)
SETTINGS = {"seed": 1, "draws": 300}


def build(data):
    with pm.Model() as model:
        odds = pm.Normal("slope", 0, pm.HalfNormal("scale") + 0.5) * pm.Data("x", data["x"].values)
        pm.Bernoulli("two", logit_p=odds, observed=data["two"].values == "yes")
    return model


KINDS = {
    "additive": ("two", "additive"),
    "logistic": ("two", "logistic"),
    "three states": ("three", "logistic"),
    "user": ("two", build),
    "lda": ("two", "lda"),
    "regression": ("y", "regression"),
}


@cache
def fitted(kind):
    if kind == "coin":
        return bd.fit_coin([9, 12, 10], 20, prior=(2, 3), **SETTINGS)
    target, model = KINDS[kind]
    return bd.fit(TABLE, target, model=model, features=["x"], **SETTINGS)


@cache
def grouped(kind):
    return fitted(kind).with_groups()


@pytest.mark.parametrize("kind", [*KINDS, "coin"])
def test_arviz_reads_every_kind_of_fit(kind):
    idata = fitted(kind).with_groups()
    assert set(groups.USUAL) <= set(idata.children) - set(fitted(kind).idata.children)
    assert az.summary(idata, round_to="none")["r_hat"].max() < 1.02
    assert (az.psense_summary(idata)["likelihood"] > 0).all()
    ppc = az.plot_ppc_dist if kind == "regression" else az.plot_ppc_pava
    ppc = az.plot_ppc_tstat if kind in ("coin", "three states") else ppc
    first = {"var_names": [next(iter(idata["posterior"].data_vars))]}
    for plot in (az.plot_trace, az.plot_rank, az.plot_forest, ppc):
        collection = plot(idata, backend="none", **({} if plot is ppc else first))
        assert collection.viz.children


@pytest.mark.parametrize("kind", ["logistic", "three states", "user", "lda", "regression"])
def test_loo_agrees_with_loo_risk(kind):
    expected = -bd.loo_risk(fitted(kind))["log_loss"].item()
    assert az.loo(grouped(kind)).elpd / len(TABLE) == pytest.approx(expected, abs=0.01)


def test_compare_sets_classifiers_side_by_side_on_the_outcome():
    models = {kind: grouped(kind) for kind in ("additive", "lda")}
    assert np.ptp(az.compare(models, round_to="none")["elpd"]) < 3


@pytest.mark.parametrize("kind", ["additive", "three states", "user"])
@pytest.mark.parametrize("group", ["log_likelihood", "log_prior"])
def test_log_densities_are_pymcs(kind, group):
    fit, few = fitted(kind), {"draw": slice(5)}
    expected = getattr(pm.stats, f"compute_{group}")(
        fit.idata.isel(few, missing_dims="ignore"),
        model=fit.model,
        extend_inferencedata=False,
        progressbar=False,
        compile_kwargs={"mode": NUMPY_MODE},
    )
    assert set(expected) == set(grouped(kind)[group].data_vars)
    for name, values in expected.items():
        xr.testing.assert_allclose(grouped(kind)[group][name].isel(few).variable, values.variable)


def test_a_coins_groups_are_the_closed_forms():
    idata = fitted("coin").with_groups(*groups.GROUPS)
    p = idata["posterior"]["p"].values
    assert np.allclose(idata["log_prior"]["p"], stats.beta(2, 3).logpdf(p))
    assert np.allclose(idata["log_likelihood"]["heads"], stats.binom(20, p).logpmf([9, 12, 10]))
    assert idata["prior"]["p"].mean() == pytest.approx(0.4, abs=0.02)
    assert idata["prior_predictive"]["heads"].mean() == pytest.approx(8, abs=0.4)
    with pytest.warns(UserWarning, match="Pareto"):  # leaving a coin out leaves only its prior
        assert np.isfinite(az.loo(idata).elpd)


def test_predictive_draws_follow_the_probabilities_and_the_seed():
    fit = fitted("three states")
    drawn = grouped("three states")["posterior_predictive"]["outcome"]
    shares = np.stack([(drawn == code).mean(("chain", "draw")) for code in range(3)], axis=1)
    assert np.allclose(shares, fit.predict().mean(("chain", "draw")), atol=0.06)
    again = fit.with_groups("posterior_predictive")["posterior_predictive"]["outcome"]
    xr.testing.assert_identical(again, drawn)


@pytest.mark.parametrize("kind", ["additive", "three states", "user", "regression"])
def test_prior_groups_have_the_shapes_of_their_counterparts(kind):
    idata = fitted(kind).with_groups("prior", "prior_predictive")
    for name, observed in idata["observed_data"].data_vars.items():
        assert idata["prior_predictive"][name].dims == ("chain", "draw", *observed.dims)
    assert {variable.name for variable in fitted(kind).model.free_RVs} <= set(idata["prior"])


def test_a_generative_models_outcome_and_evidence_make_prior_times_likelihood():
    partly = TABLE.assign(two=TABLE["two"].mask(TABLE.index < 105))
    fit = bd.fit(partly, "two", model="naive", features=["x"], seed=1)
    idata = fit.with_groups("log_likelihood", "prior")
    parts, case = idata["log_likelihood"], TABLE.index[-1]
    joint = (fit.prior() * fit.likelihood()).sel(obs=case, state=TABLE["two"][case])
    total = parts["outcome"].sel(labelled=case) + fit.evidence(log=True).sel(obs=case)
    assert np.allclose(total, np.log(joint))
    assert parts.sizes["labelled"] == 55
    assert idata["prior"]["share"].mean() == pytest.approx(0.5)


def test_a_fit_to_a_chunked_table_has_the_same_groups():
    chunked = TABLE.rename_axis("obs").to_xarray().chunk(obs=25)
    fit = bd.fit(chunked, "two", model="logistic", features=["x"], **SETTINGS)
    p = 1 / (1 + np.exp(-fit.idata.posterior["intercept"].values - slope(fit) * stats.zscore(X)))
    found = fit.with_groups("log_likelihood")["log_likelihood"]["outcome"]
    assert np.allclose(found, stats.bernoulli(p).logpmf(TABLE["two"] == "yes"))


def slope(fit):
    return fit.idata.posterior["coefficient"].values[..., 0]


def unconstrained(model, draw):
    point = {}
    for variable, transform in model.rvs_to_transforms.items():
        value = pt.as_tensor(draw[variable.name].values)
        value = transform.forward(value, *variable.owner.inputs) if transform else value
        point[model.rvs_to_values[variable].name] = value.eval(mode=NUMPY_MODE)
    return point


def test_clusters_have_a_density_and_their_whole_prior():
    apart = pd.DataFrame({"x": X + 9 * (np.arange(60) < 20), "y": TABLE["y"].to_numpy()})
    fit = bd.cluster(apart, 2, **SETTINGS)
    idata = fit.with_groups()
    assert np.allclose(idata["log_likelihood"]["features"], fit.evidence(log=True))
    parts = [*idata["log_prior"].data_vars.values(), idata["log_likelihood"]["features"]]
    total = sum(part.values[0, :2].reshape(2, -1).sum(axis=1) for part in parts)
    model, first = fit.model, idata["posterior"].to_dataset().isel(chain=0)
    logp = model.compile_fn(model.logp(jacobian=False), mode=NUMPY_MODE)
    expected = [logp(unconstrained(model, first.isel(draw=at))) for at in (0, 1)]
    assert np.diff(total) == pytest.approx(np.diff(expected))  # they differ by the columns' units
    with pytest.raises(ValueError, match="no \\['posterior_predictive'\\]"):
        fit.with_groups("posterior_predictive")


def test_unknown_groups_and_too_many_values_are_refused(monkeypatch):
    with pytest.raises(ValueError, match="choose from"):
        fitted("coin").with_groups("loglik")
    monkeypatch.setattr(groups, "MAX_EAGER_VALUES", 1000)
    with pytest.raises(bd.LimitError, match="loo_risk"):
        fitted("logistic").with_groups()


def test_importing_loads_no_pymc():
    code = "import sys, bayesdecide.fit.groups; print('pymc' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
