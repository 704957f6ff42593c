"""Tokens a second from a mixture of experts shaped like Qwen3-30B-A3B, with random bf16 weights.

Needs a GPU with 80 GB, and Transformers. Prints one JSON object a case.
"""

import argparse

import torch
import transformers

from gapless.torch import compress_model
from generation import MODES, REPLAYS, graph_of_one_step, tokens_a_second
from torch_model import GIB, show

# Transformers' loop over the experts waits for the GPU, so a graph cannot hold it.
IMPLEMENTATIONS = "grouped_mm", "batched_mm"


def qwen(layers: int) -> transformers.PreTrainedModel:
    config = transformers.Qwen3MoeConfig(
        vocab_size=151_936,
        hidden_size=2048,
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=4,
        head_dim=128,
        num_experts=128,
        num_experts_per_tok=8,
        moe_intermediate_size=768,
        norm_topk_prob=True,
    )
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    return model.requires_grad_(False).eval()


def measure(name: str, model: transformers.PreTrainedModel) -> None:
    for batch in (1, 16):
        calls = {}
        for implementation in IMPLEMENTATIONS:
            model.set_experts_implementation(implementation)
            torch.manual_seed(0)
            calls[implementation] = graph_of_one_step(model, batch)
        show(f"{name}, graph, batch {batch}", **tokens_a_second(calls, REPLAYS * batch, 3))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=48)
    show("machine", card=torch.cuda.get_device_name(), transformers=transformers.__version__)
    torch.manual_seed(0)
    model = qwen(parser.parse_args().layers)
    measure("plain", model)  # the card has no room for two models
    for name, options in MODES.items():
        report = compress_model(model, **options)
        show(
            f"{name}, size",
            share_compressed=round(report.plain_bytes / report.model_bytes_before, 4),
            gib_before=round(report.model_bytes_before / GIB, 2),
            gib_after=round(report.model_bytes_after / GIB, 2),
        )
        measure(name, model)


if __name__ == "__main__":
    main()
