import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logit

import bayesdecide as bd
from bayesdecide.core.tables import as_table
from bayesdecide.fit.extents import Extent

DRAWS = ("chain", "draw")
TAILS = {
    "uniform": lambda rng, n: rng.random(n),
    "normal": lambda rng, n: rng.normal(size=n),
    "log-normal": lambda rng, n: rng.lognormal(0, 2, n),
    "Pareto": lambda rng, n: rng.pareto(1, n),
    "counts": lambda rng, n: rng.poisson(0.3, n).astype(float),
    "mostly zero": lambda rng, n: rng.lognormal(5, 2, n) * (rng.random(n) < 0.05),
}


def loans(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, rows)
    return pd.DataFrame({"x": x, "y": rng.logistic(size=rows) < 0.4 * x - 2})


def odds(fit, x):
    return logit(fit.predict(pd.DataFrame({"x": x})).sel(state=True))


@pytest.mark.parametrize("draw", TAILS.values(), ids=TAILS)
def test_a_columns_own_tail_is_neither_wild_nor_far(draw):
    rng = np.random.default_rng(0)
    extents = [Extent.learn(draw(rng, 1000)) for _ in range(200)]
    assert sum(bool(extent.outliers) for extent in extents) <= 4
    excesses = (extent.excess(draw(rng, 1000)) for extent in extents)
    assert sum((abs(x) > 1).sum() for x in excesses if x is not None) < 200_000 / 2000


@pytest.mark.parametrize(
    "wild",
    [
        [1e9],
        [-9999],
        [300, -1e5, 1e12],
        [99_999] * 100,
        [-9999] * 400,
        [9996, 9997, 9998, 9999] * 9,
    ],
)
def test_wild_values_are_found_and_do_not_stretch_the_range(wild):
    x = loans().x.to_numpy()
    extent = Extent.learn(np.r_[x, wild])
    assert (extent.low, extent.high, extent.outliers) == (x.min(), x.max(), sorted(set(wild)))


def test_doses_in_powers_of_ten_are_not_wild():
    assert not Extent.learn(np.repeat([0.0, 1, 10, 100, 1000], 40)).outliers


@pytest.mark.parametrize("model", ["logistic", "additive"])
@pytest.mark.parametrize("count", [1, 30])
@pytest.mark.filterwarnings("ignore:Read as missing")
def test_a_wild_value_leaves_the_slope(model, count):
    table = pd.concat([loans(), pd.DataFrame({"x": [-1e7] * count, "y": True})])
    clean, dirty = (bd.fit(t, "y", model=model, seed=1) for t in (loans(), table))
    assert_allclose(odds(dirty, [1, 9]).mean(DRAWS), odds(clean, [1, 9]).mean(DRAWS), atol=0.15)


def test_a_wild_value_is_named_and_leaves_a_regressions_slope():
    table = loans().assign(y=lambda t: 2 * t.x + t.y)
    line = np.polyfit(table.x[1:], table.y[1:], 1)
    table.loc[0, "x"] = 1e8
    with pytest.warns(UserWarning, match=r"missing: \[100000000.0\] in 'x'"):
        fit = bd.fit(table, "y", model="regression", seed=1)
    found = fit.predict(pd.DataFrame({"x": [1, 9]}), noise=False).mean(DRAWS)
    assert_allclose(found, np.polyval(line, [1, 9]), atol=0.02)


@pytest.mark.parametrize("model", ["logistic", "additive"])
@pytest.mark.parametrize("dated", [False, True])
def test_far_values_are_unfamiliar_and_less_certain(model, dated, tmp_path):
    def typed(table):
        days = pd.Timestamp(2020, 1, 1) + pd.to_timedelta(100 * table.x, "D")
        return table.assign(x=days) if dated else table

    bd.fit(typed(loans()), "y", model=model, seed=1).save(tmp_path / "fit.nc")
    fit, new = bd.load(tmp_path / "fit.nc"), typed(pd.DataFrame({"x": [9.9, 10.3, 25, -15]}))
    with pytest.warns(bd.UnfamiliarWarning, match="'x'.* far outside"):
        result, draws, reasons = (
            fit.decide(new, bd.zero_one_table(fit.states)),
            np.log(fit.predict(new)).diff("state").squeeze(),
            fit.explain(new).sel(state=True),
        )
    assert result.unfamiliar.values.tolist() == [False, False, True, True]
    spread = draws.std(DRAWS).values
    assert spread[1] < 1.2 * spread[0] < spread[2:].min() / 5
    assert_allclose(reasons.baseline + reasons.contribution.sum("feature"), draws.mean(DRAWS))


def test_a_stray_far_value_in_a_large_batch_is_marked_without_a_warning():
    fit, new = bd.fit(loans(), "y", model="logistic", draws=250, seed=1), loans(seed=1)
    new.loc[7, "x"] = 50
    assert fit.decide(new, bd.zero_one_table(fit.states)).unfamiliar.values.nonzero() == ([7],)


def test_an_amount_is_unfamiliar_only_if_the_chosen_one_is_far():
    rng = np.random.default_rng(0)
    price = rng.uniform(40, 60, 500)
    table = pd.DataFrame({"price": price, "sold": 200 - price + rng.normal(size=500)})
    fit, new = bd.fit(table, "sold", model="regression", seed=1), pd.DataFrame({"cap": [55, 150]})

    def decide(cases):
        return fit.decide(cases, lambda y, price: -y * price, bounds=(0, "cap"), do="price")

    assert not decide(new[:1]).unfamiliar.any()
    with pytest.warns(bd.UnfamiliarWarning, match="'price'"):
        result = decide(new)
    assert_allclose(result.decision, [55, 100], atol=1)
    assert result.unfamiliar.values.tolist() == [False, True]


@pytest.mark.parametrize("column", ["x", "kind"])
def test_a_leap_in_missing_values_gets_one_warning(column):
    table = loans().assign(kind=["a", "b"] * 300)
    table[column] = table[column].mask(table.index % 25 == 0)
    fit = bd.fit(table, "y", model="logistic", draws=250, seed=1)
    broken = table.assign(**{column: table[column].mask(table.index % 2 == 0)})
    loss = bd.zero_one_table(fit.states)
    for ordinary in (table, table[:30], table[::25][:5]):
        fit.decide(ordinary, loss)
    with pytest.warns(bd.UnfamiliarWarning, match=f"missing.*'{column}' .4% in") as caught:
        assert not fit.decide(broken, loss).unfamiliar.any()
    assert len(caught) == 1
    with pytest.warns(bd.UnfamiliarWarning) as caught:
        fit.decide(as_table(broken).chunk(250), loss).compute()
    assert len({str(warning.message) for warning in caught}) == 1


def test_extreme_values_that_the_target_bears_out_stay_on_the_line():
    rng = np.random.default_rng(0)
    x = np.r_[rng.lognormal(3, 0.4, 500), 900, 2500, 6000]
    table = pd.DataFrame({"x": x, "y": 2 * x + rng.normal(0, 5, len(x))})
    fit = bd.fit(table, "y", model="regression", seed=1)
    found = fit.predict(pd.DataFrame({"x": [20, 900, 4000]}))
    assert_allclose(found.mean(DRAWS), [40, 1800, 8000], atol=10)
    assert_allclose(found.std(DRAWS), 5, rtol=0.3)


@pytest.mark.filterwarnings("ignore:Read as missing", "ignore:Training never showed")
@pytest.mark.parametrize("model", ["logistic", "regression"])
def test_a_codes_prediction_does_not_depend_on_a_missing_value_beside_it(model):
    table = loans().astype(int if model == "regression" else {"y": bool})
    table.loc[:30, "x"] = 9999
    fit = bd.fit(table, "y", model=model, draws=250, seed=1)
    alone, beside = (fit.predict(pd.DataFrame({"x": x})) for x in ([9999], [9999, np.nan]))
    assert_allclose(alone.isel(obs=0), beside.isel(obs=0))
    if model == "logistic":
        alone, beside = (fit.explain(pd.DataFrame({"x": x})) for x in ([9999], [np.nan, 9999]))
        assert_allclose(alone.contribution_ci[0], beside.contribution_ci[1])
