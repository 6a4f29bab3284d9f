"""Run every benchmark, or those named, each in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

ALL = "functions commands fitting accuracy deciding mining loo generative portfolio reading cluster"

# These pin OpenBLAS to one kind of CPU, for both sides.
environment = {
    k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
}
for name in sys.argv[1:] or ALL.split():
    subprocess.run(
        [sys.executable, Path(__file__).with_name(f"{name}.py")], env=environment, check=True
    )
