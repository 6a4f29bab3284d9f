"""Bambi models against Bambi's own predictions and densities, with draws made by hand."""

from dataclasses import replace

import bambi as bmb
import cloudpickle
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import bayesdecide as bd
from bayesdecide.families.user.family import UserModel
from tests.families.user.helpers import CONVERGED, prior_draws

pytestmark = pytest.mark.filterwarnings(
    "ignore::FutureWarning", "ignore::DeprecationWarning", "ignore:The intercept is omitted"
)


def simulated(rows, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "x": rng.uniform(1, 3, rows),
            "z": rng.normal(size=rows),
            "kind": rng.choice(list("uvw"), rows),
            "shop": rng.choice(list("abcd"), rows),
            "floor": rng.integers(3, size=rows),
            "n": rng.integers(5, 9, rows),
            "y": rng.gamma(4, 0.5, rows),
            "count": rng.integers(5, size=rows),
            "answer": rng.choice(["yes", "no"], rows),
            "grade": pd.Categorical(rng.choice(list("lmh"), rows), list("lmh"), ordered=True),
            "status": rng.choice(["none", "right", "left"], rows),
        }
    )


TABLE, NEW = simulated(60, 0), simulated(12, 1)


def wrapped(model, draws=6):
    model.build()
    idata = prior_draws(model.backend.model, draws)
    idata = model.backend._clean_results(idata, True, False)
    return replace(UserModel.from_bambi(model, idata, None), diagnostics=CONVERGED), idata


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ 1", "gaussian"),
        ("y ~ scale(x) * kind + bs(z, df=4) + (z|shop)", "t"),
        ("y ~ 0 + np.log(x) + C(floor) + (kind|shop) + (1|floor:kind)", "gaussian"),
        (bmb.Formula("y ~ poly(x, 2)", "sigma ~ z + (1|floor)"), "gaussian"),
        ("count ~ z + offset(np.log(n))", "negativebinomial"),
        ("count ~ z", "zero_inflated_poisson"),
        ("p(count, n) ~ z + (1|shop)", "binomial"),
        ("p(count, 10) ~ z", "binomial"),
        ("answer ~ z", "bernoulli"),
        ("answer['yes'] ~ z + (1|shop)", "bernoulli"),
        ("kind ~ z + (1|shop)", "categorical"),
        ("grade ~ z", "cumulative"),
        ("grade ~ z", "sratio"),
    ],
    ids=str,
)
def test_new_rows_get_bambis_density(formula, family):
    priors = (
        {"threshold": bmb.Prior("Normal", mu=[-3, 3], sigma=0.3)}
        if "grade" in str(formula)
        else None
    )
    model = bmb.Model(formula, TABLE, family=family, priors=priors)
    fit, idata = wrapped(model)
    needed = NEW[[column.name for column in fit.family.inputs()]]
    if fit.states:
        p = model.predict(idata, data=NEW, inplace=False).posterior["p"]
        found = fit.predict(needed)
        if family == "bernoulli":
            found = found.sel(state=model.response_term.success)
        else:
            found = found.sel(state=p[p.dims[-1]].values)
        assert_allclose(found, p, rtol=1e-6, atol=1e-12)
        return
    theirs = model.compute_log_likelihood(idata, NEW, inplace=False)["log_likelihood"]
    (expected,) = theirs.data_vars.values()
    found = fit.scores(needed).log_density(slice(0, 12), NEW[fit.target].to_numpy(float))
    assert_allclose(found, expected.values[0].T, rtol=1e-6, atol=1e-6)


def test_success_is_bambis_first_label_unless_it_is_named():
    for formula, success in [("answer ~ z", "no"), ("answer['yes'] ~ z", "yes")]:
        fit, idata = wrapped(bmb.Model(formula, TABLE, family="bernoulli"))
        draws = idata.posterior
        logit = draws["Intercept"] + draws["z"] * xr.DataArray(NEW["z"].to_numpy(), dims="obs")
        assert_allclose(fit.predict(NEW).sel(state=success), 1 / (1 + np.exp(-logit)))


def test_new_groups_are_drawn_with_each_draws_spread():
    fit, idata = wrapped(bmb.Model("y ~ 1 + (1|shop)", TABLE), draws=2000)
    with pytest.warns(bd.UnfamiliarWarning, match="'new', 'other'.*'shop'"):
        means = fit.predict(pd.DataFrame({"shop": ["new", "a", "other", "new"]}), noise=False)
    draws = idata.posterior
    z = ((means - draws["Intercept"]) / draws["1|shop_sigma"]).values[0]
    assert_allclose(z[:, 1], (draws["1|shop"] / draws["1|shop_sigma"]).values[0, :, 0])
    assert_allclose(z[:, 0], z[:, 3])
    assert_allclose(np.cov(z[:, [0, 2]].T), np.eye(2), atol=0.1)


def test_a_censored_response_predicts_the_time_and_scores_the_tails():
    fit, idata = wrapped(bmb.Model("censored(y, status) ~ z", TABLE))
    assert [column.name for column in fit.family.inputs()] == ["z"]
    draws = {name: values.values[0] for name, values in idata.posterior.items()}
    normal = stats.norm(draws["Intercept"] + draws["z"] * NEW[["z"]].to_numpy(), draws["sigma"])
    assert_allclose(fit.predict(NEW, noise=False)[0].T, normal.mean())
    y, side = NEW[["y"]].to_numpy(), NEW[["status"]].to_numpy()
    expected = np.select(
        [side == "left", side == "right"], [normal.logcdf(y), normal.logsf(y)], normal.logpdf(y)
    )
    assert_allclose(fit.scores(NEW).log_density(slice(0, 12), y[:, 0]), expected, rtol=1e-6)
    with pytest.raises(ValueError, match="which outcomes are censored"):
        bd.evaluate(fit, NEW.drop(columns="status"), bd.losses.log)
    with pytest.raises(ValueError, match=r"status of censoring is.*'Right'"):
        bd.evaluate(fit, NEW.assign(status="Right"), bd.losses.log)


def test_a_saved_censored_fit_keeps_its_status_and_no_other_column(tmp_path):
    model = bmb.Model("censored(y, status) ~ z", TABLE.rename(index="person{}".format))
    fit, _ = wrapped(model)
    fit.save(path := tmp_path / "fit.nc")
    assert b"person1" not in path.read_bytes()
    loaded = bd.load(path, model=model)
    assert set(loaded.data) == {"y", "z", "status"}
    for table, y in ((NEW, NEW["y"].to_numpy()), (None, TABLE["y"].to_numpy())):
        ours, theirs = (x.scores(table).log_density(slice(0, len(y)), y) for x in (loaded, fit))
        assert_allclose(ours, theirs)


def test_a_censored_outcome_is_not_charged_at_face_value():
    fit, _ = wrapped(bmb.Model("censored(y, status) ~ z", TABLE), 200)
    with pytest.raises(ValueError, match="Some outcomes are censored"):
        bd.evaluate(fit, NEW, "absolute")
    with pytest.raises(ValueError, match="Some outcomes are censored"):
        bd.loo_risk(fit, "absolute")
    assert "mse" not in bd.evaluate(fit, NEW, bd.losses.log)
    assert "mse" in bd.evaluate(fit, NEW.assign(status="none"), "absolute")


def test_terms_that_need_all_their_levels_predict_one_row():
    names = {"order": [2, 0, 1]}
    model = bmb.Model("y ~ C(floor, levels=order) + binary(n, 6)", TABLE, extra_namespace=names)
    fit, idata = wrapped(model)
    expected = model.predict(idata, data=TABLE, inplace=False).posterior["mu"]
    for row in range(3):
        assert_allclose(fit.predict(TABLE[row : row + 1], noise=False)[..., 0], expected[..., row])


def test_a_far_number_is_unfamiliar_beside_a_new_group():
    fit, _ = wrapped(bmb.Model("y ~ scale(x) + (1|shop)", TABLE))
    with pytest.warns(bd.UnfamiliarWarning, match=r"'new'.*'x'.*far outside"):
        predictive = fit.scores(pd.DataFrame({"x": [3.1, 80, 2], "shop": ["a", "a", "new"]}))
    assert predictive.unfamiliar.cases.tolist() == [False, True, True]


def test_a_narrow_integer_does_not_overflow_in_the_formula():
    fit, idata = wrapped(bmb.Model("y ~ 0 + I(n ** 2)", TABLE))
    found = fit.predict(pd.DataFrame({"n": np.int8([12])}), noise=False)
    assert_allclose(found[..., 0], 144 * idata.posterior["I(n ** 2)"])


@pytest.mark.filterwarnings("ignore::bayesdecide.UnfamiliarWarning")
def test_a_limit_of_truncation_comes_from_its_column():
    fit, idata = wrapped(bmb.Model("truncated(y, -50, n + 9) ~ z", TABLE))
    draws = {name: values.values[0] for name, values in idata.posterior.items()}
    mean, sd = draws["Intercept"] + draws["z"] * NEW[["z"]].to_numpy(), draws["sigma"]
    found = fit.scores(NEW.assign(n=-6)).log_density(slice(0, 12), np.full(12, 2.0))
    assert_allclose(
        found,
        stats.truncnorm.logpdf(2, *(np.array([-50, 3])[:, None, None] - mean) / sd, mean, sd),
        rtol=1e-6,
        atol=1e-6,
    )


def test_a_logged_response_and_dropped_rows():
    table = TABLE.assign(z=TABLE["z"].mask(TABLE.index < 5))
    fit, idata = wrapped(bmb.Model("np.log(y) ~ z", table, dropna=True))
    assert list(fit.data["obs"].values) == list(range(5, 60))
    draws = {name: values.values[0] for name, values in idata.posterior.items()}
    median = np.exp(draws["Intercept"] + draws["z"] * NEW[["z"]].to_numpy())
    expected = stats.lognorm.logpdf(NEW[["y"]].to_numpy(), draws["sigma"], scale=median)
    assert_allclose(fit.scores(NEW).log_density(slice(0, 12), NEW["y"].to_numpy()), expected, 1e-6)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ I(x - np.mean(x))", "depend on the other rows"),
        ("y ~ I(x > np.median(x))", "depend on the other rows"),
        ("weighted(y, x) ~ z", "no distribution of its own"),
        ("y ~ I(y > 1)", "that very column"),
    ],
)
def test_formulas_that_cannot_predict_are_refused(formula, message):
    with pytest.raises(ValueError, match=message):
        bd.Fit.from_bambi(bmb.Model(formula, TABLE))


def test_bad_rows_are_named():
    fit, _ = wrapped(bmb.Model("y ~ np.log(x) + kind", TABLE))
    with pytest.raises(ValueError, match=r"'new'.*group-specific"):
        fit.predict(NEW.assign(kind="new"))
    with pytest.raises(ValueError, match=r"not defined at obs \[0\]"):
        fit.predict(NEW[:1].assign(x=-1))


def test_it_is_sampled_saved_and_pickled(tmp_path):
    table = TABLE.assign(y=TABLE["y"] + 2 * TABLE["x"])
    model = bmb.Model("y ~ x", table)
    fit = bd.Fit.from_bambi(model, seed=1)
    slope, intercept = np.polyfit(table["x"], table["y"], 1)
    assert_allclose(
        fit.posterior[["x", "Intercept"]].mean().to_array(), [slope, intercept], atol=0.05
    )
    theirs = model.predict(fit.idata, data=NEW, inplace=False).posterior["mu"]
    assert_allclose(fit.predict(NEW, noise=False), theirs)
    assert {"log_likelihood", "log_prior"} <= set(fit.with_groups().children)
    fit.save(tmp_path / "fit.nc")
    loaded = bd.load(tmp_path / "fit.nc", model=bmb.Model("y ~ x", table))
    xr.testing.assert_identical(loaded.predict(NEW), fit.predict(NEW))
    assert_allclose(
        cloudpickle.loads(cloudpickle.dumps(fit.portable())).predict(NEW), fit.predict(NEW)
    )
    again = bd.Fit.from_bambi(model, fit.idata)
    assert_allclose(again.predict(NEW, noise=False), theirs)
    with pytest.raises(ValueError, match="not of this model"):
        bd.Fit.from_bambi(bmb.Model("y ~ x", table.assign(x=table["z"])), fit.idata)
