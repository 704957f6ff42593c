"""Writes the C and C++ references from the public headers, which libclang reads.

In a page, the line `<!-- reference: gapless.hpp -->` stands for that header's declarations and
those of the public headers that it includes. Each is shown as it is written, with its comment.
"""

import re
import subprocess
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from clang.cindex import AccessSpecifier, Cursor, CursorKind, Index, TranslationUnit
from mkdocs.exceptions import PluginError

HEADERS = Path(__file__).parents[2] / "include" / "gapless"
TYPES = {
    *(CursorKind.CLASS_DECL, CursorKind.CLASS_TEMPLATE),
    *(CursorKind.STRUCT_DECL, CursorKind.ENUM_DECL),
}
VALUES = {CursorKind.FIELD_DECL, CursorKind.ENUM_CONSTANT_DECL}

# As much of CUDA's header as the signatures in memcpy_async.hpp need, so that no toolkit is.
CUDA_STAND_IN = "/stand-in/cuda_runtime_api.h", "struct cudaError_t {}; struct cudaStream_t {};"

Group = list[Cursor]


def parse(header: str) -> Cursor:
    builtin = subprocess.check_output(["g++", "-print-file-name=include"], text=True).strip()
    language = "-std=c99" if header.endswith(".h") else "-std=c++20"
    unit = Index.create().parse(
        HEADERS / header,
        [language, f"-I{HEADERS.parent}", f"-I{builtin}", "-I/stand-in"],
        [CUDA_STAND_IN],
        TranslationUnit.PARSE_SKIP_FUNCTION_BODIES
        | TranslationUnit.PARSE_DETAILED_PROCESSING_RECORD,
    )
    if errors := [str(found) for found in unit.diagnostics if found.severity >= found.Error]:
        raise PluginError("\n".join(errors))
    return unit.cursor


def header_of(cursor: Cursor) -> Path:
    return Path(cursor.location.file.name if cursor.location.file else "")


def public_children(parent: Cursor) -> Iterator[Cursor]:
    for cursor in parent.get_children():
        if header_of(cursor).parent != HEADERS or cursor.spelling == "detail":
            continue
        if cursor.kind == CursorKind.NAMESPACE:
            yield from public_children(cursor)
        elif is_shown(cursor):
            yield cursor


def is_shown(cursor: Cursor) -> bool:
    if cursor.access_specifier == AccessSpecifier.PRIVATE:
        return False
    if cursor.kind == CursorKind.MACRO_DEFINITION:
        return source_of(cursor) != f"#define {cursor.spelling}"  # an include guard
    if cursor.kind == CursorKind.TYPEDEF_DECL:
        return not source_of(cursor).endswith("{")  # The struct itself is shown.
    if cursor.kind == CursorKind.FRIEND_DECL:
        return not source_of(cursor).startswith(("friend class", "friend struct"))
    if cursor.kind in TYPES:
        return cursor.is_definition()
    noise = CursorKind.CXX_ACCESS_SPEC_DECL, CursorKind.TEMPLATE_TYPE_PARAMETER
    return cursor.kind.is_declaration() and cursor.kind not in noise


def name_of(cursor: Cursor) -> str:
    if cursor.kind == CursorKind.FRIEND_DECL:
        return next(cursor.get_children()).spelling
    return cursor.spelling.partition("<")[0]


def lines_of(cursor: Cursor) -> list[str]:
    return header_of(cursor).read_text().splitlines()


def source_of(cursor: Cursor) -> str:
    """A declaration without its body, or the opening of a type's."""
    text = "\n".join(lines_of(cursor)[cursor.extent.start.line - 1 :])
    indent = len(text) - len(text.lstrip())
    if cursor.kind == CursorKind.ENUM_CONSTANT_DECL:
        return f"{cursor.spelling} = {cursor.enum_value}"
    if cursor.kind == CursorKind.MACRO_DEFINITION:
        return re.match(r"(?:.*\\\n)*.*", text)[0]
    # It ends at a semicolon, at the brace of a body, or at a constructor's initializers.
    end = re.search(r";|(?<![=,]) \{(?!\}[,)])|\s+: [\w:]+\{", text)
    opens_struct = cursor.kind == CursorKind.TYPEDEF_DECL and end[0] == " {"
    declaration = text[indent : end.start()].replace("\n" + " " * indent, "\n")
    if cursor.kind in TYPES:
        return declaration.removeprefix("typedef ")
    return declaration + (" {" if opens_struct else ";")


def comment_of(cursor: Cursor) -> str:
    """The comment that ends on the line before a declaration, or else the one that follows it."""
    if cursor.kind in VALUES and cursor.location.line == cursor.semantic_parent.location.line:
        return ""  # The comment is that of its one-line enum.
    lines = lines_of(cursor)
    first = end = cursor.extent.start.line - 1
    while lines[first - 1].lstrip().startswith("///"):
        first -= 1
    if re.fullmatch(r"( */\*|(?!.*/\*)).*\*/", lines[end - 1]):  # C's, unless code precedes it
        first = max(line for line in range(end) if "/*" in lines[line])
    if first < end:
        return as_markdown("\n".join(lines[first:end]))
    after = re.search(r"///<.*|/\*.*\*/$", lines[cursor.extent.end.line - 1])
    return as_markdown(after[0]) if after else ""


def as_markdown(comment: str) -> str:
    """Each label of a contract, such as "Ordering", starts a paragraph."""
    text = re.sub(r"(?m)^ *(///<?|//|/\*|\*(?!/))? ?| ?\*/$", "", comment)
    text = re.sub(r"(?m)^([A-Z][a-z]+(?: [a-z]+)?)  +", r"\n**\1.** ", text)
    return re.sub(r"(?m)^ +|^NOLINT.*", "", text).strip()


def groups_of(cursors: list[Cursor]) -> list[Group]:
    """A declaration with no comment shares that of the one on the line before it."""
    groups: list[Group] = []
    for cursor in cursors:
        follows = groups and cursor.extent.start.line == groups[-1][-1].extent.end.line + 1
        if follows and cursor.kind not in TYPES and not comment_of(cursor):
            groups[-1].append(cursor)
        else:
            groups.append([cursor])
    return groups


def section(group: Group, level: int, scope: str = "") -> Iterator[str]:
    first = group[0]
    names = list(dict.fromkeys(map(name_of, group)))
    title = ", ".join(f"`{scope}{name}`" for name in names)
    yield f"{'#' * level} {title}"
    yield "```cpp\n" + "\n".join(map(source_of, group)) + "\n```"
    yield comment_of(first)
    if first.kind not in TYPES:
        return
    members = list(public_children(first))
    if rows := [member for member in members if member.kind in VALUES]:
        yield listing(rows)
    for calls in groups_of([member for member in members if member.kind not in VALUES]):
        yield from section(calls, level + 1, f"{names[0]}::")


def listing(members: Group) -> str:
    rows = [(source_of(member).rstrip(";"), comment_of(member)) for member in members]
    if not any(comment for _, comment in rows):
        return "```cpp\n" + "\n".join(code for code, _ in rows) + "\n```"
    return "\n".join(f"- `{code}`{comment and ':'} {comment}" for code, comment in rows)


def reference(header: str) -> Iterator[str]:
    def place(cursor: Cursor) -> tuple[Path, int]:
        return header_of(cursor), cursor.extent.start.line

    for path, cursors in groupby(sorted(public_children(parse(header)), key=place), header_of):
        yield f"## {path.name}"
        yield as_markdown(re.match(r"(?://.*\n)+|/\*[\s\S]*?\*/", path.read_text())[0])
        for group in groups_of(list(cursors)):
            yield from section(group, 3)


def on_page_markdown(markdown: str, **_: object) -> str:
    return re.sub(r"<!-- reference: (\S+) -->", lambda at: "\n\n".join(reference(at[1])), markdown)
