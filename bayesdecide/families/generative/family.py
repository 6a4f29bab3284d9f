"""Naive Bayes, linear and quadratic discriminant analysis, and each with no labels at all."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import xarray as xr

from ...core.blocks import one_blas_thread
from ...core.diagnostics import OURS, Diagnostics
from ...core.errors import LimitError, listing, warn
from ...fit.columns import Column, read_columns
from ...fit.family import GROUPS, Family
from ...fit.training import MAX_STATES, Training
from ...inference.convergence import diagnose
from ...inference.settings import Sampled, Sampling, exact, stamped
from .conjugate import Belief, Tally
from .density import GenerativePredictor
from .encoding import Encoding, Rows
from .gibbs import exact_draws, gibbs_draws
from .modes import class_mode, cluster_mode
from .outliers import Reference
from .priors import fitted_prior, pulled
from .variables import as_datatree, from_posterior

if TYPE_CHECKING:
    import pymc as pm

    from ...fit.fitted import Fit

MAX_PARAMETERS = 60_000  # 2 GB of draws

_MODELS = ("naive", "lda", "qda")
_HARDER_PULLS = (0.1, 0.5, 2.5)  # tried in turn on chains that leave the best clustering
_MOST_THIN = 40
_AIM = 4 * OURS.ess  # at which R-hat is steady enough to pass for hundreds of parameters
_HOPELESS = 1.5 * OURS.ess / _MOST_THIN  # an ESS that no thinning will raise far enough


@dataclass(frozen=True)
class Start:
    """What sampling starts from: a prior, and tallies of the settled and of the other cases."""

    prior: Belief
    settled: Tally
    mode: Tally | None = None
    pulls: tuple[float, ...] = (0.0,)  # see `pulled`


@dataclass
class Generative(Family):
    """The encoded training cases and the prior, from which come both the model and the draws.

    `fit` centres the prior of clusters on a mode. A restored family has no `start`: it is sampled.
    """

    encoding: Encoding
    rows: Rows
    prior: Belief
    start: Start | None = None
    latent = False
    reference: Reference | None = None  # of the outliers, once the rows are gone

    @classmethod
    def learn(cls, training: Training) -> tuple[Self, Training]:  # type: ignore[override]
        training = training.with_states()
        states, shared = len(training.states or []), cls.name == "lda"
        encoding, rows = _encode(training, cls.name)
        unsettled = rows.unsettled()
        with one_blas_thread():
            settled = Tally.of(rows, ~unsettled, states, encoding.edges[-1])
            if unsettled.any():
                mode = class_mode(rows.take(unsettled), settled, encoding.edges, shared=shared)
                start = Start(mode.prior, settled, mode.tally)
            else:
                start = Start(fitted_prior(settled, encoding.edges, shared=shared), settled)
        return cls(encoding, rows, start.prior, start), training

    def build(self, training: Training) -> "pm.Model":
        from .model import generative_model

        return generative_model(self.encoding, self.prior, self.rows, training.states or [])

    @classmethod
    def fit_class(cls) -> "type[Fit]":
        from .fitted import GenerativeFit

        return GenerativeFit

    def groups(self, fit: "Fit") -> list[str]:
        """Leave out what PyMC cannot draw from a model that is written with Potentials."""
        absent = {
            "posterior_predictive": self.latent,
            "prior": bool(self.prior_potentials(fit.model)),
            "prior_predictive": True,
        }
        return [name for name in GROUPS if not absent.get(name)]

    def prior_potentials(self, model: "pm.Model") -> list[Any]:
        from .model import CASE_TERMS

        return [term for term in model.potentials if term.name not in CASE_TERMS]

    def fit(self, training: Training, sampling: Sampling) -> tuple[Any, xr.DataTree, Diagnostics]:
        """Draw without PyMC. Its model is built from the same rows and prior, when asked for."""
        assert self.start is not None
        states = training.states or []
        with one_blas_thread():
            if self.start.mode is None:
                draws = exact_draws(self.prior.updated(self.start.settled), sampling)
                return None, *exact(as_datatree(draws, self.encoding, states), sampling)
            for idata, diagnostics in self._attempts(self.start, states, sampling):  # noqa: B007
                if diagnostics.ok:
                    break
        if diagnostics.ok and (pull := idata["posterior"].attrs["pull"]) > self.start.pulls[0]:
            warn(
                "The rows fit several clusterings, and the chains settled only under a prior that "
                f"holds them to the best one with the weight of {pull:.0%} of the rows. Intervals "
                "leave out the others and are too narrow. Try fewer clusters or features, or "
                "model='lda' or 'naive'."
            )
        return None, *stamped(idata, diagnostics, sampling)

    def _attempts(self, start: Start, states: list[Any], sampling: Sampling) -> Iterator[Sampled]:
        """Thin the chains as far as they need. Only if that fails, try the next pull."""
        mode, rows = start.mode, self.rows.take(self.rows.unsettled())
        enough = sampling.enough()

        def run(pull: float, size: Sampling, thin: int) -> Sampled:
            assert mode is not None
            self.prior = pulled(start.prior, mode, pull)
            draws = gibbs_draws(self.prior.updated(start.settled), rows, mode, size, thin)
            idata = as_datatree(draws, self.encoding, states)
            idata["posterior"].attrs["pull"] = pull
            return idata, diagnose(idata, list(map(str, idata["posterior"].data_vars)), "gibbs")

        if sampling != enough:
            yield run(start.pulls[0], sampling, 2)
        for pull in start.pulls:
            yield (first := run(pull, enough, 1))
            ess = max(min(first[1].ess_bulk, first[1].ess_tail), 1)
            if ess > _HOPELESS or pull == start.pulls[-1]:
                yield run(pull, enough, min(max(math.ceil(_AIM / ess), 2), _MOST_THIN))

    def predictor(self, posterior: xr.Dataset, seed: int) -> GenerativePredictor:
        draws = from_posterior(posterior, self.encoding, self.prior)
        return GenerativePredictor(
            self.encoding, draws, self.prior, self.reference or self.rows, seed, latent=self.latent
        )

    def without_rows(self, fit: "Fit") -> Self:
        reference = cast(GenerativePredictor, fit._predictor).reference
        rows = _rows(self.encoding, fit.training.without_rows())
        return replace(self, rows=rows, start=None, reference=reference)

    def inputs(self) -> list[Column]:
        return self.encoding.columns

    def settings(self) -> dict[str, Any]:
        prior = [[array.shape, array.ravel().tolist()] for array in self.prior[:-1]]
        kept = {"reference": self.reference.settings()} if self.reference else {}
        return {"encoding": asdict(self.encoding), "prior": prior} | kept

    @classmethod
    def restore(cls, settings: dict[str, Any], training: Training, model: Any) -> Self:
        columns = [Column(**column) for column in settings["encoding"]["columns"]]
        encoding = Encoding(**settings["encoding"] | {"columns": columns})
        arrays = [np.reshape(values, shape) for shape, values in settings["prior"]]
        family = cls(encoding, _rows(encoding, training), Belief._make([*arrays, encoding.edges]))
        if "reference" in settings:
            family.reference = Reference.restore(settings["reference"], family.prior)
        return family


class Naive(Generative):
    """Features are independent within a class."""

    name = "naive"


class LDA(Generative):
    """Quantities are jointly Gaussian, with one covariance for all classes."""

    name = "lda"


class QDA(Generative):
    """Quantities are jointly Gaussian, with a covariance for each class."""

    name = "qda"


class Cluster(Generative):
    """One of the three models with no labels. The prior tells its classes apart."""

    name = "cluster"
    latent = True

    @classmethod
    def learn(  # type: ignore[override]
        cls, training: Training, *, k: int, model: str
    ) -> tuple[Self, Training]:
        _check_clusters(k, model, training.table.sizes["obs"])
        training = replace(training, states=list(range(k)))
        encoding, rows = _encode(training, model)
        if not encoding.quantities and not encoding.categories:
            raise ValueError(
                f"None of the features {listing(training.features)} varies, so there is nothing "
                "to cluster by. Give a table in which the rows differ."
            )
        with one_blas_thread():
            mode = cluster_mode(rows, k, encoding.edges, shared=model == "lda")
        # Two cases' worth in each cluster gives it a name, however few the rows.
        pull = max(0.01, 2 * np.count_nonzero(mode.tally.cases) / rows.cases) if k > 1 else 0.0
        pulls = float(pull), *(harder for harder in _HARDER_PULLS if harder > 2 * pull)
        start = Start(mode.prior, mode.tally.times(0), mode.tally, pulls)
        return cls(encoding, rows, start.prior, start), training


def _check_clusters(k: Any, model: Any, rows: int) -> None:
    if not isinstance(k, Integral) or not 1 <= int(k) <= rows:
        raise ValueError(
            f"k is {k!r}; give a whole number of clusters from 1 to the {rows:,} rows."
        )
    if int(k) > MAX_STATES:
        raise LimitError(f"k is {k}; the limit is {MAX_STATES}. Cluster in stages.")
    if model not in _MODELS:
        raise ValueError(f"model is {model!r}; give one of {listing(_MODELS)}.")


def _encode(training: Training, model: str) -> tuple[Encoding, Rows]:
    encoding = Encoding.learn(training.table, training.features, independent=model == "naive")
    states, (blocks, size) = len(training.states or []), encoding.blocks
    groups = 1 if model == "lda" else states
    count = states * (blocks * size + encoding.edges[-1]) + groups * blocks * size**2
    if count > MAX_PARAMETERS:
        simpler = listing(_MODELS[: _MODELS.index(model)])
        raise LimitError(
            f"The {model} model would have {count:,} parameters; the limit is {MAX_PARAMETERS:,}. "
            f"Choose fewer features{f', or a model among {simpler}' * (model != 'naive')}."
        )
    return encoding, _rows(encoding, training)


def _rows(encoding: Encoding, training: Training) -> Rows:
    if training.target is None:
        labels = np.full(training.table.sizes["obs"], -1, np.int32)
    else:
        labels = training.outcome(allow_unlabelled=True)
    return encoding.rows(read_columns(encoding.columns, training.table), labels)
