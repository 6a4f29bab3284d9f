"""``model="flexible"``: the additive scorecard, plus interactions where the data call for them."""

from dataclasses import dataclass, replace
from functools import wraps
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xarray as xr
from scipy import sparse

from ...core.aliases import Floats, Indexes
from ...fit.columns import read_columns
from ...fit.family import Effects, Explainer
from ...fit.terms import Levels, Term, coefficient_labels
from ...fit.training import Training
from ..scorecard.family import Additive, Scorecard
from ..scorecard.predictor import ScorecardPredictor
from .effects import FlexibleEffects
from .fitted import FlexibleFit
from .predictor import FlexiblePredictor
from .process import Process
from .reasons import FlexibleReasons

if TYPE_CHECKING:
    import pymc as pm

    from ...inference.likelihood import Likelihood


@dataclass(frozen=True)
class Flexible(Additive):
    """Without a `process` it is the additive model, draw for draw."""

    name = "flexible"
    process: Process | None = None

    @classmethod
    @wraps(vars(Scorecard)["learn"].__func__)  # whose signature names the options
    def learn(cls, training: Training, **options: Any) -> tuple[Self, Training]:
        card, training = super().learn(training, **options)
        return card._with_process(training, training.likelihood_weights()), training

    def _with_process(self, training: Training, weights: Floats | None) -> Self:
        """Learn the interactions' prior, from cases that each count `weights` times."""
        from .learning import learn_process

        # An interaction would undo what the user declared of a column.
        declared = [at for at, column in enumerate(self.columns) if column.declared]
        return replace(self, process=learn_process(self, training, declared, weights))

    @property
    def tuned_count(self) -> int:
        """How many of the kernel's weights were fitted to the outcomes."""
        return len(self.process.inputs) if self.process else 0

    def tuned_without(self, training: Training, rows: Indexes) -> Self:
        """Learn the interactions' prior again, without some of the training rows."""
        weights = training.likelihood_weights()
        weights = np.ones(training.cases) if weights is None else weights.copy()
        weights[rows] = 0
        return self._with_process(training, weights)

    def build(self, training: Training) -> "pm.Model":
        if self.process is None:
            return super().build(training)
        from ..scorecard.model import scorecard_model

        data = [values.data for values in read_columns(self.columns, training.table)]
        basis = self.process.basis(self.process.positions(data))
        design = sparse.hstack([self.design(training.table), sparse.csr_array(basis)], "csr")
        labels = coefficient_labels(self.terms, self.columns)
        labels += [f"(interactions) {at + 1}" for at in range(self.process.count)]
        # The basis has independent coefficients of one variance, as the levels of a category have.
        terms = [*self.terms, Term(-1, Levels(self.process.count), 1.0)]
        return scorecard_model(training, design, labels, terms, self)

    def likelihood(self, training: Training) -> "Likelihood":
        if self.process is None:
            return super().likelihood(training)
        from .likelihood import flexible_likelihood

        return flexible_likelihood(training, self, self.process)

    def _gradient_cost(self, training: Training) -> float:
        return super()._gradient_cost(training) if self.process is None else np.inf

    def predictor(self, posterior: xr.Dataset, seed: int) -> ScorecardPredictor:
        if self.process is None:
            return super().predictor(posterior, seed)
        return FlexiblePredictor(
            self.columns, self.terms, self.unseen_scales, self.process, posterior, seed
        )

    def explainer(self, predictor: ScorecardPredictor, training: Training) -> Explainer:
        if not isinstance(predictor, FlexiblePredictor):
            return super().explainer(predictor, training)
        return FlexibleReasons(predictor, training).of

    def effects(self, predictor: ScorecardPredictor, training: Training) -> Effects:
        if not isinstance(predictor, FlexiblePredictor):
            return super().effects(predictor, training)
        return FlexibleEffects(predictor, training)

    @property
    def purely_additive(self) -> bool:
        return self.process is None

    def settings(self) -> dict[str, Any]:
        additive = Additive.settings(replace(self, process=None))
        return additive | {"process": self.process and self.process.settings()}

    @classmethod
    def restore(cls, settings: dict[str, Any], training: Training, model: object) -> Self:
        process = settings["process"] and Process.restore(settings["process"])
        return replace(super().restore(settings, training, model), process=process)

    @classmethod
    def fit_class(cls) -> type[FlexibleFit]:
        return FlexibleFit
