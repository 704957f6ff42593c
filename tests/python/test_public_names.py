"""Nothing public goes or changes, and nothing becomes public by accident."""

import ast
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import gapless
from public_names import MODULES, SECTIONS, cpp_names, shorter_calls_too


def sections_of(text):
    found = re.findall(r"^\[(.+)\]\n((?:[^[].*\n)*)", text, re.MULTILINE)
    return {title: lines.splitlines() for title, lines in found}


GOLDEN = Path(__file__).parents[1] / "golden"
TEXT = (GOLDEN / "public-names.txt").read_text()
LISTED = sections_of(TEXT)
RELEASED = sections_of((GOLDEN / "release-0.1.0" / "public-names.txt").read_text())


@pytest.mark.parametrize("section", SECTIONS)
def test_the_public_names_are_those_listed(section):
    if section == "Python":
        for library in ("diffusers", "distributed", "jax", "pyrevolve", "transformers", "zarr"):
            pytest.importorskip(library)
    if section == "C++17" and not shutil.which("nvcc"):
        pytest.skip("needs the CUDA toolkit")
    assert list(SECTIONS[section]()) == LISTED[section]


def test_the_shared_library_exports_only_listed_names():
    library = Path(gapless.__file__).parent / "lib" / "libgapless.so"
    symbols = subprocess.check_output(["nm", "-DCj", "--defined-only", library], text=True)
    public, private = (
        re.findall(rf"(.+)@@GAPLESS_{version}$", symbols, re.MULTILINE)
        for version in ("0", "PRIVATE")
    )
    assert len(public) + len(private) + 2 == len(symbols.splitlines())  # the versions are symbols
    assert all("gapless::detail::" in symbol for symbol in private)
    names = {re.sub(r"^\w+ (name )?for |::~\w+.*|[(\[].*", "", symbol) for symbol in public}
    assert {"gapless_compress", "gapless::context::compress"} <= names
    assert names <= set(re.findall(r"^[^( \n]*[^( \n:]", TEXT, re.MULTILINE))


@pytest.mark.parametrize("section", ["C++17", "C", "Fortran"])
def test_the_released_names_are_unchanged(section):
    assert set(RELEASED[section]) <= set(LISTED[section])


def test_a_released_cpp_call_has_gained_only_optional_arguments():
    usable = {line for line in RELEASED["C++"] if "detail::" not in line}
    assert usable <= set(cpp_names(shorter_calls_too))


@pytest.mark.parametrize("section", ["C++", "C"])
def test_a_released_struct_has_gained_fields_only_at_its_end(section):
    def fields(lines):
        found = {}
        for owner, field in re.findall(
            r"^([\w:]+)(?:::|\.)(\w+): ", "\n".join(lines), re.MULTILINE
        ):
            found.setdefault(owner, []).append(field)
        return found

    now = fields(LISTED[section])
    for owner, released in fields(RELEASED[section]).items():
        assert owner == "gapless" or now[owner][: len(released)] == released


def formals(line):
    """A call's parameters that can be given by position, and each one's default if it has one."""
    given = ast.parse(f"def f{line[line.index('(') :]}: ...").body[0].args
    positional = [formal.arg for formal in given.posonlyargs + given.args]
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults + given.kw_defaults
    names = positional + [formal.arg for formal in given.kwonlyargs]
    return (
        positional,
        {name: value and ast.unparse(value) for name, value in zip(names, defaults, strict=True)}
        | {stars: "" for stars, has in (("*", given.vararg), ("**", given.kwarg)) if has},
    )


def test_a_released_python_call_has_gained_only_optional_arguments():
    now = {line.partition("(")[0]: line for line in LISTED["Python"]}
    for line in RELEASED["Python"]:
        if (later := now[line.partition("(")[0]]) != line:
            (positional, defaults), (new_positional, new_defaults) = formals(line), formals(later)
            assert new_positional[: len(positional)] == positional, later
            kept = [name for name in defaults if not name.startswith("_")]
            assert all(new_defaults[name] == defaults[name] for name in kept), later
            assert all(new_defaults[name] is not None for name in new_defaults.keys() - defaults)


def test_a_released_flag_has_gained_only_choices():
    def each_choice(lines):
        parts = (line.rpartition(" ") for line in lines)
        return {(start, choice) for start, _, choices in parts for choice in choices.split("|")}

    assert each_choice(RELEASED["Commands"]) <= each_choice(LISTED["Commands"])


def test_every_module_with_a_public_name_is_listed():
    package = Path(gapless.__file__).parent
    found = [*package.glob("*.py"), *(init.parent for init in package.glob("*/__init__.py"))]
    public = {f"gapless.{path.stem}" for path in found if not path.name.startswith("_")}
    assert {"gapless", *public} == set(MODULES)
    assert not [*package.glob("[a-z]*/[a-z]*.py")]
