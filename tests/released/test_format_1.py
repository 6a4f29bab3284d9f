"""Fits that release 97caa70 saved, from simulated data, and what each answered there."""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import bayesdecide as bd

FOLDER = Path(__file__).parent / "format-1"
NAMES = ["additive", "logistic", "naive", "lda", "qda", "regression", "own", "cluster", "coin"]
DRAWS = ("chain", "draw")


def build(data):
    codes, kinds = pd.factorize(data["housing"].values)
    with pm.Model(coords={"kind": kinds}) as model:
        effect = pm.Normal("effect", 0, 2, dims="kind")[pm.Data("housing", codes)]
        slope = pm.Normal("slope", 0, 2)
        income = pm.math.log(pm.Data("income", data["income"].values) / 30_000)
        bad = data["status"].values == "bad"
        pm.Bernoulli("status", logit_p=effect + slope * income, observed=bad)
    return model


def opened(name, path):
    return bd.load(path, model=build if name == "own" else None)


def answers(name, fit):
    if name == "coin":
        return fit.idata.posterior["p"].mean(DRAWS).values[:, None]
    options = {"noise": False} if name == "regression" else {}
    draws = fit.predict(pd.read_csv(FOLDER / "cases.csv"), **options)
    return draws.mean(DRAWS).transpose("obs", ...).to_pandas().to_numpy().reshape(20, -1)


@pytest.mark.parametrize("name", NAMES)
def test_it_gives_its_stored_answers_also_when_saved_again(name, tmp_path):
    stored = pd.read_csv(FOLDER / f"{name}.csv").to_numpy()
    fit = opened(name, FOLDER / f"{name}.nc")
    np.testing.assert_allclose(answers(name, fit), stored, rtol=1e-9)
    fit.save(tmp_path / "again.nc")
    np.testing.assert_allclose(answers(name, opened(name, tmp_path / "again.nc")), stored, 1e-9)


@pytest.mark.parametrize("name", NAMES)
def test_it_opens_whole(name):
    fit = opened(name, FOLDER / f"{name}.nc")
    with xr.open_datatree(FOLDER / f"{name}.nc", engine="h5netcdf") as file:
        assert set(fit.idata.children) == set(file.children) - {"training_data"}
        for variable, draws in file["posterior"].data_vars.items():
            np.testing.assert_array_equal(fit.idata.posterior[variable], draws)
        assert len(fit.data) == len(file["training_data"].data_vars)
    assert fit.data.sizes["obs"] == (2 if name == "coin" else 300)
    assert {variable.name for variable in fit.model.free_RVs} <= set(fit.idata.posterior)
