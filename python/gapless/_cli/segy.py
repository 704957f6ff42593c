"""SEG-Y under a bound: its samples become the array of a file of records, and the rest is exact."""

import math
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from gapless import Descriptor, Error, _core
from gapless._cli import ibm, record_file, slabs
from gapless._cli.display import progress, warn
from gapless._cli.ibm_patches import find_patches, with_stored_fill_values
from gapless._cli.relative_bound import absolute_bound
from gapless._cli.segy_geometry import sample_shape
from gapless._cli.segy_layout import SAMPLE_COUNT_IN_TRACE, SegyLayout
from gapless._core import Options
from gapless._places import CPU

_TRIAL_BYTES = 4 << 20
_TRIAL_LINES, _TRIAL_TRACES = 16, 64

# One IEEE number in 16 looks unnormalised if it is read as IBM's.
_SUSPECT_SHARE = 0.01


def _best_shape(values: NDArray[Any], like: Descriptor) -> tuple[int, ...]:
    """The block's own shape or a flat list of traces, whichever compresses its middle better."""
    if sum(extent > 1 for extent in values.shape[:-1]) < 2:
        return values.shape
    box = values
    if values.nbytes > _TRIAL_BYTES:
        edges = [_TRIAL_LINES] * (values.ndim - 2) + [_TRIAL_TRACES]
        starts = np.maximum(np.subtract(values.shape[:-1], edges), 0) // 2
        box = values[tuple(map(slice, starts, starts + edges))]
    as_grid, as_list = (
        slabs.encode_slab(slabs.as_bytes(box), slabs.reshaped(like, shape), CPU).nbytes
        for shape in (box.shape, (math.prod(box.shape[:-1]), box.shape[-1]))
    )
    return values.shape if as_grid <= as_list else (math.prod(values.shape[:-1]), values.shape[-1])


class SegyFile:
    def __init__(self, file: IO[bytes], size: int, layout: SegyLayout) -> None:
        self._file, self.size, self._layout = file, size, layout
        self._is_big_endian = layout.byte_order == "big"
        self._whole = Descriptor(layout.dtype, sample_shape(file, layout))
        self._records = record_file.RecordLayout(
            record_file.SEGY,
            record_file.IBM_NUMBERS if layout.is_ibm else record_file.PLAIN_NUMBERS,
            layout.header_bytes,
            layout.start,
            layout.trailer_bytes,
        )
        self._trace = record_file.record_type(self._records, self._whole, self._is_big_endian)

    def mapped_samples(self) -> NDArray[Any]:
        """As they are stored, for `values_of`."""
        traces = np.memmap(self._file, self._trace, "r", self._layout.start, self._whole.shape[:-1])
        return traces["row"]

    def values_of(self, samples: NDArray[Any]) -> NDArray[Any]:
        """A copy of stored samples as the numbers that a codec takes."""
        native = np.array(samples, samples.dtype.newbyteorder("="), order="C")
        if self._layout.is_ibm:
            ibm.to_float32_in_place(native.reshape(-1))
        return native.view(self._layout.dtype)

    def as_stored(self, options: Options) -> Options:
        return with_stored_fill_values(options) if self._layout.is_ibm else options

    def _read(self, offset: int, size: int) -> NDArray[np.uint8]:
        self._file.seek(offset)
        if len(data := self._file.read(size)) != size:
            raise Error("the file became shorter while it was being read", "io")
        return np.frombuffer(data, np.uint8)

    def _bytes(self, start: int, end: int) -> slabs.Slabs:
        for at in range(start, end, slabs.SLAB_BYTES):
            yield self._read(at, min(slabs.SLAB_BYTES, end - at))

    def _stated_lengths(self, traces: NDArray[Any]) -> NDArray[np.uint16]:
        headers = traces.view(np.uint8).reshape(traces.size, -1)
        field = headers[:, SAMPLE_COUNT_IN_TRACE : SAMPLE_COUNT_IN_TRACE + 2]
        return field.copy().view(">u2" if self._is_big_endian else "<u2")[:, 0]

    def _blocks(self, like: Descriptor) -> Iterator[NDArray[Any]]:
        """Whole traces, a slab's worth at a time. Raises if they do not all have one length."""
        layout, trace_bytes = self._layout, self._trace.itemsize
        (first,) = self._stated_lengths(self._read(layout.start, trace_bytes).view(self._trace))
        # The field may be left out, or be out of date throughout a file that was cropped.
        usual = [0, layout.samples % 2**16]
        allowed = usual if first in usual else [first]

        sample_bytes = max(slabs.SLAB_BYTES // trace_bytes, 1) * (trace_bytes - layout.header_bytes)
        whole = slabs.reshaped(like, self._whole.shape)
        done = 0
        for _, shape in _core.contiguous_slabs(whole, sample_bytes):
            count = math.prod(shape[:-1])
            data = self._read(layout.start + done * trace_bytes, count * trace_bytes)
            lengths = self._stated_lengths(traces := data.view(self._trace))
            if (odd := np.flatnonzero(~np.isin(lengths, allowed))).size:
                raise Error(
                    f"it is in SEG-Y format, but trace {done + odd[0] + 1:,} says that it has "
                    f"{lengths[odd[0]]:,} samples, and not {allowed[-1]:,}; traces that differ in "
                    "length take no bound",
                    "corrupt",
                )
            yield traces.reshape(shape[:-1])
            done += count

    def _with_absolute_bound(self, options: Options) -> Options:
        if options.rel_error is None:
            return options
        dtype = self._layout.dtype
        parts = (
            slabs.as_bytes(self.values_of(block["row"])) for block in self._blocks(self._whole)
        )
        bound = absolute_bound(parts, dtype, options, self._whole.array_bytes)
        return options.replace(abs_error=bound, rel_error=None)

    def _add_block(
        self, writer: record_file.RecordWriter, block: NDArray[Any], like: Descriptor, device: int
    ) -> int:
        """Returns how many samples are unnormalised IBM numbers other than zero."""
        values = self.values_of(block["row"])
        desc = slabs.reshaped(like, _best_shape(values, like))
        frame = slabs.encode_slab(slabs.as_bytes(values), desc, device)._frame
        patches, unnormalised = None, 0
        if self._layout.is_ibm:
            words = values.reshape(-1).view(np.uint32)  # the values are needed no longer
            words.reshape(values.shape)[...] = block["row"]
            patches = find_patches(words, slabs.decode_whole(frame, device).view("f4"), desc)
            patched = words[patches[0]]
            unnormalised = int(
                np.count_nonzero(ibm.exact_values(patched[ibm.is_unnormalised(patched)]))
            )
        writer.add_block(frame, block.reshape(-1)["header"], patches)
        return unnormalised

    def compress(self, output: Path, device: int, options: Options) -> Descriptor:
        """Returns the descriptor of the samples, with the bound that resulted."""
        layout, options = self._layout, self.as_stored(options)
        options.describe(layout.dtype, ())  # a mistake is reported before the file is read
        whole = self._with_absolute_bound(options).describe(layout.dtype, self._whole.shape)
        writer = record_file.RecordWriter(output, self._records, self._is_big_endian)
        unnormalised = 0
        with closing(writer), progress("compressing", self.size) as advance:
            for data in self._bytes(0, layout.start):
                writer.add_bytes(data)
            for block in self._blocks(whole):
                unnormalised += self._add_block(writer, block, whole, device)
                advance(block.nbytes)
            for data in self._bytes(self.size - layout.trailer_bytes, self.size):
                writer.add_bytes(data)
            writer.commit(whole)
        if (share := unnormalised / math.prod(whole.shape)) > _SUSPECT_SHARE:
            warn(
                f"{share:.0%} of the samples are unnormalised IBM numbers, and were kept exactly. "
                "If the samples are really IEEE numbers, the bound does not hold for them; "
                "correct the format in the binary header, and compress the file again"
            )
        return whole
