"""What `Fit` needs of a kind of model. Nothing here imports PyMC."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.aliases import Floats
from ..core.diagnostics import Diagnostics
from ..core.errors import listing
from ..core.layouts import Reader
from ..inference.settings import Sampling
from .columns import Column
from .training import Training

if TYPE_CHECKING:
    import pymc as pm

# The name in `fit(model=...)` and in saved files, and the module and class behind it.
BUILT_IN = {
    "additive": "scorecard.family.Additive",
    "logistic": "scorecard.family.Logistic",
    "naive": "generative.family.Naive",
    "lda": "generative.family.LDA",
    "qda": "generative.family.QDA",
    "regression": "regression.family.Regression",
}
_OTHERS = {
    "coin": "coin.family.Coin",
    "cluster": "generative.family.Cluster",
    "user": "user.family.UserModel",
}


@dataclass(frozen=True)
class Scores:
    """Predictions for a table, read as (case, state, draw) blocks from any thread.

    Attributes
    ----------
    probabilities, log_probabilities : callable
        The latter stays exact where the former rounds to 0.
    unfamiliar : array of bool
        The cases unlike any in training.
    base_rate : array, optional
        The (state, draw) prior behind the probabilities, if not the training shares.
    log_evidence : callable, optional
        For a model of the features too: log p(x), with a state axis of length 1.
    """

    probabilities: Reader
    log_probabilities: Reader
    unfamiliar: NDArray[np.bool_]
    base_rate: Floats | None = None
    log_evidence: Reader | None = None

    @classmethod
    def of(cls, probabilities: Reader, unfamiliar: NDArray[np.bool_]) -> Self:
        """Complete the scores of a model that has no better way to its log probabilities."""

        def log_probabilities(rows: slice) -> Floats:
            with np.errstate(divide="ignore"):
                return np.log(probabilities(rows))

        return cls(probabilities, log_probabilities, unfamiliar)


type Scorer = Callable[[xr.Dataset], Scores]


class Family(ABC):
    """A kind of model, with all that it took from the training data except the posterior."""

    name: str
    partitioned = False  # whether it learns from a chunked table without loading it

    @classmethod
    @abstractmethod
    def learn(cls, training: Training, **options: Any) -> tuple[Self, Training]:
        """Settle the encoding and the priors. Return the training cases too, with their states."""

    @abstractmethod
    def build(self, training: Training) -> "pm.Model":
        """Return the PyMC model that defines the posterior."""

    @abstractmethod
    def scorer(self, posterior: xr.Dataset, seed: int) -> Scorer:
        """Prepare the posterior for predicting any number of tables."""

    @abstractmethod
    def inputs(self) -> list[Column]:
        """Describe the columns that prediction needs."""

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """Return what `restore` needs, in a form that JSON holds."""

    @classmethod
    @abstractmethod
    def restore(cls, settings: dict[str, Any], training: Training, model: Any) -> Self:
        """Rebuild from `settings`. `model` is what the user gave to `load`."""

    def fingerprint(self, posterior: xr.Dataset) -> list[float]:
        """Return figures by which to know the model again, if the user supplies it on loading."""
        return []

    def fit(self, training: Training, sampling: Sampling) -> tuple[Any, xr.DataTree, Diagnostics]:
        """Return the PyMC model, or None if it was not needed, the draws and their diagnostics."""
        from ..inference.sampling import sample_checked

        model = self.build(training)
        return model, *sample_checked(model, sampling)

    def prior_potentials(self, model: "pm.Model") -> list[Any]:
        """Return the Potentials known to belong to the prior. A user's own could be either."""
        return []


def family_class(name: str) -> type[Family]:
    """Import the family of this name."""
    path = (BUILT_IN | _OTHERS).get(name)
    if path is None:
        raise unknown_model(name)
    module, attribute = path.rsplit(".", 1)
    return getattr(import_module(f"bayesdecide.families.{module}"), attribute)


def unknown_model(model: Any) -> ValueError:
    """Return the error for a `model` argument that names no family."""
    return ValueError(
        f"model is {model!r}; give one of {listing(BUILT_IN)}, or a function build(data) that "
        "returns a pymc.Model."
    )
