"""One denoising step of a transformer shaped like Flux, with random bf16 weights.

The weights are plain or compressed, and are resident or under Diffusers' streamed group offloading.
Needs a GPU with 80 GB, and Diffusers. Prints one JSON object a case. With `--device cpu` a tiny
model runs, without streams, which checks only that the program works.
"""

import argparse
import copy
import gc
import statistics
import time
from typing import Any

import diffusers
import torch
from torch import nn

from gapless.torch import compress_model
from torch_model import GIB, show

MODES = {"exact": {}, "fused": {"fused": True}}
FLUX = {"num_attention_heads": 24, "joint_attention_dim": 4096, "pooled_projection_dim": 768}
TINY = {"num_attention_heads": 1, "joint_attention_dim": 64, "pooled_projection_dim": 64}
PIXELS_PER_TOKEN, TEXT_TOKENS = 16, 512  # the first is along each side

Models = dict[str, nn.Module]


def flux(blocks: list[int], device: torch.device) -> Models:
    """The plain model, and a copy for each mode."""
    double, single = blocks
    sizes = TINY if device.type == "cpu" else FLUX
    with torch.device("meta"):
        plain = diffusers.FluxTransformer2DModel(
            num_layers=double, num_single_layers=single, guidance_embeds=True, **sizes
        )
    plain.bfloat16().to_empty(device=device).requires_grad_(False).eval()
    for name, parameter in plain.named_parameters():
        is_scale = parameter.ndim == 1 and name.endswith("weight")
        parameter.normal_(float(is_scale), 0.02)
    models, held = {"plain": plain}, {"plain": plain.get_memory_footprint()}
    for name, options in MODES.items():
        models[name] = copy.deepcopy(plain)
        held[name] = compress_model(models[name], **options).model_bytes_after
    show("weights, GiB", blocks=blocks, **{name: round(n / GIB, 3) for name, n in held.items()})
    return models


def step_inputs(model: Any, pixels: int) -> dict[str, torch.Tensor]:
    config, tokens = model.config, (pixels // PIXELS_PER_TOKEN) ** 2
    shapes = {
        "hidden_states": (1, tokens, config.in_channels),
        "encoder_hidden_states": (1, TEXT_TOKENS, config.joint_attention_dim),
        "pooled_projections": (1, config.pooled_projection_dim),
        "timestep": (1,),
        "guidance": (1,),
        "img_ids": (tokens, 3),
        "txt_ids": (TEXT_TOKENS, 3),
    }
    return {
        name: torch.randn(shape, dtype=model.dtype, device=model.device)
        for name, shape in shapes.items()
    }


def compare(case: str, models: Models, inputs: dict[str, torch.Tensor], repeats: int) -> None:
    """Medians by the wall clock. The models take turns, so they share the card's heat."""
    outputs, times = {}, {name: [] for name in models}
    for turn in range(repeats + 2):  # offloading learns the order of the blocks in the first
        for name, model in list(models.items())[:: -1 if turn % 2 else 1]:
            start = time.perf_counter()
            outputs[name] = model(**inputs).sample.cpu().float()  # which waits for the GPU
            times[name].append(1e3 * (time.perf_counter() - start))
    medians = {name: statistics.median(seen[2:]) for name, seen in times.items()}
    plain = outputs["plain"]
    show(
        case,
        ms={name: round(ms, 1) for name, ms in medians.items()},
        speed={name: round(medians["plain"] / medians[name], 3) for name in MODES},
        difference={name: ((outputs[name] - plain).norm() / plain.norm()).item() for name in MODES},
    )


def resident(options: argparse.Namespace) -> None:
    models = flux(options.blocks, options.device)
    compare("resident", models, step_inputs(models["plain"], options.pixels), options.repeats)


def offloaded(options: argparse.Namespace) -> None:
    models = flux(options.offloaded_blocks, options.device)
    inputs, has_streams = step_inputs(models["plain"], options.pixels), options.device.type != "cpu"
    for records in (False, True) if has_streams else (False,):
        copies = copy.deepcopy(models)
        for model in copies.values():
            model.enable_group_offload(
                options.device,
                num_blocks_per_group=1,
                use_stream=has_streams,
                record_stream=records,
            )
        compare(f"offloaded, record_stream={records}", copies, inputs, options.repeats)
        del copies, model
        gc.collect()  # the hooks make cycles, and the next round reuses the pinned memory


@torch.no_grad()
def main() -> None:
    cases = {case.__name__: case for case in (resident, offloaded)}
    counts = {"type": int, "nargs": 2, "metavar": ("DOUBLE", "SINGLE")}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--blocks", default=[19, 38], **counts)
    parser.add_argument("--offloaded-blocks", default=[3, 6], help="pinning is slow", **counts)
    parser.add_argument("--pixels", type=int, default=1024)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--device", type=torch.device, default="cuda")
    options = parser.parse_args()
    card = "CPU" if options.device.type == "cpu" else torch.cuda.get_device_name(options.device)
    show("machine", card=card, torch=torch.__version__, diffusers=diffusers.__version__)
    torch.manual_seed(0)
    for name in options.cases:
        cases[name](options)


if __name__ == "__main__":
    main()
