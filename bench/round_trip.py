"""Timing gapless both ways on one array."""

from typing import Any

import cupy as cp

import gapless
from timing import poison, speed


def round_trip(
    array: cp.ndarray, out: cp.ndarray, reference: cp.ndarray | None = None, **options: Any
) -> dict[str, float]:
    """The ratio, and the speeds in GB/s. It leaves the decoded values in `out`, to be checked."""
    roomy = gapless.compress(array, reference=reference, **options)
    compress = speed(lambda: gapless.compress(array, reference=reference, out=roomy), array.nbytes)
    frame = roomy.compact()
    poison(out)
    decompress = speed(
        lambda: gapless.decompress(frame, reference=reference, out=out), array.nbytes
    )
    gapless.verify(frame)
    frame.wait()
    return {"ratio": array.nbytes / frame.nbytes, "compress": compress, "decompress": decompress}
