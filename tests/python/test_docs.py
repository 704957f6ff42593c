"""The Python examples in the manual run."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = [
    pytest.param(code, id=f"{page.name}-{i}", marks=[pytest.mark.gpu] if "cuda" in code else [])
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for i, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_the_examples_own_assertions_hold(code, request, tmp_path):
    assert "assert " in code
    if "torch" in code:
        request.getfixturevalue("torch")
    if "__main__" in code:  # it starts processes, which import it
        (tmp_path / "example.py").write_text(code)
        subprocess.run([sys.executable, "example.py"], cwd=tmp_path, check=True, timeout=120)
    else:
        exec(code, {})
