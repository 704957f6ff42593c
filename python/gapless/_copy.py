"""Copies between arrays of any libraries, in any kinds of memory."""

import math
from collections.abc import Iterable
from typing import Any

from gapless import _core, _libraries
from gapless._arguments import anchors, choose_stream
from gapless._core import View
from gapless._error import Error
from gapless._places import CPU, LEGACY_STREAM
from gapless._sizes import byte_count

Extent = tuple[int, int]


def extent_of(view: View, role: str) -> Extent:
    shape, strides = view.shape, view.strides
    count = math.prod(shape)
    if strides is not None and count:
        dense = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        if any(n > 1 and a != b for n, a, b in zip(shape, strides, dense, strict=True)):
            raise Error(f"the {role} is not contiguous and in C order; copies move plain bytes")
    return view.address, count * view.item_bytes


def _extents(target: View, source: View) -> tuple[Extent, Extent]:
    if target.dtype != source.dtype and "uint8" not in (target.dtype, source.dtype):
        raise Error(
            f"the source is {source.dtype} but the destination is {target.dtype}; "
            "copies do not convert"
        )
    return extent_of(target, "destination"), extent_of(source, "source")


def copy(dst: Any, src: Any, *, stream: object = None, route: str | None = None) -> _core.Ticket:
    """Enqueue a copy between contiguous arrays of one size and dtype, and return at once.

    Either may be uint8, for plain bytes. A pageable `src` may be reused on return. `dst` is valid
    once the stream has passed the call, or once the ticket has been waited for. `stream` defaults
    to the current one of the GPU array's library; between host arrays with none, the copy is done
    at once. Between two GPUs, the default is in order with the current streams of both.

    Raises:
        Error: "invalid_argument" if the arrays differ in size or dtype, overlap or are not
            contiguous, or if `route` is given and cannot carry out the copy.
    """
    return copy_many([dst], [src], stream=stream, route=route)


def copy_many(
    dsts: Iterable[Any],
    srcs: Iterable[Any],
    *,
    stream: object = None,
    route: str | None = None,
    check_overlap: bool = False,
) -> _core.Ticket:
    """`copy` for pairs, which run in any order. Small ones take one launch between them.

    Raises:
        Error: As in `copy`. With `check_overlap`, also "invalid_argument" if a destination overlaps
            any other array of the batch.
    """
    dsts, srcs = list(dsts), list(srcs)
    if len(dsts) != len(srcs):
        raise Error(f"the batch has {len(srcs)} sources but {len(dsts)} destinations")
    arrays = dsts + srcs
    libraries = [_libraries.of(array) for array in arrays]
    devices = [library.device_of(array) for library, array in zip(libraries, arrays, strict=True)]

    # The lead array decides the device and the default stream. It is the first GPU array whose
    # library has streams of its own, or else the first GPU array. Destinations come first.
    on_gpus = [i for i, array_device in enumerate(devices) if array_device != CPU]
    lead = next(
        (i for i in on_gpus if libraries[i].reuses_in_stream_order), on_gpus[0] if on_gpus else None
    )
    if lead is None:
        device = _core.current_gpu() if stream is not None and _core.gpu_count() else CPU
        handle, owner = choose_stream(_libraries.named("numpy"), device, stream)
    else:
        device = devices[lead]
        handle, owner = choose_stream(libraries[lead], device, stream)

    views: list[View] = []
    keep: list[object] = []
    remote: set[tuple[int, int]] = set()  # each other GPU, with a stream on which it has an array
    for index, (array, library, array_device) in enumerate(
        zip(arrays, libraries, devices, strict=True)
    ):
        is_remote = array_device not in (CPU, device)
        array_stream, array_stream_owner = (
            choose_stream(library, array_device, None) if is_remote else (handle, owner)
        )
        is_target = index < len(dsts)
        view = (
            library.write(array, array_device, array_stream, array_stream_owner)
            if is_target
            else library.read(array, array_device, array_stream)
        )
        views.append(view)
        keep += (
            anchors(library, view, device, handle)
            if array_device == device
            else [library.anchor(view)]
        )
        if is_remote and (stream is None or not library.reuses_in_stream_order):
            remote.add((array_device, array_stream))
    pairs = [_extents(*pair) for pair in zip(views, views[len(dsts) :], strict=False)]
    targets, sources = [pair[0] for pair in pairs], [pair[1] for pair in pairs]

    # As in PyTorch, a copy between GPUs is in order with the work on both, before it and after it.
    for array_device, array_stream in remote:
        _core.join(array_device, array_stream, handle, device)
    ticket = _core.copy_many(targets, sources, route, check_overlap, device, handle, keep or None)
    for array_device, array_stream in remote:
        _core.join(device, handle, array_stream, array_device)
    return ticket


def copy_thresholds(**changes: int | str) -> dict[str, int]:
    """Set any thresholds that choose a copy's route, for every thread, and return them all.

    Raises:
        Error: "invalid_argument" for an unknown name, or for `staging_bytes` under 32 MiB.
    """
    known = _core.update_thresholds({})
    if unknown := changes.keys() - known.keys():
        raise Error(f"there is no threshold {min(unknown)!r}; they are: {', '.join(known)}")
    return _core.update_thresholds(
        {name: byte_count(value, name) for name, value in changes.items()}
    )


def _view_now(array: Any, *, writes: bool = False) -> View:
    library = _libraries.of(array)
    device = library.device_of(array)
    stream = getattr(array, "_stream", LEGACY_STREAM)  # a DeviceArray's own needs no join
    handle, owner = choose_stream(library, device, stream)
    return (
        library.write(array, device, handle, owner)
        if writes
        else library.read(array, device, handle)
    )


def write_now(dst: Any, src: Any) -> None:
    """Copy a few bytes from the host to a GPU array, at once and in no order with any stream.

    Raises:
        Error: "invalid_argument" if the arrays differ in size or dtype, or are not contiguous.
    """
    views = _view_now(dst, writes=True), _view_now(src)
    _core.write_now(*_extents(*views))


def read_now(dst: Any, src: Any) -> None:
    """Copy a few bytes from a GPU array to the host, at once and in no order with any stream.

    Raises:
        Error: "invalid_argument" if the arrays differ in size or dtype, or are not contiguous.
    """
    views = _view_now(dst, writes=True), _view_now(src)
    _core.read_now(*_extents(*views))


def prepare(array: Any) -> None:
    """Do now what the first `write_now` or `read_now` on this array would set up.

    Raises:
        Error: "over_budget" if GDRCopy is in use and the array is too large for the 16 MiB that
            stay mapped.
    """
    view = _view_now(array)
    _core.prepare(extent_of(view, "array"))
