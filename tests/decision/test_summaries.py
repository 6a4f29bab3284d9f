import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesdecide as bd

NEW = pd.DataFrame({"x": [1.0, 3.0, 3.0, 9.0]})


def squared(y, stock):
    return (y - stock) ** 2


@pytest.fixture(scope="module")
def line():
    x = np.linspace(0, 10, 200)
    y = 10 * x + np.random.default_rng(1).normal(0, 0.1, 200)
    return bd.fit(pd.DataFrame({"x": x, "y": y}), "y", model="regression", seed=1, draws=200)


def rows(result):
    headline, _, *lines = repr(bd.summary(result)).splitlines()
    return headline, {line.split()[0]: line.replace(",", "").split()[1:] for line in lines}


def test_amounts_are_summed_up_by_their_mean_and_range(line):
    result = line.decide(NEW, squared, bounds=(0, 50))
    headline, table = rows(result)
    assert headline.startswith("4 cases, 1 at a bound; expected loss")
    assert list(map(float, table["decision"])) == pytest.approx([30, 10, 50], abs=0.1)
    assert list(map(float, table["risk"])) == pytest.approx([400, 0, 1600], rel=0.01, abs=0.1)
    assert rows(result.chunk(obs=3)) == (headline, table)
    assert rows(result.isel(obs=[]))[1]["decision"] == ["-"] * 3
    with pytest.raises(ValueError, match="holds amounts"):
        bd.allocate(result, {10: 1})


def test_of_many_actions_only_those_taken_are_shown(line):
    result = line.decide(NEW, squared, actions=range(200))
    headline, table = rows(result)
    assert headline.endswith("3 of 200 actions taken")
    assert {action: row[0] for action, row in table.items()} == {"10": "1", "30": "2", "90": "1"}
    assert rows(result.chunk(obs=1)) == (headline, table)


def test_the_optimum_of_minimize_has_a_row_for_each_amount():
    best = bd.minimize(
        lambda d, a, b: (d - a) ** 2 + (d - b) ** 2,
        np.full(10, 10.0),
        bounds={"a": (0, 20), "b": (0, 2)},
        constraints=[lambda a: 7 - a],
    )
    headline, table = rows(best)
    assert headline == "expected loss 73; binding constraints: 1 of 1"
    assert table == {"a": ["7", "-", "False"], "b": ["2", "-", "True"]}
    assert "<table" in bd.summary(best)._repr_html_()


@pytest.mark.parametrize(
    "call",
    [
        lambda p, loss: bd.sensitivity(p, loss, "a", "b"),
        lambda p, loss: bd.discriminant(p, loss),
        lambda p, loss: bd.discriminant(p),
        lambda p, loss: bd.evsi(loss, prior=p, likelihood={"a": [1], "b": [1]}),
    ],
)
def test_what_needs_fixed_states_refuses_other_predictions(line, call):
    loss = bd.zero_one_table(["a", "b"])
    by_action = xr.DataArray(np.full((3, 2, 2), 0.5), loss.coords, ["obs", "action", "state"])
    for probabilities in (by_action, by_action.chunk(obs=2)):
        with pytest.raises(ValueError, match="depend on the action"):
            call(probabilities, loss)
    with pytest.raises(ValueError, match="of a quantity"):
        call(line.cases(NEW), loss)


def test_the_evpi_of_a_quantity_is_left_to_decide(line):
    with pytest.raises(ValueError, match="read its variable evpi"):
        bd.evpi(line.cases(NEW), squared)


LENDING = {"approve": {"good": -100, "bad": 400}, "decline": 0, "refer": 5}


def test_a_single_decision_is_shown_with_the_actions_that_lost():
    result = bd.decide({"bad": [0.1, 0.5]}, LENDING)
    for one in (result.isel(obs=1), result.isel(obs=[1]), result.isel(obs=[1]).chunk(obs=1)):
        headline, table = rows(one)
        assert headline == "decision: decline; expected loss 0"
        assert list(table.items()) == [
            ("decline", ["0", "1.00", "0"]),
            ("refer", ["5", "0.00", "5"]),
            ("approve", ["150", "0.00", "150"]),
        ]
    assert rows(result.chunk(obs=1)) == rows(result)


def test_a_single_decision_on_a_grid_shows_its_nearest_rivals():
    result = bd.decide({0: 0.698, 1: 0.302}, lambda y, a: (100 * y - a) ** 2, actions=range(200))
    headline, table = rows(result)
    assert headline == "decision: 30; expected loss 2,108; best 5 of 200 actions"
    assert list(table) == ["30", "31", "29", "32", "28"]


def test_a_grid_of_actions_is_pooled_into_ten_rows():
    chances = {0: 1 - np.arange(100) / 100, 1: np.arange(100) / 100}
    result = bd.decide(chances, lambda y, a: (100 * y - a) ** 2, actions=range(200))
    lines = [line.split()[:4] for line in repr(bd.summary(result)).splitlines()[2:]]
    assert lines == [[f"{low}", "to", f"{low + 9}", "10"] for low in range(0, 100, 10)]
    names = {f"plan{a}": {y: (100 * y - a) ** 2 for y in (0, 1)} for a in range(200)}
    table = rows(bd.decide(chances, names))[1]
    assert (len(table), table["91"][:3]) == (10, ["others", "91", "91.0%"])


def test_a_gain_is_printed_as_a_gain(line):
    headline, table = rows(bd.decide({"bad": np.tile([0, 0.1, 0.5], 10_000)}, LENDING))
    assert headline == "30,000 cases; expected gain 1,500,000 (50 a case)"
    assert (table["approve"][2], table["decline"][2]) == ("75", "0")
    amounts = line.decide(NEW, lambda y, a, x: (a - 1) ** 2 - x + 0 * y, bounds=(0, 2))
    assert list(map(float, rows(amounts)[1]["gain"])) == pytest.approx([4, 1, 9], abs=1e-3)
    best = bd.minimize(lambda d, a: (d - a) ** 2 - 7, np.ones(10), bounds={"a": (0, 2)})
    assert rows(best)[0] == "expected gain 7"


def test_another_criterion_is_called_by_its_name():
    losses = {"insure": 4.0, "gamble": [0.0, 0.0, 0.0, 12.0]}
    assert rows(bd.choose(losses, expected_shortfall=0.5))[0].endswith("expected shortfall 4")
    assert rows(bd.choose(losses, utility=lambda gain: 2 * gain))[0].endswith("utility -6")


def test_a_plan_says_what_its_limits_cost():
    plan = bd.allocate(bd.decide({"bad": [0, 0.1, 0.15]}, LENDING), {"approve": 1})
    headline, limit, _, approve, *_ = repr(bd.summary(plan)).splitlines()
    assert headline == "3 cases; expected gain 100 (33.33 a case); the limits cost 75"
    assert limit == "approve: 1 used; one more would save 50"
    assert approve.split() == ["approve", "1", "33.3%", "100"]


def test_a_single_case_may_be_a_dict():
    loans = bd.simulate_loans(300, seed=1)
    features = ["income", "years_employed", "housing"]
    fit = bd.fit(loans, "status", model="logistic", features=features, seed=1)
    case = {"income": 30_000, "years_employed": None, "housing": "rent"}
    frame = pd.DataFrame({"income": [30_000.0], "years_employed": np.nan, "housing": "rent"})
    for ask in (fit.predict, fit.explain, lambda x: fit.decide(x, LENDING)):
        xr.testing.assert_identical(ask(case), ask(frame))
    with pytest.raises(ValueError, match="one value for each column"):
        fit.predict(case | {"income": [1, 2]})


def test_the_end_of_a_grid_is_a_bound_if_the_risk_still_falls_there():
    grid = xr.DataArray([30, 0, 20, 10], {"action": [30, 0, 20, 10]})
    best = xr.DataArray([38.0, 12, -4, 21, 5], dims="obs")  # the last ties 0 with 10
    result = bd.choose(((grid - best) ** 2).expand_dims(chain=1, draw=1))
    assert str(bd.summary(result)).startswith("5 cases, 2 at a bound;")
    assert str(bd.summary(result.chunk(obs=2))).startswith("5 cases, 2 at a bound;")
    assert str(bd.summary(result.isel(obs=0))).startswith("decision: 30, at a bound;")
    assert str(bd.summary(result.isel(obs=1))).startswith("decision: 10;")
    classes = bd.decide({0: 0.8, 1: 0.15, 2: 0.05}, bd.zero_one_table([0, 1, 2]))
    assert str(bd.summary(classes)).startswith("decision: 0;")
