"""Every kind of architecture, through `from_pretrained` and `save_pretrained`."""

import copy

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

import gapless
from gapless.transformers import GaplessConfig
from models import is_compressed
from pretrained import (
    DECODER,
    LAYERS,
    TEXT,
    assert_same_outputs,
    assert_same_tensors,
    compress_files,
    outputs,
    save_tiny,
    words,
)

IMAGE_TOKEN = 250
VISION = LAYERS | {"image_size": 32, "patch_size": 16}
MIXTURE = DECODER | {"num_local_experts": 4, "num_experts_per_tok": 2}
QWEN_MIXTURE = DECODER | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
MROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [8, 4, 4]}}
QWEN_VISION = {
    "depth": 1,
    "hidden_size": 64,
    "intermediate_size": 64,
    "out_hidden_size": 64,
    "num_heads": 2,
    "patch_size": 4,
}
SEQ2SEQ = TEXT | {
    "decoder_layers": 1,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 128,
    "decoder_ffn_dim": 128,
    "decoder_start_token_id": 1,
}


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).bfloat16()


def with_image(tokens):
    ids = words(shape=(1, 8))
    ids[0, 1 : 1 + tokens] = IMAGE_TOKEN
    return ids


TOKENS = {"input_ids": words()}
TWO_TEXTS = TOKENS | {"decoder_input_ids": words()}
IMAGE = {"pixel_values": noise(1, 3, 32, 32)}
TEXT_AND_IMAGE = IMAGE | {"input_ids": with_image(4)}
TEXT_AND_PATCHES = {
    "input_ids": with_image(4),
    "mm_token_type_ids": (with_image(4) == IMAGE_TOKEN).int(),
    "pixel_values": noise(16, 96),
    "image_grid_thw": torch.tensor([[1, 4, 4]]),
}

# Each class has its configuration and its inputs.
MIXTURES = {
    "MixtralForCausalLM": (MIXTURE, TOKENS),
    "Qwen3MoeForCausalLM": (QWEN_MIXTURE, TOKENS),
    "DeepseekV3ForCausalLM": (
        TEXT
        | {"num_key_value_heads": 2, "first_k_dense_replace": 1, "moe_intermediate_size": 64}
        | {"n_routed_experts": 4, "num_experts_per_tok": 2, "n_group": 2, "topk_group": 1}
        | {"q_lora_rank": 64, "kv_lora_rank": 64, "qk_rope_head_dim": 16, "qk_nope_head_dim": 16}
        | {"v_head_dim": 32},
        TOKENS,
    ),
    "GptOssForCausalLM": (MIXTURE, TOKENS),
    "GraniteMoeForCausalLM": (MIXTURE, TOKENS),
    "Qwen3VLMoeForConditionalGeneration": (
        {
            "text_config": QWEN_MIXTURE | MROPE,
            "vision_config": QWEN_VISION
            | {"deepstack_visual_indexes": [0], "num_position_embeddings": 64},
            "image_token_id": IMAGE_TOKEN,
        },
        TEXT_AND_PATCHES,
    ),
}
MODELS = MIXTURES | {
    "Llama4ForCausalLM": (MIXTURE | {"intermediate_size_mlp": 128}, TOKENS),
    "LlamaForCausalLM": (DECODER, TOKENS),
    "Gemma2ForCausalLM": (DECODER, TOKENS),
    "Phi3ForCausalLM": (TEXT, TOKENS),
    "GPT2LMHeadModel": (TEXT, TOKENS),
    "GPTNeoXForCausalLM": (TEXT, TOKENS),
    "BertForMaskedLM": (TEXT, TOKENS),
    "MambaForCausalLM": (TEXT | {"state_size": 4}, TOKENS),
    "T5ForConditionalGeneration": (
        {"vocab_size": 256, "d_model": 64, "d_ff": 128, "num_layers": 1, "num_heads": 2},
        TWO_TEXTS,
    ),
    "BartForConditionalGeneration": (SEQ2SEQ, TWO_TEXTS),
    "LlavaForConditionalGeneration": (
        {
            "text_config": DECODER | {"model_type": "llama"},
            "vision_config": VISION | {"model_type": "clip_vision_model"},
            "image_token_index": IMAGE_TOKEN,
        },
        TEXT_AND_IMAGE,
    ),
    "Gemma3ForConditionalGeneration": (
        {
            "text_config": DECODER,
            "vision_config": VISION | {"vision_use_head": False},
            "image_token_index": IMAGE_TOKEN,
            "mm_tokens_per_image": 4,
        },
        TEXT_AND_IMAGE,
    ),
    "Qwen2_5_VLForConditionalGeneration": (
        {
            "text_config": DECODER | MROPE,
            "vision_config": QWEN_VISION | {"window_size": 16},
            "image_token_id": IMAGE_TOKEN,
        },
        TEXT_AND_PATCHES,
    ),
    "CLIPModel": ({"text_config": TEXT, "vision_config": VISION}, TOKENS | IMAGE),
    "WhisperForConditionalGeneration": (
        SEQ2SEQ | {"max_source_positions": 16, "begin_suppress_tokens": None},
        {"input_features": noise(2, 80, 32), "decoder_input_ids": words()},
    ),
    "Wav2Vec2ForCTC": (
        TEXT
        | {"conv_dim": [32, 32], "conv_stride": [4, 4], "conv_kernel": [8, 8]}
        | {"num_conv_pos_embeddings": 8},
        {"input_values": noise(1, 400)},
    ),
    "ViTForImageClassification": (VISION, IMAGE),
    "Dinov2Model": (VISION, IMAGE),
    "ResNetForImageClassification": ({"hidden_sizes": [128, 256], "depths": [1, 1]}, IMAGE),
}


def load(kind, folder, **options):
    model, found = kind.from_pretrained(folder, output_loading_info=True, **options)
    assert not any(found.values()), found
    return model


def check_round_trip(name, folder, device):
    settings, inputs = MODELS[name]
    kind = save_tiny(folder / "plain", name, **settings)
    plain = load(kind, folder / "plain", device_map=device)
    packed = load(kind, folder / "plain", device_map=device, quantization_config=GaplessConfig())
    report = packed.hf_quantizer.report
    assert report.plain_bytes > 0.93 * report.model_bytes_before
    assert report.model_bytes_after < 0.78 * report.model_bytes_before

    packed.save_pretrained(folder / "saved")
    with gapless.trace() as trace:
        saved = load(kind, folder / "saved", device_map=device)
    converted = load(kind, compress_files(folder / "plain", folder / "files"), device_map=device)
    for model in (packed, saved, converted):
        assert not model.training
        assert model.hf_quantizer.report.compressed == report.compressed
        assert all(is_compressed(model.get_parameter(weight)) for weight in report.compressed)
        assert_same_tensors(plain, model)
        assert_same_outputs(plain, model, device, **inputs)

    # Only the file's header and the tensors that stay plain are decoded.
    calls = [event.operation for event in trace.events]
    assert calls.count("decompress") <= 1 + len(report.left_plain.keys() & plain.state_dict())
    assert "compress" not in calls


@pytest.mark.parametrize("name", MODELS)
def test_a_model_loads_saves_and_loads_again_with_the_same_outputs(name, tmp_path):
    check_round_trip(name, tmp_path, "cpu")


@pytest.mark.gpu
@pytest.mark.parametrize(
    "name",
    [
        "GPT2LMHeadModel",
        "LlavaForConditionalGeneration",
        "Qwen3MoeForCausalLM",
        "ViTForImageClassification",
        "WhisperForConditionalGeneration",
    ],
)
def test_a_model_does_the_same_on_a_gpu(name, tmp_path):
    check_round_trip(name, tmp_path, "cuda:0")


@pytest.mark.parametrize("name", MIXTURES)
def test_experts_are_compressed_under_every_implementation(name, device, tmp_path):
    kind = save_tiny(tmp_path, name, **MIXTURES[name][0])
    plain, exact, fused = (
        load(kind, tmp_path, device_map=device, quantization_config=config)
        for config in (None, GaplessConfig(), GaplessConfig(fused=True))
    )
    for model in (exact, fused):
        stacks = [p for key, p in model.named_parameters() if p.ndim == 3 and "experts" in key]
        assert stacks
        assert all(map(is_compressed, stacks))

    for implementation in ("eager", "batched_mm", "grouped_mm"):
        for model in (plain, exact, fused):
            model.set_experts_implementation(implementation)
        for ids in (words(shape=(1, 1)), words()):
            assert_same_outputs(plain, exact, device, input_ids=ids)
            expected, found = (outputs(m, device, input_ids=ids)[0].float() for m in (plain, fused))
            # Rounding may send a token to another expert, so this is not a bound on each value.
            assert (found - expected).abs().median() < 0.03 * expected.abs().median()


@pytest.mark.parametrize(
    ("name", "class_name", "inputs"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "AutoModelForCausalLM", TOKENS),
        (
            "google/vit-base-patch16-224",
            "AutoModelForImageClassification",
            {"pixel_values": noise(1, 3, 224, 224).float()},
        ),
        (
            "openai/whisper-tiny",
            "AutoModelForSpeechSeq2Seq",
            {"input_features": noise(1, 80, 3000).float(), "decoder_input_ids": words()[:1]},
        ),
    ],
    ids=["SmolLM2", "ViT", "Whisper"],
)
def test_a_model_from_the_hub_keeps_its_outputs(name, class_name, inputs, tmp_path):
    kind = getattr(transformers, class_name)
    try:
        # A CPU's sums depend on alignment, and a weight in a file's mapping may have none.
        plain = copy.deepcopy(kind.from_pretrained(name))
    except OSError as problem:
        pytest.skip(f"cannot download {name}: {problem}")
    packed = load(kind, name, quantization_config=GaplessConfig())
    assert packed.get_memory_footprint() < 0.87 * plain.get_memory_footprint()
    packed.save_pretrained(tmp_path)
    saved = load(kind, tmp_path)
    assert saved.get_memory_footprint() == packed.get_memory_footprint()
    assert_same_outputs(plain, saved, **inputs)
    if plain.can_generate():
        assert saved.generation_config.to_diff_dict() == plain.generation_config.to_diff_dict()
