"""A tensor that is held compressed, and decoded by each operator that reads it.

It works below autograd. A view or a cast is again such a tensor, and decodes nothing. So that is
what autograd saves, and no decoded weight lasts from the forward pass to the backward one.
"""

import copy
import math
import warnings
from contextlib import nullcontext
from functools import lru_cache
from typing import Any

import torch

from gapless._error import Error
from gapless._libraries.for_torch import NO_ADDRESS, UNMAPPED
from gapless.torch._coding import Coding, Method
from gapless.torch._dispatch import handler
from gapless.torch._layout import elements_spanned, slowest_first
from gapless.torch._storage import Storage, is_compiling

_DATA = torch._C.TensorBase.data
_placeholder = torch._C.TensorBase.untyped_storage

_NOW_PLAIN = "{}, so that weight is plain until compress_model is called again"


def _with_signs(view: Any, is_conj: bool, is_neg: bool) -> Any:
    """Marks a new view as lazily conjugated or negated."""
    if is_conj:
        torch._C._set_conj(view, True)
    if is_neg:
        torch._C._set_neg(view, True)
    return view


@lru_cache(maxsize=4096)
def _layout_of(shape: tuple[int, ...], transposed: bool) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shape and the strides of a contiguous array."""
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    if not transposed:
        return shape, strides
    return (*shape[:-2], *shape[:-3:-1]), (*strides[:-2], *strides[:-3:-1])


def _stand_in_address(storage: Storage) -> int:
    """Nothing is mapped there, and no other storage's values would reach it."""
    return UNMAPPED + (id(storage) << 12)


class CompressedTensor(torch.Tensor):
    """Its state hangs on the placeholder that PyTorch takes for its storage. So the state follows
    `swap_tensors` and `.data`, and a library that copies `__dict__` gets none of it."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, data: torch.Tensor, requires_grad: bool = True, **attributes: Any) -> Any:
        """Libraries rebuild a parameter by calling its type. Plain data gives a plain one."""
        made = torch.nn.Parameter(data, requires_grad)
        vars(made).update(attributes)
        return made

    @classmethod
    def laid_out(
        cls, storage: Storage, dtype: torch.dtype, shape: Any, strides: Any, offset: int
    ) -> "CompressedTensor":
        made = torch.Tensor._make_wrapper_subclass(
            cls, shape, strides, offset, dtype=dtype, device=storage.device
        )
        if not storage.is_traced:
            # PyTorch takes a null address to mean that there are no values, and copies none.
            unmapped = torch._C._construct_storage_from_data_pointer(
                _stand_in_address(storage), storage.device, storage.value_bytes
            )
            with torch._C._DisableTorchDispatch(), torch._C._AutoDispatchBelowADInplaceOrView():
                made.set_(unmapped, offset, shape, strides)
        placeholder = _placeholder(made)
        placeholder.values, placeholder.lease = storage, None

        # `other.data = weight.data` copies the placeholder, unseen. Using it is then an error.
        torch._C._set_storage_data_ptr_access_error_msg(placeholder._cdata, NO_ADDRESS)
        return made

    @classmethod
    def over(cls, storage: Storage, like: torch.Tensor) -> "CompressedTensor":
        """`like` gives the dtype and the layout."""
        made = cls.laid_out(storage, like.dtype, like.shape, like.stride(), like.storage_offset())
        return _with_signs(made, like.is_conj(), like.is_neg())

    @classmethod
    def of(cls, values: torch.Tensor, device: torch.device, method: Method) -> "CompressedTensor":
        """`values` are dense, and keep their strides. Waits."""
        storage = Storage.of_values(values.detach().permute(slowest_first(values)), device, method)
        return cls.laid_out(storage, values.dtype, values.shape, values.stride(), 0)

    @property
    def _storage(self) -> Storage:
        return _placeholder(self).values

    @property
    def lease(self) -> list[torch.UntypedStorage] | None:
        """Where it and its views keep the storage's memory, once they have given out an address.

        An entry of a state dict starts with an empty one, so that its `data_ptr` is real.
        """
        return _placeholder(self).lease

    @lease.setter
    def lease(self, holder: list[torch.UntypedStorage] | None) -> None:
        _placeholder(self).lease = holder

    @property
    def frame(self) -> torch.Tensor:
        return self._storage.frame

    @property
    def head(self) -> torch.Tensor:
        return self._storage.data

    def laid_over(self, values: torch.Tensor, skipped: int = 0) -> torch.Tensor:
        """This view of the storage's values, of which the first `skipped` are not given."""
        if values.dtype != self.dtype:
            values = values.view(-1).view(self.dtype)
        offset = values.storage_offset() + self.storage_offset() - skipped
        view = values.as_strided(self.shape, self.stride(), offset)
        return _with_signs(view, self.is_conj(), self.is_neg())

    def view_like(self, outline: torch.Tensor) -> "CompressedTensor":
        """Another view of its storage, which is an inference tensor only if this is."""
        is_other_kind = torch.is_inference_mode_enabled() != self.is_inference()
        with torch.inference_mode(self.is_inference()) if is_other_kind else nullcontext():
            view = CompressedTensor.over(self._storage, outline)
        if self.lease is not None:
            view.lease = self.lease
        return view

    def whole_array(self, *, transposed: bool = False) -> Coding | None:
        """The coding, if this view is a frame's whole array, or if asked, that array's `mT`."""
        coding = self._storage.coding_in_use()
        if coding is None or self.is_neg() or self.is_conj() or self.dtype is not coding.dtype:
            return None
        is_whole = (self.shape, self.stride()) == _layout_of(coding.shape, transposed)
        return coding if is_whole and self.storage_offset() == 0 else None

    def whole_matrix(self, *, transposed: bool = False) -> Coding | None:
        return self.whole_array(transposed=transposed) if self.ndim == 2 else None

    def decoded(self) -> torch.Tensor:
        return self.laid_over(self._storage.read())

    def _over_memory(self, memory: torch.UntypedStorage) -> torch.Tensor:
        empty = torch.empty(0, dtype=self.dtype, device=self.device)
        view = empty.set_(memory, self.storage_offset(), self.shape, self.stride())
        return _with_signs(view, self.is_conj(), self.is_neg())

    def borrowed(self) -> torch.Tensor:
        """A plain tensor that shares its values, for as long as that lives."""
        return self._over_memory(self._storage.lease())

    def attributes(self) -> dict[str, Any]:
        """What others have set on it, such as a quantiser's scale."""
        return {name: value for name, value in vars(self).items() if name != "_is_param"}

    @classmethod
    @torch._disable_dynamo  # type: ignore[untyped-decorator]
    def __torch_dispatch__(
        cls, func: Any, _types: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None
    ) -> Any:
        return handler(func)(cls, func, args, kwargs or {})

    # torch.compile sees the frame's head, and the operators that decode it.

    def __tensor_flatten__(self) -> tuple[list[str], tuple[Any, ...]]:
        storage = self._storage
        layout = self.dtype, self.storage_offset(), self.is_conj(), self.is_neg()
        return ["head"], (storage.coding, storage.device, *layout)

    @staticmethod
    def __tensor_unflatten__(
        inner: dict[str, torch.Tensor], facts: tuple[Any, ...], shape: Any, strides: Any
    ) -> "CompressedTensor":
        coding, device, dtype, offset, *signs = facts
        storage = Storage(inner["head"], coding, device)
        return _with_signs(
            CompressedTensor.laid_out(storage, dtype, shape, strides, offset), *signs
        )

    def _stable_hash_for_caching(self) -> str:
        layout = self.shape, self.stride(), self.requires_grad, self.is_inference()
        return repr((self.__tensor_flatten__(), layout, self.head.device, self.head.shape))

    # What bypasses the dispatcher.

    @property
    def data(self) -> torch.Tensor:
        return _DATA.__get__(self)

    @data.setter
    def data(self, values: torch.Tensor) -> None:
        if isinstance(values, CompressedTensor):
            values._storage.is_weight |= self._storage.is_weight and values.lease is None
            _DATA.__set__(self, CompressedTensor.over(values._storage, values))
            return
        is_plain = type(values) in (torch.Tensor, torch.nn.Parameter)
        if not (is_plain and values.layout is torch.strided and (values.is_cpu or values.is_cuda)):
            raise Error(
                "a compressed weight's data must be a plain, strided tensor on the CPU or on CUDA; "
                "call decompress_model first"
            )
        storage = self._storage.successor(values, elements_spanned(values))
        made = CompressedTensor.laid_out(storage, values.dtype, values.shape, values.stride(), 0)
        _DATA.__set__(self, _with_signs(made, values.is_conj(), values.is_neg()))

    def untyped_storage(self) -> torch.UntypedStorage:
        """Real memory, which stays valid for as long as this tensor lives."""
        storage = self._storage
        if storage.is_traced or is_compiling():
            return _placeholder(self)
        if self.lease is None:
            if storage.is_weight and isinstance(self, torch.nn.Parameter):
                warnings.warn(_NOW_PLAIN.format("a parameter's storage was taken"), stacklevel=2)
            self.lease = []
        self.lease[:] = [leased := storage.lease()]
        return leased

    def data_ptr(self) -> int:
        """Libraries compare these over a whole model to find ties, which must decode nothing."""
        storage = self._storage
        if (self.lease is None and storage.is_weight) or storage.is_traced or is_compiling():
            start = _stand_in_address(storage)
        else:
            start = self.untyped_storage().data_ptr()
        return start + self.storage_offset() * self.itemsize

    const_data_ptr = data_ptr

    def is_shared(self) -> bool:
        return self.is_cuda or (self._storage.coding is None and self.head.is_shared())

    def share_memory_(self) -> "CompressedTensor":
        if not self.is_shared():
            if self._storage.is_weight:
                warnings.warn(
                    _NOW_PLAIN.format("other processes can write to shared memory"), stacklevel=2
                )
            if self.lease:
                self.lease.clear()  # as with any tensor, its former address is no longer valid
            self._storage.share()
        return self

    def numpy(self, **options: Any) -> Any:
        values = self.borrowed().requires_grad_(self.requires_grad).numpy(**options)
        values.flags.writeable = False
        return values

    def tolist(self) -> Any:
        return self.decoded().tolist()

    def __dlpack__(self, *args: Any, **options: Any) -> Any:
        return self.borrowed().requires_grad_(self.requires_grad).__dlpack__(*args, **options)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.is_cuda and not self.requires_grad:
            self.untyped_storage()  # the consumer keeps this tensor, and so the memory
        return super().__cuda_array_interface__

    def __reduce_ex__(self, protocol: Any) -> Any:
        """It pickles as plain values, which open without gapless."""
        plain = self._over_memory(self._storage.snapshot()).requires_grad_(self.requires_grad)
        if isinstance(self, torch.nn.Parameter):
            plain = torch.nn.Parameter(plain, self.requires_grad)
        vars(plain).update(self.attributes())
        return plain.__reduce_ex__(protocol)

    def __copy__(self) -> torch.Tensor:
        made = self.detach().requires_grad_(self.requires_grad)
        vars(made).update(vars(self))
        return made

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        """Views of one storage are again views of one."""
        made: Any = CompressedTensor.over(copy.deepcopy(self._storage, memo), self)
        vars(made).update(copy.deepcopy(vars(self), memo))
        if self.lease is not None and not isinstance(self, torch.nn.Parameter):
            made.lease = []
        return made.requires_grad_(self.requires_grad)

    def __repr__(self, **_: Any) -> str:
        return f"<compressed {self.dtype} {tuple(self.shape)} on {self.device}>"
