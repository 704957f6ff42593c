"""Loading a Llama from the page cache, plain and compressed: the time and the peak GPU memory.

The model has the shapes of the 8B one, fewer layers, and random bf16 weights. Its two folders take
10 GB in the temporary folder. Needs Transformers. Prints one JSON object a case.
"""

import argparse
import gc
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import safetensors
import torch
import transformers
from safetensors.torch import load_file
from torch import nn

from gapless.torch import load_model
from gapless.transformers import GaplessConfig
from torch_model import GIB, Call, show

AUTO = transformers.AutoModelForCausalLM
TURNS = 3


def llama(layers: int, shrink: int, device: str) -> nn.Module:
    config = transformers.LlamaConfig(
        vocab_size=128_256 // shrink,
        hidden_size=4096 // shrink,
        intermediate_size=14_336 // shrink,
        num_hidden_layers=layers,
        num_key_value_heads=8,
    )
    with torch.device(device):
        return AUTO.from_config(config, dtype=torch.bfloat16)


def gib(size: int) -> float:
    return round(size / GIB, 3)


def timed(load: Call, device: str) -> tuple[Any, float, dict[str, float]]:
    """What was loaded, the seconds, and the peaks over what PyTorch held before."""
    gc.collect()
    if device == "cpu":
        start = time.perf_counter()
        return load(), time.perf_counter() - start, {}
    torch.cuda.synchronize()
    torch.cuda.empty_cache()  # so that each case pays for its own cudaMalloc
    torch.cuda.reset_peak_memory_stats()
    allocated, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    start = time.perf_counter()
    loaded = load()
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    peaks = {
        "peak_allocated_gib": gib(torch.cuda.max_memory_allocated() - allocated),
        "peak_reserved_gib": gib(torch.cuda.max_memory_reserved() - reserved),
    }
    return loaded, seconds, peaks


def measure(load: Call, wanted: dict[str, torch.Tensor], device: str) -> dict[str, Any]:
    times = []
    for _ in range(TURNS):
        loaded = None  # freed before the next is made
        loaded, seconds, peaks = timed(load, device)
        times.append(round(seconds, 5))
    found = loaded if isinstance(loaded, dict) else loaded.state_dict()
    identical = all(torch.equal(found[name], values) for name, values in wanted.items())
    return {"seconds": statistics.median(times), "turns": times, **peaks, "identical": identical}


def compare(folder: Path, layers: int, shrink: int, device: str) -> None:
    plain, small = folder / "plain", folder / "small"
    (model := llama(layers, shrink, device)).save_pretrained(plain, max_shard_size="50GB")
    command = [sys.executable, "-m", "gapless", "compress", plain, "-o", small, "--device", device]
    subprocess.run(command, check=True, stdout=sys.stderr)
    wanted = model.state_dict()
    sizes = {
        "compressed_gib": gib((small / "model.gpl.safetensors").stat().st_size),
        "largest_gib": gib(max(tensor.nbytes for tensor in wanted.values())),
    }
    plain_bytes = (plain / "model.safetensors").stat().st_size
    show("checkpoint", plain_gib=gib(plain_bytes), **sizes)

    empty_models = [llama(layers, shrink, "meta") for _ in range(TURNS)]

    def filled() -> nn.Module:
        load_model(empty := empty_models.pop(), small, device=device)
        return empty

    cases: dict[str, Call] = {
        "load_file, plain": lambda: load_file(plain / "model.safetensors", device=device),
        "load_model, compressed": filled,
        "from_pretrained, plain": lambda: AUTO.from_pretrained(plain, device_map=device),
        "from_pretrained, compressed": lambda: AUTO.from_pretrained(small, device_map=device),
        "from_pretrained, plain with GaplessConfig": lambda: AUTO.from_pretrained(
            plain, device_map=device, quantization_config=GaplessConfig()
        ),
    }
    baseline = None
    for name, load in cases.items():
        figures = measure(load, wanted, device)
        baseline = baseline or figures["seconds"]
        show(name, times_as_fast=round(baseline / figures["seconds"], 2), **figures, **sizes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=8)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    options = parser.parse_args()
    on_gpu = options.device == "cuda"
    show(
        "machine",
        card=torch.cuda.get_device_name() if on_gpu else "none, so the model is 16 times narrower",
        **{module.__name__: module.__version__ for module in (torch, transformers, safetensors)},
    )
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory(prefix="gapless-") as folder:
        compare(Path(folder), options.layers, 1 if on_gpu else 16, options.device)


if __name__ == "__main__":
    main()
