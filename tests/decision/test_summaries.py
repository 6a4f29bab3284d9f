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
