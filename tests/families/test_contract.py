"""What every model owes the layers above it. A new model needs only a line in `MAKERS`."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import bayesdecide as bd
from bayesdecide.fit.family import BUILT_IN, FAMILIES

DRAWS = ("chain", "draw")


def simulate(count, seed):
    rng = np.random.default_rng(seed)
    x, shop = rng.uniform(-2, 2, count), rng.choice(["a", "b"], count)
    size = x + (shop == "b") + rng.normal(size=count)
    columns = {"x": x, "shop": shop, "size": size, "label": np.where(size > 0, "big", "small")}
    return pd.DataFrame(columns, index=np.arange(count) * 2 + 100)


PAST, NEW = simulate(150, 0), simulate(9, 1)
SMALL = {"features": ["x", "shop"], "seed": 1}


def own_states(data):
    with pm.Model() as model:
        logit = pm.Normal("a") + pm.Normal("b") * pm.Data("x", data["x"].values)
        pm.Bernoulli("label", logit_p=logit, observed=data["label"].values == "big")
    return model


def own_quantity(data):
    with pm.Model() as model:
        mean = pm.Normal("a") + pm.Normal("b") * pm.Data("x", data["x"].values)
        pm.Logistic("size", mean, 0.6, observed=data["size"].values)
    return model


OWN = {"user": own_states, "user quantity": own_quantity}
MAKERS = {
    **{name: lambda name=name: bd.fit(PAST, "label", model=name, **SMALL) for name in BUILT_IN},
    "regression": lambda: bd.fit(PAST, "size", model="regression", **SMALL),
    "user": lambda: bd.fit(PAST, "label", model=own_states, **SMALL),
    "user quantity": lambda: bd.fit(PAST, "size", model=own_quantity, **SMALL),
    "cluster": lambda: bd.cluster(PAST.assign(x=PAST.x + 9 * (PAST.x > 1.5)), 2, **SMALL),
    "coin": lambda: bd.fit_coin(pd.Series({"a": 3, "b": 8}).rename_axis("shop"), 10, seed=1),
}


@cache
def made(name):
    return MAKERS[name]()


@pytest.fixture(params=MAKERS)
def name(request):
    return request.param


def policy(fit):
    if fit.states:
        return {"loss": bd.zero_one_table(fit.states, reject=0.3)}
    return {
        "loss": lambda y, a: 3 * np.maximum(y - a, 0) + np.maximum(a - y, 0),
        "actions": [-1, 0, 2],
    }


def test_every_model_is_here():
    assert {made(name).family.name for name in MAKERS} == set(FAMILIES)


def test_a_case_is_predicted_from_its_own_columns_by_name(name):
    fit, before = made(name), NEW.copy()
    whole = fit.predict(NEW)
    assert whole.dims == (*DRAWS, "obs", *["state"] * bool(fit.states))
    assert list(whole.obs) == list(NEW.index)
    part = NEW.iloc[[7, 2], ::-1].drop(columns=["size", "label"]).assign(other=0)
    xr.testing.assert_allclose(fit.predict(part), whole.sel(obs=part.index.values), rtol=1e-12)
    assert fit.predict(NEW[:0]).sizes["obs"] == 0
    pd.testing.assert_frame_equal(NEW, before)


def test_its_draws_follow_its_density(name):
    predictive, rows = made(name).cases(NEW), slice(0, 9)
    assert predictive.kind == made(name).kind
    drawn = predictive.draw(rows, 1)
    if predictive.kind == "none":
        assert np.isfinite(predictive.log_density(rows, np.zeros(9, int))).all()
        return
    values = np.arange(2) if predictive.kind == "states" else np.linspace(-12, 12, 121)
    logs = np.array([predictive.log_density(rows, np.full(9, value)) for value in values])
    mass = np.exp(logsumexp(logs, axis=2)) / predictive.draws * (values[1] - values[0])
    assert_allclose(mass.sum(axis=0), 1, atol=1e-5)
    assert_allclose(drawn.mean(axis=1), values @ mass, atol=5 * drawn.std(axis=1).max() / 63)


def test_it_decides_by_its_own_predictions(name):
    fit, loss = made(name), policy(made(name))
    found, draws = fit.decide(NEW, **loss), fit.predict(NEW)
    if fit.states:
        assert_allclose(found.risk, (draws * loss["loss"]).sum("state").mean(DRAWS), atol=1e-12)
    else:
        costs = loss["loss"](draws, found.action)
        assert (abs(found.risk - costs.mean(DRAWS)) < 5 * costs.std(DRAWS) / 63).all()
    book = fit.portfolio(NEW, **loss, seed=1)
    assert book.risk.item() == pytest.approx(found.risk.min("action").sum().item())


def test_it_is_the_same_saved_pickled_or_on_partitions(name, tmp_path):
    fit, loss = made(name), policy(made(name))
    expected = fit.decide(NEW, **loss)
    fit.save(tmp_path / "fit.nc")
    loaded = bd.load(tmp_path / "fit.nc", model=OWN.get(name))
    assert type(loaded) is type(fit)
    xr.testing.assert_identical(loaded.decide(NEW, **loss), expected)
    if name not in OWN:
        xr.testing.assert_identical(pickle.loads(pickle.dumps(fit)).decide(NEW, **loss), expected)
    chunked = NEW.rename_axis("obs").to_xarray().chunk(obs=4)
    xr.testing.assert_allclose(fit.decide(chunked, **loss).compute(), expected, rtol=1e-12)
    xr.testing.assert_allclose(fit.predict(chunked).compute(), fit.predict(NEW), rtol=1e-12)


def test_evaluation_and_arviz_see_the_same_model(name):
    fit, loss = made(name), policy(made(name))
    (logs,) = fit.with_groups("log_likelihood").log_likelihood.data_vars.values()
    if name == "coin":
        with pytest.raises(ValueError, match="counts"):
            bd.loo_risk(fit)
        return
    training = -(logsumexp(logs.values, axis=(0, 1)) - np.log(fit.draws)).mean()
    assert bd.loo_risk(fit).training_log_loss.item() == pytest.approx(training)
    if fit.kind == "none":
        return
    decided, truth = (
        fit.decide(NEW, **loss).decision,
        NEW[fit.target].rename_axis("obs").to_xarray(),
    )
    paid = (
        loss["loss"].sel(action=decided, state=truth)
        if fit.states
        else loss["loss"](truth, decided)
    )
    assert bd.evaluate(fit, NEW, **loss).risk.item() == pytest.approx(paid.mean().item())


@pytest.mark.parametrize("name", [name for name in MAKERS if name != "coin"])
def test_it_remembers_its_training_cases_for_drift(name, tmp_path):
    made(name).save(tmp_path / "fit.nc")
    loaded = bd.load(tmp_path / "fit.nc", model=OWN.get(name))
    same, moved = bd.drift(loaded, made(name).data), bd.drift(loaded, PAST.assign(x=PAST.x + 2))
    assert same.psi.max() == same.score_psi.max() == 0
    assert moved.psi.sel(feature="x") > 1
    assert moved.score_psi.min() > 0.25
