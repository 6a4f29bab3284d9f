"""Reading and writing a simulated loan book as CSV, beside pyarrow and pandas.

Run ``python benchmarks/reading.py [ROWS]``. Every reader ends with dates as dates. The peers check
none of the cells; ``read_table`` gets no option, and should take at most 1.25 times as long as
``pyarrow.csv`` to pandas.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from agreement import assert_same_table
from harness import peak_megabytes, race, report

import bayesdecide as bd


def loan_book(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    income = rng.lognormal(10, 0.5, rows).round(2)
    return pd.DataFrame(
        {
            "income": np.where(rng.random(rows) < 0.05, np.nan, income),
            **{f"score_{at}": rng.normal(size=rows).round(6) for at in range(4)},
            "age": rng.integers(18, 80, rows),
            "amount": rng.integers(500, 50_000, rows),
            "home": rng.choice(["own", "rent", "parents", "other"], rows),
            "status": rng.choice(["good", "bad"], rows),
            "insured": rng.random(rows) < 0.3,
            "opened": np.datetime64("2020-01-01") + rng.integers(0, 1500, rows).astype("m8[D]"),
        }
    )


def arrow_to_pandas(path: Path) -> pd.DataFrame:
    return pyarrow.csv.read_csv(path).to_pandas(date_as_object=False, split_blocks=True)


def in_pieces(path: Path) -> int:
    return sum(piece.sizes["obs"] for piece in bd.iter_table(path))


READERS = {
    "read_table": bd.read_table,
    "pyarrow.csv, to Arrow": pyarrow.csv.read_csv,
    "pyarrow.csv, to pandas": arrow_to_pandas,
    # This engine finds the dates itself, and parse_dates would have it read them again as text.
    "pandas, pyarrow engine": partial(pd.read_csv, engine="pyarrow", dtype_backend="pyarrow"),
    "pandas, C engine": partial(pd.read_csv, parse_dates=["opened"], date_format="%Y-%m-%d"),
    "iter_table": in_pieces,
}


def reading(book: pd.DataFrame, path: Path) -> None:
    bd.write_table(book, path)
    runs, lines = race(*(partial(read, path) for read in READERS.values())), []
    for (name, read), (seconds, found) in zip(READERS.items(), runs, strict=True):
        if read is in_pieces:
            assert found == len(book)
        else:
            assert_same_table(found, book)
        row = {"reader": name, "seconds": seconds, "x": seconds / runs[0][0]}
        lines.append(row | {"peak MB": peak_megabytes(read, path)})
    report(f"Reading {len(book):,} rows of {book.shape[1]} columns (x: times faster we are)", lines)


def arrow_write(book: pd.DataFrame, path: Path) -> None:
    table = pa.Table.from_pandas(book)
    days = table["opened"].cast(pa.date32())  # or it would write a time of day too
    pyarrow.csv.write_csv(table.drop_columns("opened").append_column("opened", days), path)


WRITERS = {
    "write_table": bd.write_table,
    "pyarrow.csv": arrow_write,
    "pandas": partial(pd.DataFrame.to_csv, index=False),
}


def writing(book: pd.DataFrame, folder: Path) -> None:
    paths = {name: folder / f"{at}.csv" for at, name in enumerate(WRITERS)}
    runs = race(*(partial(write, book, paths[name]) for name, write in WRITERS.items()))
    lines = []
    for (name, path), (seconds, _) in zip(paths.items(), runs, strict=True):
        assert_same_table(pyarrow.csv.read_csv(path), book)
        lines.append({"writer": name, "seconds": seconds, "x": seconds / runs[0][0]})
    report(f"Writing {len(book):,} rows (x: times faster we are)", lines)


def main(rows: int = 1_000_000) -> None:
    book = loan_book(rows)
    with tempfile.TemporaryDirectory() as folder:
        writing(book, Path(folder))
        reading(book, Path(folder, "loans.csv"))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
