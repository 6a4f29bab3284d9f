"""Run every example. Each is seeded, so the numbers are the same each time.

For the versions that they were written against:

    uv run --isolated --no-dev --with-requirements examples/requirements.txt examples/run_all.py
"""

import runpy
import sys
from pathlib import Path

for script in sorted(Path(__file__).parent.glob("*.py")):
    if script.name != Path(__file__).name:
        print(f"\n===== {script.name} =====", flush=True)
        sys.argv = [str(script)]
        runpy.run_path(str(script), run_name="__main__")
