"""Loading a model from safetensors files."""

import json
import os
from pathlib import Path

import pytest

import gapless

torch = pytest.importorskip("torch")

from safetensors.torch import load_file, save_file

from gapless.torch import _reading, compress_model, load_model, save_model
from models import Decodes, Net, assert_same_step, is_compressed, same_bits, tokens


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


def test_plain_weights_win_over_a_stale_index_of_compressed_ones(run):
    Path("m").mkdir()
    save_file(state_of(older := Net()), "m/model.safetensors")
    run("compress m")
    load_model(model := empty(), "m.gpl")
    assert_same_step(older, model, tokens())
    save_file(state_of(newer := Net(seed=1)), "m.gpl/model.safetensors")
    load_model(model := empty(), "m.gpl")
    assert_same_step(newer, model, tokens())


@pytest.mark.parametrize("offload", [False, True])
@pytest.mark.parametrize("batch_bytes", [1, 1 << 30])
@pytest.mark.parametrize("place", [0, 40, -100])
def test_a_damaged_frame_is_named_and_never_loaded(
    place, batch_bytes, offload, device, run, monkeypatch
):
    monkeypatch.setattr(_reading, "BATCH_BYTES", batch_bytes)
    save_model(plain := Net(), "sound")
    damaged = bytearray(Path("sound").read_bytes())
    frame = load_file("sound")["blocks.2.down.weight"].numpy().tobytes()
    damaged[damaged.index(frame) + place % len(frame)] ^= 1
    Path("packed").write_bytes(damaged)
    with pytest.raises(gapless.Error, match=r"'packed', tensor blocks\.2\.down\.weight: "):
        load_model(model := empty(), "packed", device=device, offload=offload)
    assert model.blocks[2].down.weight.is_meta

    load_model(model, "sound", device=device, offload=offload)
    assert_same_step(plain.to(device), model, tokens(device))


def test_a_file_that_shrinks_while_it_is_loaded_is_an_error(run, monkeypatch):
    save_model(Net(), "packed")
    monkeypatch.setattr(_reading, "BATCH_BYTES", 1)
    monkeypatch.setattr(_reading.TensorReader, "wait", lambda _: os.truncate("packed", 4096))
    with pytest.raises(gapless.Error, match="'packed'"):
        load_model(empty(), "packed")


def test_the_model_does_not_depend_on_the_file_afterwards(device, run):
    save_model(plain := Net(), "packed")
    load_model(model := empty(), "packed", device=device)
    with Path("packed").open("r+b") as file:
        file.write(bytes(Path("packed").stat().st_size))
    assert_same_step(plain.to(device), model, tokens(device))


@pytest.mark.parametrize(
    ("saved", "options", "held"),
    [
        (None, {"fused": True}, "matrix"),
        ("lossless", {"fused": True}, "matrix"),
        ("lossless", {"codec": "matrix_small", "offload": True}, "matrix_small"),
        ("matrix", {}, "matrix"),
        ("matrix", {"codec": "lossless"}, "lossless"),
        ("matrix", {"fused": True, "codec": "matrix"}, "matrix"),
        ("matrix", {"fused": True, "codec": "matrix_small"}, "matrix_small"),
        ("matrix_small", {"fused": True}, "matrix_small"),
    ],
    ids=str,
)
def test_frames_are_kept_unless_another_codec_is_asked_for(saved, options, held, device, run):
    wanted = Net().to(device, torch.bfloat16)
    if saved is None:
        save_file(state_of(wanted), "file")
    else:
        compress_model(wanted, codec=saved)
        save_model(wanted, "file")
    with Decodes() as decodes:
        report = load_model(model := empty(), "file", device=device, **options)
    assert any(size > 1024 for size in decodes.sizes) == (saved not in (None, held))
    assert report == compress_model(wanted, **options | {"codec": held})
    for name in report.compressed:
        assert torch.equal(*(one.get_parameter(name).frame for one in (model, wanted)))
    with torch.no_grad(), gapless.trace() as trace:
        assert same_bits(model(tokens(device)), wanted(tokens(device)))
    fused = sum(event.route == "fused" for event in trace.events)
    assert fused == (2 * 7 if options.get("fused") else 0)


@pytest.mark.parametrize("path", ["m.safetensors", "m.gpl.safetensors"])
def test_include_and_exclude_choose_the_tensors(path, device, run):
    def with_table(model):
        model.register_buffer("table", torch.randn(64, 128).to(model.mix.bias.device))
        return model

    save_file(state_of(plain := with_table(Net())), "m.safetensors")
    run("compress m.safetensors")
    model = with_table(empty())
    for wrong, message in (({"exclude": "typo"}, "typo"), ({"codec": "zstd"}, "zstd")):
        with pytest.raises(gapless.Error, match=message):
            load_model(model, path, **wrong)
    assert all(parameter.is_meta for parameter in model.parameters())
    report = load_model(model, path, device=device, include="table", exclude="blocks.*.up")
    assert is_compressed(model.table)
    assert not is_compressed(model.blocks[0].up.weight)
    assert report.skipped == {f"blocks.{i}.up.weight": "it is excluded" for i in range(3)}
    assert all(same_bits(t, plain.state_dict()[name]) for name, t in model.state_dict().items())


def test_the_golden_file_of_matrices_loads_as_it_is(device, run):
    golden = Path(__file__).parents[1] / "golden/v1-matrix.gpl.safetensors"
    model = torch.nn.Sequential(*(torch.nn.Linear(128, 48, device="meta") for _ in range(3)))
    assert len(load_model(model, golden, device=device).compressed) == 3
    Path("m.gpl.safetensors").symlink_to(golden)
    run("decompress m.gpl.safetensors")
    frames, values = load_file(golden), load_file("m.safetensors")
    for index, layer in enumerate(model):
        assert torch.equal(layer.weight.frame.cpu(), frames[f"{index}.weight"])
        assert same_bits(layer.weight, values[f"{index}.weight"])


@pytest.mark.gpu
@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("path", ["m.safetensors", "m.gpl.safetensors"])
def test_loading_takes_at_most_twice_the_largest_tensor_more(path, fused, run):
    def layers():
        heights = (*[1024] * 8, 8192)
        return torch.nn.Sequential(*(torch.nn.Linear(2048, n, bias=False) for n in heights))

    torch.manual_seed(0)
    save_file((plain := layers().bfloat16()).state_dict(), "m.safetensors")
    run("compress m.safetensors")
    with torch.device("meta"):
        model = layers()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    with torch.cuda.stream(torch.cuda.Stream()):
        report = load_model(model, path, device="cuda", fused=fused)
    peak = torch.cuda.max_memory_allocated() - before
    assert peak <= report.model_bytes_after + 2 * plain[-1].weight.nbytes
    assert all(same_bits(a.weight, b.weight) for a, b in zip(model, plain, strict=True))
