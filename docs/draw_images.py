"""Redraw the pictures in docs/images from simulated data: python docs/draw_images.py."""

from pathlib import Path

import arviz as az
import numpy as np
import xarray as xr
from matplotlib import rc_context

import bayesdecide as bd
from bayesdecide import plots
from bayesdecide.plots.decisions import draw_risk, risk_lines
from bayesdecide.plots.drawing import Panel, figure
from bayesdecide.plots.regions import draw_regions, regions

FOLDER = Path(__file__).parent / "images"


def simulated_rules() -> xr.Dataset:
    """Mine baskets in which a few items bring others."""
    items = ["tea", "jam", "bread", "butter", "pasta", "tomatoes", "basil", "soap"]
    rng = np.random.default_rng(1)
    held = rng.random((3000, len(items))) < 0.12
    for causes, effect, chance in [([0], 1, 0.4), ([2], 3, 0.6), ([2], 1, 0.3), ([4, 5], 6, 0.8)]:
        held[:, effect] |= held[:, causes].all(axis=1) & (rng.random(len(held)) < chance)
    return bd.credible(bd.apriori(bd.baskets(held, item=items), min_count=10, min_confidence=0.3))


def main() -> None:
    az.style.use("arviz-variat")
    loans, applicants = bd.simulate_loans(3000, seed=1), bd.simulate_loans(1000, seed=2)
    fit = bd.fit(loans, "status", seed=1)
    costs = {"approve": {"good": 0, "bad": 2.5}, "decline": {"good": 1, "bad": 0}}
    loss = bd.loss_table(costs, reject=0.52)

    lines = risk_lines(loss, "bad")
    grid = regions(fit, "income", "amount", loss, {"housing": "rent"})

    def draw_map(panel: Panel) -> None:
        draw_regions(panel, fit, grid)
        panel.describe(title="decisions, pale if unsure")

    def draw_lines(panel: Panel) -> None:
        draw_risk(panel, lines)
        panel.describe(title="the action of least risk")

    with rc_context({"font.size": 9}):
        first = figure(lines, {"risk": draw_lines, "map": draw_map}, "matplotlib", size=(900, 330))
        first.savefig(FOLDER / "decisions.png")
    pictures = {
        "shapes": plots.plot_shapes(fit, ["age", "years_employed", "region"]),
        "cost_curve": plots.plot_cost_curve(bd.cost_curve(fit, applicants, loss)),
        "rule_graph": plots.plot_rule_graph(simulated_rules(), top=7),
    }
    for name, picture in pictures.items():
        picture.savefig(FOLDER / f"{name}.png", dpi=80)


if __name__ == "__main__":
    main()
