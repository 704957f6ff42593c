"""A model's folder on the command line."""

import hashlib
import json
import os
import re
import signal
import stat
from contextlib import contextmanager
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from gapless._cli import folders

GOLDEN = Path(__file__).parents[1] / "golden"
CONFIG = b' \n{\r\n\t"model_type" : "caf\xc3\xa9", "sizes": {"width": 1e2}}'
MARK = b'"quantization_config": {"quant_method": "gapless"},'


def save_weights(path, *names):
    path.parent.mkdir(parents=True, exist_ok=True)
    values = np.random.default_rng(0).standard_normal((len(names), 128, 160))
    save_file(dict(zip(names, values.astype(ml_dtypes.bfloat16), strict=True)), path)


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes() if path.is_file() else None
        for path in Path(folder).rglob("*")
    }


def weight_map(index):
    return json.loads(Path(index).read_bytes())["weight_map"]


@pytest.fixture
def model(run):
    save_weights(Path("m/model.safetensors"), "a", "b")
    Path("m/config.json").write_bytes(CONFIG)
    return contents("m")


@pytest.fixture
def pipeline(run):
    shards = {name: f"model-0000{i + 1}-of-00002.safetensors" for i, name in enumerate("ab")}
    for name, shard in shards.items():
        save_weights(Path("p/text_encoder", shard), name)
    Path("p/text_encoder/model.safetensors.index.json").write_text(
        json.dumps({"weight_map": shards})
    )
    save_weights(Path("p/vae/diffusion_pytorch_model.safetensors"), "a", "b")
    save_weights(Path("p/vae/diffusion_pytorch_model.fp16.safetensors"), "a", "b")
    save_weights(Path("p/lora/adapter.safetensors"), "c")
    for part in ("text_encoder", "vae", "lora"):
        Path("p", part, "config.json").write_bytes(CONFIG)
    Path("p/empty/too").mkdir(parents=True)
    Path("p/.hidden").touch()
    Path("p/notes.bin").write_bytes(np.random.default_rng(0).bytes(40_000))
    return contents("p")


def test_a_pipeline_comes_back_byte_for_byte(pipeline, run, device):
    assert re.fullmatch(r"p\.gpl: .* -> .*, ratio 1\.\d+\n", run(f"compress p/ --device {device}"))
    Path("p").rename("original")
    run(f"decompress p.gpl --device {device}")
    assert contents("p") == pipeline == contents("original")


def test_only_main_weights_get_an_index_and_a_marked_config(pipeline, run):
    run("compress p -o small")
    small = contents("small")
    renamed = {re.sub(r"\.safetensors$", ".gpl.safetensors", name) for name in pipeline}
    indexes = (
        "text_encoder/model.gpl.safetensors.index.json",
        "vae/diffusion_pytorch_model.gpl.safetensors.index.json",
    )
    assert small.keys() == renamed | {*indexes}
    assert weight_map(f"small/{indexes[0]}")["b"] == "model-00002-of-00002.gpl.safetensors"
    assert {*weight_map(f"small/{indexes[1]}").values()} == {
        "diffusion_pytorch_model.gpl.safetensors"
    }
    assert small["vae/config.json"] == CONFIG[:3] + MARK + CONFIG[3:]
    assert json.loads(small["text_encoder/config.json"])["quantization_config"]
    assert small["lora/config.json"] == CONFIG


@pytest.mark.parametrize(
    "config",
    [
        b'{"quantization_config": {"quant_method": "fp8"}}',
        b'{"quantization_config": null}',
        b'{"text_config": {"quantization_config": {"quant_method": "fp8"}}}',
        b'{"transformers_weights": "other.safetensors"}',
        b"{}",
        b'[{"a": 1}]',
        b"{\xff",
    ],
)
def test_a_config_that_cannot_take_the_mark_is_left_alone(config, model, run, monkeypatch):
    monkeypatch.setattr(folders, "warn", (warnings := []).append)
    Path("m/config.json").write_bytes(config)
    run("compress m")
    assert Path("m.gpl/config.json").read_bytes() == config
    assert ["from_pretrained will not load" in text for text in warnings] == [True]
    run("decompress m.gpl -o back")
    assert contents("back") == contents("m")


def test_a_broken_shard_is_carried_with_a_warning(pipeline, run, monkeypatch):
    monkeypatch.setattr(folders, "warn", (warnings := []).append)
    Path("p/text_encoder/model-00002-of-00002.safetensors").write_text("a pointer of Git LFS")
    run("compress p")
    assert ["model-00002" in text for text in warnings] == [True, True]
    assert not Path("p.gpl/text_encoder/model.gpl.safetensors.index.json").exists()
    run("decompress p.gpl -o back")
    assert contents("back") == contents("p")


def test_links_are_followed_and_permissions_and_times_are_kept(model, run):
    Path("snapshot").mkdir()
    for name in model:
        Path("snapshot", name).symlink_to(f"../m/{name}")
        Path("m", name).chmod(0o440)
        os.utime(f"m/{name}", (1e9, 1e9))
    Path("snapshot/more").symlink_to("../m")
    Path("snapshot").chmod(0o550)
    run("compress snapshot")
    run("compress snapshot --force")
    run("decompress snapshot.gpl -o back")
    assert contents("back/more") == model
    assert stat.S_IMODE(Path("back").stat().st_mode) == 0o550
    for name, data in model.items():
        facts = Path("back", name).lstat()
        assert (facts.st_mode, facts.st_mtime) == (stat.S_IFREG | 0o440, 1e9)
        assert Path("back", name).read_bytes() == data
    assert not list(Path().glob(".gapless*"))


def test_an_output_inside_the_input_is_not_taken_for_input(model, run, monkeypatch):
    monkeypatch.chdir("m")
    run("compress .")
    run("compress . -o small")
    assert contents("small") == contents("../m.gpl")
    run("decompress small -o small/back")
    assert contents("small/back") == model
    assert "holds the input" in run("decompress small -o small/back --force", 1)


def test_force_replaces_a_folder_only_if_nothing_else_is_lost(model, run):
    run("compress m")
    first = contents("m.gpl")
    save_weights(Path("m/model.safetensors"), "newer")
    assert "--force" in run("compress m", 1)
    Path("m.gpl/thesis").write_bytes(b"keep")
    assert "would lose 'm.gpl/thesis'" in run("compress m -f", 1)
    assert contents("m.gpl") == first | {"thesis": b"keep"}

    Path("m.gpl/thesis").unlink()
    Path("link").symlink_to("m.gpl")
    run("compress m -f -o link")
    assert Path("link").is_symlink()
    assert [*weight_map("m.gpl/model.gpl.safetensors.index.json")] == ["newer"]
    assert {path.name for path in Path().iterdir()} == {"m", "m.gpl", "link"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compress m -f -o m", "holds the input"),
        ("compress m -f -o .", "holds the input"),
        ("compress m -f -o m/config.json", "is a folder"),
        ("compress m -o -", "is a folder"),
        ("compress m -o no/such", "cannot write 'no/such'"),
        ("compress m --abs-error 1", "losslessly"),
        ("compress m --dtype f32", "is a folder"),
        ("compress small", "compressed model already"),
        ("compress empty", "no .safetensors file"),
        ("decompress small", "name the output with -o"),
        ("decompress small -o out --level 1", "no preview"),
        ("decompress m -o out", "no .gpl.safetensors file"),
        ("info m", "no .gpl.safetensors file"),
    ],
)
def test_misuse_is_named_and_changes_nothing(line, message, model, run):
    Path("empty").mkdir()
    run("compress m -o small")
    before = contents(".")
    assert message in run(line, 1)
    assert contents(".") == before


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (os.mkfifo, "neither a regular file nor a folder"),
        (lambda path: path.symlink_to("nowhere"), "No such file"),
        (lambda path: path.symlink_to("."), "a link to a folder that holds it"),
    ],
)
def test_what_cannot_be_carried_is_refused(make, message, model, run):
    make(Path("m/odd"))
    assert re.search(f"m/odd.*{message}", run("compress m", 1))
    assert list(Path().iterdir()) == [Path("m")]


def test_a_signal_part_way_leaves_the_old_output(pipeline, run, monkeypatch):
    run("compress p")
    before = contents(".")
    monkeypatch.setattr(folders._File, "write", lambda *_: signal.raise_signal(signal.SIGTERM))
    run("compress p -f", 128 + signal.SIGTERM)
    assert contents(".") == before


def test_the_old_output_returns_if_the_new_one_cannot_take_its_place(model, run, monkeypatch):
    run("compress m")
    before, rename, calls = contents("."), Path.rename, []

    def failing_second(path, target):
        calls.append(path)
        if len(calls) == 2:
            raise OSError(5, "Input/output error")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", failing_second)
    assert "cannot write 'm.gpl'" in run("compress m -f", 1)
    assert contents(".") == before


def test_damage_and_loss_are_named_and_leave_no_output(pipeline, run):
    run("compress p")
    assert "sound" in run("verify p.gpl")
    shard = Path("p.gpl/text_encoder/model-00002-of-00002.gpl.safetensors")
    damaged = bytearray(shard.read_bytes())
    damaged[-5000] ^= 1
    for spoil, message in (
        (lambda: shard.write_bytes(damaged), f"{shard}', tensor b: .*checksum"),
        (lambda: save_weights(shard.with_name("model.safetensors"), "a"), "has two models"),
        (shard.unlink, f"names {shard.name}, which is missing"),
        (Path("p.gpl/lora/adapter.safetensors").touch, "would be restored over"),
    ):
        spoil()
        assert re.search(message, run("decompress p.gpl -o out", 1))
        assert re.search(message, run("verify p.gpl", 1))
    assert {path.name for path in Path().iterdir()} == {"p", "p.gpl"}


def test_info_sums_up_a_folder(pipeline, run):
    run("compress p")
    before, after = (
        sum(len(data or b"") for data in contents(folder).values()) for folder in ("p", "p.gpl")
    )
    assert json.loads(run("info p.gpl --json")) == {
        "kind": "folder",
        "files": 13,
        "compressed_files": 5,
        "codec": "lossless",
        "tensors": 7,
        "dtypes": "BF16",
        "original_bytes": before,
        "compressed_bytes": after,
        "ratio": round(before / after, 4),
    }


@pytest.mark.parametrize("line", ["compress p -f", "decompress p.gpl -o out", "verify p.gpl"])
def test_one_bar_covers_the_whole_job(line, pipeline, run, monkeypatch):
    run("compress p")
    bars = []

    @contextmanager
    def progress(_verb, total):
        bars.append((total, steps := []))
        yield steps.append

    monkeypatch.setattr(folders, "progress", progress)
    run(line)
    ((total, steps),) = bars
    assert sum(steps) == total >= sum(len(data or b"") for data in pipeline.values())
    assert max(steps) < total / 5


@pytest.mark.parametrize("name", ["v1-folder.gpl", "v1-matrix.gpl.safetensors"])
def test_the_golden_folder_and_file_of_matrices_open(name, run):
    Path(name).symlink_to(GOLDEN / name)
    Path("out").mkdir()
    run(f"decompress {name} -o out/plain")
    digests = {
        path: hashlib.sha256(data).hexdigest() for path, data in contents("out").items() if data
    }
    assert digests == json.loads((GOLDEN / "expected-models.json").read_bytes())[name]
    codecs = "lossless" if "folder" in name else "lossless, matrix, matrix_small"
    assert json.loads(run(f"info {name} --json"))["codec"] == codecs
