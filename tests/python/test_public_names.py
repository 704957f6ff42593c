"""Nothing public goes or changes, and nothing becomes public by accident."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

import gapless
from public_names import SECTIONS

TEXT = (Path(__file__).parents[1] / "golden" / "public-names.txt").read_text()
LISTED = dict(re.findall(r"^\[(.+)\]\n((?:[^[].*\n)*)", TEXT, re.MULTILINE))


@pytest.mark.parametrize("section", SECTIONS)
def test_the_public_names_are_those_listed(section, request):
    if section == "Python":
        request.getfixturevalue("torch")
    if section == "C++17" and not shutil.which("nvcc"):
        pytest.skip("needs the CUDA toolkit")
    assert list(SECTIONS[section]()) == LISTED[section].splitlines()


def test_the_shared_library_exports_only_listed_names():
    library = Path(gapless.__file__).parent / "lib" / "libgapless.so"
    symbols = subprocess.check_output(["nm", "-DCj", "--defined-only", library], text=True)
    names = {re.sub(r"^\w+ (name )?for |::~\w+.*|[(\[].*", "", s) for s in symbols.splitlines()}
    assert {"gapless_compress", "gapless::context::compress"} <= names
    assert names <= set(re.findall(r"^[^( \n]*[^( \n:]", TEXT, re.MULTILINE))
