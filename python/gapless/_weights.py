"""Using a compressed array without decoding all of it: matrix products, and rows by their index."""

from typing import Any

from gapless import _core, _libraries
from gapless._arguments import Call
from gapless._codec import Source, given_output, new_output, read_input
from gapless._core import View
from gapless._error import Error


def _input(array: Any, call: Call, role: str) -> View:
    if _libraries.of(array).tracks_gradient(array):
        raise Error(
            f"{role} needs a gradient, which this call does not record; "
            "detach it, or use gapless.torch.compress_model"
        )
    return read_input(array, call, role)


def linear(
    x: Any,
    weights: Any,
    bias: Any = None,
    *,
    experts: Any = None,
    out: Any = None,
    stream: object = None,
) -> Any:
    """Enqueue `x @ W.T + bias`, where `weights` is the `Compressed` matrix W.

    With "matrix" and "matrix_small", the weights are decoded in registers and never written to
    memory. Sums are float32 in a fixed order, so results repeat exactly. For any other frame, or
    for more than 128 rows of `x` on a GPU, W is decoded first, which a trace shows as a fallback.

    With `experts`, `weights` holds a stack of matrices, and there is no bias. `experts` has an
    index for each row of `x`, which picks that row's matrix as an index of `gather` would.

    Returns `out`, or a new array of the library of `x`. It records no gradient.

    Raises:
        Error: "invalid_argument" if the shapes or dtypes do not match, if an input needs a
            gradient, or if both `bias` and `experts` are given.
        Error: "missing_library" if a GPU cannot fuse and cuBLAS is not installed.
        Error: As in `decompress`, if the frame is damaged.
    """
    if bias is not None and experts is not None:
        raise Error("linear takes a bias or experts, not both; add bias[experts] to its result")
    source = Source.of(weights, None)
    library = _libraries.of(x if out is None else out)
    call = Call(library, source.device, stream)
    activations = _input(x, call, "x")
    added = None if bias is None else _input(bias, call, "the bias")
    if out is None:
        desc = source.descriptor
        wanted = _core.Descriptor(desc.dtype, (*activations.shape[:-1], *desc.shape[-2:-1]))
        result, view = new_output(library, wanted, call)
    else:
        view = given_output(out, call)
    frame = source.open(call)
    picked = None if experts is None else _input(experts, call, "experts")
    where = call.device, call.stream, call.keep or None, call.allocator
    if picked is None:
        _core.linear(activations, frame, added, view, *where)
    else:
        _core.linear_experts(activations, frame, picked, view, *where)
    return library.publish(result, call.device, call.stream) if out is None else out


def gather(compressed: Any, indices: Any, *, out: Any = None, stream: object = None) -> Any:
    """Enqueue the decoding of `array[indices]`, where `compressed` holds the array.

    `indices` is an int32 or int64 array on the frame's device, and stays there. The codec is
    "lossless", "matrix" or "matrix_small". An index that is negative or too large is an error,
    which on a GPU is raised by `wait()` or `check`.

    Returns `out`, or a new array of the frame's library.

    Raises:
        Error: "invalid_argument" for another codec, or for an index that is out of range.
        Error: As in `decompress`, if the frame is damaged.
    """
    source = Source.of(compressed, None)
    library = source.library if out is None else _libraries.of(out)
    call = Call(library, source.device, stream)
    wanted = _input(indices, call, "indices")
    if out is None:
        desc = source.descriptor
        rows = _core.Descriptor(desc.dtype, (*wanted.shape, *desc.shape[1:]))
        result, view = new_output(library, rows, call)
    else:
        view = given_output(out, call)
    frame = source.open(call)
    _core.gather(frame, wanted, view, call.device, call.stream, call.keep or None, call.allocator)
    return library.publish(result, call.device, call.stream) if out is None else out
