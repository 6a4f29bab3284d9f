import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats
from sklearn.linear_model import Ridge

import bayesdecide as bd

SAMPLES = ("chain", "draw")


def simulate(count, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.uniform(0, 4, count), "kind": rng.choice(["a", "b"], count)})
    return table.assign(y=(table.x - 1) ** 2 + 2 * (table.kind == "b") + rng.normal(0, 0.5, count))


def regress(table, **options):
    return bd.fit(table, "y", model="regression", seed=1, **options)


@pytest.fixture(scope="module")
def fit():
    return regress(simulate(40), degree=2)


def test_exact_draws_agree_with_nuts_on_the_same_model(fit):
    nuts = pm.sample(model=fit.model, chains=4, random_seed=1, quiet=True)
    assert fit.diagnostics.sampler == "exact"
    for name in ("intercept", "coefficient", "variance"):
        ours, theirs = fit.idata.posterior[name], nuts.posterior[name]
        assert (abs(ours.mean(SAMPLES) - theirs.mean(SAMPLES)) < 0.12 * ours.std(SAMPLES)).all()
        assert ours.std(SAMPLES).values == pytest.approx(theirs.std(SAMPLES).values, rel=0.1)


def test_it_agrees_with_least_squares_and_its_intervals():
    table = simulate(60).drop(columns="kind")
    new = pd.DataFrame({"x": [0.5, 2, 4.5]})
    past, future = np.vander(table.x, 4), np.vander(new.x, 4)
    solution, (rss,), *_ = np.linalg.lstsq(past, table.y)
    leverage = np.diag(future @ np.linalg.inv(past.T @ past) @ future.T)
    fit = regress(table, degree=3, prior_scale=10, draws=10_000)
    means, draws = fit.predict(new, noise=False), fit.predict(new)
    assert means.mean(SAMPLES).values == pytest.approx(future @ solution, abs=0.02)
    assert means.var(SAMPLES).values == pytest.approx(rss / 56 * leverage, rel=0.03)
    assert draws.var(SAMPLES).values == pytest.approx(rss / 56 * (1 + leverage), rel=0.03)


def test_many_blocks_of_rows_give_the_least_squares_fit():
    table = simulate(40_000)
    design = np.column_stack([np.vander(table.x, 3), table.kind == "b"])
    solution, (rss,), *_ = np.linalg.lstsq(design, table.y)
    fit = regress(table, degree=2)
    means = fit.predict(table[:20], noise=False).mean(SAMPLES)
    assert means.values == pytest.approx(design[:20] @ solution, abs=5e-4)
    assert fit.idata.posterior["variance"].mean() == pytest.approx(rss / 40_000, rel=1e-3)


def wide(effects, rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows + 300, len(effects)))
    table = pd.DataFrame(x).add_prefix("x").assign(y=rng.normal(x @ effects))
    return table[:rows], table[rows:]


@pytest.mark.filterwarnings("ignore::bayesdecide.UnfamiliarWarning")
@pytest.mark.parametrize(("rows", "columns"), [(80, 75), (50, 150)])
def test_strong_effects_survive_many_useless_columns(rows, columns):
    past, new = wide(np.r_[8, -3, np.zeros(columns - 2)], rows)
    fit = regress(past, draws=250)
    slopes = fit.posterior["coefficient"].mean(SAMPLES)[:2] / past[["x0", "x1"]].std(ddof=0).values
    assert slopes.values == pytest.approx([8, -3], abs=0.4)
    assert ((fit.predict(new, noise=False).mean(SAMPLES) - new.y.values) ** 2).mean() < 1.4


def test_many_small_effects_get_the_ridge_that_knows_their_size():
    past, new = wide(np.random.default_rng(1).normal(0, 0.2, 60), 90)
    ridge = Ridge(alpha=1 / 0.2**2).fit(past.drop(columns="y"), past.y)
    best = ((ridge.predict(new.drop(columns="y")) - new.y) ** 2).mean()
    ours = regress(past, draws=250).predict(new, noise=False).mean(SAMPLES)
    assert ((ours - new.y.values) ** 2).mean() < 1.1 * best


def test_one_unusual_level_among_many_is_not_shrunk_away():
    rng, shop = np.random.default_rng(0), np.arange(400) % 50
    table = pd.DataFrame({"shop": [f"s{x}" for x in shop], "y": rng.normal(3 * (shop == 0))})
    means = regress(table).predict(table[:50], noise=False).mean(SAMPLES).values
    assert means[0] == pytest.approx(table.y[shop == 0].mean(), abs=0.25)
    assert means[1:].std() < 0.2


@pytest.mark.filterwarnings("ignore:Read as missing")
def test_one_wild_value_leaves_its_column_whole():
    past, new = wide([2.0, 1.0], 200)
    fit = regress(past.assign(x0=past.x0.mask(past.index == 0, 1e9)))
    assert bd.evaluate(fit, new).mse < 1.3


def test_units_do_not_matter(fit):
    table = simulate(40)
    moved = regress(table.assign(x=2e9 + 1e3 * table.x, y=1e-12 * (table.y - 7)), degree=2)
    np.testing.assert_allclose(moved.predict() * 1e12 + 7, fit.predict(), atol=1e-5)


def test_a_noiseless_curve_and_equal_columns_are_fitted():
    x = np.arange(20.0)
    fit = regress(pd.DataFrame({"x": x, "z": x, "on": x > 9, "same": 1, "y": x**3}), degree=3)
    np.testing.assert_allclose(fit.predict().mean(SAMPLES), x**3, atol=1e-3)


def test_noise_is_independent_across_cases_but_follows_each(fit):
    table = simulate(4, seed=3)
    whole = fit.predict(table)
    xr.testing.assert_equal(fit.predict(table[::-2]), whole.sel(obs=[3, 1]))
    twice = fit.predict(table.iloc[[0, 0]]).stack(sample=SAMPLES).values
    assert abs(stats.pearsonr(*twice).statistic) < 0.2


def test_gaps_are_learned_and_unfamiliar_values_widen_the_draws(fit):
    table = simulate(200)
    table.loc[:49, ["x", "y"]] = np.column_stack([np.full(50, np.nan), 20 + table.y[:50] % 1])
    assert regress(table).predict(table[:5]).mean() == pytest.approx(20.5, abs=0.3)
    new = pd.DataFrame({"x": [1, 1, np.nan], "kind": ["a", "c", "a"]})
    with pytest.warns(bd.UnfamiliarWarning, match="'c'.* in 'kind'"):
        spread = fit.predict(new).std(SAMPLES).values
    assert (spread[1:] > 3 * spread[0]).all()
    assert (spread < 2 * simulate(40).y.std()).all()


def test_it_survives_saving(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    again = bd.load(tmp_path / "fit.nc", data=fit.data)
    xr.testing.assert_identical(again.predict(), fit.predict())
    assert bd.loo_risk(again, folds=2).risk == bd.loo_risk(fit, folds=2).risk
    assert "sigma" in az.summary(again.idata).index


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: regress(t, degree=1.5), "whole number"),
        (lambda t: regress(t, degree=99), "limit"),
        (lambda t: regress(t, prior_scale=-1), "positive"),
        (lambda t: regress(t.assign(y=t.kind)), "should hold numbers"),
        (lambda t: regress(t.assign(y=1.0)), "every row"),
        (lambda t: regress(t.assign(y=t.y.shift())), "no value in the target"),
        (lambda t: regress(t).decide(t, bd.zero_one_table([0, 1])), "estimate or choose"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(simulate(10))
