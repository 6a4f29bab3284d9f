import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(folder, script, *arguments):
    command = [sys.executable, EXAMPLES / script, *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
    return done.stdout


def test_all_examples_give_the_same_numbers_twice(tmp_path):
    first = run(tmp_path, "run_all.py")
    assert first.count("=====") == 2 * (len(list(EXAMPLES.glob("*.py"))) - 1)
    assert first == run(tmp_path, "run_all.py")
    plots = {path.name for path in (tmp_path / "output").iterdir()}
    assert {"coin_trace.png", "coin_pooled.png", "credit_rank.png", "credit_forest.png"} <= plots
    assert {"credit_case.png", "credit_risk.png", "credit_regions.png"} <= plots


def test_credit_scoring_on_a_file(public_data, tmp_path):
    output = run(
        tmp_path, "credit_scoring.py", public_data / "tables" / "credit_data.csv", "Status"
    )
    assert "Status = bad" in output
    assert "1,113 cases" in output
