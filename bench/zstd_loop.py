"""The layer loop of examples/layer_loop.py with Zstd and LZ4, beside nvCOMP's low-level API.

Needs a GPU, PyTorch, CuPy and nvCOMP, and examples/ on the path.
"""

from collections.abc import Callable

import cupy as cp
import torch

import gapless
import nvcomp
from layer_loop import count_stalls, make_layer, microseconds_each
from timing import gpu_name

ITERATIONS = 1000
CHUNK_BYTES = 2048


def compare(codec: str, name: str) -> None:
    weights, inputs = make_layer()
    layer = torch.empty_like(weights)
    frame = gapless.compress(weights, codec=codec, chunk_bytes=CHUNK_BYTES).compact()
    batch = nvcomp.Batch(
        nvcomp.with_defaults(name, CHUNK_BYTES), cp.asarray(weights), cp.asarray(layer)
    )
    batch.compress()
    for label, decode, size in (
        ("nvCOMP", batch.decompress, batch.packed_bytes()),
        ("gapless", lambda: gapless.decompress(frame, out=layer), frame.nbytes),
    ):

        def step(decode: Callable[[], object] = decode) -> None:
            decode()
            torch._int_mm(inputs, layer.t())

        layer.zero_()
        each = microseconds_each(step, ITERATIONS)
        syncs, copies, _ = count_stalls(step, 100)
        if not torch.equal(layer, weights):
            raise SystemExit(f"{label} changed the weights")
        print(
            f"{codec:5} {label:8} {each:6.1f} us, ratio {weights.nbytes / size:.3f}, "
            f"{syncs} syncs, {copies} copies to the host"
        )


if __name__ == "__main__":
    print(gpu_name(), "with nvCOMP", nvcomp.version())
    compare("zstd", "Zstd")
    compare("lz4", "LZ4")
