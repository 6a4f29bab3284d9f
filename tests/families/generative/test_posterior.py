"""The PyMC model, the samplers and the predictions all stand for one posterior."""

import warnings

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp, softmax

import bayesdecide as bd
from bayesdecide.families.generative.conjugate import MixtureParameters, SufficientStatistics
from bayesdecide.families.generative.imputation import log_joint
from bayesdecide.families.generative.priors import scaled
from bayesdecide.families.generative.variables import from_posterior

MODELS = ["naive", "lda", "qda"]
DRAWS = ("chain", "draw")


def draws_of(fit):
    family = fit.family
    return from_posterior(fit.idata["posterior"].to_dataset(), family.encoding, family.prior)


def one(draws, at):
    return MixtureParameters(*(array[at] for array in draws))


def scipy_joint(rows, point):
    """Return log p(x, state) over (state, case), from the rows and columns of the covariance."""
    joint = np.log(point.share)[:, None].repeat(rows.cases, axis=1)
    for state, case in np.ndindex(joint.shape):
        codes = rows.codes[:, case]
        joint[state, case] += np.log(point.levels[state, codes[codes >= 0]]).sum()
        for block, x in enumerate(rows.numbers[..., case]):
            if (seen := ~np.isnan(x)).any():
                cov = np.linalg.inv(point.precision[state % len(point.precision), block])
                mean = point.mean[state, block, seen]
                joint[state, case] += stats.multivariate_normal.logpdf(
                    x[seen], mean, cov[seen][:, seen]
                )
    return joint


def scipy_density(conjugate, point):
    total = stats.dirichlet.logpdf(point.share, conjugate.shares)
    total += sum(map(stats.dirichlet.logpdf, point.levels, conjugate.levels))
    for at in np.ndindex(conjugate.dof.shape):
        scale = np.linalg.inv(conjugate.scatter[at])
        total += stats.wishart.logpdf(point.precision[at], conjugate.dof[at], scale)
    for state, block in np.ndindex(conjugate.weight.shape):
        tau = conjugate.weight[state, block] * point.precision[state % len(conjugate.dof), block]
        centre, mean = conjugate.centre[state, block], point.mean[state, block]
        total += stats.multivariate_normal.logpdf(mean, centre, np.linalg.inv(tau))
    return total


def marginalised(joint, labels):
    own = np.take_along_axis(joint, np.broadcast_to(labels, joint[..., :1, :].shape), -2)
    return np.where(labels < 0, logsumexp(joint, axis=-2), own[..., 0, :]).sum(axis=-1)


def model_log_densities(fit, count):
    model = pm.model.transform.conditioning.remove_value_transforms(without_initval(fit.model))
    logp = model.compile_logp(mode="FAST_COMPILE")
    posterior = fit.idata["posterior"].to_dataset()
    assert set(posterior) == {variable.name for variable in model.free_RVs}
    return np.array(
        [logp({n: v.values[0, at] for n, v in posterior.items()}) for at in range(count)]
    )


def without_initval(model):
    model.rvs_to_initial_values = dict.fromkeys(model.rvs_to_initial_values)
    return model


@pytest.mark.parametrize("model", MODELS)
def test_the_model_is_the_density_that_exact_draws_come_from(simulate, model):
    fit = bd.fit(simulate(30), "y", model=model, seed=1, draws=4)
    family, draws = fit.family, draws_of(fit)
    posterior = family.prior.updated(family.start.complete)
    gaps = model_log_densities(fit, 4) - [scipy_density(posterior, one(draws, i)) for i in range(4)]
    assert fit.diagnostics.sampler == "exact"
    # What is left is the marginal likelihood, by which the priors are chosen.
    assert_allclose(gaps, sum(map(np.sum, family.prior.log_marginals(family.start.complete))))


@pytest.mark.filterwarnings("ignore:The rows fit several")
@pytest.mark.parametrize("model", [*MODELS, "cluster"])
def test_gaps_and_labels_are_summed_out_alike_everywhere(simulate, model):
    table = simulate(45, gaps=0.2, unlabelled=0.3)
    if model == "cluster":
        fit = bd.cluster(table.drop(columns="y"), 2, seed=1)
    else:
        fit = bd.fit(table, "y", model=model, seed=1)
    family, draws = fit.family, draws_of(fit)
    joints = np.array([scipy_joint(family.rows, one(draws, at)) for at in range(2)])
    scales = fit.posterior["scatter"].values[0] if model == "cluster" else np.empty((2, 0))
    priors = [scipy_density(scaled(family.prior, scales[at]), one(draws, at)) for at in range(2)]
    priors += stats.lognorm.logpdf(scales[:2], 3, scale=np.exp(-2)).sum(axis=1)
    assert_allclose(log_joint(family.rows, one(draws, slice(2))), joints)
    gaps = model_log_densities(fit, 2) - marginalised(joints, family.rows.labels) - priors
    assert gaps[0] == pytest.approx(gaps[1], abs=1e-8)
    assert_allclose(fit.predict()[0, :2], softmax(joints, axis=1).mT)
    units = table[list("abc")].notna().astype(float) @ np.log(table[list("abc")].std(ddof=0))
    assert_allclose(fit.evidence(log=True)[0, :2], logsumexp(joints, axis=1) - units.values)


@pytest.mark.parametrize("model", MODELS)
def test_exact_draws_have_the_normal_wishart_moments(simulate, model):
    fit = bd.fit(simulate(24), "y", model=model, seed=1, draws=10_000)
    family, draws = fit.family, draws_of(fit)
    conjugate = family.prior.updated(family.start.complete)
    wishart = stats.wishart(conjugate.dof[0, 0], np.linalg.inv(conjugate.scatter[0, 0]))
    assert_allclose(draws.precision[:, 0, 0].mean(axis=0), wishart.mean(), 0.01, 0.02)
    assert_allclose(draws.precision[:, 0, 0].var(axis=0), wishart.var(), 0.04)
    cov = conjugate.scatter[0, 0] / (wishart.df - wishart.dim - 1) / conjugate.weight[0, 0]
    assert_allclose(np.cov(draws.mean[:, 0, 0].T), cov.squeeze(), 0.03, 1e-3)


@pytest.mark.parametrize("model", MODELS)
def test_gibbs_agrees_with_importance_sampling(simulate, model):
    fit = bd.fit(simulate(60, 3, gaps=0.06, unlabelled=0.08), "y", model=model, seed=1, draws=2000)
    family = fit.family
    rows = family.rows.take(family.rows.incomplete())
    proposed = family.prior.updated(family.start.complete).draw(np.random.default_rng(0), (80_000,))
    weights = softmax(marginalised(log_joint(rows, proposed), rows.labels))
    assert fit.diagnostics.sampler == "gibbs"
    assert (size := 1 / (weights**2).sum()) > 100
    for ours, theirs in zip(draws_of(fit), proposed, strict=True):
        gap = abs(ours.mean(axis=0) - np.tensordot(weights, theirs, 1)) / ours.std(axis=0)
        assert gap.max() < 4 * np.sqrt(1 / size + 1 / fit.diagnostics.ess_bulk)


@pytest.mark.parametrize("model", [*MODELS, "cluster"])
def test_nuts_on_the_model_agrees(simulate, model):
    table = simulate(150)[["a", "b", "y"]].query("y != 'p'")
    count = 5000 if model == "cluster" else 1000  # a cluster's precision has a long tail
    if model == "cluster":
        fit = bd.cluster(table[["a", "b"]], 2, model="naive", draws=count, seed=1)
    else:
        fit = bd.fit(table, "y", model=model, seed=1)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*DataTree.ds", FutureWarning)
        trace = pm.sample(count, tune=300, chains=4, model=fit.model, random_seed=1, quiet=True)
    # Both are put in the order of their first means, since NUTS's clusters are not relabelled.
    gibbs, nuts = (
        draws.sortby(draws["mean"].isel(feature=0, drop=True).mean(DRAWS)).drop_vars("state")
        for draws in (fit.idata["posterior"].to_dataset(), trace["posterior"].to_dataset())
    )
    for name, ours in gibbs.data_vars.items():
        theirs = nuts[name]
        assert (abs(ours.mean(DRAWS) - theirs.mean(DRAWS)) / ours.std(DRAWS)).max() < 0.15
        assert_allclose(ours.std(DRAWS), theirs.std(DRAWS), rtol=0.15)


def test_sufficient_statistics_span_blocks_of_rows(simulate):
    family = bd.fit(simulate(70_000), "y", model="qda", seed=1, draws=1).family
    own = family.rows.numbers[0][:, family.rows.labels == 1]
    statistics = SufficientStatistics.of(family.rows, np.ones(70_000, bool), 3, 3)
    assert_allclose(statistics.squares[1, 0], own @ own.T)
    assert_allclose(statistics.levels.sum(axis=1), np.bincount(family.rows.labels))


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_extreme_units_change_nothing(simulate, unit):
    table = simulate(30)
    plain, moved = (bd.fit(t, "y", model="qda", seed=1) for t in (table, table.eval(f"a=a*{unit}")))
    assert_allclose(moved.predict(), plain.predict(), atol=1e-9)
