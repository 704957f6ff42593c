"""`--reference`, for safetensors files and models' folders."""

import hashlib
import json
import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
from safetensors.numpy import load_file, save_file

import gapless
from samples import odd_safetensors, weights

GOLDEN = Path(__file__).parents[1] / "golden"
GOLDEN_DIGEST = "6741a1672dc60c7eba95f95c8ecaa5daa55ccc7e226647cb5fa6a2b40c59b161"


def tensors(names, seed=0):
    values = weights((len(names), 128, 160), ml_dtypes.bfloat16, seed)
    return dict(zip(names, values, strict=True))


def stepped(before, seed=1):
    """With the last bit of about 1% of the values changed."""
    random = np.random.default_rng(seed)
    return {
        name: (values.view("u2") ^ (random.random(values.shape) < 0.01)).view(values.dtype)
        for name, values in before.items()
    }


def save(path, held, names=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    save_file({name: held[name] for name in names or held}, path)


def contents(folder="."):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def changed_in(path):
    with safetensors.safe_open(path, "np") as file:
        frames = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    return {name for name in frames if gapless.from_bytes(frames[name]).codec == "difference"}


@pytest.fixture
def old(run):
    save("old.safetensors", held := tensors("abc"))
    save("new.safetensors", stepped(held))
    return held


@pytest.mark.parametrize("first", ["old.safetensors", "old.gpl.safetensors"])
@pytest.mark.parametrize("second", ["old.safetensors", "old.gpl.safetensors"])
def test_a_file_comes_back_from_either_form_of_its_reference(first, second, old, run, device):
    run("compress old.safetensors")
    printed = run(f"compress new.safetensors --reference {first} --device {device}")
    assert f"3 of 3 tensors against {first}" in printed
    run("compress new.safetensors --reference old.safetensors -o on_cpu")
    assert Path("on_cpu").read_bytes() == Path("new.gpl.safetensors").read_bytes()
    run(f"decompress new.gpl.safetensors --reference {second} -o back --device {device}")
    assert Path("back").read_bytes() == Path("new.safetensors").read_bytes()
    assert "sound" in run(f"verify new.gpl.safetensors --reference {second}")

    facts = json.loads(run("info new.gpl.safetensors --json"))
    assert (facts["needs_reference"], facts["tensors_against_reference"]) == (True, 3)
    assert facts["ratio"] > 30
    assert "needs reference" in run("info new.gpl.safetensors")
    assert "reference" not in run("info old.gpl.safetensors")


def test_a_tensor_that_gains_nothing_from_the_reference_is_compressed_by_itself(run):
    save("old.safetensors", before := tensors(["near", "cast", "reshaped", "zeroed", "gone"]))
    after = {
        "near": stepped(before)["near"],
        "cast": before["cast"].view("f2"),
        "reshaped": before["reshaped"].reshape(160, 128),
        "zeroed": np.zeros_like(before["zeroed"]),
        "added": before["gone"],
    }
    save("new.safetensors", after)
    assert "1 of 5" in run("compress new.safetensors --reference old.safetensors -o small")
    assert changed_in("small") == {"near"}
    save("enough.safetensors", before, ["near"])
    run("decompress small --reference enough.safetensors -o back")
    assert Path("back").read_bytes() == Path("new.safetensors").read_bytes()


def test_odd_tensors_and_headers_come_back(run, device):
    Path("old").write_bytes(original := odd_safetensors())
    Path("new").write_bytes(original := original[:-2000] + b"?" + original[-1999:])
    run(f"compress new --reference old -o small --device {device}")
    assert {"layer.weight", "größe"} <= changed_in("small")
    run(f"decompress small --reference old -o back --device {device}")
    assert Path("back").read_bytes() == original


def test_a_missing_or_wrong_reference_names_the_tensor_and_writes_nothing(old, run, device):
    run("compress new.safetensors --reference old.safetensors")
    save("wrong", old | {"c": stepped(old, 2)["c"]})
    save("lacking", old, "ac")
    save("cast", old | {"b": old["b"].view("f2")})
    Path("text").write_text("not a model")
    Path("empty").mkdir()
    before = contents()
    for flag, message in (
        ("", "tensor a: it holds only changes.*--reference"),
        ("--reference wrong", "tensor c: the reference 'wrong' does not have the values"),
        ("--reference new.safetensors", "tensor a: .* does not have the values"),
        ("--reference lacking", "tensor b: the reference 'lacking' has no tensor"),
        ("--reference cast", r"tensor b: .* dtype BF16 and shape \(128, 160\)"),
        ("--reference new.gpl.safetensors", "tensor a .* needs a reference of its own"),
        ("--reference absent", "'absent' does not exist"),
        ("--reference text", "'text' is not a safetensors file"),
        ("--reference empty", "'empty' has no safetensors file"),
    ):
        for command in (f"decompress -o out --device {device}", "verify"):
            assert re.search(message, run(f"{command} new.gpl.safetensors {flag}", 1))
        with Path("stream").open("wb") as stream:
            run(f"decompress new.gpl.safetensors {flag} -o /dev/fd/{stream.fileno()}", 1)
        assert contents() == before | {"stream": b""}


def test_only_decompress_may_replace_the_reference(old, run):
    run("compress old.safetensors")
    save("m/model.safetensors", stepped(old))
    save("m.gpl/model.safetensors", old)
    before = contents()
    for line in (
        "new.safetensors --reference old.gpl.safetensors -o old.gpl.safetensors",
        "new.safetensors --reference m.gpl -o m.gpl/model.safetensors",
        "m --reference m.gpl",
    ):
        assert "would replace the reference" in run(f"compress -f {line}", 1)
    assert contents() == before
    run("compress new.safetensors --reference old.safetensors -o step")
    run("decompress step --reference old.safetensors -o old.safetensors -f")
    assert Path("old.safetensors").read_bytes() == before["new.safetensors"]


def test_a_file_is_not_its_own_reference_in_a_folder_that_holds_both(old, run):
    run("compress new.safetensors --reference .")
    Path("new.safetensors").rename("kept")
    run("decompress new.gpl.safetensors --reference .")
    assert Path("new.safetensors").read_bytes() == Path("kept").read_bytes()


def test_other_inputs_take_no_reference(old, run):
    np.save("a.npy", values := weights((50, 50)))
    run("compress a.npy")
    gapless.save("changes.gpl", gapless.compress(values, reference=values))
    before = contents()
    for line in (
        "compress a.npy -o out",
        "compress new.safetensors --dtype u8",
        "decompress a.npy.gpl -o out",
        "decompress changes.gpl",
        "verify a.npy.gpl",
    ):
        assert "--reference is for" in run(f"{line} --reference old.safetensors", 1)
    assert "restore it in Python" in run("decompress changes.gpl", 1)
    assert json.loads(run("info changes.gpl --json"))["needs_reference"]
    assert contents() == before


def test_a_pipeline_comes_back_from_a_reference_that_is_sharded_differently(run, device):
    """Its parts, and a variant in one of them, all have the same names of tensors."""
    text, vae, ema = (tensors("abc", seed) for seed in range(3))
    for folder, shards in (("old", ["ab", "c"]), ("resharded", ["c", "b", "a"])):
        for number, names in enumerate(shards):
            save(f"{folder}/text/part{number}.safetensors", text, names)
            save(f"{folder}/vae/{folder}{number}.safetensors", vae, names)
        save(f"{folder}/vae/plus.safetensors", ema)
    save("new/text/model.safetensors", stepped(text))
    save("new/vae/diffusion_pytorch_model.safetensors", stepped(vae))
    save("new/vae/diffusion_pytorch_model.ema.safetensors", stepped(ema))
    save("new/added/adapter.safetensors", text, "a")
    Path("new/text/config.json").write_text('{"width": 160}')
    run("compress resharded")

    assert "9 of 10 tensors" in run(f"compress new --reference old --device {device}")
    facts = json.loads(run("info new.gpl --json"))
    assert facts["needs_reference"]
    assert facts["ratio"] > 10
    assert "sound" in run("verify new.gpl --reference old")
    run(f"decompress new.gpl --reference resharded.gpl -o back --device {device}")
    assert contents("back") == contents("new")

    save("old/vae/old1.safetensors", text, "c")
    before = set(Path().iterdir())
    assert "tensor a" in run("decompress new.gpl -o out", 1)
    assert "tensor c" in run("decompress new.gpl --reference old -o out", 1)
    assert "tensor c" in run("verify new.gpl --reference old", 1)
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize("command", ["compress new -o again", "decompress small -o back"])
def test_memory_follows_the_largest_tensor_and_not_the_files(command, run):
    tensor = np.tile(weights(1 << 20, ml_dtypes.bfloat16), 8)
    save("old", {f"t{i}": tensor for i in range(8)})
    save("new", dict.fromkeys((f"t{i}" for i in range(8)), stepped({"": tensor})[""]))
    run("compress new --reference old -o small")
    script = (
        "import sys; from gapless._cli.main import main; print(open('/proc/self/status').read());"
        "assert main(sys.argv[1:]) == 0; print(open('/proc/self/status').read())"
    )
    line = [sys.executable, "-c", script, *command.split(), "--reference", "old"]
    status = subprocess.check_output(line, text=True)
    before, after = map(int, re.findall(r"VmHWM:\s+(\d+) kB", status))
    assert 1024 * (after - before) < 5 * tensor.nbytes
    for path in Path().iterdir():
        path.unlink()


def test_load_model_refuses_the_changes_before_it_touches_the_model(run, torch):
    model = torch.nn.Linear(160, 128)
    before = {"weight": weights((128, 160)), "bias": weights(128)}
    save("old", before)
    save("m/model.safetensors", before | {"bias": np.zeros(128, "f4")})
    run("compress m --reference old")
    held = dict(model.named_parameters())
    for path in ("m.gpl", "m.gpl/model.gpl.safetensors"):
        with pytest.raises(gapless.Error, match=r"only the changes of weight.*--reference"):
            gapless.torch.load_model(model, path)
    assert all(held[name] is parameter for name, parameter in model.named_parameters())


@pytest.mark.filterwarnings("ignore:You passed `quantization_config`")
@pytest.mark.parametrize("library", ["transformers", "diffusers"])
def test_from_pretrained_refuses_the_changes(library, run, torch):
    module = pytest.importorskip(library)
    config = pytest.importorskip(f"gapless.{library}").GaplessConfig
    if library == "transformers":
        model = module.GPT2Model(module.GPT2Config(n_embd=32, n_layer=1, n_head=2, vocab_size=99))
    else:
        model = module.AutoencoderKL()
    for folder in ("old", "new"):
        model.save_pretrained(folder)
    run("compress new --reference old")
    for options in ({}, {"quantization_config": config()}):
        with pytest.raises(gapless.Error, match=r"only the changes.*--reference"):
            type(model).from_pretrained("new.gpl", **options)


def test_the_golden_changes_open(run, device):
    for name in ("v1-reference.safetensors", "v1-changes.gpl.safetensors"):
        Path(name).symlink_to(GOLDEN / name)
    line = "decompress v1-changes.gpl.safetensors --reference v1-reference.safetensors -o back"
    run(f"{line} --device {device}")
    assert changed_in("v1-changes.gpl.safetensors") == {"stepped", "same", "counts"}
    assert set(load_file("back")) == {"stepped", "same", "counts", "added"}
    assert hashlib.sha256(Path("back").read_bytes()).hexdigest() == GOLDEN_DIGEST
