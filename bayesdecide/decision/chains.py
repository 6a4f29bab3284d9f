"""A convergence check for draws that users pass directly: chains that disagree are refused."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ..core.aliases import Floats
from ..core.diagnostics import LENIENT, ConvergenceError, Diagnostics
from ..core.layouts import Reader
from ..kernels.compiling import kernel
from ..kernels.selection import sums_about

_MOST_CHAINS = 64
_F_CRITICAL = 12.0  # between over within variance; independent draws exceed it under once in 1e9
_FEWEST_DRAWS = 10  # in half a chain; with fewer, nothing tells a bad chain from bad luck


def as_draws(values: ArrayLike, name: str) -> ArrayLike:
    """Label a plain array as (sample) or (chain, draw), unless it cannot be that."""
    if isinstance(values, xr.DataArray) or np.ndim(values) != 2:
        return values
    chains, draws = np.shape(values)
    if chains > min(draws, _MOST_CHAINS):
        raise ValueError(
            f"An array of {name} is (sample) or (chain, draw), but this one would be {chains:,} "
            f"chains of {draws:,} draws. If it holds several cases, name its dims: "
            "xr.DataArray(values, dims=('sample', 'obs'))."
        )
    return xr.DataArray(np.asarray(values), dims=("chain", "draw"))


def require_mixed(read: Reader, source: xr.DataArray, samples: xr.DataArray, name: str) -> Reader:
    """Return a reader that checks the split R-hat of each block of `source` as it goes by.

    The last axis of a block holds the `samples`.
    """
    chains = _chain_count(samples)
    if not chains or samples.size // chains // 2 < _FEWEST_DRAWS:
        return read
    half = samples.size // chains // 2
    # Short chains have a noisy R-hat, so the limit rises to what chance alone could give.
    limit = max(LENIENT.r_hat, np.sqrt(1 + _F_CRITICAL * max(7 / (2 * chains - 1), 1) / half))

    def checked(rows: slice) -> Floats:
        block = read(rows)
        if (r_hat := _largest_r_hat(block.reshape(-1, block.shape[-1]), chains)) > limit:
            problem = f"R-hat is {r_hat:.3f} for {name}, above {LENIENT.r_hat}"
            draws = xr.DataTree.from_dict({"posterior": source.to_dataset(name="draws")})
            raise ConvergenceError(draws, Diagnostics("user", r_hat, np.nan, np.nan, 0, (problem,)))
        return block

    return checked


def _chain_count(samples: xr.DataArray) -> int:
    """Return how many equal chains the flattened draws hold end to end, or 0 if that is unknown."""
    if samples.dims[:1] == ("chain",):
        return samples.shape[0]
    if samples.ndim != 1 or "chain" not in samples.coords or not samples["chain"].ndim:
        return 0
    chain = samples["chain"].values
    count = len(np.unique(chain))
    runs = chain.reshape(count, -1) if len(chain) % count == 0 else None
    return count if runs is not None and (runs == runs[:, :1]).all() else 0


@kernel
def _largest_r_hat(draws: Floats, chains: int) -> float:
    """Return the largest split R-hat (Gelman et al. 2013) of (variable, draw) values."""
    length = draws.shape[1] // chains
    half, largest, means = length // 2, 1.0, np.empty(2 * chains)
    for row in range(len(draws)):
        origin, within = draws[row, 0], 0.0
        for part in range(len(means)):
            start = part // 2 * length + part % 2 * half
            total, squares = sums_about(draws[row, start : start + half], origin)
            means[part] = total / half
            within += (squares - total * total / half) / (half - 1) / len(means)
        between = means.var() * len(means) / (len(means) - 1)
        # Differences in the last digits are rounding, and say nothing of the chains.
        if between > 1e-24 * origin * origin:
            r_hat = np.sqrt(1 - 1 / half + between / max(within, 0.0))
            largest = r_hat if r_hat > largest else largest
    return largest
