import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score

import bayesdecide as bd

CENTRES = np.array([[0, 0], [7, 1], [2, 8]])


def members(fit):
    return fit.predict().mean(("chain", "draw")).argmax("state").values


def blobs(sizes):
    return pd.DataFrame(np.random.default_rng(0).normal(CENTRES.repeat(sizes, axis=0)))


def test_penguins_cluster_by_species_with_the_same_labels_on_every_seed(penguins):
    found = [members(bd.cluster(penguins.iloc[:, 1:], 3, seed=seed)) for seed in range(3)]
    assert all(adjusted_rand_score(penguins.species, labels) > 0.9 for labels in found)
    assert (np.ptp(found, axis=0) > 0).mean() < 0.01


def test_compare_finds_k_and_spare_clusters_stay_empty():
    fits = {k: bd.cluster(blobs([100, 60, 40]), k, seed=1) for k in (1, 2, 3, 4, 6)}
    assert bd.compare(fits).index[0] == 3
    assert_allclose(fits[6].profiles().share, [0.5, 0.3, 0.2, 0, 0, 0], atol=0.02)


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


def test_rival_clusterings_are_pulled_with_a_warning_and_the_model_follows():
    with pytest.warns(UserWarning, match="several clusterings"):
        fit = bd.cluster(pd.DataFrame(load_wine().data), 3, seed=1)
    pull = fit.idata["posterior"].attrs["pull"]
    assert "centred on the best mode" in repr(fit)
    assert fit.model["share"].owner.inputs[-1].data.sum() == pytest.approx(3 + 178 * pull)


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
