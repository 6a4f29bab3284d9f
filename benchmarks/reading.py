"""Reading and writing a simulated loan book as CSV, beside pandas with each of its engines.

Run ``python benchmarks/reading.py [ROWS]``. pandas is told which column holds dates, and checks
none of the cells; ``read_table`` gets no option.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import peak_megabytes, report, timed

from bayesdecide.io.output import write_table
from bayesdecide.io.tables import iter_table, read_table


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


def with_pandas(engine: str, path: Path) -> pd.DataFrame:
    return pd.read_csv(path, engine=engine, parse_dates=["opened"])


def in_pieces(path: Path) -> int:
    return sum(piece.sizes["obs"] for piece in iter_table(path))


def assert_same(found: pd.DataFrame, expected: pd.DataFrame) -> None:
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, check_names=False)


def reading(book: pd.DataFrame, path: Path) -> None:
    readers = {
        "read_table": read_table,
        "pandas, pyarrow engine": partial(with_pandas, "pyarrow"),
        "pandas, C engine": partial(with_pandas, "c"),
        "iter_table": in_pieces,
    }
    lines = []
    for name, read in readers.items():
        seconds, found = timed(partial(read, path))
        if read is in_pieces:
            assert found == len(book)
        else:
            assert_same(found.to_pandas() if read is read_table else found, book)
        lines.append({"reader": name, "seconds": seconds, "peak MB": peak_megabytes(read, path)})
    for line in lines:
        line["times read_table's"] = line["seconds"] / lines[0]["seconds"]
    report(f"Reading {len(book):,} rows of {book.shape[1]} columns", lines)


def writing(book: pd.DataFrame, path: Path) -> None:
    writers = {
        "write_table": partial(write_table, book, path),
        "pandas to_csv": partial(book.to_csv, path, index=False),
    }
    lines = []
    for name, write in writers.items():
        seconds, _ = timed(write)
        assert_same(with_pandas("c", path), book)
        lines.append({"writer": name, "seconds": seconds})
    for line in lines:
        line["times write_table's"] = line["seconds"] / lines[0]["seconds"]
    report(f"Writing {len(book):,} rows", lines)


def main(rows: int = 1_000_000) -> None:
    book = loan_book(rows)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "loans.csv")
        writing(book, path)
        reading(book, path)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
