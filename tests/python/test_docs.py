"""Every example in the manual runs: here, or in the test that holds it word for word."""

import os
import subprocess
from importlib.util import find_spec

import pytest

from manual_support import (
    PATH,
    ROOT,
    in_languages,
    is_whole_build,
    read_examples,
    run_python,
    run_shell,
    without_comments_or_spaces,
)

EXAMPLES = read_examples(ROOT, [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))])
TUTORIAL_NEEDS = {
    "archive-a-netcdf-file.md": ("h5py", "netCDF4", "xarray"),
    "checkpoint-a-solver.md": ("torch",),
    "serve-a-model.md": ("accelerate", "torch", "transformers"),
}
HOLDERS = {
    "c": "tests/cpp/manual.c",
    "cpp": "tests/cpp/manual_test.cpp",
    "cmake": "tests/packaging/CMakeLists.txt",
}


def test_no_example_is_in_another_language():
    assert {language for _, language, _ in EXAMPLES} == {"python", "sh", *HOLDERS}


@pytest.mark.parametrize(("page", "language", "code"), in_languages(EXAMPLES, "python"))
def test_a_python_examples_own_assertions_hold(
    page, language, code, request, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    run_python(page, code, request)


@pytest.mark.parametrize(("page", "language", "code"), in_languages(EXAMPLES, *HOLDERS))
def test_a_compiled_example_is_part_of_a_test(page, language, code):
    held = without_comments_or_spaces((ROOT / HOLDERS[language]).read_text())
    for part in code.splitlines() if language == "cmake" else [code]:
        assert without_comments_or_spaces(part) in held


@pytest.mark.parametrize(("page", "language", "code"), in_languages(EXAMPLES, "sh"))
def test_a_shell_example_succeeds(page, language, code, tmp_path, monkeypatch):
    if is_whole_build(code):  # which is left to make test-fresh
        assert f"follow {page}\n" in (ROOT / "tests/packaging/fresh").read_text()
        return
    monkeypatch.chdir(tmp_path)
    assert run_shell(code) == 0


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/tutorials/*.md")), ids=lambda p: p.stem)
def test_a_tutorials_steps_run_in_order(page, tmp_path, monkeypatch):
    """Each tutorial chooses its own device, so this uses the GPU where there is one."""
    for module in TUTORIAL_NEEDS[page.name]:
        if find_spec(module) is None:
            pytest.skip(f"needs {module}")
    monkeypatch.chdir(tmp_path)
    session = {}
    for _, language, code in read_examples(ROOT, [page]):
        if language == "python":
            exec(code, session)
        else:
            assert language == "sh"
            subprocess.run(["bash", "-ec", code], env=os.environ | {"PATH": PATH}, check=True)
