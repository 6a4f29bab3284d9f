"""A saved fit holds no case, gives the same answers, and is whole or refused."""

import shutil
from functools import cache
from pathlib import Path

import arviz as az
import h5py
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bayesdecide as bd
from bayesdecide.cli import main
from bayesdecide.fit.summaries import coarsened

ROWS = 523
NAMES = ["additive", "logistic", "naive", "lda", "qda", "regression", "cluster"]


def simulate(count, seed):
    rng = np.random.default_rng(seed)
    x, z, shop = rng.normal(size=count), rng.normal(size=count), rng.choice(["a", "b"], count)
    size = x + (shop == "b") + rng.normal(size=count)
    when = np.datetime64("2020-01-01") + rng.integers(0, 900, count)
    columns = {"x": x, "z": z + 9 * (z > 1), "shop": shop, "when": when, "size": size}
    labels = [f"person{at}@example.org" for at in range(count)]
    return pd.DataFrame(columns | {"label": np.where(size > 1, "big", "small")}, labels)


PAST, NEW = simulate(ROWS, 0), simulate(40, 1)


@cache
def made(name):
    if name == "cluster":
        return bd.cluster(PAST, 2, model="naive", features=["x", "z"], seed=1)
    target = "size" if name == "regression" else "label"
    return bd.fit(PAST, target, model=name, features=["x", "z", "shop", "when"], seed=1)


@pytest.fixture(params=NAMES)
def fit(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made(request.param).save("fit.nc")
    return made(request.param)


def test_the_file_holds_no_row_and_no_label(fit):
    content, shapes = Path("fit.nc").read_bytes(), []
    with h5py.File("fit.nc") as file:
        file.visititems(lambda _, item: shapes.extend(getattr(item, "shape", ())))
    assert ROWS not in shapes
    assert b"example.org" not in content
    for name in ("x", "size"):  # a quantile may be some case's value
        held = [x.tobytes() in content or str(x).encode() in content for x in PAST[name].values]
        assert np.mean(held) < (0.1 if name == "x" else 0.2)


@pytest.mark.filterwarnings("ignore::bayesdecide.UnfamiliarWarning")
def test_it_answers_the_same_without_rows_also_when_saved_again(fit):
    bd.load("fit.nc").save("fit.nc")
    loaded, odd = bd.load("fit.nc"), NEW.assign(x=NEW.x * 4, shop=["a", "c"] * 20)
    calls = [lambda f: f.predict(odd), lambda f: bd.evaluate(f, NEW)]
    if fit.kind == "states":
        loss = bd.zero_one_table(fit.states, reject=0.3)
        calls += [lambda f: f.decide(odd, loss, prior="uniform", reject_unfamiliar=True)]
        calls += [lambda f: bd.evaluate(f, NEW, loss, prior={"big": 0.1})]
    if fit.kind == "quantity":
        calls += [lambda f, x=x: bd.evaluate(f, NEW, x) for x in ("squared", "absolute")]
    if hasattr(fit, "outliers"):
        calls += [lambda f: f.outliers(odd), lambda f: f.prior(), lambda f: f.profiles()]
    if "reasons" in fit.family.plots:
        calls += [lambda f: f.explain(odd)]
    for call in calls:
        xr.testing.assert_allclose(call(loaded), call(fit), rtol=1e-9)
    assert repr(loaded) == repr(fit)


def test_it_plots_without_rows(tmp_path):
    made("additive").save(tmp_path / "fit.nc")
    loaded = bd.load(tmp_path / "fit.nc")
    for plot in (bd.plots.plot_shapes, lambda f, **kw: bd.plots.plot_regions(f, "x", "z", **kw)):
        ours, theirs = (plot(f, backend="none").data for f in (loaded, made("additive")))
        xr.testing.assert_equal(ours, theirs)


def test_what_needs_the_rows_says_so_or_takes_them(fit):
    bare = bd.load("fit.nc")
    for call in (bd.loo_risk, bd.Fit.predict, bd.Fit.with_groups, lambda f: f.model):
        with pytest.raises(ValueError, match=r"load\(path, data="):
            call(bare)
    whole = bd.load("fit.nc", data=PAST.iloc[:, ::-1].astype({"shop": "category"}))
    xr.testing.assert_identical(whole.predict(), fit.predict())
    xr.testing.assert_equal(whole.idata, fit.idata)
    for other in (PAST[1:], PAST[::-1], PAST.assign(x=PAST.x.round(9))):
        with pytest.raises(ValueError, match="not the table that was fitted"):
            bd.load("fit.nc", data=other)


def test_rows_are_kept_on_request_and_column_attrs_always(tmp_path):
    ends = np.array(["9999-12-31", "2024-01-01", "2025-06-01"] * 20, "datetime64[us]")
    table = xr.Dataset({"ends": ("obs", ends, {"unit": "day"}), "y": ("obs", [0, 1] * 30)})
    with pytest.warns(UserWarning, match="Read as missing: .'9999-12-31'"):
        fit = bd.fit(table.assign_coords(obs=ends), "y", model="naive", seed=1)
    for data in (False, True):
        fit.save(tmp_path / "fit.nc", data=data)
        assert bd.load(tmp_path / "fit.nc").training.table["ends"].attrs == {"unit": "day"}
    xr.testing.assert_identical(bd.load(tmp_path / "fit.nc").data, fit.data)
    assert "training_data" in az.from_netcdf(tmp_path / "fit.nc").children


@pytest.mark.parametrize("count", [7, 60, 523, 4000])
def test_the_coarse_target_keeps_the_mean_and_round_quantiles(count):
    y = np.random.default_rng(count).lognormal(0, 2, count).round(1)
    chances = [0.5] if count < 500 else [0.05, 0.5, 0.8, 0.99]
    assert coarsened(y).mean() == pytest.approx(y.mean())
    exact = np.quantile(y, chances, method="averaged_inverted_cdf")
    assert_allclose(np.quantile(coarsened(y), chances), exact)


def test_a_flipped_byte_anywhere_is_refused(tmp_path):
    bd.fit_coin(3, 10, draws=200, seed=1).save(path := tmp_path / "fit.nc")
    whole = path.read_bytes()
    for at in [*range(0, len(whole), 97), *range(-90, 0)]:
        damaged = bytearray(whole)
        damaged[at] ^= 1
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            bd.load(path)


def build(data):
    with pm.Model(coords={"row": data["obs"].values}) as model:
        x = pm.Data("x", data["x"].values, dims="row")
        logit = pm.Normal("a") + pm.Normal("b", 0, float(data["z"].std())) * x
        pm.Bernoulli("label", logit_p=logit, observed=data["label"].values == "big", dims="row")
    return model


def test_an_own_model_keeps_the_columns_it_reads_and_no_label(tmp_path):
    fit = bd.fit(PAST, "label", model=build, seed=1)
    fit.save(path := tmp_path / "fit.nc")
    assert b"example.org" not in path.read_bytes()
    loaded = bd.load(path, model=build)
    assert list(loaded.data) == ["x", "z", "label"]
    xr.testing.assert_identical(loaded.predict(NEW), fit.predict(NEW))
    xr.testing.assert_identical(bd.load(path, model=build, data=PAST).predict(), fit.predict())


@pytest.mark.parametrize("index", [range(ROWS), range(5, ROWS + 5)])
def test_a_wrapped_model_keeps_no_label_that_only_its_coords_hold(tmp_path, index):
    model, rng = build(xr.Dataset.from_dataframe(PAST.rename_axis("obs"))), np.random.default_rng(0)
    draws = {name: (("chain", "draw"), rng.normal(size=(4, 200))) for name in "ab"}
    observed = xr.Dataset({"label": ("row", PAST.label == "big")}, {"row": PAST.index.tolist()})
    groups = {"posterior": xr.Dataset(draws), "observed_data": observed}
    fit = bd.Fit.from_pymc(
        model, xr.DataTree.from_dict(groups), data=PAST.set_axis(index), target="label"
    )
    fit.save(path := tmp_path / "fit.nc")
    assert b"example.org" not in path.read_bytes()
    xr.testing.assert_identical(bd.load(path, model=model).predict(NEW), fit.predict(NEW))


def test_attrs_that_list_the_rows_go_with_them(tmp_path):
    table = xr.Dataset.from_dataframe(PAST[["x", "label"]])
    table["x"].attrs = {"unit": "kg", "weighed": PAST.index.tolist()}
    fit = bd.fit(table, "label", model="naive", seed=1)
    fit.save(path := tmp_path / "fit.nc")
    assert b"example.org" not in path.read_bytes()
    assert "weighed" in fit.data["x"].attrs


def test_a_fit_without_rows_reads_files_as_it_read_its_own(tmp_path):
    path = tmp_path / "past.csv"
    path.write_text("late,y\n" + "0,a\n1,a\n98,b\n2,b\n3,a\n" * 8)
    bd.fit(bd.read_table(path, missing=[98]), "y", model="naive").save(tmp_path / "fit.nc")
    assert bd.read_table(path, like=bd.load(tmp_path / "fit.nc"))["late"].max() == 3
    assert bd.load(tmp_path / "fit.nc", data=path).data["late"].max() == 3


@pytest.mark.parametrize("output", ["fit.nc", "../fit.nc", "../../fit.nc"])
def test_a_saved_fit_does_not_name_the_home_folder(tmp_path, monkeypatch, output):
    (work := tmp_path / "ann.lee" / "work").mkdir(parents=True)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(work.parent))
    monkeypatch.chdir(work)
    PAST[["x", "label"]].to_csv("past.csv", index=False)
    assert main(["fit", "past.csv", "--target", "label", "--model", "naive", "-o", output]) == 0
    bd.load(output).save(tmp_path / "again.nc")
    shutil.copy(output, tmp_path / "copy.nc")
    assert output == "../fit.nc" or main(["evaluate", str(tmp_path / "copy.nc")]) == 0
    monkeypatch.chdir(tmp_path)
    for saved in (work / output, tmp_path / "again.nc"):
        assert b"ann.lee" not in saved.read_bytes()
        assert main(["evaluate", str(saved)]) == 0


def test_names_given_to_fit_serve_cases_without_a_header(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    past = PAST[["label", "x"]].assign(z=PAST.x**2).round(3).reset_index(drop=True)
    past.to_csv("past.csv", index=False, header=False)
    line = "fit past.csv --names label,x,z --target label --model naive -o fit.nc"
    assert main(line.split()) == 0
    fit = bd.load("fit.nc")
    for columns, header in ([*past], False), (["x", "z"], False), (["z", "x"], True):
        past[columns].to_csv("new.csv", index=False, header=header)
        assert bd.read_table("new.csv", like=fit).to_pandas().equals(past[columns])
    past.x.to_csv("new.csv", index=False, header=False)
    with pytest.raises(ValueError, match="names, but the file has 1 columns"):
        bd.read_table("new.csv", like=fit)


def test_the_commands_find_the_training_file_again(tmp_path, monkeypatch, capsys):
    (tmp_path / "a").mkdir()
    monkeypatch.chdir(tmp_path)
    PAST[["x", "label"]].assign(x=PAST.x.mask(PAST.x > 2, 98)).to_csv("a/past.csv", index=False)
    fitting = "fit a/past.csv --target label --model naive --missing 98 --sep , -o"
    assert main(f"{fitting} a/fit.nc".split()) == 0
    assert main(f"{fitting} whole.nc --keep-data".split()) == 0
    shutil.move("a", "b")
    capsys.readouterr()

    def report(line):
        status = main(f"evaluate {line}".split())
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    expected = report("whole.nc")
    assert "523 training cases" in expected
    assert report("b/fit.nc") == expected
    assert "also an input" in report("b/fit.nc -o b/past.csv")
    shutil.move("b/past.csv", "moved.csv")
    assert "is gone" in report("b/fit.nc")
    assert report("b/fit.nc --data moved.csv") == expected
    bd.write_table(bd.read_table("moved.csv"), "copy.parquet")
    assert report("b/fit.nc --data copy.parquet") == expected
    PAST[["x", "label"]].to_csv("b/past.csv", index=False)
    assert "no longer holds them" in report("b/fit.nc")
