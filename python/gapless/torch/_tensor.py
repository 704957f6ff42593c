"""A tensor that is held compressed, and decoded by each operator that reads it.

It works below autograd. A view or a cast is again such a tensor, and decodes nothing. So that is
what autograd saves, and no decoded weight lasts from the forward pass to the backward one.
"""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from gapless._error import Error
from gapless._libraries.for_torch import NO_ADDRESS, UNMAPPED
from gapless.torch._storage import Storage

aten = torch.ops.aten

_DATA = torch._C.TensorBase.data
_OWN_ATTRIBUTES = ("_storage", "loan", "_is_param")


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether it has no gaps or overlaps, whatever the order of its axes."""
    expected = 1
    for stride, extent in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if extent != 1 and stride != expected:
            return False
        expected *= extent
    return True


def slowest_first(tensor: torch.Tensor) -> list[int]:
    """Its axes, in their order in memory."""
    return sorted(range(tensor.ndim), key=lambda axis: -tensor.stride(axis))


class CompressedTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    _storage: Storage

    # An entry of a state dict keeps plain values here, for a caller that needs their address.
    loan: list[torch.UntypedStorage] | None = None

    def __new__(cls, storage: Storage, like: torch.Tensor) -> "CompressedTensor":
        """`like` gives the dtype and the layout."""
        return cls.laid_out(storage, like.dtype, like.shape, like.stride(), like.storage_offset())

    @classmethod
    def laid_out(
        cls, storage: Storage, dtype: torch.dtype, shape: Any, strides: Any, offset: int
    ) -> "CompressedTensor":
        made = torch.Tensor._make_wrapper_subclass(
            cls, shape, strides, offset, dtype=dtype, device=storage.device
        )
        made._storage = storage

        # `other.data = weight.data` copies a null address, unseen. Using it is then an error.
        torch._C._set_storage_data_ptr_access_error_msg(made.untyped_storage()._cdata, NO_ADDRESS)
        return made

    @classmethod
    def of(cls, values: torch.Tensor, device: torch.device) -> "CompressedTensor":
        """`values` are dense, and keep their strides. Waits."""
        storage = Storage.of_values(values.detach().permute(slowest_first(values)), device)
        return cls.laid_out(storage, values.dtype, values.shape, values.stride(), 0)

    @property
    def frame(self) -> torch.Tensor:
        return self._storage.frame

    @property
    def head(self) -> torch.Tensor:
        return self._storage.data

    def laid_over(self, values: torch.Tensor) -> torch.Tensor:
        """This view of the storage's values."""
        if values.dtype != self.dtype:
            values = values.view(-1).view(self.dtype)
        return values.as_strided(self.shape, self.stride(), self.storage_offset())

    def decoded(self) -> torch.Tensor:
        return self.laid_over(self._storage.read())

    def attributes(self) -> dict[str, Any]:
        """What others have set on it, such as a quantiser's scale."""
        return {name: value for name, value in vars(self).items() if name not in _OWN_ATTRIBUTES}

    @classmethod
    def __torch_dispatch__(
        cls, func: Any, _types: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None
    ) -> Any:
        return _handler(func)(func, args, kwargs or {})

    # torch.compile sees the frame's head, and the operators that decode it.

    def __tensor_flatten__(self) -> tuple[list[str], tuple[Any, ...]]:
        storage = self._storage
        return ["head"], (storage.coding, storage.device, self.dtype, self.storage_offset())

    @staticmethod
    def __tensor_unflatten__(
        inner: dict[str, torch.Tensor], facts: tuple[Any, ...], shape: Any, strides: Any
    ) -> "CompressedTensor":
        coding, device, dtype, offset = facts
        storage = Storage(inner["head"], coding, device)
        return CompressedTensor.laid_out(storage, dtype, shape, strides, offset)

    def _stable_hash_for_caching(self) -> str:
        layout = self.shape, self.stride(), self.requires_grad, self.is_inference()
        return repr((self.__tensor_flatten__(), layout, self.head.device, self.head.shape))

    # What bypasses the dispatcher.

    @property
    def data(self) -> torch.Tensor:
        return _DATA.__get__(self)

    @data.setter
    def data(self, values: torch.Tensor) -> None:
        if not isinstance(values, CompressedTensor):
            dense = values if is_dense(values) else values.contiguous()
            values = CompressedTensor.of(dense, values.device)
            values._storage.follow(self._storage)
        _DATA.__set__(self, values)
        self._storage = values._storage

    def _plain(self) -> torch.Tensor:
        """The values, in memory that its ties share while it lasts."""
        lent = self._storage.lend()
        empty = torch.empty(0, dtype=self.dtype, device=self.device)
        return empty.set_(lent, self.storage_offset(), self.shape, self.stride())

    def untyped_storage(self) -> torch.UntypedStorage:
        if self.loan is None:
            return super().untyped_storage()
        self.loan[:] = [self._storage.lend()]
        return self.loan[0]

    def data_ptr(self) -> int:
        """Libraries compare these to find ties, so a weight has one, at which nothing is mapped."""
        if self.loan is None:
            start = UNMAPPED + (id(self._storage) << 12)
        else:
            start = self.untyped_storage().data_ptr()
        return start + self.storage_offset() * self.itemsize

    def numpy(self, **options: Any) -> Any:
        values = self.decoded().numpy(**options)
        values.flags.writeable = False  # a write would be lost
        return values

    def tolist(self) -> Any:
        return self.decoded().tolist()

    def __dlpack__(self, *args: Any, **options: Any) -> Any:
        return self.decoded().__dlpack__(*args, **options)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """It pickles as plain values, which open without gapless."""
        plain = self._plain()
        if isinstance(self, torch.nn.Parameter):
            plain = torch.nn.Parameter(plain, self.requires_grad)
        vars(plain).update(self.attributes())
        return plain.__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        made: torch.Tensor = CompressedTensor(
            self._storage.copy(self.device, self._storage.dtype), self
        )
        vars(made).update(copy.deepcopy(self.attributes(), memo))
        if isinstance(self, torch.nn.Parameter):
            made._is_param = True
        return made.requires_grad_(self.requires_grad)

    def __repr__(self, **_: Any) -> str:
        return f"<compressed {self.dtype} {tuple(self.shape)} on {self.device}>"


def _replaced(value: Any, plain: Callable[[CompressedTensor], torch.Tensor]) -> Any:
    if isinstance(value, CompressedTensor):
        return plain(value)
    if isinstance(value, list | tuple):
        return [_replaced(item, plain) for item in value]
    return value


def _read(
    func: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    plain: Callable[[CompressedTensor], torch.Tensor] = CompressedTensor.decoded,
) -> Any:
    named = {name: _replaced(value, plain) for name, value in kwargs.items()}
    return func(*_replaced(args, plain), **named)


def _write(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    given = (
        dict(zip((formal.name for formal in func._schema.arguments), args, strict=False)) | kwargs
    )
    written = [
        given.get(formal.name)
        for formal in func._schema.arguments
        if formal.alias_info is not None and formal.alias_info.is_write
    ]
    storages = {t._storage for t in tree_leaves(written) if isinstance(t, CompressedTensor)}
    opened = {storage: storage.read() for storage in storages}
    stand_ins: list[tuple[torch.Tensor, CompressedTensor]] = []

    def plain(tensor: CompressedTensor) -> torch.Tensor:
        values = opened.get(tensor._storage)
        stand_ins.append((tensor.decoded() if values is None else tensor.laid_over(values), tensor))
        return stand_ins[-1][0]

    def original(result: Any) -> Any:
        return next((tensor for stand_in, tensor in stand_ins if stand_in is result), result)

    results = _read(func, args, kwargs, plain)
    if any(stand_in.shape != tensor.shape for stand_in, tensor in stand_ins):
        _refuse(func, args, kwargs)
    for storage, values in opened.items():
        storage.write(values)
    return tuple(map(original, results)) if isinstance(results, tuple) else original(results)


def _refuse(func: Any, _args: tuple[Any, ...], _kwargs: dict[str, Any]) -> Any:
    raise Error(f"{func} would lay a compressed weight out anew; call decompress_model first")


def _view(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    source, *rest = args
    if not isinstance(source, CompressedTensor):
        return _read(func, args, kwargs)
    outline = torch.empty(
        source._storage.value_bytes // source.itemsize, dtype=source.dtype, device="meta"
    )
    result = func(source.laid_over(outline), *rest, **kwargs)
    is_one = isinstance(result, torch.Tensor)
    outlines = [result] if is_one else result

    # A view is an inference tensor only if its base is.
    is_other_kind = torch.is_inference_mode_enabled() != source.is_inference()
    with torch.inference_mode(source.is_inference()) if is_other_kind else nullcontext():
        views = [CompressedTensor(source._storage, one) for one in outlines]
    if source.loan is not None:
        for view in views:
            view.loan = source.loan
    return views[0] if is_one else views


def _convert(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A cast or a move of the whole of a storage is put off until each decode."""
    (source,) = args
    storage = source._storage
    dtype = kwargs.get("dtype") or source.dtype
    device = torch.empty(0, device=kwargs.get("device") or source.device).device
    can_wait = (
        storage.coding is not None
        and source.loan is None
        and source.dtype == storage.dtype
        and source.nbytes == storage.value_bytes
        and device.type in ("cpu", "cuda")
        and kwargs.get("memory_format") in (None, torch.preserve_format)
        and kwargs.get("layout") in (None, torch.strided)
        and not kwargs.get("pin_memory")
        and (dtype, device) != (source.dtype, source.device)
        and is_dense(source)
    )
    if not can_wait:
        return _read(func, args, kwargs)
    converted = storage.copy(device, dtype)
    return CompressedTensor.laid_out(converted, dtype, source.shape, source.stride(), 0)


def _decompose(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return func.decompose(*args, **kwargs)


@cache
def _handler(func: Any) -> Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]:
    if func is aten._to_copy.default:
        return _convert
    if torch.Tag.inplace_view in func.tags:
        return _refuse
    if func._schema.is_mutable:
        return _write
    if not func.is_view:
        return _read

    # In inference mode `to`, `reshape` and their like arrive whole, and may or may not be views.
    return _decompose if func.has_kernel_for_dispatch_key("CompositeImplicitAutograd") else _view
