"""save_model, and loading what it wrote."""

import copy
import json
from pathlib import Path

import pytest

import gapless

torch = pytest.importorskip("torch")

from safetensors.torch import load_file, save_file
from torch import nn

from gapless.torch import _saving, compress_model, load_model, save_model
from models import Decodes, Net, is_compressed, same_bits, tokens, with_compressed_copy

FILE = "model.gpl.safetensors"


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Parameter(torch.randn(3, 96, 128), requires_grad=False)


def oddities(seed=0):
    torch.manual_seed(seed)
    model = nn.ModuleDict(
        {
            "conv": nn.Conv2d(16, 32, 4),
            "cube": nn.Conv2d(16, 16, 16),  # channels_last stores it in its own shape
            "norm": nn.BatchNorm2d(4),
            "transposed": nn.Linear(128, 128),
            "empty": nn.Embedding(0, 8),
            "experts": Experts(),
        }
    ).to(dtype=torch.bfloat16, memory_format=torch.channels_last)
    model["transposed"].weight = nn.Parameter(model["transposed"].weight.t())
    model.register_buffer("mask", torch.rand(7) > 0.5)
    model.register_buffer("every_other", torch.randn(10, dtype=torch.float64)[::2])
    model.register_buffer("conjugate", torch.randn(3, dtype=torch.complex64).conj())
    return model.requires_grad_(False)


def assert_same_state(found, model):
    wanted = model.state_dict()
    assert found.keys() == wanted.keys()
    assert all(same_bits(found[name], wanted[name]) for name in wanted)


@pytest.mark.parametrize(
    "options",
    [None, {}, {"offload": True}, {"fused": True}, {"codec": "matrix_small", "offload": True}],
    ids=str,
)
def test_every_layout_comes_back_through_load_model_and_the_command_line(options, device, run):
    model = copy.deepcopy(plain := oddities()).to(device)
    if options is not None:
        assert len(compress_model(model, **options).compressed) >= 4
    save_model(model, ".")
    report = load_model(loaded := oddities(seed=1), ".", device=device)
    assert report.compressed == ["conv.weight", "cube.weight", "transposed.weight", "experts.up"]
    assert_same_state(loaded.state_dict(), plain)
    run(f"decompress {FILE}")
    assert_same_state(load_file("model.safetensors"), plain)


@pytest.mark.parametrize("offload", [False, True])
@pytest.mark.parametrize("codec", ["matrix", "matrix_small"])
def test_frames_are_written_as_they_are_and_tied_ones_once(codec, offload, device, run):
    options = {"fused": True, "offload": offload}
    _, model = with_compressed_copy(Net().to(device, torch.bfloat16), codec=codec, **options)
    with Decodes() as decodes:
        save_model(model, FILE)
    assert not decodes.sizes
    stored = load_file(FILE)
    assert "head.weight" not in stored
    assert torch.equal(stored["embedding.weight"], model.head.weight.frame.cpu())
    assert json.loads(run(f"info {FILE} --json"))["codec"] == f"lossless, {codec}"

    load_model(loaded := Net(seed=1), FILE, device=device, **options)
    assert loaded.head.weight is loaded.embedding.weight
    with torch.no_grad():
        assert same_bits(loaded(tokens(device)), model(tokens(device)))


def test_a_weight_that_is_lent_out_is_saved_with_its_changes(run):
    _, model = with_compressed_copy(Net())
    borrowed = torch.from_dlpack(model.mix.weight).add_(1)
    save_model(model, FILE)
    load_model(loaded := Net(seed=1), FILE)
    assert is_compressed(loaded.mix.weight)
    assert same_bits(loaded.mix.weight, borrowed)


def test_a_failure_part_way_leaves_the_old_file(run, monkeypatch):
    save_model(Net(), FILE)
    old, frame = Path(FILE).read_bytes(), _saving._frame
    model = Net(seed=1)

    def failing_at_the_last(tensor):
        if tensor is model.mix.bias:
            raise KeyboardInterrupt
        return frame(tensor)

    monkeypatch.setattr(_saving, "_frame", failing_at_the_last)
    with pytest.raises(KeyboardInterrupt):
        save_model(model, FILE)
    assert list(Path().iterdir()) == [Path(FILE)]
    assert Path(FILE).read_bytes() == old


def test_what_cannot_be_saved_is_named_and_nothing_is_written(run):
    for tensor, message in (
        (torch.ones(2, device="meta"), "odd is sparse or on the meta device"),
        (torch.eye(2).to_sparse(), "odd is sparse"),
        (torch.ones(2, dtype=torch.complex128), "odd has dtype complex128"),
        (torch.empty(2, dtype=torch.bits8), "odd.*bits8"),
        (torch.ones((1,) * 17), "odd.*16"),
    ):
        (model := nn.Module()).register_buffer("odd", tensor)
        with pytest.raises(gapless.Error, match=message):
            save_model(model, FILE)
    with pytest.raises(gapless.Error, match="no/such"):
        save_model(Net(), "no/such")
    assert not list(Path().iterdir())


def test_a_folder_whose_other_checkpoint_would_be_loaded_instead_is_refused(run):
    save_file({}, "model.safetensors")
    with pytest.raises(gapless.Error, match=r"has model\.safetensors"):
        save_model(Net(), ".")
    assert not Path(FILE).exists()
