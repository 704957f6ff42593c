"""gapless info: what a compressed file or folder says of itself."""

import json
import math
from pathlib import Path
from typing import Any, cast

from gapless import _core
from gapless._cli import folders, pipes, tensors
from gapless._cli.display import print_facts, print_table, say, size_text
from gapless._cli.record_file import FORMAT_NAMES, RecordReader
from gapless._cli.variables.flags import has_variables
from gapless._missing_data import FillValues, listed
from gapless._places import CPU
from gapless._registry import REFERENCE_CODEC
from gapless._safetensors import looks_like_one


def _facts(source: Path) -> tuple[dict[str, object], int]:
    """What a container holds, and the size of that."""
    if has_variables(source):
        from gapless._cli.variables import listing

        return listing.facts(source)
    if looks_like_one(source):
        return {"kind": "safetensors", **tensors.facts([source])}, tensors.original_bytes(source)
    reader = _core.FileReader(source)
    desc = reader.descriptor
    options = _core.Options.of(desc).as_dict()
    kind: dict[str, object] = {"kind": "file" if reader.holds_a_file else "array"}
    size = len(reader.preamble) + desc.array_bytes
    if reader.holds_records:
        held = RecordReader(reader, source, CPU)
        size = held.original_bytes
        kind = {
            "kind": "records",
            "format": FORMAT_NAMES[held.records.format],
            "records": held.count,
            **({"numbers": "IBM"} if held.has_ibm_numbers else {}),
        }
    return {
        **kind,
        **{name: value for name, value in options.items() if value is not None},
        "dtype": desc.dtype,
        "shape": desc.shape[::-1] if reader.is_fortran else desc.shape,
        **({"order": "F"} if reader.is_fortran else {}),
        **({"byte_order": "big"} if reader.is_big_endian else {}),
        "frames": reader.frame_count,
        **({"needs_reference": True} if desc.codec == REFERENCE_CODEC else {}),
    }, size


def _print_variables(variables: list[dict[str, Any]]) -> None:
    rows = [
        [
            *(str(each[name]) for name in ("name", "dtype", "shape", "codec", "bound")),
            size_text(each["original_bytes"]),
            f"{each['original_bytes'] / size:.2f}" if (size := each["compressed_bytes"]) else "",
        ]
        for each in variables
    ]
    say("")
    print_table(["variable", "dtype", "shape", "codec", "bound", "size", "ratio"], rows)


def describe_file(*, source: Path, as_json: bool, is_one_of_several: bool = False) -> None:
    if folders.is_folder(source):
        facts, original, stored = folders.facts(source)
    else:
        with pipes.spooled(source) as regular:
            facts, original = _facts(regular)
            stored = regular.stat().st_size
    facts |= {
        "original_bytes": original,
        "compressed_bytes": stored,
        "ratio": round(original / stored, 4),
    }
    if is_one_of_several:
        facts = {"path": str(source), **facts}
    if as_json:
        if fills := listed(cast(FillValues, facts.get("fill_value"))):
            # JSON has no NaN or infinity.
            named = [fill if math.isfinite(fill) else str(fill) for fill in fills]
            facts["fill_value"] = named if len(named) > 1 else named[0]
        print(json.dumps(facts))
    else:
        variables = facts.pop("variables", None)
        print_facts({name.replace("_", " "): value for name, value in facts.items()})
        if variables:
            _print_variables(cast(list[dict[str, Any]], variables))
        if is_one_of_several:
            say("")
