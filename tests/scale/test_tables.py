import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesdecide as bd

FRAME = pd.DataFrame(
    {
        "count": pd.array([*range(23), None], "Int64"),
        "flag": [True, False] * 12,
        "text": ["a", "NA", None] * 8,
        "code": pd.Categorical([1, 2] * 12),
        "when": pd.date_range("2020", periods=24),
    }
)


@pytest.fixture
def folder(tmp_path):
    for at in range(12):
        FRAME[2 * at : 2 * at + 2].to_parquet(tmp_path / f"part.{at}.parquet", index=False)
    (tmp_path / "_SUCCESS").touch()
    return tmp_path


def test_a_folder_of_parquet_reads_as_one_file(folder, tmp_path_factory, no_compute):
    FRAME.to_parquet(whole := tmp_path_factory.mktemp("one") / "whole.parquet")
    expected = bd.read_table(whole)
    xr.testing.assert_identical(bd.read_table(folder), expected)
    with no_compute():
        chunked = bd.read_table(folder, chunks=5)
    assert chunked.chunksizes["obs"] == (4,) * 6
    xr.testing.assert_identical(chunked.compute(), expected)
    assert chunked["count"].dtype == float


def test_hive_keys_are_columns_and_an_index_labels_the_rows(tmp_path):
    frame = pd.DataFrame(
        {"id": ["007", "008", "009"], "x": [1.0, 2, 3], "year": [2020, 2020, 2021]}
    )
    frame.to_parquet(tmp_path, partition_cols=["year"], index=False)
    table = bd.read_table(tmp_path, index="id", chunks=2)
    assert table["year"].to_series().to_dict() == {"007": 2020, "008": 2020, "009": 2021}


def test_a_dask_frame_is_a_table():
    loans = bd.simulate_loans(300, seed=1).to_dataframe().astype({"age": "Int64"})
    loans.loc[299, "age"] = None
    fit = bd.fit(loans, "status", model="logistic", seed=1)
    loss = bd.zero_one_table(fit.states)
    result = fit.decide(dd.from_pandas(loans, npartitions=3), loss)
    assert result["risk"].chunks
    xr.testing.assert_identical(result.compute(), fit.decide(loans, loss))


def test_a_folder_of_other_files_is_refused(tmp_path):
    with pytest.raises(ValueError, match="no Parquet files"):
        bd.read_table(tmp_path)
    np.savetxt(tmp_path / "a.csv", [1, 2])
    with pytest.raises(ValueError, match="not Parquet"):
        bd.read_table(tmp_path)
