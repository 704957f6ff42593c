"""Running one of PyTorch's operators on compressed tensors.

Each handler takes the class of those tensors, the operator, and its arguments.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
from torch.utils._pytree import tree_leaves

from gapless._error import Error
from gapless.torch import _experts, _schemas
from gapless.torch._callers import called_from
from gapless.torch._layout import elements_spanned, is_dense
from gapless.torch._operators import fused_linear, gather_rows

if TYPE_CHECKING:
    from gapless.torch._tensor import CompressedTensor

aten = torch.ops.aten

Kind: TypeAlias = "type[CompressedTensor]"
Args: TypeAlias = tuple[Any, ...]
Named: TypeAlias = dict[str, Any]
Change: TypeAlias = Callable[[Any], torch.Tensor]

_INDEX_DTYPES = torch.int32, torch.int64

# cuBLAS chooses its kernel, and so the order of its sums, by an operand's alignment up to this.
_KERNEL_ALIGNMENT = 256

# This function moves a parameter, and then asks for the result's address to find ties.
_MOVES_PARAMETERS = "accelerate.utils.modeling.set_module_tensor_to_device"

# PyTorch turns these off on the way to a subclass, yet its kernels make such tensors and need them.
_LAZY_VALUES = (
    torch.DispatchKeySet(torch.DispatchKey.Conjugate)
    .add(torch.DispatchKey.Negative)
    .add(torch.DispatchKey.ZeroTensor)
)


def _replaced(value: Any, kind: type, change: Change) -> Any:
    if isinstance(value, kind):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)([_replaced(item, kind, change) for item in value])
    return value


def _call(kind: Kind, func: Any, args: Args, kwargs: Named, plain: Change) -> Any:
    named = {name: _replaced(value, kind, plain) for name, value in kwargs.items()}
    args = _replaced(args, kind, plain)
    included = torch._C._dispatch_tls_local_include_set()
    excluded = torch._C._dispatch_tls_local_exclude_set() - _LAZY_VALUES
    with torch._C._ForceDispatchKeyGuard(included, excluded):
        return func(*args, **named)


def _given(kind: Kind, func: Any, args: Args, kwargs: Named, names: list[str]) -> list[Any]:
    """The compressed tensors among the arguments of these names."""
    formals = (formal.name for formal in func._schema.arguments)
    given = dict(zip(formals, args, strict=False)) | kwargs
    return [leaf for leaf in tree_leaves([given.get(n) for n in names]) if isinstance(leaf, kind)]


class _StandIns:
    """The plain tensors that an operator is given in place of compressed ones."""

    def __init__(self, make: Change) -> None:
        self._make = make
        self.pairs: list[tuple[torch.Tensor, CompressedTensor]] = []

    def __call__(self, tensor: "CompressedTensor") -> torch.Tensor:
        """The same one each time, since some operators compare their arguments' identities."""
        plain = next((plain for plain, other in self.pairs if other is tensor), None)
        if plain is None:
            self.pairs.append((plain := self._make(tensor), tensor))
        return plain

    def original(self, result: torch.Tensor) -> torch.Tensor:
        return next((tensor for plain, tensor in self.pairs if plain is result), result)

    def original_or_view(self, result: torch.Tensor) -> torch.Tensor:
        """A result in a stand-in's memory becomes a view of the compressed tensor."""
        for plain, tensor in self.pairs:
            if plain is result:
                return tensor
            if tensor._storage.coding is not None and torch._C._is_alias_of(plain, result):
                return tensor.view_like(result)
        return result


def _decoded(tensor: "CompressedTensor") -> torch.Tensor:
    """Some kernels look at `requires_grad` to learn whether to prepare for a backward pass."""
    values = tensor.decoded()
    if tensor.requires_grad and not tensor._storage.is_traced:
        values.requires_grad_()
    return values


def _read(kind: Kind, func: Any, args: Args, kwargs: Named) -> Any:
    return _call(kind, func, args, kwargs, _decoded)


def _read_or_view(kind: Kind, func: Any, args: Args, kwargs: Named) -> Any:
    stand_ins = _StandIns(kind.decoded)
    results = _call(kind, func, args, kwargs, stand_ins)
    return _replaced(results, torch.Tensor, stand_ins.original_or_view)


def _layout(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg()


def _write(kind: Kind, func: Any, args: Args, kwargs: Named) -> Any:
    written = _given(kind, func, args, kwargs, _schemas.declared_writes(func))
    opened = {storage: storage.read() for storage in {tensor._storage for tensor in written}}

    def plain(tensor: "CompressedTensor") -> torch.Tensor:
        values = opened.get(tensor._storage)
        return tensor.decoded() if values is None else tensor.laid_over(values)

    stand_ins = _StandIns(plain)
    results = _call(kind, func, args, kwargs, stand_ins)
    if any(_layout(plain) != _layout(tensor) for plain, tensor in stand_ins.pairs):
        _refuse(kind, func, args, kwargs)
    for storage, values in opened.items():
        storage.write(values)
    return _replaced(results, torch.Tensor, stand_ins.original)


def _lease(kind: Kind, func: Any, args: Args, kwargs: Named) -> Any:
    """The operator gets the storage's own memory, for as long as it or its work holds on to it."""
    written = _given(kind, func, args, kwargs, _schemas.untracked_writes(func))
    if any(tensor._storage.is_traced for tensor in written):
        return _write(kind, func, args, kwargs)
    leased = {tensor._storage: tensor._storage.lease() for tensor in written}
    stand_ins = _StandIns(
        lambda argument: argument.borrowed() if argument._storage in leased else argument.decoded()
    )
    return _replaced(_call(kind, func, args, kwargs, stand_ins), torch.Tensor, stand_ins.original)


def _refuse(_kind: Kind, func: Any, _args: Args, _kwargs: Named) -> Any:
    raise Error(f"{func} would lay a compressed weight out anew; call decompress_model first")


def _outline(tensor: "CompressedTensor") -> torch.Tensor:
    """The same view, of a storage on the meta device."""
    count = tensor._storage.value_bytes // tensor.itemsize
    return tensor.laid_over(torch.empty(count, dtype=tensor.dtype, device="meta"))


def _view(kind: Kind, func: Any, args: Args, kwargs: Named) -> Any:
    source, *rest = args
    if not isinstance(source, kind):
        return _read(kind, func, args, kwargs)
    return _replaced(func(_outline(source), *rest, **kwargs), torch.Tensor, source.view_like)


def _detach(_kind: Kind, _func: Any, args: Args, _kwargs: Named) -> Any:
    """Every `.data` is one, so it does without the outline that other views need."""
    (source,) = args
    return source.view_like(source)


def _fills_frame(tensor: "CompressedTensor") -> bool:
    """Whether a copy of its frame can stand for a copy of it."""
    storage = tensor._storage
    return (
        storage.coding is not None
        and tensor.lease is None
        and tensor.dtype == storage.dtype
        and tensor.nbytes == storage.value_bytes
        and not (tensor.is_conj() or tensor.is_neg())
        and (tensor.is_contiguous() or is_dense(tensor))
    )


def _convert(kind: Kind, func: Any, args: Args, kwargs: Named) -> Any:
    """A move of the whole of a storage moves its frame, and a cast is put off until each decode."""
    (source,) = args
    dtype, device = kwargs.get("dtype") or source.dtype, kwargs.get("device") or source.device
    if device.type == "meta":
        return _call(kind, func, args, kwargs, _outline)
    keeps_frame = (
        device.type in ("cpu", "cuda")
        and (dtype, device) != (source.dtype, source.device)
        and kwargs.get("memory_format") in (None, torch.preserve_format)
        and kwargs.get("layout") in (None, torch.strided)
        and not kwargs.get("pin_memory")
        and _fills_frame(source)
    )
    if not keeps_frame:
        return _read(kind, func, args, kwargs)
    if device.type == "cpu" or device.index is None:
        device = torch.empty(0, device=device).device  # as a tensor there would give it
    storage = source._storage.converted(device, dtype, kwargs.get("non_blocking", False))
    if dtype == source.dtype and isinstance(source, torch.nn.Parameter):
        storage.is_weight = called_from(_MOVES_PARAMETERS)
    return kind.laid_out(storage, dtype, source.shape, source.stride(), 0)


def _pin(kind: Kind, func: Any, args: Args, kwargs: Named) -> Any:
    source = args[0]
    if source._storage.is_traced or not (source.is_cpu and _fills_frame(source)):
        return _read(kind, func, args, kwargs)
    return kind.over(source._storage.pinned(), source)


def _is_pinned(kind: Kind, func: Any, args: Args, kwargs: Named) -> Any:
    storage = args[0]._storage
    return _read(kind, func, args, kwargs) if storage.coding is None else storage.is_pinned


def _is_like(operand: torch.Tensor, weight: "CompressedTensor") -> bool:
    is_plain = not isinstance(operand, type(weight)) and operand.layout is torch.strided
    return is_plain and (operand.dtype, operand.device) == (weight.dtype, weight.device)


def _decoded_part(tensor: "CompressedTensor") -> torch.Tensor:
    """Decodes only as much of a frame's first axis as this view reaches, such as one expert."""
    storage = tensor._storage
    coding = None if storage.is_traced else storage.coding_in_use()
    frame = None if coding is None else storage.frame_at_hand(coding)
    if coding is None or frame is None or tensor.dtype != coding.dtype or not tensor.numel():
        return _decoded(tensor)
    each, offset = math.prod(coding.shape[1:]), tensor.storage_offset()
    first, stop = offset // each, -(-(offset + elements_spanned(tensor)) // each)
    is_aligned = first * each * tensor.itemsize % _KERNEL_ALIGNMENT == 0
    if (stop - first) * each == math.prod(coding.shape) or not is_aligned:
        return _decoded(tensor)
    return tensor.laid_over(frame.decode_part(first, stop), first * each)


def _multiply(kind: Kind, func: Any, args: Args, kwargs: Named) -> Any:
    """`mm`, `addmm` or `bmm`, into which PyTorch has turned a linear layer."""
    *biases, x, weight = args
    if not isinstance(weight, kind) or not weight._storage.method.is_fused:
        return _call(kind, func, args, kwargs, _decoded_part)
    is_repeated = func is aten.bmm.default and weight.stride()[:-2] == (0,) and len(weight)
    matrix = _view(kind, aten.select.int, (weight, 0, 0), {}) if is_repeated else weight
    coding = matrix.whole_matrix(transposed=True)
    if (
        coding is None
        or not coding.method.is_fused
        or kwargs
        or (x.dim(), x.shape[:-2]) != (3 if func is aten.bmm.default else 2, weight.shape[:-2])
        or x.shape[-1] != coding.shape[1]
        or not all(_is_like(operand, weight) for operand in (x, *biases))
        or any(bias.shape != coding.shape[:1] for bias in biases)
    ):
        return _call(kind, func, args, kwargs, _decoded_part)
    return fused_linear(x, weight.head, next(iter(biases), None), coding.shape, coding.method.codec)


def _linear(kind: Kind, func: Any, args: Args, kwargs: Named) -> Any:
    """PyTorch decomposes this operator before dispatch, except in inference mode."""
    is_fused = any(isinstance(given, kind) and given._storage.method.is_fused for given in args)
    if is_fused:
        return _decompose(kind, func, args, kwargs)
    return _call(kind, func, args, kwargs, _decoded_part)


def _grouped_mm(kind: Kind, func: Any, args: Args, kwargs: Named) -> Any:
    x, stack, ends, *others = *args, None
    result = None
    if (
        isinstance(stack, kind)
        and _is_like(x, stack)
        and ends is not None
        and all(other is None for other in (*others, *kwargs.values()))
        and (x.ndim, stack.ndim) == (2, 3)
        and (x.shape[1], ends.shape, ends.dtype) == (stack.shape[1], stack.shape[:1], torch.int32)
    ):
        result = _experts.grouped_product(x, stack, ends)
    return _read(kind, func, args, kwargs) if result is None else result


def _picks_from(indices: Any, table: "CompressedTensor") -> bool:
    is_plain = isinstance(indices, torch.Tensor) and not isinstance(indices, type(table))
    return is_plain and indices.device == table.device and indices.dtype in _INDEX_DTYPES


def _index(kind: Kind, func: Any, args: Args, kwargs: Named) -> Any:
    """`table[indices]`. PyTorch's result takes its layout from the indices."""
    table, (indices, *others) = args
    fits = isinstance(table, kind) and not others and _picks_from(indices, table)
    is_simple = fits and table.ndim in (2, 3) and indices.ndim <= 2 and indices.is_contiguous()
    coding = table.whole_array() if is_simple and table.numel() else None
    if coding is None or (indices.numel() > len(table) and not coding.method.is_fused):
        return _read(kind, func, args, kwargs)
    return _experts.picked(table, coding, indices)


def _embed(kind: Kind, func: Any, args: Args, kwargs: Named) -> Any:
    """The other arguments concern only the gradient."""
    table, indices, *_ = args
    coding = table.whole_matrix() if isinstance(table, kind) else None
    if coding is None or not _picks_from(indices, table):
        return _read(kind, func, args, kwargs)
    return gather_rows(table.head, indices, coding.shape, coding.dtype, coding.method.codec)


def _decompose(_kind: Kind, func: Any, args: Args, kwargs: Named) -> Any:
    return func.decompose(*args, **kwargs)


def _is_set_to(kind: Kind, _func: Any, args: Args, _kwargs: Named) -> bool:
    a, b = (
        (
            tensor._storage if isinstance(tensor, kind) else None,
            tensor.storage_offset(),
            tensor.shape,
            tensor.stride(),
        )
        for tensor in args
    )
    return a == b


def _takes_data(kind: Kind, func: Any, args: Args, kwargs: Named) -> Any:
    """The check before `a.data = b`, which inference mode leaves whole. It reads no values."""
    return _call(kind, func, args, kwargs, lambda tensor: torch.empty(0, device=tensor.device))


def _record_stream(_kind: Kind, func: Any, args: Args, _kwargs: Named) -> None:
    """Its schema says that it writes, but it concerns only the memory that the stream will read."""
    tensor, stream = args
    if tensor.head.is_cuda:
        func(tensor.head, stream)


_SPECIAL = {
    aten._grouped_mm.default: _grouped_mm,
    aten._has_compatible_shallow_copy_type.default: _takes_data,
    aten._pin_memory.default: _pin,
    aten._to_copy.default: _convert,
    aten.addmm.default: _multiply,
    aten.bmm.default: _multiply,
    aten.detach.default: _detach,
    aten.embedding.default: _embed,
    aten.index.Tensor: _index,
    aten.linear.default: _linear,
    aten.mm.default: _multiply,
    aten.is_pinned.default: _is_pinned,
    aten.is_set_to.default: _is_set_to,
    aten.record_stream.default: _record_stream,
}


@cache
def handler(func: Any) -> Callable[[Kind, Any, Args, Named], Any]:
    if func in _SPECIAL:
        return _SPECIAL[func]
    if torch.Tag.inplace_view in func.tags:
        return _refuse
    if _schemas.untracked_writes(func):
        return _lease
    if func._schema.is_mutable:
        return _write
    if not func.is_view:
        return _read_or_view if _schemas.may_return_views(func) else _read

    # `to`, `reshape` and their like may or may not be views.
    return _decompose if _schemas.is_composite(func) else _view
