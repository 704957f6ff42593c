"""Folders that pass between the command line, Transformers and Diffusers."""

import json
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from huggingface_hub import hf_hub_download

from gapless.torch import load_model
from gapless.transformers import GaplessConfig
from models import is_compressed, same_bits, tokens

AUTO = transformers.AutoModelForCausalLM


@torch.no_grad()
def assert_same_logits(a, b):
    assert same_bits(*(model.eval()(tokens(model.device)).logits for model in (a, b)))


def saved_mixture(folder, shard_size="1GB"):
    config = transformers.Qwen3MoeConfig(
        vocab_size=200,
        hidden_size=64,
        moe_intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=2,
        num_experts=4,
        num_experts_per_tok=2,
    )
    torch.manual_seed(0)
    AUTO.from_config(config, dtype=torch.bfloat16).save_pretrained(
        folder, max_shard_size=shard_size
    )


def by_load_model(folder, device):
    with torch.device("meta"):
        model = AUTO.from_config(transformers.AutoConfig.from_pretrained(folder))
    load_model(model, folder, device=device)
    return model


@pytest.mark.parametrize("shard_size", ["1GB", "100KB"])
def test_from_pretrained_loads_a_compressed_mixture_of_experts(shard_size, device, run):
    saved_mixture("m", shard_size)
    run("compress m")
    plain, packed = (AUTO.from_pretrained(name, device_map=device) for name in ("m", "m.gpl"))
    assert is_compressed(packed.model.layers[0].mlp.experts.gate_up_proj)
    assert_same_logits(plain, packed)


@pytest.mark.parametrize(("fused", "shard_size"), [(False, "1GB"), (True, "100KB")])
def test_what_save_pretrained_wrote_decompresses_for_stock_transformers(
    fused, shard_size, device, run
):
    saved_mixture("m")
    run("compress m -o small")  # the save must leave none of this behind
    packed = AUTO.from_pretrained("m", quantization_config=GaplessConfig(fused=fused))
    packed.save_pretrained("small", max_shard_size=shard_size)
    run("decompress small -o back")
    assert not list(Path("back").glob("*gpl*"))
    assert "quantization_config" not in json.loads(Path("back/config.json").read_bytes())

    plain = AUTO.from_pretrained("m", device_map=device)
    back, found = AUTO.from_pretrained("back", device_map=device, output_loading_info=True)
    assert not any(found.values())
    assert not any(map(is_compressed, back.parameters()))
    assert_same_logits(plain, back)
    assert_same_logits(plain, by_load_model("small", device))


@pytest.mark.parametrize("shard_size", ["1GB", "100KB"])
def test_a_pipelines_folder_passes_both_ways(shard_size, device, run):
    diffusers = pytest.importorskip("diffusers")
    pytest.importorskip("gapless.diffusers")
    torch.manual_seed(0)
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    unet = diffusers.UNet2DModel(8, block_out_channels=[32], layers_per_block=1, **blocks)
    diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler()).save_pretrained(
        "p", max_shard_size=shard_size
    )
    run("compress p")
    packed = diffusers.DDPMPipeline.from_pretrained("p.gpl").unet
    assert is_compressed(packed.down_blocks[0].resnets[0].conv1.weight)
    packed.save_pretrained("p.gpl/unet")
    run("decompress p.gpl -o back")
    back = diffusers.DDPMPipeline.from_pretrained("back").unet
    assert not any(map(is_compressed, back.parameters()))
    wanted = unet.state_dict()
    for model in (packed.to(device), back):
        assert model.state_dict().keys() == wanted.keys()
        assert all(same_bits(tensor, wanted[name]) for name, tensor in model.state_dict().items())


def test_the_golden_folder_loads(device, run):
    Path("small").symlink_to(Path(__file__).parents[1] / "golden/v1-folder.gpl")
    run("decompress small -o plain")
    plain, packed = (AUTO.from_pretrained(name, device_map=device) for name in ("plain", "small"))
    assert is_compressed(packed.lm_head.weight)
    assert_same_logits(plain, packed)
    assert_same_logits(plain, by_load_model("small", device))


def test_a_snapshot_of_a_real_model_compresses_and_loads(run):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        files = [hf_hub_download(name, file) for file in ("config.json", "model.safetensors")]
    except OSError as problem:
        pytest.skip(f"cannot download {name}: {problem}")
    run(f"compress {(snapshot := Path(files[0]).parent)} -o small")
    assert json.loads(run("info small --json"))["ratio"] > 1.4
    plain, packed = (AUTO.from_pretrained(folder) for folder in (snapshot, "small"))
    assert is_compressed(packed.lm_head.weight)
    with torch.no_grad():
        assert same_bits(*(model(tokens()[:1, :8]).logits for model in (plain, packed)))
    Path("small/model.gpl.safetensors").unlink()
