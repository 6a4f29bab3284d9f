import runpy
from pathlib import Path

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.special import expit, logit, softmax

import bayesdecide as bd

credit = runpy.run_path(str(Path(__file__).parents[3] / "models" / "credit.py"))["build"]
rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "x": rng.integers(1, 50, 40),
        "shop": rng.choice(["z", "a", "m"], 40),
        "y": rng.choice(["yes", "no"], 40),
    },
    index=np.arange(40) + 100,
)


def simple(data, feed=lambda x: x, use=lambda x: x / 20):
    codes, shops = pd.factorize(data["shop"].values)
    with pm.Model(coords={"shops": shops}) as model:
        x = pm.Data("x", feed(data["x"].values))
        effect = pm.Normal("effect", 0, 2, dims="shops")
        logits = pm.Normal("slope") * use(x) + effect[pm.Data("shop", codes)]
        pm.Bernoulli("y", logit_p=logits, observed=data["y"].values == "no")
    return model


def by_hand(fit, rows, x):
    draws = fit.idata.posterior
    effect = draws["effect"].sel(shops=rows["shop"].to_numpy()).values
    return expit(draws["slope"].values[..., None] * np.asarray(x) + effect)


@pytest.fixture(scope="module")
def fit():
    return bd.fit(TABLE, "y", model=simple, seed=1)


@pytest.fixture(scope="module")
def loans():
    return bd.simulate_loans(500, seed=1)


@pytest.fixture(scope="module")
def credit_fit(loans):
    return bd.fit(loans, "status", model=credit, seed=1)


@pytest.mark.parametrize("rows", [slice(2), slice(1), slice(None, None, -1)])
def test_new_rows_get_their_own_probabilities(fit, rows):
    new = TABLE.iloc[rows].drop(columns="y").assign(x=lambda t: t["x"] + 0.5)
    before = fit.model["x"].get_value()
    found = fit.predict(new[["shop", "x"]])
    assert list(found["obs"].values) == list(new.index)
    assert_allclose(found.sel(state="no"), by_hand(fit, new, new["x"] / 20))
    assert_allclose(fit.model["x"].get_value(), before)
    assert fit.diagnostics.sampler == "split_hmc"


def test_standardising_outside_the_model_is_repeated_with_the_training_scale():
    fit = bd.fit(
        TABLE, "y", model=lambda d: simple(d, lambda x: (x - x.mean()) / x.std(), lambda x: x)
    )
    new = TABLE[:3]
    x = (new["x"] - TABLE["x"].mean()) / TABLE["x"].std(ddof=0)
    assert_allclose(fit.predict(new).sel(state="no"), by_hand(fit, new, x))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"feed": np.log}, "transform it inside the model"),
        ({"feed": np.sort}, "transform it inside the model"),
        ({"feed": np.float64, "use": lambda x: x - x.mean()}, "depends on the other rows"),
        ({"use": lambda x: x - x.mean()}, "mean over rows"),
        ({"use": lambda x: TABLE["x"].to_numpy() / 20}, "depends on the other rows"),
    ],
)
def test_models_that_would_score_new_rows_wrongly_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        bd.fit(TABLE, "y", model=lambda data: simple(data, **change), seed=1).predict(TABLE[::-1])


def test_a_gap_has_no_prior_in_a_users_model(fit):
    with pytest.raises(ValueError, match=r"'x' has missing values at obs \[101\]"):
        fit.predict(TABLE[:2].assign(x=[1, np.nan]))


def test_new_groups_come_from_a_fixed_prior(fit):
    new = pd.DataFrame({"x": 0, "shop": ["new", "a", "other", "new"]})
    with pytest.warns(bd.UnfamiliarWarning, match="'new', 'other'.*'shop'"):
        odds = logit(fit.predict(new).sel(state="no")).values.reshape(-1, 4)
    assert_allclose(
        odds[:, 1], fit.idata.posterior["effect"].sel(shops="a").values.ravel(), atol=1e-9
    )
    assert_allclose(odds[:, 0], odds[:, 3])
    assert_allclose([odds[:, 0].mean(), odds[:, 0].std()], [0, 2], atol=0.1)


def test_new_groups_share_the_learned_spread(credit_fit):
    new = pd.DataFrame({"income": 30_000, "savings": 0, "region": ["north", "moon"]})
    with pytest.warns(bd.UnfamiliarWarning, match="'moon'"):
        north, moon = logit(credit_fit.predict(new).sel(state="bad")).transpose("obs", ...)
    draws = credit_fit.idata.posterior
    z = (moon - north + draws["region_effect"].sel(regions="north")) / draws["region_spread"]
    assert_allclose([z.mean(), z.std()], [0, 1], atol=0.06)
    assert credit_fit.diagnostics.sampler == "split_hmc"


def test_a_label_used_as_a_number_cannot_be_new():
    def build(data):
        with pm.Model() as model:
            shop = pm.Data("shop", (data["shop"].values == "a") * 1.0)
            pm.Bernoulli("y", logit_p=pm.Normal("b") * shop, observed=data["y"].values == "yes")
        return model

    fit = bd.fit(TABLE, "y", model=build, seed=1)
    assert_allclose(fit.predict(pd.DataFrame({"shop": ["m"]})), 0.5)
    with pytest.raises(ValueError, match=r"'new'.*no prior"):
        fit.predict(pd.DataFrame({"shop": ["new"]}))


def test_saved_fit_needs_the_same_function(credit_fit, fit, loans, tmp_path):
    path, loss = tmp_path / "fit.nc", bd.zero_one_table(["good", "bad"], reject=0.3)
    credit_fit.save(path)
    xr.testing.assert_identical(
        bd.load(path, model=credit).decide(loans, loss), credit_fit.decide(loans, loss)
    )
    with pytest.raises(ValueError, match="model=build"):
        bd.load(path)
    fit.save(path)
    with pytest.raises(ValueError, match="other probabilities"):
        bd.load(path, model=lambda data: simple(data, use=lambda x: x / 10))


def test_from_pymc_finds_groups_by_their_coords(fit, tmp_path):
    wrapped = bd.Fit.from_pymc(fit.model, fit.idata, states=["yes", "no"])
    xr.testing.assert_allclose(wrapped.predict(TABLE[::-1]), fit.predict(TABLE[::-1]))
    reordered = fit.idata.isel(shops=[2, 0, 1])
    with_data = bd.Fit.from_pymc(fit.model, reordered, states=["yes", "no"], data=TABLE, target="y")
    xr.testing.assert_allclose(with_data.predict(), fit.predict())
    wrapped.save(tmp_path / "fit.nc")
    xr.testing.assert_allclose(
        bd.load(tmp_path / "fit.nc", model=fit.model).predict(), wrapped.predict()
    )


def test_from_pymc_refuses_what_it_cannot_trust(fit):
    posterior = fit.idata.posterior.to_dataset()

    def wrap(posterior, states=("yes", "no"), **options):
        idata = xr.DataTree.from_dict({"posterior": posterior})
        return bd.Fit.from_pymc(fit.model, idata, states=states, **options)

    with pytest.raises(ValueError, match=r"lacks the free variables \['slope'\]"):
        wrap(posterior.drop_vars("slope"))
    with pytest.raises(ValueError, match="codes the target"):
        wrap(posterior, ("no", "yes"), data=TABLE, target="y")
    with pytest.raises(ValueError, match="one label for each code"):
        wrap(posterior, ("a", "b", "c"))
    with pytest.raises(bd.ConvergenceError, match=r"R-hat is .* for slope") as caught:
        wrap(posterior.assign(slope=posterior["slope"] + posterior["chain"]))
    with pytest.raises(bd.ConvergenceError):
        caught.value.fit.decide(TABLE, bd.zero_one_table(["yes", "no"]))


def test_a_matrix_of_features_matches_by_its_coords_with_three_states():
    table = pd.DataFrame(rng.normal(size=(30, 2)), columns=["u", "v"]).assign(y=[7, 8, 9] * 10)

    def build(data):
        with pm.Model(coords={"feature": ["v", "u"]}) as model:
            x = pm.Data("X", np.c_[data["v"], data["u"]], dims=("obs", "feature"))
            beta = pm.Normal("beta", shape=(2, 3))
            pm.Categorical("y", logit_p=x @ beta, observed=9 - data["y"].values, dims="obs")
        return model

    fit = bd.fit(table, "y", model=build, seed=1)
    expected = softmax(
        table[["v", "u"]].to_numpy()[:5] @ fit.idata.posterior["beta"].values, axis=-1
    )
    assert_allclose(fit.predict(table[:5]).sel(state=[9, 8, 7]), expected)


def test_inputs_must_be_named_after_columns():
    def build(data):
        with pm.Model() as model:
            x = pm.Data("X", data["x"].values)
            pm.Bernoulli("y", logit_p=pm.Normal("b") * x, observed=data["y"].values == "no")
        return model

    with pytest.raises(ValueError, match=r"'X'.*Name each pm.Data after its column"):
        bd.fit(TABLE, "y", model=build)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_bambi_draws_feed_decide():
    model = bmb.Model("y['yes'] ~ x", TABLE, family="bernoulli")
    idata = model.fit(200, tune=200, chains=2, random_seed=1, quiet=True)
    predicted = model.predict(idata, data=TABLE[:3], inplace=False)
    p = predicted.posterior["p"]
    result = bd.decide({"yes": p}, {"call": {"yes": 0, "no": 3}, "skip": 1})
    assert result.risk.dims == ("obs", "action")
    assert_allclose(result.risk.sel(action="call"), 3 * (1 - p.mean(("chain", "draw"))))
