"""Whether a posterior can be trusted, and the error raised when it cannot."""

from dataclasses import dataclass
from typing import Any

import xarray as xr


@dataclass(frozen=True)
class Standard:
    """The largest R-hat and the least effective sample size that pass."""

    r_hat: float
    ess: float


STRICT = Standard(r_hat=1.01, ess=400)
# Draws that users bring cannot be extended, so they are refused only when plainly unreliable.
LENIENT = Standard(r_hat=1.05, ess=100)


@dataclass(frozen=True)
class Diagnostics:
    """The worst convergence figures over all free parameters.

    Attributes
    ----------
    sampler : str
        What made the draws: ``"exact"``, ``"split_hmc"``, ``"gibbs"``, ``"nutpie"``, ``"pymc"``
        or ``"user"``.
    r_hat : float
        The largest rank-normalised split R-hat (Vehtari et al. 2021).
    ess_bulk, ess_tail : float
        The least effective sample sizes.
    divergences : int
        The number of divergent transitions.
    problems : tuple of str
        What failed, and for which variable. It is empty if the posterior passed.
    """

    sampler: str
    r_hat: float
    ess_bulk: float
    ess_tail: float
    divergences: int
    problems: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether every check passed."""
        return not self.problems

    def __str__(self) -> str:
        return (
            f"{'converged' if self.ok else 'NOT converged'} ({self.sampler}): R-hat "
            f"{self.r_hat:.3f}, ESS {self.ess_bulk:,.0f} bulk and {self.ess_tail:,.0f} tail, "
            f"{self.divergences} divergences"
        )


class ConvergenceError(ValueError):
    """The posterior failed its checks.

    It carries ``idata`` and ``diagnostics`` for inspection, and ``fit`` where there is one.
    """

    def __init__(self, idata: xr.DataTree, diagnostics: Diagnostics, fit: Any = None) -> None:
        super().__init__(idata, diagnostics, fit)
        self.idata, self.diagnostics, self.fit = idata, diagnostics, fit

    def __str__(self) -> str:
        remedies = ["tighten the priors or drop parameters that the data cannot tell apart"]
        if self.diagnostics.divergences:
            remedies.insert(0, "write group effects in non-centred form (scale * standard normal)")
        if self.diagnostics.sampler == "gibbs":
            remedies = [
                "use fewer features or a simpler model",
                "fill in labels and missing values",
            ]
        if self.diagnostics.sampler == "user":
            remedies.insert(
                0, "sample with bayesdecide.sample(model), which tries harder by itself"
            )
        else:
            remedies.append("raise draws=")
        return (
            f"The posterior is not reliable enough to decide from: "
            f"{'; '.join(self.diagnostics.problems)}. To fix it, {', or '.join(remedies)}. "
            "The draws are in this error's .idata."
        )
