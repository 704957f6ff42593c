"""How a SEG-Y file's traces are arranged, as segyio reads it from their headers."""

import math
from typing import IO, Any

import numpy as np

from gapless import Error
from gapless._cli.segy_layout import SegyLayout
from gapless._extras import require

_STEP = 1 << 18  # traces whose field is read at once


def _run_length(field: Any, traces: int) -> int | None:
    """The length of the runs of equal values in a header field, if they all have the same."""
    length, run_start = None, 0
    for first in range(0, traces, _STEP):
        last = min(first + _STEP, traces - 1)
        ends = first + 1 + np.flatnonzero(np.diff(field[first : last + 1]))
        if ends.size:
            length = length or int(ends[0])
            if (np.diff(ends, prepend=run_start) != length).any():
                return None
            run_start = int(ends[-1])
    return length if traces - run_start == length else None


def _arrangement(segyio: Any, survey: Any) -> tuple[int, ...]:
    traces, fields = survey.tracecount, segyio.TraceField
    if not survey.unstructured:
        grid = len(survey.fast), len(survey.slow), len(survey.offsets)
        is_by_inline = survey.sorting == segyio.TraceSortingFormat.INLINE_SORTING
        lines = survey.attributes(fields.INLINE_3D if is_by_inline else fields.CROSSLINE_3D)
        # segyio infers the grid from the first lines alone.
        is_regular = grid[0] == 1 or _run_length(lines, traces) == math.prod(grid[1:])
        if is_regular and len(axes := tuple(extent for extent in grid if extent > 1)) > 1:
            return axes
    for gather in (fields.FieldRecord, fields.CDP):
        if (length := _run_length(survey.attributes(gather), traces)) not in (None, 1):
            return traces // length, length
    return (traces,)


def sample_shape(file: IO[bytes], layout: SegyLayout) -> tuple[int, ...]:
    """The shape of all the samples, in the file's own order. Its last axis runs along a trace."""
    segyio = require("segyio", "segy")
    if not layout.has_first_revision_layout:
        return layout.traces, layout.samples
    try:
        # The file may have no name, or one that is not UTF-8.
        name = f"/proc/self/fd/{file.fileno()}"
        with segyio.open(name, strict=False, endian=layout.byte_order) as survey:
            found = survey.tracecount, len(survey.samples)
            if found != (layout.traces, layout.samples):
                raise Error(
                    f"its binary header gives {layout.traces:,} traces of {layout.samples:,} "
                    f"samples, but segyio finds {found[0]:,} of {found[1]:,}; leave out the bound",
                    "corrupt",
                )
            return *_arrangement(segyio, survey), layout.samples
    except Error:
        raise
    except RuntimeError as problem:
        raise Error(f"segyio cannot read it: {problem}", "corrupt") from None
