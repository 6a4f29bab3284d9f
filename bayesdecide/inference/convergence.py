"""R-hat and effective sample sizes (Vehtari et al. 2021) for all parameters at once.

The figures are ArviZ's. It loops over parameters in Python, which would take as long as sampling.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy.special import ndtri

from ..core.aliases import Floats
from ..core.blocks import map_blocks, row_blocks
from ..core.diagnostics import OURS, Diagnostics, Standard
from ..core.labels import name_case
from ..kernels.autocorrelation import variance_and_ess
from ..kernels.compiling import kernel
from ..kernels.intervals import Interval

_TAILS = Interval(0.9, "eti")


def diagnose(
    idata: xr.DataTree, names: Sequence[str], sampler: str, standard: Standard = OURS
) -> Diagnostics:
    """Check the named posterior variables, and the sampler's divergences."""
    variables = [idata["posterior"][name].transpose(..., "chain", "draw") for name in names]
    arrays = [v.values.reshape(math.prod(v.shape[:-2]), *v.shape[-2:]) for v in variables]
    draws = np.concatenate(arrays, dtype=float)
    fixed = np.concatenate([_fixed_by_construction(v.values).ravel() for v in variables])
    fixed &= not fixed.all()
    draws[fixed] = 0  # their rounding errors need not mix
    figures = convergence_figures(draws)
    problems = []
    if not (finite := np.isfinite(draws).all(axis=(1, 2))).all():
        problems.append(f"{_name_parameter(variables, int(finite.argmin()))} has NaN or inf draws")
    # A discrete parameter may be certain, and a Gibbs sweep draws every value afresh.
    may_stick = np.concatenate([np.full(len(a), a.dtype.kind == "f") for a in arrays]) & ~fixed
    stuck = may_stick[:, None] & (draws == draws[..., :1]).all(axis=2)
    if sampler != "gibbs" and stuck.any():
        at = int(stuck.sum(axis=1).argmax())
        chains = f"{stuck[at].sum()} of {stuck.shape[1]} chains"
        problems.append(f"{_name_parameter(variables, at)} never moved in {chains}")
        figures[:, stuck.all(axis=1)] = [[np.inf], [0.0], [0.0]]
    r_hat, bulk, tail = figures[0].max(), figures[1].min(), figures[2].min()
    divergences = _divergences(idata)
    if not r_hat <= standard.r_hat:
        where = _name_parameter(variables, int(figures[0].argmax()))
        problems.append(f"R-hat is {r_hat:.3f} for {where}, above {standard.r_hat}")
    if not min(bulk, tail) >= standard.ess:
        where = _name_parameter(variables, int(figures[1:].min(axis=0).argmin()))
        problems.append(f"ESS is {min(bulk, tail):.0f} for {where}, below {standard.ess:.0f}")
    if divergences:
        problems.append(f"{divergences} transitions diverged")
    return Diagnostics(sampler, float(r_hat), float(bulk), float(tail), divergences, (*problems,))


def _fixed_by_construction(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Mark the entries of a (..., chain, draw) variable that no sampler could move.

    They are the ones on the diagonal of a correlation matrix, the zeros and the leading one of a
    Cholesky factor, and the only entry of a simplex or of a sum to zero.
    """
    shape = values.shape[:-2]
    if values.dtype.kind != "f" or not (1 in shape or (len(shape) > 1 and shape[-1] == shape[-2])):
        return np.zeros(shape, bool)
    low, high = values.min(axis=(-2, -1)), values.max(axis=(-2, -1))
    zero = (low == 0) & (high == 0)
    one = np.maximum(high - 1, 1 - low) <= 16 * np.finfo(values.dtype).eps
    if 1 in shape:
        return np.full(shape, zero.all() or one.all())
    diagonal = np.eye(shape[-1], dtype=bool)
    fixed = np.where(diagonal, one, zero)
    return fixed & ~fixed.all(axis=(-2, -1), keepdims=True)


def convergence_figures(draws: Floats) -> Floats:
    """Return R-hat, bulk ESS and tail ESS as three rows, from (parameter, chain, draw)."""
    count, _, length = draws.shape
    half = length // 2
    if half < 2:
        return np.tile([[np.inf], [0.0], [0.0]], count)
    split = np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)
    size = split[0].size
    # The normal score of each rank, in half steps because ties share their mean rank.
    scores = ndtri((np.arange(2 * size - 1) / 2 + 1 - 3 / 8) / (size + 1 / 4))
    parts = map_blocks(lambda rows: _figures(split[rows], scores), row_blocks(count, 2**16 // size))
    return np.concatenate(list(parts), axis=1)


def _figures(split: Floats, scores: Floats) -> Floats:
    flat = split.reshape(len(split), -1)

    def normalised(values: Floats) -> Floats:
        return _rank_scores(values, values.argsort(axis=1), scores).reshape(split.shape)

    with np.errstate(invalid="ignore", divide="ignore"):
        bulk = normalised(flat)
        folded = normalised(abs(flat - np.median(flat, axis=1, keepdims=True)))
        tails = [_ess(split <= cut[:, None, None]) for cut in _TAILS.bounds(flat).T]
        r_hat = np.fmax(_r_hat(bulk), _r_hat(folded))
    # A parameter that never moves has no R-hat. `diagnose` judges whether it should have moved.
    r_hat = np.where(np.isfinite(flat).all(axis=1), np.where(np.isnan(r_hat), 1, r_hat), np.inf)
    return np.stack([r_hat, _ess(bulk), np.minimum(*tails)])


def _r_hat(chains: Floats) -> Floats:
    within = chains.var(axis=2, ddof=1).mean(axis=1)
    return np.sqrt(chains.mean(axis=2).var(axis=1, ddof=1) / within + 1 - 1 / chains.shape[2])


def _ess(chains: NDArray[Any]) -> Floats:
    means = chains.mean(axis=2, keepdims=True)
    pairs = zip(chains - means, means.var(axis=(1, 2), ddof=1), strict=True)
    return np.array([variance_and_ess(centred, between)[1] for centred, between in pairs])


@kernel
def _rank_scores(values: Floats, order: NDArray[np.intp], scores: Floats) -> Floats:
    ranked = np.empty(values.shape)
    for row in range(len(values)):
        first = 0
        while first < values.shape[1]:
            last, value = first, values[row, order[row, first]]
            while last + 1 < values.shape[1] and values[row, order[row, last + 1]] == value:
                last += 1
            for tied in range(first, last + 1):
                ranked[row, order[row, tied]] = scores[first + last]
            first = last + 1
    return ranked


def _divergences(idata: xr.DataTree) -> int:
    if "sample_stats" in idata.children and "diverging" in idata["sample_stats"]:
        return int(idata["sample_stats"]["diverging"].sum())
    return 0


def _name_parameter(variables: list[xr.DataArray], position: int) -> str:
    for variable in variables:
        if position < (size := int(np.prod(variable.shape[:-2]))):
            break
        position -= size
    dims = variable.dims[:-2]
    return f"{variable.name}[{name_case(variable, dims, position)}]" if dims else str(variable.name)
