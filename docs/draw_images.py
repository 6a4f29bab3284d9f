"""Redraw the pictures in docs/images from simulated data: python docs/draw_images.py."""

from pathlib import Path

import arviz as az
import numpy as np
import xarray as xr

import bayesdecide as bd
from bayesdecide import plots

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

    decisions = plots.layout(["risk", "regions"], size=(1240, 400))
    decisions.coords = {"panel": "risk"}
    plots.plot_risk(loss, fit=fit, plot_collection=decisions)
    decisions.coords = {"panel": "regions"}
    plots.plot_regions(
        fit, "income", "amount", loss, at={"housing": "rent"}, plot_collection=decisions
    )
    pictures = {
        "decisions": decisions,
        "shapes": plots.plot_shapes(fit, ["age", "years_employed", "region"]),
        "approval": plots.plot_approval(bd.approval_curve(fit, applicants, loss)),
        "rule_graph": plots.plot_rule_graph(simulated_rules(), top=7),
    }
    for name, picture in pictures.items():
        picture.savefig(FOLDER / f"{name}.png", dpi=75)


if __name__ == "__main__":
    main()
