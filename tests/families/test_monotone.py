import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import sparse, stats
from scipy.special import expit, log_expit, logit, softmax

import bayesdecide as bd
from bayesdecide.inference.cones import Cone
from bayesdecide.inference.walls import Walls

MODELS = ["logistic", "additive", "flexible"]


def loans(effect, count, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(0, 10, count), rng.normal(size=count)
    bad = rng.random(count) < expit(-1.5 + effect(x) + 0.5 * z)
    return pd.DataFrame({"x": x, "z": z, "y": np.where(bad, "bad", "good")})


def along(fit, values, state="bad", **others):
    """Return a state's probability over (draw, value)."""
    cases = pd.DataFrame({"x": values, "z": 0.0, **others})
    return fit.predict(cases).sel(state=state).values.reshape(-1, len(cases))


def test_reflections_are_those_of_many_small_steps():
    rng = np.random.default_rng(1)
    walls = Walls.of(rng.normal(size=(3, 4)), np.array([0.3, -0.5, 0.1]))
    start, speed = walls.nearest(rng.normal(size=(4, 5)), 0.2), rng.normal(size=(4, 5))
    x, v, step = start, speed, 1.8 / 40_000
    for _ in range(40_000):
        x, v = np.cos(step) * x + np.sin(step) * v, np.cos(step) * v - np.sin(step) * x
        towards = np.minimum(walls.normals @ v, 0)
        v = v - 2 * walls.normals.T @ (towards * (walls.normals @ x < -walls.offsets[:, None]))
    pushes = walls.reflections(start, speed, np.full(5, 1.8))
    assert abs(pushes).max() > 0.5
    np.testing.assert_allclose(np.cos(1.8) * start + np.sin(1.8) * speed + pushes[0], x, atol=2e-3)
    np.testing.assert_allclose(np.cos(1.8) * speed - np.sin(1.8) * start + pushes[1], v, atol=2e-3)


@pytest.mark.parametrize("seen", [0.5, -3.0, -60.0])
def test_a_normal_behind_a_wall_is_the_truncated_one(seen):
    with pm.Model():
        x = pm.Normal("x", 1, 1, shape=(1, 1), transform=Cone(sparse.csr_array([[1.0]])))
        pm.Normal("y", x[0, 0], 1, observed=seen)
        posterior = bd.sample(seed=1).posterior
    mean, sd = (1 + seen) / 2, 0.5**0.5
    exact = stats.truncnorm(-mean / sd, np.inf, mean, sd)
    assert posterior.attrs["sampler"] == "split_hmc"
    assert stats.kstest(posterior["x"].values.ravel(), exact.cdf).statistic < 0.04


def test_a_slope_against_the_data_has_the_posterior_of_quadrature():
    past = loans(lambda x: 1 - 0.04 * x, 200)[["x", "y"]]
    fit = bd.fit(past, "y", model="logistic", monotone={"x": "bad"}, seed=1)
    x, good = (past.x.values - past.x.mean()) / past.x.std(ddof=0), past.y.values == "good"
    a, b = np.linspace(-1, 2, 200)[:, None], np.linspace(-0.8, 0, 400, endpoint=False) + 0.001
    logs = sum(log_expit((a + b * at) * (2 * y - 1)) for at, y in zip(x, good, strict=True))
    slopes = softmax(logs - a**2 / 50 - b**2 / 2).sum(axis=0)
    draws = fit.posterior["coefficient"].values.ravel()
    assert draws.mean() == pytest.approx(slopes @ b, abs=0.005)
    assert draws.std() == pytest.approx(np.sqrt(slopes @ b**2 - (slopes @ b) ** 2), rel=0.08)


def test_a_curve_agrees_with_nuts():
    past = loans(lambda x: 2 * np.sin(x / 2.5), 400)
    fit = bd.fit(past, "y", model="additive", monotone={"x": "bad"}, seed=1)
    assert fit.diagnostics.sampler == "split_hmc"
    ours = fit.posterior["coefficient"]
    theirs = pm.sample(1500, chains=4, model=fit.model, random_seed=1, quiet=True).posterior
    theirs = theirs["coefficient"]
    spread = theirs.std(("chain", "draw"))
    assert ours.sizes["feature"] > 10
    assert (
        abs(ours.mean(("chain", "draw")) - theirs.mean(("chain", "draw"))) < 0.15 * spread
    ).all()
    assert (abs(ours.std(("chain", "draw")) / spread - 1) < 0.12).all()


@pytest.mark.filterwarnings("ignore::bayesdecide.UnfamiliarWarning")
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("state", ["bad", "good"])
def test_no_draw_turns_back_within_the_range_or_beyond(model, state, tmp_path):
    past = loans(lambda x: 2 * np.sin(x / 2), 1500).round(1)
    past.loc[past.x == 5, "y"] = "good"  # which would get a spike
    past.loc[:1, "x"], past.loc[2:50, "x"] = 1e7, np.nan
    bd.fit(past, "y", model=model, monotone={"x": state}, seed=1).save(tmp_path / "fit.nc")
    values = np.r_[-1e9, -50, -5, np.arange(-1, 12, 0.05), 50, 1e6, 1e7, 2e7, 1e12]
    assert np.diff(along(bd.load(tmp_path / "fit.nc"), values, state)).min() > -1e-14


def test_far_values_are_unfamiliar_and_less_certain():
    fit = bd.fit(
        loans(lambda x: 0.2 * x, 2000), "y", model="additive", monotone={"x": "bad"}, seed=1
    )
    with pytest.warns(bd.UnfamiliarWarning):
        near, far = logit(along(fit, [10, 100])).std(axis=0)
    assert far > 1.5 * near


def test_a_flat_stretch_stays_flat():
    rises = []
    for seed in range(3):
        past = loans(lambda x: 0.5 * np.maximum(x - 6, 0), 20_000, seed)
        fit = bd.fit(past, "y", model="additive", monotone={"x": "bad"}, seed=1)
        rises.append(np.diff(logit(along(fit, [0, 5, 10])).mean(axis=0)))
    flat, rising = np.mean(rises, axis=0)
    assert flat < 0.1
    assert rising == pytest.approx(2, abs=0.15)


def test_interactions_of_other_columns_leave_the_guarantee():
    rng = np.random.default_rng(0)
    x, z, w = rng.normal(size=(3, 1500))
    bad = rng.random(1500) < expit(x * (0.5 + z) + 2 * z * w)
    past = pd.DataFrame({"x": x, "z": z, "w": w, "y": np.where(bad, "bad", "good")})
    fit = bd.fit(past, "y", monotone={"x": "bad"}, seed=1)
    assert fit.family.process is not None
    for z in (-2.0, 2.0):
        assert np.diff(along(fit, np.linspace(-3, 3, 50), z=z, w=1.0)).min() > -1e-14


@pytest.mark.parametrize("state", ["a", "b", "c"])
def test_one_of_three_states(state):
    rng = np.random.default_rng(0)
    x, z = rng.uniform(-2, 2, (2, 900))
    y = (np.c_[x, 1 - x**2, z] + rng.gumbel(size=(900, 3))).argmax(axis=1)
    past = pd.DataFrame({"x": x, "z": z, "y": np.array(list("abc"))[y]})
    fit = bd.fit(past, "y", model="additive", monotone={"x": state}, seed=1)
    for z in (-1.5, 1.5):
        assert np.diff(along(fit, np.linspace(-2, 2, 40), state, z=z)).min() > -1e-14


def test_flags_and_dates():
    past = loans(lambda x: -0.3 * x + 1, 500)
    past = past.assign(x=past.x > 5, z=pd.Timestamp("2020") + pd.to_timedelta(past.z, "D"))
    fit = bd.fit(past, "y", model="additive", monotone={"x": "bad", "z": "good"}, seed=1)
    days = past.z.sort_values().values[::50]
    assert np.diff(along(fit, [False, True], z=days[0])).min() > 0
    assert np.diff(along(fit, [True] * len(days), z=days)).max() < 1e-14


def test_repeated_wild_values_are_named():
    past = loans(lambda x: 0.2 * x, 500)
    past.loc[:19, "x"] = 9999
    with pytest.warns(UserWarning, match="9999.*special="):
        bd.fit(past, "y", model="additive", monotone={"x": "bad"}, seed=1)


@pytest.mark.parametrize(
    ("monotone", "message"),
    [
        ({"w": "bad"}, "monotone names.*'w'.*but the features are"),
        ({"x": 1}, "one of.*'bad', 'good'"),
        (["x"], "give a dict"),
        ({"grade": "bad"}, "holds labels.*map them to numbers"),
        ({"one": "bad"}, "never varies"),
    ],
)
def test_refusals(monotone, message):
    past = loans(np.sin, 60).assign(grade=list("ABC") * 20, one=1.0)
    with pytest.raises(ValueError, match=message):
        bd.fit(past, "y", monotone=monotone)


@pytest.mark.parametrize("option", ["monotone", "special", "neutral_gaps"])
def test_other_models_say_that_they_take_none(option):
    with pytest.raises(ValueError, match=f"naive model has no option.*{option}"):
        bd.fit(loans(np.sin, 60), "y", model="naive", **{option: {"x": "bad"}})


def test_a_cut_off_between_knots_stays_sharp():
    past = loans(lambda x: 2.0 * (x > 6.15), 10_000).round(1)
    fit = bd.fit(past, "y", model="additive", monotone={"x": "bad"}, seed=1)
    rises = np.diff(logit(along(fit, [0, 6.1, 6.2, 10])).mean(axis=0))
    np.testing.assert_allclose(rises, [0, 2, 0], atol=0.25)


def test_a_fold_may_lack_the_one_case_of_a_flag():
    rng = np.random.default_rng(0)
    past = pd.DataFrame({"flag": np.arange(400) == 0, "y": np.arange(400) % 4 == 0})
    past["x"] = rng.normal(size=400)
    fit = bd.fit(past, "y", model="logistic", monotone={"flag": True, "x": True}, seed=1)
    entropy = -0.25 * np.log(0.25) - 0.75 * np.log(0.75)
    assert bd.loo_risk(fit, folds=2).risk == pytest.approx(entropy, rel=0.02)
