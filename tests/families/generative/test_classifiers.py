import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax
from sklearn.naive_bayes import CategoricalNB, GaussianNB

import bayesdecide as bd
from benchmarks.generative import accuracy, tables

MODELS = ["naive", "lda", "qda"]
DRAWS = ("chain", "draw")


def mean_of(fit, table=None):
    return fit.predict(table).mean(DRAWS)


@pytest.mark.filterwarnings("ignore:.* nearly gives")
def test_two_gaussians_give_the_published_boundary_and_error():
    rng = np.random.default_rng(0)
    y = np.arange(100_000) % 2
    x = rng.normal(np.array([[3, 6], [3, -2]])[y], np.sqrt([[0.5, 2], [2, 2]])[y])
    table = pd.DataFrame(x, columns=["x1", "x2"]).assign(y=y)
    fit = bd.fit(table, "y", model="qda", seed=1, draws=5)
    x1 = np.linspace(1, 5, 5)
    boundary = pd.DataFrame({"x1": x1, "x2": 3.514 - 1.125 * x1 + 0.1875 * x1**2})
    assert_allclose(bd.discriminant(fit.predict(boundary)), 0, atol=0.06)
    error = fit.decide(None, bd.zero_one_table([0, 1])).error.mean()
    assert error == pytest.approx(0.002073, rel=0.1)


@pytest.mark.parametrize("model", [*MODELS, "logistic"])
@pytest.mark.filterwarnings("ignore:Some values of .* lie far")
def test_the_separable_pay_table_gives_a_wide_interval(model):
    rows = [(25, 7, 40), (24, 10, 40), (38, 9, 50), (28, 12, 40), (55, 4, 10)]
    table = pd.DataFrame(rows, columns=["age", "education", "hours"])
    fit = bd.fit(table[:4].assign(over=[0, 0, 1, 1]), "over", model=model, seed=1)
    lower, upper = np.quantile(fit.predict(table[4:]).sel(state=1), [0.025, 0.975])
    assert upper - lower > 0.8


@pytest.mark.parametrize("model", [*MODELS, "logistic", "additive"])
def test_units_change_no_probability(simulate, model):
    table = simulate(90, gaps=0.03)
    other = table.assign(a=table.a * 1e9 + 1e10, b=table.b * 1e-9, c=32 - 1.8 * table.c)
    fits = [bd.fit(data, "y", model=model, seed=1) for data in (table, other)]
    assert_allclose(*map(mean_of, fits), atol=0.02)


@pytest.mark.parametrize("model", ["naive", "qda"])
def test_a_rare_class_is_not_sure_to_have_the_common_spread(model):
    y = np.arange(2000) < 20
    x = np.random.default_rng(0).normal(size=2000)
    x[y] = stats.zscore(x[y]) + 1
    fit = bd.fit(pd.DataFrame({"x": x, "y": y}), "y", model=model, seed=1)
    alone = np.sqrt(2 / 20)  # the standard error of the log variance of 20 cases
    assert np.log(fit.posterior["precision"].sel(state=True)).std() > 0.7 * alone


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.filterwarnings("ignore:Some values of .* lie far")
def test_degenerate_classes_give_sound_probabilities(model):
    rng = np.random.default_rng(0)
    y = np.r_[np.arange(12) % 2, 2]
    table = pd.DataFrame(rng.normal(size=(13, 20)) + 2 * y[:, None]).assign(y=y)
    table = table.assign(flat=table[0] * y, twin=table[1], same=1.0, empty=np.nan)
    fit = bd.fit(table, "y", model=model, seed=1, draws=100)
    assert np.isfinite(fit.likelihood(log=True)).all()
    assert (mean_of(fit).argmax("state") == y).all()
    assert np.isfinite(fit.predict(table.assign(flat=1e300))).all()


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("features", [[], ["a"], ["kind"]])
def test_few_features_and_no_cases(simulate, model, features):
    fit = bd.fit(simulate(30), "y", model=model, features=features, seed=1, draws=50)
    assert_allclose(mean_of(fit).mean("obs"), 1 / 3, atol=0.06)
    assert fit.predict(simulate(0)).shape == (4, 50, 0, 3)


def test_a_case_of_gaps_alone_gets_the_prior(simulate):
    fit = bd.fit(simulate(60), "y", model="qda", seed=1)
    with pytest.warns(bd.UnfamiliarWarning, match="a missing value in 'a'.*integrated out"):
        found = fit.predict(simulate(1, gaps=1)).isel(obs=0)
    assert_allclose(found, fit.prior())


def test_an_unseen_level_widens_the_interval_and_favours_no_class(simulate):
    fit = bd.fit(simulate(300).query("y != 'r' or index < 60"), "y", model="naive", seed=1)
    new = pd.DataFrame({"a": 1.5, "b": 600.0, "c": 1.0, "kind": ["u", "z"]})
    with pytest.warns(bd.UnfamiliarWarning, match=r"\['z'\] in 'kind'") as caught:
        result = fit.decide(new, bd.zero_one_table(fit.states))
    widths = result.risk_ci.sel(action="p").diff("ci_bound").values.ravel()
    assert len(caught) == 1
    assert result.unfamiliar.values.tolist() == [False, True]
    assert widths[1] > 2 * widths[0]
    with pytest.warns(bd.UnfamiliarWarning):
        logs = fit.likelihood(new.assign(kind=["z", None]), log=True).mean(DRAWS).values
    assert np.ptp(logs[0] - logs[1]) < 0.1


@pytest.mark.parametrize("model", ["naive", "lda", "cluster"])
def test_a_saved_fit_is_the_same(simulate, tmp_path, model):
    table = simulate(60, gaps=0.05, unlabelled=0.2)
    if model == "cluster":
        fit = bd.cluster(table, 2, features=["kind", "a"], seed=1)
    else:
        fit = bd.fit(table, "y", model=model, seed=1)
    fit.save(tmp_path / "fit.nc")
    loaded, loss = bd.load(tmp_path / "fit.nc"), bd.zero_one_table(fit.states)
    xr.testing.assert_identical(loaded.decide(table, loss), fit.decide(table, loss))
    xr.testing.assert_identical(loaded.outliers(table), fit.outliers())
    assert repr(loaded) == repr(fit)
    assert all(map(np.array_equal, loaded.family.prior, fit.family.prior))


def test_fitting_loading_and_predicting_do_not_import_pymc(tmp_path):
    code = (
        "import sys, bayesdecide as bd\n"
        "bd.fit(bd.simulate_loans(200, seed=1), 'status', model='naive').save('fit.nc')\n"
        "bd.load('fit.nc').predict(bd.simulate_loans(5, seed=1))\n"
        "assert not {'pymc', 'pytensor'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_the_seed_alone_decides_the_draws(simulate, monkeypatch):
    table = simulate(9000, unlabelled=0.001)
    monkeypatch.setattr("bayesdecide.families.generative.gibbs._BLOCK_WORK", 1)
    table.loc[:200, "y"] = None
    first = bd.fit(table, "y", model="qda", seed=1, draws=200).idata
    monkeypatch.setattr("bayesdecide.core.blocks.core_count", lambda: 1)
    xr.testing.assert_identical(first, bd.fit(table, "y", model="qda", seed=1, draws=200).idata)


def test_too_many_parameters_name_the_way_out():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(10, 200))).assign(y=[0, 1] * 5)
    with pytest.raises(bd.LimitError, match="'naive', 'lda'"):
        bd.fit(table, "y", model="qda")


def test_wine_and_penguins_against_scikit_learn(public_data):
    rows = pd.DataFrame(accuracy(t, model, 1) for t in tables().values() for model in MODELS)
    assert (rows["error"] <= rows["sklearn error"] + rows["se"]).all()
    assert rows["log loss"].mean() < rows["sklearn log loss"].mean()


def test_adult_against_scikit_learn(public_data):
    train, test = (
        pd.read_csv(
            public_data / "tables" / name, header=None, comment="|", na_values=" ?"
        ).dropna()
        for name in ("adult.data", "adult.test")
    )
    truth, numbers = test[14].str.contains(">"), list(train.select_dtypes("number"))
    both = pd.concat([train, test]).drop(columns=[*numbers, 14]).apply(lambda x: x.factorize()[0])
    levels = CategoricalNB().fit(both[: len(train)], train[14])
    joint = GaussianNB().fit(train[numbers], train[14]).predict_joint_log_proba(test[numbers])
    joint += levels.predict_joint_log_proba(both[len(train) :]) - levels.class_log_prior_
    ours = mean_of(bd.fit(train, 14, model="naive", seed=1, draws=50), test)
    theirs = softmax(joint, axis=1)
    assert (ours.values.argmax(1) != truth).mean() <= (theirs.argmax(1) != truth).mean()


@pytest.mark.parametrize("model", ["lda", "qda"])
@pytest.mark.filterwarnings("ignore:Some values of .* lie far")
def test_unlabelled_rows_lower_the_error(penguins, model):
    table, errors = penguins.dropna(), []
    for seed in range(3):
        few = table.groupby("species").sample(3, random_state=seed)
        fits = [
            bd.fit(data, "species", model=model, seed=seed)
            for data in (few, table.assign(species=few.species))
        ]
        errors.append([(mean_of(f, table).idxmax("state") != table.species).mean() for f in fits])
    alone, helped = np.mean(errors, axis=0)
    assert helped < alone
