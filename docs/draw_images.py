"""Redraw the pictures in docs/images from simulated data: python docs/draw_images.py."""

import re
from contextlib import chdir
from pathlib import Path
from typing import Any

import arviz as az
import numpy as np
import xarray as xr

import bayesdecide as bd
from bayesdecide import plots

FOLDER = Path(__file__).resolve().parent / "images"


def simulated_rules() -> xr.Dataset:
    """Mine baskets in which a few items bring others."""
    items = ["tea", "jam", "bread", "butter", "pasta", "tomatoes", "basil", "soap"]
    rng = np.random.default_rng(1)
    held = rng.random((3000, len(items))) < 0.12
    for causes, effect, chance in [([0], 1, 0.4), ([2], 3, 0.6), ([2], 1, 0.3), ([4, 5], 6, 0.8)]:
        held[:, effect] |= held[:, causes].all(axis=1) & (rng.random(len(held)) < chance)
    return bd.credible(bd.apriori(bd.baskets(held, item=items), min_count=10, min_confidence=0.3))


def run_readme() -> dict[str, Any]:
    """Run the README's first example, which saves its own picture, and return its variables."""
    page = (FOLDER.parents[1] / "README.md").read_text(encoding="utf-8")
    names: dict[str, Any] = {}
    with chdir(FOLDER):
        exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], names)
    return names


def main() -> None:
    names = run_readme()
    fit, applicants, loss = names["fit"], names["applicants"], names["loss"]
    az.style.use("arviz-variat")

    decisions = plots.layout(["risk", "regions"], size=(1500, 520))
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
