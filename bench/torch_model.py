"""gapless.torch against plain PyTorch, on a Llama of 8 billion bf16 parameters with random weights.

Needs a GPU with 80 GB, Transformers and PEFT. Prints one JSON object a case.
"""

import argparse
import copy
import json
import statistics
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import peft
import torch
import transformers
from torch import nn
from torch.profiler import ProfilerActivity, profile

import gapless
from gapless.torch import compress_model, offload_activations

GIB = 1 << 30
Call = Callable[[], Any]


def show(case: str, **figures: Any) -> None:
    print(json.dumps({"case": case, **figures}), flush=True)


def milliseconds(calls: dict[str, Call], repeats: int) -> dict[str, float]:
    """Medians by the wall clock, warm. The calls take turns, so they share the card's heat."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for turn in range(repeats + 1):
        for name, call in list(calls.items())[:: -1 if turn % 2 else 1]:
            torch.cuda.synchronize()
            start = time.perf_counter()
            call()
            torch.cuda.synchronize()
            times[name].append(1e3 * (time.perf_counter() - start))
    return {name: round(statistics.median(seen[1:]), 2) for name, seen in times.items()}


def extra_bytes(call: Call) -> int:
    """The peak of PyTorch's memory during the call, over what it held before."""
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    call()
    return torch.cuda.max_memory_allocated() - before


def stalls(call: Call) -> int:
    """Synchronizing calls and copies to the host."""
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        call()
    names = (event.name() for event in profiler.profiler.kineto_results.events())
    return sum("Synchronize" in name or "DtoH" in name for name in names)


def llama(layers: int) -> nn.Module:
    config = transformers.LlamaConfig(
        vocab_size=128_256,
        intermediate_size=14_336,
        num_hidden_layers=layers,
        num_key_value_heads=8,
        max_position_embeddings=16_384,
        use_cache=False,
    )
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    return model.requires_grad_(False).eval()


def words(count: int) -> torch.Tensor:
    """In sequences of up to 4,096."""
    return torch.randint(128_256, (max(count // 4096, 1), min(count, 4096)), device="cuda")


def forwards(models: dict[str, nn.Module], count: int) -> dict[str, Call]:
    x = words(count)
    return {name: lambda model=model: model(x).logits for name, model in models.items()}


def is_identical(calls: dict[str, Call]) -> bool:
    first, *others = (call() for call in calls.values())
    return all(torch.equal(first, other) for other in others)


def resident(plain: nn.Module, plain_bytes: int) -> None:
    torch.cuda.empty_cache()
    allocated, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    packed = copy.deepcopy(plain)
    start = time.perf_counter()
    report = compress_model(packed)
    seconds = time.perf_counter() - start
    weights = {"plain": plain_bytes, "gapless": torch.cuda.memory_allocated() - allocated}
    reserved = torch.cuda.memory_reserved() - reserved
    models = {"plain": plain, "gapless": packed}

    with torch.no_grad():
        calls = forwards(models, 1)
        calls["plain"]()
        buffers = extra_bytes(calls["gapless"]) - extra_bytes(calls["plain"])
        show(
            "weights",
            seconds=round(seconds, 2),
            ratio=round(report.ratio, 3),
            plain_gib=round(plain_bytes / GIB, 2),
            share=round(weights["gapless"] / plain_bytes, 4),
            share_with_buffers=round((weights["gapless"] + buffers) / plain_bytes, 4),
            share_reserved=round(reserved / plain_bytes, 4),
        )
        for count, repeats in ((1, 10), (4096, 10), (16_384, 10)):
            calls = forwards(models, count)
            show(f"forward {count}", identical=is_identical(calls), **milliseconds(calls, repeats))
        show("stalls", **{name: stalls(call) for name, call in forwards(models, 4096).items()})

    x = words(4096)
    calls = {name: lora_step(model, x) for name, model in models.items()}
    times = milliseconds(calls, 6)
    peaks = {name: weights[name] + extra_bytes(call) for name, call in calls.items()}
    show(
        "lora 4096",
        **times,
        peak_gib={name: round(peak / GIB, 2) for name, peak in peaks.items()},
        saved_share=round((peaks["plain"] - peaks["gapless"]) / plain_bytes, 4),
    )


def lora_step(model: nn.Module, x: torch.Tensor) -> Call:
    tuned = peft.get_peft_model(sharing_weights(model), peft.LoraConfig(r=16)).train()
    optimizer = torch.optim.AdamW([p for p in tuned.parameters() if p.requires_grad])

    def step() -> None:
        tuned(x, labels=x).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def sharing_weights(model: nn.Module) -> nn.Module:
    return copy.deepcopy(model, {id(parameter): parameter for parameter in model.parameters()})


def with_plain_weights_offloaded(plain: nn.Module) -> nn.Module:
    """The rival: pinned weights that cross on a side stream, four layers ahead of their use."""
    model = sharing_weights(plain)
    layers = [m for m in model.modules() if isinstance(m, nn.Linear | nn.Embedding)]
    pool = gapless.PinnedPool("64GiB")
    pinned = []
    for layer in layers:
        room = torch.from_numpy(pool.empty(layer.weight.nbytes)).view(torch.bfloat16)
        pinned.append(room.view_as(layer.weight).copy_(layer.weight))
        del layer.weight
    side, arrivals = torch.cuda.Stream(), {}

    def before(layer: nn.Module, _: Any) -> None:
        for index in ((layer.index + step) % len(layers) for step in range(5)):
            if index not in arrivals:
                weight = torch.empty_like(pinned[index], device="cuda")
                side.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(side):
                    arrivals[index] = weight.copy_(pinned[index], True), side.record_event()
        layer.weight, arrived = arrivals.pop(layer.index)
        arrived.wait()

    for index, layer in enumerate(layers):
        layer.index = index
        layer.register_forward_pre_hook(before)
        layer.register_forward_hook(lambda layer, *_: delattr(layer, "weight"))
    return model


@torch.no_grad()
def offloaded(plain: nn.Module, _: int) -> None:
    compress_model(packed := copy.deepcopy(plain), offload=True)
    models = {"plain": with_plain_weights_offloaded(plain), "gapless": packed}
    for count in (512, 4096):
        calls = forwards(models, count)
        show(f"offload {count}", identical=is_identical(calls), **milliseconds(calls, 4))
    torch.cuda.synchronize()


def activations(budgets: list[int]) -> None:
    """12 x (Linear 4096 + GELU) in bf16, on 16,384 rows, forward and backward."""
    layers = [layer for _ in range(12) for layer in (nn.Linear(4096, 4096), nn.GELU())]
    model = nn.Sequential(*layers).to("cuda", torch.bfloat16)
    x = torch.randn(16_384, 4096, device="cuda", dtype=torch.bfloat16)

    def measure(case: str, saving: Call, outside: int = 0, **more: Any) -> torch.Tensor:
        def step() -> None:
            model.zero_grad()
            with saving():
                loss = model(x).sum()
            loss.backward()

        times = milliseconds({"ms": step}, 10)
        model.zero_grad()
        peak = torch.cuda.memory_allocated() + extra_bytes(step) + outside
        show(f"activations, {case}", **times, peak_gib=round(peak / GIB, 3), **more)
        return model[0].weight.grad.cpu()

    exact = measure("resident", nullcontext)
    measure("save_on_cpu", lambda: torch.autograd.graph.save_on_cpu(pin_memory=True))
    for mib in budgets:
        with gapless.Store(gpu=mib << 20, host="8GiB") as store:
            found = measure("store", lambda: offload_activations(store), mib << 20, gpu_mib=mib)
            assert torch.equal(found, exact)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=["activations", "resident", "offloaded"])
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--budgets", type=int, nargs="+", default=[352], help="the store's, in MiB")
    options = parser.parse_args()
    show("machine", card=torch.cuda.get_device_name(), torch=torch.__version__)
    torch.manual_seed(0)
    if "activations" in options.cases:
        activations(options.budgets)
    if cases := [case for case in (resident, offloaded) if case.__name__ in options.cases]:
        plain = llama(options.layers)
        for case in cases:
            case(plain, sum(parameter.nbytes for parameter in plain.parameters()))


if __name__ == "__main__":
    main()
