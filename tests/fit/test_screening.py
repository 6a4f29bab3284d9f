import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import bayesdecide as bd
from bayesdecide.core.tables import as_table
from bayesdecide.fit.fitting import chosen_columns, refit
from bayesdecide.fit.screening import screened
from bayesdecide.fit.training import Training

ROWS = 600


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def table(rng):
    x = rng.normal(size=ROWS)
    return pd.DataFrame({"x": x, "y": rng.logistic(size=ROWS) < x - 1})


def fit(table, **options):
    return bd.fit(table, "y", **{"model": "logistic", "draws": 250, "seed": 1} | options)


def copies(table):
    return Training.select(table, "y", None).copies()


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("v", lambda rng: np.arange(ROWS)),
        ("v", lambda rng: 10.0 * rng.permutation(ROWS) + 5000),
        ("v", lambda rng: rng.choice(5 * ROWS, ROWS, replace=False)),
        ("v", lambda rng: [f"L-{at}" for at in range(ROWS)]),
        ("CustomerID", lambda rng: rng.integers(10**9, size=ROWS)),
        ("customer_id", lambda rng: rng.integers(2 * ROWS, size=ROWS)),
    ],
)
def test_an_identifier_is_left_out(table, rng, name, make):
    table[name] = make(rng)
    oversampled = pd.concat([table, table[table.y], table[table.y]], ignore_index=True)
    for form in (table, oversampled, as_table(table).chunk(200)):
        with pytest.warns(UserWarning, match=f"Left out .'{name}'"):
            assert chosen_columns(form, "y", None, None).features == ["x"]
    assert chosen_columns(table, "y", None, name).features == ["x"]
    assert chosen_columns(table, "y", ["x", name], None).features == ["x", name]


def test_numeric_columns_that_are_sorted_or_distinct_stay(table, rng):
    table = table.assign(
        amount=np.sort(rng.choice(10**6, ROWS, replace=False)),
        day=np.arange(ROWS),
        built=1500 + np.arange(ROWS),
        age=rng.integers(18, 80, ROWS),
    )
    assert len(chosen_columns(table, "y", None, None).features) == 5
    assert chosen_columns(table.assign(x=table.day)[["x", "y"]], "y", None, None).features == ["x"]


def test_refits_keep_the_columns_and_repeat_no_notice(table):
    table = table.assign(row=np.arange(ROWS), paid=table.y * 1.0, x=np.r_[1e9, table.x[1:]])
    with pytest.warns(UserWarning, match="'row'|'paid'|'x'") as caught:
        fitted = fit(table)
    assert len(caught) == 3
    assert "features ['x', 'paid']" in repr(refit(fitted, np.arange(300)))


def test_clusters_leave_identifiers_out_and_a_users_model_gets_them(table):
    table["row"] = np.arange(ROWS)
    with pytest.warns(UserWarning, match="Left out .'row'"):
        assert list(bd.cluster(table, 1, exclude="y", seed=1).data) == ["x"]

    def build(data):
        assert "row" in data
        with pm.Model() as model:
            pm.Bernoulli("y", pm.Beta("p", 1, 1), observed=data["y"].values)
        return model

    assert "row" in fit(table, model=build).data


@pytest.mark.parametrize(
    "make",
    [
        lambda y, rng: np.where(y, "written off", rng.choice(["open", "repaid"], ROWS)),
        lambda y, rng: np.where(y, rng.random(ROWS), np.nan),
        lambda y, rng: y * rng.gamma(2, 500, ROWS) * (rng.random(ROWS) < 0.5),
        lambda y, rng: y + rng.normal(0, 0.1, ROWS),
    ],
)
def test_a_leak_is_named(table, rng, make):
    with pytest.warns(UserWarning, match=r"\['after'\] nearly gives 'y' away"):
        fit(table.assign(after=make(table.y, rng)))


def test_a_leak_of_a_numeric_target_is_named_and_a_strong_feature_is_not(table, rng):
    fit(table.assign(score=table.y + rng.normal(0, 0.35, ROWS)))
    table["y"] = table.x + rng.normal(0, 0.2, ROWS)
    with pytest.warns(UserWarning, match=r"\['tax'\] nearly gives"):
        fit(table.assign(tax=(0.2 * table.y).round(3)), model="regression")


def test_integer_codes_get_the_intervals_of_labels(rng):
    code = rng.integers(100, 220, 2000)
    table = pd.DataFrame({"v": code, "y": rng.logistic(size=2000) < rng.normal(size=220)[code]})
    with pytest.warns(UserWarning, match=r"\['v'\] for labels"):
        found = fit(table).predict(table[:5])
    xr.testing.assert_equal(found, fit(table.astype({"v": "category"})).predict(table[:5]))


@pytest.mark.parametrize(
    "effect",
    [lambda v: 0 * v, lambda v: v / 15 - 3, lambda v: np.sin(v / 8), lambda v: 4 * (v == 0)],
)
def test_integers_with_a_curve_or_a_spike_stay_numeric(rng, effect):
    v = rng.integers(0, 90, 5000)
    table = pd.DataFrame({"v": v, "y": rng.logistic(size=5000) < effect(v) - 1})
    assert (
        not screened(Training.select(table, "y", None), identifiers=False, codes=True)
        .table["v"]
        .attrs
    )


@pytest.mark.parametrize("columns", [["x"], ["x", "amount", "kind"]])
def test_copies_point_to_their_first_row(table, rng, columns):
    table = table.assign(amount=rng.integers(100, 9000, ROWS), kind=rng.choice(["a", None], ROWS))
    again = rng.choice(ROWS, 400)
    found = copies(table[[*columns, "y"]].iloc[np.r_[:ROWS, again]])
    assert found.tolist() == [*range(ROWS), *again]


def test_a_customer_who_comes_again_is_one_group_whatever_the_outcomes(table, rng):
    visits = pd.DataFrame(rng.normal(size=(200, 3)).repeat(3, axis=0)).assign(y=table.y)
    assert copies(visits).tolist() == np.arange(0, ROWS, 3).repeat(3).tolist()


def test_rows_that_are_equal_by_chance_or_share_a_place_are_not_copies(table, rng):
    few = pd.DataFrame(rng.integers(0, 3, (ROWS, 6))).assign(y=table.y)
    places = pd.DataFrame(rng.normal(size=(60, 3)).repeat(10, axis=0)).assign(y=table.y)
    for rows in (few, places, few.assign(y=few[0] > 0)):
        assert copies(rows).tolist() == list(range(ROWS))


def test_copies_do_not_change_the_additive_models_prior(table):
    table["amount"] = np.random.default_rng(1).integers(1000, 90_000, ROWS)
    once, often = (fit(pd.concat([table] * times), model="additive") for times in (1, 6))
    for ours, theirs in zip(once.family.terms, often.family.terms, strict=True):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours.prior, theirs.prior)


@pytest.mark.parametrize(
    "name", ["AMT_APPLICATION", "spend_per_customer", "price_index", "platelet_number"]
)
def test_an_amount_whose_name_ends_like_an_identifier_stays(table, rng, name):
    table[name] = rng.lognormal(10.5, 0.6, ROWS).astype(int)
    assert chosen_columns(table, "y", None, None).features == ["x", name]


@pytest.mark.parametrize("name", ["age_days", "days_on_book", "time_index", "dose"])
def test_a_grid_that_is_named_for_an_amount_stays(table, name):
    table[name] = np.arange(ROWS)
    assert chosen_columns(table, "y", None, None).features == ["x", name]


@pytest.mark.parametrize("name", ["loanid", "loan_num", "SK_ID_CURR", "Unnamed: 0"])
def test_sparse_identifiers_and_row_numbers_that_start_again_are_left_out(table, rng, name):
    table[name] = np.r_[:400, :200] if "Unnamed" in name else rng.choice(10**7, ROWS, False)
    with pytest.warns(UserWarning, match="Left out"):
        assert chosen_columns(table, "y", None, None).features == ["x"]


def test_a_distance_to_a_branch_is_no_code(table, rng):
    table["km_to_branch"] = rng.integers(0, 80, ROWS)
    training = screened(Training.select(table, "y", None), identifiers=False, codes=True)
    assert not training.table["km_to_branch"].attrs


def scores(rng, rows):
    score, age = rng.normal(650, 60, rows).round(), rng.integers(20, 70, rows)
    y = rng.logistic(size=rows) < (650 - score) / 80 - 2
    return pd.DataFrame({"score": score, "age": age, "y": y})


@pytest.mark.parametrize("times", [2, 7])
def test_an_oversampled_state_is_found_in_coarse_columns(rng, times):
    past = scores(rng, 3000)
    assert copies(past).tolist() == list(range(3000))
    rows = np.r_[:3000, np.tile(np.flatnonzero(past.y), times - 1)]
    sizes = np.bincount(copies(past.iloc[rng.permutation(rows)].reset_index(drop=True)))
    assert np.bincount(sizes)[[1, times]].tolist() == [sum(~past.y), sum(past.y)]


def statements(rng, customers, months):
    table = scores(rng, customers).assign(income=rng.lognormal(10, 0.5, customers).round())
    table = table.loc[table.index.repeat(months)].reset_index(drop=True)
    return table.assign(month=table.index % months, balance=rng.gamma(2, 500, len(table)))


def test_a_customers_statements_are_one_group_unless_the_outcomes_are_independent(rng):
    table = statements(rng, 200, 5)
    assert copies(table).tolist() == np.arange(0, 1000, 5).repeat(5).tolist()
    sharp = table[["income", "balance"]].assign(y=table.income > 22_000)
    for rows in (table.assign(y=rng.random(1000) < 0.2), sharp):
        assert copies(rows).tolist() == list(range(1000))


def test_leaving_out_statements_foretells_the_loss_on_new_customers(rng):
    past = statements(rng, 200, 5).assign(kind=lambda t: np.where(t.index == 7, "odd", "usual"))
    fitted = fit(past, model="additive")
    new = bd.evaluate(fitted, statements(rng, 1000, 2).assign(kind="usual"))
    low, high = bd.loo_risk(fitted, folds=3, ci_prob=0.99).risk_ci
    assert low < new.risk < high


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("contact", lambda at, drawn: f"p{drawn}@example.org"),
        ("contact", lambda at, drawn: f"p{at}@example.org" if at < 15 else None),
        ("holder", lambda at, drawn: f"p{at} Smith" if at % 2 else "unknown"),
        ("customer_id", lambda at, drawn: f"p{drawn}"),
    ],
)
def test_names_of_people_that_repeat_a_little_stay_out_of_a_saved_fit(name, label, tmp_path):
    loans = bd.simulate_loans(400, seed=1).to_dataframe()
    drawn = np.random.default_rng(0).integers(100, 400, 400)
    loans[name] = [label(*pair) for pair in enumerate(drawn)]
    with pytest.warns(UserWarning, match=f"Left out.*{name}"):
        bd.fit(loans, "status", model="logistic", seed=1).save(tmp_path / "fit.nc")
    assert loans[name].iloc[1].encode() + b'"' not in (tmp_path / "fit.nc").read_bytes()
