"""`Fit`: a model, its checked posterior, and the way from new rows to decisions."""

import math
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import xarray as xr

from ..core.aliases import Floats
from ..core.diagnostics import ConvergenceError, Diagnostics
from ..core.errors import quiet_arviz, warn
from ..core.labels import label_array
from ..core.layouts import empty_layout
from ..core.partitions import PART_VALUES, Deferred, Partitions, is_chunked, no_rows
from ..core.samples import Seed, resolve_seed
from ..core.tables import Table, as_table
from ..decision.bayes_action import decide_by
from ..decision.loss_functions import Function
from ..decision.loss_tables import Loss
from ..decision.policy import Bound, Do, Policy
from ..decision.quadrature.quantities import mean_draws
from ..io.atomic import FilePath
from ..kernels.intervals import Interval
from ..predictive import (
    SAMPLE_DIMS,
    Draws,
    Inputs,
    Kind,
    Predictive,
    QuantityPredictive,
    StatePredictive,
)
from .base_rates import log_shift, shifted, training_base_rate
from .description import description
from .family import Effects, Explainer, Family, Predictor, family_class
from .points import Card, Scaling, odds_shift, state_position
from .population import NO_BASE_RATE, PriorRates
from .scores import Scores, mean_scores, thinned, training_scores
from .summaries import Margin
from .training import Training

if TYPE_CHECKING:
    import pymc as pm


@dataclass(eq=False, repr=False)
class Fit:
    """A sampled and checked model. Get one from `fit`, `fit_coin`, `load` or `Fit.from_pymc`.

    Attributes
    ----------
    model : pymc.Model
        The definition of the posterior.
    idata : DataTree
        The draws, as ArviZ reads them.
    diagnostics : Diagnostics
        The sampler that ran, the worst R-hat and ESS, and the divergences.
    data, target, states
        The training table, the name of its target, and the target's labels if it has any.
    kind : str
        What is predicted: ``"states"``, a ``"quantity"``, or for clusters ``"none"``.
    """

    family: Family
    training: Training
    idata: xr.DataTree
    diagnostics: Diagnostics
    seed: int
    options: dict[str, Any] | None  # of `Family.learn`; None if it cannot be fitted to other rows
    adjusted: bool = field(default=True, kw_only=True)  # see `as_sampled`

    def __post_init__(self) -> None:
        quiet_arviz()

    @staticmethod
    def from_pymc(
        model: "pm.Model",
        idata: xr.DataTree,
        *,
        states: Sequence[Hashable] | None = None,
        data: Table | None = None,
        target: Hashable | None = None,
    ) -> "Fit":
        """Wrap a model that is already sampled.

        Parameters
        ----------
        model : pymc.Model
            It observes one outcome for each row, of any likelihood, and its inputs are
            ``pm.Data`` named after the columns.
        idata : DataTree
            Its draws. They are refused if R-hat passes 1.05, ESS is under 100, any diverged, or
            they were sampled on other data than the model now holds.
        states : sequence, optional
            For a Bernoulli or Categorical outcome, the labels of its codes 0, 1, ...
        data, target : optional
            The training table and the name of its target. With them, labels and units that were
            recoded before they reached ``pm.Data`` are recoded alike in new rows. Without them,
            new rows hold what ``pm.Data`` held, and groups go by the model's coords.
        """
        user: Any = family_class("user")
        return user.from_pymc(model, idata, states, data, target).checked()

    @staticmethod
    def from_bambi(model: Any, idata: xr.DataTree | None = None, *, seed: Seed = None) -> "Fit":
        """Wrap a Bambi model, and sample it with `seed` if `idata` is not given.

        New rows go through the model's own formula, and its response is the target.
        """
        user: Any = family_class("user")
        return user.from_bambi(model, idata, seed).checked()

    @cached_property
    def model(self) -> "pm.Model":
        return self.family.build(self.training.require_rows())

    @property
    def posterior(self) -> xr.Dataset:
        return self.idata["posterior"].to_dataset()

    @property
    def draws(self) -> int:
        return math.prod(self.idata["posterior"].sizes[dim] for dim in SAMPLE_DIMS)

    @property
    def data(self) -> xr.Dataset:
        return self.training.require_rows().table

    @property
    def target(self) -> Hashable | None:
        return self.training.target

    @property
    def states(self) -> list[Any]:
        return list(self.training.states or [])

    @property
    def kind(self) -> Kind:
        if self.target is None and self.family.rows_are_cases:
            return "none"
        return "states" if self.states else "quantity"

    def predict(
        self,
        data: Table | None = None,
        *,
        prior: PriorRates | None = None,
        noise: bool = True,
        seed: Seed = None,
    ) -> xr.DataArray:
        """Return the states' probabilities, or a numeric outcome, in each draw of the posterior.

        Parameters
        ----------
        data : table, optional
            The cases, by default the training ones. Columns match by name; the target and any
            other column are not needed.
        prior : "uniform" or mapping, optional
            The states' base rates among these cases, if not those that the fit has.
        noise : bool
            If False, give draws of a numeric outcome's mean, without the scatter around it.
        seed : int or Generator, optional
            For that scatter; by default the fit's. A case gets the same scatter in every table
            where it has the same label and inputs.

        Returns
        -------
        DataArray
            Over (chain, draw, obs, state), or for a numeric outcome over (chain, draw, obs).

        Examples
        --------
        >>> import pandas as pd, bayesdecide as bd
        >>> past = pd.DataFrame({"x": [0, 1, 2, 3, 4], "y": [0.1, 0.9, 4.1, 8.9, 16.1]})
        >>> fit = bd.fit(past, "y", model="regression", degree=2, seed=1)
        >>> bd.estimate(fit.predict(pd.DataFrame({"x": [5]})), "squared").values.round()
        array([25.])
        """
        if not self.diagnostics.ok:
            warn(f"These predictions come from a posterior that is {self.diagnostics}.")
        key = self.seed if seed is None else resolve_seed(seed)
        load = partial(Fit._predict_in_memory, prior=prior, noise=noise, seed=key)
        table = self._given(data)
        # A case's noise depends on how often its label came before, which a partition cannot know.
        if (
            table is None
            or not is_chunked(table)
            or not (self.states or table.get_index("obs").is_unique)
        ):
            return load(self, table)
        rows = PART_VALUES // max(len(self.states), 1) // self.draws
        return Partitions(self.portable(prior is not None), table, rows=max(rows, 1)).lazily(load)

    def decide(
        self,
        data: Table,
        loss: Loss | Function,
        *,
        actions: Iterable[Hashable] | None = None,
        bounds: Sequence[Bound] | None = None,
        do: Do = None,
        prior: PriorRates | None = None,
        reject_unfamiliar: bool = False,
        ci_prob: float | None = None,
        ci_kind: str | None = None,
    ) -> xr.Dataset:
        """Choose for each case the action of least posterior mean loss, in bounded memory.

        Parameters
        ----------
        data : table or None
            The cases; None stands for the training ones.
        loss : DataArray, callable or str
            A table from `loss_table`, for states. Or a function ``loss(y, action, ...)`` of NumPy
            arrays that broadcast, whose further arguments name columns of `data`. Or one of
            `bayesdecide.losses`, or its name.
        actions : sequence, optional
            The actions that a function prices.
        bounds : pair, optional
            Or the least and the greatest of an action that is any amount between. Each is a
            number, None, a column's name or a value for each case. With neither `actions` nor
            `bounds`, the action is a prediction of the outcome.
        do : str or mapping, optional
            For an action that changes the outcome: the input of the model that the action is, or
            ``{action: {input: value}}``.
        prior : optional
            As in `predict`.
        reject_unfamiliar : bool
            Abstain on each unfamiliar case, whatever its risks.
        ci_prob, ci_kind : optional
            As in `decide`.

        Returns
        -------
        Dataset
            For listed actions, the result of `decide`. For an amount: ``decision``, its Monte
            Carlo error ``decision_mcse``, its ``risk`` and ``risk_ci``, and ``at_bound``. Both
            have ``unfamiliar``. ``risk_ci``, ``p_best`` and ``evpi`` are about the parameters: the
            outcome's own noise is averaged out.

        Examples
        --------
        >>> import numpy as np, pandas as pd, bayesdecide as bd
        >>> past = pd.DataFrame({"sold": np.random.default_rng(1).normal(100, 10, 5000)})
        >>> fit = bd.fit(past, "sold", model="regression", seed=1)
        >>> def waste(y, stock, margin):
        ...     return margin * np.maximum(y - stock, 0) + np.maximum(stock - y, 0)
        >>> fit.decide(pd.DataFrame({"margin": [1, 4]}), waste, actions=range(200)).decision.values
        array([100, 108])
        """
        interval = Interval.resolve(ci_prob, ci_kind)
        policy = self.policy(
            data,
            loss,
            actions=actions,
            bounds=bounds,
            do=do,
            prior=prior,
            reject_unfamiliar=reject_unfamiliar,
        )
        return decide_by(policy, self.cases_under(policy, data), interval)

    def portfolio(
        self,
        data: Table,
        loss: Loss | Function,
        policy: Any = None,
        *,
        actions: Iterable[Hashable] | None = None,
        bounds: Sequence[Bound] | None = None,
        do: Do = None,
        prior: PriorRates | None = None,
        reject_unfamiliar: bool = False,
        **options: Any,
    ) -> xr.Dataset:
        """Return `portfolio` of these cases, in bounded memory. It takes all that `decide` does."""
        from ..portfolio.books import simulate_books

        rules = self.policy(
            data,
            loss,
            actions=actions,
            bounds=bounds,
            do=do,
            prior=prior,
            reject_unfamiliar=reject_unfamiliar,
        )
        return simulate_books(rules, self.cases_under(rules, data), policy, **options)

    def policy(self, data: Table | None, loss: Loss | Function, **options: Any) -> Policy:
        """Check the arguments of `decide`, and return them as one object."""
        return Policy.of(loss, self.data if data is None else data, **options)

    def cases_under(self, policy: Policy, data: Table | None) -> Predictive | Deferred:
        """Return the predictive that a policy prices, deferred if the table is chunked."""
        if policy.do is None:
            return self._cases(self._given(data), policy.prior)
        policy.require_inputs(self._inputs)
        # What is unfamiliar depends on the actions, so the pricing gives any warning.
        return self._cases(policy.prepared(self._table(data)), policy.prior, quiet=True)

    def cases(
        self, data: Table | None = None, *, prior: PriorRates | None = None, log: bool = False
    ) -> Any:
        """Return `predict` unevaluated, for functions that read it a block at a time.

        With `log`, its ``load()`` gives log probabilities, which stay exact at extreme logits.
        """
        if not log:
            return self._cases(self._given(data), prior)
        predictive = self.scores(data, prior=prior)
        if not isinstance(predictive, StatePredictive):
            raise ValueError("log=True is for probabilities, and this fit predicts a quantity.")
        return Draws(predictive.layout, predictive.sample_dims, predictive.log_probabilities)

    def scores(self, data: Table | None = None, *, prior: PriorRates | None = None) -> Predictive:
        """Return the predictive of some cases, held in memory."""
        return _announced(self.checked()._predictive(self._given(data), prior))

    def rough_scores(self, table: xr.Dataset) -> Scores:
        """Return `mean_scores` of some cases under a few of the draws, with no warning."""
        return mean_scores(self._thinned._predictive(table, None))

    def score_margins(self) -> list[Margin]:
        """Return the distribution of `rough_scores` in training."""
        return training_scores(self.training, self.rough_scores, self.seed)

    def with_groups(self, *names: str) -> xr.DataTree:
        """Return a copy of `idata` with the groups that some of ArviZ's functions need.

        The names are among ``log_likelihood``, ``log_prior``, ``posterior_predictive``, ``prior``
        and ``prior_predictive``. The default is the first three, which serve ``az.loo``,
        ``az.compare``, posterior predictive checks and prior sensitivity. A classifier's log
        likelihood is log P(y|x), for generative models too, and that of clusters is log p(x).
        """
        from .groups import with_groups

        return with_groups(self, *names)

    def explain(
        self, data: Table | None = None, *, ci_prob: float | None = None, ci_kind: str | None = None
    ) -> xr.Dataset:
        """Return what each feature adds to each case's log odds, against the average training case.

        This needs a scorecard: ``model="additive"`` or ``"logistic"``.

        Returns
        -------
        Dataset
            ``contribution`` (obs, feature, state), its interval ``contribution_ci``, and
            ``baseline`` (state). The log odds of a state are its logit less the mean logit of the
            other states; their posterior mean is the baseline plus the contributions.
        """
        interval = Interval.resolve(ci_prob, ci_kind)
        parts = self.checked()._explainer(self._table(data), interval)
        if (shift := log_shift(self.training, None, self._base_rate)) is None:
            return parts
        mean = shift.mean(axis=1)
        return parts.assign(
            baseline=parts["baseline"] + mean - (mean.sum() - mean) / (len(mean) - 1)
        )

    def points(
        self,
        state: Hashable,
        *,
        base: float = 600,
        odds: float = 50,
        double: float = 20,
        prior: PriorRates | None = None,
    ) -> Card:
        """Return a scorecard of two states in points, with its ``table``, ``score`` and ``sql``.

        A case scores `base` at `odds` to 1 against `state`, and `double` more each time that those
        odds double. The log odds are the posterior's mean, under any `prior` as in `predict`.

        Examples
        --------
        >>> import bayesdecide as bd
        >>> loans = bd.simulate_loans(500, seed=1)
        >>> card = bd.fit(loans, "status", model="logistic", seed=1).points("bad")
        >>> card.table.cases[0].item(), card.score(loans).shape
        (500, (500,))
        """
        scaling, effects = Scaling(base, odds, double), self.checked()._effects
        at = state_position(self.states, state, only_two=True)
        shift = odds_shift(log_shift(self.training, prior, self._base_rate))
        return Card.of(self.states, at, scaling, effects.log_odds(), shift)

    def reasons(self, data: Table, state: Hashable, *, top: int = 4) -> xr.Dataset:
        """Return the features that do most to make `state` likely in each case.

        Each is measured against the feature's best: what the best twentieth of its known values in
        training reach. A feature that is as good is never a reason. This needs a scorecard.

        Returns
        -------
        Dataset
            Over (obs, rank), up to `top`: the ``feature``, the case's own ``value`` or
            ``"missing"``, and the ``contribution`` to the posterior mean log odds. A case with
            fewer reasons has None, None and 0 in its last ranks.
        """
        if not isinstance(top, Integral) or top < 1:
            raise ValueError(f"top is {top!r}; give a whole number of 1 or more.")
        effects = self.checked()._effects
        return effects.reasons(self._table(data), state_position(self.states, state), top)

    def save(self, path: FilePath, *, data: bool = False) -> None:
        """Write the fit as one netCDF file that ArviZ opens too.

        A built-in model is saved without its training rows and their labels, unless `data` asks
        for them. Your own model keeps the columns that it reads, and a coin its counts.
        """
        from .storage import write_fit

        write_fit(self, path, data=data)

    def checked(self) -> Self:
        """Return this fit, or raise `ConvergenceError` if its posterior failed the checks."""
        if not self.diagnostics.ok:
            raise ConvergenceError(self.idata, self.diagnostics, self)
        return self

    def portable(self, with_target: bool = False) -> Self:
        """Return a fit that predicts the same from its posterior alone, as a Dask worker does.

        `with_target` adds what `prior=` and a regression's baseline need of the target.
        """
        self.family.adjusted(self.posterior, self.training)  # caches the summaries it reads
        if (with_target or self.training.prior) and self.kind == "states":
            with suppress(ValueError):  # a fit that takes no prior= says so when it is given one
                self._predictive(no_rows(self.training.table), "uniform")
        training = self.training.without_rows()
        if with_target and self.kind == "quantity":
            training.summaries["targets"] = self.training.targets()
        family = self.family.without_rows(self)
        idata = xr.DataTree.from_dict({"posterior": self.posterior})
        return replace(self, family=family, training=training, idata=idata, options=None)

    def without_rows(self) -> Self:
        """Return `portable` with every summary that explaining, plotting and evaluating read."""
        training = self.training
        # Each of these calls caches a summary in `training`.
        training.fingerprint()
        training.margins()
        training.effective_cases()
        self.score_margins()
        if self.kind == "states":
            training.state_counts()
        if self.kind == "quantity":
            training.targets(coarse=True)
        with suppress(ValueError):  # only a scorecard explains
            self.family.explainer(self._predictor, training)
        if self.family.purely_additive:
            self._effects.remember()
        return self.portable(with_target=self.kind == "states")

    def __repr__(self) -> str:
        return description(self)

    def __getstate__(self) -> dict[str, object]:
        return {name: vars(self)[name] for name in self.__dataclass_fields__}

    @cached_property
    def _predictor(self) -> Predictor:
        posterior = self.posterior
        if self.adjusted:
            posterior = self.family.adjusted(posterior, self.training)
        return self.family.predictor(posterior, self.seed)

    @cached_property
    def as_sampled(self) -> Self:
        """The fit that predicts as the PyMC model does.

        It is not adjusted to the population, and missing values keep their learned effects.
        """
        neutral = any(column.neutral for column in self.family.inputs())
        return replace(self, adjusted=False) if neutral or self.training.reweighted else self

    @cached_property
    def _explainer(self) -> Explainer:
        return self.family.explainer(self._predictor, self.training)

    @cached_property
    def _thinned(self) -> Self:
        """A few of the draws, with the base rate in each of those if a prior needs it."""
        idata = xr.DataTree.from_dict({"posterior": thinned(self.posterior)})
        if self.training.prior is None:
            return replace(self, idata=idata)
        rates = self._base_rate().reshape(len(self.states), self.posterior.sizes["chain"], -1)
        few = thinned(xr.DataArray(rates, dims=("state", *SAMPLE_DIMS))).values
        training = self.portable().training
        training.summaries["base_rate"] = few.reshape(len(few), -1)
        return replace(self, idata=idata, training=training)

    @property
    def _effects(self) -> Effects:
        return self.family.effects(self._predictor, self.training)

    @cached_property
    def _inputs(self) -> Inputs:
        return {column.name: column.levels for column in self.family.inputs()}

    @cached_property
    def _labels(self) -> dict[Hashable, xr.Variable]:
        """The labels of every dim of a predictive but that of its cases."""
        labels: dict[Hashable, xr.Variable] = {}
        if self.states:
            labels["state"] = xr.Variable("state", label_array(self.states))
        posterior = self.posterior
        return labels | {dim: posterior[dim].variable for dim in SAMPLE_DIMS}

    def _given(self, data: Table | None) -> xr.Dataset | None:
        """Return the table of cases. None stays None, unless the training table is chunked."""
        return None if data is None and not is_chunked(self.data) else self._table(data)

    def _table(self, data: Table | None) -> xr.Dataset:
        return self.data if data is None else as_table(data)

    def _layout(self, table: xr.Dataset) -> xr.DataArray:
        coords = {"obs": table["obs"].variable, **self._labels}
        return empty_layout({dim: len(labels) for dim, labels in coords.items()}, coords)

    def _cases(
        self, table: xr.Dataset | None, prior: PriorRates | None, quiet: bool = False
    ) -> Predictive | Deferred:
        if table is not None and is_chunked(table):
            portable = self.checked().portable(prior is not None)
            return Deferred(table, partial(Fit._cases, portable, prior=prior, quiet=quiet))
        predictive = self.checked()._predictive(table, prior)
        return predictive if quiet else _announced(predictive)

    def _predictive(self, table: xr.Dataset | None, prior: PriorRates | None) -> Predictive:
        """Predict a table that has been through `_given`."""
        if table is None:
            table = self.data
        elif is_chunked(table):
            table = table.compute()
        predictive = self._predictor(table, self._layout(table))
        if isinstance(predictive, StatePredictive) and self.adjusted:
            own = predictive.base_rate
            shift = log_shift(self.training, prior, self._base_rate if own is None else lambda: own)
            predictive = predictive if shift is None else shifted(predictive, shift)
        elif prior is not None:
            raise ValueError(NO_BASE_RATE)
        again = partial(self._predictive, prior=prior)
        return replace(predictive, table=table, predict=again, inputs=self._inputs)

    def _base_rate(self) -> Floats:
        predict = partial(self.as_sampled._predictive, prior=None)
        return training_base_rate(self.training, predict, self.seed)

    def _predict_in_memory(
        self, table: xr.Dataset | None, prior: PriorRates | None, noise: bool, seed: int
    ) -> xr.DataArray:
        predictive = _announced(self._predictive(table, prior))
        if isinstance(predictive, StatePredictive):
            return predictive.load()
        assert isinstance(predictive, QuantityPredictive)
        if noise:
            return predictive.each(partial(predictive.draw, seed=seed)).load().rename(self.target)
        return predictive.each(partial(mean_draws, predictive)).load().rename(self.target)


def _announced(predictive: Predictive) -> Predictive:
    """Warn of any unfamiliar cases."""
    if predictive.unfamiliar:
        predictive.unfamiliar.announce()
    return predictive
