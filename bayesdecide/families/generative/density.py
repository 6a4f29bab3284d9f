"""Each case's density under each class and draw, as matrix products. It needs no PyMC."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ...core.aliases import Floats
from ...core.labels import spelling
from ...core.samples import keyed_rng
from ...fit.columns import Values, flag_unfamiliar, read_columns
from ...kernels.compiling import kernel
from ...kernels.softmax import log_softmax, softmax
from ...predictive import StatePredictive, Unfamiliar
from .conjugate import LOG_TWO_PI, ConjugateParameters, MixtureParameters
from .encoding import EncodedRows, Encoding
from .outliers import FALSE_ALARMS, OutlierReference

_TREATMENT = "Missing values are integrated out, and a new level gets a probability from a prior."


@dataclass(frozen=True)
class EncodedTable:
    """A table's values by column, the same encoded, and the cases that hold an unseen value."""

    values: list[Values]
    rows: EncodedRows
    unseen: Unfamiliar


class JointDensity:
    """The draws as coefficients: a Gaussian's log density is linear in 1, x and products of x."""

    def __init__(self, draws: MixtureParameters) -> None:
        count, self.states, _, size = draws.mean.shape
        self.pairs = np.triu_indices(size)
        self.places = np.empty((size, size), np.intp)
        self.places[self.pairs] = self.places.T[self.pairs] = np.arange(len(self.pairs[0]))
        slopes = np.matvec(draws.precision, draws.mean)
        log_constants = draws.log_constants() - np.vecdot(slopes, draws.mean) / 2
        linear = [
            log_constants,
            slopes.reshape(count, self.states, -1),
            np.log(draws.share)[..., None],
        ]
        self.linear = np.concatenate(linear, axis=-1).T.copy()
        products = draws.precision[..., *self.pairs]
        self.quadratic = products.reshape(*products.shape[:2], -1).T.copy()
        self.log_levels = np.log(draws.levels).T.copy()

    def log_joint(self, rows: EncodedRows, *, relative: bool) -> Floats:
        """Return log p(x, state) over (case, state, draw); if `relative`, less any constant."""
        missing = np.isnan(rows.numbers)
        numbers, present = np.where(missing, 0, rows.numbers), ~missing.all(axis=1)
        terms = np.vstack([present, *numbers, np.ones(rows.cases)])
        joint = np.tensordot(terms, self.linear, (0, 0))
        if self.quadratic.size and (self.quadratic.shape[1] > 1 or not relative):
            first, second = self.pairs
            signs = np.where(first == second, -0.5, -1.0)[:, None]
            products = np.concatenate(signs * numbers[:, first] * numbers[:, second])
            joint += np.tensordot(products, self.quadratic, (0, 0))
        for block, case in np.argwhere(present & missing.any(axis=1)):
            self._integrate(numbers[block, :, case], missing[block, :, case], joint[case])
        _add_levels(rows.codes, self.log_levels, joint)
        return joint

    def _integrate(self, numbers: Floats, missing: NDArray[np.bool_], joint: Floats) -> None:
        """Integrate out one case's missing values, one at a time, by completing the square."""
        places = self.places[missing]
        slopes = self.linear[1:-1][missing]
        for slope, own in zip(slopes, places, strict=True):
            slope -= np.tensordot(numbers, self.quadratic[own], 1)
        precision = self.quadratic[places[:, missing]]
        while len(slopes):
            pivot, ratios = precision[0, 0], precision[1:, 0] / precision[0, 0]
            joint += (slopes[0] ** 2 / pivot + (LOG_TWO_PI - np.log(pivot))) / 2
            slopes = slopes[1:] - ratios * slopes[0]
            precision = precision[1:, 1:] - ratios[:, None] * precision[0, 1:]


class GenerativePredictor:
    """A generative model's posterior, ready for any number of tables."""

    def __init__(
        self,
        encoding: Encoding,
        draws: MixtureParameters,
        prior: ConjugateParameters,
        training: EncodedRows | OutlierReference,
        seed: int,
        *,
        latent: bool,
    ) -> None:
        self.encoding, self.draws, self.prior = encoding, draws, prior
        self.training, self.seed, self.latent = training, seed, latent

    def __call__(self, table: xr.Dataset, layout: xr.DataArray) -> StatePredictive:
        encoded = self.read(table)
        relative = self.log_joint(encoded, relative=True)
        return StatePredictive(
            layout=layout,
            probabilities=lambda cases: softmax(relative(cases)),
            exact_logs=lambda cases: log_softmax(relative(cases)),
            logits=relative,
            unfamiliar=replace(encoded.unseen, cases=self.outliers(encoded, FALSE_ALARMS)[1]),
            base_rate=self.draws.share.T,
            log_evidence=self.log_evidence(encoded),
            latent=self.latent,
        )

    def read(self, table: xr.Dataset) -> EncodedTable:
        """Check and encode a table, and find the values that training never showed."""
        columns, count = self.encoding.columns, table.sizes["obs"]
        values = read_columns(columns, table)
        unseen = flag_unfamiliar([column.name for column in columns], values, count, _TREATMENT)
        return EncodedTable(
            values, self.encoding.rows(values, np.full(count, -1, np.int32)), unseen
        )

    def outliers(self, encoded: EncodedTable, rate: float) -> tuple[Floats, NDArray[np.bool_]]:
        """Return each case's p-value, and whether it is unfamiliar at this rate of false alarms."""
        p_values = self.reference.p_values(encoded.rows)
        return p_values, (p_values <= rate) | encoded.unseen.cases

    def log_joint(
        self, encoded: EncodedTable, *, relative: bool = False
    ) -> Callable[[slice], Floats]:
        """Return a function of a slice of cases: log p(x, state) in the columns' own units.

        If `relative`, it may omit terms that are the same for all states.
        """
        density = self._density

        def read(cases: slice) -> Floats:
            rows = encoded.rows.take(cases)
            joint = density.log_joint(rows, relative=relative)
            if not relative:
                joint += self.encoding.log_jacobian(rows)[:, None, None]
            if encoded.unseen.cases[cases].any():
                self._add_unseen(encoded.values, cases, joint)
            return joint

        return read

    def log_evidence(self, encoded: EncodedTable) -> Callable[[slice], Floats]:
        """Return a function of a slice of cases: log p(x) over (case, draw)."""
        log_joint = self.log_joint(encoded)

        def read(cases: slice) -> Floats:
            joint = log_joint(cases)
            top = joint.max(axis=1, keepdims=True)
            joint -= top
            return top[:, 0] + np.log(np.exp(joint, out=joint).sum(axis=1))

        return read

    @cached_property
    def _density(self) -> JointDensity:
        return JointDensity(self.draws)

    @cached_property
    def reference(self) -> OutlierReference:
        if isinstance(self.training, OutlierReference):
            return self.training
        return OutlierReference(self.training, self.draws, self.prior, self.seed)

    def _add_unseen(self, values: list[Values], cases: slice, joint: Floats) -> None:
        """Draw a new level's probability in each class: about one case in all of training."""
        for column, own in zip(self.encoding.columns, values, strict=True):
            which = own.unfamiliar(cases)
            for at in np.unique(which[which >= 0]):
                if own.unseen[at] is not None:
                    rng = keyed_rng(self.seed, column.name, spelling(own.unseen[at]))
                    chance = rng.exponential(1 / (self.training.cases + 1), joint.shape[1:])
                    joint[which == at] += np.log(chance)


@kernel
def _add_levels(codes: NDArray[np.int32], log_levels: Floats, joint: Floats) -> None:
    for case, state in np.ndindex(joint.shape[:2]):
        total = joint[case, state]
        for code in codes[:, case]:
            if code >= 0:
                level = log_levels[code, state]
                for draw in range(len(total)):
                    total[draw] += level[draw]
