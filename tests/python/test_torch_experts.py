"""Stacks of experts, the choice of tensors, and the report on a whole model."""

import pytest

import gapless

torch = pytest.importorskip("torch")

from torch import nn

from gapless.torch import compress_model
from models import Net, assert_same_step, is_compressed, same_bits, tokens, with_compressed_copy

EXPERTS, ROWS, COLUMNS = 12, 48, 128
EXPERT_BYTES = 2 * ROWS * COLUMNS


class Experts(nn.Module):
    """Each method is one of the ways in which libraries route rows to experts."""

    def __init__(self, device):
        super().__init__()
        torch.manual_seed(0)
        values = (0.02 * torch.randn(EXPERTS, ROWS, COLUMNS)).to(device, torch.bfloat16)
        self.stack = nn.Parameter(values, requires_grad=False)

    def batched(self, x, picks):
        return torch.bmm(self.stack[picks], x[..., None])[..., 0]

    def grouped(self, x, picks):
        ends = (picks <= torch.arange(EXPERTS, device=x.device)[:, None]).sum(1).int()
        return torch._grouped_mm(x, self.stack.mT, ends)

    def looped(self, x, picks):
        rows = zip(x.split(1), picks.tolist(), strict=True)
        return torch.cat([nn.functional.linear(row, self.stack[pick]) for row, pick in rows])


def routed(count, device):
    generator = torch.Generator().manual_seed(count)
    picks = torch.randint(EXPERTS, (count,), generator=generator).sort().values
    x = torch.randn(count, COLUMNS, generator=generator).to(device, torch.bfloat16)
    return x, picks.to(device)


def traced(call):
    with gapless.trace() as trace:
        result = call()
    return trace.events, result


def assert_close(found, expected):
    assert (found - expected).float().norm() < 0.01 * expected.float().norm()


@pytest.mark.parametrize("way", ["batched", "grouped", "looped"])
@pytest.mark.parametrize("count", [1, 5, 40])
def test_only_the_routed_experts_are_decoded_and_no_bit_changes(way, count, device):
    plain, packed = with_compressed_copy(Experts(device))
    given = routed(count, device)
    events, y = traced(lambda: getattr(packed, way)(*given))
    assert same_bits(y, getattr(plain, way)(*given))
    decoded = count if way == "looped" else min(count, EXPERTS)
    assert sum(event.bytes for event in events) == decoded * EXPERT_BYTES


@pytest.mark.parametrize("way", ["batched", "grouped"])
@pytest.mark.parametrize("codec", ["matrix", "matrix_small"])
def test_fused_experts_are_never_decoded_until_a_gradient_needs_them(way, codec, device):
    plain, packed = with_compressed_copy(Experts(device), fused=True, codec=codec)
    x, picks = routed(16, device)
    events, y = traced(lambda: getattr(packed, way)(x.requires_grad_(), picks))
    assert [(event.operation, event.route) for event in events] == [("linear", "fused")]
    expected = getattr(plain, way)(x, picks)
    assert_close(y, expected)
    assert same_bits(*(torch.autograd.grad(z, x, torch.ones_like(z))[0] for z in (y, expected)))


@pytest.mark.parametrize("way", ["batched", "grouped"])
@pytest.mark.parametrize("fused", [False, True])
def test_routing_compiles_as_one_graph(way, fused, device):
    _, packed = with_compressed_copy(Experts(device), fused=fused)
    call, given = getattr(packed, way), routed(5, device)
    compiled = torch.compile(call, fullgraph=True, backend="aot_eager")
    compiled(*given)
    events, y = traced(lambda: compiled(*given))
    assert same_bits(y, call(*given))
    assert [event.operation for event in events] == ["linear" if fused else "gather"]


@pytest.mark.gpu
@pytest.mark.parametrize("way", ["batched", "grouped"])
@pytest.mark.parametrize("fused", [False, True])
def test_a_graph_follows_the_routing_of_each_replay(way, fused):
    _, packed = with_compressed_copy(Experts("cuda"), fused=fused)
    call, (x, picks) = getattr(packed, way), routed(5, "cuda")
    call(x, picks)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = call(x, picks)
    picks.copy_(torch.tensor([0, 3, 3, 10, 11]))
    graph.replay()
    assert same_bits(y, call(x, picks))


@pytest.mark.parametrize("fused", [False, True])
def test_picked_experts_are_a_copy_like_any_other(fused):
    plain, packed = with_compressed_copy(Experts("cpu"), fused=fused)
    results = []
    for model in (plain, packed):
        picks = torch.tensor([-1, 2])
        picked = model.stack[picks]
        picks.zero_()
        picked[1].mul_(2)
        results.append(torch.bmm(picked, torch.ones(2, COLUMNS, 1, dtype=torch.bfloat16)))
        with pytest.raises(IndexError):
            model.stack[torch.tensor([EXPERTS])]
    assert same_bits(*results)
    assert same_bits(plain.stack, packed.stack)


def test_linear_takes_experts(device):
    model, (x, picks) = Experts(device), routed(6, device)
    stack = gapless.compress(model.stack, codec="matrix")
    y = gapless.linear(x.view(2, 3, -1), stack, experts=picks.view(2, 3))
    assert_close(y, model.batched(x, picks).view(2, 3, ROWS))
    with pytest.raises(gapless.Error, match="a bias or experts"):
        gapless.linear(x, stack, y[0, 0], experts=picks)


def test_include_and_exclude_match_whole_parts_of_a_name(device):
    plain = Net(blocks=11).to(device, torch.bfloat16)
    plain.blocks[0].register_buffer("table", torch.ones(4096, device=device))
    choice = {"include": "table", "exclude": ["blocks.1", "head", "blocks.*.down"]}
    _, packed = with_compressed_copy(plain, **choice)
    found = {name for name, tensor in packed.state_dict().items() if is_compressed(tensor)}
    ups = {f"blocks.{number}.up.weight" for number in range(11) if number != 1}
    assert found == {"blocks.0.table", "mix.weight", *ups}
    assert compress_model(packed, **choice).skipped["embedding.weight"] == "it is excluded"
    assert_same_step(plain, packed, tokens(device))


def test_a_second_call_keeps_what_was_included_and_undoes_what_it_excludes():
    model = Net().bfloat16()
    model.register_buffer("table", torch.ones(4096))
    before = compress_model(model, include="table").model_bytes_before
    report = compress_model(model, exclude="mix")
    assert is_compressed(model.table)
    assert not is_compressed(model.mix.weight)
    assert report.model_bytes_before == before


def test_a_pattern_that_matches_nothing_is_refused_before_any_change():
    with pytest.raises(gapless.Error, match="'hea' in its name"):
        compress_model(model := Net(), exclude="hea")
    assert not any(map(is_compressed, model.parameters()))


def test_the_report_accounts_for_every_tensor():
    model = Net().bfloat16()
    model.register_buffer("huge", torch.ones(1 << 20))
    before = sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers()))
    report = compress_model(model)
    assert {*report.compressed, *report.left_plain} == set(model.state_dict())
    assert report.model_bytes_before == before
    assert 0.95 * before < report.model_bytes_after < before
    assert str(report).startswith(f"the model went from {before:,} to")
    assert "the largest: huge (4,194,304)" in str(report)
