"""A Bambi model as a family. Bambi is not imported: a user who has such a model has it."""

import io
import re
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import cloudpickle
import numpy as np
import xarray as xr

from ...core.aliases import Floats
from ...core.errors import listing, quiet_arviz
from ...core.samples import Seed, resolve_seed
from ...core.tables import as_table, require_columns
from ...fit.family import Predictor
from ...fit.fitted import Fit
from ...fit.training import Training
from ...inference.sampling import sample_checked
from ...inference.settings import CHAINS, DRAWS, Sampling
from ...predictive import Predictive, QuantityPredictive
from .checks import require_own_draws, require_posterior
from .family import UserModel, require_same_rows, unlabelled
from .formulas import FormulaInputs, names_in, predictor_names, response_arguments
from .graph import observed_values, require_rows_apart, trace_graph
from .operations import Array
from .outcomes import Units, find_states, find_units

if TYPE_CHECKING:
    import bambi


@dataclass(frozen=True, kw_only=True)
class CensoredPredictive(QuantityPredictive):
    """Predicts the uncensored outcome. A censored row has the probability of its tail."""

    sides: Callable[[slice], Array]
    tails: Callable[[slice, Array, Floats], Floats]

    def censored(self) -> bool:
        return bool((self.sides(slice(None)) != "none").any())

    def log_density(self, rows: slice, outcome: Array) -> Floats:
        return self.tails(rows, outcome, super().log_density(rows, outcome))


@dataclass(kw_only=True)
class BambiModel(UserModel):
    """The PyMC model that Bambi built, with inputs from the formula. The draws stay Bambi's."""

    bambi: "bambi.Model"

    @classmethod
    def wrap(cls, model: "bambi.Model", idata: xr.DataTree | None, seed: Seed) -> Fit:
        """Describe a Bambi model, and sample it unless its draws are given."""
        _require_bambi(model)
        training, key = _training(model), resolve_seed(seed)
        family = cls._read(model, training)
        training = replace(training, states=family.states)
        if idata is not None:
            posterior = family.model_draws(require_posterior(idata))
            require_own_draws(family.graph.model, idata, posterior)
            return family.with_draws(training, idata, 0 if seed is None else key)
        idata, diagnostics = sample_checked(family.graph.model, Sampling(DRAWS, CHAINS, key))
        idata["posterior"] = idata["posterior"].to_dataset().drop_dims("__obs__", errors="ignore")
        quiet_arviz()
        idata = model.backend._clean_results(idata, False, False)
        fit = Fit(family, training, idata, diagnostics, key, options=None)
        if diagnostics.ok:
            family.verify(fit.posterior)
        return fit

    @classmethod
    def restore(cls, settings: dict[str, Any], training: Training, model: "bambi.Model") -> Self:
        _require_bambi(model)
        return cls._read(model, training)

    @classmethod
    def _read(cls, model: "bambi.Model", training: Training) -> Self:
        if model.response_term.is_weighted:
            raise ValueError(
                "A weighted() response has no distribution of its own to predict from. Repeat "
                "the rows by their weights, or write the model in PyMC."
            )
        if not model.built:
            model.build()
        built, response = model.backend.model, model.response_term
        (outcome,) = built.observed_RVs
        observed = observed_values(built, outcome)
        # Bambi's limits are the outcomes themselves, so they are no part of a prediction.
        graph = trace_graph(
            built, outcome.owner.inputs[0] if response.is_censored else outcome, observed
        )
        require_same_rows(graph, training.table)
        inputs = FormulaInputs.learn(model, graph, training.table)
        require_rows_apart(graph)
        if graph.has_states:
            return cls(graph, inputs, find_states(graph, training), Units(), bambi=model)
        return cls(graph, inputs, None, find_units(outcome, observed, training), bambi=model)

    def __reduce__(self) -> tuple[Callable[[bytes], "BambiModel"], tuple[bytes]]:
        stream = io.BytesIO()
        _FormulaPickler(stream, self.bambi.formula).dump(vars(self))
        return _unpickled, (stream.getvalue(),)

    @property
    def observed_name(self) -> str:
        return self.graph.model.observed_RVs[0].name

    def model_draws(self, posterior: xr.Dataset) -> xr.Dataset:
        """Bambi reports the intercept of uncentred predictors, and drops standardised effects."""
        own = xr.DataTree.from_dict({"posterior": posterior.drop_dims("__obs__", errors="ignore")})
        try:
            return self.bambi._re_center_intercept(own)["posterior"].to_dataset()
        except KeyError as error:
            raise ValueError(
                f"The posterior lacks a term of this model ({error}). Pass what its fit() returned."
            ) from error

    def predictor(self, posterior: xr.Dataset, seed: int) -> Predictor:
        plain = super().predictor(posterior, seed)
        return partial(self._censored, plain) if self.bambi.response_term.is_censored else plain

    def settings(self) -> dict[str, Any]:
        return {"bambi": True}

    def saved_rows(self, fit: Fit) -> xr.Dataset:
        """Keep the columns that the formula names, a censoring status among them."""
        used = set().union(*predictor_names(self.bambi), self.bambi.response_term.term.var_names)
        return unlabelled(fit.data[[name for name in fit.data.data_vars if name in used]])

    def _censored(self, plain: Predictor, table: xr.Dataset, layout: xr.DataArray) -> Predictive:
        predictive = plain(table, layout)
        assert isinstance(predictive, QuantityPredictive)
        status = response_arguments(self.bambi)[-1]

        def read_sides(rows: slice) -> Array:
            names = [*names_in(status) & set(self.bambi.data.columns)]
            require_columns(table, names, "to tell which outcomes are censored")
            frame = table[names].isel(obs=rows).to_dataframe()
            sides = np.asarray(status.eval(frame, self.bambi.response_term.term.components[0].env))
            if unknown := set(sides) - {"left", "none", "right"}:
                raise ValueError(
                    f"The status of censoring is {listing(unknown)} in some rows; it should be "
                    "'left', 'none' or 'right'."
                )
            return sides

        def tails(rows: slice, y: Array, logs: Floats) -> Floats:
            assert self.likelihood is not None
            sides = read_sides(rows)
            observed, parameters = self.units.forward(y[:, None]), predictive.parameters(rows)
            for side in {"left", "right"} & set(sides):
                tail = self.likelihood.log_tail(side == "right", observed, *parameters)
                logs = np.where(sides[:, None] == side, tail, logs)
            return logs

        own = {item.name: getattr(predictive, item.name) for item in fields(predictive)}
        return CensoredPredictive(**own, sides=read_sides, tails=tails)


class _FormulaPickler(cloudpickle.Pickler):
    """A formula holds all the variables of its caller. A Dask worker gets only those it names."""

    def __init__(self, stream: io.BytesIO, formula: "bambi.Formula") -> None:
        super().__init__(stream)
        self.names = set(re.findall(r"\w+", " ".join([formula.main, *formula.additionals])))

    def reducer_override(self, value: Any) -> Any:
        if type(value).__module__ == "formulae.environment" and hasattr(value, "namespace"):
            found = value.namespace
            return type(value), ([{name: found[name] for name in self.names if name in found}],)
        return super().reducer_override(value)


def _unpickled(state: bytes) -> BambiModel:
    return BambiModel(**cloudpickle.loads(state))


def _require_bambi(model: object) -> None:
    if not any(kind.__module__.startswith("bambi.models") for kind in type(model).__mro__):
        raise ValueError(f"Expected the bambi.Model, but got a {type(model).__name__}.")


def _training(model: "bambi.Model") -> Training:
    """Return the rows that Bambi kept, with the response's column as the target."""
    response, frame = model.response_term, model.data
    arguments = response_arguments(model)
    names = names_in(arguments[0]) if arguments else response.term.var_names
    targets = names & set(frame.columns)
    if len(targets) != 1:
        raise ValueError(
            f"The response {response.name!r} should be made of one column, the target. Add it to "
            "the table as a column of its own."
        )
    (target,) = targets
    used = set().union(*predictor_names(model))
    if target in used:
        raise ValueError(
            f"The formula predicts {target!r} from that very column. Use it only as the response."
        )
    if model.dropna:
        frame = frame.dropna(subset=[*(used | response.term.var_names) & set(frame.columns)])
    return Training.select(as_table(frame), target, None)
