"""The operators in `torch.ops.gapless`. A frame is a plain uint8 tensor, and its length plays no
part in any shape, so one compiled graph serves all frames of a dtype and shape."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch

from gapless import _codec, _core
from gapless._arguments import anchors
from gapless._error import Error
from gapless._libraries.for_torch import LIBRARY
from gapless.torch._gathered_frames import GatheredFrames
from gapless.torch._offload import fetch
from gapless.torch._weight_frame import WeightFrame

_HEAD_BYTES = 16

# Saved programs name these schemas. The options are in the order that `_core.Options` takes them.
_OPTIONS = "str? codec=None, float? abs_error=None, float? rel_error=None, float? fill_value=None"

_library = torch.library.Library("gapless", "DEF")
_library.define(f"compress(Tensor values, {_OPTIONS}) -> Tensor")
_library.define(f"decompress(Tensor frame, SymInt[] shape, ScalarType dtype, {_OPTIONS}) -> Tensor")

# A model's weight, whose frame may be on the host. The compiler fixes the sizes of parameters, so
# it is shown only the frame's `head`. `use` tells one decode from another, or it would merge equal
# calls, and so keep the values from the forward pass to the backward one.
_library.define(
    "_weight(Tensor head, int[] shape, ScalarType dtype, Device device, int use, str? codec=None)"
    " -> Tensor"
)
_library.define("_linear(Tensor x, Tensor head, Tensor? bias, int[] shape, str codec) -> Tensor")
_library.define(
    "_linear_experts(Tensor x, Tensor head, Tensor experts, int[] shape, str codec) -> Tensor"
)
_library.define(
    "_embedding(Tensor head, Tensor indices, int[] shape, ScalarType dtype, str codec) -> Tensor"
)


@lru_cache(maxsize=4096)
def describe(dtype: torch.dtype, shape: tuple[int, ...], *options: Any) -> _core.Descriptor:
    return _core.Options(*options).describe(str(dtype).removeprefix("torch."), shape)


def is_supported(dtype: torch.dtype) -> bool:
    try:
        describe(dtype, ())
    except Error:
        return False
    return True


def _compress(values: torch.Tensor, *options: Any) -> torch.Tensor:
    desc = describe(values.dtype, tuple(values.shape), *options)
    frame = torch.zeros(desc.max_frame_bytes, dtype=torch.uint8, device=values.device)
    device = LIBRARY.device_of(values)
    stream = LIBRARY.current_stream(device)
    view = LIBRARY.read(values, device, stream)
    allocator = LIBRARY.allocator_on(device, stream, stream)
    into = _core.frame_in(
        desc, frame.data_ptr(), frame.numel(), device, stream, frame.detach(), allocator
    )
    keep = anchors(LIBRARY, view, device, stream) or None
    _core.compress([into], [view], device, stream, keep, allocator)
    return frame


def _compress_shape(values: torch.Tensor, *options: Any) -> torch.Tensor:
    desc = describe(values.dtype, tuple(map(int, values.shape)), *options)
    return values.new_empty(desc.max_frame_bytes, dtype=torch.uint8)


def _decompress(
    frame: torch.Tensor, shape: Sequence[int], dtype: torch.dtype, *options: Any
) -> torch.Tensor:
    return _codec.decompress(frame, describe(dtype, tuple(shape), *options))


def _decompress_shape(
    frame: torch.Tensor, shape: Sequence[int], dtype: torch.dtype, *_: Any
) -> torch.Tensor:
    return frame.new_empty(shape, dtype=dtype)


def head_of(frame: torch.Tensor) -> torch.Tensor:
    """The first bytes of a frame that fills its storage."""
    return frame[:_HEAD_BYTES].detach()


def whole_frame(head: torch.Tensor) -> torch.Tensor:
    size = head.untyped_storage().nbytes()
    if size <= _HEAD_BYTES:
        raise Error("a compressed weight was copied without its frame; call decompress_model first")
    return head.as_strided((size,), (1,))


def open_weight(
    head: torch.Tensor,
    shape: Sequence[int],
    dtype: torch.dtype,
    device: torch.device,
    codec: str | None,
) -> WeightFrame:
    if codec is not None and "/" in codec:  # see `gathered_codec`
        name, ranks = codec.split("/")
        return GatheredFrames(
            head,
            int(ranks),
            tuple(shape),
            dtype,
            lambda rows: describe(dtype, (rows, *shape[1:]), name),
        )
    frame = whole_frame(head)
    if frame.device != device:
        frame = fetch(frame, device)
    return WeightFrame(frame, describe(dtype, tuple(shape), codec), dtype)


def _weight(
    head: torch.Tensor,
    shape: Sequence[int],
    dtype: torch.dtype,
    device: torch.device,
    _use: int,
    codec: str | None = None,
) -> torch.Tensor:
    return open_weight(head, shape, dtype, device, codec).decode()


def _weight_shape(
    head: torch.Tensor, shape: Sequence[int], dtype: torch.dtype, device: torch.device, *_: Any
) -> torch.Tensor:
    return head.new_empty(shape, dtype=dtype, device=device)


def _linear(
    x: torch.Tensor, head: torch.Tensor, bias: torch.Tensor | None, shape: Sequence[int], codec: str
) -> torch.Tensor:
    return open_weight(head, shape, x.dtype, x.device, codec).linear(x, bias)


def _linear_shape(
    x: torch.Tensor,
    _head: torch.Tensor,
    _bias: torch.Tensor | None,
    shape: Sequence[int],
    _codec: str,
) -> torch.Tensor:
    return x.new_empty((*x.shape[:-1], shape[-2]))


def _linear_experts(
    x: torch.Tensor, head: torch.Tensor, experts: torch.Tensor, shape: Sequence[int], codec: str
) -> torch.Tensor:
    return open_weight(head, shape, x.dtype, x.device, codec).linear_experts(x, experts)


def _embedding(
    head: torch.Tensor, indices: torch.Tensor, shape: Sequence[int], dtype: torch.dtype, codec: str
) -> torch.Tensor:
    return open_weight(head, shape, dtype, indices.device, codec).gather(indices)


def _embedding_shape(
    _head: torch.Tensor,
    indices: torch.Tensor,
    shape: Sequence[int],
    dtype: torch.dtype,
    _codec: str,
) -> torch.Tensor:
    return indices.new_empty((*indices.shape, *shape[1:]), dtype=dtype)


for _name, _real, _fake in (
    ("compress", _compress, _compress_shape),
    ("decompress", _decompress, _decompress_shape),
    ("_weight", _weight, _weight_shape),
    ("_linear", _linear, _linear_shape),
    ("_linear_experts", _linear_experts, _linear_shape),
    ("_embedding", _embedding, _embedding_shape),
):
    _library.impl(_name, _real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"gapless::{_name}", _fake, lib=_library)

decode_weight = torch.ops.gapless._weight.default
fused_linear = torch.ops.gapless._linear.default
routed_linear = torch.ops.gapless._linear_experts.default
gather_rows = torch.ops.gapless._embedding.default
