"""Tiny models in Transformers' own folders, for the tests of gapless.transformers."""

import json

import torch
import transformers
from torch.utils._pytree import tree_leaves

from gapless._cli.main import main
from models import same_bits

WORDS = 256
LAYERS = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
TEXT = LAYERS | {"vocab_size": WORDS, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = TEXT | {"num_key_value_heads": 2, "head_dim": 32}


def save_tiny(folder, class_name, dtype=torch.bfloat16, **settings):
    """Its norms and biases are random too, so that a tensor which is not loaded shows."""
    kind = getattr(transformers, class_name)
    torch.manual_seed(0)
    model = kind(kind.config_class(**settings))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.02)
    model.to(dtype).save_pretrained(folder)
    return kind


def edit_config(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def compress_files(plain, folder):
    """A folder whose frames have the checkpoint's keys, which still need converting."""
    assert main(["compress", str(plain), "-o", str(folder)]) == 0
    return folder


def words(device="cpu", shape=(2, 8)):
    return torch.randint(3, 200, shape, generator=torch.Generator().manual_seed(0)).to(device)


def outputs(model, device="cpu", **inputs):
    inputs = {name: x.to(device) for name, x in (inputs or {"input_ids": words()}).items()}
    with torch.no_grad():
        found = [x for x in tree_leaves(dict(model(**inputs))) if isinstance(x, torch.Tensor)]
    assert found[0].isfinite().all()
    return found


def assert_same_outputs(a, b, device="cpu", **inputs):
    pairs = zip(outputs(a, device, **inputs), outputs(b, device, **inputs), strict=True)
    assert all(same_bits(*pair) for pair in pairs)


def assert_same_tensors(a, b):
    expected, found = a.state_dict(), b.state_dict()
    assert list(expected) == list(found)
    assert [name for name in expected if not same_bits(expected[name], found[name])] == []
