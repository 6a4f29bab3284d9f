from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr

from bayesdecide.io.tables import iter_table, read_table

DAY, END = datetime(2024, 2, 1), datetime(9999, 12, 31)
BIG = 2**60 + 1
# Each: the cells, their type, and the kind and values in the table. A null comes last, so that
# the first chunk has none.
COLUMNS = {
    "decimal": ([Decimal("1234.56"), None], pa.decimal128(12, 2), "f", [1234.56, None]),
    "wide decimal": ([Decimal("0.1"), None], pa.decimal128(38, 18), "f", [0.1, None]),
    "decimal id": ([Decimal(BIG), None], pa.decimal128(38, 0), "O", [str(BIG), None]),
    "date": ([date(9999, 12, 31), None], pa.date32(), "M", [END, None]),
    "zoned": ([DAY.replace(tzinfo=UTC), None], pa.timestamp("us", "Asia/Tokyo"), "M", [DAY, None]),
    "open-ended": ([END, None], pa.timestamp("us"), "M", [END, None]),
    "integer": ([1, 2], pa.int8(), "i", [1, 2]),
    "integer, null": ([1, None], pa.int64(), "f", [1, None]),
    "large": ([1, BIG], pa.int64(), "i", [1, BIG]),
    "large, null": ([1, BIG, None], pa.int64(), "O", ["1", str(BIG), None]),
    "unsigned": ([1, 2**64 - 1], pa.uint64(), "u", [1, 2**64 - 1]),
    "boolean": ([True, False], pa.bool_(), "b", [True, False]),
    "boolean, null": ([True, None], pa.bool_(), "O", [True, None]),
    "text": (["NA", None], pa.string(), "O", ["NA", None]),
    "coded": (["a", None], pa.dictionary(pa.int8(), pa.string()), "O", ["a", None]),
    "duration": ([timedelta(1), None], pa.duration("us"), "m", [timedelta(1), None]),
    "time": ([time(9), None], pa.time64("us"), "O", [time(9), None]),
    "null": ([None, None], pa.null(), "f", [None, None]),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_each_type_is_the_same_by_every_route(tmp_path, name):
    cells, stored, kind, expected = COLUMNS[name]
    spark = {"use_deprecated_int96_timestamps": name == "open-ended"}
    table = pa.table({"x": pa.array(cells, stored)})
    pq.write_table(table, path := tmp_path / "a.parquet", row_group_size=1, **spark)
    whole, lazy = read_table(path).x, read_table(path, chunks=1).x
    pieces = [piece.x for piece in iter_table(path, rows=1)]
    assert {column.dtype for column in (lazy, *pieces)} == {whole.dtype}
    assert whole.dtype.kind == kind
    for column in (whole, lazy.compute(), xr.concat(pieces, "obs")):
        assert [None if pd.isna(v) else v for v in column.values.tolist()] == expected
        assert column.attrs == whole.attrs


def test_missing_codes_apply_and_options_for_text_are_refused(tmp_path):
    pd.DataFrame({"n": [98, 1], "s": ["98", "x"]}).to_parquet(path := tmp_path / "a.parquet")
    assert read_table(path, missing=[98]).to_pandas().isna().values.tolist() == [[1, 1], [0, 0]]
    with pytest.raises(ValueError, match="no use for sep or skip"):
        read_table(path, sep=";", skip=1)
