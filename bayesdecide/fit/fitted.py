"""`Fit`: a model, its checked posterior, and the way from new rows to decisions."""

from collections.abc import Hashable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import xarray as xr

from ..core.diagnostics import ConvergenceError, Diagnostics
from ..core.errors import listing, quiet_arviz, warn
from ..core.labels import REJECT
from ..core.partitions import PART_VALUES, Deferred, Partitions, is_chunked
from ..core.tables import Table, as_table
from ..decision.bayes_action import decide
from ..decision.loss_tables import Loss, checked_loss
from ..families.scorecard.reasons import Reasons
from ..io.atomic import FilePath
from ..kernels.intervals import Interval
from ..predictive import Cases
from .base_rates import under_prior
from .family import Scorer, Scores
from .record import SAMPLE_DIMS, Record
from .storage import write_record

if TYPE_CHECKING:
    import pymc as pm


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
        The training table, the name of its target, and the target's labels.
    """

    def __init__(self, record: Record, model: "pm.Model | None" = None) -> None:
        self.record = record
        if model is not None:
            self.model = model

    @classmethod
    def from_pymc(
        cls,
        model: "pm.Model",
        idata: xr.DataTree,
        *,
        states: Sequence[Any],
        data: Table = None,
        target: Hashable | None = None,
    ) -> "Fit":
        """Wrap a model that is already sampled.

        Parameters
        ----------
        model : pymc.Model
            It observes a Bernoulli or Categorical outcome, and its inputs are ``pm.Data`` named
            after the columns.
        idata : DataTree
            Its draws. They are refused if R-hat passes 1.05, ESS is under 100, or any diverged.
        states : sequence
            The labels of the outcome's codes 0, 1, ...
        data, target : optional
            The training table and the name of its target. With them, labels and units that were
            recoded before they reached ``pm.Data`` are recoded alike in new rows. Without them,
            new rows hold what ``pm.Data`` held, and groups go by the model's coords.
        """
        return cls(Record.of_pymc(model, idata, states, data, target), model).checked()

    @cached_property
    def model(self) -> "pm.Model":
        return self.record.family.build(self.record.training)

    @property
    def idata(self) -> xr.DataTree:
        quiet_arviz()
        return self.record.idata

    @property
    def diagnostics(self) -> Diagnostics:
        return self.record.diagnostics

    @property
    def data(self) -> xr.Dataset:
        return self.record.training.table

    @property
    def target(self) -> Hashable | None:
        return self.record.training.target

    @property
    def states(self) -> list[Any]:
        return list(self.record.training.states or [])

    def predict(self, data: Table = None, *, prior: Any = None) -> xr.DataArray:
        """Return each state's probability in each draw, over (chain, draw, obs, state).

        Parameters
        ----------
        data : table, optional
            The cases, by default the training ones. Columns match by name; the target and any
            other column are not needed.
        prior : "uniform" or mapping, optional
            The states' base rates among these cases, if not those of training.
        """
        if not self.diagnostics.ok:
            warn(f"These probabilities come from a posterior that is {self.diagnostics}.")
        if is_chunked(table := self._given(data)):
            rows = PART_VALUES // len(self.states) // self.record.draws
            return Partitions(self.portable(prior is not None), table, rows=max(rows, 1)).lazily(
                partial(Fit._probabilities, prior=prior)
            )
        return self._probabilities(table, prior)

    def decide(
        self,
        data: Table,
        loss: Loss,
        *,
        prior: Any = None,
        reject_unfamiliar: bool = False,
        ci_prob: float | None = None,
        ci_kind: str | None = None,
    ) -> xr.Dataset:
        """Return ``decide(fit.predict(data), loss)`` in bounded memory, with ``unfamiliar``.

        Parameters
        ----------
        data : table or None
            The cases; None stands for the training ones.
        loss : DataArray
            From `loss_table` or `zero_one_table`.
        prior : optional
            As in `predict`.
        reject_unfamiliar : bool
            Decide ``"reject"`` for each unfamiliar case, whatever its risks.
        ci_prob, ci_kind : optional
            As in `decide`.
        """
        loss = loss_on_obs(loss, data)
        if (
            reject_unfamiliar
            and REJECT not in checked_loss(loss, lazy=True)["action"].values.tolist()
        ):
            raise ValueError(
                f"reject_unfamiliar needs the action 'reject', but the actions are "
                f"{listing(loss['action'].values)}. Give the loss table a reject= cost."
            )
        if is_chunked(table := self._given(data)):
            options: dict[str, Any] = Interval.resolve(ci_prob, ci_kind).attrs | {
                "reject_unfamiliar": reject_unfamiliar
            }
            cut = Partitions(self.checked().portable(prior is not None), table, loss)
            return cut.lazily(partial(type(self).decide, prior=prior, **options))
        cases, unfamiliar = self.checked()._cases(table, prior)
        result = decide(cases, loss, ci_prob=ci_prob, ci_kind=ci_kind)
        flags = xr.Variable(
            list(cases.case_sizes), unfamiliar.reshape(tuple(cases.case_sizes.values()))
        )
        result["unfamiliar"] = flags.set_dims(result["decision"].sizes).copy()
        if reject_unfamiliar:
            result["decision"] = result["decision"].where(~result["unfamiliar"], REJECT)
            result.attrs["reject_unfamiliar"] = 1
        return result

    def cases(self, data: Table = None, *, prior: Any = None, log: bool = False) -> Any:
        """Return `predict` unevaluated, for functions that read it a block at a time.

        With `log`, the blocks hold log probabilities, which stay exact at extreme logits.
        """
        if is_chunked(table := self._given(data)):
            return Deferred(
                table,
                partial(
                    Fit.cases, self.checked().portable(prior is not None), prior=prior, log=log
                ),
            )
        return self.checked()._cases(table, prior, log=log)[0]

    def portfolio(
        self, data: Table, loss: Loss, policy: Any = None, *, prior: Any = None, **options: Any
    ) -> xr.Dataset:
        """Return ``portfolio(fit.predict(data), loss, policy, **options)`` in bounded memory."""
        from ..portfolio.books import portfolio

        return portfolio(self.cases(data, prior=prior), loss_on_obs(loss, data), policy, **options)

    def with_groups(self, *names: str) -> xr.DataTree:
        """Return a copy of `idata` with the groups that some of ArviZ's functions need.

        The names are among ``log_likelihood``, ``log_prior``, ``posterior_predictive``, ``prior``
        and ``prior_predictive``. The default is the first three, which serve ``az.loo``,
        ``az.compare``, posterior predictive checks and prior sensitivity. A classifier's log
        likelihood is log P(y|x), for generative models too, and that of clusters is log p(x).
        """
        from .groups import with_groups

        return with_groups(self, *names)

    def scores(self, data: Table = None) -> Scores:
        """Return the model's raw block readers for some cases, as the evaluation layer needs."""
        return self.checked()._scorer(self._table(data))

    def explain(
        self, data: Table = None, *, ci_prob: float | None = None, ci_kind: str | None = None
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
        return self.checked()._reasons.of(self._table(data), interval)

    def save(self, path: FilePath) -> None:
        """Write the fit, with its training table, as one netCDF file that ArviZ opens too."""
        write_record(self.record, path)

    def checked(self) -> "Fit":
        """Return this fit, or raise `ConvergenceError` if its posterior failed the checks."""
        if not self.diagnostics.ok:
            raise ConvergenceError(self.idata, self.diagnostics, self)
        return self

    def __repr__(self) -> str:
        sizes = self.idata["posterior"].sizes
        target = "" if self.target is None else f" of {self.target!r}"
        states = f", states {listing(self.states)}" if self.states else ""
        return (
            f"Fit: {self.record.family.name} model{target}{states}\n"
            f"  {self.data.sizes['obs']:,} cases, "
            f"{len(self.record.family.inputs())} features, "
            f"{sizes['chain']} chains of {sizes['draw']:,} draws\n  {self.diagnostics}"
        )

    @cached_property
    def _scorer(self) -> Scorer:
        return self.record.family.scorer(self.record.posterior, self.record.seed)

    @cached_property
    def _reasons(self) -> Reasons:
        return Reasons(self._scorer, self.record.training)

    def portable(self, with_target: bool = False) -> "Fit":
        """Return what a Dask worker needs: the posterior, and of training at most the target."""
        return type(self)(self.record.portable(with_target))

    def __getstate__(self) -> dict[str, Any]:
        return {"record": self.record}

    def _probabilities(self, data: Table, prior: Any) -> xr.DataArray:
        return self._cases(data, prior)[0].load()

    def _given(self, data: Table) -> Table:
        """Return the table of cases. None stays None, unless the training table is chunked."""
        return None if data is None and not is_chunked(self.data) else self._table(data)

    def _table(self, data: Table) -> xr.Dataset:
        return self.data if data is None else as_table(data)

    def _cases(self, table: Table, prior: Any, *, log: bool = False) -> tuple[Cases, Any]:
        """Score a table that has been through `_given`."""
        table = self.data if table is None else table
        scores = self._scorer(table)
        if prior is not None:
            scores = under_prior(scores, prior, self.record.training)
        read = scores.log_probabilities if log else scores.probabilities
        return Cases(self.record.layout(table), SAMPLE_DIMS, read), scores.unfamiliar


def loss_on_obs(loss: Loss, data: Table) -> xr.DataArray:
    """Return a loss as an array, with its cases renamed as the table's own dim will be."""
    loss = loss if isinstance(loss, xr.DataArray) else checked_loss(loss, lazy=True)
    dims = data.dims if isinstance(data, xr.Dataset) and "obs" not in loss.dims else ()
    renamed = {dim: "obs" for dim in dims if dim in loss.dims}
    return loss.rename(renamed) if renamed else loss
