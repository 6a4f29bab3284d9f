from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score

import bayesdecide as bd
from bayesdecide.families.generative.gibbs import GibbsChains
from bayesdecide.families.generative.relabelling import Relabeller, reordered
from bayesdecide.families.generative.variables import from_posterior

CENTRES = np.array([[0, 0], [7, 1], [2, 8]])


def members(fit):
    return fit.predict().mean(("chain", "draw")).argmax("state").values


def blobs(sizes):
    return pd.DataFrame(np.random.default_rng(0).normal(CENTRES.repeat(sizes, axis=0)))


def test_penguins_cluster_by_species_with_the_same_labels_on_every_seed(penguins):
    found = [members(bd.cluster(penguins.iloc[:, 1:], 3, seed=seed)) for seed in range(3)]
    assert all(adjusted_rand_score(penguins.species, labels) > 0.9 for labels in found)
    assert (np.ptp(found, axis=0) > 0).mean() < 0.01


def test_compare_finds_k_and_spare_clusters_stay_small():
    fits = {k: bd.cluster(blobs([100, 60, 40]), k, seed=1) for k in (1, 2, 3, 4, 6)}
    assert bd.compare(fits).index[0] == 3
    assert_allclose(fits[6].profiles().share, [0.5, 0.3, 0.2, 0, 0, 0], atol=0.05)


@pytest.mark.parametrize("seed", [1, 2])
def test_the_overlapping_species_of_iris_stay_apart(seed):
    iris = load_iris(as_frame=True)
    fit = bd.cluster(iris.data, 3, seed=seed)
    assert adjusted_rand_score(iris.target, members(fit)) > 0.9  # EM's optimum gives 0.904
    assert (fit.prior().min("state") < 0.05).mean() < 0.05


def test_equal_clusters_get_the_same_numbers_on_every_seed():
    found = [members(bd.cluster(blobs([60, 60, 60]), 3, seed=seed)) for seed in range(4)]
    assert not np.ptp(found, axis=0).any()


def test_clusters_a_hundred_spreads_apart_keep_their_width():
    x = np.random.default_rng(0).normal(np.repeat([0, 100], [150, 100]))
    assert_allclose(bd.cluster(pd.DataFrame({"x": x}), 2, seed=1).profiles().spread, 1, rtol=0.15)


def test_overlapping_clusters_have_the_intervals_of_the_likelihood():
    rng, truth = np.random.default_rng(0), np.array([0.6, 0, 3, 1, 1.6])

    def log_density(x, share, *rest):
        return np.log(stats.norm.pdf(x[:, None], rest[:2], rest[2:]) @ [share, 1 - share])

    x = np.where(rng.random(1500) < 0.6, rng.normal(0, 1, 1500), rng.normal(3, 1.6, 1500))
    best = optimize.minimize(lambda p: -log_density(x, *p).sum(), truth, method="Nelder-Mead").x
    scores = optimize.approx_fprime(best, lambda p: log_density(x, *p))
    error = np.sqrt(np.linalg.inv(scores.T @ scores)[0, 0])
    share = bd.cluster(pd.DataFrame({"x": x}), 2, seed=1).prior().sel(state=0)
    assert share.std() == pytest.approx(error, rel=0.2)


def test_relabelling_undoes_any_renumbering():
    fit = bd.cluster(blobs([100, 60, 40]), 3, seed=1)
    family = fit.family
    draws = from_posterior(fit.posterior, family.encoding, family.prior)
    orders = np.random.default_rng(0).permuted(np.tile([0, 1, 2], (fit.draws, 1)), axis=1)
    again = Relabeller(family.rows, family.start.modes[0].point)(reordered(draws, orders))
    assert all(map(np.array_equal, again, draws))


@pytest.mark.parametrize("model", ["naive", "lda", "qda"])
def test_profiles_are_in_the_columns_units_largest_first(model):
    profiles = bd.cluster(50 * blobs([100, 300, 200]), 3, model=model, seed=1).profiles()
    assert_allclose(profiles.centre, 50 * CENTRES[[1, 2, 0]], atol=12)
    assert_allclose(profiles.spread, 50, rtol=0.15)


def test_a_mode_found_in_a_sample_carries_over(monkeypatch):
    monkeypatch.setattr("bayesdecide.families.generative.modes._MOST_ROWS", 100)
    fit = bd.cluster(blobs([300, 200, 100]), 3, seed=1)
    assert (members(fit) == np.repeat([0, 1, 2], [300, 200, 100])).mean() > 0.99


def test_reject_leaves_a_case_between_clusters_unassigned():
    fit = bd.cluster(blobs([100, 100, 0]), 2, model="lda", seed=1)
    new = pd.DataFrame([[0, 0], [3.5, 0.5], [7, 1]])
    result = fit.decide(new, bd.zero_one_table(fit.states, reject=0.1))
    assert result.decision.values.tolist() == [0, "reject", 1]


def test_categories_alone_are_clustered():
    rng, truth = np.random.default_rng(0), np.repeat([0, 1], [120, 80])
    answers = pd.DataFrame(np.where((rng.random((200, 6)) < 0.1) == truth[:, None], "yes", "no"))
    assert (members(bd.cluster(answers, 2, seed=1)) == truth).mean() > 0.95


def test_slow_chains_of_a_classifier_are_thinned_and_keep_their_spread():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 400)
    table = pd.DataFrame({"x": rng.normal(1.5 * y), "y": np.where(np.arange(400) < 20, y, np.nan)})
    fit = bd.fit(table, "y", model="lda", seed=1)
    assert fit.model["share"].owner.inputs[-1].data.tolist() == [1, 1]
    nuts = bd.sample(fit.model, seed=1).posterior["share"]
    ours = fit.idata.posterior["share"]
    assert_allclose(ours.std(("chain", "draw")), nuts.std(("chain", "draw")), rtol=0.1)


def square():
    corner = np.random.default_rng(0).normal(8, 1, (30, 2))
    corner = np.r_[corner, corner[:, ::-1]]
    return pd.DataFrame(np.concatenate([corner * [a, b] for a in (1, -1) for b in (1, -1)]))


def together_in_a_square(message="several clusterings"):
    """Make two clusters of four corners, and return how often each chain joins two neighbours."""
    with pytest.warns(UserWarning, match=message):
        fit = bd.cluster(square(), 2, model="lda", seed=1)
    assert message in repr(fit)
    return fit.predict(pd.DataFrame([[8, 8], [8, -8]])).prod("obs").sum("state").mean("draw")


def test_rivals_that_mirror_each_other_get_equal_weight():
    assert_allclose(together_in_a_square(), 0.5, atol=0.12)


def test_rivals_that_chains_never_cross_between_are_refused_and_named(monkeypatch):
    monkeypatch.setattr("bayesdecide.families.generative.gibbs.GibbsChains._jump", lambda *_: None)
    with pytest.raises(bd.ConvergenceError, match="several clusterings"):
        bd.cluster(square(), 2, model="lda", seed=1)


def test_chains_jump_to_a_rival_that_only_another_chain_is_in(monkeypatch):
    at = GibbsChains.at
    monkeypatch.setattr(GibbsChains, "at", lambda *given: replace(at(*given), rivals=None))
    assert_allclose(together_in_a_square(), 0.5, atol=0.12)


def test_clusters_do_not_collapse_on_a_rating():
    table = blobs([100, 60, 0]).assign(stars=np.random.default_rng(1).integers(1, 4, 160))
    assert (members(bd.cluster(table, 2, seed=1)) == np.repeat([0, 1], [100, 60])).all()


def test_one_wild_value_takes_no_cluster():
    table = blobs([100, 60, 0])[[0]]
    table.loc[0] = 1e9
    with pytest.warns(UserWarning, match="Read as missing"):
        fit = bd.cluster(table, 2, seed=1)
    assert_allclose(fit.profiles().centre.values.ravel(), [0, 7], atol=0.4)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"k": 0}, "k is 0"), ({"k": 2.5}, "k is 2.5"), ({"k": 7}, "6 rows"), ({"model": "x"}, "qda")],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        bd.cluster(blobs([2, 2, 2]), **{"k": 2} | options)


def test_identical_rows_cannot_be_clustered():
    with pytest.raises(ValueError, match="varies"):
        bd.cluster(pd.DataFrame({"x": [1, 1, 1]}), 2)
