"""A full disk, a signal, a read-only installation and an upgrade."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import bayesdecide as bd

FULL_DISK = """
import errno, gc, resource, numpy as np, pandas as pd, bayesdecide as bd
fit, table = bd.load("fit.nc"), pd.DataFrame({"x": np.random.default_rng(0).random(5000)})
resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
for name in ("new.nc", "a.nc", "a.csv", "a.csv.gz", "a.parquet", "a.xlsx"):
    try:
        fit.save(name) if name == "new.nc" else bd.write_table(table, name)
    except OSError as error:
        print(error.errno == errno.EFBIG and name in str(error))
    gc.collect()
"""
SIGNALLED = """
import os, signal, time
from bayesdecide.io.atomic import replacing
with replacing("out.csv") as scratch:
    scratch.write_text("new")
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(30)
"""
KERNEL = "from bayesdecide.kernels.compiling import kernel\n{}\n@kernel\ndef {}():\n    return {}\n"
CALL = """
from package.outer import outer
from package.apart import apart
print(outer(), apart(), sum(apart.stats.cache_hits.values()))
"""


def run(script, folder, **variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA", "XDG"))}
    command = [sys.executable, "-B", "-c", script]
    return subprocess.run(
        command, cwd=folder, env=inherited | variables, capture_output=True, text=True
    )


def test_a_full_disk_is_one_error(tmp_path):
    bd.fit_coin(3, 10, seed=1).save(tmp_path / "fit.nc")
    done = run(FULL_DISK, tmp_path)
    assert (done.returncode, done.stdout.split(), done.stderr) == (0, ["True"] * 6, "")
    assert [file.name for file in tmp_path.iterdir()] == ["fit.nc"]


def test_sigterm_leaves_the_old_file_and_no_other(tmp_path):
    (tmp_path / "out.csv").write_text("old")
    assert run(SIGNALLED, tmp_path).returncode == 143
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"out.csv": "old"}


@pytest.fixture
def package(tmp_path):
    (folder := tmp_path / "package").mkdir()
    (folder / "__init__.py").touch()
    (folder / "constants.py").write_text("STEP = 1\n")
    (folder / "inner.py").write_text(KERNEL.format("from .constants import STEP", "inner", "STEP"))
    (folder / "outer.py").write_text(KERNEL.format("from .inner import inner", "outer", "inner()"))
    (folder / "apart.py").write_text(KERNEL.format("", "apart", "7"))
    return folder


def test_a_change_recompiles_the_kernels_that_depend_on_it_and_no_other(package):
    assert run(CALL, package.parent).stdout == "1 7 0\n"
    (package / "constants.py").write_text("STEP = 2\n")
    assert run(CALL, package.parent).stdout == "2 7 1\n"


def test_every_kernel_has_the_cache_that_needs_no_writable_folder():
    files = Path(bd.__file__).parent.rglob("*.py")
    assert [file.name for file in files if "cache=True" in file.read_text(encoding="utf-8")] == []


def test_kernels_run_where_nothing_can_be_written(package):
    (package / "__pycache__").touch()  # a file in the way stops root too
    assert run(CALL, package.parent, HOME=os.devnull).stdout == "1 7 0\n"
