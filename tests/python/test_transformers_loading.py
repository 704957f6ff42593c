"""The options of `from_pretrained` and `save_pretrained`, and files that are not right."""

import copy
import gc
import json
import pickle
import shutil
import subprocess
import sys
import weakref

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from safetensors.torch import load_file, save_file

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
    edit_config,
    outputs,
    save_tiny,
    words,
)

pytestmark = pytest.mark.filterwarnings("ignore:You passed `quantization_config`")

AUTO = transformers.AutoModelForCausalLM
MIXTURE = DECODER | {"num_local_experts": 4}
QUERY = "model.layers.0.self_attn.q_proj.weight"


def compressing(folder, kind=AUTO, **options):
    return kind.from_pretrained(folder, **{"quantization_config": GaplessConfig()} | options)


@pytest.fixture
def plain(tmp_path):
    save_tiny(tmp_path / "plain", "MixtralForCausalLM", **MIXTURE, tie_word_embeddings=True)
    return tmp_path / "plain"


@pytest.fixture
def saved(plain):
    compressing(plain).save_pretrained(plain.with_name("saved"), max_shard_size="100KB")
    return plain.with_name("saved")


def every_way(plain, kind=AUTO, **options):
    """A model that is compressed as it loads, and one from each kind of compressed folder."""
    folders = [plain.with_name("saved"), plain.with_name("files")]
    if not folders[1].exists():
        written = getattr(transformers, kind_in(plain))
        compressing(plain, written).save_pretrained(folders[0])
        compress_files(plain, folders[1])
    yield compressing(plain, kind, **options)
    for folder in folders:
        yield kind.from_pretrained(folder, **options)


def kind_in(folder):
    return json.loads((folder / "config.json").read_text())["architectures"][0]


def compressed_names(model):
    return {name for name, p in model.named_parameters(remove_duplicate=False) if is_compressed(p)}


def file_names(folder):
    return {file.name for file in folder.iterdir()}


@pytest.mark.parametrize("dtype", ["auto", torch.float32, torch.float16])
def test_the_dtype_is_the_one_that_a_plain_model_would_have(dtype, plain, device):
    options = {"dtype": dtype, "device_map": device, "experts_implementation": "eager"}
    expected = AUTO.from_pretrained(plain, **options)
    for model in every_way(plain, **options):
        assert QUERY in compressed_names(model)
        assert_same_tensors(expected, model)
        assert_same_outputs(expected, model, device)


def test_a_configuration_without_a_dtype_takes_the_files(plain, saved):
    for folder in (plain, saved):
        edit_config(folder, dtype=None)
    for folder in (saved, compress_files(plain, plain.with_name("files"))):
        assert_same_tensors(AUTO.from_pretrained(plain), AUTO.from_pretrained(folder))


def test_modules_that_are_kept_in_float32_lose_no_bits(tmp_path):
    sizes = {"vocab_size": 256, "d_model": 64, "d_ff": 128, "num_layers": 1, "num_heads": 2}
    kind = save_tiny(tmp_path / "plain", "T5ForConditionalGeneration", torch.float32, **sizes)
    expected = kind.from_pretrained(tmp_path / "plain", dtype=torch.float16)
    for model in every_way(tmp_path / "plain", kind, dtype=torch.float16):
        kept = model.encoder.block[0].layer[1].DenseReluDense.wo.weight
        assert (kept.dtype, is_compressed(kept)) == (torch.float32, True)
        assert_same_tensors(expected, model)


def test_a_key_that_a_renaming_would_spoil_is_loaded_as_it_is(plain):
    spoiling = {"key_mapping": {"q_proj": "query"}}
    for model in every_way(plain, **spoiling):
        assert QUERY in compressed_names(model)
        assert_same_tensors(AUTO.from_pretrained(plain), model)


def test_a_model_is_placed_by_its_compressed_size(tmp_path):
    save_tiny(plain := tmp_path / "plain", "LlamaForCausalLM", **DECODER | {"num_hidden_layers": 8})
    room = {"cpu": int(0.9 * AUTO.from_pretrained(plain).get_memory_footprint())}
    for model in every_way(plain, device_map="auto", max_memory=room):
        assert_same_outputs(AUTO.from_pretrained(plain), model)
    with pytest.raises(gapless.Error, match="offloaded to disk"):
        compressing(plain, device_map="auto", max_memory={"cpu": 100_000})


@pytest.mark.parametrize(("place", "cause"), [("disk", "to disk"), ("meta", "not on meta")])
def test_a_place_that_cannot_hold_frames_is_refused(place, cause, plain):
    with pytest.raises(gapless.Error, match=cause):
        compressing(plain, device_map={"model": "cpu", "lm_head": place})


@pytest.mark.filterwarnings("ignore:Attempting to save a model with offloaded")
def test_layers_that_are_left_on_the_cpu_stay_compressed_and_can_be_saved(plain, device):
    """Accelerate offloads only what is on the string "cpu", so this needs no GPU."""
    parts = "embed_tokens", "layers.0", "norm", "rotary_emb"
    places = {name: torch.device(device) for name in (*(f"model.{p}" for p in parts), "lm_head")}
    expected, whole = (
        load(plain, device_map=device) for load in (AUTO.from_pretrained, compressing)
    )
    for model in every_way(plain, device_map=places | {"model.layers.1": "cpu"}):
        assert model.model.layers[1].self_attn.q_proj.weight.is_meta
        assert_same_outputs(expected, model, device)
        assert model.hf_quantizer.report.compressed == whole.hf_quantizer.report.compressed
        assert model.get_memory_footprint() == whole.get_memory_footprint()

    for options in ({}, {"state_dict": None}):
        model.save_pretrained(plain.with_name("again"), **options)
        assert_same_tensors(expected, AUTO.from_pretrained(plain.with_name("again")))


@pytest.mark.gpu
def test_a_model_that_is_too_large_for_its_gpu_is_split(tmp_path):
    save_tiny(tmp_path / "plain", "LlamaForCausalLM", **DECODER | {"num_hidden_layers": 12})
    expected = AUTO.from_pretrained(tmp_path / "plain", device_map="cuda:0")
    room = {0: expected.get_memory_footprint() // 2, "cpu": "1GiB"}
    for model in every_way(tmp_path / "plain", device_map="auto", max_memory=room):
        assert set(model.hf_device_map.values()) == {0, "cpu"}
        assert_same_outputs(expected, model, "cuda:0")


def test_the_generation_config_is_read_and_saved(plain):
    transformers.GenerationConfig(max_new_tokens=3, min_new_tokens=3).save_pretrained(plain)
    expected = AUTO.from_pretrained(plain).generate(words())
    assert expected.shape == (2, 11)
    assert all(torch.equal(model.generate(words()), expected) for model in every_way(plain))


@pytest.mark.parametrize("is_tied", [False, True])
def test_a_head_is_tied_as_in_the_plain_model_and_counted_once(is_tied, tmp_path):
    save_tiny(tmp_path / "plain", "LlamaForCausalLM", **DECODER, tie_word_embeddings=is_tied)
    plain_bytes = AUTO.from_pretrained(tmp_path / "plain").get_memory_footprint()
    for model in every_way(tmp_path / "plain"):
        assert (model.lm_head.weight is model.model.embed_tokens.weight) == is_tied
        assert is_compressed(model.lm_head.weight)
        report = model.hf_quantizer.report
        assert report.model_bytes_before == plain_bytes
        assert model.get_memory_footprint() == report.model_bytes_after < 0.7 * plain_bytes


def test_a_checkpoint_with_both_of_two_tied_weights_ties_them(plain):
    tensors = load_file(plain / "model.safetensors")
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].clone()
    save_file(tensors, plain / "model.safetensors", {"format": "pt"})
    for model in every_way(plain):
        assert model.lm_head.weight is model.model.embed_tokens.weight
        assert is_compressed(model.lm_head.weight)


def test_another_head_is_new_and_trainable(plain):
    expected = transformers.AutoModel.from_pretrained(plain)
    for model in every_way(plain, transformers.AutoModel):
        assert_same_tensors(expected, model)
    for model in every_way(plain, transformers.AutoModelForSequenceClassification):
        assert_same_tensors(expected, model.model)
        assert QUERY in compressed_names(model)
        assert model.score.weight.requires_grad
        assert not is_compressed(model.score.weight)


def test_a_part_of_a_model_loads_alone(tmp_path):
    vision = LAYERS | {"image_size": 32, "patch_size": 16}
    save_tiny(tmp_path / "plain", "CLIPModel", text_config=TEXT, vision_config=vision)
    for part in (transformers.CLIPTextModel, transformers.CLIPVisionModelWithProjection):
        for model in every_way(tmp_path / "plain", part):
            assert compressed_names(model)
            assert_same_tensors(part.from_pretrained(tmp_path / "plain"), model)


def test_a_model_inside_another_saves_a_plain_folder(plain):
    compressing(plain).model.save_pretrained(inner := plain.with_name("inner"))
    assert_same_tensors(*(transformers.AutoModel.from_pretrained(f) for f in (plain, inner)))


def test_a_head_of_another_size_is_an_error_unless_that_is_ignored(tmp_path):
    kind = save_tiny(tmp_path / "plain", "BertForSequenceClassification", **TEXT, num_labels=40)
    expected = kind.from_pretrained(tmp_path / "plain")
    for model in every_way(tmp_path / "plain", kind, num_labels=3, ignore_mismatched_sizes=True):
        assert_same_tensors(expected.bert, model.bert)
        assert model.classifier.weight.shape == (3, 64)
        assert model.classifier.weight.requires_grad
    for name in ("plain", "saved", "files"):
        with pytest.raises(RuntimeError, match="ignore_mismatched_sizes"):
            compressing(tmp_path / name, kind, num_labels=3)


@pytest.mark.parametrize("is_tied", [False, True])
def test_embeddings_can_be_resized_and_saved(is_tied, tmp_path):
    save_tiny(tmp_path / "plain", "LlamaForCausalLM", **DECODER, tie_word_embeddings=is_tied)
    expected, model = AUTO.from_pretrained(tmp_path / "plain"), compressing(tmp_path / "plain")
    for one in (expected, model):
        torch.manual_seed(0)
        one.resize_token_embeddings(300)
    assert_same_outputs(expected, model)
    model.save_pretrained(tmp_path / "saved")
    assert_same_tensors(expected, AUTO.from_pretrained(tmp_path / "saved"))


def test_a_model_is_saved_over_the_folder_that_it_came_from(plain, saved):
    expected = copy.deepcopy(AUTO.from_pretrained(plain))
    expected.save_pretrained(shards := plain.with_name("shards"), max_shard_size="100KB")
    assert sum(name.endswith(".gpl.safetensors") for name in file_names(saved)) > 2
    for folder in (compress_files(plain, plain.with_name("files")), saved, shards, plain):
        model = compressing(folder)
        model.save_pretrained(folder)
        assert len(file_names(folder) - {"config.json", "generation_config.json"}) == 2
        assert_same_tensors(expected, model)
        assert_same_tensors(expected, AUTO.from_pretrained(folder))


def test_a_save_that_would_mislead_is_refused(plain, tmp_path):
    model = compressing(plain)
    (plain / "pytorch_model.bin").touch()
    before = file_names(plain)
    with pytest.raises(gapless.Error, match=r"would load .*pytorch_model.bin"):
        model.save_pretrained(plain)
    with pytest.raises(gapless.Error, match="no variants"):
        model.save_pretrained(plain, variant="fp16")
    with pytest.raises(gapless.Error, match="is a file"):
        model.save_pretrained(plain / "config.json")
    assert file_names(plain) == before


def test_a_compressed_folder_loads_from_a_subfolder_and_from_the_hubs_cache(plain, saved):
    expected = AUTO.from_pretrained(plain)
    assert_same_tensors(expected, AUTO.from_pretrained(saved.parent, subfolder=saved.name))

    repository, commit = saved.with_name("cache") / "models--someone--tiny", "0" * 40
    snapshot = repository / "snapshots" / commit
    for folder in (snapshot, repository / "blobs", repository / "refs"):
        folder.mkdir(parents=True)
    (repository / "refs/main").write_text(commit)
    for number, file in enumerate(saved.iterdir()):
        (snapshot / file.name).symlink_to(shutil.copy(file, repository / f"blobs/{number}"))
    model = AUTO.from_pretrained("someone/tiny", cache_dir=repository.parent, local_files_only=True)
    assert_same_tensors(expected, model)


def routes(model):
    with gapless.trace() as trace:
        outputs(model)
    return {event.route for event in trace.events}


def test_a_folder_keeps_its_mode_unless_it_is_given_another(plain, saved):
    fused = compressing(saved, quantization_config=GaplessConfig(fused=True))
    fused.save_pretrained(folder := saved.with_name("fused"))
    again, exact = AUTO.from_pretrained(folder), compressing(folder)
    assert "fused" in routes(fused) & routes(again) - routes(exact)
    assert_same_outputs(fused, again)
    assert_same_outputs(AUTO.from_pretrained(plain), exact)
    assert exact.get_memory_footprint() < again.get_memory_footprint()


def test_include_and_exclude_choose_the_weights_and_are_saved(plain):
    config = GaplessConfig(include="gate", exclude=["lm_head", "q_proj"])
    model = compressing(plain, quantization_config=config)
    names = compressed_names(model)
    assert {QUERY, "lm_head.weight", "model.embed_tokens.weight"}.isdisjoint(names)
    assert model.hf_quantizer.report.skipped["model.embed_tokens.weight"] == "it is excluded"
    assert "model.layers.0.mlp.gate.weight" in names | model.hf_quantizer.report.skipped.keys()
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert_same_outputs(AUTO.from_pretrained(plain), model)

    model.save_pretrained(saved := plain.with_name("saved"))
    assert compressed_names(AUTO.from_pretrained(saved)) == names
    headless = transformers.AutoModel.from_pretrained(saved)
    assert QUERY.removeprefix("model.") not in compressed_names(headless)
    for folder in (plain, saved):
        with pytest.raises(gapless.Error, match="'lm_heed' in its name"):
            compressing(folder, quantization_config=GaplessConfig(exclude="lm_heed"))


def test_dequantize_gives_the_plain_model_which_saves_the_original_file(plain):
    for model in every_way(plain):
        model.dequantize()
        assert all(p.requires_grad and not is_compressed(p) for p in model.parameters())
        model.save_pretrained(again := plain.with_name("again"))
        for name in ("model.safetensors", "config.json"):
            assert (again / name).read_bytes() == (plain / name).read_bytes()


def test_a_copy_stays_compressed_and_a_pickle_is_plain(plain, saved):
    model = AUTO.from_pretrained(saved)
    copied, pickled = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    assert copied.get_memory_footprint() == model.get_memory_footprint()
    assert not compressed_names(pickled)
    del model
    for name, one in (("copied", copied), ("pickled", pickled)):
        one.save_pretrained(folder := saved.with_name(name))
        assert_same_outputs(AUTO.from_pretrained(plain), AUTO.from_pretrained(folder))


def test_a_dropped_model_is_freed_without_the_garbage_collector(saved):
    model = AUTO.from_pretrained(saved)
    gc.collect()  # what the loader left
    weight = weakref.ref(model.lm_head.weight)
    del model
    assert weight() is None


def flip_a_bit(file):
    data = bytearray(file.read_bytes())
    data[-40] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (flip_a_bit, "tensor .*weight: .*checksum"),
        (lambda file: file.write_bytes(file.read_bytes()[:-1000]), "not a whole safetensors file"),
        (lambda file: file.unlink(), "cannot read"),
    ],
    ids=["flipped", "truncated", "missing"],
)
def test_a_damaged_folder_gives_an_error_that_names_the_file(damage, cause, plain, saved, device):
    for folder in (saved, compress_files(plain, plain.with_name("files"))):
        damage(file := max(folder.glob("*.safetensors")))
        with pytest.raises(gapless.Error, match=cause) as raised:
            AUTO.from_pretrained(folder, device_map=device)
        assert file.name in str(raised.value)


WITHOUT_GAPLESS = """
import sys, transformers
flags = {}, {"ignore_mismatched_sizes": True}, {"use_safetensors": False}, {"variant": "fp16"}
for folder in sys.argv[1:]:
    for options in (*flags, {"use_safetensors": True}, {"quantization_config": None}):
        try:
            transformers.AutoModelForCausalLM.from_pretrained(folder, **options)
        except OSError as problem:
            assert "no file named" in str(problem), problem
        else:
            sys.exit(f"{folder} loaded with {options}")
assert "gapless" not in sys.modules
"""


def test_without_gapless_a_compressed_folder_is_an_error(plain, saved):
    folders = saved, compress_files(plain, plain.with_name("files"))
    subprocess.run([sys.executable, "-c", WITHOUT_GAPLESS, *folders], check=True, timeout=300)


@pytest.mark.gpu
@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("file_dtype", [torch.bfloat16, torch.float32])
def test_loading_takes_the_compressed_model_and_twice_its_largest_tensor(
    fused, file_dtype, tmp_path
):
    """The largest is a stack of experts, which the checkpoint has in parts."""
    sizes = {"hidden_size": 1024, "intermediate_size": 1024, "num_hidden_layers": 4}
    plain = tmp_path / "plain"
    save_tiny(plain, "MixtralForCausalLM", file_dtype, **DECODER | sizes, num_local_experts=8)
    compressing(plain, device_map="cuda:0").save_pretrained(tmp_path / "saved")
    for folder in (plain, tmp_path / "saved", compress_files(plain, tmp_path / "files")):
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        config = GaplessConfig(fused=fused)
        model = compressing(
            folder, quantization_config=config, dtype="bfloat16", device_map="cuda:0"
        )
        largest = max(p.numel() for p in model.parameters()) * file_dtype.itemsize
        peak = torch.cuda.max_memory_allocated() - before
        assert peak <= model.get_memory_footprint() + 2 * largest, folder.name
        del model
