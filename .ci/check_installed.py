"""Check a wheel's contents, and do the main job with the installed package and command."""

import subprocess
import sys
import zipfile
from pathlib import Path

import bayesdecide as bd

for wheel in sys.argv[1:]:
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.split("/")[0].split("-")[0] for name in names} == {"bayesdecide"}
    assert "bayesdecide/py.typed" in names
assert "site-packages" in bd.__file__

bd.write_table(bd.simulate_loans(500, seed=1), "loans.csv")
Path("loss.csv").write_text("action,good,bad\napprove,0,5\ndecline,1,0\nreject,0.6,0.6\n")
for line in [
    "fit loans.csv --target status -o fit.nc",
    "decide fit.nc loans.csv --loss loss.csv -o decisions.csv",
]:
    command = [Path(sys.executable).with_name("bayesdecide"), *line.split()]
    done = subprocess.run(command, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 0, done.stderr
    assert "warning" not in done.stderr.lower(), done.stderr
decisions = bd.read_table("decisions.csv")["decision"].values
assert set(decisions) == {"approve", "decline", "reject"}
