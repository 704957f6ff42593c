"""Lists what a program may rely on. Run it to print tests/golden/public-names.txt."""

import argparse
import inspect
import re
import subprocess
from functools import cache
from importlib import import_module
from pathlib import Path
from shutil import which

from clang import cindex
from clang.cindex import AccessSpecifier, CursorKind

import gapless
from gapless._cli.main import _parser

HEADERS = Path(__file__).resolve().parents[2] / "include" / "gapless"
MODULES = [
    "gapless",
    *(f"gapless.{n}" for n in ("dask", "hdf5", "jax", "numcodecs", "pyrevolve", "zarr")),
    *(f"gapless.{n}" for n in ("torch", "transformers", "diffusers")),
]
NOT_PUBLIC = {
    *(f"gapless.{n}.__init__" for n in ("Compressed", "DeviceArray", "Measurement", "Trace")),
    # Only another library uses these, and they change when it does.
    "gapless.hdf5.Filter.filter_id",
    "gapless.transformers.GaplessConfig.get_loading_attributes",
    "gapless.diffusers.GaplessConfig.get_loading_attributes",
    "gapless.diffusers.GaplessConfig.quant_method",
    "gapless.diffusers.GaplessConfig.to_diff_dict",
}

TYPES = {CursorKind.CLASS_DECL, CursorKind.STRUCT_DECL, CursorKind.CLASS_TEMPLATE}
SCOPES = TYPES | {CursorKind.NAMESPACE, CursorKind.ENUM_DECL}
CALLS = {
    *(CursorKind.FUNCTION_DECL, CursorKind.FUNCTION_TEMPLATE, CursorKind.CXX_METHOD),
    *(CursorKind.CONSTRUCTOR, CursorKind.CONVERSION_FUNCTION),
}
VALUES = {CursorKind.FIELD_DECL, CursorKind.VAR_DECL}


def call_line(cursor, scope):
    yield f"{scope}{cursor.displayname} -> {cursor.result_type.spelling}"


def shorter_calls_too(cursor, scope):
    """Also the line that it would have without each of its optional arguments."""
    (line,) = call_line(cursor, scope)
    yield line
    for formal in reversed([c for c in cursor.get_children() if c.kind == CursorKind.PARM_DECL]):
        if "=" not in (token.spelling for token in formal.get_tokens()):
            return
        line = re.sub(rf"(, )?{re.escape(formal.type.spelling)}\) ->", ") ->", line)
        yield line


def declarations(parent, calls, scope=""):
    for cursor in parent.get_children():
        is_ours = cursor.location.file and Path(cursor.location.file.name).parent == HEADERS
        if not is_ours or cursor.access_specifier == AccessSpecifier.PRIVATE:
            continue
        name = scope + cursor.spelling
        if cursor.kind == CursorKind.LINKAGE_SPEC:
            yield from declarations(cursor, calls, scope)
        elif cursor.kind == CursorKind.FRIEND_DECL:
            yield from declarations(cursor, calls, "gapless::")
        elif cursor.kind in SCOPES and cursor.spelling != "detail":
            if cursor.kind != CursorKind.NAMESPACE:
                yield name
            yield from declarations(cursor, calls, f"{name}::")
        elif cursor.kind in CALLS:
            yield from calls(cursor, scope)
        elif cursor.kind in VALUES:
            yield f"{name}: {cursor.type.spelling}"
        elif cursor.kind == CursorKind.TYPE_ALIAS_DECL:
            yield f"{name} = {cursor.underlying_typedef_type.spelling}"
        elif cursor.kind == CursorKind.ENUM_CONSTANT_DECL:
            yield f"{name} = {cursor.enum_value}"


@cache
def parsed(header, *flags):
    builtin = subprocess.check_output(["g++", "-print-file-name=include"], text=True).strip()
    unit = cindex.Index.create().parse(
        HEADERS / header, [f"-I{HEADERS.parent}", f"-I{builtin}", *flags]
    )
    assert not [str(d) for d in unit.diagnostics if d.severity >= d.Error]
    return unit


def header_names(header, *flags, calls=call_line):
    return list(dict.fromkeys(declarations(parsed(header, *flags).cursor, calls)))


def cpp_names(calls=call_line):
    return header_names("gapless.hpp", "-std=c++20", calls=calls)


def standalone_names():
    toolkit = Path(which("nvcc")).resolve().parents[1]
    return header_names("memcpy_async.hpp", "-std=c++17", f"-I{toolkit}/include")


def c_names():
    macros = re.findall(r"#define (\w+ .+)", (HEADERS / "gapless.h").read_text())
    macros += re.findall(r"#define (\w+) ", (HEADERS / "version.h").read_text())  # values change
    return [*macros, *(name.replace("::", ".") for name in header_names("gapless.h"))]


def fortran_names():
    source = re.sub(r"!.*|&\n", "", (HEADERS / "gapless.f90").read_text()).lower()
    return sorted(set(re.findall(r"\bgapless_\w+", source)))


def parameters(call):
    if hasattr(call, "__nb_signature__"):
        typed = re.search(r"\(.*\)", call.__nb_signature__[0][0])[0]
        return re.sub(r" = \\\d+", "=...", re.sub(r": [\w.| ]*\w", "", typed))
    try:
        formals = inspect.signature(call).parameters.values()
    except ValueError:  # it is a built-in class's
        return ""
    public = [p for p in formals if not (p.kind == p.KEYWORD_ONLY and p.name.startswith("_"))]
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in public]))


def is_written_by_us(member, value):
    if inspect.isfunction(value):
        return value.__code__.co_filename.startswith(gapless.__path__[0])
    return member == "__init__" and hasattr(value, "__nb_signature__")


def described(name, value):
    if not inspect.isclass(value):
        value = getattr(value, "__func__", value)
        yield name + (parameters(value) if callable(value) else "")
        return
    yield name
    for base in value.__mro__:
        if base.__module__.startswith("gapless"):
            for member, attribute in sorted((inspect.get_annotations(base) | vars(base)).items()):
                if f"{name}.{member}" in NOT_PUBLIC:
                    continue
                if member.endswith("__") and is_written_by_us(member, attribute):
                    yield f"{name}.{member}{parameters(attribute)}"
                elif not member.startswith("_"):
                    yield from described(
                        f"{name}.{member}", attribute if member in vars(base) else None
                    )


def python_names():
    for module in map(import_module, MODULES):
        for name in module.__all__:
            yield from described(f"{module.__name__}.{name}", getattr(module, name))


def command_names(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from command_names(command)
        else:
            choices = ["|".join(action.choices)] if action.choices else []
            yield " ".join([parser.prog, *(action.option_strings or [action.metavar]), *choices])


SECTIONS = {
    "C++": cpp_names,
    "C++17": standalone_names,
    "C": c_names,
    "Fortran": fortran_names,
    "Python": python_names,
    "Commands": lambda: command_names(_parser()),
}

if __name__ == "__main__":
    for title, names in SECTIONS.items():
        print(f"[{title}]", *names(), sep="\n")
