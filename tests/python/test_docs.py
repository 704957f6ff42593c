"""The Python examples in the manual run."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = [
    pytest.param(code, id=f"{page.name}-{i}", marks=[pytest.mark.gpu] if "cuda" in code else [])
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for i, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_the_examples_own_assertions_hold(code, request):
    assert "assert " in code
    if "torch" in code:
        request.getfixturevalue("torch")
    exec(code, {})
