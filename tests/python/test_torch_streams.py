"""A compressed model on a GPU: no stall, graphs, memory, and frames that arrive in time."""

import pytest

import gapless

torch = pytest.importorskip("torch")

from torch import nn

from gapless.torch import _offload, compress_model
from gapless.torch._forecast import Forecast
from models import (
    WIDTH,
    Net,
    outputs_and_gradients,
    same_bits,
    tokens,
    unnormed_block,
    with_compressed_copy,
)

ORDERS = {
    "forward": [0, 1, 2, 3, 4, 5],
    "training": [0, 1, 2, 3, 4, 5, 5, 4, 3, 2, 1],
    "tied": [0, 1, 2, 3, 4, 5, 0],
    "checkpointed": [0, 1, 2, 3, 4, 5, 3, 4, 5, 5, 4, 3, 1, 2, 2, 1],
}


def test_the_first_forecast_is_the_models_order():
    (forecast := Forecast()).note(0)
    assert list(forecast.upcoming(4)) == [1, 2, 3]
    for layer in (1, 2, 3, 3):
        forecast.note(layer)
    assert list(forecast.upcoming(4))[:3] == [2, 1, 0]


@pytest.mark.parametrize("name", ORDERS)
def test_a_repeated_order_is_foreseen(name):
    forecast, misses = Forecast(), 0
    for position, layer in enumerate(ORDERS[name] * 3):
        if position >= 2 * len(ORDERS[name]):
            misses += next(forecast.upcoming(6), None) != layer
        forecast.note(layer)
    assert misses == 0


@pytest.mark.gpu
@pytest.mark.parametrize("offload", [False, True])
def test_a_forward_pass_never_stalls_and_replays_from_a_graph(offload, cupy):
    from no_stall import find_stalls

    plain, packed = with_compressed_copy(Net().to("cuda", torch.bfloat16), offload=offload)
    x, y = tokens("cuda"), plain(tokens("cuda")).detach()
    with torch.no_grad():
        stalls = find_stalls(
            lambda number: x.copy_(tokens("cuda", number)),
            lambda: y.copy_(packed(x)),
            lambda _: same_bits(y, plain(x)),
        )
    assert stalls == []
    with pytest.warns(UserWarning, match="capture its CUDA graphs again"):
        packed.mix.weight.mul_(2)


@pytest.mark.gpu
def test_the_operators_never_stall_and_replay_from_a_graph(cupy):
    from no_stall import find_stalls

    x, y = torch.zeros(2, 300, 300, device="cuda")
    ops = torch.ops.gapless
    stalls = find_stalls(
        lambda _: x.normal_(),
        lambda: y.copy_(ops.decompress(ops.compress(x), x.shape, x.dtype)),
        lambda _: torch.equal(x, y),
    )
    assert stalls == []


@pytest.mark.gpu
def test_the_compilers_own_cuda_graphs_are_exact():
    torch._dynamo.reset()
    models = with_compressed_copy(unnormed_block("cuda"))
    for model in models:
        model.compile(mode="reduce-overhead", fullgraph=True)
    for _ in range(4):
        x = torch.randn(8, WIDTH, device="cuda", dtype=torch.bfloat16)
        with torch.no_grad():
            assert same_bits(*(model(x).clone() for model in models))
    for _ in range(4):
        x = torch.randn(8, WIDTH, device="cuda", dtype=torch.bfloat16)
        steps = [[t.clone() for t in outputs_and_gradients(model, x)] for model in models]
        assert all(same_bits(a, b) for a, b in zip(*steps, strict=True))


def stack():
    torch.manual_seed(0)
    layers = (nn.Linear(4096, 4096, bias=False, dtype=torch.bfloat16) for _ in range(8))
    return nn.Sequential(*layers).requires_grad_(False)


@pytest.mark.gpu
def test_a_model_reaches_the_gpu_a_layer_at_a_time_and_leaves_no_holes():
    model, layer_bytes = stack(), 2 * 4096 * 4096
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    allocated, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    report = compress_model(model, device="cuda")
    assert model[7].weight.frame.is_cuda
    assert (
        torch.cuda.max_memory_allocated() - allocated < report.compressed_bytes + 2.5 * layer_bytes
    )
    assert torch.cuda.memory_reserved() - reserved < 0.75 * report.plain_bytes


@pytest.mark.gpu
def test_offloaded_frames_take_bounded_memory_however_far_the_host_is_ahead(cupy, monkeypatch):
    from no_stall import shut

    monkeypatch.setattr(_offload, "AHEAD_BYTES", 1)
    plain, packed = with_compressed_copy(stack().cuda(), offload=True)
    x = torch.randn(4, 4096, device="cuda", dtype=torch.bfloat16)
    orders = [range(8)] * 3 + [(5, 1, 7, 1, 0), (2, 6, 3)]

    def results(model):
        return [model[layer](x) for order in orders for layer in order]

    expected = results(plain)
    results(packed)
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    with gapless.strict(), shut(0) as is_shut:
        found = results(packed)
        assert is_shut()
    assert torch.cuda.max_memory_allocated() - before < 4 * plain[0].weight.nbytes
    assert all(same_bits(a, b) for a, b in zip(expected, found, strict=True))

    results(packed)
    held = torch.cuda.memory_allocated()
    packed.cpu()
    assert torch.cuda.memory_allocated() < held
