"""Credible intervals over draws."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr
from arviz_base import rcParams

from ..core.aliases import Floats
from ..core.samples import SampleDims, find_sample_dims

CI_BOUND = ["lower", "upper"]


@dataclass(frozen=True)
class Interval:
    """A credible interval's mass and kind.

    It gives the same bounds as ArviZ's ``eti`` and ``hdi``, but by selection over whole blocks
    rather than case by case, and with infinite draws allowed.
    """

    prob: float
    kind: str

    @classmethod
    def resolve(cls, ci_prob: float | None = None, ci_kind: str | None = None) -> Self:
        """Fill in what is not given from ArviZ's rcParams."""
        prob = rcParams["stats.ci_prob"] if ci_prob is None else ci_prob
        kind = rcParams["stats.ci_kind"] if ci_kind is None else ci_kind
        if not 0 < prob < 1:
            raise ValueError(f"ci_prob is {prob!r}; give a mass between 0 and 1, such as 0.89.")
        if kind not in ("eti", "hdi"):
            raise ValueError(f"ci_kind is {kind!r}; give 'eti' or 'hdi'.")
        return cls(float(prob), kind)

    @property
    def attrs(self) -> dict[str, float | str]:
        """What a result records about its intervals."""
        return {"ci_prob": self.prob, "ci_kind": self.kind}

    def bounds(self, draws: Floats, *, overwrite: bool = False) -> Floats:
        """Replace the last axis, the draws, by (lower, upper). `overwrite` lets it reorder them."""
        if self.kind == "hdi":
            return self._hdi(draws if overwrite else np.array(draws, dtype=float))
        from .selection import tail_quantiles

        rows = np.require(draws, float, ["C", "W"]).reshape(-1, draws.shape[-1])
        bounds = np.empty((len(rows), 2))
        tail_quantiles(rows, (1 - self.prob) / 2, bounds)
        return bounds.reshape(*draws.shape[:-1], 2)

    def of(self, draws: xr.DataArray, sample_dims: SampleDims = None) -> xr.DataArray:
        """Replace the sample dims by ``ci_bound``."""
        dims = find_sample_dims(draws, named=sample_dims)
        size = int(np.prod([draws.sizes[dim] for dim in dims]))
        bounds = xr.apply_ufunc(
            lambda x: self.bounds(x.reshape(*x.shape[: x.ndim - len(dims)], size)),
            draws,
            input_core_dims=[dims],
            output_core_dims=[["ci_bound"]],
            keep_attrs=False,
        )
        return bounds.assign_coords(ci_bound=CI_BOUND).assign_attrs(self.attrs)

    def _hdi(self, work: Floats) -> Floats:
        work.sort(axis=-1)
        span = int(self.prob * work.shape[-1])
        with np.errstate(invalid="ignore"):
            widths = work[..., span:] - work[..., : work.shape[-1] - span]
        start = np.where(np.isnan(widths), 0, widths).argmin(axis=-1, keepdims=True)
        return np.take_along_axis(work, start + np.array([0, span]), axis=-1)
