"""Finding the adapter for an array. A library is imported only once one of its arrays is seen."""

import sys
from importlib import import_module

from gapless._error import Error
from gapless._libraries.base import Library
from gapless._places import CPU

_NAMES = ("numpy", "torch", "cupy", "jax", "gapless")
_GPU_DEVICE_TYPES = (2, 13)  # DLPack's CUDA and CUDA-managed

_by_name: dict[str, Library] = {}
_by_type: dict[type, Library] = {}


def named(name: str) -> Library:
    if name not in _by_name:
        if name not in _NAMES:
            raise Error(f"there is no library {name!r}; the libraries are: {', '.join(_NAMES)}")
        try:
            _by_name[name] = import_module(f"{__name__}.for_{name}").LIBRARY
        except ImportError as problem:
            raise Error(f"cannot import {name}: {problem}") from problem
    return _by_name[name]


def on_device(name: str, device: int) -> Library:
    """The named library, or its stand-in on a device where it has no arrays."""
    if device == CPU and name in ("cupy", "gapless"):
        return named("numpy")
    return named("gapless" if device != CPU and name == "numpy" else name)


def of(array: object) -> Library:
    library = _by_type.get(type(array))
    if library is not None:
        return library
    for ancestor in reversed(type(array).__mro__):
        package = ancestor.__module__.partition(".")[0].replace("jaxlib", "jax")
        if package in _NAMES and hasattr(array, "dtype"):
            library = _by_type[type(array)] = named(package)
            return library
    if hasattr(array, "__dlpack_device__"):
        on_gpu = array.__dlpack_device__()[0] in _GPU_DEVICE_TYPES
    else:
        on_gpu = hasattr(array, "__cuda_array_interface__")
    return named("gapless" if on_gpu else "numpy")


def empty_caches(device: int) -> None:
    """The core calls this when a GPU has no room. gapless need not have seen a library's arrays."""
    for name in ("torch", "cupy"):
        if name in sys.modules:
            named(name).empty_cache(device)


def in_use() -> list[Library]:
    return list(_by_name.values())
