"""Weights that torchao or Quanto has quantised, beside the same model left uncompressed."""

import copy
import gc
import io
from functools import partial

import pytest

torch = pytest.importorskip("torch")
ao = pytest.importorskip("torchao.quantization")
quanto = pytest.importorskip("optimum.quanto")
transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft")

from safetensors.torch import load_file, save_file
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor
from torchao.kernel import intmm

import gapless
from gapless.torch import compress_model, decompress_model
from models import Decodes, is_compressed, same_bits

# On a GPU, Quanto builds its Marlin extension for float8 layers whose sides are multiples of 64.
WIDTH, HIDDEN = 160, 352
WEIGHTS = ["0.weight", "2.weight"]
AUTO = transformers.AutoModelForCausalLM


def activations(device, width=WIDTH):
    x = torch.randn(32, width, generator=torch.Generator().manual_seed(1))
    return x.to(device, torch.bfloat16)


def by_torchao(config, **options):
    """By default a config would change the compiler's settings for all later tests."""
    return partial(ao.quantize_, config=config(set_inductor_config=False, **options))


def by_quanto(weights, activation_type=None):
    def quantize(model):
        quanto.quantize(model, weights=weights, activations=activation_type)
        if activation_type is not None:
            with torch.no_grad(), quanto.Calibration(streamline=False):
                model(activations(model[0].weight.device))
        quanto.freeze(model)

    return quantize


INT8_DYNAMIC = ao.Int8DynamicActivationInt8WeightConfig
FLOAT8_DYNAMIC = ao.Float8DynamicActivationFloat8WeightConfig
SCHEMES = {
    "ao-int8": by_torchao(ao.Int8WeightOnlyConfig),
    "ao-int8-groups": by_torchao(ao.Int8WeightOnlyConfig, granularity=ao.PerGroup(32)),
    "ao-int8-dynamic": by_torchao(INT8_DYNAMIC),
    "ao-int8-asymmetric": by_torchao(INT8_DYNAMIC, act_mapping_type=ao.MappingType.ASYMMETRIC),
    "ao-intx": partial(ao.quantize_, config=ao.IntxWeightOnlyConfig()),
    "ao-float8": by_torchao(ao.Float8WeightOnlyConfig),
    "ao-float8-dynamic": by_torchao(FLOAT8_DYNAMIC),
    "quanto-int8": by_quanto(quanto.qint8),
    "quanto-int8-activations": by_quanto(quanto.qint8, quanto.qint8),
    "quanto-float8": by_quanto(quanto.qfloat8),
    "quanto-float8-activations": by_quanto(quanto.qfloat8, quanto.qfloat8),
}
every_scheme = pytest.mark.parametrize("scheme", SCHEMES)
each_library = pytest.mark.parametrize("scheme", ["ao-int8", "quanto-int8"])


@pytest.fixture(autouse=True)
def _fresh(monkeypatch):
    """The CPU has the product for float8 activations too, though torchao asks for a GPU."""
    monkeypatch.setattr(ao.quant_api, "_check_hardware_support", lambda _: None)
    torch._dynamo.reset()


def mlp(scheme, device="cpu", seed=0, sides=(WIDTH, HIDDEN)):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(*sides), nn.GELU(), nn.Linear(*sides[::-1]))
    for layer in model[::2]:
        nn.init.normal_(layer.weight, std=0.05)
    model.to(device, torch.bfloat16).requires_grad_(False)
    SCHEMES.get(scheme, scheme)(model)
    return model


def pair(scheme, device="cpu", **options):
    plain, packed = mlp(scheme, device), mlp(scheme, device)
    assert compress_model(packed, **options).compressed == WEIGHTS
    return plain, packed


def payload(layer):
    return layer.weight._data if hasattr(layer.weight, "_data") else layer.weight.qdata


def has_frames(model):
    found = [payload(layer) for layer in model[::2]]
    return all(is_compressed(one) and one._storage.coding is not None for one in found)


def output(model, x):
    y = model(x)
    return y.dequantize() if isinstance(y, quanto.QTensor) else y


def assert_same_output(plain, packed, device="cpu"):
    with torch.no_grad():
        assert same_bits(*(output(model, activations(device)) for model in (plain, packed)))


def input_gradient(model, device):
    x = activations(device).requires_grad_()
    return torch.autograd.grad(output(model, x).float().square().sum(), x)[0]


def reloaded(value):
    torch.save(value, file := io.BytesIO())
    assert b"gapless" not in file.getvalue()
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@every_scheme
@pytest.mark.parametrize("offload", [False, True])
def test_outputs_keep_every_bit(scheme, offload, device):
    plain, packed = pair(scheme, device, offload=offload)
    assert type(packed[0].weight) is type(plain[0].weight)
    assert_same_output(plain, packed, device)
    with torch.inference_mode():
        assert_same_output(plain, packed, device)
    assert has_frames(packed)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "granularity",
    [ao.PerRow(), [ao.PerBlock([1, 128]), ao.PerBlock([128, 128])]],
    ids=["rows", "blocks in Triton"],
)
def test_float8_kernels_of_the_gpu_get_real_memory(granularity):
    scheme = by_torchao(FLOAT8_DYNAMIC, granularity=granularity)
    plain, packed = (mlp(scheme, "cuda", sides=(256, 512)) for _ in range(2))
    assert compress_model(packed).compressed == WEIGHTS
    x = activations("cuda", 256)
    with torch.no_grad():
        assert same_bits(plain(x), packed(x))


@pytest.mark.parametrize("scheme", [s for s in SCHEMES if not s.endswith(("dynamic", "metric"))])
def test_the_inputs_gradient_is_the_same_and_no_decoded_payload_waits_for_it(scheme, device):
    plain, packed = pair(scheme, device)
    assert same_bits(input_gradient(plain, device), input_gradient(packed, device))
    with Decodes() as decodes:
        y = packed(activations(device).requires_grad_())
    assert y.requires_grad
    assert decodes.sizes
    assert not decodes.live


@every_scheme
def test_the_report_counts_payloads_and_scales(scheme):
    model = mlp(scheme)
    before = compress_model(model, exclude="weight")
    assert before.skipped == dict.fromkeys(WEIGHTS, "it is excluded")
    assert 1 < before.left_plain["0.weight"] / (WIDTH * HIDDEN) < 1.2

    report = compress_model(model)
    saved = sum(payload(layer).nbytes - payload(layer).frame.nbytes for layer in model[::2])
    assert report.model_bytes_before == before.model_bytes_after
    assert report.model_bytes_after == report.model_bytes_before - saved
    assert report.ratio > (1.15 if "float8" in scheme else 1.01)
    assert compress_model(model) == report


@each_library
def test_decompressing_leaves_the_same_parameter_and_nothing_of_gapless(scheme, device):
    plain, model = mlp(scheme, device), mlp(scheme, device)
    weight = model[0].weight
    compress_model(model)
    decompress_model(model)
    assert model[0].weight is weight
    assert type(payload(model[0])) is torch.Tensor
    assert vars(model[0]).keys() == vars(plain[0]).keys()
    assert_same_output(plain, model, device)


@each_library
def test_a_fused_model_gives_quantised_weights_the_default_codec(scheme, device):
    plain, packed = pair(scheme, device, fused=True)
    assert compress_model(packed, fused=True) == compress_model(mlp(scheme, device))
    assert_same_output(plain, packed, device)


@pytest.mark.parametrize("scheme", ["ao-int8", "ao-float8", "quanto-int8", "quanto-float8"])
@pytest.mark.parametrize("offload", [False, True])
def test_a_model_moves_compressed(scheme, offload, device):
    plain, packed = mlp(scheme).to(device), mlp(scheme)
    assert compress_model(packed, device=device, offload=offload).compressed == WEIGHTS
    for place in (device, "cpu", device):
        assert_same_output(plain.to(place), packed.to(place), place)
        assert has_frames(packed)
        assert payload(packed[0]).frame.device == torch.device("cpu" if offload else place)


def test_a_deep_copy_is_compressed_and_independent(device):
    """Quanto's weights cannot be deep-copied at all."""
    plain, packed = pair("ao-int8", device)
    twin, other = copy.deepcopy(packed), mlp("ao-int8", device, seed=1)
    packed.load_state_dict(other.state_dict())
    assert has_frames(twin)
    assert has_frames(packed)
    assert_same_output(plain, twin, device)
    assert_same_output(other, packed, device)


@each_library
@pytest.mark.parametrize("assign", [False, True])
def test_a_state_dict_is_the_librarys_own(scheme, assign, device):
    plain, packed = pair(scheme, device)
    for entries in (packed.state_dict(), reloaded(packed.state_dict())):
        assert list(entries) == list(plain.state_dict())
        other = mlp(scheme, device, seed=1)
        other.load_state_dict(entries, assign=assign)
        assert list(other.state_dict()) == list(plain.state_dict())
        assert_same_output(plain, other, device)
    del entries, other
    gc.collect()
    assert_same_output(plain, packed, device)
    assert has_frames(packed)


def test_quantos_model_pickles_and_saves_as_an_ordinary_one(device, tmp_path):
    plain, packed = pair("quanto-float8", device)
    assert_same_output(plain, reloaded(packed), device)
    save_file(packed.state_dict(), tmp_path / "model.safetensors")
    saved = load_file(tmp_path / "model.safetensors")
    assert all(same_bits(saved[name], entry) for name, entry in plain.state_dict().items())


@each_library
@pytest.mark.parametrize("is_one_object", [True, False])
def test_tied_weights_share_a_frame_and_count_once(scheme, is_one_object, device):
    plain, packed = (mlp(scheme, sides=(WIDTH, WIDTH)) for _ in range(2))
    for model in (plain.to(device), packed):
        weight = model[0].weight
        model[2].weight = weight if is_one_object else nn.Parameter(weight, requires_grad=False)
    for _ in range(2):
        report = compress_model(packed, device=device)
        assert report.compressed == WEIGHTS
        assert payload(packed[0]).frame.data_ptr() == payload(packed[2]).frame.data_ptr()
        assert report.plain_bytes < 1.1 * WIDTH * WIDTH
        assert_same_output(plain, packed, device)


@pytest.mark.parametrize(
    "scheme", ["ao-int8", "ao-int8-dynamic", "ao-float8-dynamic", "quanto-int8"]
)
def test_a_compiled_model_follows_compressing(scheme, device, monkeypatch):
    monkeypatch.setattr(intmm, "_is_device", lambda *_: False)  # the GPU's int8 product
    model, x = mlp(scheme, device), activations(device)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    with torch.no_grad():
        before = compiled(x)
        compress_model(model)
        with gapless.trace() as trace:
            assert same_bits(compiled(x), before)
    assert trace.events


@pytest.mark.gpu
@pytest.mark.parametrize("scheme", ["ao-int8", "ao-int8-dynamic", "ao-float8-dynamic"])
def test_inductor_compiles_torchaos_products(scheme):
    plain, packed = (torch.compile(model, fullgraph=True) for model in pair(scheme, "cuda"))
    with torch.no_grad():
        x = activations("cuda")
        torch.testing.assert_close(packed(x), plain(x), rtol=0.05, atol=0.05)


def test_quantos_convolution_keeps_every_bit(device):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(64, 64, 3)).to(device)
    nn.init.normal_(model[0].weight)
    SCHEMES["quanto-float8"](model)
    x = torch.randn(2, 64, 8, 8, device=device)
    before = model(x)
    assert compress_model(model).compressed == ["0.weight"]
    assert same_bits(model(x), before)


def test_a_payload_that_does_not_shrink_stays_plain():
    model = mlp("ao-int8")
    payload(model[0]).random_(-128, 128)
    assert compress_model(model, offload=True).compressed == WEIGHTS
    for _ in range(2):
        assert compress_model(model).skipped == {"0.weight": "it does not shrink"}
        assert type(payload(model[0])) is torch.Tensor


class Repacked(quanto.WeightQBytesTensor):
    """Stands for Marlin's subclass, which needs an extension that takes minutes to build."""

    @staticmethod
    def __tensor_unflatten__(*parts):
        made = quanto.WeightQBytesTensor.__tensor_unflatten__(*parts)
        return Repacked(made.qtype, made.axis, made.shape, made.stride(), *parts[0].values(), None)


def test_other_subclasses_are_skipped():
    model = mlp("quanto-int8").append(nn.Linear(WIDTH, WIDTH))
    weight = model[0].weight
    parts = {"_data": weight._data, "_scale": weight._scale}, weight.__tensor_flatten__()[1]
    model[0].weight = nn.Parameter(Repacked.__tensor_unflatten__(*parts, None, None))
    model[2].weight._data = TwoTensor(payload(model[2]), payload(model[2]).clone())
    model[3].weight = nn.Parameter(TwoTensor(model[3].weight.data, model[3].weight.data), False)
    assert compress_model(model).skipped == {
        "0.weight": "it is a Repacked",
        "2.weight": "it is a TwoTensor",
        "3.weight": "it is a TwoTensor",
    }


def test_weights_packed_in_four_bits_are_skipped():
    model = nn.Sequential(nn.Linear(128, 128))
    by_quanto(quanto.qint4)(model)
    assert compress_model(model).skipped == {"0.weight": "it is a WeightQBitsTensor"}


@pytest.mark.gpu
def test_a_weight_that_is_repacked_on_its_way_to_the_gpu_is_skipped(monkeypatch):
    plain, packed = mlp("quanto-float8").cuda(), mlp("quanto-float8")
    monkeypatch.setattr(quanto.WeightQBytesTensor, "create", Repacked)
    report = compress_model(packed, device="cuda")
    assert report.skipped == dict.fromkeys(WEIGHTS, "it is a Repacked")
    assert_same_output(plain, packed, "cuda")


def transformers_config(library):
    if library == "quanto":
        return transformers.QuantoConfig(weights="int8")
    return transformers.TorchAoConfig(ao.Int8WeightOnlyConfig(set_inductor_config=False))


def words(device="cpu"):
    return torch.randint(200, (2, 16), generator=torch.Generator().manual_seed(0)).to(device)


def generated(model, x):
    options = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    return torch.stack(model.generate(x, max_new_tokens=2, **options).logits)


def lora_gradients(model, x):
    torch.manual_seed(0)
    model = peft.get_peft_model(model, peft.LoraConfig(r=4, init_lora_weights=False))
    model(x, labels=x).loss.backward()
    return torch.cat([p.grad.flatten() for n, p in model.named_parameters() if "lora" in n])


@pytest.fixture
def small_llama(tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=200, num_hidden_layers=2, **sizes)
    AUTO.from_config(config, dtype=torch.bfloat16).save_pretrained(tmp_path / "llama")
    return tmp_path / "llama"


def loaded(name, library, **options):
    config = transformers_config(library)
    return AUTO.from_pretrained(name, quantization_config=config, **options).requires_grad_(False)


@pytest.mark.parametrize("library", ["torchao", "quanto"])
def test_a_transformer_generates_and_trains_its_adapters_alike(library, small_llama, device):
    options = {"device_map": device, "attn_implementation": "eager"}
    plain, packed = (loaded(small_llama, library, **options) for _ in range(2))
    assert not compress_model(packed).skipped
    for result in (generated, lora_gradients):
        assert same_bits(result(plain, words(device)), result(packed, words(device)))


def test_save_pretrained_writes_torchaos_own_checkpoint(small_llama, device, tmp_path):
    plain, packed = (loaded(small_llama, "torchao") for _ in range(2))
    compress_model(packed)
    for name, model in {"plain": plain, "packed": packed.to(device)}.items():
        model.save_pretrained(tmp_path / name)
    expected, found = (load_file(tmp_path / n / "model.safetensors") for n in ("plain", "packed"))
    assert found.keys() == expected.keys()
    assert all(same_bits(found[name], expected[name]) for name in expected)
    gc.collect()
    with Decodes() as decodes, torch.no_grad():
        packed.model.layers[0].mlp.up_proj(activations(device, 128))
    assert decodes.sizes
    decompress_model(packed)
    assert not any("state_dict" in vars(module) for module in packed.modules())


@pytest.mark.parametrize("library", ["torchao", "quanto"])
def test_smollm2_gives_the_same_logits(library):
    try:
        model = loaded("HuggingFaceTB/SmolLM2-135M-Instruct", library)
    except OSError as problem:
        pytest.skip(f"cannot download SmolLM2: {problem}")
    with torch.no_grad():
        before = model(words()[:1, :4]).logits
        report = compress_model(model)
        assert same_bits(model(words()[:1, :4]).logits, before)
    assert not report.skipped
    assert report.ratio > 1.15
