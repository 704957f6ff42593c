"""Compress GPU data without stalling the CUDA stream.

>>> import gapless, numpy
>>> x = numpy.arange(100_000)
>>> c = gapless.compress(x).compact()
>>> c.nbytes < x.nbytes // 100 and bool((gapless.decompress(c) == x).all())
True
"""

from gapless._codec import check, compress, compress_many, decompress, decompress_many, verify
from gapless._compressed import Compressed, from_bytes, load, save
from gapless._core import Descriptor, gpu_count
from gapless._core import version as __version__
from gapless._device_array import DeviceArray
from gapless._error import Error
from gapless._measure import Measurement, measure

__all__ = [
    "Compressed",
    "Descriptor",
    "DeviceArray",
    "Error",
    "Measurement",
    "__version__",
    "check",
    "compress",
    "compress_many",
    "decompress",
    "decompress_many",
    "from_bytes",
    "gpu_count",
    "load",
    "measure",
    "save",
    "verify",
]
