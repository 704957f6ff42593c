"""Measure the matrix codecs on a GPU: their size, their speed, and `linear` beside cuBLAS.

Each product runs in a CUDA graph that rotates over more weights than L2 holds. Needs PyTorch.
"""

import argparse
import json
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import gapless
from results import MATRIX_CODECS, save

TOKENS = (1, 8, 16, 32, 64, 128)
SHAPES = {
    "Llama 8B, up": (14_336, 4096),
    "Llama 8B, down": (4096, 14_336),
    "Llama 8B, query": (4096, 4096),
    "Qwen 2.5 7B, up": (18_944, 3584),
    "Qwen 2.5 7B, down": (3584, 18_944),
    "Llama 70B, up": (28_672, 8192),
    "Llama 70B, down": (8192, 28_672),
    "Vocabulary of 50,257": (50_257, 4096),
}
ROTATED_BYTES = 512 << 20
CALLS, REPEATS = 32, 7


def microseconds(call: Callable[[int], object]) -> float:
    """The median time of one call, in a graph of many. Its argument counts them."""
    call(0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for number in range(CALLS):
            call(number)
    times = []
    for _ in range(REPEATS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(1e3 * start.elapsed_time(end) / CALLS)
    return round(statistics.median(times), 2)


def weights(rows: int, columns: int) -> torch.Tensor:
    """Gaussian, with a scale that varies by row, as in a trained layer."""
    scale = 0.02 * torch.exp(0.25 * torch.randn(rows, 1, device="cuda"))
    return (scale * torch.randn(rows, columns, device="cuda")).bfloat16()


def measure_codec(
    codec: str, plain: list[torch.Tensor], inputs: list[torch.Tensor]
) -> dict[str, Any]:
    copies, roomy, original = len(plain), gapless.compress(plain[0], codec=codec), plain[0].clone()
    frames = [roomy.compact() for _ in plain]
    compress = microseconds(lambda i: gapless.compress(plain[i % copies], out=roomy))
    decompress = microseconds(
        lambda i: gapless.decompress(frames[i % copies], out=plain[i % copies])
    )
    for x in inputs:
        exact = x.double() @ plain[0].double().T
        if not torch.allclose(gapless.linear(x, frames[0]).double(), exact, 2**-8, 1e-3):
            sys.exit(f"{codec} gave a wrong product")
    if not torch.equal(gapless.decompress(frames[0]), original):
        sys.exit(f"{codec} did not give the weights back")
    return {
        "bits": round(8 * frames[0].nbytes / original.numel(), 3),
        "compress": round(original.nbytes / compress / 1e3),
        "decompress": round(original.nbytes / decompress / 1e3),
        "microseconds": [
            microseconds(lambda i, x=x: gapless.linear(x, frames[i % copies])) for x in inputs
        ],
    }


def measure(rows: int, columns: int) -> dict[str, Any]:
    first = weights(rows, columns)
    plain = [first.clone() for _ in range(ROTATED_BYTES // first.nbytes + 2)]
    inputs = [torch.randn(tokens, columns, device="cuda").bfloat16() for tokens in TOKENS]
    linear = torch.nn.functional.linear
    cublas = [microseconds(lambda i, x=x: linear(x, plain[i % len(plain)])) for x in inputs]
    return {
        "shape": [rows, columns],
        "cuBLAS": cublas,
        **{codec: measure_codec(codec, plain, inputs) for codec in MATRIX_CODECS},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, help="the JSON file to write")
    output = parser.parse_args().output
    torch.manual_seed(0)
    layers = {}
    for name, shape in SHAPES.items():
        layers[name] = measure(*shape)
        print(name, json.dumps(layers[name]), flush=True)
    save({"gpu": torch.cuda.get_device_name(), "tokens": TOKENS, "layers": layers}, output)


if __name__ == "__main__":
    main()
