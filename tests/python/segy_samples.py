"""SEG-Y files that segyio writes, and a reader of them that shares no code with gapless."""

from pathlib import Path

import numpy as np
import segyio

DTYPES = {
    **{1: "f4", 2: "i4", 3: "i2", 5: "f4", 6: "f8", 8: "i1"},
    **{9: "i8", 10: "u4", 11: "u2", 12: "u8", 16: "u1"},
}
FIELDS = segyio.TraceField


def waves(shape, code=5):
    """Dipping reflectors with a little noise, in a range that every format holds."""
    axes = np.ogrid[tuple(map(slice, shape))]
    phase = sum(0.05 * (number + 1) * axis for number, axis in enumerate(axes))
    values = 100 * np.sin(phase) + np.random.default_rng(0).normal(0, 0.05, shape)
    return (values + 110 * (DTYPES[code][0] == "u")).astype(DTYPES[code])


def write(path, values, code=5, endian="big", keys=None, extended=0):
    """`keys` has the header field that counts along each axis of the traces."""
    keys = keys or (FIELDS.INLINE_3D, FIELDS.CROSSLINE_3D, FIELDS.offset)[: values.ndim - 1]
    spec = segyio.spec()
    spec.format, spec.endian, spec.ext_headers = code, endian, extended
    spec.samples, spec.tracecount = 4.0 * np.arange(values.shape[-1]), values[..., 0].size
    with segyio.create(path, spec) as file:
        for number, index in enumerate(np.ndindex(values.shape[:-1])):
            file.header[number] = {
                FIELDS.TRACE_SEQUENCE_FILE: number + 1,
                FIELDS.CDP_X: 6_200_000 + int(1249.3 * index[0] + 31.7 * index[-1]),
                FIELDS.TRACE_SAMPLE_COUNT: values.shape[-1],
                **{key: 100 + at for key, at in zip(keys, index, strict=True)},
            }
            file.trace[number] = values[index].copy()  # segyio converts it in place, and back


def patch(path, offset, data):
    with Path(path).open("r+b") as file:
        file.seek(offset)
        file.write(data)


def split(path, shape, stored, start=3600, header_bytes=240):
    """All the bytes that are not samples, and the samples as `stored`."""
    data = Path(path).read_bytes()
    trace = np.dtype([("header", f"V{header_bytes}"), ("samples", stored, shape[-1:])])
    traces = np.frombuffer(data, trace, int(np.prod(shape[:-1])), start)
    rest = data[:start] + traces["header"].tobytes() + data[start + traces.nbytes :]
    return rest, traces["samples"].reshape(shape)


def ibm_values(words):
    words = words.astype("i8")
    return (-1.0) ** (words >> 31) * (words % 2**24 / 2**24) * 16.0 ** ((words >> 24) % 128 - 64)


def samples_of(path, endian="big"):
    with segyio.open(path, ignore_geometry=True, endian=endian) as file:
        return file.trace.raw[:]
