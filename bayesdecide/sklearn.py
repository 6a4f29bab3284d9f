"""A scikit-learn estimator. It needs the extra ``bayesdecide[sklearn]``."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from .core.aliases import Floats
from .core.labels import positions
from .core.tables import Table, as_table, is_frame
from .decision.loss_tables import Loss, zero_one_table
from .evaluation.held_out import evaluate
from .fit.fitting import fit
from .inference.settings import CHAINS, DRAWS

try:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils import Tags, check_consistent_length, check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("This needs scikit-learn. Install the extra bayesdecide[sklearn].") from error


class BayesClassifier(ClassifierMixin, BaseEstimator):
    """A classifier from `bayesdecide.fit`, for pipelines, searches and cross-validation.

    A data frame may hold labels, dates and missing values as it is. An array holds numbers or NaN.

    Parameters
    ----------
    model : str or callable, optional
        As in `bayesdecide.fit`, and by default ``"flexible"``. It must be a classifier.
    loss : DataArray or mapping, optional
        A table of costs. `predict` then gives the Bayes action, and otherwise the likeliest class.
    prior : "uniform" or mapping, optional
        The classes' base rates among new cases, if not those of training.
    options : mapping, optional
        More arguments of `bayesdecide.fit`, such as ``{"prior_scale": 0.5}``.
    draws, chains, random_state
        The number of posterior draws in each chain, the number of chains, and the seed.

    Attributes
    ----------
    fit_ : Fit
        The posterior, and all that the library does with one. An array's columns are ``x0``,
        ``x1``, ..., and the target is named as y is, or ``y``.
    classes_, n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["no", "no", "yes", "yes"]
    >>> BayesClassifier("logistic", random_state=1).fit(X, y).predict([[0.5], [2.5]]).tolist()
    ['no', 'yes']
    """

    def __init__(
        self,
        model: str | Callable[..., Any] | None = None,
        *,
        loss: Loss | None = None,
        prior: str | Mapping[Any, float] | None = None,
        options: Mapping[str, Any] | None = None,
        draws: int = DRAWS,
        chains: int = CHAINS,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.model = model
        self.loss = loss
        self.prior = prior
        self.options = options
        self.draws = draws
        self.chains = chains
        self.random_state = random_state

    def fit(self, X: Table, y: ArrayLike) -> Self:
        """Sample the posterior. Rows and outcomes pair by position, as scikit-learn has it."""
        target = getattr(y, "name", None) or "y"
        y = validate_data(self, y=y)
        check_classification_targets(y)
        table = self._table(X, reset=True)
        check_consistent_length(table["obs"].values, y)
        self.classes_ = np.unique(y)
        if len(self.classes_) < 2:
            raise ValueError("y holds one class. Give cases of two or more.")
        while target in table.variables:
            target = f"{target}_"
        options = dict(self.options or {})
        if self.model is not None:
            options["model"] = self.model
        if self.prior is not None:
            options["prior"] = self.prior
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        table = table.assign({target: ("obs", y)})
        fitted = fit(table, target, draws=self.draws, chains=self.chains, seed=seed, **options)
        if fitted.kind != "states":
            raise ValueError(
                f"model is {self.model!r}, which predicts a quantity. Give a classifier."
            )
        self.fit_ = fitted
        return self

    def predict_proba(self, X: Table) -> Floats:
        """Return the posterior mean probabilities, with a column for each of ``classes_``."""
        probability = self._decided(X, None)["probability"]
        return probability.values[:, positions(probability["state"].values, self.classes_)]

    def predict(self, X: Table) -> NDArray[np.generic]:
        """Return each case's Bayes action under ``loss``, or else its likeliest class."""
        if self.loss is not None:
            return self._decided(X, self.loss)["decision"].values
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def score(self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy, or with ``loss`` minus the mean cost of the Bayes actions."""
        if self.loss is None:
            return float(super().score(X, y, sample_weight))
        if sample_weight is not None:
            raise ValueError(
                "With loss=, score takes no sample_weight. Put the weights in a column of X, and "
                "name it in options={'weights': name}."
            )
        check_is_fitted(self)
        check_consistent_length(X, y)
        table = self._table(X, reset=False).assign({self.fit_.target: ("obs", np.ravel(y))})
        return -float(evaluate(self.fit_, table, self.loss, prior=self.prior)["risk"])

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fit_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _decided(self, X: Table, loss: Loss | None) -> xr.Dataset:
        check_is_fitted(self)
        loss = zero_one_table(self.fit_.states) if loss is None else loss
        return self.fit_.decide(self._table(X, reset=False), loss, prior=self.prior)

    def _table(self, X: Table, *, reset: bool) -> xr.Dataset:
        """Check the columns as scikit-learn does, and give them the names that the fit knows."""
        if not is_frame(X):
            X = check_array(X, dtype=float, ensure_all_finite="allow-nan", estimator=self)
        validate_data(self, X, reset=reset, skip_check_array=True)
        frame = X.to_pandas() if hasattr(X, "to_pandas") else pd.DataFrame(X)
        names = getattr(self, "feature_names_in_", [f"x{at}" for at in range(frame.shape[1])])
        return as_table(frame.set_axis(list(names), axis=1))
