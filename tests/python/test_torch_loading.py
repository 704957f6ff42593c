"""Loading a model from safetensors files."""

import json
from pathlib import Path

import pytest

import gapless

torch = pytest.importorskip("torch")

from safetensors.torch import save_file

from gapless.torch import load_model
from models import Decodes, Net, assert_same_step, is_compressed, tokens


def empty():
    with torch.device("meta"):
        return Net()


def state_of(model):
    return {name: t.cpu() for name, t in model.state_dict().items() if name != "head.weight"}


@pytest.mark.parametrize("offload", [False, True])
@pytest.mark.parametrize("path", ["m.safetensors", "m.gpl.safetensors", "."])
def test_a_meta_model_is_filled_with_no_weight_decoded(path, offload, device, run):
    plain = Net().to(device, torch.bfloat16)
    save_file(state_of(plain) | {"spare": torch.ones(2)}, "m.safetensors")
    run("compress m.safetensors")
    with Decodes() as decodes:
        report = load_model(model := empty(), path, device=device, offload=offload)
    assert all(size < 1024 for size in decodes.sizes)
    assert len(report.compressed) == 9
    assert report.skipped == {"spare": "the model has no such tensor"}
    assert model.head.weight is model.embedding.weight
    assert is_compressed(model.head.weight)
    assert model.head.weight.frame.device == torch.device("cpu" if offload else device)
    assert_same_step(plain, model, tokens(device))


@pytest.mark.parametrize("path", [".", "m.safetensors.index.json"])
def test_shards_load_through_their_original_index(path, run):
    state = state_of(plain := Net())
    files = {name: f"m-{i % 3}.safetensors" for i, name in enumerate(state)}
    Path("m.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    for file in set(files.values()):
        save_file({name: t for name, t in state.items() if files[name] == file}, file)
    for file in ("m-0.safetensors", "m-2.safetensors"):
        run(f"compress {file}")
        Path(file).unlink()
    load_model(model := empty(), path)
    assert_same_step(plain, model, tokens())

    Path("m-1.safetensors").unlink()
    with pytest.raises(gapless.Error, match=r"m-1\.safetensors.*No such file"):
        load_model(empty(), path)


def test_a_checkpoint_that_does_not_fit_is_refused_before_the_model_changes(run):
    state = state_of(Net())
    model = empty()
    for tensors, message in (
        ({name: t for name, t in state.items() if name != "mix.bias"}, r"lacks mix\.bias"),
        (state | {"mix.bias": torch.ones(3)}, r"mix\.bias is \(3,\) in the file but \(64,\)"),
    ):
        save_file(tensors, "m.safetensors")
        with pytest.raises(gapless.Error, match=message):
            load_model(model, "m.safetensors")
    save_file(state, "m.safetensors")
    model.mix.register_buffer("table", torch.ones(3, device="meta"), persistent=False)
    with pytest.raises(gapless.Error, match=r"mix\.table.*meta device"):
        load_model(model, "m.safetensors")
    save_file(state, "other.safetensors")
    with pytest.raises(gapless.Error, match=r"both .* hold"):
        load_model(model, ".")
    assert all(parameter.is_meta for parameter in model.parameters())


@pytest.mark.parametrize("change", [0, 1])
def test_tied_weights_part_only_if_the_file_has_two_values(change, run):
    state = state_of(Net())
    state["head.weight"] = state["embedding.weight"] + change
    save_file(state, "m.safetensors")
    load_model(model := empty(), ".")
    assert (model.head.weight is model.embedding.weight) == (change == 0)
    assert all(torch.equal(tensor, state[name]) for name, tensor in model.state_dict().items())


def test_a_plain_file_wins_over_its_stale_compressed_form(run):
    save_file(state_of(Net()), "m.safetensors")
    run("compress m.safetensors")
    save_file(state_of(newer := Net(seed=1)), "m.safetensors")
    load_model(model := empty(), ".")
    assert_same_step(newer, model, tokens())


def test_a_damaged_frame_is_never_loaded(run):
    save_file(state_of(Net()), "m.safetensors")
    run("compress m.safetensors -o packed")
    damaged = bytearray(Path("packed").read_bytes())
    damaged[-5000] ^= 1
    Path("packed").write_bytes(damaged)
    with pytest.raises(gapless.Error, match=r"tensor mix\.weight.*checksum"):
        load_model(empty(), "packed")
