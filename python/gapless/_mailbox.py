"""A small buffer that the host and running kernels share."""

from typing import Any

from gapless import _core
from gapless._error import Error
from gapless._places import device_number
from gapless._sizes import byte_count


class Mailbox:
    """Zeroed bytes that kernels reach at `address`, and the host with no CUDA call.

    A flag is 4 or 8 aligned bytes: writing one is an atomic release and reading one an atomic
    acquire. So write a message and then its flag. Keep the mailbox for as long as a kernel uses it.

    Raises:
        Error: "invalid_argument" unless `size` is from 1 byte to 16 MiB. `write` and `read` raise
            it for bytes that lie outside the mailbox.
    """

    __module__ = "gapless"
    __slots__ = ("_box",)

    def __init__(self, size: int | str, device: object = "cuda") -> None:
        self._box = _core.Mailbox(byte_count(size, "size"), device_number(device))

    @property
    def address(self) -> int:
        """The address to pass to a kernel."""
        return self._box.address

    @property
    def nbytes(self) -> int:
        """The size in bytes."""
        return self._box.size

    @property
    def route(self) -> str:
        """Either "mapped", for pinned host memory that the GPU reaches, or "host" on the CPU."""
        return self._box.route

    def write(self, data: Any, offset: int = 0) -> None:
        """Write any bytes-like object, such as a NumPy scalar or array."""
        try:
            raw = memoryview(data).tobytes()
        except (TypeError, ValueError):
            raise Error(
                f"a {type(data).__name__} is not bytes; try numpy.uint32(1) or struct.pack"
            ) from None
        self._box.write(byte_count(offset, "offset"), raw)

    def read(self, size: int, offset: int = 0) -> bytes:
        """Return `size` bytes from `offset` on."""
        return self._box.read(byte_count(offset, "offset"), byte_count(size, "size"))

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.route == "host":
            raise AttributeError("a mailbox on the CPU has no __cuda_array_interface__")
        return {
            "version": 3,
            "shape": (self.nbytes,),
            "typestr": "|u1",
            "data": (self.address, False),
        }

    def __repr__(self) -> str:
        return f"<gapless.Mailbox of {self.nbytes:,} bytes, {self.route}>"
