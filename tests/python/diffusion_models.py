"""Tiny models and a pipeline of Diffusers, with random weights."""

import diffusers
import torch
import transformers

import gapless
from models import same_bits


def _flux():
    model = diffusers.FluxTransformer2DModel(
        in_channels=16,
        num_layers=2,
        num_single_layers=2,
        attention_head_dim=32,
        num_attention_heads=2,
        joint_attention_dim=64,
        pooled_projection_dim=64,
        axes_dims_rope=(8, 12, 12),
    )
    return model, {
        "hidden_states": torch.randn(1, 16, 16),
        "encoder_hidden_states": torch.randn(1, 8, 64),
        "pooled_projections": torch.randn(1, 64),
        "timestep": torch.rand(1),
        "img_ids": torch.rand(16, 3),
        "txt_ids": torch.zeros(8, 3),
    }


def _sd3():
    model = diffusers.SD3Transformer2DModel(
        sample_size=8,
        in_channels=4,
        out_channels=4,
        num_layers=2,
        attention_head_dim=32,
        num_attention_heads=2,
        joint_attention_dim=64,
        caption_projection_dim=64,
        pooled_projection_dim=64,
        pos_embed_max_size=8,
    )
    return model, {
        "hidden_states": torch.randn(1, 4, 8, 8),
        "encoder_hidden_states": torch.randn(1, 8, 64),
        "pooled_projections": torch.randn(1, 64),
        "timestep": torch.rand(1),
    }


def _qwen_image():
    model = diffusers.QwenImageTransformer2DModel(
        in_channels=16,
        out_channels=4,
        num_layers=1,
        attention_head_dim=32,
        num_attention_heads=2,
        joint_attention_dim=64,
        axes_dims_rope=(8, 12, 12),
    )
    return model, {
        "hidden_states": torch.randn(1, 16, 16),
        "encoder_hidden_states": torch.randn(1, 8, 64),
        "timestep": torch.rand(1),
        "img_shapes": [(1, 4, 4)],
    }


def _wan():
    model = diffusers.WanTransformer3DModel(
        num_attention_heads=2,
        attention_head_dim=36,
        in_channels=4,
        out_channels=4,
        text_dim=64,
        ffn_dim=128,
        num_layers=2,
        rope_max_seq_len=32,
    )
    return model, {
        "hidden_states": torch.randn(1, 4, 2, 8, 8),
        "encoder_hidden_states": torch.randn(1, 8, 64),
        "timestep": torch.tensor([500]),
    }


def _unet():
    model = diffusers.UNet2DConditionModel(
        block_out_channels=(32, 32),
        layers_per_block=1,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=64,
    )
    return model, {
        "sample": torch.randn(1, 4, 8, 8),
        "encoder_hidden_states": torch.randn(1, 8, 64),
        "timestep": torch.tensor([500]),
    }


def _vae():
    model = diffusers.AutoencoderKL(block_out_channels=(32,), shift_factor=0.1)
    return model, {"sample": torch.randn(1, 3, 8, 8)}


def _wan_vae():
    model = diffusers.AutoencoderKLWan(base_dim=8, dim_mult=[1, 1, 2, 2], num_res_blocks=1)
    return model, {"sample": torch.randn(1, 3, 5, 16, 16)}


MODELS = {
    make.__name__[1:]: make for make in (_flux, _sd3, _qwen_image, _wan, _unet, _vae, _wan_vae)
}


def build(name):
    """A model in float32, and its inputs."""
    torch.manual_seed(0)
    model, inputs = MODELS[name]()
    return model.eval(), inputs


@torch.no_grad()
def output(model, inputs, device="cpu", dtype=torch.bfloat16):
    def placed(value):
        if not isinstance(value, torch.Tensor):
            return value
        return value.to(device, dtype if value.is_floating_point() else None)

    result = model(**{name: placed(value) for name, value in inputs.items()})[0]
    assert result.isfinite().all()
    return result


def same_outputs(plain, packed, *args):
    return same_bits(output(plain, *args), output(packed, *args))


def flux_pipeline():
    """It has no tokenizers, so `image` calls the text encoder."""
    transformer, vae = (build(name)[0] for name in ("flux", "vae"))
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2}
    tokens = {"vocab_size": 100, "bos_token_id": 0, "eos_token_id": 1}
    config = transformers.CLIPTextConfig(**sizes, **tokens, num_hidden_layers=1)
    return diffusers.FluxPipeline(
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(),
        vae=vae,
        text_encoder=transformers.CLIPTextModel(config).eval(),
        tokenizer=None,
        text_encoder_2=None,
        tokenizer_2=None,
        transformer=transformer,
    )


def load_pipeline(folder, **options):
    absent = dict.fromkeys(("tokenizer", "text_encoder_2", "tokenizer_2"))
    return diffusers.DiffusionPipeline.from_pretrained(
        folder, dtype=torch.bfloat16, **absent, **options
    )


@torch.no_grad()
def image(pipeline):
    pipeline.set_progress_bar_config(disable=True)
    text = pipeline.text_encoder(torch.arange(8, device=pipeline._execution_device)[None])
    result = pipeline(
        prompt_embeds=text.last_hidden_state,
        pooled_prompt_embeds=text.pooler_output,
        height=8,
        width=8,
        num_inference_steps=1,
        generator=torch.Generator().manual_seed(0),
        output_type="pt",
    ).images
    assert result.isfinite().all()
    return result


def traced(call, *operations):
    """What the call returns, and for each operation, its events."""
    with gapless.trace() as trace:
        result = call()
    events = trace.events
    return result, *([event for event in events if event.operation == one] for one in operations)
