"""A model with compressed weights behaves as the plain one does."""

import copy
import gc
import io
import weakref

import pytest

import gapless

torch = pytest.importorskip("torch")

import safetensors.torch
from torch import nn

from gapless.torch import compress_model, decompress_model
from models import (
    WIDTH,
    CastingLinear,
    Decodes,
    Int8Linear,
    Net,
    assert_same_step,
    is_compressed,
    outputs_and_gradients,
    same_bits,
    tokens,
    with_compressed_copy,
)


@pytest.fixture(autouse=True)
def _repeatable(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    torch.manual_seed(0)


@pytest.mark.parametrize("offload", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_outputs_and_gradients_keep_every_bit(dtype, offload, device):
    plain, packed = with_compressed_copy(Net().to(device, dtype), offload=offload)
    assert is_compressed(packed.blocks[0].up.weight)
    for seed in range(3):
        assert_same_step(plain, packed, tokens(device, seed))
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert same_bits(plain(tokens(device)), packed(tokens(device)))


LAYERS = {
    "conv2d": (lambda: nn.Conv2d(16, 32, 3, groups=2), (2, 16, 9, 9)),
    "channels last": (
        lambda: nn.Conv2d(16, 32, 3).to(memory_format=torch.channels_last),
        (2, 16, 9, 9),
    ),
    "conv3d": (lambda: nn.Conv3d(8, 16, 3), (1, 8, 5, 5, 5)),
    "transposed": (lambda: nn.ConvTranspose2d(16, 32, 3), (2, 16, 5, 5)),
    "attention": (lambda: nn.TransformerEncoderLayer(WIDTH, 4, 128, dropout=0), (5, 2, WIDTH)),
    "int8": (Int8Linear, (32, WIDTH)),
    "int8 buffer": (lambda: Int8Linear(as_buffer=True), (32, WIDTH)),
    "e4m3": (lambda: CastingLinear(WIDTH, WIDTH).to(torch.float8_e4m3fn), (8, WIDTH)),
    "e5m2": (lambda: CastingLinear(WIDTH, WIDTH).to(torch.float8_e5m2), (8, WIDTH)),
}


@pytest.mark.parametrize("kind", LAYERS)
def test_each_kind_of_layer_is_exact_and_keeps_no_decoded_weight(kind, device):
    make, shape = LAYERS[kind]
    plain, packed = with_compressed_copy(make().to(device).requires_grad_(False))
    x = torch.randn(shape, device=device, requires_grad=True)
    assert_same_step(plain, packed, x)
    with Decodes() as decodes:
        y = packed(x)
    assert y.requires_grad
    assert decodes.storages
    assert not decodes.live


def test_autocast_is_exact_and_keeps_no_cast_weight(device):
    plain, packed = with_compressed_copy(Net().to(device))
    with torch.autocast(torch.device(device).type, torch.bfloat16):
        assert_same_step(plain, packed, tokens(device))
        with Decodes() as decodes:
            y = packed(tokens(device))
        assert y.dtype == torch.bfloat16
        assert decodes.storages
        assert not decodes.live


@pytest.mark.parametrize("offload", [False, True])
@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing_is_exact(reentrant, offload, device):
    plain, packed = with_compressed_copy(Net().to(device), offload=offload)
    plain.reentrant = packed.reentrant = reentrant
    for _ in range(3):
        assert_same_step(plain, packed, tokens(device))


def test_the_report_counts_ties_once_and_says_why_a_layer_was_left(device):
    model = nn.ModuleDict(
        {
            "net": Net(blocks=1).bfloat16(),
            "trainable": nn.Linear(WIDTH, WIDTH),
            "tiny": nn.Linear(2, 2),
            "renormed": nn.Embedding(WIDTH, WIDTH, max_norm=1),
            "computed": nn.utils.parametrizations.weight_norm(nn.Linear(WIDTH, WIDTH)),
            "gaps": nn.Linear(WIDTH, WIDTH),
        }
    ).to(device)
    model["empty"] = nn.Linear(WIDTH, WIDTH, device="meta")
    model.requires_grad_(False)["trainable"].requires_grad_()
    model["gaps"].weight.data = torch.randn(WIDTH, 2 * WIDTH, device=device)[:, ::2]
    report = compress_model(model)

    names = "embedding", "head", "blocks.0.up", "blocks.0.down", "mix"
    assert report.compressed == [f"net.{name}.weight" for name in names]
    assert report.plain_bytes == 2 * WIDTH * (200 + 9 * WIDTH)
    assert 1.4 < report.ratio < 1.6
    reasons = {
        "trainable": "trainable",
        "tiny": "does not shrink",
        "renormed": "max_norm",
        "computed": "computed",
        "gaps": "gaps",
        "empty": "meta",
    }
    assert report.skipped.keys() == {f"{name}.weight" for name in reasons}
    for name, reason in reasons.items():
        assert reason in report.skipped[f"{name}.weight"]
        assert not is_compressed(model[name].weight)
    assert "skipped tiny.weight: it does not shrink" in str(report)


def test_misuse_is_named():
    with pytest.warns(UserWarning, match="requires_grad_"):
        compress_model(nn.Linear(WIDTH, WIDTH))
    with pytest.raises(gapless.Error, match=r"Module, not a dict"):
        compress_model({})
    with pytest.raises(gapless.Error, match="not a device"):
        compress_model(Net(), device="meta")
    weight = with_compressed_copy(Net())[1].mix.weight
    with pytest.raises(gapless.Error, match=r"no address.*clone"):
        gapless.compress(weight)
    (other := torch.zeros(1)).data = weight.data
    with pytest.raises(RuntimeError, match="no address"):
        other.sum()
    with pytest.raises(gapless.Error, match="decompress_model"):
        weight.transpose_(0, 1)
    with pytest.raises(ValueError, match="read-only"):
        weight.numpy()[0] = 0
    view = (model := Net()).mix.weight[0]
    with pytest.warns(UserWarning, match="make any optimizer again"):
        compress_model(model)
    assert torch.equal(view, model.mix.weight[0])


@pytest.mark.parametrize("offload", [False, True])
def test_it_is_reversible_and_parameters_stay_the_same_objects(offload, device):
    plain, model = Net().to(device), Net().to(device)
    before = list(model.parameters())
    model.mix.weight.note = "kept"
    first, again = (compress_model(model, offload=offload) for _ in range(2))
    assert first == again
    assert model.head.weight is model.embedding.weight
    assert (
        model.head.weight.data_ptr() == model.head.weight.data.data_ptr() != before[-2].data_ptr()
    )
    assert model.to(device).mix.weight.note == "kept"
    decompress_model(model)
    assert all(a is b for a, b in zip(before, model.parameters(), strict=True))
    assert all(type(p) is nn.Parameter and p._base is None for p in before)
    assert vars(model.mix).keys() == vars(plain.mix).keys()
    assert vars(model.mix.weight) == {"note": "kept"}
    assert_same_step(plain, model, tokens(device))


def test_plain_values_and_a_dropped_model_are_freed_without_the_collector(device):
    model = Net().to(device)
    gc.disable()
    try:
        plain = weakref.ref(model.mix.weight.untyped_storage())
        compress_model(model)
        assert plain() is None
        frame = weakref.ref(model.mix.weight.frame.untyped_storage())
        del model
        assert frame() is None
    finally:
        gc.enable()


READS = {
    "row": lambda w: w[3],
    "slice": lambda w: w.T[5:40:3, 7:],
    "rows": lambda w: w[[4, 1]],
    "chunk": lambda w: w.chunk(3)[2],
    "reshape": lambda w: w.T.reshape(-1),
    "bits": lambda w: w[2:].view(torch.int16)[1],
    "expand": lambda w: w[1].expand(3, WIDTH),
    "rounded": lambda w: w.bfloat16().float().T,
    "cast of a part": lambda w: w[1:].half(),
    "cast of bits": lambda w: w.view(torch.int32).double(),
    "scaled in place": lambda w: w.half().mul_(3)[1:].add_(1),
    "cat": lambda w: torch.cat([w, w.data]),
    "list": lambda w: torch.tensor(w[0].tolist()),
    "numpy": lambda w: torch.from_numpy(w.cpu().numpy().copy()),
    "dlpack": torch.from_dlpack,
    "copy": copy.deepcopy,
}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("read", READS)
def test_a_weight_reads_as_a_tensor(read, mode, device):
    plain, packed = (m.blocks[0].up.weight for m in with_compressed_copy(Net().to(device)))
    assert isinstance(packed, nn.Parameter)
    with mode():
        assert same_bits(READS[read](packed), READS[read](plain))
    assert same_bits(packed, plain)


WRITES = {
    "add": lambda layer: setattr(layer.weight, "data", layer.weight.data.add_(0.5)),
    "row": lambda layer: layer.weight.data[3].zero_(),
    "items": lambda layer: layer.weight.__setitem__(([1, 5], slice(2, 9)), 7),
    "out": lambda layer: torch.mul(layer.weight, layer.weight, out=layer.weight),
    "list": lambda layer: torch._foreach_mul_([layer.weight, layer.bias], 3),
    "data": lambda layer: setattr(layer.weight, "data", layer.weight.flip(0).T.contiguous().T),
}


@pytest.mark.parametrize("offload", [False, True])
@pytest.mark.parametrize("write", WRITES)
def test_a_write_lands_in_the_weight_and_not_in_earlier_copies(write, offload, device):
    plain, packed = with_compressed_copy(Net().to(device), offload=offload)
    assert_same_step(plain, packed, tokens(device))
    weight = packed.blocks[0].up.weight
    copies = weight.clone(), weight.double(), copy.deepcopy(weight)
    for model in (plain, packed):
        WRITES[write](model.blocks[0].up)
    assert is_compressed(weight)
    assert not same_bits(weight, copies[0])
    assert all(same_bits(other.float(), copies[0]) for other in copies)
    assert_same_step(plain, packed, tokens(device))


def test_state_dicts_load_both_ways_and_save_as_plain_files(device, tmp_path):
    plain, packed = with_compressed_copy(Net().to(device))
    with Decodes() as decodes:
        state = packed.state_dict()
    assert not decodes.storages
    assert list(state) == list(plain.state_dict())

    torch.save(state, file := io.BytesIO())
    safetensors.torch.save_model(packed, tmp_path / "model.safetensors")
    pickled = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert pickled["head.weight"].data_ptr() == pickled["embedding.weight"].data_ptr()
    for load in (
        lambda model: model.load_state_dict(state),
        lambda model: model.load_state_dict(pickled),
        lambda model: safetensors.torch.load_model(model, tmp_path / "model.safetensors"),
    ):
        for other in with_compressed_copy(Net(seed=5).to(device)):
            load(other)
            assert_same_step(plain, other, tokens(device))


def test_a_copied_model_stays_compressed_and_a_pickled_one_is_plain(device):
    plain, packed = with_compressed_copy(Net().to(device))
    copied = copy.deepcopy(packed)
    torch.save(packed, file := io.BytesIO())
    del packed
    assert b"gapless" not in file.getvalue()
    pickled = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert is_compressed(copied.head.weight)
    for model in (plain, copied, pickled):
        assert model.half().head.weight is model.embedding.weight
        assert_same_step(plain, model, tokens(device))


@pytest.mark.parametrize("offload", [False, True])
def test_to_moves_and_casts_a_model_and_leaves_it_compressed(offload, device):
    plain, packed = with_compressed_copy(Net(), offload=offload)
    graph = packed(tokens())
    for change in (
        lambda model: model.to(device),
        lambda model: model.to(torch.bfloat16),
        lambda model: model.to("cpu", torch.float32),
        lambda model: model.to(device, torch.float16),
    ):
        weight = change(packed).head.weight
        assert weight is packed.embedding.weight
        assert weight.frame.nbytes < weight.nbytes
        assert weight.frame.device == (torch.device("cpu") if offload else weight.device)
        assert_same_step(change(plain), packed, tokens(weight.device))
    del graph
    assert packed.to("meta").mix.weight.is_meta


def test_a_weight_that_is_thawed_trains(device):
    models = with_compressed_copy(Net().to(device))
    for model in models:
        optimizer = torch.optim.AdamW(model.requires_grad_().parameters(), foreach=False)
        outputs_and_gradients(model, tokens(device))
        optimizer.step()
        assert model.half().mix.weight.grad.dtype == torch.float16
    assert_same_step(*models, tokens(device))
