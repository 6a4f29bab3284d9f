"""Run every benchmark, or those named, each in a process of its own.

A benchmark's own arguments go in quotes with its name: ``run.py "fitting german" reading``.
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

# These pin OpenBLAS to one kind of CPU, for both sides.
environment = {
    k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
}
failed = []
for name in sys.argv[1:] or ALL.split():
    start, (script, *arguments) = time.perf_counter(), name.split()
    command = [sys.executable, Path(__file__).with_name(f"{script}.py"), *arguments]
    failed += [name] * bool(subprocess.run(command, env=environment).returncode)
    print(f"\n{name} took {time.perf_counter() - start:.0f} s", flush=True)
sys.exit(f"These failed: {', '.join(failed)}" if failed else 0)
