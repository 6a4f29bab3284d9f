"""The calls that make a `Fit`."""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

import xarray as xr

from ..core.aliases import Indexes
from ..core.errors import listing
from ..core.samples import Seed, resolve_seed
from ..core.tables import Table
from ..inference.settings import CHAINS, DRAWS, Sampling
from ..io.atomic import FilePath
from .columns import Column, column_of, factorize
from .family import BUILT_IN, family_class, unknown_model
from .fitted import Fit
from .population import PriorRates, population_rates
from .screening import announce_suspects, screened
from .storage import read_fit
from .training import Training


def fit(
    data: Table,
    target: Hashable,
    *,
    model: str | Callable[..., object] = "flexible",
    features: Sequence[Hashable] | None = None,
    exclude: Sequence[Hashable] | None = None,
    weights: Hashable | None = None,
    prior: PriorRates | None = None,
    draws: int = DRAWS,
    chains: int = CHAINS,
    seed: Seed = None,
    **options: object,
) -> Fit:
    """Build a PyMC model of the target, sample it, and check that it converged.

    Parameters
    ----------
    data : Dataset or data frame
        The past cases. Features may be numbers, dates or labels, and may have missing values.
    target : str
        The column to predict.
    model : str or callable
        ``"additive"`` learns a shape for each numeric feature and ``"logistic"`` a line.
        ``"flexible"`` is the additive model, plus interactions where the data call for them. All
        three take two or more states. ``"naive"``, ``"lda"`` and ``"qda"`` model the features
        too. ``"regression"`` predicts a number, with polynomials of ``degree=``.
        Or a function ``build(data) -> pymc.Model`` of any likelihood, whose inputs are
        ``pm.Data`` named after the columns.
    features : sequence, optional
        The columns to use; by default all but the target and, with a notice, any row number or
        identifier. A ``build`` function gets those too.
    exclude : sequence, optional
        Columns to leave out.
    weights : str, optional
        For a scorecard, the column that says how many cases of the population each row stands
        for. Only their ratios count: they never narrow an interval as more rows would.
    prior : "uniform" or mapping, optional
        A classifier's base rates in the population, if not those of the table. The fit keeps them
        for every call that takes ``prior=``.
    draws, chains : int
        The least number of draws in each chain, and the number of chains.
    seed : int or Generator, optional
        The same seed gives the same fit on any number of cores.
    **options
        The model's own. ``prior_scale`` is the prior standard deviation, in log odds, of a level's
        effect and of a slope for each standard deviation: a number, or ``{feature: number}``. It
        is 1 in the logistic model and learned in the others. ``intercept_scale`` is 5.
        In those three, ``monotone={feature: state}`` says that more of the feature never makes the
        state less likely; ``special={feature: codes}`` takes codes off the feature's curve; and
        in the features that ``neutral_gaps`` lists, a missing value scores as the average one.

    Raises
    ------
    ConvergenceError
        If the sampler tried harder and still failed. The error's ``fit`` is there to inspect.

    Examples
    --------
    >>> import bayesdecide as bd
    >>> loans = bd.simulate_loans(500, seed=1)
    >>> fit(loans, "status", model="logistic", seed=1).predict(loans.head(obs=2)).shape
    (4, 1000, 2, 2)
    """
    if callable(model):
        name, options = "user", {**options, "build": model}
    elif isinstance(model, str) and model in BUILT_IN:
        name = model
    else:
        raise unknown_model(model)
    if target is None:
        raise ValueError("target is None; give the name of the column to predict.")
    sampling = Sampling(draws, chains, resolve_seed(seed))
    if weights is not None and not family_class(name).weighted:
        raise ValueError(
            f"The {name} model takes no weights=; 'flexible', 'additive' and 'logistic' do. If "
            "only the states were sampled unevenly, give their base rates as prior=."
        )
    training = Training.select(data, target, features, exclude, weights)
    if not callable(model):
        declared = (options.get(option) for option in ("monotone", "special"))
        amounts = [name for each in declared if isinstance(each, Mapping) for name in each]
        training = screened(training, identifiers=features is None, codes=True, amounts=amounts)
    return train(name, training, options, sampling, prior=prior)


def chosen_columns(
    data: Table,
    target: Hashable | None,
    features: Sequence[Hashable] | None,
    exclude: Sequence[Hashable] | None,
) -> Training:
    """Select what a model with no target learns from. An identifier stays only if asked for."""
    training = Training.select(data, target, features, exclude)
    return screened(training, identifiers=features is None, codes=False)


def load(path: FilePath, *, model: object = None, data: Table | FilePath | None = None) -> Fit:
    """Open a fit that `Fit.save` wrote, and check its checksum. No code in the file is run.

    Parameters
    ----------
    model : optional
        For a user's own model only: the ``build`` function, or the model that
        `Fit.from_pymc` or `Fit.from_bambi` wrapped.
    data : table or path, optional
        The training table, for what needs its rows: `loo_risk`, ``fit.model``, ``fit.data``,
        `Fit.with_groups`, and predicting the training cases. Any other table is refused.
    """
    if isinstance(data, str | PathLike):
        return read_fit(path, model, lambda training: read_training(data, training))
    return read_fit(path, model, lambda _: data)


def read_training(path: FilePath, training: Training, **options: Any) -> xr.Dataset:
    """Read a fit's columns from a file, as they were first read, or from a copy in another form."""
    from ..io.tables import read_table

    read = partial(read_table, path, columns=list(map(str, training.table.data_vars)))
    if not training.source:
        return read(like=training.table, **options)
    try:
        return read(**training.source["options"] | options)
    except ValueError:
        with suppress(ValueError):  # a copy need not have the first file's separator or columns
            return read(like=training.table, **options)
        raise


def train(
    name: str,
    training: Training,
    options: dict[str, Any],
    sampling: Sampling,
    *,
    prior: PriorRates | None = None,
    quiet: bool = False,
) -> Fit:
    """Fit the family of this name, and raise unless it converged. `quiet` warns of no column."""
    kind = family_class(name)
    accepted = [
        option for option in inspect.signature(kind.learn).parameters if option != "training"
    ]
    if unknown := [option for option in options if option not in accepted]:
        raise ValueError(
            f"The {name} model has no option {listing(unknown)}; its options are "
            f"{listing(option for option in accepted if option != 'build')}."
        )
    if not kind.partitioned:
        training = replace(training, table=training.table.compute())
    if prior is not None:  # as given, until the family has found the states
        training = replace(training, prior=prior)  # type: ignore[arg-type]
    family, training = kind.learn(training, **options)
    if prior is not None:
        training = replace(training, prior=population_rates(prior, training.states))
    if not quiet:
        announce_suspects(training, family.inputs())
    model, idata, diagnostics = family.fit(training, sampling)
    fitted = kind.fit_class()(family, training, idata, diagnostics, sampling.seed, options)
    if model is not None:
        fitted.model = model
    return fitted.checked()


def refit(fitted: Fit, rows: Indexes) -> Fit:
    """Fit the same model, with the same states and settings, to some of its training rows."""
    if fitted.options is None:
        raise ValueError(
            "A model from Fit.from_pymc or Fit.from_bambi cannot be fitted to other rows. Write it "
            "as a function build(data), and call fit(data, target, model=build)."
        )
    sizes = fitted.idata["posterior"].sizes
    sampling = Sampling(sizes["draw"], sizes["chain"], fitted.seed)
    training, options = fitted.training.rows(rows), dict(fitted.options)
    if ordered := [column for column in fitted.family.inputs() if column.rises is not None]:
        # These rows may lack a rare flag's second value, which leaves nothing to put in order.
        varying = (x.name for x in ordered if _varies(x, training))
        options["monotone"] = {name: options["monotone"][name] for name in varying}
    return train(fitted.family.name, training, options, sampling, quiet=True)


def _varies(column: Column, training: Training) -> bool:
    values = factorize(column_of(training.table, column.name, load=True))[1]
    return len(set(values) - set(column.special)) > 1
