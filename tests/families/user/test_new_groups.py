"""A new group's effect against its prior, given each draw's hyperparameters."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import special

from tests.families.user.helpers import fitted, wrapped

pytestmark = pytest.mark.filterwarnings("ignore::bayesdecide.UnfamiliarWarning")

TOWNS, REGIONS, DRAWS = list("abcd"), ["east", "west"], 1500
LEVELS = np.array([0.3, -1.0, 2.0, 0.8])
TOWN = np.arange(12) % 4
TABLE = pd.DataFrame(
    {
        "town": np.array(TOWNS)[TOWN],
        "rival": np.array(TOWNS)[np.arange(12) // 3],
        "region": np.array(REGIONS)[TOWN % 2],
        "level": LEVELS[TOWN],
        "x": np.linspace(-1, 1, 12),
        "y": np.linspace(0, 3, 12),
    }
)


def fit_of(effect):
    def build(data):
        def codes(name, labels=TOWNS):
            return pd.Index(labels).get_indexer(data[name].values)

        def by_town(name):
            values = codes(name, REGIONS) if name == "region" else data[name].values
            return values[np.unique(codes("town"), return_index=True)[1]]

        with pm.Model(coords={"name": TOWNS, "area": REGIONS, "term": range(4)}) as model:
            scope = {"g": pm.Data("town", codes("town")), "codes": codes, "by_town": by_town}
            scope |= {"sd": pm.LogNormal("sd", 0, 0.5), "x": pm.Data("x", data["x"].values)}
            pm.Normal("y", effect(**scope), 1, observed=data["y"].values)
        return model

    return fitted(TABLE, "y", build, DRAWS)


def means(fit, **columns):
    return fit.predict(pd.DataFrame(columns), noise=False).values[0].T


def draws(fit, name):
    return fit.posterior[name].values[0].T


def assert_standard(*effects):
    assert_allclose(np.mean(effects, axis=1), 0, atol=0.1)
    assert_allclose(np.atleast_2d(np.cov(effects)), np.eye(len(effects)), atol=0.13)


@pytest.mark.parametrize(
    ("effect", "variance"),
    [
        (lambda g, sd, **_: pm.Normal("e", 0, sd, dims="name")[g], 1),
        (lambda g, sd, **_: sd * pm.Normal("e", shape=4)[g], 1),
        (lambda g, sd, **_: pm.ZeroSumNormal("e", sd, dims="name")[g], 3 / 4),
        (lambda g, sd, **_: sd * ((e := pm.Normal("e", dims="name")) - e.mean())[g], 3 / 4),
        (lambda g, sd, **_: pt.concatenate([[0], pm.Normal("e", 0, sd, shape=3)])[g], 3 / 4),
    ],
    ids=["centred", "standardised", "zero sum", "less its mean", "baseline"],
)
def test_each_new_label_has_an_effect_of_its_own(effect, variance):
    fit = fit_of(effect)
    first, known, second, again = means(fit, town=["p", "b", "q", "p"])
    assert_standard(*np.array([first, second]) / draws(fit, "sd") / np.sqrt(variance))
    assert_allclose([again, means(fit, town=["p"])[0]], [first, first])
    assert_allclose(known, means(fit, town=["b"])[0])


def test_a_dim_of_the_same_length_is_not_taken_for_the_groups():
    fit = fit_of(
        lambda g, sd, **_: (
            pm.Normal("mu", 0, 9, dims="term") + sd * pm.Normal("z", dims=("name", "term"))
        )[g, 2]
    )
    assert_standard((means(fit, town=["p"])[0] - draws(fit, "mu")[2]) / draws(fit, "sd"))


@pytest.mark.parametrize("centred", [True, False])
def test_an_intercept_and_a_slope_keep_their_correlation(centred):
    def effect(g, x, **_):
        factor, *_ = pm.LKJCholeskyCov("L", n=2, eta=1, sd_dist=pm.LogNormal.dist(0, 0.3))
        if centred:
            both = pm.MvNormal("e", 0, chol=factor, shape=(4, 2))
        else:
            both = pt.dot(factor, pm.Normal("z", shape=(2, 4))).T
        return both[g, 0] + both[g, 1] * x

    fit = fit_of(effect)
    level, one = means(fit, town=["p", "p"], x=[0, 1])
    a, b, c = draws(fit, "L")
    assert_standard(level / a, (one - level - b * level / a) / c)


@pytest.mark.parametrize("centred", [True, False])
def test_a_new_group_follows_its_own_predictor(centred):
    def effect(g, sd, by_town, **_):
        mean = pm.Normal("b", 0, 3) * pm.Data("level", by_town("level") / 2, dims="name")
        if centred:
            return pm.Normal("e", mean, sd, dims="name")[g]
        return (mean + sd * pm.Normal("z", dims="name"))[g]

    fit = fit_of(effect)
    assert [column.name for column in fit.family.inputs()] == ["town", "level"]
    low, high, other = means(fit, town=["p", "p", "q"], level=[-6, 8, 8])
    assert_allclose(high - low, 7 * draws(fit, "b"))
    assert_standard(*(np.array([high, other]) - 4 * draws(fit, "b")) / draws(fit, "sd"))
    assert_allclose(means(fit, town=["c"]), means(fit, town=["c"], level=[2.0]))
    with pytest.raises(ValueError, match=r"lacks \['level'\].*new labels of 'town'"):
        means(fit, town=["p"])
    if centred:
        with pytest.raises(ValueError, match="not that of training"):
            means(fit, town=["c"], level=[5.0])
    own = wrapped(fit.model, DRAWS)
    assert_allclose(np.diff(means(own, town=["p", "p"], level=[0, 1]), axis=0)[0], draws(own, "b"))


@pytest.mark.parametrize("inside", [True, False])
def test_the_predictor_of_a_known_group_can_be_set(inside):
    def effect(g, sd, by_town, **_):
        level, b = pm.Data("level", by_town("level") / 2, dims="name"), pm.Normal("b")
        own = pm.ZeroSumNormal("e", sd, dims="name")
        return (own + b * level)[g] if inside else own[g] + b * level[g]

    fit = fit_of(effect)
    b, e = draws(fit, "b"), draws(fit, "e")
    found = means(fit, town=["c", "c", "a", "p", "p"], level=[2.0, 5, 5, 5, 1])
    assert_allclose(found[:3], [e[2] + b, e[2] + 2.5 * b, e[0] + 2.5 * b])
    assert_allclose(found[3] - found[4], 2 * b)
    towns = pd.DataFrame({"town": ["a", "d"]})
    result = fit.decide(towns, lambda y, level: y, actions=[-4, 6], do="level")
    expected = e[[0, 3]].mean(axis=1)[:, None] + b.mean() * np.array([-2, 3])
    assert_allclose(result.risk.transpose("obs", "action"), expected, atol=2e-3)


def test_the_predictor_of_a_region_can_be_set_for_a_town_alone():
    with pm.Model(coords={"name": TOWNS, "area": REGIONS}) as model:
        tax = pm.Normal("b") * pm.Data("tax", [1.0, 3.0], dims="area")
        towns = tax[pm.Data("region", [0, 1, 0, 1], dims="name")] + pm.Normal("e", dims="name")
        pm.Bernoulli("y", logit_p=towns[pm.Data("town", TOWN)], observed=TOWN % 2)
    fit = wrapped(model)
    predictive = fit.scores(pd.DataFrame({"town": ["a", "b"], "tax": [2.0, 3.0]}))
    expected = special.log_expit(draws(fit, "e")[:2] + np.outer([2, 3], draws(fit, "b")))
    assert_allclose(predictive.log_probabilities(slice(0, 2))[:, 1], expected)


def test_towns_nested_in_regions():
    def effect(g, sd, by_town, **_):
        region = pm.Data("region", by_town("region"), dims="name")
        return pm.Normal("e", pm.Normal("r", 0, 3, dims="area")[region], sd, dims="name")[g]

    fit = fit_of(effect)
    west, first, second = means(fit, town=["p", "q", "s"], region=["west", "moon", "moon"])
    sd = draws(fit, "sd")
    assert_standard((west - draws(fit, "r")[1]) / sd, (first - second) / sd / np.sqrt(2))
    assert_standard(first / np.sqrt(9 + sd**2))


def test_a_known_rival_keeps_its_effect_beside_a_new_town():
    def effect(g, sd, codes, **_):
        skill = pm.Normal("e", 0, sd, dims="name")
        return skill[g] - skill[pm.Data("rival", codes("rival"))]

    fit = fit_of(effect)
    home, away = means(fit, town=["p", "b"], rival=["b", "p"])
    assert_allclose(home, -away)
    assert_standard((home + draws(fit, "e")[1]) / draws(fit, "sd"))


def test_crossed_groups_with_an_interaction():
    def effect(g, sd, codes, **_):
        table = pm.Normal("r", 0, 5, shape=4) + pm.Normal("e", 0, sd, shape=(4, 4))
        return table[g, pm.Data("rival", codes("rival"))]

    fit = fit_of(effect)
    found = means(fit, town=["p", "p"], rival=["a", "c"]) - draws(fit, "r")[[0, 2]]
    assert_standard(*found / draws(fit, "sd"))


def test_log_probabilities_of_a_new_group_are_those_of_its_probabilities():
    with pm.Model(coords={"name": TOWNS}) as model:
        p = pt.sigmoid(pm.Normal("e", dims="name"))[pm.Data("town", TOWN)]
        pm.Bernoulli("y", p, observed=TOWN % 2)
    predictive = wrapped(model, DRAWS).scores(pd.DataFrame({"town": ["p", "d"]}))
    chances = predictive.probabilities(slice(0, 2))
    assert_allclose(predictive.log_probabilities(slice(0, 2)), np.log(chances))
    assert_standard(*special.logit(chances[:, 1]))


def test_a_new_period_does_not_take_the_trend_of_a_known_one():
    with pm.Model() as model:
        years = pm.Normal("b") * np.arange(4) + pm.Normal("e", shape=4)
        pm.Normal("y", years[pm.Data("year", TOWN)], 1, observed=TABLE["y"].values)
    with pytest.raises(ValueError, match=r"no prior for another.*values for each group"):
        means(wrapped(model), year=[4])


def test_a_declared_period_continues_a_random_walk():
    def build(data):
        with pm.Model(coords={"years": range(2020, 2025)}) as model:
            walk = pm.Deterministic("walk", pm.Normal("e", shape=5).cumsum(), dims="years")
            year = pm.Data("year", data["year"].values - 2020)
            pm.Normal("y", walk[year], 1, observed=data["y"].values)
        return model

    fit = fitted(TABLE.assign(year=2020 + TOWN), "y", build)
    assert_allclose(means(fit, year=[2024])[0], draws(fit, "e").sum(axis=0))


def test_a_new_value_of_a_banded_column_is_not_a_new_group():
    def build(data):
        with pm.Model() as model:
            band = pm.Data("x", np.digitize(data["x"].values, [0]))
            pm.Normal("y", pm.Normal("e", shape=2)[band], 1, observed=data["y"].values)
        return model

    fit = fitted(TABLE, "y", build)
    assert_allclose(means(fit, x=[-1, 1]), draws(fit, "e"))
    with pytest.raises(ValueError, match="share a group"):
        means(fit, x=[0.5])


def weighed(g, **_):
    effect = pm.Normal("e", dims="name")
    pm.Potential("smooth", -(pt.diff(effect) ** 2).sum())
    return effect[g]


def centred_in_the_graph(g, by_town, **_):
    level = pm.Data("level", by_town("level"), dims="name")
    return pm.Normal("e", level - level.mean(), dims="name")[g]


@pytest.mark.parametrize(
    ("effect", "message"),
    [
        (lambda g, by_town, **_: pm.Normal("e", by_town("level"))[g], "such as those of .*'level'"),
        (
            lambda g, by_town, **_: pm.Normal("e", pm.Data("u", by_town("level")))[g],
            "'u'",
        ),
        (centred_in_the_graph, "mean over groups"),
        (lambda g, **_: pm.Normal("e", dims="name")[g] + pt.eq(g, 0), "only as an index"),
        (lambda g, sd, **_: sd * pt.as_tensor(np.ones(4))[g], "only as an index"),
        (lambda g, **_: pm.Normal("e", shape=(2, 2)).flatten()[g], "cannot be followed"),
        (weighed, "Potential"),
        (lambda g, **_: pm.Normal("e", dims="name").cumsum()[g], "their places"),
        (lambda g, **_: pm.MvNormal("e", np.zeros(4), 1 + np.diag(LEVELS**2))[g], "their places"),
        (
            lambda g, **_: pm.GaussianRandomWalk("e", init_dist=pm.Normal.dist(), dims="name")[g],
            "their places",
        ),
    ],
)
def test_a_new_label_is_refused_where_its_prior_is_not_known(effect, message):
    fit = fit_of(effect)
    assert means(fit, town=["a"], level=[0.3]).shape == (1, DRAWS)
    with pytest.raises(ValueError, match=f"no prior for another.*{message}"):
        means(fit, town=["p"], level=[0.0])
