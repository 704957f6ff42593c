"""Train a real model with AdamW, and print the ratio of each step's changes to its bf16 weights.

The master weights are float32, and the text is Python's own documentation. Each tensor is its own
frame, against its value before the step. Every frame is applied in place and checked.
"""

import argparse
import sys
from collections.abc import Iterator
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import gapless

INDEX_AND_VALUE_BYTES = 4 + 2  # a sparse update in its usual form, with int32 indices


def bf16_weights(model: torch.nn.Module) -> list[torch.Tensor]:
    return [weight.detach().bfloat16() for weight in model.parameters()]


def load(name: str, is_mid_run: bool) -> torch.nn.Module:
    """Weights that were saved as bf16 lie as far from a rounding boundary as any can, so the first
    steps change few of them. In the middle of a run their low 16 bits are as good as random."""
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    if is_mid_run:
        for weight in model.parameters():
            bits = weight.detach().view(torch.int32)
            bits ^= torch.randint_like(bits, 1 << 16)
    return model


def train(
    model: torch.nn.Module, rate: float, batches: torch.Tensor
) -> Iterator[list[torch.Tensor]]:
    """Yields the weights before the first step, and after each."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=rate, weight_decay=0, fused=True)
    yield bf16_weights(model)
    for tokens in batches:
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield bf16_weights(model)


def follow(held: list[torch.Tensor], new: list[torch.Tensor]) -> tuple[int, int]:
    """Brings `held` up to `new`. Returns the number of changed weights, and the frames' bytes."""
    bits = [(a.view(torch.int16), b.view(torch.int16)) for a, b in zip(held, new, strict=True)]
    changed = sum(int((a != b).sum()) for a, b in bits)
    frames = gapless.compress_many(new, reference=held)
    gapless.decompress_many(frames, reference=held, out=held)
    if not all(torch.equal(a, b) for a, b in bits):
        sys.exit("the weights did not come back exactly")
    return changed, sum(frame.nbytes for frame in frames)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rates", nargs="+", type=float, default=[1e-6, 1e-5])
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--tokens", type=int, default=128, help="in each step")
    parser.add_argument("--mid-run", action="store_true", help="randomize the masters' low bits")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()

    wanted = options.steps * options.tokens
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    tokens = tokenizer("\n".join(topics.values()), truncation=True, max_length=wanted).input_ids
    if len(tokens) < wanted:
        sys.exit(f"the text has only {len(tokens)} tokens")
    batches = torch.tensor(tokens, device=options.device).view(options.steps, 1, -1)

    print("| Learning rate | Step | Changed (%) | gapless ratio | Index and value ratio |")
    print("| --- | --- | --- | --- | --- |")
    for rate in options.rates:
        versions = train(load(options.model, options.mid_run).to(options.device), rate, batches)
        held = next(versions)
        count = sum(weight.numel() for weight in held)
        for step, new in enumerate(versions, 1):
            changed, size = follow(held, new)
            ours, sparse = 2 * count / size, 2 * count / max(INDEX_AND_VALUE_BYTES * changed, 1)
            share = 100 * changed / count
            print(f"| {rate:g} | {step} | {share:.2f} | {ours:.1f} | {sparse:.1f} |", flush=True)


if __name__ == "__main__":
    main()
