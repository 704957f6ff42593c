"""Compress, decompress, verify and check, on arrays of any library."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from gapless import _core, _libraries
from gapless._arguments import Call, anchors, choose_stream, require_device
from gapless._compressed import Compressed, frame_of
from gapless._core import Options, View
from gapless._error import Error
from gapless._libraries.base import Library
from gapless._missing_data import FillValues, as_plain_array, with_its_mask
from gapless._places import CPU, stream_handle
from gapless._region import Region, select, shape_at_level
from gapless._registry import REFERENCE_CODEC


def _same_length(items: Sequence[Any], others: Iterable[Any], role: str) -> list[Any]:
    listed = list(others)
    if len(listed) != len(items):
        raise Error(f"the batch has {len(items)} items but {role} has {len(listed)}")
    return listed


def read_input(array: Any, call: Call, role: str) -> View:
    library = _libraries.of(array)
    require_device(library, array, call.device, role)
    view = library.read(array, call.device, call.stream)
    call.keep += anchors(library, view, call.device, call.stream)
    return view


def _read_references(references: list[Any], call: Call) -> list[View]:
    return [read_input(reference, call, "the reference") for reference in references]


def _codec_for(codec: str | None, reference: Any) -> str | None:
    return REFERENCE_CODEC if codec is None and reference is not None else codec


def compress(
    array: Any,
    *,
    codec: str | None = None,
    abs_error: float | None = None,
    rel_error: float | None = None,
    pointwise_error: float | None = None,
    fill_value: FillValues = None,
    chunk_bytes: int | None = None,
    reference: Any = None,
    out: Compressed | None = None,
    stream: object = None,
) -> Compressed:
    """Enqueue the compression of `array` and return at once.

    With no bound every bit is kept. With one, each finite value comes back within `abs_error`, or
    within `rel_error` times the range, or within `pointwise_error` times its own magnitude. NaN,
    infinities and `fill_value`, which may be a list, come back exactly, and no other value leaves
    the range of the rest. The values may be floats or complex numbers, or integers except under
    `pointwise_error`. The codec is then "cosine", unless you choose "lorenzo", for speed, or
    "wavelet", for the smallest frames of large smooth fields.

    "zstd" and "lz4" keep every bit, in chunks of `chunk_bytes`. "matrix" and "matrix_small" keep
    every bit of bfloat16 weights, in a form for `linear`. "lorenzo" with no bound keeps every bit
    of a field or an image, in fewer bytes than the default.

    With a `reference` of the same dtype and shape, the frame holds only the changes from it, and
    `decompress` needs the same reference.

    The frame goes to a new worst-case buffer from the array's library, or replaces the one in
    `out` and keeps its options. Only `compact()` saves memory. `stream` defaults to the library's
    current one.

    Raises:
        Error: "invalid_argument" if the options do not suit each other, the dtype or `out`.
        Error: "buffer_too_small" if `out` has no room for the worst case, as after `compact()`.
        Error: "missing_library" if "zstd" or "lz4" needs a library that is not installed.
    """
    options = Options(
        _codec_for(codec, reference), abs_error, rel_error, fill_value, chunk_bytes, pointwise_error
    )
    references = [] if reference is None else [reference]
    return _compress_batch([array], options, None if out is None else [out], stream, references)[0]


def compress_many(
    arrays: Iterable[Any],
    *,
    codec: str | None = None,
    abs_error: float | None = None,
    rel_error: float | None = None,
    pointwise_error: float | None = None,
    fill_value: FillValues = None,
    chunk_bytes: int | None = None,
    reference: Iterable[Any] | None = None,
    out: Iterable[Compressed] | None = None,
    stream: object = None,
) -> list[Compressed]:
    """`compress` for arrays on one device. `reference` has one array for each.

    With "lossless", "lorenzo", "cosine" or references, the number of kernel launches does not
    depend on the number of arrays. With the other codecs, each array takes its own launches.

    Raises:
        Error: As in `compress`. Also "invalid_argument" if the lists differ in length, or if an
            output overlaps another item.
    """
    options = Options(
        _codec_for(codec, reference), abs_error, rel_error, fill_value, chunk_bytes, pointwise_error
    )
    arrays = list(arrays)
    outs = None if out is None else _same_length(arrays, out, "out")
    references = [] if reference is None else _same_length(arrays, reference, "reference")
    return _compress_batch(arrays, options, outs, stream, references) if arrays else []


def compress_with(array: Any, options: Options) -> Compressed:
    """`compress`, for code that already has its options as one object."""
    return _compress_batch([array], options, None, None, [])[0]


def _compress_batch(
    arrays: list[Any],
    options: Options,
    outs: list[Compressed] | None,
    stream: object,
    references: list[Any],
) -> list[Compressed]:
    replaced = (
        [None] * len(arrays)
        if outs is None
        else [getattr(out, "_descriptor", None) for out in outs]
    )
    inputs = [
        as_plain_array(array, options, into) for array, into in zip(arrays, replaced, strict=True)
    ]
    first = _libraries.of(inputs[0][0])
    device = first.device_of(inputs[0][0])
    call = Call(first, device, stream)

    results = [] if outs is None else outs
    views: list[View] = []
    frames: list[_core.Frame] = []
    for index, (array, own_options) in enumerate(inputs):
        library = _libraries.of(array)
        require_device(library, array, device, "an array")
        views.append(view := library.read(array, device, call.stream))
        call.keep += anchors(library, view, device, call.stream)
        if outs is None:
            desc = view.describe(own_options)
            made = Compressed(desc, desc.max_frame_bytes, library.name, device, call.stream_owner)
            results.append(made)
            frames.append(made._frame)
        else:
            frames.append(frame := frame_of(outs[index]))
            own_options.require_same_as(frame)
    against = _read_references(references, call) if references else ()
    _core.compress(frames, views, device, call.stream, call.keep or None, call.allocator, against)
    return results


class Source(NamedTuple):
    """A frame to read, whether it came as a Compressed or apart from its descriptor."""

    frame: Any
    descriptor: _core.Descriptor
    library: Library
    device: int

    @staticmethod
    def of(frame: Any, descriptor: _core.Descriptor | None) -> "Source":
        if isinstance(frame, Compressed):
            if descriptor is not None:
                raise Error("a Compressed has its own descriptor; to give an output, use out=")
            return Source(frame, frame._descriptor, frame._library, frame._device)
        if not isinstance(descriptor, _core.Descriptor):
            raise Error(
                f"expected a gapless.Compressed, not a {type(frame).__name__}; "
                "pass a bare frame with its descriptor, or through from_bytes"
            )
        library = _libraries.of(frame)
        return Source(frame, descriptor, library, library.device_of(frame))

    def open(self, call: Call, trusted: bool = False) -> _core.Frame | _core.BareFrame:
        if isinstance(self.frame, Compressed):
            if trusted:
                self.frame._frame.trust()
            return self.frame._frame
        view = self.library.read(self.frame, self.device, call.stream)
        dtype, shape = view.dtype, view.shape
        if dtype != "uint8" or len(shape) != 1:
            raise Error(f"a frame is a flat uint8 array, not {dtype} {tuple(shape)}")
        if view.strides not in (None, (1,)):
            raise Error("the frame's bytes are not contiguous")
        call.keep += anchors(self.library, view, self.device, call.stream)
        return _core.BareFrame(view.address, shape[0], self.descriptor, view, trusted)


def given_output(out: Any, call: Call) -> View:
    library = _libraries.of(out)
    require_device(library, out, call.device, "out")
    view = library.write(out, call.device, call.stream, call.stream_owner)
    call.keep += anchors(library, view, call.device, call.stream)
    return view


def new_output(library: Library, desc: _core.Descriptor, call: Call) -> tuple[Any, View]:
    array, view = library.empty(desc, call.device, call.stream, call.stream_owner)
    if call.device != CPU and not library.reuses_in_stream_order:
        call.keep.append(view)
    return array, view


def decompress(
    compressed: Any,
    descriptor: _core.Descriptor | None = None,
    *,
    reference: Any = None,
    out: Any = None,
    region: Region | None = None,
    level: int = 0,
    trusted: bool = False,
    stream: object = None,
) -> Any:
    """Enqueue the decoding of a `Compressed`, or of a uint8 frame with its `descriptor`.

    Returns `out`, or a new array of the frame's library. `region` takes slices and integers as
    NumPy does, and only the tiles that it touches are decoded. `stream` defaults to the current one
    of the result's library. On a GPU, a damaged frame is reported by `wait()` or `check`.

    A `level` above 0 decodes a wavelet frame's coarse bands alone, to a smoothed preview that has
    the shape of `x[::2**level]` along every axis. No bound holds for it, and `region` indexes it.

    `trusted` vouches for Zstd or LZ4 bytes from outside, so that a GPU may decode them.

    A frame that was compressed against a `reference` needs it again. With `out=reference` it is
    updated in place. A wrong one is the error "reference_mismatch", and is left as it was. The
    reference is always the whole array, even with a `region`.

    Raises:
        Error: "invalid_argument" if `out`, `region` or `level` does not fit the frame, or if its
            `reference` is left out.
        Error: "descriptor_mismatch" or "reference_mismatch" if either belongs to another frame.
        Error: "truncated" or "corrupt" for damage that the decoder meets. Only `verify` checks the
            checksum.
        Error: "missing_library" if "zstd" or "lz4" needs a library that is not installed.
    """
    whole_into_out = out is not None and region is None and level == 0 and not trusted
    if (
        whole_into_out
        and descriptor is None
        and reference is None
        and isinstance(compressed, Compressed)
    ):
        # This fast path serves a model's inner loop, where host time is the bottleneck. It skips
        # `Call`, because asking for the stream's object costs more than asking for its handle.
        device = compressed._device
        library = _libraries.of(out)
        if library.device_of(out) == device:
            handle = library.current_stream(device) if stream is None else stream_handle(stream)
            owner = stream or handle
            view = library.write(out, device, handle, owner)
            keep = anchors(library, view, device, handle)
            if keep:
                owner = choose_stream(library, device, stream)[1]
                keep += library.stream_anchors(owner)
            allocator = library.allocator_on(device, handle, owner)
            _core.decompress(
                compressed._frame, view, (), device, handle, keep or None, 0, allocator
            )
            return with_its_mask(out, compressed._descriptor, is_out=True)

    source = Source.of(compressed, descriptor)
    desc, device = source.descriptor, source.device
    shape = shape_at_level(desc.shape, level)
    part = None if region is None else select(region, shape)
    library = source.library if out is None else _libraries.of(out)
    call = Call(library, device, stream)
    if out is None:
        wanted = _core.Descriptor(desc.dtype, shape if part is None else part.shape)
        result, view = new_output(library, wanted, call)
    else:
        view = given_output(out, call)
    if part is not None:
        if tuple(view.shape) != part.shape:
            raise Error(f"out has shape {tuple(view.shape)} but the region has shape {part.shape}")
        strides = part.full_rank_strides(view.strides)
        view = View(view.address, view.dtype, part.full_rank_shape, strides, view.owner)

    frame = source.open(call, trusted)
    slices = part.slices if part else ()
    against = None if reference is None else read_input(reference, call, "the reference")
    _core.decompress(
        frame, view, slices, device, call.stream, call.keep or None, level, call.allocator, against
    )
    if out is not None:
        return with_its_mask(out, desc, is_out=True)
    return with_its_mask(library.publish(result, device, call.stream), desc)


def decompress_many(
    compressed: Iterable[Any],
    descriptors: Iterable[_core.Descriptor] | None = None,
    *,
    reference: Iterable[Any] | None = None,
    out: Iterable[Any] | None = None,
    trusted: bool = False,
    stream: object = None,
) -> list[Any]:
    """`decompress` for frames on one device. `reference` has one array for each.

    With "lossless", "lorenzo", "cosine" or references, the number of kernel launches does not
    depend on the number of frames. With the other codecs, each frame takes its own launches.

    A wrong reference does not stop the other frames. To update all of the arrays in place or none,
    `verify` each against its reference and `check` first. List tied weights only once.

    Raises:
        Error: As in `decompress`. Also "invalid_argument" if the lists differ in length, if an
            output overlaps another item, or if bare frames are mixed with `Compressed` objects.
    """
    frames = list(compressed)
    described = _same_length(
        frames, [None] * len(frames) if descriptors is None else descriptors, "descriptors"
    )
    outs = None if out is None else _same_length(frames, out, "out")
    if reference is out:  # which may be an iterator
        reference = outs
    references = [] if reference is None else _same_length(frames, reference, "reference")
    if not frames:
        return []
    sources = [Source.of(*pair) for pair in zip(frames, described, strict=True)]
    device = sources[0].device
    if any(source.device != device for source in sources):
        raise Error("the frames of a batch must all be on one device")
    if len({isinstance(frame, Compressed) for frame in frames}) > 1:
        raise Error(
            "the batch mixes Compressed objects with bare frames; pass c.frame and c.descriptor "
            "for each, or make two calls"
        )
    first = sources[0].library if outs is None else _libraries.of(outs[0])
    call = Call(first, device, stream)
    opened = [source.open(call, trusted) for source in sources]
    if outs is not None:
        views = [given_output(array, call) for array in outs]
    else:
        made = [new_output(source.library, source.descriptor, call) for source in sources]
        views = [view for _, view in made]
    against = _read_references(references, call)
    _core.decompress_many(
        opened, views, device, call.stream, call.keep or None, call.allocator, against
    )
    if outs is not None:
        return [
            with_its_mask(array, source.descriptor, is_out=True)
            for source, array in zip(sources, outs, strict=True)
        ]
    return [
        with_its_mask(source.library.publish(array, device, call.stream), source.descriptor)
        for source, (array, _) in zip(sources, made, strict=True)
    ]


def verify(
    compressed: Any,
    descriptor: _core.Descriptor | None = None,
    *,
    reference: Any = None,
    stream: object = None,
) -> None:
    """Enqueue a check of a frame's header and checksum, and that `reference` is the frame's.

    The CPU raises from this call. A GPU's verdict is raised by `wait()` or `check`.

    Raises:
        Error: "checksum_mismatch", "truncated" or "corrupt" if the frame is damaged.
        Error: "descriptor_mismatch" or "reference_mismatch" if either belongs to another frame.
    """
    source = Source.of(compressed, descriptor)
    call = Call(source.library, source.device, stream)
    frame = source.open(call)
    against = None if reference is None else read_input(reference, call, "the reference")
    _core.verify(frame, call.device, call.stream, call.keep or None, call.allocator, against)


def check(stream: object = None) -> None:
    """Wait for `stream`, and raise the first error that its work found and nobody has raised.

    The default is the current stream of each library that gapless has worked with.

    Raises:
        Error: Whatever a GPU found in `decompress`, `verify`, `linear` or `gather`.
    """
    for device in _core.gpus_in_use():
        if stream is not None:
            _core.check(device, stream_handle(stream))
            continue
        for handle in {
            library.current_stream(device) for library in _libraries.in_use() if library.uses_gpus()
        }:
            _core.check(device, handle)
