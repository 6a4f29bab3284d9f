"""Run every benchmark, or those named, each in a process of its own.

A benchmark's own arguments go in quotes with its name: ``run.py "fitting german" reading``.
``run.py --quick`` runs a small part of each, in under ten minutes on two cores.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

ALL = (
    "functions commands fitting groups hard_shapes accuracy scorecards deciding amounts mining loo "
    "generative portfolio reading cluster intervals"
)
QUICK = [
    "functions --quick",
    "commands --quick",
    "fitting german",
    "groups sleepstudy",
    "hard_shapes separated",
    "accuracy_sample",
    "scorecards credit_data",
    "deciding --quick",
    "amounts normal --quick",
    "mining command",
    "loo 2000",
    "generative speed",
    "portfolio --quick",
    "reading 100000",
    "cluster decide itemsets evaluate_by drift --quick",
    "intervals coin",
]

# These pin OpenBLAS to one kind of CPU, for both sides.
environment = {
    k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
}
names = sys.argv[1:] or ALL.split()
if "--quick" in names:
    scripts = set(names) - {"--quick"}
    names = [name for name in QUICK if not scripts or name.split()[0] in scripts]
    if unknown := scripts - {name.split()[0] for name in QUICK}:
        sys.exit(f"--quick has no {', '.join(unknown)}. It runs: {'; '.join(QUICK)}.")
failed = []
for name in names:
    start, (script, *arguments) = time.perf_counter(), name.split()
    command = [sys.executable, Path(__file__).with_name(f"{script}.py"), *arguments]
    if subprocess.run(command, env=environment).returncode:
        failed.append(name)
    print(f"\n{name} took {time.perf_counter() - start:.0f} s", flush=True)
sys.exit(f"These failed: {', '.join(failed)}" if failed else 0)
