"""Diffusers' `from_pretrained` and `save_pretrained`, for models and for pipelines."""

import copy
import json

import pytest

import gapless

torch = pytest.importorskip("torch")
diffusers = pytest.importorskip("diffusers")
peft = pytest.importorskip("peft")
pytest.importorskip("transformers")

import safetensors.torch

import gapless.transformers
from diffusion_models import (
    MODELS,
    build,
    flux_pipeline,
    image,
    load_pipeline,
    output,
    same_outputs,
    traced,
)
from gapless.diffusers import GaplessConfig
from gapless.torch import compress_model, decompress_model
from models import is_compressed, same_bits

BF16 = torch.bfloat16
Flux = diffusers.FluxTransformer2DModel
PLAIN_FILE = "diffusion_pytorch_model.safetensors"


@pytest.fixture(autouse=True)
def _repeatable(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The folder of a plain Flux pipeline in bfloat16."""
    flux_pipeline().to(BF16).save_pretrained(folder := tmp_path_factory.mktemp("pipeline"))
    return folder


@pytest.fixture(scope="module")
def inputs():
    return build("flux")[1]


def flux(folder, config=None, **options):
    return Flux.from_pretrained(folder, dtype=BF16, quantization_config=config, **options)


def frames(model):
    return {name: w.frame for name, w in model.named_parameters() if is_compressed(w)}


def same_frames(a, b):
    a, b = frames(a), frames(b)
    return a and a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def aligned(plain):
    """Its weights may be anywhere in a mapped file, and BLAS orders its sums by their alignment."""
    return copy.deepcopy(plain)


def dtypes(model):
    return {name: tensor.dtype for name, tensor in model.state_dict().items()}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_is_compressed_as_it_loads_and_its_frames_are_saved_and_loaded(
    name, device, tmp_path
):
    model, inputs = build(name)
    model.save_pretrained(tmp_path / "plain")
    load, options = type(model).from_pretrained, {"dtype": BF16, "device_map": device}
    plain = load(tmp_path / "plain", **options)
    packed = load(tmp_path / "plain", quantization_config=GaplessConfig(), **options)
    report = packed.hf_quantizer.report
    assert packed.get_memory_footprint() == report.model_bytes_after
    assert plain.get_memory_footprint() == report.model_bytes_before
    assert report.compressed_bytes < 0.85 * report.plain_bytes

    _, decodes = traced(lambda: packed.save_pretrained(tmp_path / "small"), "decompress")
    assert len(decodes) == 1  # the file's header
    (again, info), decodes, encodes = traced(
        lambda: load(tmp_path / "small", output_loading_info=True, **options),
        "decompress",
        "compress",
    )
    assert not any(info.values())
    assert len(decodes) == len(plain.state_dict()) - len(frames(again)) + 1
    assert not encodes
    assert same_frames(packed, again)
    expected = output(aligned(plain), inputs, device)
    for other in (packed, again):
        assert not other.training
        assert dtypes(other) == dtypes(plain)
        assert same_bits(output(other, inputs, device), expected)


@pytest.mark.parametrize("dtype", [None, torch.float16])
def test_a_compressed_folder_takes_the_dtypes_that_a_plain_one_would(dtype, tmp_path):
    model, inputs = build("wan")
    load = type(model).from_pretrained
    model.save_pretrained(tmp_path)
    load(tmp_path, dtype=BF16).save_pretrained(tmp_path / "plain")
    load(tmp_path, dtype=BF16, quantization_config=GaplessConfig()).save_pretrained(tmp_path)
    assert not (tmp_path / PLAIN_FILE).exists()
    plain, packed = (load(folder, dtype=dtype) for folder in (tmp_path / "plain", tmp_path))
    assert packed.condition_embedder.time_embedder.linear_1.weight.dtype == torch.float32
    assert dtypes(packed) == dtypes(plain)
    assert is_compressed(packed.blocks[0].attn1.to_q.weight)
    assert same_outputs(aligned(plain), packed, inputs, "cpu", dtype or torch.float32)


def test_the_options_are_saved_with_the_shards(saved, inputs, tmp_path):
    packed = flux(saved / "transformer", GaplessConfig(fused=True, exclude="proj_out"))
    packed.save_pretrained(tmp_path / "part", max_shard_size="200KB")
    assert len(list(tmp_path.glob("part/*.gpl.safetensors"))) > 2
    again = flux(tmp_path, subfolder="part")
    assert same_frames(packed, again)
    assert not is_compressed(again.proj_out.weight)
    found, products = traced(lambda: output(again, inputs), "linear")
    assert products
    assert same_bits(found, output(packed, inputs))


def test_without_gapless_a_compressed_folder_gives_an_error(saved, tmp_path, monkeypatch):
    flux(saved / "transformer", GaplessConfig()).save_pretrained(tmp_path)
    monkeypatch.delitem(diffusers.quantizers.auto.AUTO_QUANTIZATION_CONFIG_MAPPING, "gapless")
    with pytest.raises(ValueError, match="Unknown quantization type, got gapless"):
        flux(tmp_path)


def test_a_plain_save_over_a_compressed_folder_is_what_loads(saved, inputs, tmp_path):
    packed = flux(saved / "transformer", GaplessConfig())
    packed.save_pretrained(tmp_path)
    packed.proj_out.weight.mul_(2)
    plain = packed.dequantize()
    assert not frames(plain)
    plain.save_pretrained(tmp_path)
    assert "quantization_config" not in json.loads((tmp_path / "config.json").read_text())
    assert same_outputs(plain, flux(tmp_path, GaplessConfig()), inputs)


def test_a_copy_saves_itself_and_can_be_cast(saved, inputs, tmp_path):
    packed = copy.deepcopy(flux(saved / "transformer", GaplessConfig())).float()
    packed.save_pretrained(tmp_path)
    again = Flux.from_pretrained(tmp_path)
    assert same_frames(packed, again)
    assert same_outputs(flux(saved / "transformer").float(), again, inputs, "cpu", torch.float32)


def test_what_cannot_be_loaded_or_saved_is_named(saved, tmp_path):
    packed = flux(saved / "transformer", GaplessConfig())
    for options in ({"variant": "bf16"}, {"safe_serialization": False}):
        with pytest.raises(gapless.Error, match="call dequantize"):
            packed.save_pretrained(tmp_path, **options)
    assert not list(tmp_path.iterdir())
    packed.save_pretrained(tmp_path)
    (file,) = tmp_path.glob("*.gpl.safetensors")
    for options, cause in (
        ({"variant": "bf16"}, "no variants"),
        ({"device_map": {"": "disk"}}, "offloaded to disk"),
        ({"in_channels": 32}, "in the checkpoint but"),
    ):
        with pytest.raises(gapless.Error, match=cause):
            flux(tmp_path, **options)
    with pytest.raises(gapless.Error, match="gapless decompress"):
        Flux.from_single_file(str(file), config=str(tmp_path), quantization_config=GaplessConfig())

    damaged = bytearray(file.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    file.write_bytes(damaged)
    with pytest.raises(gapless.Error, match=f"{file.name}', tensor "):
        flux(tmp_path)
    file.write_bytes(damaged[:-100])
    with pytest.raises(gapless.Error, match=file.name):
        flux(tmp_path)


def test_a_single_file_is_compressed_as_it_loads(saved, inputs):
    folder = saved / "transformer"
    packed = Flux.from_single_file(
        str(folder / PLAIN_FILE),
        config=str(folder),
        dtype=BF16,
        quantization_config=GaplessConfig(),
    )
    assert frames(packed)
    assert same_outputs(flux(folder), packed, inputs)


def test_the_command_lines_folder_loads_even_with_old_names(run, tmp_path):
    model, inputs = build("vae")
    model.save_pretrained("plain")
    tensors = {k.replace("to_q", "query"): v for k, v in model.state_dict().items()}
    safetensors.torch.save_file(tensors, f"plain/{PLAIN_FILE}")
    run("compress plain -o small")
    packed, info = type(model).from_pretrained(tmp_path / "small", output_loading_info=True)
    assert not any(info.values())
    assert frames(packed)
    assert same_outputs(model, packed, inputs, "cpu", torch.float32)


CONFIGS = {
    "backend": {"quant_backend": "gapless", "quant_kwargs": {"fused": False}},
    "mapping": {
        "quant_mapping": {
            "transformer": GaplessConfig(),
            "vae": GaplessConfig(),
            "text_encoder": gapless.transformers.GaplessConfig(),
        }
    },
}


@pytest.mark.parametrize("way", CONFIGS)
def test_a_pipeline_is_compressed_as_it_loads_and_is_saved_and_moved(way, saved, device, tmp_path):
    config = diffusers.PipelineQuantizationConfig(**CONFIGS[way])
    packed = load_pipeline(saved, quantization_config=config)
    assert "gapless" in repr(config)
    packed.save_pretrained(tmp_path, max_shard_size="200KB")
    assert len(list(tmp_path.glob("transformer/*.gpl.safetensors"))) > 2
    again = load_pipeline(tmp_path)
    for name in ("transformer", "vae", "text_encoder"):
        assert same_frames(getattr(packed, name), getattr(again, name))
    _, *work = traced(lambda: again.to(device), "compress", "decompress")
    assert not any(work)
    plain = load_pipeline(saved).to(device)
    assert same_bits(image(again), image(plain))
    assert same_bits(image(packed.to(device, torch.float32)), image(plain.to(torch.float32)))


def lora(transformer):
    tuned = copy.deepcopy(transformer)
    torch.manual_seed(1)
    tuned.add_adapter(peft.LoraConfig(r=4, target_modules=["to_q"], init_lora_weights=False))
    return {f"transformer.{k}": v for k, v in peft.get_peft_model_state_dict(tuned).items()}


@pytest.mark.parametrize("safe_fusing", [False, True])
def test_a_lora_is_loaded_fused_and_unloaded(safe_fusing, saved, device, tmp_path):
    plain = load_pipeline(saved).to(device)
    packed = load_pipeline(saved, transformer=flux(saved / "transformer", GaplessConfig()))
    before, weights = image(packed.to(device)), lora(plain.transformer)
    for step in (
        lambda pipeline: pipeline.load_lora_weights(dict(weights)),
        lambda pipeline: pipeline.fuse_lora(safe_fusing=safe_fusing),
        lambda pipeline: pipeline.unload_lora_weights(),
    ):
        step(plain), step(packed)
        assert same_bits(found := image(packed), image(plain))
        assert not same_bits(found, before)
    assert (
        packed.transformer.get_memory_footprint() < 0.8 * plain.transformer.get_memory_footprint()
    )
    packed.save_pretrained(tmp_path)
    assert same_bits(image(load_pipeline(tmp_path).to(device)), found)


def test_compress_model_takes_a_whole_pipeline(saved, device, tmp_path):
    pipeline = load_pipeline(saved).to(device)
    expected = image(pipeline)
    report = compress_model(pipeline)
    assert {name.split(".")[0] for name in report.compressed} == {
        "transformer",
        "vae",
        "text_encoder",
    }
    assert same_bits(image(pipeline), expected)
    pipeline.save_pretrained(tmp_path)
    assert same_bits(image(load_pipeline(tmp_path).to(device)), expected)

    compress_model(pipeline, fused=True, exclude="vae")
    found, products = traced(lambda: image(pipeline), "linear")
    assert products
    assert (found - expected).float().norm() < 0.05 * expected.float().norm()
    decompress_model(pipeline)
    assert not any(frames(part) for part in (pipeline.transformer, pipeline.text_encoder))
    assert same_bits(image(pipeline), expected)
