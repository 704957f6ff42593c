"""Profile the layer loop with nvCOMP's Python API and with gapless. `report.py` draws it.

Needs a GPU, PyTorch, `nvidia-nvcomp-cu13`, and examples/ on the path.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from nvidia import nvcomp
from torch.profiler import ProfilerActivity, profile

import gapless
from layer_loop import make_layer, microseconds_each

SHOWN_MICROSECONDS = 900


def kind_of(event: Any) -> str | None:
    if event.device_type() != torch.autograd.DeviceType.CUDA:
        return "host waits" if "Synchronize" in event.name() else None
    if "Memcpy" in event.name():
        return "copy"
    return "product" if "gemm" in event.name().lower() else "decode"


def record(step: Callable[[], object]) -> dict[str, Any]:
    """The time of a step with no profiler, and the events from the middle of a profiled run."""
    each = microseconds_each(step, 1000)
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
        for _ in range(200):
            step()
        torch.cuda.synchronize()
    found = [
        (kind_of(e), e.start_ns(), e.end_ns()) for e in profiler.profiler.kineto_results.events()
    ]
    origin = sorted(end for kind, _, end in found if kind == "product")[20]
    events = [
        (kind, round((start - origin) / 1e3, 1), round((end - start) / 1e3, 1))
        for kind, start, end in found
        if kind and origin <= start < origin + 1000 * SHOWN_MICROSECONDS
    ]
    return {"microseconds": round(each, 1), "events": events}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, required=True, help="the JSON file to write")
    options = parser.parse_args()

    with torch.cuda.stream(stream := torch.cuda.Stream()):
        weights, inputs = make_layer()
        layer = torch.empty_like(weights)
        codec = nvcomp.Codec(algorithm="ANS", cuda_stream=stream.cuda_stream)
        packed = codec.encode(nvcomp.as_array(weights.view(-1), cuda_stream=stream.cuda_stream))
        into = nvcomp.as_array(layer.view(-1), cuda_stream=stream.cuda_stream)
        frame = gapless.compress(weights).compact()
        loops = {}
        for name, decode in (
            (
                f"nvCOMP {nvcomp.__version__}, ANS, Python API",
                lambda: codec.decode(packed, out=into),
            ),
            ("gapless", lambda: gapless.decompress(frame, out=layer)),
        ):
            layer.zero_()
            loops[name] = record(lambda own=decode: (own(), torch._int_mm(inputs, layer.t())))
            if not torch.equal(layer, weights):
                raise SystemExit(f"{name} changed the weights")
            print(name, loops[name]["microseconds"], "us")
    results = {"gpu": torch.cuda.get_device_name(), "shown": SHOWN_MICROSECONDS, "loops": loops}
    options.output.write_text(json.dumps(results) + "\n")


if __name__ == "__main__":
    main()
