"""Naive Bayes, linear and quadratic discriminant analysis, and each with no labels at all."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict, dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import xarray as xr

from ...core.blocks import one_blas_thread
from ...core.diagnostics import STRICT, Diagnostics
from ...core.errors import LimitError, listing, warn
from ...fit.columns import Column, read_columns
from ...fit.family import GROUPS, Family
from ...fit.training import MAX_STATES, Training
from ...inference.convergence import diagnose
from ...inference.settings import Sampled, Sampling, exact, stamped
from .conjugate import ConjugateParameters, MixtureParameters, SufficientStatistics
from .density import GenerativePredictor
from .encoding import EncodedRows, Encoding
from .gibbs import GibbsChains, Mixture, MixtureMode, exact_draws
from .modes import class_mode, cluster_modes
from .outliers import OutlierReference
from .priors import cluster_prior, fitted_prior
from .relabelling import RIVAL_SHARE, Relabeller
from .variables import as_datatree, from_posterior

if TYPE_CHECKING:
    import pymc as pm
    from pytensor.graph import Variable

    from ...fit.fitted import Fit

MAX_PARAMETERS = 60_000  # 2 GB of draws

_MODELS = ("naive", "lda", "qda")
_LEAST_RIVALRY = 0.05  # the share of draws in rival clusterings that gets a warning
_UNMIXED_R_HAT = 1.1  # above which the chains may be in clusterings that the search missed
_WARM_UP = 200
_MOST_THIN = 40  # or on small tables as much as `_WORK` pays for
_WORK = 3e6
_MOST_THIN_GROWTH = 16
_TARGET_ESS = 2.5 * STRICT.ess  # at which R-hat is likely to pass


@dataclass(frozen=True)
class GibbsStart:
    """The statistics of the complete cases, and the modes found for the incomplete ones."""

    complete: SufficientStatistics
    modes: Sequence[MixtureMode] = ()  # the best first


@dataclass
class Generative(Family):
    """The encoded training cases and the prior, from which come both the model and the draws.

    A restored family has no `start`: it is sampled. `centres` are the standardised means of
    clusters whose prior has unknown scales; NUTS starts there.
    """

    encoding: Encoding
    rows: EncodedRows
    prior: ConjugateParameters
    start: GibbsStart | None = None
    centres: list[list[float]] | None = None
    latent = False
    reference: OutlierReference | None = None  # of the outliers, once the rows are gone

    @classmethod
    def learn(cls, training: Training) -> tuple[Self, Training]:  # type: ignore[override]
        training = training.with_states()
        states, shared = len(training.states or []), cls.name == "lda"
        encoding, rows = _encode(training, cls.name)
        incomplete = rows.incomplete()
        with one_blas_thread():
            complete = SufficientStatistics.of(rows, ~incomplete, states, encoding.edges[-1])
            if incomplete.any():
                prior, mode = class_mode(
                    rows.take(incomplete), complete, encoding.edges, shared=shared
                )
                return cls(encoding, rows, prior, GibbsStart(complete, [mode])), training
            prior = fitted_prior(complete, encoding.edges, shared=shared)
        return cls(encoding, rows, prior, GibbsStart(complete)), training

    def build(self, training: Training) -> "pm.Model":
        from .model import generative_model

        states = training.states or []
        return generative_model(self.encoding, self.prior, self.rows, states, self.centres)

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

    def prior_potentials(self, model: "pm.Model") -> "list[Variable]":
        from .model import CASE_TERMS

        return [term for term in model.potentials if term.name not in CASE_TERMS]

    def fit(self, training: Training, sampling: Sampling) -> tuple[None, xr.DataTree, Diagnostics]:
        """Draw without PyMC. Its model is built from the same rows and prior, when asked for."""
        assert self.start is not None
        states = training.states or []
        with one_blas_thread():
            if self.start.modes:
                return None, *stamped(*self._sample(self.start, states, sampling), sampling)
            draws = exact_draws(self.prior.updated(self.start.complete), sampling)
        return None, *exact(as_datatree(draws, self.encoding, states), sampling)

    def _sample(self, start: GibbsStart, states: list[Hashable], sampling: Sampling) -> Sampled:
        return self._gibbs(start, states, sampling, lambda draws: draws)

    def _gibbs(
        self,
        start: GibbsStart,
        states: list[Hashable],
        sampling: Sampling,
        relabel: Callable[[MixtureParameters], MixtureParameters],
    ) -> Sampled:
        """Run the chains, with more thinning each time, until they converge or reach the limit."""
        rows = self.rows.take(self.rows.incomplete())
        mixture = Mixture(self.prior if self.latent else self.prior.updated(start.complete), rows)
        chains = GibbsChains.at(mixture, start.modes, sampling)
        chains.run(1, _WARM_UP)
        draws, thin = chains.run(sampling.draws, 1), 1
        most = max(_MOST_THIN, _WORK // mixture.work)
        while True:
            idata = as_datatree(relabel(draws.point), self.encoding, states, draws.scales)
            idata["posterior"].attrs["thin"] = thin
            diagnostics = diagnose(idata, list(map(str, idata["posterior"].data_vars)), "gibbs")
            if diagnostics.ok or 2 * thin > most:
                return idata, diagnostics
            ess = max(min(diagnostics.ess_bulk, diagnostics.ess_tail), 1)
            step = int(min(max(math.ceil(_TARGET_ESS / ess), 2), _MOST_THIN_GROWTH, most // thin))
            draws, thin = draws.every(step), thin * step
            if self.latent and diagnostics.r_hat > _UNMIXED_R_HAT:
                chains.add_rivals()
                draws = chains.run(sampling.enough().draws, thin)
            else:
                draws = draws.then(chains.run(sampling.enough().draws - draws.length, thin))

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
        reference = {"reference": self.reference.settings()} if self.reference else {}
        return {
            "encoding": asdict(self.encoding),
            "prior": prior,
            "centres": self.centres,
        } | reference

    @classmethod
    def restore(cls, settings: dict[str, Any], training: Training, model: object) -> Self:
        columns = [Column(**column) for column in settings["encoding"]["columns"]]
        encoding = Encoding(**settings["encoding"] | {"columns": columns})
        arrays = [np.reshape(values, shape) for shape, values in settings["prior"]]
        prior = ConjugateParameters._make([*arrays, encoding.edges])
        family = cls(encoding, _rows(encoding, training), prior, None, settings.get("centres"))
        if "reference" in settings:
            family.reference = OutlierReference.restore(settings["reference"], prior)
        return family


class Naive(Generative):
    """Features are independent within a class."""

    name = "naive"


class LDA(Generative):
    """Numeric columns are jointly Gaussian, with one covariance for all classes."""

    name = "lda"


class QDA(Generative):
    """Numeric columns are jointly Gaussian, with a covariance for each class."""

    name = "qda"


class Cluster(Generative):
    """One of the three models with no labels. Its prior is the same for every cluster."""

    name = "cluster"
    latent = True

    @classmethod
    def learn(  # type: ignore[override]
        cls, training: Training, *, k: int, model: str
    ) -> tuple[Self, Training]:
        _check_clusters(k, model, training.table.sizes["obs"])
        training = replace(training, states=list(range(k)))
        encoding, rows = _encode(training, model)
        if not encoding.gaussians and not encoding.categories:
            raise ValueError(
                f"None of the features {listing(training.features)} varies, so there is nothing "
                "to cluster by. Give a table in which the rows differ."
            )
        empty = SufficientStatistics.empty(rows, k, encoding.edges[-1])
        prior = cluster_prior(empty, encoding.edges, shared=model == "lda")
        with one_blas_thread():
            modes = cluster_modes(Mixture(prior, rows))
        centres = modes[0].point.mean.reshape(k, -1).tolist()
        return cls(encoding, rows, prior, GibbsStart(empty, modes), centres), training

    def _sample(self, start: GibbsStart, states: list[Hashable], sampling: Sampling) -> Sampled:
        """Relabel the draws, and report rival clusterings."""
        relabel = Relabeller(self.rows, start.modes[0].point)
        idata, diagnostics = self._gibbs(start, states, sampling, relabel)
        draws = from_posterior(idata["posterior"].to_dataset(), self.encoding, self.prior)
        moved = relabel.moved(draws)
        rivals = moved > RIVAL_SHARE
        if rivals.mean() >= _LEAST_RIVALRY:
            idata["posterior"].attrs["rivals"] = report = (
                f"The rows fit several clusterings: {rivals.mean():.0%} of the draws follow rivals "
                f"of the best one, which move about {moved[rivals].mean():.0%} of the rows. "
                "Memberships and profiles mix them"
            )
            if diagnostics.ok:
                warn(f"{report}. Try another k, fewer features or another model.")
            else:
                diagnostics = replace(diagnostics, problems=(*diagnostics.problems, report))
        return idata, diagnostics


def _check_clusters(k: int, model: str, rows: int) -> None:
    if not isinstance(k, Integral) or not 1 <= int(k) <= rows:
        raise ValueError(
            f"k is {k!r}; give a whole number of clusters from 1 to the {rows:,} rows."
        )
    if int(k) > MAX_STATES:
        raise LimitError(f"k is {k}; the limit is {MAX_STATES}. Cluster in stages.")
    if model not in _MODELS:
        raise ValueError(f"model is {model!r}; give one of {listing(_MODELS)}.")


def _encode(training: Training, model: str) -> tuple[Encoding, EncodedRows]:
    labelled = training.target is not None
    encoding = Encoding.learn(training.table, training.features, model=model, labelled=labelled)
    states, (blocks, size) = len(training.states or []), encoding.blocks
    groups = 1 if model == "lda" else states
    count = states * (blocks * size + encoding.edges[-1]) + groups * blocks * size**2
    if count > MAX_PARAMETERS:
        simpler = _MODELS[: _MODELS.index(model)]
        alternative = f", or a model among {listing(simpler)}" if simpler else ""
        raise LimitError(
            f"The {model} model would have {count:,} parameters; the limit is {MAX_PARAMETERS:,}. "
            f"Choose fewer features{alternative}."
        )
    return encoding, _rows(encoding, training)


def _rows(encoding: Encoding, training: Training) -> EncodedRows:
    if training.target is None:
        labels = np.full(training.table.sizes["obs"], -1, np.int32)
    else:
        labels = training.outcome(allow_unlabelled=True)
    return encoding.rows(read_columns(encoding.columns, training.table), labels)
