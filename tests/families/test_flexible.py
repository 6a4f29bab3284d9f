"""The flexible model as a user meets it, on simulated truths."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.special import expit, logit, softmax

import bayesdecide as bd
from bayesdecide.families.flexible.learning import learn_process
from bayesdecide.plots.interactions import plot_interaction

DRAWS = ("chain", "draw")


def log_odds(cases):
    return 1.5 * cases.a * cases.b + cases.c + 2 * (cases.shop == "north") * (cases.a > 0)


def simulate(count, seed, truth=log_odds):
    rng = np.random.default_rng(seed)
    cases = pd.DataFrame(rng.normal(size=(count, 4)), columns=["a", "b", "c", "noise"])
    cases["shop"] = rng.choice(["north", "south", "west"], count)
    cases["y"] = rng.random(count) < expit(truth(cases))
    cases.loc[rng.random(count) < 0.05, "noise"] = np.nan
    return cases


def three_states(count, seed):
    cases = simulate(count, seed)
    chances = softmax(np.c_[0 * cases.a, 2 * cases.a * cases.b, cases.c], axis=1)
    states = (np.random.default_rng(seed + 1).random((count, 1)) > chances.cumsum(axis=1)).sum(1)
    return cases.assign(y=np.array(["p", "q", "r"])[states]), chances


PAST, NEW = simulate(2000, 0), simulate(1000, 1)
LOSS = bd.zero_one_table([False, True])


@pytest.fixture(scope="module")
def fit():
    return bd.fit(PAST, "y", model="flexible", seed=1)


@pytest.fixture(scope="module")
def fit_of_three():
    return bd.fit(three_states(800, 2)[0], "y", model="flexible", seed=1)


@pytest.fixture(params=["fit", "fit_of_three"])
def either(request):
    return request.getfixturevalue(request.param)


def widths(fit, cases):
    odds = logit(fit.predict(cases).isel(state=1))
    return np.diff(odds.quantile([0.055, 0.945], DRAWS), axis=0)[0]


def test_it_finds_the_true_probabilities_and_covers_them(fit):
    draws, truth = fit.predict(NEW).sel(state=True), expit(log_odds(NEW)).values
    assert fit.diagnostics.sampler == "split_hmc"
    assert "interactions are on" in str(fit)
    assert abs(draws.mean(DRAWS) - truth).mean() < 0.06  # the best additive model is 0.13 off
    lower, upper = draws.quantile([0.055, 0.945], DRAWS).values
    assert 0.84 <= np.mean((lower <= truth) & (truth <= upper)) <= 0.97


def test_three_states(fit_of_three):
    new, truth = three_states(500, 4)
    assert abs(fit_of_three.predict(new).mean(DRAWS) - truth).mean() < 0.07


def test_loo_is_near_the_loss_on_new_cases(fit):
    def excess(log_loss, cases):  # over the truth's own loss, which takes out the sampling noise
        return log_loss.item() - np.logaddexp(0, log_odds(cases) * (1 - 2 * cases.y)).mean()

    loo, new = bd.loo_risk(fit), simulate(8000, 5)
    held_out = excess(bd.evaluate(fit, new).log_loss, new)
    assert excess(loo.log_loss, PAST) == pytest.approx(held_out, abs=loo.log_loss_se.item())


def test_a_kernel_learned_without_some_rows_knows_nothing_of_their_outcomes(fit):
    rows = np.arange(0, len(PAST), 3)
    flipped = fit.data.assign(y=fit.data.y ^ np.isin(PAST.index, rows))
    one, other = (
        fit.family.tuned_without(training, rows).process
        for training in (fit.training, replace(fit.training, table=flipped))
    )
    assert one.settings() == other.settings()


def test_loo_allows_for_a_kernel_that_has_seen_every_case():
    def rules(cases):
        x, rng = cases[["a", "b", "c", "noise"]].fillna(0).values, np.random.default_rng(0)
        passed = (x[:, rng.integers(4, size=(20, 3))] > rng.normal(0, 0.6, (20, 3))).all(axis=-1)
        return pd.Series(passed @ rng.normal(0, 2, 20) + cases.a * cases.b)

    def excess(log_loss, cases):
        return log_loss.item() - np.logaddexp(0, rules(cases) * (1 - 2 * cases.y)).mean()

    new, errors = simulate(8000, 1, rules), []
    for seed in (0, *range(2, 9)):
        past = simulate(1000, seed, rules)
        fit = bd.fit(past, "y", draws=500, seed=1)
        loo, held_out = bd.loo_risk(fit), excess(bd.evaluate(fit, new).log_loss, new)
        assert loo.method == "psis+refit"
        errors.append((excess(loo.log_loss, past) - held_out) / loo.log_loss_se.item())
    assert abs(np.mean(errors)) < 0.5  # in standard errors; one table alone is off by about 1


@pytest.mark.parametrize(
    "truth",
    [lambda x: 0 * x.a, lambda x: np.sin(2 * x.a) + x.b**2 - 2 * (x.c > 0.3)],
    ids=["noise", "additive"],
)
def test_without_interactions_it_is_the_additive_model(truth):
    past = simulate(1000, 3, truth)
    fit, additive = (bd.fit(past, "y", model=name, seed=1) for name in ("flexible", "additive"))
    assert "interactions are off" in str(fit)
    xr.testing.assert_identical(fit.predict(NEW[:5]), additive.predict(NEW[:5]))
    assert fit.points(True).score(NEW).equals(additive.points(True).score(NEW))
    assert fit.interactions().sizes["pair"] == 0
    with pytest.raises(ValueError, match="no interactions"):
        plot_interaction(fit)


def test_points_are_refused_with_interactions(fit):
    with pytest.raises(ValueError, match="model='additive'"):
        fit.points(True)


def test_a_reason_is_what_the_best_value_would_save_this_case(fit):
    cases = pd.DataFrame({"a": 1.0, "b": [1.0, -1.0, 0.0], "c": 0.5, "noise": 0.0, "shop": "north"})
    reasons = fit.reasons(cases, True, top=5)
    for name, grid in {
        "b": np.quantile(PAST.b, np.linspace(0.05, 0.95, 100)),
        "shop": ["north", "south", "west"],
    }.items():
        for at, case in cases.iterrows():
            changed = pd.DataFrame([dict(case) | {name: x} for x in [case[name], *grid]])
            odds = logit(fit.predict(changed).sel(state=True)).mean(DRAWS).values
            own = reasons.isel(obs=at)
            found = own.contribution.values[own.feature.values == name].sum()
            assert found == pytest.approx(odds[0] - odds[1:].min(), rel=0.1, abs=1e-3)
    assert fit.reasons(cases[:0], True).sizes["obs"] == 0


def test_excluded_columns_and_weights_reach_the_process(fit):
    def columns(**options):
        process = learn_process(fit.family, fit.training, **options)
        return process and set(process.owners.tolist())

    assert columns(excluded={0}) is None  # both interactions are with a
    # Half of the cases have the product the other way round, so only weights can show it.
    past = simulate(2000, 7, lambda x: 2 * x.a * x.b * np.resize([1, -1], len(x)))
    fit = bd.fit(past, "y", draws=250, seed=1)
    assert not fit.has_interactions
    assert columns(weights=np.resize([1.0, 0.02], 2000)) >= {0, 1}


def test_predictions_are_those_of_the_pymc_model(either):
    model, draw = either.model, either.posterior.isel(chain=1, draw=7)
    given = {variable: draw[variable.name].values for variable in model.free_RVs}
    outcome = either.training.outcome()
    theirs = pm.logp(model["outcome"], outcome).eval(given, mode="FAST_COMPILE")
    ours = either.predict().isel(chain=1, draw=7).values[np.arange(len(outcome)), outcome]
    assert_allclose(ours, np.exp(theirs), atol=1e-4)


def test_explain_adds_up_to_the_log_odds(either):
    cases = NEW[:40].copy()
    cases.loc[0, "shop"], cases.loc[1, "a"], cases.loc[2, "b"] = "east", np.nan, 30.0
    with pytest.warns(bd.UnfamiliarWarning):
        reasons, logs = either.explain(cases), either.cases(cases, log=True).load().mean(DRAWS)
    odds = logs - (logs.sum("state") - logs) / (logs.sizes["state"] - 1)
    total = reasons.baseline + reasons.contribution.sum("feature")
    assert_allclose(total.transpose(*odds.dims), odds, atol=1e-5)


def test_explain_shares_a_product_between_its_factors(fit):
    case = pd.DataFrame({"a": [-1.2], "b": -1.2, "c": 0.0, "noise": 1.0, "shop": "south"})
    reasons = fit.explain(case).contribution.sel(state=True).isel(obs=0).to_series()
    assert_allclose(reasons[["a", "b", "c", "noise"]], [1.08, 1.08, 0, 0], atol=0.5)
    assert abs(fit.explain(PAST[:600]).contribution.mean("obs")).max() < 0.1


def test_a_main_effect_depends_on_its_own_feature_alone(fit):
    cases = NEW[:6].assign(a=1.0, c=[-1.0, 1.0] * 3)
    effects = fit.main_effects(cases).contribution.sel(state=True)
    assert np.ptp(effects.sel(feature="a").values) < 1e-6
    assert_allclose(effects.sel(feature="a"), 1 / 3, atol=0.3)  # the step, in a third of the shops
    assert_allclose(effects.sel(feature="c"), cases.c, atol=0.3)


def test_pairs_are_ranked_by_their_true_strength(fit):
    pairs = fit.interactions().to_dataframe()
    assert pairs[["first", "second"]][:2].values.tolist() == [["a", "b"], ["a", "shop"]]
    # The standard deviations of the two products, once their factors are centred.
    assert_allclose(pairs.strength[:2], [1.5, 2 * 0.5 * (2 / 9) ** 0.5], rtol=0.4)


def test_the_plot_of_a_pair_shows_its_true_surface(fit):
    data = plot_interaction(fit, "b", "a", state=True, backend="none").data
    data = data.isel(point=abs(data["value"].values.astype(float)) < 1)
    slopes = np.polyfit(data["value"].values.astype(float), data.contribution, 1)[0]
    assert_allclose(slopes, 1.5 * data.line, atol=0.6)
    assert plot_interaction(fit, "a", "shop", backend="none").data.sizes["line"] == 3
    with pytest.raises(ValueError, match="give two, or neither"):
        plot_interaction(fit, "a")


def test_intervals_widen_away_from_the_data():
    past = simulate(1500, 6, lambda x: 2 * (x.a + x.b) * x.c).assign(
        a=lambda x: x.a + x.b, b=lambda x: x.a - x.noise.fillna(0) * 0.3
    )
    fit = bd.fit(past, "y", model="flexible", features=["a", "b", "c"], seed=1)
    near, apart = widths(fit, pd.DataFrame({"a": 2.0, "b": [2.0, -2.0], "c": 0.0}))
    with pytest.warns(bd.UnfamiliarWarning):
        (beyond,) = widths(fit, pd.DataFrame({"a": [2.0], "b": 2.0, "c": 40.0}))
    assert apart > 1.5 * near
    assert beyond > 3 * near


def test_an_unseen_value_interacts_as_the_known_ones_do_on_average(fit):
    cases = pd.concat([NEW[:30].assign(shop=x) for x in ("east", "north", "south", "west")])
    with pytest.warns(bd.UnfamiliarWarning):
        odds = logit(fit.predict(cases.reset_index()).sel(state=True)).mean(DRAWS).values
    with pytest.warns(bd.UnfamiliarWarning):
        assert np.isfinite(fit.reasons(cases[:5].assign(a=np.nan), True).contribution).all()
    unseen, *known = odds.reshape(4, -1)
    assert np.std(unseen - np.mean(known, axis=0)) < 0.1
    assert abs(np.mean(unseen - np.mean(known, axis=0))) < 0.3


def test_an_edge_that_no_single_feature_shows_is_followed():
    past = simulate(1500, 8, lambda x: 2 * np.sign(x.a * x.b))
    cases = pd.DataFrame({"a": [-0.1, 0.1], "b": 1.0, "c": 0.0, "noise": 0.0, "shop": "west"})
    found = bd.fit(past, "y", draws=250, seed=1).predict(cases).sel(state=True).mean(DRAWS)
    assert_allclose(found, expit([-2, 2]), atol=0.07)


def test_a_category_of_many_small_levels_can_interact():
    rng = np.random.default_rng(0)
    effects, level, x = rng.normal(size=150), rng.integers(150, size=3500), rng.normal(size=3500)
    past = pd.DataFrame({"level": pd.Categorical(level), "x": x})
    past["y"] = rng.logistic(size=3500) < effects[level] * (1 + x)
    assert bd.fit(past, "y", draws=250, seed=1).has_interactions


def test_a_case_does_not_depend_on_the_others(either):
    xr.testing.assert_identical(
        either.predict(NEW[:61]).isel(obs=[58, 3]), either.predict(NEW.iloc[[58, 3]])
    )
    assert either.predict(NEW[:0]).sizes["obs"] == either.explain(NEW[:0]).sizes["obs"] == 0


def test_a_saved_fit_gives_the_same_answers_and_holds_no_case(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = bd.load(tmp_path / "fit.nc")
    assert str(loaded) == str(fit)
    for ask in (
        lambda x: x.decide(NEW[:50], LOSS),
        lambda x: x.explain(NEW[:5]),
        lambda x: x.interactions(),
        lambda x: x.reasons(NEW[:5], True),
    ):
        xr.testing.assert_identical(ask(loaded), ask(fit))
    process = loaded.family.process
    data = [column.read(fit.data[column.name]).data for column in loaded.family.columns]
    cases, kept = process.positions(data), np.r_[process.points, process.background]
    assert min(abs(cases - point).max(axis=1).min() for point in kept) > 1e-5


def test_partitions_give_the_same_fit_and_decisions(fit):
    def chunked(frame):
        return frame.rename_axis("obs").to_xarray().chunk(obs=700)

    again = bd.fit(chunked(PAST), "y", model="flexible", seed=1)
    xr.testing.assert_equal(again.posterior, fit.posterior)
    xr.testing.assert_allclose(fit.decide(chunked(NEW), LOSS).compute(), fit.decide(NEW, LOSS))


def test_shapes_are_the_main_effects(fit):
    data = bd.plots.plot_shapes(fit, ["b", "a"], state=True, backend="none").data
    shape = data.sel(feature="b")
    inner = abs(shape["value"].values.astype(float)) < 1.5
    assert abs(shape.contribution.isel(point=inner)).max() < 0.5  # a * b has none


@pytest.mark.parametrize("declared", ["prior", "weights"])
def test_effects_are_measured_from_the_population(declared):
    def truth(x):
        return 2 * x.a * x.b + x.c + 1.5 * x.a - 2.5

    everyone = simulate(12_000, 9, truth)[["a", "b", "c", "y"]]
    chances = np.where(everyone.y, 0.25, 0.04)
    sample = everyone.assign(w=1 / chances)[np.random.default_rng(1).random(12_000) < chances]
    given = {"weights": "w"} if declared == "weights" else {"prior": {True: everyone.y.mean()}}
    fit = bd.fit(sample, "y", features=[*"abc"], draws=250, seed=1, **given)
    reasons = fit.explain(everyone[:1500]).sel(state=True)
    assert reasons.baseline.item() == pytest.approx(-2.5, abs=0.35)
    # The sample has some 400 of the common state, so each mean has a standard error of about 0.08.
    assert abs(reasons.contribution.mean("obs")).max() < 0.25
    own = fit.explain(sample).contribution.sel(state=True).values
    assert_allclose(np.average(own, axis=0, weights=sample.w), 0, atol=0.06)
    # Averaged over the population, where a has a mean of 0, b has no effect.
    effect = fit.main_effects(everyone[:300]).contribution.sel(state=True, feature="b")
    assert abs(np.polyfit(everyone.b[:300], effect, 1)[0]) < 0.3
