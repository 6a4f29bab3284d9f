import sqlite3
import subprocess
import sys
import warnings
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sqlglot
import xarray as xr
from numpy.testing import assert_allclose
from scipy.special import expit, logit

import bayesdecide as bd
from bayesdecide.fit.terms import edges_below

pytestmark = pytest.mark.filterwarnings("ignore::bayesdecide.UnfamiliarWarning")

NAME = 'région "x"; DROP TABLE t; --'
LABELS = ["l'été", 'a"b', "x'); DROP TABLE t; --", "back\\", "two\nlines", "NaN", "100%", "/* é"]
FACTOR = 20 / np.log(2)


def applicants(rows, seed):
    """Simulated cases with every type of column."""
    rng = np.random.default_rng(seed)
    days = pd.to_timedelta(rng.integers(0, 700 * 86_400, rows), "s")
    cases = pd.DataFrame(
        {
            "income": rng.lognormal(10, 0.5, rows),
            "balance": np.where(rng.random(rows) < 0.2, 250.1, rng.normal(0, 900, rows)),
            "ratio": rng.normal(0, 1e-7, rows).astype("f4"),
            "arrears": rng.choice([0, 1, 2, 3, 12], rows),
            "bureau": np.where(rng.random(rows) < 0.1, 99999, rng.normal(50, 9, rows).round()),
            NAME: rng.choice(np.array([*LABELS, None], object), rows),
            "housing": pd.Categorical(rng.choice(["own", "rent"], rows)),
            "branch": pd.Categorical(rng.choice([3, 7, 20], rows)),
            "step": pd.Categorical(rng.choice([0.1, 0.25, 1], rows)),
            "phone": rng.random(rows) < 0.5,
            "insured": rng.choice(np.array([True, False, None], object), rows),
            "opened": pd.Timestamp("2020-01-01") + days,
            "waited": days[::-1],
            "fee": 0.1,
            "empty": np.nan,
        }
    )
    cases.loc[rng.random(rows) < 0.1, "income"] = np.nan
    cases.loc[rng.random(rows) < 0.1, "opened"] = pd.NaT
    odds = (
        np.log(cases["income"].fillna(1e5) / 2e4) * -1.5
        + 2 * (cases["balance"] == 250.1)
        + 0.5 * np.minimum(cases["arrears"], 3)
        + (cases[NAME] == LABELS[0])
        - cases[NAME].isna()
        - 2 * (cases["bureau"] == 99999)
        + 0.5 * cases["phone"]
        + days.days / 700
        - 2
    )
    return cases.assign(status=np.where(rng.random(rows) < expit(odds), "bad", "good"))


@pytest.fixture(scope="module")
def past():
    return applicants(900, 1)


@pytest.fixture(scope="module")
def new():
    cases = applicants(200, 2).drop(columns="status")
    cases = cases.astype({"housing": object, "branch": float, "arrears": float})
    odd = {
        "income": [1e9, -5, 0, np.nan],
        "balance": [np.nan, 250.1 * (1 + 1e-15), 250.11, 1e7],
        "arrears": [np.nan, 7.5, 400, -1],
        "bureau": [np.nan, 5000, 1e6, 99999],
        NAME: ["new", "", " \t", "L'ÉTÉ"],
        "housing": [None, "boat", "own ", ""],
        "branch": [np.nan, 4, 3.5, 20],
        "opened": pd.to_datetime(["1950-01-01", "2200-05-05", None, "2020-06-01"]),
        "waited": pd.to_timedelta([None, -3, 9000, 0], "D"),
        "fee": [np.nan, 0.2, float(np.float32(0.1)), 0],
        "empty": [1, 0, np.nan, -1],
    }
    for at, (name, values) in enumerate(odd.items()):
        cases.loc[4 * at : 4 * at + 3, name] = values
    return cases


@pytest.fixture(scope="module", params=["additive", "logistic"])
def fit(past, request):
    with warnings.catch_warnings(action="ignore"):  # of the code in bureau
        return bd.fit(past, "status", model=request.param, seed=1)


def log_odds(fit, cases, **options):
    logs = fit.cases(cases, log=True, **options).load().mean(("chain", "draw"))
    return logs.sel(state="bad") - logs.sel(state="good")


def in_duckdb(query, cases, table="applicants"):
    with duckdb.connect() as database:
        database.register(table, cases)
        return database.execute(query).df()


def in_sqlite(query, cases):
    with closing(sqlite3.connect(":memory:")) as database:
        cases.to_sql("applicants", database, index=False)
        return pd.read_sql(query, database)


@pytest.mark.parametrize("prior", [None, {"bad": 0.02}])
def test_scores_are_the_scaled_log_odds(fit, past, prior):
    expected = 600 + FACTOR * (-log_odds(fit, past, prior=prior) - np.log(50))
    assert_allclose(fit.points("bad", prior=prior).score(past), expected, atol=0.4)


def test_any_scale_and_either_state(fit, past):
    card = fit.points("good", base=0, odds=1, double=np.log(2))
    assert_allclose(card.score(past), log_odds(fit, past), atol=0.015)


def test_odd_values_score_as_the_model_has_them(fit, new):
    # Beyond the range, and for an unseen value, the model adds draws whose mean is near 0.
    expected = 600 + FACTOR * (-log_odds(fit, new) - np.log(50))
    with pytest.warns(bd.UnfamiliarWarning, match="'boat'.*'unseen'"):
        assert_allclose(fit.points("bad").score(new), expected, rtol=1e-4, atol=2)


def test_the_table_alone_gives_the_score(fit, past):
    card, columns = fit.points("bad"), past.drop(columns="status")
    total = np.full(len(past), card.table["points"][0])
    for name, rows in card.table.groupby("feature"):
        knots, values = rows[rows["kind"] == "knot"], columns[name]
        fixed = rows[rows["kind"].isin(["level", "exact"])]
        points = np.full(len(past), np.nan)
        if len(knots):
            x = (values - knots["value"].iloc[0]).to_numpy()
            at = (knots["value"].infer_objects() - knots["value"].iloc[0]).to_numpy()
            x, at = (v / np.timedelta64(1, "D") if v.dtype.kind == "m" else v for v in (x, at))
            slope = 0
            for step, rise in rows.loc[rows["kind"] == "slope", ["value", "points"]].to_numpy():
                slope = rise / (step / pd.Timedelta(1, "D") if hasattr(step, "days") else step)
            points = np.interp(x, at, knots["points"]) + slope * (x - x.clip(at[0], at[-1]))
        for value, own in zip(fixed["value"], fixed["points"], strict=True):
            points[values == value] = own
        points[values.isna()] = rows["points"][rows["kind"] == "missing"].sum()
        total += points
    assert_allclose(card.score(past), total, atol=1e-4)


def test_a_long_table_scores_and_gives_reasons_as_its_rows_do(fit, past):
    rows = np.random.default_rng(1).integers(0, len(past), 70_000)
    long, card = past.iloc[rows], fit.points("bad")
    query = card.sql("applicants", dialect="duckdb")
    assert_allclose(card.score(long), np.asarray(in_duckdb(query, past)["score"])[rows])
    few = fit.reasons(past.iloc[rows[-50:]], "bad")
    assert fit.reasons(long, "bad").tail(obs=50).equals(few)


@pytest.mark.parametrize("count", [0, 1, 255, 256])
def test_edges_are_counted_as_a_binary_search_counts_them(count):
    edges = np.arange(count, dtype=float)
    values = np.r_[np.random.default_rng(1).integers(-4, 520, 30_000) / 2, np.nan]
    assert (edges_below(edges, values) == np.searchsorted(edges, values)).all()


def test_counts_and_rates_are_those_of_training(fit, past):
    table, bad = fit.points("bad").table, past["status"] == "bad"
    assert set(table.groupby("feature")["cases"].sum()) == {len(past)} == {table["cases"][0]}
    for name in ("arrears", NAME, "insured"):
        rows = table[(table["feature"] == name) & (table["cases"] > 0)]
        expected = bad.groupby(past[name].fillna("none"), sort=False).agg(["size", "mean"])
        if name != "arrears" or fit.family.name == "additive":
            found = rows.set_index(rows["value"].fillna("none"))[["cases", "rate"]]
            assert_allclose(found, expected.loc[list(found.index)])
    code = table[(table["feature"] == "bureau") & (table["value"] == 99999)]
    assert code["cases"].sum() == (past["bureau"] == 99999).sum()


def test_knots_are_round(fit):
    table = fit.points("bad").table
    knots = table[table["kind"] == "knot"].groupby("feature")["value"]
    assert all(knot % 10 == 0 for knot in knots.get_group("income"))
    assert all(knot == knot.normalize() for knot in knots.get_group("opened"))


def test_duckdb_gives_the_scores(fit, new):
    card = fit.points("bad")
    found = in_duckdb(card.sql("applicants", dialect="duckdb"), new)
    assert list(found) == ["score", *new]
    assert_allclose(found["score"], card.score(new), rtol=0, atol=1e-6)
    # Arrow hands NaN over as it is, and not as NULL. DuckDB 1.4 cannot scan a null in seconds.
    new = new.assign(waited=new["waited"].dt.as_unit("us"))
    arrow = pa.table({k: pa.array(x, from_pandas=x.dtype != float) for k, x in new.items()})
    found = in_duckdb(card.sql('a"; b', keep=[NAME]), arrow, 'a"; b')
    assert list(found) == ["score", NAME]
    assert_allclose(found["score"], card.score(new), rtol=0, atol=1e-6)


def test_sqlite_gives_the_scores(fit, new):
    card = fit.points("bad")
    query = card.sql(("main", "applicants"), dialect="sqlite", durations="s")
    cases = new.assign(waited=new["waited"].dt.total_seconds())
    assert_allclose(in_sqlite(query, cases)["score"], card.score(new), rtol=0, atol=1e-6)
    with pytest.raises(pd.errors.DatabaseError, match="no such column"):
        in_sqlite(query, cases.drop(columns="housing"))


def test_what_python_refuses_has_no_score_in_sql(fit, new):
    card, cases = fit.points("bad"), new[100:104].assign(waited=1)
    texts = cases.assign(income=["", "31000", "unknown", "1,5"])
    found = in_sqlite(card.sql("applicants", dialect="sqlite", durations="D"), texts)["score"]
    read = cases[:2].assign(income=[np.nan, 31000], waited=pd.Timedelta(1, "D"))
    assert_allclose(found, [*card.score(read), np.nan, np.nan], rtol=0, atol=1e-6)
    found = in_duckdb(card.sql("applicants", durations="D"), cases.assign(income=np.inf))
    assert found["score"].isna().all()


@pytest.mark.parametrize("dialect", ["postgres", "spark", "snowflake"])
def test_labels_stay_text_in_other_dialects(fit, dialect):
    (query,) = sqlglot.parse(fit.points("bad").sql("t", dialect=dialect, durations="s"), dialect)
    assert set(LABELS) <= {x.name for x in query.find_all(sqlglot.exp.Literal)}
    assert NAME in {x.name for x in query.find_all(sqlglot.exp.Column)}


def test_a_feature_called_score_and_very_many_features():
    rng = np.random.default_rng(0)
    cases = pd.DataFrame({"score": rng.normal(size=60), 7: rng.choice(["a", "b"], 60)})
    card = bd.fit(cases.assign(y=np.arange(60) % 2), "y", model="logistic", seed=1).points(1)
    card = replace(card, characteristics=card.characteristics[:1] + [
        replace(card.characteristics[1], column=replace(card.characteristics[1].column, name=at))
        for at in range(1100)
    ])  # fmt: skip
    cases = pd.DataFrame({"score": cases["score"]} | dict.fromkeys(range(1100), cases[7]))
    found = in_sqlite(card.sql("applicants", dialect="sqlite"), cases)
    assert list(found) == ["score"]
    assert_allclose(found["score"], card.score(cases), rtol=0, atol=1e-6)


def test_a_fit_saved_without_rows_gives_the_same_without_pymc(fit, new, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = bd.load(tmp_path / "fit.nc")
    ours, theirs = (x.points("bad", prior="uniform") for x in (fit, loaded))
    pd.testing.assert_frame_equal(ours.table, theirs.table)
    assert ours.sql("t") == theirs.sql("t")
    xr.testing.assert_identical(fit.reasons(new, "bad"), loaded.reasons(new, "bad"))
    if fit.family.name == "additive":
        script = (
            "import sys, bayesdecide as bd; bd.load(sys.argv[1]).points('bad').sql('t');"
            "assert not {'pymc', 'pytensor'} & set(sys.modules)"
        )
        subprocess.run([sys.executable, "-c", script, tmp_path / "fit.nc"], check=True)


@pytest.mark.parametrize("model", ["additive", "logistic"])
def test_a_released_fit_has_points(model):
    fit = bd.load(Path(__file__).parents[1] / "released" / "format-1" / f"{model}.nc")
    expected = logit(fit.predict().isel(state=0)).mean(("chain", "draw"))
    card = fit.points(fit.states[0], base=0, odds=1, double=np.log(2))
    assert_allclose(card.score(fit.data), -expected, atol=0.015)


def test_refusals(fit):
    card = fit.points("bad")
    for call, message in [
        (lambda: fit.points("worse"), r"'worse'.*\['bad', 'good'\]"),
        (lambda: fit.points("bad", double=0), "double is 0"),
        (lambda: fit.points("bad", base=np.nan), "base is nan"),
        (lambda: fit.points("bad", prior={"bad": 0}), "infinite"),
        (lambda: fit.reasons(None, "bad", top=0), "top is 0"),
        (lambda: card.sql("t", dialect="sqlite"), "'waited'.*durations="),
        (lambda: card.sql("t", dialect="duck"), "duck"),
        (lambda: card.sql("t\0"), "NUL"),
        (lambda: card.sql(""), "table is ''"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_model_is_not_additive_unless_it_says_so(fit):
    extended = type("Extended", (type(fit.family),), {"name": "extended"})
    other = replace(fit, family=extended(**vars(fit.family)))
    with pytest.raises(ValueError, match=r"interactions.*model='additive'"):
        other.points("bad")


@pytest.mark.parametrize("state", ["bad", "good"])
def test_reasons_are_measured_from_the_best_known_value(fit, past, state):
    def best(effects):
        ordered = np.sort(effects.dropna())
        return ordered[-(-len(ordered) // 20) - 1] if len(ordered) else np.nan

    each = fit.explain(past)["contribution"].sel(state=state).to_pandas()
    known = past[each.columns].notna().assign(bureau=past["bureau"] != 99999)
    shortfalls = (each - each.where(known).apply(best)).fillna(0).clip(lower=0)
    reasons = fit.reasons(past, state, top=30)
    assert_allclose(reasons["contribution"], -np.sort(-shortfalls, axis=1), atol=1e-9)
    rows = bd.to_frame(reasons).dropna(subset="feature")
    assert len(rows) == (shortfalls > 1e-9).sum().sum()
    for (case, _), (feature, value, contribution) in rows[::37].iterrows():
        assert contribution == pytest.approx(shortfalls.loc[case, feature])
        assert value == ("missing" if pd.isna(own := past.loc[case, feature]) else own)


def test_no_case_is_blamed_for_reports_that_it_does_not_have():
    rng = np.random.default_rng(3)
    reports = rng.choice([0, 1, np.nan], 600, p=[0.4, 0.1, 0.5])
    risk = np.where(np.isnan(reports), 0.03, 0.4 + 0.4 * reports)
    states = np.where(rng.random(600) < risk, "bad", rng.choice(["good", "early"], 600))
    fit = bd.fit(pd.DataFrame({"reports": reports, "y": states}), "y", seed=1)
    cases = pd.DataFrame({"reports": [0, 1, np.nan]}, index=list("abc"))
    assert fit.explain(cases)["contribution"].sel(obs="a", state="bad") > 0
    reasons = fit.reasons(cases, "bad")
    assert reasons["feature"].to_pandas()[1].notna().to_dict() == {"a": 0, "b": 1, "c": 0}
    assert fit.reasons(cases[:0], "bad").sizes["obs"] == 0
    with pytest.raises(ValueError, match="two states"):
        fit.points("bad")


@pytest.mark.parametrize("model", ["logistic", "additive"])
def test_a_few_extreme_cases_do_not_set_the_best_value(model):
    """Against the richest case, income would come first for everyone."""
    rng = np.random.default_rng(4)
    past = pd.DataFrame({"income": rng.lognormal(0, 1, 4000), "late": rng.random(4000) < 0.3})
    past["y"] = rng.random(4000) < expit(2 * past.late - 0.2 * past.income - 1)
    fit = bd.fit(past, "y", model=model, seed=1)
    reasons = fit.reasons(pd.DataFrame({"income": [1.0], "late": True}), True, top=2).isel(obs=0)
    assert reasons["feature"].values.tolist() == ["late", "income"]
    assert_allclose(reasons["contribution"], [2, 0.2 * (np.exp(1.645) - 1)], atol=0.25)
