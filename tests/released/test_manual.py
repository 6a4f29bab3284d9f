"""The code of the released manual runs unchanged."""

import re
import subprocess
from pathlib import Path

import pytest

RELEASE = "97caa70"
PAGES = (
    "classifiers deciding evaluation files information models own-models plots portfolios rules "
    "scale"
)


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in PAGES.split())])
def test_its_code_runs_without_a_warning(page, tmp_path, monkeypatch):
    command = ["git", "-C", Path(__file__).parent, "show", f"{RELEASE}:{page}"]
    shown = subprocess.run(command, capture_output=True, text=True)
    if shown.returncode:
        pytest.skip("this checkout has no history")
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in re.findall(r"^```python\n(.*?)^```", shown.stdout, re.DOTALL | re.MULTILINE):
        exec(compile(block, page, "exec"), names)
    assert "bd" in names
