"""What is read from a model's function, its data and its draws is right, or else refused."""

import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesdecide as bd
from bayesdecide.families.user import operations
from tests.families.user.helpers import fitted, wrapped

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "x": np.linspace(0.5, 3, 40),
        "k": rng.integers(1, 9, 40),
        "dose": rng.choice([0, 1], 40),
        "flag": rng.random(40) < 0.5,
        "y": rng.gamma(4, 1, 40),
    }
)


def line(name="x", feed=lambda x, data: x, use=lambda x: x, observe=lambda y: y):
    def build(data):
        with pm.Model() as model:
            mean = pm.Normal("b") * use(pm.Data(name, feed(data[name].values, data)))
            pm.Normal("y", mean, 1, observed=observe(data["y"].values))
        return model

    return fitted(TABLE, "y", build)


def fed(fit, **columns):
    """Return what the slope was multiplied by."""
    return (fit.predict(pd.DataFrame(columns), noise=False) / fit.posterior["b"]).values[0, 0]


@pytest.mark.parametrize(
    ("name", "feed", "good", "bad"),
    [
        ("x", lambda x, _: np.abs(x), [0.1, 50], -2),
        ("x", lambda x, _: np.minimum(x, 10), [-5, 6], 11),
        ("x", lambda x, _: np.maximum(x, 0.4), [0.46, 90], 0.1),
        ("k", lambda k, _: k.astype(int), [-4, 300], 2.5),
        ("dose", lambda k, _: (k > 0) * 1.0, [0, 1], 0.5),
        ("dose", lambda k, _: k**2, [0, 1], 2),
    ],
)
@pytest.mark.filterwarnings("ignore::bayesdecide.UnfamiliarWarning")
def test_a_change_that_training_hides_is_refused_where_it_shows(name, feed, good, bad):
    fit = line(name, feed)
    assert_allclose(fed(fit, **{name: good}), good)
    with pytest.raises(ValueError, match="transform it inside the model"):
        fed(fit, **{name: [bad]})


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        (lambda x, _: stats.rankdata(x), "other rows"),
        (lambda x, _: np.sort(x), "other rows"),
        (lambda x, _: x[::-1], "other rows"),
        (lambda x, data: x + (data["y"].values != TABLE["y"].to_numpy()[data["obs"]]), "target"),
    ],
)
def test_an_input_that_only_looks_like_its_column_is_refused(feed, message):
    with pytest.raises(ValueError, match=message):
        line("x", feed)


@pytest.mark.parametrize("name", ["k", "dose", "flag"])
def test_whole_and_boolean_columns_take_fractions(name):
    assert_allclose(fed(line(name, use=lambda x: x * x * 2), **{name: [0.5, 1.0]}), [0.5, 2])


@pytest.mark.parametrize("name", ["dose", "flag"])
def test_an_action_may_set_a_column_of_two_values_to_a_fraction(name):
    fit = line(name)
    result = fit.decide(TABLE[:1], lambda y, _: y, do={"half": {name: 0.5}, "none": {name: 0}})
    assert_allclose(result["risk"][0], [fit.posterior["b"].mean() / 2, 0], atol=1e-4)


def test_a_rescaling_of_two_values_is_verified_between_them():
    mean = TABLE["dose"].mean()
    assert_allclose(fed(line("dose", lambda x, _: x - x.mean()), dose=[0.25]), 0.25 - mean)
    with pytest.raises(ValueError, match="rejects such values"):
        fed(line("flag", use=lambda flag: ~flag), flag=[0.5])
    with pytest.raises(ValueError, match="True or False"):
        fed(wrapped(line("flag", use=lambda flag: ~flag).model), flag=[0.5])


@pytest.mark.filterwarnings("ignore::bayesdecide.UnfamiliarWarning")
def test_single_precision_and_checks_of_the_table_limit_nothing():
    def feed(x, data):
        assert np.isin(data["dose"], [0, 1]).all()
        return ((x - x.mean()) / x.std()).astype("float32")

    x = np.array([-70, 900])
    assert_allclose(fed(line("x", feed), x=x), (x - 1.75) / TABLE["x"].std(ddof=0), rtol=1e-5)


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x > x.mean(),
        lambda x: x + (x.max() > 100),
        lambda x: pt.cumsum(x),
        lambda x: x[::-1],
        lambda x: (x[:, None] > x).sum(axis=1),
        lambda x: pt.special.softmax(x, axis=0),
        lambda x: x + pm.Normal("own", shape=40),
        lambda x: x / x.shape[0],
        lambda x: pt.sort(x),
        lambda x: (x + (x.min() < 0)).reshape((-1, 1))[:, 0],
    ],
)
def test_rows_that_are_combined_are_refused(use):
    with pytest.raises(ValueError, match="depends on the other rows"):
        line(use=use).predict()


def test_an_array_of_one_value_is_a_constant():
    assert_allclose(fed(line(use=lambda x: pt.zeros(40) + np.full(40, 2.0) * x), x=[3]), 6)


def test_a_model_with_no_inputs():
    with pm.Model() as model:
        pm.Poisson("sold", pm.Gamma("mu", 9, 1), observed=[3, 9, 5])
    fit = wrapped(model)
    assert fit.family.inputs() == []
    assert (fit.kind, fit.target) == ("quantity", "sold")
    predictive = fit.scores(pd.DataFrame(index=[7, 8]))
    expected = stats.poisson.logpmf([[4], [0]], fit.posterior["mu"].values)
    assert_allclose(predictive.log_density(slice(0, 2), np.array([4, 0])), expected)
    assert np.isneginf(predictive.log_density(slice(0, 2), np.array([0.5, -1]))).all()
    with pytest.raises(ValueError, match="is a quantity"):
        wrapped(model, states=["a", "b"])


Y = TABLE["y"].to_numpy()


@pytest.mark.parametrize(
    ("observe", "expected"),
    [
        (lambda y: (y - y.mean()) / y.std(), lambda m: stats.norm(Y.mean() + m * Y.std(), Y.std())),
        (lambda y: 5 - y / 2, lambda m: stats.norm(10 - 2 * m, 2)),
        (np.log, lambda m: stats.lognorm(1, scale=np.exp(m))),
        (np.log10, lambda m: stats.lognorm(np.log(10), scale=10**m)),
        (np.log1p, lambda m: stats.lognorm(1, -1, np.exp(m))),
        (lambda y: np.log(y + 0.1), lambda m: stats.lognorm(1, -0.1, np.exp(m))),
        (lambda y: 1 - np.log(y + 2.5) / 2, lambda m: stats.lognorm(2, -2.5, np.exp(2 - 2 * m))),
    ],
)
def test_predictions_are_in_the_targets_units(observe, expected):
    fit = line(observe=observe)
    predictive, y = fit.scores(pd.DataFrame({"x": [0.5] * 3})), np.array([-3, 0.5, 7])
    theirs = expected(0.5 * fit.posterior["b"].values)
    assert_allclose(predictive.log_density(slice(0, 3), y), theirs.logpdf(y[:, None]))
    first = [x[0, :1] for x in predictive.parameters(slice(0, 1))]
    drawn = predictive.distribution.draw(np.random.default_rng(0), 2000, *first)
    assert stats.kstest(drawn, expected(0.5 * fit.posterior["b"].values[0, 0]).cdf).pvalue > 1e-3


def test_a_censored_mass_is_the_same_in_any_units():
    table = TABLE.assign(y=np.minimum(Y, 5))

    def build(data):
        with pm.Model() as model:
            base = pm.Normal.dist(pm.Normal("b"), 1)
            pm.Censored("y", base, None, np.log(5), observed=np.log(data["y"].values))
        return model

    fit = fitted(table, "y", build)
    found = fit.scores(table[:1]).log_density(slice(0, 1), np.array([5.0]))
    assert_allclose(found, stats.norm.logsf(np.log(5), fit.posterior["b"].values))


@pytest.mark.parametrize(
    "observe", [np.sqrt, np.sort, np.round, lambda y: y * TABLE["k"].to_numpy()]
)
def test_other_observed_values_are_refused(observe):
    with pytest.raises(ValueError, match="make that the target"):
        line(observe=observe)


def test_the_outcome_is_the_variable_that_observes_the_target():
    def build(data):
        with pm.Model() as model:
            b = pm.Normal("b")
            pm.Poisson("first", pt.exp(b), observed=data["k"].values)
            pm.Normal("second", b * pm.Data("x", data["x"].values), observed=data["y"].values)
        return model

    assert_allclose(fed(fitted(TABLE, "y", build), x=[4]), 4)
    assert fitted(TABLE, "k", build).family.observed_name == "first"


@pytest.mark.parametrize(
    "limit",
    [
        lambda y: np.where(y > 4, y, np.inf),
        lambda y: pm.Data("limit", np.where(y > 4, y, np.inf)),
        lambda y: pm.Data("limit", np.where(y > 4, y, 1e6)),
        lambda y: pt.where(pm.Data("lost", y > 4), pm.Data("time", y), np.inf),
    ],
)
def test_a_limit_that_is_made_of_the_outcome_is_refused(limit):
    with pm.Model() as model:
        pm.Censored("y", pm.Exponential.dist(pm.HalfNormal("b")), None, limit(Y), observed=Y)
    with pytest.raises(ValueError, match="censoring limit must be known before"):
        wrapped(model)


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        (lambda b: pm.MvNormal("y", b, np.eye(40), observed=Y), "one joint distribution"),
        (lambda b: pm.Normal("y", b, observed=np.c_[Y, Y]), "one value for each row"),
        (lambda b: pm.Normal("y", b + pm.Normal.dist(), observed=Y), "not in the model"),
        (
            lambda b: pm.CustomDist("y", 1.0, logp=lambda y, s: -abs(y - b) / s, observed=Y),
            "not among its parameters",
        ),
        (
            lambda b: pm.CustomDist("y", b, logp=lambda y, b: -abs(y - b - y.mean()), observed=Y),
            "for one row alone",
        ),
        (lambda b: pm.CustomDist("y", b, logp=lambda y, b: -abs(y - b), observed=Y), "random="),
    ],
)
def test_an_outcome_that_cannot_be_predicted_is_refused(outcome, message):
    with pm.Model() as model:
        outcome(pm.Normal("b"))
    with pytest.raises(ValueError, match=message):
        wrapped(model).predict()


def test_an_operation_without_a_rule_is_run_by_pytensor(monkeypatch):
    monkeypatch.delitem(operations._RULES, "Join")
    fit = line(use=lambda x: pt.stack([x, x * pm.Normal("c")]).max(axis=0))
    expected = np.maximum(2, 2 * fit.posterior["c"]) * fit.posterior["b"]
    assert_allclose(fit.predict(pd.DataFrame({"x": [2]}), noise=False)[..., 0], expected)


def test_one_column_feeds_several_inputs():
    def build(data):
        with pm.Model(coords={"feature": ["k", "x"]}) as model:
            both = pm.Data("X", np.c_[data["k"], data["x"]] / 10, dims=("obs", "feature"))
            total = both.sum(axis=1) + (pm.Data("k", data["k"].values) > 4)
            pm.Normal("y", pm.Normal("b") * total, observed=data["y"].values)
        return model

    fit = fitted(TABLE, "y", build)
    assert_allclose(fed(fit, x=[1, 1], k=[5, 2]), [1.6, 0.3])
    assert [column.name for column in fit.family.inputs()] == ["k", "x"]


def regression(x=TABLE["x"].to_numpy(), prior=1, groups=2):  # noqa: B008
    with pm.Model() as model:
        slope = pm.Normal("b", 0, prior, shape=groups).sum()
        pm.Deterministic("twice", 2 * prior * slope)
        pm.Normal("y", slope * pm.Data("x", x), pm.HalfNormal("s", 3), observed=pm.Data("seen", Y))
    return model


def test_draws_must_belong_to_the_model_and_its_data():
    idata = bd.sample(regression(), seed=1)
    assert bd.Fit.from_pymc(regression(), idata).data.sizes["obs"] == 40
    bare = idata.copy()
    del bare["constant_data"], bare["observed_data"]
    changed = regression()
    pm.set_data({"seen": Y[::-1]}, model=changed)
    for model, draws, reason in [
        (regression(x=Y), idata, "'x' held other values"),
        (changed, idata, "held other values"),
        (regression(groups=3), idata, "has the shape"),
        (regression(prior=2), idata, r"other values of \['twice'\]"),
        (regression(x=Y), bare, "log density"),
    ]:
        with pytest.raises(ValueError, match=f"not of this model.*{reason}"):
            bd.Fit.from_pymc(model, draws)


def test_a_fit_does_not_follow_later_changes_of_the_models_data():
    with pm.Model() as model:
        mean = pm.Normal("b") * pm.Data("x", Y) * pm.Data("factor", 2.0)
        pm.Normal("y", mean, observed=Y + 1)
    fit = wrapped(model)
    pm.set_data({"factor": 5.0, "x": [1.0]}, model=model)
    assert_allclose(fed(fit, x=[3]), 6)


def test_states_default_to_the_targets_labels_or_the_codes():
    with pm.Model("credit") as model:
        p = pm.Dirichlet("p", [1, 1, 1])
        pm.Categorical("obs", p, observed=[0, 1, 1])
    assert wrapped(model).states == [0, 1, 2]
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Beta("p", 1, 1), observed=[0, 1, 1])
    assert wrapped(model, data=pd.DataFrame({"a": list("zbb")}), target="a").states == ["z", "b"]


def standalone(name):
    return runpy.run_path(str(Path(__file__).parents[3] / "models" / f"{name}.py"))["build"]


def test_demand_is_saved_pickled_and_read_from_threads(tmp_path):
    price = rng.uniform(20, 60, 300)
    sales = pd.DataFrame(
        {"price": price, "sold": rng.poisson(80 * (price / 40) ** -2 * rng.gamma(20, 1 / 20, 300))}
    )
    fit = bd.fit(sales, "sold", model=standalone("demand"), seed=1)
    assert fit.posterior["elasticity"].mean() == pytest.approx(-2, abs=0.15)
    expected = fit.predict(sales[:20])
    fit.save(tmp_path / "fit.nc")
    xr.testing.assert_identical(
        bd.load(tmp_path / "fit.nc", model=standalone("demand")).predict(sales[:20]), expected
    )
    xr.testing.assert_identical(
        cloudpickle.loads(cloudpickle.dumps(fit.portable())).predict(sales[:20]), expected
    )
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(lambda at: fit.predict(sales[at : at + 1]), range(20)))
    assert_allclose(xr.concat(parts, "obs"), expected)
    groups = fit.with_groups()
    draws = {name: x.values[..., None] for name, x in fit.posterior.items()}
    mean = np.exp(draws["level"] + draws["elasticity"] * np.log(price / np.median(price)))
    logs = stats.nbinom.logpmf(
        sales["sold"].to_numpy(),
        draws["dispersion"],
        draws["dispersion"] / (draws["dispersion"] + mean),
    )
    assert_allclose(groups["log_likelihood"]["sold"], logs)
    assert groups["posterior_predictive"]["sold"].mean() == pytest.approx(mean.mean(), rel=0.01)


def test_uplift_finds_who_responds():
    table = pd.DataFrame(
        {
            "mailed": rng.integers(2, size=3000),
            "recency": rng.uniform(0, 24, 3000),
            "spend": rng.gamma(2, 50, 3000),
        }
    )
    table["bought"] = rng.logistic(size=3000) < table["mailed"] * (2 - table["recency"] / 8) - 1
    fit = bd.fit(table, "bought", model=standalone("uplift"), seed=1)
    new = pd.DataFrame({"mailed": [0, 1, 1], "recency": [0, 0, 24], "spend": 80})
    found = fit.predict(new).sel(state=True).mean(("chain", "draw"))
    assert_allclose(found, special.expit([-1, 1, -2]), atol=0.06)


def test_a_new_loan_is_censored_at_its_term():
    loans = pd.DataFrame(
        {
            "score": rng.normal(650, 50, 800),
            "debt_ratio": rng.random(800),
            "follow_up": rng.integers(6, 48, 800),
        }
    )
    time = 60 * np.exp((loans["score"] - 650) / 100) * rng.weibull(1.5, 800)
    fit = bd.fit(
        loans.assign(months=np.minimum(time, loans["follow_up"])),
        "months",
        model=standalone("default_time"),
        seed=1,
    )
    months = fit.predict(pd.DataFrame({"score": [650], "debt_ratio": 0.5, "follow_up": 60}))
    assert months.max() == 60
    assert (months == 60).mean() == pytest.approx(np.exp(-1), abs=0.07)


def test_a_time_of_day_is_refused_where_the_function_counts_whole_days():
    def build(data):
        days = pd.Series(data["when"].values - data["when"].values.min()).dt.days
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("b") * pm.Data("when", days), 1, observed=data["y"].values)
        return model

    fit = fitted(TABLE.assign(when=pd.date_range("2020-01-01", periods=40)), "y", build)
    assert_allclose(fed(fit, when=pd.to_datetime(["2020-02-11"])), 41)
    with pytest.raises(ValueError, match="changes them in another way"):
        fed(fit, when=pd.to_datetime(["2020-01-05 18:00"]))


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize(("name", "message"), [("y", "no outcome"), ("x", "ones filled in")])
def test_imputed_values_are_named_as_the_obstacle(name, message):
    table = TABLE.assign(**{name: TABLE[name].where(TABLE["flag"])})
    with pm.Model() as model:
        x = table["x"].values
        x = pm.Normal("x", observed=x) if name == "x" else pm.Data("x", x)
        pm.Normal("y", pm.Normal("b") * x, 1, observed=table["y"].values)
    with pytest.raises(ValueError, match=message):
        wrapped(model)


def test_a_switch_takes_no_fraction_of_an_integer():
    with pytest.raises(ValueError, match="whole number"):
        fed(line("dose", use=lambda dose: pm.math.switch(dose, 2, 3)), dose=[0.5])


@pytest.mark.parametrize("beyond", [lambda y: y + 1, lambda y: 2 * y])
def test_a_limit_just_beyond_each_outcome_is_refused(beyond):
    def build(data):
        with pm.Model() as model:
            base, limit = (
                pm.Exponential.dist(pm.HalfNormal("b")),
                pm.Data("end", data["end"].values),
            )
            pm.Censored("y", base, None, limit, observed=data["y"].values)
        return model

    with pytest.raises(ValueError, match="give the outcome away"):
        fitted(TABLE.assign(end=np.where(TABLE["flag"], beyond(Y), Y)), "y", build)


def test_a_grade_that_no_row_shows_is_still_a_state():
    def build(data):
        with pm.Model() as model:
            pm.Categorical("k", pm.Dirichlet("p", np.ones(5)), observed=data["k"].values)
        return model

    fit = fitted(TABLE.assign(k=3 * TABLE["dose"]), "k", build)
    assert fit.states == [0, 1, 2, 3, 4]
    assert_allclose(fit.predict(TABLE[:1])[:, :, 0], fit.posterior["p"])


@pytest.mark.parametrize("dated", [False, True])
def test_a_far_value_is_used_and_marked_unfamiliar(dated):
    def column(days):
        return pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D") if dated else days

    def build(data):
        x = data["x"].values
        with pm.Model() as model:
            scaled = pm.Data("x", (x - x.min()) / (x.max() - x.min()))
            pm.Normal("y", pm.Normal("b") * scaled, 1, observed=data["y"].values)
        return model

    fit, days = fitted(TABLE.assign(x=column(np.arange(40))), "y", build), np.array([5, 41, 900])
    with pytest.warns(bd.UnfamiliarWarning, match="far outside"):
        result = fit.decide(pd.DataFrame({"x": column(days)}), lambda y, a: a * y, actions=[0, 1])
    assert result.unfamiliar.values.tolist() == [False, False, True]
    assert_allclose(
        result.risk.sel(action=1), days / 39 * fit.posterior["b"].mean().item(), atol=0.01
    )
