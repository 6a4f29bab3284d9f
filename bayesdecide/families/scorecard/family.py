"""Scorecards: the log odds are a sum of terms, one or a few for each column.

``model="logistic"`` gives each numeric column a line, and ``model="additive"`` a learned shape.
"""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy import sparse

from ...core.aliases import Indexes
from ...core.blocks import one_blas_thread
from ...core.diagnostics import Diagnostics
from ...core.errors import LimitError, listing
from ...core.partitions import is_chunked
from ...fit.columns import Column, column_of, read_columns
from ...fit.family import GROUPS, Explainer, Family
from ...fit.terms import (
    SHAPES,
    Curve,
    Gap,
    Levels,
    Spikes,
    Term,
    coefficient_labels,
    design_matrix,
    line_through,
)
from ...fit.training import Training
from ...inference.settings import Sampling
from .declarations import Declarations, declared_shape, on_curve, with_neutral_missing
from .predictor import ScorecardPredictor
from .reasons import Reasons

if TYPE_CHECKING:
    import pymc as pm

    from ...fit.fitted import Fit
    from ...inference.likelihood import Likelihood

MAX_COEFFICIENTS = 3200
MAX_TIED_COEFFICIENTS = 1500  # not counting the largest category, whose Hessian is diagonal
_FEW_ROWS = 200  # times the states less one; with no more, the Hessian has a low rank
_CHECKED_ROWS = 100
_MOST_FOR_NUTS = 10**6  # products in one gradient

type PriorScale = float | Mapping[Hashable, float] | None


@dataclass(frozen=True)
class Scorecard(Family):
    """The columns, their terms with priors, and the prior scale of a value that training lacked."""

    columns: list[Column]
    terms: list[Term]
    unseen_scales: list[float]
    intercept_scale: float
    partitioned = weighted = True

    @classmethod
    def learn(  # type: ignore[override]
        cls,
        training: Training,
        *,
        prior_scale: PriorScale = None,
        intercept_scale: float = 5.0,
        monotone: Mapping[Hashable, Hashable] | None = None,
        special: Mapping[Hashable, Sequence[float]] | None = None,
        neutral_gaps: Sequence[Hashable] | None = None,
    ) -> tuple[Self, Training]:
        training = training.with_states()
        training.outcome()  # refuses unlabelled rows
        declared = Declarations.of(training, monotone, special, neutral_gaps)
        columns = [
            declared.column(column_of(training.table, name, load=True))
            for name in training.features
        ]
        columns = [cls._adapted(column) for column in columns]
        _refuse_too_many(columns, len(training.states or []), training.cases)

        def data(at: int) -> NDArray[Any]:
            values = columns[at].read(column_of(training.table, columns[at].name, load=True))
            return on_curve(columns[at], values.data)

        scales = _scales(prior_scale, training.features)
        intercept_scale = _positive(intercept_scale, "intercept_scale")
        terms, unseen = cls._terms(training, columns, data, scales, intercept_scale)
        return cls(columns, terms, unseen, intercept_scale), training

    @staticmethod
    def _adapted(column: Column) -> Column:
        """Return the column as this model reads it."""
        return column

    @staticmethod
    @abstractmethod
    def _terms(
        training: Training,
        columns: list[Column],
        data: Callable[[int], NDArray[Any]],
        scales: list[float | None],
        intercept_scale: float,
    ) -> tuple[list[Term], list[float]]:
        """Return the terms and the scales of unseen values."""

    def design(self, table: xr.Dataset) -> sparse.csr_array:
        """Return the design of a table, without the intercept."""
        data = [values.data for values in read_columns(self.columns, table)]
        return design_matrix(self.terms, data, table.sizes["obs"], intercept=False)

    def build(self, training: Training) -> "pm.Model":
        from .model import scorecard_model

        labels = coefficient_labels(self.terms, self.columns)
        design = self.design(training.table)
        return scorecard_model(training, design, labels, self.terms, self)

    def fit(
        self, training: Training, sampling: Sampling
    ) -> tuple["pm.Model | None", xr.DataTree, Diagnostics]:
        if is_chunked(training.table):
            return self._fit_from_table(training, sampling)
        products = self._gradient_cost(training)
        try:
            result = self._fit_from_table(training, sampling)
            if result[2].ok or products > _MOST_FOR_NUTS:
                return result
        except ValueError as error:
            if products > _MOST_FOR_NUTS:
                raise ValueError(
                    "Split HMC does not suit this posterior, and the table is too large for NUTS. "
                    "Use fewer features, or tighter priors with prior_scale=."
                ) from error
        return super().fit(training, sampling)

    def likelihood(self, training: Training) -> "Likelihood":
        """Return what the PyMC model's graph would give, straight from the table."""
        from .likelihood import scorecard_likelihood

        return scorecard_likelihood(training, self.columns, self.terms)

    def _gradient_cost(self, training: Training) -> float:
        """Return how many products one gradient of NUTS would take."""
        return training.cases * (1 + len(self.terms)) * (len(training.states or []) - 1)

    def _fit_from_table(
        self, training: Training, sampling: Sampling
    ) -> tuple[None, xr.DataTree, Diagnostics]:
        """Sample with the table's own likelihood, and the prior of a PyMC model of a few rows."""
        from ...inference.sampling import sample_checked
        from .model import check_likelihood

        few = replace(training, table=training.table.head(obs=_CHECKED_ROWS).compute())
        model = self.build(few)
        idata, diagnostics = sample_checked(model, sampling, self.likelihood(training))
        if diagnostics.ok:
            check_likelihood(model, self.likelihood(few), idata["posterior"].to_dataset())
        observed = training.observed(training.outcome().astype(np.int64))
        attrs = idata["observed_data" if training.weights is None else "posterior"].attrs
        idata["observed_data"] = observed.assign_attrs(attrs | observed.attrs)
        return None, idata, diagnostics

    def adjusted(self, posterior: xr.Dataset, training: Training) -> xr.Dataset:
        return with_neutral_missing(posterior, self.columns, self.terms, training)

    def groups(self, fit: "Fit") -> list[str]:
        """PyMC's prior draws ignore constraints, and a weighted likelihood cannot be drawn from."""
        if any(column.rises is not None for column in self.columns):
            return [name for name in GROUPS if not name.startswith("prior")]
        weighted = fit.training.weights is not None
        return [name for name in GROUPS if not (weighted and name == "prior_predictive")]

    def predictor(self, posterior: xr.Dataset, seed: int) -> ScorecardPredictor:
        return ScorecardPredictor(self.columns, self.terms, self.unseen_scales, posterior, seed)

    def explainer(self, predictor: ScorecardPredictor, training: Training) -> Explainer:
        return Reasons(predictor, training).of

    @property
    def plots(self) -> tuple[str, ...]:
        return ("shapes", "reasons") if self.columns else ()

    def inputs(self) -> list[Column]:
        return self.columns

    def settings(self) -> dict[str, Any]:
        settings = asdict(self)
        for saved, term in zip(settings["terms"], self.terms, strict=True):
            saved.update(kind=type(term.shape).__name__, prior=np.asarray(term.prior).tolist())
        return settings

    @classmethod
    def restore(cls, settings: dict[str, Any], training: Training, model: object) -> Self:
        columns = [Column(**column) for column in settings["columns"]]
        terms = [
            Term(term["column"], SHAPES[term["kind"]](**term["shape"]), term["prior"])
            for term in settings["terms"]
        ]
        return cls(columns, terms, settings["unseen_scales"], settings["intercept_scale"])


class Logistic(Scorecard):
    """A line for each numeric column, in standard deviations, and an effect for each level."""

    name = "logistic"

    @staticmethod
    def _terms(
        training: Training,
        columns: list[Column],
        data: Callable[[int], NDArray[Any]],
        scales: list[float | None],
        intercept_scale: float,
    ) -> tuple[list[Term], list[float]]:
        chosen = [scale or 1.0 for scale in scales]
        terms = []
        for at, column in enumerate(columns):
            variance = chosen[at] ** 2
            if column.levels is not None:
                terms.append(Term(at, Levels(len(column.levels)), variance))
                continue
            values = data(at)
            line = line_through(values)
            shape = declared_shape(line, column, values)
            if isinstance(shape, Curve):  # a line that ends before the outliers
                ends = line.entries(np.array(shape.knots))[0][1]
                terms.append(Term(at, shape, variance * np.outer(ends, ends) + 1e-4 * np.eye(2)))
            else:
                terms.append(Term(at, shape, variance))
            if column.has_gaps:
                terms.append(Term(at, Gap(), variance))
            if column.special:
                terms.append(Term(at, Spikes(column.special), variance))
        return terms, chosen


class Additive(Scorecard):
    """A curve for each numeric column and an effect for each level, shrunk by empirical Bayes."""

    name = "additive"

    @staticmethod
    def _adapted(column: Column) -> Column:
        """A special code gets a knot of its own, and need not share the missing values' effect."""
        return column.keeping(column.extent.codes) if column.extent else column

    @staticmethod
    def _terms(
        training: Training,
        columns: list[Column],
        data: Callable[[int], NDArray[Any]],
        scales: list[float | None],
        intercept_scale: float,
    ) -> tuple[list[Term], list[float]]:
        from .likelihood import scorecard_likelihood
        from .shrinkage import ShrinkageData, additive_terms

        # Copies agree with each other, which would pass for detail worth learning.
        rows: Indexes | slice = slice(None)
        groups = training.copies()
        if (groups != np.arange(len(groups))).any():
            rows = _one_of_each(groups, map(data, range(len(columns))))
            training = training.rows(rows)
        cases = ShrinkageData(
            lambda at: data(at)[rows],
            training.outcome(),
            training.likelihood_weights(),
            len(training.states or []),
            partial(scorecard_likelihood, training, columns),
        )
        with one_blas_thread():
            return additive_terms(columns, cases, scales, intercept_scale)


def _one_of_each(groups: Indexes, columns: Iterable[NDArray[Any]]) -> Indexes:
    """Return a row of each group, and more to show every level, extreme and missing value.

    It is drawn at random, since a customer's first row is not a typical one.
    """
    order = np.random.default_rng(0).permutation(len(groups))
    rows = order[np.unique(groups[order], return_index=True)[1]]
    for values in columns:
        if values.dtype.kind == "f":
            ends = (values == np.nanmin(values)) + 2 * (values == np.nanmax(values))
            values = np.where(np.isnan(values), -1, ends)
        kinds, firsts = np.unique(values, return_index=True)
        rows = np.append(rows, firsts[~np.isin(kinds, values[rows])])
    return rows


def _scales(prior_scale: PriorScale, features: Sequence[Hashable]) -> list[float | None]:
    if not isinstance(prior_scale, Mapping):
        prior_scale = {} if prior_scale is None else dict.fromkeys(features, prior_scale)
    if unknown := [name for name in prior_scale if name not in features]:
        raise ValueError(
            f"prior_scale names {listing(unknown)}, but the features are "
            f"{listing(features, most=30)}."
        )
    checked = {name: _positive(scale, "prior_scale") for name, scale in prior_scale.items()}
    return [checked.get(name) for name in features]


def _positive(scale: object, name: str) -> float:
    if not isinstance(scale, Real) or not 0 < float(scale) < np.inf:
        raise ValueError(f"{name} is {scale!r}; give a positive number, in log odds.")
    return float(scale)


def _refuse_too_many(columns: Sequence[Column], states: int, rows: int) -> None:
    levels = [len(column.levels) for column in columns if column.levels is not None]
    others = sum(1 + column.has_gaps for column in columns if column.levels is None)
    count, largest = (states - 1) * (sum(levels) + others), (states - 1) * max(levels, default=0)
    tied = count - largest if rows * (states - 1) > _FEW_ROWS else 0
    if count > MAX_COEFFICIENTS or tied > MAX_TIED_COEFFICIENTS:
        raise LimitError(
            f"The model would have {count:,} coefficients: one for each level and numeric column, "
            "and one more for such a column with missing values, in each state but the first. "
            f"The limit is {MAX_COEFFICIENTS:,}, and {MAX_TIED_COEFFICIENTS:,} beside the largest "
            "category. Choose fewer features, merge levels or states, or use model='naive'."
        )
