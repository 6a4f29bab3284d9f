import subprocess
import sys
import tracemalloc
from datetime import time

import arviz as az
import dask
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesdecide as bd
from bayesdecide.fit import base_rates, scores

LOSS = {"approve": {"good": 0, "bad": 5}, "decline": {"good": 1, "bad": 0}, "reject": 0.6}


@pytest.fixture(scope="module")
def fit():
    return bd.fit(bd.simulate_loans(600, seed=1), "status", seed=1)


@pytest.fixture(scope="module")
def saved(fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "fit.nc"
    fit.save(path)
    return path


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.integers(1, 90), st.booleans())
def test_decide_equals_decide_of_predict_also_after_saving(fit, saved, seed, count, uncertain):
    rng = np.random.default_rng(seed)
    cases = bd.simulate_loans(count, seed=seed).assign_coords(obs=rng.permutation(count))
    share = xr.DataArray(rng.random((4, 1000)), dims=("chain", "draw")) if uncertain else 0.5
    costs = {"good": -0.1 * cases["amount"], "bad": share * cases["amount"].sortby("obs")}
    loss = bd.loss_table({"approve": costs, "decline": 0}, reject=rng.normal() * 100)
    result = fit.decide(cases, loss)
    xr.testing.assert_identical(result.drop_vars("unfamiliar"), bd.decide(fit.predict(cases), loss))
    xr.testing.assert_identical(bd.load(saved).decide(cases, loss), result)


def test_memory_follows_the_answer(fit):
    cases = bd.simulate_loans(40_000, seed=2)
    head = fit.decide(cases.isel(obs=slice(16_000, 17_000)), LOSS)
    tracemalloc.start()
    result = fit.decide(cases, LOSS)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 40_000 * 4000 / 5
    xr.testing.assert_identical(result.isel(obs=slice(16_000, 17_000)), head)


def test_an_eager_predict_past_the_limit_names_the_way_out(fit):
    with pytest.raises(bd.LimitError, match=r"Fit\.decide"):
        fit.predict(bd.simulate_loans(130_000, seed=1))


def test_costs_may_lie_on_the_tables_own_dim(fit):
    cases = bd.simulate_loans(3, seed=2).rename(obs="loan")
    result = fit.decide(cases, {"approve": {"good": 0, "bad": cases["amount"]}})
    expected = result.probability.sel(state="bad") * cases["amount"].values
    np.testing.assert_allclose(result.risk.sel(action="approve"), expected)


def test_repeated_row_labels_are_kept(fit):
    cases = bd.simulate_loans(3, seed=2).to_dataframe().set_axis(["a", "a", "b"])
    result = fit.decide(cases, {"approve": {"good": 0, "bad": cases["amount"]}})
    assert list(bd.to_frame(result).index) == ["a", "a", "b"]


def test_unfamiliar_cases_can_be_rejected(fit):
    cases = bd.simulate_loans(2, seed=2).assign(housing=("obs", ["boat", "own"]))
    loss = bd.loss_table({"go": {"good": 0, "bad": 1}}, reject=9)
    with pytest.warns(bd.UnfamiliarWarning):
        assert list(fit.decide(cases, loss, reject_unfamiliar=True).decision) == ["reject", "go"]


def test_later_changes_to_the_table_do_not_reach_the_fit():
    loans = bd.simulate_loans(100, seed=1)
    fit = bd.fit(loans, "status", model="logistic", seed=1)
    before = fit.predict()
    loans["income"].values[:] = 0
    xr.testing.assert_identical(fit.predict(), before)


def test_arviz_opens_the_file_and_it_can_be_overwritten(fit, saved):
    assert az.summary(az.from_netcdf(saved)).equals(az.summary(fit.idata))
    loaded = bd.load(saved, data=fit.data)
    xr.testing.assert_identical(loaded.idata, fit.idata)
    assert loaded.diagnostics == fit.diagnostics
    assert [v.name for v in loaded.model.free_RVs] == ["intercept", "coefficient"]


@pytest.mark.parametrize("states", [(True, False), (1, "other"), ("None", "NA"), (1.5, 2)])
@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(12),
        pd.Index([f"{i:03}" for i in range(12)]),
        pd.date_range("2020", periods=12),
        pd.MultiIndex.from_product([["a", "b"], range(6)]),
    ],
)
def test_awkward_labels_survive_saving(states, index, tmp_path):
    table = pd.DataFrame(
        {
            "a/b": np.arange(12.0),
            7: ["x", None, "é"] * 4,
            "flag": [True, False] * 6,
            "code": pd.Categorical([1, 2, 3] * 4),
            "when": pd.date_range("2021", periods=12).where(np.arange(12) != 3),
            "only": "one",
            "state": pd.Series(states * 6).to_numpy(),
        },
        index=index,
    )
    fit = bd.fit(table, "state", prior_scale={7: 2}, seed=1)
    fit.save(tmp_path / "fit.nc")
    xr.testing.assert_equal(bd.load(tmp_path / "fit.nc").explain(table), fit.explain())
    xr.testing.assert_equal(bd.load(tmp_path / "fit.nc", data=table).data, fit.data)
    fit.save(tmp_path / "fit.nc", data=True)
    loaded = bd.load(tmp_path / "fit.nc")
    loaded.save(tmp_path / "fit.nc", data=True)
    assert [(type(s), s) for s in loaded.states] == [(type(s), s) for s in fit.states]
    assert loaded.options == {"prior_scale": {7: 2}}
    xr.testing.assert_equal(loaded.data, fit.data)
    xr.testing.assert_equal(loaded.idata, fit.idata)
    xr.testing.assert_equal(loaded.predict(table), fit.predict())


@pytest.mark.parametrize(
    "labels",
    [
        pd.interval_range(0.5, periods=2),
        pd.period_range("2020Q1", periods=2, freq="Q"),
        [time(9), time(17, 30)],
    ],
)
def test_bins_periods_and_times_survive_saving(labels, tmp_path):
    both = pd.Series([*labels] * 6, dtype=object)
    table = pd.DataFrame({"x": both.sort_values().to_numpy(), "y": both.to_numpy()}, index=both)
    bd.fit(table, "y", model="naive", seed=1).save(tmp_path / "fit.nc", data=True)
    result = bd.load(tmp_path / "fit.nc").decide(table, bd.zero_one_table(labels))
    assert result["state"].values.tolist() == list(labels)
    assert bd.load(tmp_path / "fit.nc").data["obs"].values.tolist() == both.tolist()


def test_a_chunked_table_is_summarised_a_column_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(base_rates, "_MOST_ROWS", 20)  # each is a sample of all columns
    monkeypatch.setattr(scores, "_MOST_ROWS", 20)
    loans = bd.simulate_loans(200, seed=1)
    fit = bd.fit(loans.chunk(obs=80), "status", model="logistic", seed=1)
    sizes = []

    def scheduler(graph, keys, **options):
        found = dask.get(graph, keys)
        sizes.append(sum(np.size(block) for blocks in found for block in blocks))
        return found

    with dask.config.set(scheduler=scheduler):
        fit.save(tmp_path / "fit.nc")
    assert max(sizes) == 200
    xr.testing.assert_equal(bd.load(tmp_path / "fit.nc", data=loans).data, loans)


def test_a_number_and_its_text_are_one_label_in_training_too():
    clean = pd.DataFrame({0: [1, 2, "x", 1, 2, None], "y": [0, 1, 1, 0, 0, 1]})
    mixed = pd.DataFrame({0: ["1", 2, "x", 1.0, "2", None], "y": ["0", 1, "1", 0, 0, 1]})
    fit = bd.fit(mixed, "y", model="logistic", features=0, seed=1)
    assert fit.states == [0, 1]
    xr.testing.assert_equal(fit.predict(), bd.fit(clean, "y", model="logistic", seed=1).predict())


def test_other_files_get_a_clear_error(saved, tmp_path):
    whole = saved.read_bytes()
    path = tmp_path / "fit.nc"
    for content in (b"", b"a,b\n1,2\n", whole[:1000], whole[: len(whole) // 2], whole[:-10]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="truncated or damaged"):
            bd.load(path)
    xr.Dataset({"x": 1}).to_netcdf(path)
    with pytest.raises(ValueError, match="not a fit that bayesdecide saved"):
        bd.load(path)
    path.write_bytes(whole[: whole.rindex(b"\nbayesdecide sha256")])
    with h5py.File(path, "r+") as file:
        file.attrs["bayesdecide_format"] = 3
    with pytest.raises(ValueError, match=r"format 3.*Upgrade"):
        bd.load(path)
    with pytest.raises(ValueError, match="no file"):
        bd.load(tmp_path / "absent.nc")


def test_a_kill_during_save_leaves_the_old_file_whole(saved, tmp_path):
    path = tmp_path / "fit.nc"
    path.write_bytes(saved.read_bytes())
    script = """
import os, signal, sys, bayesdecide as bd
fit = bd.load(sys.argv[1])
os.fsync = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
fit.save(sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -9
    assert path.read_bytes() == saved.read_bytes()
