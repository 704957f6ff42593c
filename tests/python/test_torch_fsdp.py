"""Compressed weights under `fully_shard`, between real ranks on this machine.

Starting ranks is slow, so one set of them runs every check, and each check is then reported as a
test of its own.
"""

import copy
import datetime
import io
import multiprocessing
import os
import traceback
from typing import NamedTuple
from unittest import mock

import pytest

torch = pytest.importorskip("torch")

import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed import fsdp
from torch.distributed.checkpoint import state_dict as states
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor, parallel

import gapless
import gapless.torch
from models import WIDTH, Decodes, Net, is_compressed, same_bits, tokens, with_compressed_copy


class Rank(NamedTuple):
    number: int
    count: int
    device: str
    mesh: DeviceMesh
    folder: object

    @property
    def tokens(self):
        return tokens(self.device, seed=self.number)


CHECKS = {}
WORLDS = ("cpu", 2), ("cpu", 3), ("cpu", 4), ("cuda:0", 2)


def check(*, ranks=(2,), gpu=True):
    def register(function):
        worlds = [w for w in WORLDS if w[1] in ranks and (gpu or w[0] == "cpu")]
        CHECKS[function.__name__] = function, worlds
        return function

    return register


def shard(model, rank, layers=None, **options):
    for module in (*(model.blocks if layers is None else layers), model):
        fsdp.fully_shard(module, **{"mesh": rank.mesh} | options)
    return model


def net(rank, dtype=torch.bfloat16, seed=0):
    return Net(seed, blocks=2).to(rank.device, dtype)


def sharded_pair(rank, model=None, compression=None, **options):
    pair = with_compressed_copy(net(rank) if model is None else model, **compression or {})
    return [shard(model, rank, **options) for model in pair]


def local(tensor):
    return tensor._local_tensor


def frozen_shards(model):
    """Of the matrices, which are what is compressed."""
    for module in model.modules():
        if isinstance(module, fsdp.FSDPModule):
            module.reshard()
    return [local(p) for p in model.parameters() if not p.requires_grad and p.ndim > 1]


def is_held_compressed(model):
    return all(not s.numel() or s.whole_array() is not None for s in frozen_shards(model))


def step(model, x):
    model.zero_grad()
    y = model(x)
    y = getattr(y, "logits", y)
    y.float().square().mean().backward()
    return [y, *(local(p.grad) for p in model.parameters() if p.requires_grad)]


def assert_same_steps(plain, packed, x, steps=2):
    for _ in range(steps):
        expected, found = step(plain, x), step(packed, x)
        assert len(expected) > 1
        assert all(same_bits(a, b) for a, b in zip(expected, found, strict=True))
    assert is_held_compressed(packed)


class CountedAllGather:
    """FSDP's interface for a custom all-gather."""

    def __init__(self, model):
        self.sizes = []
        for module in model.modules():
            if isinstance(module, fsdp.FSDPModule):
                module.set_custom_all_gather(self)

    def allocate(self, size, *, dtype, device):
        return torch.empty(*size, dtype=dtype, device=device)

    def __call__(self, output_tensor, input_tensor, group, async_op=False):
        self.sizes.append(output_tensor.nbytes)
        return dist.all_gather_into_tensor(output_tensor, input_tensor, group, async_op)


def share_gathered(plain, packed, x):
    """Once the ranks have agreed on sizes, after which gapless adds no collective."""
    assert_same_steps(plain, packed, x, steps=1)
    before, after = CountedAllGather(plain), CountedAllGather(packed)
    with mock.patch.object(
        dist, "all_gather_into_tensor", wraps=dist.all_gather_into_tensor
    ) as spy:
        assert_same_steps(plain, packed, x, steps=1)
    assert spy.call_count == 2 * len(before.sizes) == 2 * len(after.sizes)
    return sum(after.sizes) / sum(before.sizes)


def share_held(plain, packed):
    held = sum(shard.head.untyped_storage().nbytes() for shard in frozen_shards(packed))
    return held / sum(shard.nbytes for shard in frozen_shards(plain))


class Wide(nn.Module):
    def __init__(self, rank, dtype=torch.bfloat16, rows=(512, 500), seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.norm = nn.LayerNorm(256)
        self.blocks = nn.Sequential(*map(nn.Linear, (256, *rows), rows)).requires_grad_(False)
        for layer in self.blocks:
            nn.init.normal_(layer.weight, std=0.02)
        self.to(rank.device, dtype)

    def forward(self, x):
        return self.blocks(self.norm(x))


def activations(rank, dtype=torch.bfloat16):
    x = torch.randn(4, 256, generator=torch.Generator().manual_seed(rank.number))
    return x.to(rank.device, dtype)


def as_on_a_gpu():
    """Where a rank reads the others' notes only after a change of its own."""
    return mock.patch("gapless.torch._fsdp._can_wait_for_free", return_value=False)


def whole_state(model):
    return {name: entry.full_tensor() for name, entry in model.state_dict().items()}


def assert_same_state(expected, found):
    assert list(expected) == list(found)
    assert all(same_bits(expected[name], found[name]) for name in expected)


@check(ranks=(2, 3))
def each_rank_holds_and_gathers_a_third_less(rank):
    plain, packed = sharded_pair(rank, Wide(rank))
    assert share_held(plain, packed) < 0.7
    with as_on_a_gpu():
        assert share_gathered(plain, packed, activations(rank)) < 0.7
    assert share_held(plain, packed) < 0.7


@check(ranks=(2, 3))
def training_is_the_same_with_tied_weights_and_checkpointing(rank):
    for reshard, reentrant in (True, None), (False, None), (True, False), (True, True):
        plain, packed = sharded_pair(rank, reshard_after_forward=reshard)
        plain.reentrant = packed.reentrant = reentrant
        assert_same_steps(plain, packed, rank.tokens)
        assert packed.head.weight is packed.embedding.weight


@check()
def nothing_is_decoded_early_or_kept_after_resharding(rank):
    _, packed = sharded_pair(rank, Wide(rank))
    layer = packed.blocks[0]
    step(packed, activations(rank))
    with Decodes() as decodes:
        layer.unshard()
    weight = layer.weight
    assert is_compressed(weight)
    assert not decodes.sizes
    assert weight.frame.nbytes < 0.7 * weight.nbytes
    layer.reshard()
    assert weight.head.untyped_storage().nbytes() == 0
    with pytest.raises(gapless.Error, match="FSDP has freed"):
        weight.clone()


@check(ranks=(2, 3))
def shards_may_be_uneven_or_empty(rank):
    for options in {}, {"codec": "matrix"}:
        model = Wide(rank, rows=(31, 4096, 4, 4096, 1))
        plain, packed = sharded_pair(rank, model, options)
        with as_on_a_gpu():
            assert_same_steps(plain, packed, activations(rank))
        assert all(
            same_bits(*pair) for pair in zip(*map(frozen_shards, (plain, packed)), strict=True)
        )


@check(ranks=(3,))
def a_rank_gives_its_own_rows_as_in_plain_fsdp(rank):
    plain, packed = sharded_pair(rank, net(rank, seed=rank.number))
    assert_same_steps(plain, packed, rank.tokens)


@check()
def ranks_that_compress_differently_all_raise(rank):
    for options in {"codec": "matrix"}, {"exclude": "blocks.1"}:
        model = Wide(rank)
        gapless.torch.compress_model(model, **options if rank.number else {})
        with pytest.raises(gapless.Error, match="in different ways"):
            fsdp.fully_shard(model, mesh=rank.mesh)


@check(ranks=(2, 3))
def fused_products_read_the_gathered_frames(rank):
    plain, packed = sharded_pair(rank, Wide(rank), {"fused": True})
    expected = step(plain, activations(rank))
    with gapless.trace() as trace:
        found = step(packed, activations(rank))
    with torch.inference_mode():
        assert same_bits(packed(activations(rank)), found[0])
    assert [event.route for event in trace.events].count("fused") == 2 * rank.count
    for a, b in zip(expected, found, strict=True):
        assert (a.float() - b.float()).norm() < 0.02 * a.float().norm()


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.stack = nn.Parameter(torch.randn(8, 32, WIDTH), requires_grad=False)

    def forward(self, x, picks):
        products = torch.bmm(self.stack[picks], x[..., None])[..., 0]
        several = torch.bmm(x[:, None], self.stack[2:7].mT)
        return products, self.stack[picks[:1]].clone(), x @ self.stack[5].mT, several


@check(ranks=(2, 3))
def experts_are_picked_from_any_ranks_frame(rank):
    torch.manual_seed(0)
    experts = Experts().to(rank.device, torch.bfloat16)
    x = torch.randn(5, WIDTH).to(rank.device, torch.bfloat16)
    picks = torch.tensor([7, 0, 3, 4, -3], device=rank.device)
    for fused in False, True:
        plain, packed = sharded_pair(rank, copy.deepcopy(experts), {"fused": fused}, layers=[])
        (product, *expected), (fused_product, *found) = plain(x, picks), packed(x, picks)
        assert all(map(same_bits, expected, found))
        assert torch.allclose(product, fused_product, rtol=fused * 2**-6, atol=fused * 1e-2)


@check()
def mixed_precision_sends_the_narrower_dtype_compressed(rank):
    narrow, wide = torch.bfloat16, torch.float32
    for held, used, most in (wide, narrow, 0.7), (narrow, wide, 0.36), (narrow, narrow, 0.7):
        policy = fsdp.MixedPrecisionPolicy(param_dtype=used, reduce_dtype=wide)
        plain, packed = sharded_pair(rank, Wide(rank, held), mp_policy=policy)
        with as_on_a_gpu():
            assert share_gathered(plain, packed, activations(rank, held)) < most


@check()
def autocast_reads_the_frames_that_are_gathered_for_the_backward_pass(rank):
    plain, packed = sharded_pair(rank, net(rank, torch.float32))
    with torch.autocast(rank.mesh.device_type, torch.bfloat16):
        assert_same_steps(plain, packed, rank.tokens)


@check()
def offloaded_shards_are_frames_on_the_host(rank):
    offload = fsdp.CPUOffloadPolicy(pin_memory=rank.device != "cpu")
    for dtype in torch.bfloat16, torch.float32:
        policy = fsdp.MixedPrecisionPolicy(param_dtype=torch.bfloat16)
        model = Wide(rank, dtype, rows=(512, 501))
        plain, packed = sharded_pair(rank, model, offload_policy=offload, mp_policy=policy)
        assert_same_steps(plain, packed, activations(rank))
        assert all(shard.frame.is_cpu for shard in frozen_shards(packed))
        assert share_held(plain, packed) < 0.86


@check()
def a_model_on_the_cpu_moves_to_the_mesh_and_stays_frozen(rank):
    plain, packed = sharded_pair(rank, Net(blocks=2).bfloat16())
    assert not packed.embedding.weight.requires_grad
    assert_same_steps(plain, packed, rank.tokens)


@check(ranks=(4,))
def hybrid_sharding_and_resharding_to_fewer_ranks_work(rank):
    grid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard"))
    alone = init_device_mesh("cpu", (4, 1), mesh_dim_names=("replicate", "shard"))
    for options in {"mesh": grid}, {"mesh": alone}, {"reshard_after_forward": 2}:
        with as_on_a_gpu():
            assert_same_steps(*sharded_pair(rank, **options), rank.tokens)


@check(gpu=False)
def compiled_layers_give_the_same_steps(rank):
    plain, packed = sharded_pair(rank)
    for block in (*plain.blocks, *packed.blocks):
        block.up.compile(backend="aot_eager", fullgraph=True)
        block.down.forward = torch.compile(block.down.forward, backend="aot_eager", fullgraph=True)
    assert_same_steps(plain, packed, rank.tokens)


@check(ranks=(2, 3), gpu=False)
def a_full_state_dict_is_plain_and_loads_weights_that_need_longer_frames(rank):
    source = Wide(rank, rows=(4096, 2), seed=1)
    for broadcast in False, True:
        model = Wide(rank, rows=(4096, 2))
        for layer in model.blocks:
            layer.weight.fill_(1)
        plain, packed = sharded_pair(rank, model)
        options = states.StateDictOptions(full_state_dict=True, broadcast_from_rank0=broadcast)
        with as_on_a_gpu():
            assert_same_steps(plain, packed, activations(rank), steps=1)
            for model in plain, packed:
                given = {} if broadcast and rank.number else source.state_dict()
                states.set_model_state_dict(model, given, options=options)
            assert_same_steps(plain, packed, activations(rank))
        assert_same_state(source.state_dict(), states.get_model_state_dict(packed, options=options))


@check(ranks=(2, 3))
def distributed_checkpoints_pass_between_plain_and_compressed_models(rank):
    saved = sharded_pair(rank, net(rank, seed=1))
    loaded = sharded_pair(rank)
    assert_same_steps(*loaded, rank.tokens, steps=1)
    for index, (source, target) in enumerate(zip(saved, loaded[::-1], strict=True)):
        dcp.save(source.state_dict(), checkpoint_id=(path := rank.folder / f"checkpoint{index}"))
        dcp.load(target.state_dict(), checkpoint_id=path)
    assert is_held_compressed(saved[1])
    assert_same_steps(saved[0], loaded[1], rank.tokens)
    assert_same_steps(loaded[0], saved[1], rank.tokens)


@check()
def a_rank_reads_saves_and_assigns_its_shards_with_no_collective(rank):
    plain, packed = sharded_pair(rank, net(rank, seed=1))
    if rank.number == 0:
        assert all(map(same_bits, frozen_shards(plain), frozen_shards(packed)))
    torch.save(packed.state_dict(), file := io.BytesIO())
    for assign in False, True:
        _, other = sharded_pair(rank)
        state = torch.load(io.BytesIO(file.getvalue()))
        del state["head.weight"], state["embedding.weight"]
        other.load_state_dict(state, assign=assign, strict=False)
        other.embedding.weight.copy_(plain.embedding.weight)
        assert_same_steps(plain, other, rank.tokens)


@check()
def writes_and_casts_of_the_shards_reach_the_next_step(rank):
    model = Wide(rank)
    model.blocks[0].weight.fill_(0.01)
    plain, packed = sharded_pair(rank, model)
    plain.float(), packed.float()
    x = activations(rank, torch.float32)
    assert_same_steps(plain, packed, x, steps=1)
    noise = torch.randn_like(local(plain.blocks[0].weight))
    for model in plain, packed:
        local(model.blocks[0].weight).add_(noise)
        model.blocks[1].weight.data += 1
    with as_on_a_gpu():
        assert_same_steps(plain, packed, x)


@check()
def a_write_to_the_unsharded_weight_lasts_until_it_is_freed(rank):
    plain, packed = sharded_pair(rank, Wide(rank))
    x = activations(rank)
    assert_same_steps(plain, packed, x, steps=1)
    for layer in plain.blocks[0], packed.blocks[0]:
        layer.unshard()
        layer.weight.mul_(2)
    assert same_bits(plain(x), packed(x))
    assert_same_steps(plain, packed, x)


@check(gpu=False)
def a_shard_that_outgrows_its_slot_on_one_rank_is_never_read_in_part(rank):
    model = Wide(rank, rows=(512,))
    model.blocks[0].weight.fill_(0.01)
    plain, packed = sharded_pair(rank, model)
    _, unaware = sharded_pair(rank, Wide(rank, rows=(512,)))
    local(unaware.blocks[0].weight).fill_(0.01)
    for model in plain, packed, unaware:
        model(activations(rank))
        if rank.number == 0:
            torch.manual_seed(0)
            local(model.blocks[0].weight).normal_()
    assert_same_steps(plain, packed, activations(rank))
    with as_on_a_gpu(), pytest.raises(gapless.Error, match=None if rank.number else "some ranks"):
        unaware(activations(rank))


@check()
def lora_on_a_pretrained_mixture_of_experts_trains_and_resumes(rank):
    import peft
    import transformers

    from gapless.transformers import GaplessConfig

    path = rank.folder / "mixture"
    torch.manual_seed(0)
    config = transformers.Qwen3MoeConfig(
        vocab_size=200,
        hidden_size=WIDTH,
        moe_intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=2,
        num_experts=8,
        num_experts_per_tok=2,
    )
    transformers.Qwen3MoeForCausalLM(config).bfloat16().save_pretrained(path)
    dist.barrier()

    def prepared(**options):
        base = transformers.AutoModelForCausalLM.from_pretrained(
            path, attn_implementation="eager", **options
        )
        torch.manual_seed(0)
        lora = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
        return shard(peft.get_peft_model(base, lora), rank, base.model.layers)

    def trained(model):
        optimizer = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=0.5)
        results = step(model, rank.tokens)
        if rank.device == "cpu":  # gloo has only some of DTensor's collectives for CUDA
            results.append(local(nn.utils.clip_grad_norm_(model.parameters(), 1e-4)))
        optimizer.step()
        return results

    plain, packed = prepared(), prepared(quantization_config=GaplessConfig())
    for _ in range(2):
        assert all(map(same_bits, trained(plain), trained(packed)))
    layer = packed.base_model.model.model.layers[0]
    assert is_compressed(local(layer.mlp.experts.down_proj))
    assert is_compressed(local(layer.self_attn.q_proj.base_layer.weight))

    resumed = prepared(quantization_config=GaplessConfig())
    peft.set_peft_model_state_dict(resumed, peft.get_peft_model_state_dict(packed))
    assert all(map(same_bits, trained(plain), trained(resumed)))


@check(ranks=(2, 3))
def a_sharded_model_is_compressed_and_decompressed_between_steps(rank):
    plain, packed = (shard(Wide(rank, rows=(4096, 2)), rank) for _ in range(2))
    x = activations(rank)
    for codec in "lossless", "matrix":
        packed(x)  # which leaves the root unsharded
        report = gapless.torch.compress_model(packed, codec=codec)
        assert report.compressed == ["blocks.0.weight", "blocks.1.weight"]
        assert report.ratio > 1.25
        assert_same_steps(plain, packed, x)
    with pytest.raises(gapless.Error, match="after fully_shard"):
        gapless.torch.compress_model(packed, offload=True)
    gapless.torch.decompress_model(packed)
    assert not any(map(is_compressed, frozen_shards(packed)))
    for model in plain, packed:
        model.requires_grad_()
    assert all(map(same_bits, step(plain, x), step(packed, x)))


@check()
def training_a_compressed_shard_raises_and_a_trainable_weight_warns(rank):
    _, packed = sharded_pair(rank, Wide(rank))
    packed.requires_grad_()
    with pytest.raises(gapless.Error, match="cannot be trained"):
        packed(activations(rank))
    _, packed = with_compressed_copy(Wide(rank))
    with pytest.warns(UserWarning, match="trainable weight"):
        shard(packed.requires_grad_(), rank)


@check()
def what_would_make_a_weight_plain_raises_on_every_rank(rank):
    def split(style):
        return lambda layer: parallel.parallelize_module(layer, rank.mesh, style)

    for attempt, cause in (
        (split(parallel.ColwiseParallel()), "tensor parallelism"),
        (split(parallel.RowwiseParallel()), "tensor parallelism"),
        (lambda m: distribute_tensor(m.weight, rank.mesh, [Shard(0)]), "distribute_tensor"),
        (
            lambda m: fsdp.FullyShardedDataParallel(m, device_id=torch.device(rank.device)),
            "use fully_shard",
        ),
    ):
        plain, packed = with_compressed_copy(Wide(rank).blocks[0])
        with pytest.raises(gapless.Error, match=cause):
            attempt(packed)
        assert is_compressed(packed.weight)
        assert same_bits(packed.weight, plain.weight)
    with pytest.raises(gapless.Error, match="along axis 1"):
        fsdp.fully_shard(packed, mesh=rank.mesh, shard_placement_fn=lambda p: Shard(p.ndim - 1))
    _, packed = with_compressed_copy(plain, offload=True)
    with pytest.raises(gapless.Error, match="CPUOffloadPolicy"):
        fsdp.fully_shard(packed, mesh=rank.mesh)


@check(gpu=False)
def an_entry_of_a_state_dict_can_still_be_distributed(rank):
    plain, packed = with_compressed_copy(Wide(rank).blocks[0])
    scattered = distribute_tensor(packed.state_dict()["weight"], rank.mesh, [Shard(0)])
    assert same_bits(scattered.full_tensor(), plain.weight)


def one_rank(number, count, device, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    if device != "cpu":
        torch.cuda.set_device(device)
    dist.init_process_group(
        "gloo",
        init_method=f"file://{folder / 'meeting'}",
        rank=number,
        world_size=count,
        timeout=datetime.timedelta(seconds=120),
    )
    # For CUDA, `init_device_mesh` would make a group for NCCL, which refuses to share a GPU.
    mesh = DeviceMesh.from_group(dist.group.WORLD, torch.device(device).type)
    rank = Rank(number, count, device, mesh, folder)
    for name, (function, worlds) in CHECKS.items():
        if (device, count) in worlds:
            try:
                function(rank)
                outcome = ""
            except (Exception, pytest.fail.Exception):
                outcome = traceback.format_exc()
            (folder / f"{name}.{number}").write_text(outcome)
            dist.barrier()
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """Gives each rank's traceback for a check, which is empty if it passed."""
    runs = {}
    multiprocessing.set_forkserver_preload(["torch._dynamo", "torch.distributed.checkpoint"])

    def of(name, device, count):
        if (device, count) not in runs:
            runs[device, count] = folder = tmp_path_factory.mktemp("ranks")
            method = "forkserver" if device == "cpu" else "spawn"
            torch.multiprocessing.start_processes(
                one_rank, (count, device, folder), count, start_method=method
            )
        return [(runs[device, count] / f"{name}.{number}").read_text() for number in range(count)]

    return of


@pytest.mark.parametrize(
    ("name", "device", "count"),
    [
        pytest.param(name, *world, marks=[pytest.mark.gpu] * (world[0] != "cpu"))
        for world in WORLDS
        for name, (_, worlds) in CHECKS.items()
        if world in worlds
    ],
)
def test_under_fully_shard(name, device, count, outcomes):
    failures = [outcome for outcome in outcomes(name, device, count) if outcome]
    assert not failures, "\n".join(failures)


def test_aot_inductor_refuses_weights_that_are_in_frames(device, tmp_path):
    layer = nn.Sequential(nn.Linear(WIDTH, WIDTH)).to(device).requires_grad_(False)
    _, packed = with_compressed_copy(layer)
    program = torch.export.export(packed, (torch.ones(WIDTH, device=device),), strict=True)
    with pytest.raises(gapless.Error, match="AOTInductor"):
        torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "a.pt2"))
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript_runs_a_compressed_model_but_refuses_to_save_it(tmp_path):
    plain, packed = with_compressed_copy(
        nn.Sequential(nn.Linear(WIDTH, WIDTH)).requires_grad_(False)
    )
    x = torch.ones(WIDTH)
    for script in torch.jit.script(packed), torch.jit.trace(packed, x):
        assert same_bits(script(x), plain(x))
        for file in tmp_path / "model.pt", io.BytesIO():
            with pytest.raises(gapless.Error, match="TorchScript"):
                torch.jit.save(script, file)
    assert not list(tmp_path.iterdir())
    torch.jit.save(torch.jit.script(plain), tmp_path / "model.pt")
