"""Round-trip a real model's weights as fp32, bf16 and int8, and print their ratios beside zstd's.

Each tensor is its own frame, as it would be in GPU memory. zstd gets each tensor whole.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import zstandard
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file

import gapless

ZSTD_LEVEL = 3


def as_int8(weights: NDArray[Any]) -> NDArray[Any]:
    """Symmetric, with one scale for the tensor."""
    return np.rint(weights * (127 / max(np.abs(weights).max(), 1e-30))).astype(np.int8)


FORMS: dict[str, Callable[[NDArray[Any]], NDArray[Any]]] = {
    "fp32": lambda weights: weights.astype(np.float32),
    "bf16": lambda weights: weights.astype(ml_dtypes.bfloat16),
    "int8": as_int8,
}


def checked_size(tensors: list[NDArray[Any]], device: str) -> int:
    """Decodes on `device`, and encodes there again to the very same frames."""
    frames = [frame.to(device) for frame in gapless.compress_many(tensors)]
    decoded = gapless.decompress_many(frames)
    again = gapless.compress_many(decoded)
    for tensor, frame, values, other in zip(tensors, frames, decoded, again, strict=True):
        on_host = values if device == "cpu" else values.to_numpy()
        if on_host.tobytes() != tensor.tobytes() or other.to_bytes() != frame.to_bytes():
            sys.exit("a tensor did not come back exactly")
    return sum(frame.nbytes for frame in frames)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model", nargs="?", default="openai-community/gpt2", help="a hub name or a safetensors file"
    )
    model = parser.parse_args().model
    path = model if Path(model).is_file() else hf_hub_download(model, "model.safetensors")

    # GPT-2's file also holds its causal masks, which are not weights and would flatter any codec.
    weights = [
        tensor for name, tensor in load_file(path).items() if not name.endswith(".attn.bias")
    ]
    device = "cuda" if gapless.gpu_count() else "cpu"
    zstd = zstandard.ZstdCompressor(ZSTD_LEVEL)
    print(f"{len(weights)} tensors, exact on {device}\n")
    print(f"| Form | MB | gapless | zstd -{ZSTD_LEVEL} |\n| --- | --- | --- | --- |")
    for form, convert in FORMS.items():
        tensors = [convert(tensor) for tensor in weights]
        size = sum(tensor.nbytes for tensor in tensors)
        ours = checked_size(tensors, device)
        theirs = sum(len(zstd.compress(tensor.tobytes())) for tensor in tensors)
        print(f"| {form} | {size / 1e6:.0f} | {size / ours:.3f} | {size / theirs:.3f} |")


if __name__ == "__main__":
    main()
