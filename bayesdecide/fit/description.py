"""What ``print(fit)`` shows."""

from textwrap import fill
from typing import TYPE_CHECKING

from ..core.errors import listing
from ..core.labels import whole

if TYPE_CHECKING:
    from .fitted import Fit


def description(fit: "Fit") -> str:
    """Name the model, its features, all that the user declared, and the diagnostics."""
    training, columns, sizes = fit.training, fit.family.inputs(), fit.posterior.sizes
    target = "" if fit.target is None else f" of {fit.target!r}"
    states = f", states {listing(fit.states)}" if fit.states else ""
    parts = {
        "features": [listing([c.name for c in columns], most=60)] if columns else [],
        "monotone": [
            f"{c.name!r} to {fit.states[c.rises]!r}" for c in columns if c.rises is not None
        ],
        "special": [
            f"{listing(map(whole, c.special))} in {c.name!r}" for c in columns if c.special
        ],
        "neutral missing values in": [repr(c.name) for c in columns if c.neutral],
        "weights": [] if training.weights is None else [repr(training.weights)],
        "prior": [f"{state!r} {rate:.3g}" for state, rate in (training.prior or {}).items()],
    }
    lines = [
        f"Fit: {fit.family.name} model{target}{states}",
        f"{training.cases:,} cases, {len(columns)} feature{'' if len(columns) == 1 else 's'}, "
        f"{sizes['chain']} chains of {sizes['draw']:,} draws",
        *(fill(f"{name} {', '.join(each)}", 98) for name, each in parts.items() if each),
    ]
    return "\n".join(lines).replace("\n", "\n  ") + f"\n  {fit.diagnostics}"
