"""What each plot draws, as the ``none`` backend records it."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bayesdecide as bd
from bayesdecide import plots
from bayesdecide.plots.drawing import NEUTRAL, action_looks

Y, CHANCES = [0, 0, 1, 0, 1, 1], {1: [0.2, 0.2, 0.2, 0.7, 0.7, 0.7]}


@pytest.fixture(autouse=True)
def recording():
    with az.rc_context({"plot.backend": "none"}):
        yield


def test_risk_lines_cross_at_the_ends_of_the_reject_band(loss, marks):
    plot = plots.plot_risk(loss)
    (decline,) = marks(plot, "line", label="decline")
    assert np.allclose(decline["y"], 1 - decline["x"])
    assert np.allclose(marks(plot, "fill_between_y", color="B3")[0]["x"], [0.6 / 5, 1 - 0.6])
    assert marks(plot, "line", label="reject")[0]["color"] == "B3"
    flipped = plots.plot_risk(loss, state="good").data.sel(action="reject")
    assert [flipped["lower"], flipped["upper"]] == pytest.approx([0.6, 0.88])


def test_a_forbidden_action_is_named_and_not_drawn(marks):
    loss = bd.loss_table({"go": {"fine": 0, "fatal": np.inf}, "stay": 1})
    assert plots.plot_risk(loss).data["risk"].sel(action="go")[:2].values.tolist() == [0, np.inf]
    plot = plots.plot_case(bd.decide({"fatal": 0.1}, loss))
    assert marks(plot, "yticks")[0]["labels"] == ["go\n(forbidden)", "stay"]
    assert np.isnan(marks(plot, "scatter")[0]["x"]).all()


def test_a_case_shows_its_risks_and_how_often_each_is_least(loss, marks):
    bad = xr.DataArray([0.05, 0.05, 0.05, 0.25], dims="sample")
    plot = plots.plot_case(bd.decide({"bad": bad}, loss))
    assert [m["x"].item() for m in marks(plot, "scatter")] == pytest.approx([0.5, 0.9, 0.6])
    assert [m["x"][1] for m in marks(plot, "fill_between_y")] == [0.75, 0, 0.25]


def test_regions_hold_the_decision_at_each_point(fit, loss, marks):
    plot = plots.plot_regions(fit, "income", "amount", loss, at={"housing": "rent"})
    point = plot.data.isel(x=20, y=5)
    case = {"income": [point["x"].item()], "amount": point["y"].item(), **plot.data.attrs["at"]}
    assert case["housing"] == "rent"
    assert np.allclose(point["risk"], fit.decide(pd.DataFrame(case), loss)["risk"][0])
    band, core = (mark["density"] > 0 for mark in marks(plot, "contourf", color="B3"))
    assert (band == (plot.data["decision"] == "reject")).all()
    assert (core == (plot.data["p_best"].sel(action="reject") > 0.9)).all()


def test_reasons_are_the_largest_contributions_first(fit, loans, marks):
    reasons = fit.explain(loans.isel(obs=[3]))
    plot = plots.plot_reasons(reasons, state="bad", top=2)
    own = reasons["contribution"].sel(state="bad")[0].to_series()
    largest = own[own.abs().nlargest(2).index]
    drawn = {y: x for m in marks(plot, "scatter") for x, y in zip(m["x"], m["y"], strict=True)}
    assert drawn == dict(enumerate(largest))
    assert marks(plot, "yticks")[0]["labels"] == largest.index.tolist()


def test_a_logistic_shape_has_the_coefficients_slope(fit, loans, marks):
    plot = plots.plot_shapes(fit, ["income", "years_employed", "housing"], state="good")
    line = marks(plot, "line")[0]
    coefficient = fit.idata["posterior"]["coefficient"].sel(feature="income").mean()
    assert np.allclose(np.diff(line["y"]) / np.diff(line["x"]), coefficient / loans["income"].std())
    assert marks(plot, "text", string="missing")
    assert set(marks(plot, "yticks")[0]["labels"]) == {"own", "rent", "family"}


def test_the_shape_of_a_skewed_column_is_spaced_by_its_cases():
    rng = np.random.default_rng(0)
    income = np.r_[1e15, rng.lognormal(10, 2, 999)]
    table = pd.DataFrame({"income": income, "y": rng.random(1000) < 0.3})
    with pytest.warns(UserWarning, match="Read as missing"):
        fit = bd.fit(table, "y", draws=250, seed=1)
    points = plots.plot_shapes(fit, backend="none").data["value"].values.astype(float)
    for share in (0.25, 0.5, 0.75):
        assert np.mean(points < np.quantile(income, share)) == pytest.approx(share, abs=0.03)


def test_shapes_take_dates_flags_constants_and_special_values(marks):
    rng = np.random.default_rng(1)
    special = rng.random(400) < 0.3
    table = pd.DataFrame(
        {
            "balance": np.where(special, 50, rng.uniform(0, 100, 400)),
            "opened": pd.date_range("2020-01-01", periods=400).where(rng.random(400) < 0.9),
            "flag": rng.random(400) < 0.5,
            "same": 1.0,
            "y": rng.random(400) < np.where(special, 0.9, 0.2),
        }
    )
    plot = plots.plot_shapes(bd.fit(table, "y", draws=250, seed=1), state=True)
    balance = plot.data.sel(feature="balance", state=True)
    spike = balance.isel(point=balance["kind"].values == "value")
    assert spike["value"].values.tolist() == [50]
    assert spike["contribution"] > balance["contribution"][balance["kind"] == "curve"].max() + 1
    assert any(mark["labels"][0].startswith("2020-01") for mark in marks(plot, "xticks"))


def test_a_coins_curves_are_beta_densities(marks):
    plot = plots.plot_coin(bd.fit_coin(7, 10, prior=(2, 3), seed=1))
    for name, shape in {"prior": (2, 3), "likelihood": (8, 4), "posterior": (9, 6)}.items():
        (line,) = marks(plot, "line", label=name)
        assert np.allclose(line["y"], stats.beta(*shape).pdf(line["x"]))
    many = plots.plot_coin(bd.fit_coin({"a": 1, "b": 510_000}, 10**6, seed=1), ["b"]).data
    assert 0.505 < many["p"].min() < 0.51 < many["p"].max() < 0.515


def test_convergence_finds_one_stuck_parameter_among_hundreds(marks):
    draws = np.random.default_rng(1).normal(size=(4, 1000, 600))
    draws[0, :, 17] += 3
    idata = az.from_dict({"posterior": {"b": draws}})
    plot = plots.plot_convergence(idata)
    assert marks(plot, "yticks")[0]["labels"][0] == "b[17]"
    (failed,) = marks(plot, "scatter", label="1 fail")
    assert failed["y"].item() == pytest.approx(az.rhat(draws[..., 17]))


def test_the_curves_are_drawn_as_they_are(marks):
    (points,) = marks(plots.plot_calibration(bd.calibration(Y, CHANCES), state=1), "scatter")
    assert np.allclose([points["x"], points["y"]], [[0.2, 0.7], [1 / 3, 2 / 3]])
    (line,) = marks(plots.plot_reject_curve(bd.reject_curve(Y, CHANCES)), "line", label="observed")
    assert np.allclose([line["x"], line["y"]], [[0, 0.5], [1 / 3, 1 / 3]])
    plot = plots.plot_net_benefit(bd.net_benefit(Y, CHANCES, thresholds=[0, 0.5]))
    assert np.allclose(marks(plot, "line", label="model")[0]["y"], [0.5, 1 / 6])
    assert np.allclose(marks(plot, "line", label="treat all")[0]["y"], [0.5, 0])
    costs = {"wait": {0: 0, 1: 3}, "act": {0: 1, 1: 0}}
    plot = plots.plot_cost_curve(bd.cost_curve(Y, CHANCES, costs, thresholds=[0, 0.5, 1]))
    assert np.allclose(marks(plot, "line")[0]["y"], [0.5, 4 / 6, 1.5])
    assert marks(plot, "scatter")[0]["x"] == 0.25


def test_models_show_both_risks(marks):
    columns = ["risk", "se", "difference", "difference_se", "training_risk"]
    table = pd.DataFrame([[1, 0.1, 0, 0, 0.9], [2, 0.5, 1, 0.2, 0.1]], [2, 9], columns)
    plot = plots.plot_compare(table)
    assert marks(plot, "scatter", label="training")[0]["x"].tolist() == [0.9, 0.1]
    assert marks(plot, "line")[0]["x"][3:5].tolist() == [1.5, 2.5]
    assert marks(plot, "yticks")[0]["labels"] == ["2", "9"]


def test_the_best_sample_size_is_marked(marks):
    p = np.random.default_rng(1).beta(2, 2, 4000)
    study = bd.sample_size(
        {"bet": 1 - 2 * p, "pass": 0}, p, cost=1, population=200, n=[1, 5, 100], simulate="tosses"
    )
    plot = plots.plot_sample_size(study)
    assert np.allclose(10 ** marks(plot, "line")[0]["x"], [1, 5, 100])
    assert 10 ** marks(plot, "scatter")[-1]["x"] == pytest.approx(study["best_n"].item())


def test_a_books_bars_are_binomial_and_its_tail_starts_at_the_value_at_risk(loss, marks):
    book = bd.portfolio({"bad": np.full(8, 0.125)}, loss, "approve", books=20_000, seed=1)
    body, tail = marks(plots.plot_portfolio(book), "fill_between_y")
    assert body["y_top"][:6:2] == pytest.approx(stats.binom(8, 0.125).pmf([0, 1, 2]), abs=0.01)
    assert (tail["x"][0], tail["label"]) == (5 * stats.binom(8, 0.125).ppf(0.95), "worst 5%")


def test_rules_sit_at_their_support_and_confidence(rules, marks):
    drawn = {
        (round(10**x, 6), y, mark["label"])
        for mark in marks(plots.plot_rules(rules), "scatter")
        for x, y in zip(mark["x"], mark["y"], strict=True)
    }
    assert drawn == {(0.3, 0.75, "2.5"), (0.3, 1, "2.5"), (0.1, 1, "1.67")}


def test_very_many_rules_are_thinned_and_keep_the_highest_lift(marks):
    held = np.random.default_rng(1).random((400, 26)) < 0.5
    rules = bd.apriori(held, min_count=8, min_confidence=0.4, max_length=5)
    points = marks(plots.plot_rules(rules), "scatter")
    assert sum(len(mark["x"]) for mark in points) < 5000 < 100_000 < rules.sizes["rule"]
    assert points[-1]["label"].endswith(f"{rules['lift'].max().item():.3g}")


def test_top_rules_have_the_intervals_of_their_tables(rules, marks):
    plot = plots.plot_top_rules(rules, top=1, by="count")
    (label,) = marks(plot, "yticks")[0]["labels"]
    misses = {"tea\n→ jam": 10, "jam\n→ tea": 0}[label]
    expected = stats.beta(30.5, misses + 0.5).interval(0.89)
    assert marks(plot, "line")[0]["x"][:2] == pytest.approx(expected, abs=0.01)


def test_the_graph_leads_from_each_antecedent_to_its_consequent(rules, marks):
    plot = plots.plot_rule_graph(rules)
    names = {(m["x"].item() > 0, m["y"].item()): m["string"] for m in marks(plot, "text")}
    left, right = (dict(line["y"].reshape(-1, 3)[:, :2]) for line in marks(plot, "line"))
    paths = {(names[False, left[rule]], names[True, right[rule]]) for rule in left}
    assert paths == {("tea", "jam"), ("jam", "tea"), ("salt", "oil")}


def test_what_cannot_be_drawn_gets_a_remedy(fit, three, loans, loss, rules):
    by_case = bd.loss_table({"approve": {"good": 0, "bad": loans["amount"]}, "decline": 1})
    for call, words in [
        (lambda: plots.plot_case(fit.decide(loans, loss)), "Select one"),
        (lambda: plots.plot_case(loans), "lacks"),
        (lambda: plots.plot_risk(bd.zero_one_table(three.states)), "plot_regions"),
        (lambda: plots.plot_risk(loss, state="Bad"), "choose from"),
        (lambda: plots.plot_risk(loss, backend="bokeh"), "plotly"),
        (lambda: plots.plot_regions(fit, "income", "housing"), "numeric"),
        (lambda: plots.plot_regions(fit, "income", "amount", by_case), "differ by case"),
        (lambda: plots.plot_regions(fit, "income", "amount", at={"house": 1}), "housing"),
        (lambda: plots.plot_shapes(fit, ["wage"]), "income"),
        (lambda: plots.plot_coin(fit), "fit_coin"),
        (lambda: plots.plot_coin(bd.fit_coin(np.ones(13), 2, seed=1)), "coins="),
        (lambda: plots.plot_rules(rules.isel(rule=[])), "no rules"),
        (lambda: plots.plot_top_rules(rules, by="zest"), "confidence"),
        (lambda: plots.plot_rule_graph(rules, top=0), "whole number"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()


def test_the_action_that_abstains_is_the_grey_one():
    costs = {"reject": {0: 1, 1: 0}, "accept": {0: 0, 1: 5}, "refer": 0.5}
    loss = bd.loss_table(costs, abstain="refer")
    for plot in (plots.plot_risk(loss), plots.plot_case(bd.decide({1: 0.3}, loss))):
        assert [x == NEUTRAL for x in action_looks(plot.data).values()] == [False, False, True]


def test_many_actions_are_a_curve_or_the_best_few(marks):
    chances = {0: 0.7, 1: 0.3}
    result = bd.decide(chances, lambda y, a: (100 * y - a) ** 2, actions=range(200))
    assert marks(plots.plot_case(result), "scatter")[0]["x"].tolist() == [30]
    names = {f"plan {a}": {y: (100 * y - a) ** 2 for y in (0, 1)} for a in range(200)}
    shown = plots.plot_case(bd.decide(chances, names)).data.action.values
    assert (shown[0], len(shown)) == ("plan 30", 12)
    (least,) = marks(plots.plot_risk(names), "line")
    np.testing.assert_allclose(least["y"], 1e4 * least["x"] * (1 - least["x"]), atol=0.26)
    with pytest.raises(ValueError, match="is an amount"):
        plots.plot_case(bd.decide(chances, "squared", bounds=(0, 1)))


def test_a_case_whose_action_changes_its_outcome_is_drawn(marks):
    chance = xr.DataArray([0.1, 0.4], {"action": ["none", "mail"]})
    result = bd.decide({1: chance}, {"none": {0: 0, 1: -10}, "mail": {0: 1, 1: -9}})
    risks = [mark["x"].item() for mark in marks(plots.plot_case(result), "scatter")]
    assert risks == pytest.approx([-1, -3])
