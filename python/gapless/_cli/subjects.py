"""The arrays that `compare` tries: the one of a file, or each of its variables."""

import math
import tempfile
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gapless import Descriptor, Error, _core
from gapless._cli import pipes
from gapless._cli.display import say
from gapless._cli.inputs import choose_array, open_source
from gapless._cli.layout import swap_bytes
from gapless._cli.raw import RawFlags
from gapless._cli.segy import SegyFile
from gapless._cli.source import Source
from gapless._cli.variables.flags import BOUND_KINDS, VariableFlags
from gapless._dtypes import numpy_dtype
from gapless._missing_data import FillValues, listed

MOST_BYTES = 512 << 20

Subject = tuple[str, NDArray[Any], dict[str, Any]]  # a title, the values and compare's options


def _middle_part(values: Any) -> NDArray[Any]:
    """The array or variable, or as large a box from its middle as is worth trying."""
    shape = list(values.shape)
    edges = _core.tile_edges(Descriptor("float32", values.shape, abs_error=1))
    while math.prod(shape) * values.dtype.itemsize > MOST_BYTES:
        axis = max(range(len(shape)), key=lambda i: (shape[i] > 1, shape[i] / edges[i]))
        shape[axis] //= 2
    starts = [(whole - extent) // 2 for whole, extent in zip(values.shape, shape, strict=True)]
    return values[tuple(slice(at, at + extent) for at, extent in zip(starts, shape, strict=True))]


def _load(
    path: Path, array: str | None, raw: RawFlags, fill_value: FillValues
) -> tuple[NDArray[Any], FillValues]:
    """The values to try, and the fill values as they occur among them."""
    member = choose_array(path, array, needs_values=True)
    with open_source(path, member, raw, needs_values=True) as source:
        if not isinstance(source, SegyFile):
            return _load_array(source, path, member), fill_value
        say("Trying the SEG-Y file's samples; the ratios leave out its headers")
        values = source.values_of(_part_to_try(source.mapped_samples()))
        return values, source.as_stored(_core.Options(fill_value=fill_value)).fill_value


def _load_array(source: Source, path: Path, member: str | None) -> NDArray[Any]:
    with tempfile.TemporaryFile() as spool:
        source.require_values()
        layout, start = source.layout, len(source.layout.preamble)
        if source.size is not None and member is None and not pipes.is_stream(path):
            values = _middle_of(path, start, layout.whole(source.size - start))
            if layout.is_big_endian:
                swap_bytes(values.reshape(-1).view(np.uint8), layout.dtype)
            return values
        for slab, _ in source.slabs(Descriptor(layout.dtype, ())):
            spool.write(slab.data)
        spool.flush()
        return _middle_of(spool, 0, layout.whole(source.array_bytes))


def _middle_of(file: Any, start: int, desc: Descriptor) -> NDArray[Any]:
    if desc.array_bytes == 0:
        raise Error("the array has no values to compare")
    mapped = np.memmap(file, numpy_dtype(desc.dtype), "r", start, desc.shape or (1,))
    return np.array(_part_to_try(mapped), order="C")


def _part_to_try(mapped: Any) -> NDArray[Any]:
    part = _middle_part(mapped)
    if part.shape != mapped.shape:
        say(f"Trying the middle {part.shape} of {mapped.shape}; a relative bound is of its range")
    return part


def _variables(source: Path, flags: VariableFlags, options: dict[str, Any]) -> Iterator[Subject]:
    from gapless._cli.variables import contents, plan
    from gapless._cli.variables.errors import io_error_context

    with pipes.spooled(source) as regular, contents.opened(regular) as found:
        names = dict.fromkeys([*(flags.names or ()), *flags.bounds])
        chosen = list(map(found.named, names)) or plan.data_variables(found)
        if not chosen:
            raise Error("the file has no numbers but its coordinates; name one with --variables")
        if options["is_plotted"] and len(chosen) > 1:
            raise Error("--plot draws one variable; name it with --variables")
        for variable, name in zip_longest(chosen, names):
            own = dict(options)
            for kind, bound in flags.bounds.get(name, {}).items():
                own |= dict.fromkeys((*BOUND_KINDS, "ratio", "psnr")) | {kind: [bound]}
            with io_error_context(variable.name):
                variable.require_numbers("compare")
                if not variable.shape or not variable.array_bytes:
                    raise Error("it has no array of values to compare")
                variable.require_filters()
                values = np.asarray(_part_to_try(variable.values), variable.dtype)
                own["fill_value"] = variable.fill_values(listed(options["fill_value"])) or None
            if variable.is_packed:
                scale = abs(variable.packing[0]) or 1
                say(f"{variable.name} is packed; its bounds and errors are in steps of {scale:g}")
                own["abs_error"] = [bound / scale for bound in own["abs_error"] or ()]
            yield f"{source}, {variable.name}", values, own


def subjects_in(
    source: Path, array: str | None, raw: RawFlags, variables: VariableFlags, **options: Any
) -> Iterator[Subject]:
    if variables.apply_to(source, raw, needs_values=array is None):
        yield from _variables(source, variables, options)
    else:
        values, options["fill_value"] = _load(source, array, raw, options["fill_value"])
        yield str(source), values, options
