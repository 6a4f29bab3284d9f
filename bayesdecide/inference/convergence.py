"""R-hat and effective sample sizes (Vehtari et al. 2021) for all parameters at once.

The figures are ArviZ's. It loops over parameters in Python, which would take as long as sampling.
This is NumPy over blocks of parameters, so that a first fit has nothing to compile.
"""

import math
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy.special import ndtri

from ..core.aliases import Floats
from ..core.blocks import map_blocks, row_blocks
from ..core.diagnostics import STRICT, Diagnostics, Standard
from ..core.effective_size import geyer_ess
from ..core.labels import name_case

_TAILS = (0.05, 0.95)  # the paper's; ArviZ's default follows a setting for display
_UNUSABLE = np.array([[np.inf], [0.0], [0.0]])
_BLOCK_VALUES = 2**16
_DIRECT_LAGS = 64  # about the price of an FFT, which gives them all


def diagnose(
    idata: xr.DataTree,
    names: Sequence[str],
    sampler: str,
    standard: Standard = STRICT,
    *,
    walkers: int = 1,
) -> Diagnostics:
    """Check the named posterior variables, and the sampler's divergences.

    Each chain holds `walkers` independent runs end to end, and those are what is compared.
    """
    variables = [idata["posterior"][name].transpose(..., "chain", "draw") for name in names]
    arrays = [_by_walker(variable.values, walkers) for variable in variables]
    fixed = np.concatenate([_fixed_by_construction(v.values).ravel() for v in variables])
    if fixed.all():  # a posterior in which nothing moves is no evidence of convergence
        fixed[:] = False
    figures = np.concatenate([convergence_figures(array) for array in arrays], axis=1)
    _, chains, length = arrays[0].shape
    # Fixed entries vary only by rounding, so they get the figures of perfect mixing.
    perfect_ess = chains * (length - length % 2)
    figures[:, fixed] = [[1], [perfect_ess], [perfect_ess]]
    low, high = (np.concatenate([end(a, axis=2) for a in arrays]) for end in (np.min, np.max))
    problems = []
    finite = (np.isfinite(low) & np.isfinite(high)).all(axis=1)
    if not finite.all():
        problems.append(f"{_name_parameter(variables, int(finite.argmin()))} has NaN or inf draws")
    # A discrete parameter may be certain, and a Gibbs sweep draws every value afresh.
    may_stick = np.concatenate([np.full(len(a), a.dtype.kind == "f") for a in arrays]) & ~fixed
    stuck = may_stick[:, None] & (low == high)
    if sampler != "gibbs" and stuck.any():
        at = int(stuck.sum(axis=1).argmax())
        share = f"{stuck[at].sum()} of {chains} chains"
        problems.append(f"{_name_parameter(variables, at)} never moved in {share}")
        figures[:, stuck.all(axis=1)] = _UNUSABLE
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


def _by_walker(values: np.ndarray, walkers: int) -> np.ndarray:
    """Reshape (..., chain, draw) to (parameter, walker, draw)."""
    *shape, chains, length = values.shape
    return values.reshape(math.prod(shape), chains * walkers, length // walkers)


def _fixed_by_construction(values: np.ndarray) -> NDArray[np.bool_]:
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


def convergence_figures(draws: np.ndarray) -> Floats:
    """Return R-hat, bulk ESS and tail ESS as three rows, from (parameter, chain, draw).

    Where ArviZ gives no R-hat, that of one chain compares its halves, and that of a constant is 1.
    """
    count, chains, length = draws.shape
    if length < 4 or not count:
        return np.tile(_UNUSABLE, count)
    blocks = row_blocks(count, _BLOCK_VALUES // (chains * length))
    return np.concatenate(list(map_blocks(lambda rows: _figures(draws[rows]), blocks)), axis=1)


@np.errstate(all="ignore")
def _figures(draws: np.ndarray) -> Floats:
    draws = np.ascontiguousarray(draws, draws.dtype if draws.dtype.kind == "f" else float)
    count, chains, length = draws.shape
    halves = np.delete(draws, length // 2, axis=2) if length % 2 else draws
    halves = halves.reshape(count, 2 * chains, length // 2)
    order = _flat_order(halves.reshape(count, -1))
    ordered = halves.take(order)
    bulk = _ChainMoments(_normal_scores(ordered, order).reshape(halves.shape))

    middle = ordered.shape[1] // 2
    distance = abs(ordered - ordered[:, middle - 1 : middle + 1].mean(axis=1, keepdims=True))
    nearest = _flat_order(distance)
    folded = _normal_scores(distance.take(nearest), order.take(nearest))
    r_hat = np.fmax(bulk.r_hat(), _ChainMoments(folded.reshape(halves.shape)).r_hat())
    r_hat[np.isnan(r_hat)] = 1  # `diagnose` judges whether it should have moved

    if length % 2:  # the quantiles count the middle draws, which neither half has
        ordered = np.sort(draws.reshape(count, -1))
    cuts = [_quantile(ordered, tail)[:, None, None] for tail in _TAILS]
    tails = [_ChainMoments((halves <= cut).astype(float)).ess() for cut in cuts]
    finite = np.isfinite(ordered[:, [0, -1]]).all(axis=1)
    return np.where(finite, [r_hat, bulk.ess(), np.minimum(*tails)], _UNUSABLE)


def _flat_order(rows: Floats) -> NDArray[np.intp]:
    """Sort each row, as positions in the flattened array, by which NumPy indexes fastest."""
    order = rows.argsort(axis=1)
    order += np.arange(0, rows.size, rows.shape[1])[:, None]
    return order


def _quantile(ordered: Floats, prob: float) -> Floats:
    below, fraction = divmod((ordered.shape[1] - 1) * prob, 1)
    return np.quantile(ordered[:, int(below) : int(below) + 2], fraction, axis=1)


def _normal_scores(ordered: Floats, places: NDArray[np.intp]) -> Floats:
    """Rank-normalise each sorted row, and return the scores flat, at their original `places`."""
    size = ordered.shape[1]
    by_half_rank = _score_table(size)
    scores = np.tile(by_half_rank[::2], len(ordered))
    repeats = np.zeros(ordered.shape, bool)
    np.equal(ordered[:, 1:], ordered[:, :-1], out=repeats[:, :-1])
    # Ties share their mean rank. A run of them starts and ends where `repeats` changes.
    first, last = np.flatnonzero(np.diff(repeats.ravel(), prepend=False)).reshape(-1, 2).T
    repeats.ravel()[last] = True
    shared = by_half_rank[2 * (first % size) + last - first]
    scores[np.flatnonzero(repeats)] = shared.repeat(last - first + 1)
    placed = np.empty(ordered.size)
    placed[places.ravel()] = scores
    return placed


@lru_cache(maxsize=1)
def _score_table(size: int) -> Floats:
    """Return Blom's normal score for each of the ranks 1, 1.5, 2, ... `size`."""
    return ndtri((np.arange(2 * size - 1) / 2 + 1 - 3 / 8) / (size + 1 / 4))


class _ChainMoments:
    """The moments of a (parameter, chain, draw) array, which is centred in place."""

    def __init__(self, values: Floats) -> None:
        means = values.mean(axis=2, keepdims=True)
        values -= means
        self._centred = values
        self._between = means.var(axis=(1, 2), ddof=1)

    def r_hat(self) -> Floats:
        length = self._centred.shape[2]
        return np.sqrt((self._between / self._at_lag(0) + 1) * (length - 1) / length)

    def ess(self) -> Floats:
        at_lag, at_all_lags = cache(lambda lag: self._at_lag(lag).tolist()), cache(self._by_fft)

        def autocovariance(row: int, lag: int) -> float:
            return at_lag(lag)[row] if lag < _DIRECT_LAGS else at_all_lags(row)[lag]

        shape, rows = self._centred.shape[1:], enumerate(self._between.tolist())
        return np.array([geyer_ess(autocovariance, at, shape, b, shape[1])[1] for at, b in rows])

    def _at_lag(self, lag: int) -> Floats:
        _, chains, length = self._centred.shape
        products = np.vecdot(self._centred[..., : length - lag], self._centred[..., lag:])
        return products.sum(axis=1) / (chains * length)

    def _by_fft(self, row: int) -> list[float]:
        chains = self._centred[row]
        spectrum = np.fft.rfft(chains, 2 ** (2 * chains.shape[1] - 1).bit_length())
        return (np.fft.irfft(np.vecdot(spectrum.T, spectrum.T).real) / chains.size).tolist()


def _divergences(idata: xr.DataTree) -> int:
    if "sample_stats" in idata.children and "diverging" in idata["sample_stats"]:
        return int(idata["sample_stats"]["diverging"].sum())
    return 0


def _name_parameter(variables: list[xr.DataArray], position: int) -> str:
    for variable in variables:
        size = math.prod(variable.shape[:-2])
        if position < size:
            break
        position -= size
    dims = variable.dims[:-2]
    return f"{variable.name}[{name_case(variable, dims, position)}]" if dims else str(variable.name)
