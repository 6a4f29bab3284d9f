"""`cluster`, and what a model of the features offers beyond probabilities."""

from collections.abc import Hashable, Sequence
from typing import cast

import numpy as np
import xarray as xr

from ...core.errors import plain
from ...core.labels import label_array
from ...core.samples import Seed, resolve_seed
from ...core.tables import Table
from ...fit.fitted import Fit
from ...fit.fitting import chosen_columns, train
from ...inference.settings import CHAINS, DRAWS, Sampling
from ...predictive import SAMPLE_DIMS, Draws
from .density import EncodedTable, GenerativePredictor
from .outliers import FALSE_ALARMS


class GenerativeFit(Fit):
    """A `Fit` of ``model="naive"``, ``"lda"`` or ``"qda"``, or from `cluster`.

    In every draw, ``predict(x) == prior() * likelihood(x) / evidence(x)``. Densities are in the
    columns' own units, and missing values are integrated out. All three describe the training
    cases, so a ``prior=`` changes only `predict`.

    Examples
    --------
    >>> import bayesdecide as bd
    >>> loans = bd.simulate_loans(300, seed=1)
    >>> fit, new = bd.fit(loans, "status", model="naive", seed=1), loans.head(obs=2)
    >>> posterior = fit.prior() * fit.likelihood(new) / fit.evidence(new)
    >>> bool(abs(posterior - fit.predict(new)).max() < 1e-12)
    True
    """

    def prior(self) -> xr.DataArray:
        """Return P(state), each state's share of all cases, over (chain, draw, state)."""
        layout = self._layout(xr.Dataset(coords={"obs": [0]})).isel(obs=0, drop=True)
        layout = layout.transpose(*SAMPLE_DIMS, "state").rename("prior")
        return layout.copy(data=self._generative.draws.share.reshape(layout.shape).copy())

    def likelihood(self, data: Table | None = None, *, log: bool = False) -> xr.DataArray:
        """Return p(x | state), or its logarithm, over (chain, draw, obs, state)."""
        predictor, table = self._generative, self._table(data)
        joint, log_prior = predictor.log_joint(self._read(table)), np.log(predictor.draws.share.T)
        cases = Draws(self._layout(table), SAMPLE_DIMS, lambda rows: joint(rows) - log_prior)
        return _as_density(cases.load(), "likelihood", log)

    def evidence(self, data: Table | None = None, *, log: bool = False) -> xr.DataArray:
        """Return p(x), the sum of prior times likelihood, or its log, over (chain, draw, obs)."""
        predictor, table = self._generative, self._table(data)
        layout = self._layout(table).isel(state=0, drop=True)
        cases = Draws(layout, SAMPLE_DIMS, predictor.log_evidence(self._read(table)))
        return _as_density(cases.load(), "evidence", log)

    def outliers(
        self, data: Table | None = None, *, false_alarms: float = FALSE_ALARMS
    ) -> xr.Dataset:
        """Score how unlike the training cases each case is.

        Parameters
        ----------
        data : table, optional
            The cases, by default the training ones.
        false_alarms : float
            The share of ordinary cases that may be marked. `decide` uses the default, 1 in 1,000.

        Returns
        -------
        Dataset
            Over ``obs``: ``p_value``, the chance that a case like those of training has less
            evidence; and ``unfamiliar``, where that is at most `false_alarms` or the case holds
            a level or a missing value that training never showed.
        """
        if not 0 < false_alarms < 1:
            raise ValueError(f"false_alarms is {false_alarms!r}; give a share between 0 and 1.")
        predictor, table = self._generative, self._table(data)
        p_value, unfamiliar = predictor.outliers(self._read(table), false_alarms)
        variables = {"p_value": ("obs", p_value), "unfamiliar": ("obs", unfamiliar)}
        return xr.Dataset(variables, {"obs": table["obs"]}, {"false_alarms": false_alarms})

    def profiles(self) -> xr.Dataset:
        """Describe each class or cluster in the columns' own units, by posterior means.

        Returns
        -------
        Dataset
            ``share`` (state); ``centre`` and ``spread`` (state, feature), each numeric column's
            mean and standard deviation; and ``frequency`` (state, level), for ``column=level``.
        """
        draws, encoding = self._generative.draws, self._generative.encoding
        shape, names = (len(self.states), len(encoding.scales)), list(self.training.features)
        covariance = np.linalg.inv(draws.precision.mean(axis=0))
        variance = np.broadcast_to(covariance.diagonal(0, -2, -1), draws.mean.shape[1:])
        centre = draws.mean.mean(axis=0).reshape(shape) * encoding.scales + encoding.centres
        return xr.Dataset(
            {
                "share": ("state", draws.share.mean(axis=0)),
                "centre": (("state", "feature"), centre),
                "spread": (("state", "feature"), variance.reshape(shape) ** 0.5 * encoding.scales),
                "frequency": (("state", "level"), draws.levels.mean(axis=0)),
            },
            coords={
                "state": label_array(self.states),
                "feature": label_array(names[at] for at in encoding.gaussians),
                "level": encoding.level_labels(),
            },
        )

    def __repr__(self) -> str:
        shares = cast(GenerativePredictor, self._predictor).draws.share.mean(axis=0)
        listed = ", ".join(f"{s!r} {p:.1%}" for s, p in zip(self.states[:8], shares, strict=False))
        if len(self.states) > 8:
            listed += ", ..."
        lines = [super().__repr__(), f"shares: {listed}"]
        if rivals := self.idata["posterior"].attrs.get("rivals"):
            lines.append(f"{rivals}.")
        return "\n  ".join(lines)

    def _read(self, table: xr.Dataset) -> EncodedTable:
        encoded = self._generative.read(table)
        encoded.unseen.announce()
        return encoded

    @property
    def _generative(self) -> GenerativePredictor:
        return cast(GenerativePredictor, self.checked()._predictor)


def _as_density(logs: xr.DataArray, name: str, log: bool) -> xr.DataArray:
    if not log:
        np.exp(logs.values, out=logs.values)
    return logs.rename(f"log_{name}" if log else name)


def cluster(
    data: Table,
    k: int,
    *,
    model: str = "qda",
    features: Sequence[Hashable] | None = None,
    exclude: Sequence[Hashable] | None = None,
    draws: int = DRAWS,
    chains: int = CHAINS,
    seed: Seed = None,
) -> GenerativeFit:
    """Group the rows by a mixture, p(x) = sum over clusters of P(cluster) p(x | cluster).

    Parameters
    ----------
    data : Dataset or data frame
        Features may be numbers, dates or labels, and may have missing values.
    k : int
        The number of clusters. Any that the data do not support get small shares. To choose
        it, pass several fits to `compare`.
    model : str
        ``"qda"`` gives each cluster its own covariance, ``"lda"`` one to them all, and ``"naive"``
        makes the features independent within a cluster.
    features, exclude, draws, chains, seed : optional
        As in `fit`.

    Returns
    -------
    GenerativeFit
        Its states are 0 to k - 1, the largest cluster first, and mean the same in every draw and
        for every seed. `predict` gives memberships; in `decide`, reject leaves a case unassigned.
        If the rows fit rival clusterings, the draws hold them all, and a warning says so.

    Examples
    --------
    >>> import pandas as pd
    >>> heights = pd.DataFrame({"cm": [171, 168, 175, 180, 173, 169, 92, 95, 90, 97]})
    >>> cluster(heights, 2, seed=1).predict().mean(("chain", "draw")).argmax("state").values
    array([0, 0, 0, 0, 0, 0, 1, 1, 1, 1])
    """
    sampling = Sampling(draws, chains, resolve_seed(seed))
    training = chosen_columns(data, None, features, exclude)
    return cast(
        GenerativeFit, train("cluster", training, {"k": plain(k), "model": model}, sampling)
    )
