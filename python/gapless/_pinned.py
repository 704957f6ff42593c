"""NumPy arrays in pinned memory."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gapless import _core
from gapless._dtypes import dtype_name, numpy_dtype
from gapless._places import stream_handle
from gapless._sizes import byte_count


class PinnedUsage(NamedTuple):
    budget: int
    pinned: int  # taken from the system
    in_use: int  # of that, in arrays
    pending: int  # of those, dropped and waiting for a stream


class PinnedPool:
    """Pins memory as needed, up to a budget such as "8GiB". Without a GPU it is ordinary memory.

    It unpins once it and all its arrays have gone, which waits for running kernels.
    """

    __module__ = "gapless"
    __slots__ = ("_pool",)

    def __init__(self, budget: int | str) -> None:
        self._pool = _core.PinnedPool(byte_count(budget, "budget"))

    def empty(
        self, shape: int | Sequence[int], dtype: DTypeLike = "uint8", *, stream: object = None
    ) -> NDArray[Any]:
        """An array whose memory goes back to the pool when it is dropped.

        gapless's own copies hold it for as long as they need. If another library's work may still
        be using it by then, name that work's `stream`, and reuse waits for it.

        Raises:
            Error: "over_budget" if the budget is spent, even after waiting for the arrays that were
                dropped on a stream.
        """
        kind = numpy_dtype(dtype) if isinstance(dtype, str) else np.dtype(dtype)
        desc = _core.Descriptor(dtype_name(kind), np.atleast_1d(shape).tolist())
        handle = None if stream is None else stream_handle(stream)
        block = _core.PinnedBlock(self._pool, desc.array_bytes, handle, stream)
        return np.asarray(block).view(kind).reshape(desc.shape)

    def reserve(self, size: int | str) -> None:
        """Pin until the pool holds so much, in pieces that serve arrays of up to 16 MiB.

        Raises:
            Error: "over_budget" if `size` is larger than the budget.
        """
        self._pool.reserve(byte_count(size, "size"))

    @property
    def usage(self) -> PinnedUsage:
        """A named tuple of byte counts: `budget`, `pinned`, `in_use` and `pending`.

        `pinned` was taken from the system, and `in_use` is the part of it that is in arrays.
        `pending` is the part of those that was dropped and is waiting for a stream.
        """
        return PinnedUsage(*self._pool.usage())
