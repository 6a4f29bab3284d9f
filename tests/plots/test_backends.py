"""Every plot on Matplotlib and Plotly, and the files that the commands save."""

import subprocess
import sys
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from arviz_plots import PlotCollection
from matplotlib import pyplot

import bayesdecide as bd
from bayesdecide import plots
from bayesdecide.plots import reports
from bayesdecide.plots.styles import action_styles
from bayesdecide.plots.wording import wrapped

PLOTS = [name for name in plots.__all__ if name != "layout"]
OPTIONS = {"plot_risk_curve": {"bounds": (0, 1)}}


def legend(figure):
    legends = filter(None, (axes.get_legend() for axes in figure.axes))
    return {text.get_text() for each in legends for text in each.get_texts()}


@pytest.fixture(scope="module")
def inputs(fit, loans, loss, rules):
    one, p = loans.isel(obs=[0]), np.random.default_rng(1).beta(2, 2, 1000)
    long = [f"{word} OF A VERY LONG AND WORDY PRODUCT NAME" for word in ("ONE", "TWO", "THREE")]
    wordy = bd.apriori(9 * [long] + 9 * [["oil"]], min_count=5, min_confidence=0.5)
    pair = pd.DataFrame(np.random.default_rng(1).normal(size=(300, 2)), columns=["a", "b"])
    return {
        "plot_interaction": [bd.fit(pair.assign(y=pair.a * pair.b > 0), "y", seed=1)],
        "plot_risk": [loss],
        "plot_case": [fit.decide(one, loss)],
        "plot_regions": [fit, "income", "amount", loss],
        "plot_reasons": [fit.explain(one)],
        "plot_shapes": [fit],
        "plot_coin": [bd.fit_coin({"A": 0, "B": 15}, 20, prior=(0.5, 0.5), seed=1)],
        "plot_convergence": [fit],
        "plot_calibration": [bd.calibration(fit, loans)],
        "plot_reject_curve": [bd.reject_curve(fit, loans)],
        "plot_cost_curve": [bd.cost_curve(fit, loans, loss)],
        "plot_net_benefit": [bd.net_benefit(fit, loans, state="bad")],
        "plot_compare": [bd.compare({"one": fit, "same": fit}, loss, data=loans)],
        "plot_sample_size": [
            bd.sample_size({"bet": 1 - 2 * p, "pass": 0}, p, cost=1, n=[1, 50], simulate="tosses")
        ],
        "plot_portfolio": [
            bd.portfolio(fit.cases(loans), loss, {"a": None, "b": "reject"}, seed=1)
        ],
        "plot_roc": [bd.roc_curve(fit, loans)],
        "plot_approval": [bd.approval_curve(fit, loans, loss)],
        "plot_drift": [bd.drift(fit, loans)],
        "plot_risk_curve": [fit, one, lambda y, stake: ((y == "bad") - stake) ** 2],
        "plot_sensitivity": [fit.cases(loans), loss, ("approve", "bad"), [1, 5, 9]],
        "plot_rules": [rules],
        "plot_top_rules": [wordy],
        "plot_rule_graph": [wordy],
    }


@pytest.mark.parametrize("name", PLOTS)
def test_each_plot_draws_on_both_backends_with_nothing_cut_off(name, inputs):
    plot = partial(getattr(plots, name), *inputs[name], **OPTIONS.get(name, {}))
    collection = plot()
    assert isinstance(collection, PlotCollection)
    assert collection.data.data_vars
    figure = collection.get_viz("figure")
    figure.draw_without_rendering()
    drawn, (width, height) = figure.get_tightbbox(), figure.get_size_inches()
    assert min(drawn.x0, drawn.y0, width - drawn.x1, height - drawn.y1) > -0.01
    labelled = figure.axes[-1:] if name == "plot_portfolio" else figure.axes  # it has one x axis
    assert all(axes.get_xlabel() for axes in labelled if axes.axison)
    on_plotly = plot(backend="plotly").get_viz("figure")
    named = {trace.name for trace in on_plotly.data if trace.showlegend}
    assert named == legend(figure)
    # Given as many empty panels, it draws in those.
    given = plots.layout(collection.viz["panel"].values, backend="none")
    assert plot(plot_collection=given) is given
    assert all(given.viz["plot"].values)


def test_labels_stay_text(three):
    axes = list(three.data)[:2]
    figure = plots.plot_regions(three, *axes, bd.zero_one_table(three.states)).get_viz("figure")
    figure.draw_without_rendering()  # as mathtext, these labels would not parse
    assert legend(figure) >= {"_hidden", "\\$\\nosuch\\$", "<a href='x'>link</a>"}
    page = plots.plot_regions(three, *axes, backend="plotly").get_viz("figure")
    texts = [page.layout.xaxis.title.text, page.layout.yaxis.title.text]
    texts += [trace.name for trace in page.data if trace.showlegend]
    assert "&lt;b&gt;up&lt;/b&gt;" in texts
    assert not set("<$") & set("".join(texts))


def test_the_active_style_gives_the_colours(loss):
    with pyplot.style.context("arviz-vibrant"):
        lines = plots.plot_risk(loss).get_viz("plot").lines
        assert lines[0].get_color() == pyplot.rcParams["axes.prop_cycle"].by_key()["color"][0]


def test_five_classes_differ_in_shape_and_reject_takes_no_colour():
    styles = action_styles(
        xr.DataArray(np.ones(6), {"action": ["a", "reject", "b", "c", "d", "e"]})
    )
    assert len({style.marker for style in styles.values()}) == 6
    assert [style.color for style in styles.values()] == ["C0", "B3", "C1", "C2", "C3", "C4"]


def test_long_labels_keep_both_ends():
    lines = wrapped("start " + "middle " * 40 + "end", 20).split("\n")
    assert (lines[0][:5], lines[-1][-3:], len(lines)) == ("start", "end", 2)
    assert max(map(len, lines)) <= 20
    assert set(" ".join(lines).split()) == {"start", "middle", "…", "end"}
    assert wrapped("odds of default_payment_next_month = 1", 28).endswith(
        "\ndefault_payment_next_month = 1"
    )


def names(paths):
    assert all(path.read_bytes().startswith(b"\x89PNG") for path in paths)
    assert not pyplot.get_fignums()
    return {path.stem for path in paths}


def test_reports_save_what_applies(fit, loans, loss, rules, tmp_path):
    folder, result = tmp_path / "new" / "plots", fit.decide(loans, loss)
    assert names(reports.save_fit_plots(fit, folder)) == {"convergence", "shapes"}
    saved = reports.save_decision_plots(fit, loans, loss, result, folder)
    assert names(saved) == {"risk", "regions", "case", "reasons"}
    saved = reports.save_evaluation_plots(fit, None, loss, folder)
    assert names(saved) == {
        "calibration",
        "reject_curve",
        "net_benefit",
        "cost_curve",
        "roc",
        "approval",
    }
    assert names(reports.save_rule_plots(rules, folder)) == {"rules", "top_rules", "rule_graph"}


def test_reports_skip_what_does_not(fit, three, loans, rules, tmp_path):
    money = bd.loss_table({"approve": {"good": 0, "bad": loans["amount"]}, "decline": 900})
    saved = reports.save_decision_plots(fit, loans, money, fit.decide(loans, money), tmp_path)
    assert names(saved) == {"case", "reasons"}
    saved = reports.save_evaluation_plots(three, three.data, None, tmp_path)
    assert names(saved) == {"calibration", "reject_curve"}
    table = pd.DataFrame({"x": np.arange(20.0), "y": np.sin(np.arange(20))})
    line = bd.fit(table, "y", model="regression", seed=1)
    assert names(reports.save_fit_plots(line, tmp_path)) == {"convergence"}
    assert reports.save_evaluation_plots(line, table, None, tmp_path) == []
    assert reports.save_rule_plots(rules.isel(rule=[]), tmp_path) == []
    with pytest.raises(ValueError, match="is a file"):
        reports.save_rule_plots(rules, saved[0])


def test_importing_loads_no_backend():
    code = (
        "import sys; from bayesdecide.plots import *; import bayesdecide.plots.reports;"
        "print({'matplotlib', 'plotly', 'arviz_plots'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_case_of_a_chunked_result_is_drawn(fit, loans, loss):
    lazy = fit.decide(loans.chunk(obs=150), loss).isel(obs=3)
    expected = fit.decide(loans.isel(obs=[3]), loss)["risk"].squeeze()
    np.testing.assert_allclose(plots.plot_case(lazy).data["risk"], expected)


@pytest.mark.parametrize("name", ["plot_coin", "plot_compare", "plot_shapes"])
def test_tick_labels_of_narrow_panels_do_not_touch(name, inputs):
    coins = [bd.fit_coin(dict.fromkeys("ABC", 7_056), 14_324, seed=1)]
    given = coins if name == "plot_coin" else inputs[name]
    figure = getattr(plots, name)(*given).get_viz("figure")
    figure.draw_without_rendering()
    for axes in figure.axes:
        boxes = [label.get_window_extent() for label in axes.get_xticklabels() if label.get_text()]
        assert all(left.x1 + 3 < right.x0 for left, right in pairwise(boxes))
