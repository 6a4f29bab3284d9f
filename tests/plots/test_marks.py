"""What each plot draws, as the ``none`` backend records it."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bayesdecide as bd
from bayesdecide import plots
from bayesdecide.plots.styles import NEUTRAL, action_styles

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
    drawn = {round(m["y_top"][0]): m["x"][1] for m in marks(plot, "fill_between_y")}
    assert drawn == dict(enumerate(largest))
    assert marks(plot, "yticks")[0]["labels"] == largest.index.tolist()


def test_a_logistic_shape_has_the_coefficients_slope(fit, loans, marks):
    plot = plots.plot_shapes(fit, ["income", "years_employed", "housing"], state="good")
    line = marks(plot, "line")[0]
    coefficient = fit.idata["posterior"]["coefficient"].sel(feature="income").mean()
    assert np.allclose(np.diff(line["y"]) / np.diff(line["x"]), coefficient / loans["income"].std())
    assert marks(plot, "text", string="missing")
    assert set(marks(plot, "xticks")[-1]["labels"]) == {"own", "rent", "family"}


def test_the_shape_of_a_skewed_column_is_on_a_log_scale_over_its_cases(tmp_path, marks):
    rng = np.random.default_rng(0)
    income = np.r_[1e15, rng.lognormal(10, 2, 999)]
    table = pd.DataFrame({"income": income, "y": rng.random(1000) < 0.3})
    with pytest.warns(UserWarning, match="Read as missing"):
        fit = bd.fit(table, "y", model="additive", draws=250, seed=1)
    fit.save(tmp_path / "fit.nc")
    plot = plots.plot_shapes(bd.load(tmp_path / "fit.nc"))
    points = plot.data["value"].values.astype(float).ravel()
    assert np.allclose(np.diff(np.log(points), 2), 0)
    assert np.mean((income > points[0]) & (income < points[-1])) == pytest.approx(0.99, abs=0.005)
    below = (income < points[:, None]).mean(axis=1)
    assert plot.data["share"].values.cumsum() == pytest.approx(below, abs=0.03)
    assert marks(plot, "xlabel")[0]["string"] == "income (log scale)"
    (ticks,) = marks(plot, "xticks")
    assert np.allclose([float(x.replace(",", "")) for x in ticks["labels"]], 10 ** ticks["ticks"])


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
    plot = plots.plot_shapes(bd.fit(table, "y", model="additive", draws=250, seed=1), state=True)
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


def test_coins_that_lie_close_together_share_an_axis():
    p = plots.plot_coin(bd.fit_coin({"a": 8500, "b": 8200}, 45_000, seed=1)).data["p"]
    assert np.array_equal(p.sel(coin="a")[[0, -1]], p.sel(coin="b")[[0, -1]])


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
    assert np.allclose(marks(plot, "line", label="treat all as outcome = 1")[0]["y"], [0.5, 0])
    costs = {"wait": {0: 0, 1: 3}, "act": {0: 1, 1: 0}}
    plot = plots.plot_cost_curve(bd.cost_curve(Y, CHANCES, costs, thresholds=[0, 0.5, 1]))
    assert np.allclose(marks(plot, "line")[0]["y"], [0.5, 4 / 6, 1.5])
    assert marks(plot, "scatter")[0]["x"] == 0.25


def test_models_show_both_risks(marks):
    columns = ["risk", "se", "difference", "difference_se", "training_risk"]
    table = pd.DataFrame([[1, 0.1, 0, 0, 0.9], [2, 0.5, 1, 0.2, 0.1]], [2, 9], columns)
    plot = plots.plot_compare(table)
    assert marks(plot, "scatter", label="in training")[0]["x"].tolist() == [0.9, 0.1]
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


def test_some_sizes_of_a_study_mark_the_best_only_if_it_is_among_them(marks):
    study = xr.Dataset(
        {"net_gain": ("n", [0, 2, 7, 3.0]), "net_gain_mcse": ("n", np.full(4, 0.1)), "best_n": 10},
        {"n": [0, 1, 10, 100]},
    )
    for some, title, dots in [
        (study.sel(n=[1, 100]), "which is not shown", []),
        (study.where(study.n != 10), "which is not shown", []),
        (study.sel(n=100), "which is not shown", [100]),
        (study.where(study.n > 1, drop=True), "which gains 7", [10]),
    ]:
        plot = plots.plot_sample_size(some)
        assert marks(plot, "title")[0]["string"] == f"The best size is 10, {title}"
        assert [10 ** mark["x"].item() for mark in marks(plot, "scatter")] == pytest.approx(dots)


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
    misses = {"tea → jam": 10, "jam → tea": 0}[label]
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
        assert [x == NEUTRAL for x in action_styles(plot.data).values()] == [False, False, True]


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
    assert risks == pytest.approx([1, 3])  # as gains


def texts(plot, marks):
    return {
        m["string"].replace("\n", " ")
        for x in ("xlabel", "ylabel", "title")
        for m in marks(plot, x)
    }


def test_the_rarer_state_has_one_name_colour_and_direction(fit, loans, marks):
    loss = bd.loss_table({"decline": {"bad": 0, "good": 1}, "approve": {"bad": 5, "good": 0}})
    safe = {"income": 90_000, "amount": 2000, "years_employed": None, "housing": "rent"}
    for plot, mark, label in [
        (plots.plot_risk(loss, fit=fit), "line", "decline"),
        (plots.plot_reasons(fit, safe), "fill_between_y", "towards bad"),
        (plots.plot_calibration(bd.calibration(fit, loans)), "scatter", "observed (89% interval)"),
        (plots.plot_net_benefit(bd.net_benefit(fit, loans, state="bad")), "line", "model"),
        (plots.plot_approval(bd.approval_curve(fit, loans)), "line", "observed"),
        (plots.plot_roc(bd.roc_curve(fit, loans)), "line", None),
    ]:
        assert any("status = bad" in text for text in texts(plot, marks))
        drawn = marks(plot, mark, **({"label": label} if label else {}))[-1]
        assert drawn["facecolor" if mark == "scatter" else "color"] == "C1"
    regions = plots.plot_regions(fit, "income", "amount", loss)
    assert marks(regions, "scatter", label="status = bad")[0]["facecolor"] == "C1"
    assert marks(regions, "fill_between_y", label="decline")[0]["color"] == "C1"
    colours = [
        marks(plots.plot_shapes(fit, "income", state=x), "line")[0]["color"] for x in (None, "good")
    ]
    assert colours == ["C1", "C0"]
    assert plots.plot_risk(loss).data["state"] == "bad"
    assert plots.plot_reasons(fit.explain(safe)).data["state"] == "bad"


def test_reasons_show_the_values_of_the_case(fit, marks):
    case = {"income": 90_000, "amount": 2000.5, "years_employed": None, "housing": "rent"}
    shown = {"income = 90,000", "amount = 2000.5", "years_employed = missing", "housing = rent"}
    for plot in (plots.plot_reasons(fit, case), plots.plot_reasons(fit.explain(case), case)):
        assert set(marks(plot, "yticks")[0]["labels"]) == shown


def test_the_calibration_of_a_rare_outcome_spreads_its_bins(marks):
    rng = np.random.default_rng(1)
    p = np.exp(rng.normal(-7.5, 1.5, 20_000))
    plot = plots.plot_calibration(bd.calibration(rng.random(len(p)) < p, {True: p}))
    (points,) = marks(plot, "scatter")
    assert plot.data["observed"].min() == 0
    assert np.isfinite(points["y"]).all()
    assert np.diff(points["x"]).min() > 0.03 * np.ptp(marks(plot, "xlim")[0]["lims"])


def test_a_spike_cuts_no_notch_into_the_regions():
    rng = np.random.default_rng(1)
    a = np.where(rng.random(1500) < 0.3, 0, rng.uniform(0, 69, 1500).round())
    b, count = rng.normal(size=1500), rng.integers(0, 4, 1500)
    y = rng.logistic(size=1500) < 2 * b + 3 * (a == 0)
    table = pd.DataFrame({"a": a, "b": b, "count": count, "y": y})
    fit = bd.fit(table, "y", model="additive", seed=1)
    spike, beside = (fit.predict({"a": x, "b": 0, "count": 1})[..., 1].mean() for x in (0, 0.5))
    assert spike > beside + 0.2
    boundary = plots.plot_regions(fit, "a", "b").data["decision"].sum("y")
    assert abs(boundary.diff("x")).max() <= 2
    assert plots.plot_regions(fit, "count", "b").data["x"].values.tolist() == [0, 1, 2, 3]


def test_the_risk_of_a_stock_is_the_newsvendors(marks):
    sold = stats.norm(100, 10).ppf((np.arange(4000) + 0.5) / 4000)
    fit = bd.fit(pd.DataFrame({"sold": sold}), "sold", model="regression", seed=1, draws=200)

    def waste(y, stock, margin):
        return margin * np.maximum(y - stock, 0) + np.maximum(stock - y, 0)

    plot = plots.plot_risk_curve(fit, {"margin": 4}, waste, bounds=(70, 130))
    (line,), (best,) = marks(plot, "line"), marks(plot, "scatter")
    z = (line["x"] - 100) / 10
    short = 10 * (stats.norm.pdf(z) - z * stats.norm.sf(z))
    assert line["y"] == pytest.approx(5 * short + 10 * z, rel=0.02)
    assert best["x"] == pytest.approx(stats.norm(100, 10).ppf(0.8), abs=0.2)
    assert "stock" in texts(plot, marks)
    margins, day = np.array([1, 4, 9]), fit.cases({"margin": 2})
    quantiles = stats.norm(100, 10).ppf(margins / (margins + 1))
    for amounts, error in (({"bounds": (70, 130)}, 0.2), ({"actions": range(70, 130)}, 0.6)):
        plot = plots.plot_sensitivity(day, waste, "margin", margins, **amounts)
        assert marks(plot, "line")[-1]["y"] == pytest.approx(quantiles, abs=error)


@pytest.mark.parametrize(
    ("loss", "vary"),
    [
        ({"approve": {"good": 0, "bad": 5}, "decline": {"good": 1, "bad": 0}}, ("approve", "bad")),
        (
            lambda miss: {"approve": {"good": 0, "bad": miss}, "decline": {"good": 1, "bad": 0}},
            "miss",
        ),
    ],
)
def test_sensitivity_follows_one_cost(loss, vary, marks):
    plot = plots.plot_sensitivity({"bad": [0.1, 0.3]}, loss, vary, [1, 5, 20])
    assert marks(plot, "line", label="approve")[0]["y"] == pytest.approx([0.2, 1, 4])
    assert marks(plot, "line", label="the best for each")[0]["y"] == pytest.approx([0.2, 0.6, 0.8])
    assert plot.data["share"].sel(action="approve").values.tolist() == [1, 0.5, 0]


def test_the_sensitivity_of_draws_is_the_acceptability_curve(marks):
    effect = np.array([1.0, 2, 4, 8])
    plot = plots.plot_sensitivity(
        None, lambda worth: {"new": 10 - worth * effect, "old": 0}, "worth", [1, 2, 3, 20]
    )
    assert marks(plot, "line")[-2]["y"].tolist() == [0, 0.25, 0.5, 1]


def test_drift_puts_the_farthest_feature_first(fit, loans, marks):
    drift = bd.drift(fit, loans.assign(amount=loans["amount"] / 2))
    plot = plots.plot_drift(drift, top=2)
    assert marks(plot, "yticks")[0]["labels"][:2] == ["[prediction]", "amount"]
    bars = {round(m["y_top"][0]): m["x"][1] for m in marks(plot, "fill_between_y")}
    assert [bars[0], bars[1]] == [drift["score_psi"], drift["psi"].sel(feature="amount")]


def test_a_second_plot_takes_the_scale_of_the_first_and_another_colour(marks):
    rng = np.random.default_rng(1)
    rare, common = (
        bd.calibration(rng.random(999) < p, {True: p}) for p in rng.beta(1, [[200], [3]], (2, 999))
    )
    plot = plots.plot_calibration(rare, label="rare")
    plots.plot_calibration(common, label="common", plot_collection=plot)
    first, second = marks(plot, "scatter")
    assert (first["facecolor"], second["facecolor"], second["label"]) == ("C1", "C2", "common")
    values = np.r_[rare["predicted"].sel(state=True), common["predicted"].sel(state=True)]
    assert (np.argsort(np.r_[first["x"], second["x"]]) == np.argsort(values)).all()
    assert marks(plot, "xlim")[-1]["lims"][1] > second["x"].max()


def test_our_plots_share_a_collection_with_arviz(fit, loss):
    posterior = fit.posterior[["intercept"]].squeeze(drop=True)
    both = posterior.expand_dims(column=["ours", "theirs"])
    plot = az.PlotCollection.grid(both, cols=["column"], backend="matplotlib")
    with pytest.raises(ValueError, match="offers 2"):
        plots.plot_risk(loss, plot_collection=plot)
    plot.coords = {"column": "ours"}
    plots.plot_risk(loss, plot_collection=plot)
    plot.coords = {"column": "theirs"}
    az.plot_dist(xr.DataTree.from_dict({"posterior": posterior}), plot_collection=plot)
    ours, theirs = plot.get_viz("figure").axes
    assert [line.get_label() for line in ours.lines] == ["approve", "decline", "reject"]
    assert np.trapezoid(*theirs.lines[0].get_data()[::-1]) == pytest.approx(1, abs=0.05)
    assert plot.data.identical(both)


def test_what_cannot_be_composed_or_swept_gets_a_remedy(fit, loans, loss):
    case, cases = loans.isel(obs=[0]), {"bad": 0.2}
    other = plots.plot_case(bd.choose({"a": 1, "b": 2}))
    for call, words in [
        (lambda: plots.plot_risk(loss, plot_collection=[]), "give a PlotCollection"),
        (lambda: plots.plot_risk(loss, plot_collection=other, backend="plotly"), "Leave backend"),
        (lambda: plots.plot_case(bd.decide(cases, loss), plot_collection=other), "already shows"),
        (lambda: plots.plot_reasons(fit), "Give the case"),
        (lambda: plots.plot_reasons(fit, loans), "400 rows"),
        (lambda: plots.plot_risk_curve(fit, loans, "squared", bounds=(0, 1)), "1 to 6"),
        (lambda: plots.plot_risk_curve(fit, case, "squared", bounds=(0, None)), "finite"),
        (lambda: plots.plot_sensitivity(cases, loss, ("approve", "Bad"), [1, 2]), "choose from"),
        (lambda: plots.plot_sensitivity(cases, lambda y, a, k: k, "a", [1, 2]), r"\['k'\]"),
        (lambda: plots.plot_sensitivity(cases, loss, "reject", [1]), "two or more"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()


def test_of_states_that_are_equally_common_the_named_one_is_drawn():
    assert plots.plot_calibration(bd.calibration(Y, CHANCES)).data["state"] == 1


@pytest.mark.parametrize(("state", "window"), [("bad", (0, 0.3)), ("good", (0.7, 1))])
def test_thresholds_near_one_end_fill_the_axis(state, window):
    costs = {"approve": {"good": -6, "bad": 60}, "decline": 0, "refer": {"good": -4.5, "bad": 40}}
    (axes,) = (
        plots.plot_risk(bd.loss_table(costs), state=state, backend="matplotlib").viz["plot"].values
    )
    assert axes.get_xlim() == pytest.approx(window)
    assert {text.get_text() for text in axes.texts} == set(costs)
    for cut in (1.5 / 21.5, 4.5 / 44.5):
        assert np.isclose(axes.get_xticks(), cut if state == "bad" else 1 - cut).any()


def test_regions_say_what_is_held_fixed(fit, loss):
    plot = plots.plot_regions(
        fit, "income", "amount", loss, at={"housing": "own"}, backend="matplotlib"
    )
    assert "Held fixed: housing = own, years_employed = " in plot.viz["plot"].item().get_xlabel()


def test_risk_curves_are_named_by_what_differs_and_flag_a_bound(fit):
    cases = pd.DataFrame(
        {"income": 3e4, "amount": 8e3, "years_employed": 3, "housing": ["own", "rent"]}
    )
    plot = plots.plot_risk_curve(
        fit, cases, lambda y, fee: (y == "bad") - fee, actions=range(4), backend="matplotlib"
    )
    names = [x.get_text().replace("\n", " ") for x in plot.viz["plot"].item().get_legend().texts]
    assert names == [f"housing = {x}, best at 3 (a bound)" for x in ("own", "rent")]


def test_the_flat_end_of_a_cost_curve_is_cut():
    chance = np.linspace(0.01, 0.2, 200)
    costs = {"approve": {0: 0, 1: 9}, "decline": {0: 1, 1: 0}}
    curve = bd.cost_curve(np.arange(200) % 10 // 9, {1: chance}, bd.loss_table(costs))
    plot = plots.plot_cost_curve(curve, backend="matplotlib")
    assert 0.2 < plot.viz["plot"].item().get_xlim()[1] < 0.3
