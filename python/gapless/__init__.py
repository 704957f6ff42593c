"""Compress GPU data without stalling the CUDA stream.

>>> import gapless, numpy
>>> x = numpy.arange(100_000)
>>> c = gapless.compress(x).compact()
>>> c.nbytes < x.nbytes // 100 and bool((gapless.decompress(c) == x).all())
True
"""

from importlib import import_module as _import_module
from types import ModuleType as _ModuleType

from gapless._bound_search import find_bound
from gapless._chunks import decompress_chunks
from gapless._codec import check, compress, compress_many, decompress, decompress_many, verify
from gapless._compressed import Compressed, from_bytes, load, save
from gapless._copy import copy, copy_many, copy_thresholds, prepare, read_now, write_now
from gapless._core import Descriptor, Ticket, gpu_count
from gapless._core import version as __version__
from gapless._device_array import DeviceArray
from gapless._error import Error, MissingKeyError
from gapless._library_paths import suggest_libraries as _suggest_libraries
from gapless._mailbox import Mailbox
from gapless._measure import Measurement, measure
from gapless._pinned import PinnedPool
from gapless._store import Store, StoreStats
from gapless._threads import set_threads
from gapless._trace import Trace, TraceEvent, strict, trace
from gapless._weights import gather, linear

__all__ = [
    "Compressed",
    "Descriptor",
    "DeviceArray",
    "Error",
    "Mailbox",
    "Measurement",
    "MissingKeyError",
    "PinnedPool",
    "Store",
    "StoreStats",
    "Ticket",
    "Trace",
    "TraceEvent",
    "__version__",
    "check",
    "compress",
    "compress_many",
    "copy",
    "copy_many",
    "copy_thresholds",
    "decompress",
    "decompress_chunks",
    "decompress_many",
    "find_bound",
    "from_bytes",
    "gather",
    "gpu_count",
    "linear",
    "load",
    "measure",
    "prepare",
    "read_now",
    "save",
    "set_threads",
    "strict",
    "trace",
    "verify",
    "write_now",
]

_ADAPTERS = (
    "dask",
    "diffusers",
    "hdf5",
    "jax",
    "numcodecs",
    "pyrevolve",
    "torch",
    "transformers",
    "zarr",
)

_suggest_libraries()


def __getattr__(name: str) -> _ModuleType:
    """Each adapter imports its library, so it waits until it is wanted."""
    if name not in _ADAPTERS:
        raise AttributeError(f"module 'gapless' has no attribute {name!r}")
    return _import_module(f"gapless.{name}")
