"""The interface that a model implements, and the list of models. Nothing here imports PyMC."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self

import xarray as xr

from ..core.aliases import Floats
from ..core.diagnostics import Diagnostics
from ..core.errors import listing
from ..inference.settings import Sampling
from ..kernels.intervals import Interval
from ..predictive import Predictive
from .columns import Column
from .points import LogOdds
from .training import Training

if TYPE_CHECKING:
    import pymc as pm
    from pytensor.tensor import TensorVariable

    from .fitted import Fit

# Each model's name, as saved files hold it, and its class within `families`.
FAMILIES = {
    "flexible": "flexible.family.Flexible",
    "additive": "scorecard.family.Additive",
    "logistic": "scorecard.family.Logistic",
    "naive": "generative.family.Naive",
    "lda": "generative.family.LDA",
    "qda": "generative.family.QDA",
    "regression": "regression.family.Regression",
    "coin": "coin.family.Coin",
    "cluster": "generative.family.Cluster",
    "user": "user.family.UserModel",
}
_NOT_BY_NAME = ("coin", "cluster", "user")  # these have entry points of their own
_ADDITIVE = ("additive", "logistic")
BUILT_IN = [name for name in FAMILIES if name not in _NOT_BY_NAME]  # for `fit(model=...)`

GROUPS = ("log_likelihood", "log_prior", "posterior_predictive", "prior", "prior_predictive")

# Takes a table and the layout (dims and labels) of its predictions. It gives no warning.
type Predictor = Callable[[xr.Dataset, xr.DataArray], Predictive]
type Explainer = Callable[[xr.Dataset, Interval], xr.Dataset]


class Effects(ABC):
    """Log odds that are a sum of one effect for each feature, at their posterior means."""

    @abstractmethod
    def remember(self) -> None:
        """Cache every summary of the training rows that the other methods read."""

    @abstractmethod
    def log_odds(self) -> LogOdds:
        """Tabulate the log odds of the second of two states."""

    @abstractmethod
    def reasons(self, table: xr.Dataset, state: int, top: int) -> xr.Dataset:
        """Do `Fit.reasons` for the state at this position."""


class Family(ABC):
    """A kind of model, with all that it took from the training data except the posterior."""

    name: str
    partitioned = False  # whether it learns from a chunked table without loading it
    weighted = False  # whether it honours sampling weights
    rows_are_cases = True  # as against counts, which cannot be left out or scored one by one

    @classmethod
    @abstractmethod
    def learn(cls, training: Training, **options: Any) -> tuple[Self, Training]:
        """Choose the encoding and the priors. Also return `training`, with any states found."""

    @abstractmethod
    def build(self, training: Training) -> "pm.Model":
        """Return the PyMC model that defines the posterior."""

    @abstractmethod
    def predictor(self, posterior: xr.Dataset, seed: int) -> Predictor:
        """Prepare the posterior for predicting any number of tables."""

    @abstractmethod
    def inputs(self) -> list[Column]:
        """Describe the columns that prediction needs."""

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """Return what `restore` needs, in a form that JSON holds."""

    @classmethod
    @abstractmethod
    def restore(cls, settings: dict[str, Any], training: Training, model: object) -> Self:
        """Rebuild from `settings`. `model` is what the user gave to `load`."""

    @classmethod
    def restored_options(
        cls, options: dict[str, Any] | None, model: object
    ) -> dict[str, Any] | None:
        """Return the options of `learn` for a loaded fit, given those that were saved."""
        if model is not None:
            raise ValueError(
                f"This fit is of the built-in {cls.name} model, so it takes no model=."
            )
        return options

    def without_rows(self, fit: "Fit") -> Self:
        """Return a family that predicts the same and holds no training row.

        What it needs of them goes into `settings`, or through `Training.summary`.
        """
        return self

    def saved_rows(self, fit: "Fit") -> xr.Dataset | None:
        """Return the part of the training table without which `restore` cannot work, if any."""
        return None

    @classmethod
    def fit_class(cls) -> "type[Fit]":
        """Return `Fit`, or a subclass with the methods that only this model has."""
        from .fitted import Fit

        return Fit

    def fingerprint(self, posterior: xr.Dataset) -> list[float]:
        """Return figures that check whether a model given to `load` is the one that was saved."""
        return []

    def fit(
        self, training: Training, sampling: Sampling
    ) -> tuple["pm.Model | None", xr.DataTree, Diagnostics]:
        """Return the PyMC model, or None if it was not needed, the draws and their diagnostics."""
        from ..inference.sampling import sample_checked

        model = self.build(training)
        return model, *sample_checked(model, sampling)

    def explainer(self, predictor: Any, training: Training) -> Explainer:
        """Prepare to split the log odds of any number of tables among their features."""
        raise ValueError("explain needs a scorecard: fit with model='additive' or 'logistic'.")

    @property
    def purely_additive(self) -> bool:
        """Whether no feature's effect depends on another's value.

        It goes by name, so that a model which extends a scorecard does not inherit the claim.
        """
        return self.name in _ADDITIVE

    def effects(self, predictor: Any, training: Training) -> Effects:
        """Return each feature's own effect, which the predictor of an additive model knows."""
        if not self.purely_additive:
            raise ValueError(
                "Points and reasons need log odds that are a sum of one effect for each feature, "
                f"with no interactions, and this is the {self.name} model. Fit with "
                "model='additive', and give any interaction that matters a column of its own."
            )
        return predictor.effects(training)

    @property
    def observed_name(self) -> str:
        """The name of the outcome in the PyMC model and in ArviZ's groups."""
        return "outcome"

    @property
    def row_dim(self) -> str | None:
        """The dim of ArviZ's groups whose labels do nothing but name the training rows, if any."""
        return None

    @property
    def plots(self) -> tuple[str, ...]:
        """The plots that apply to this model and not to all."""
        return ()

    def groups(self, fit: "Fit") -> list[str]:
        """Return those of ArviZ's groups that can be made for this model."""
        return list(GROUPS)

    def adjusted(self, posterior: xr.Dataset, training: Training) -> xr.Dataset:
        """Return the draws that score new cases, if the user's policy changes any."""
        return posterior

    def model_draws(self, posterior: xr.Dataset) -> xr.Dataset:
        """Return the posterior in the variables of the PyMC model, if it is reported in others."""
        return posterior

    def as_observed(self, y: Floats) -> Floats:
        """Return values of the target in the units that the PyMC model observes."""
        return y

    def prior_potentials(self, model: "pm.Model") -> "list[TensorVariable]":
        """Return the Potentials known to belong to the prior. A user's own could be either."""
        return []


def family_class(name: str) -> type[Family]:
    """Import the family of this name."""
    if name not in FAMILIES:
        raise unknown_model(name)
    module, attribute = FAMILIES[name].rsplit(".", 1)
    return getattr(import_module(f"bayesdecide.families.{module}"), attribute)


def unknown_model(model: object) -> ValueError:
    """Return the error for a `model` argument that names no family."""
    return ValueError(
        f"model is {model!r}; give one of {listing(BUILT_IN)}, or a function build(data) that "
        "returns a pymc.Model."
    )
