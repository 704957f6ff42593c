"""A model from `from_pretrained` under `generate`, `pipeline`, PEFT and `Trainer`."""

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft")

import tokenizers

from gapless.transformers import GaplessConfig
from models import is_compressed
from pretrained import DECODER, WORDS, assert_same_outputs, assert_same_tensors, save_tiny, words

AUTO = transformers.AutoModelForCausalLM


@pytest.fixture
def folders(tmp_path):
    """A plain folder and a compressed one, each with a tokenizer."""
    plain, saved = tmp_path / "plain", tmp_path / "saved"
    save_tiny(plain, "LlamaForCausalLM", **DECODER, tie_word_embeddings=True)
    AUTO.from_pretrained(plain, quantization_config=GaplessConfig()).save_pretrained(saved)
    numbers = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(n): n for n in range(WORDS)}))
    numbers.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    for folder in (plain, saved):
        transformers.PreTrainedTokenizerFast(tokenizer_object=numbers).save_pretrained(folder)
    return plain, saved


def holds_frames(model):
    return is_compressed(model.get_input_embeddings().weight)


def lora(**options):
    torch.manual_seed(0)
    return peft.LoraConfig(r=4, init_lora_weights=False, **options)


@pytest.mark.parametrize("fused", [False, True])
def test_a_static_cache_and_the_compiler_give_the_same_tokens(fused, folders, device):
    config = GaplessConfig(fused=fused)
    model = AUTO.from_pretrained(folders[0], quantization_config=config, device_map=device)
    options = {"max_new_tokens": 4, "min_new_tokens": 4, "cache_implementation": "static"}
    expected = model.generate(words(device), **options, disable_compile=True)

    # Inductor rounds in other places, and a random model's choice of token would show that.
    torch.compiler.reset()
    model.forward = torch.compile(model.forward, fullgraph=True, backend="aot_eager")
    assert torch.equal(model.generate(words(device), **options, disable_compile=True), expected)


def test_a_pipeline_takes_a_model_a_folder_or_the_configuration(folders, device):
    plain, saved = map(str, folders)
    config = {"quantization_config": GaplessConfig()}
    expected, *others = (
        transformers.pipeline("text-generation", device=device, **options)
        for options in (
            {"model": plain},
            {"model": saved},
            {"model": plain, "model_kwargs": config},
            {"model": AUTO.from_pretrained(saved), "tokenizer": saved},
        )
    )
    ask = {"text_inputs": "5 6 7", "max_new_tokens": 4, "do_sample": False}
    for pipe in others:
        assert holds_frames(pipe.model)
        assert pipe(**ask) == expected(**ask)

    others[0].save_pretrained(again := folders[0].with_name("again"))
    assert holds_frames(transformers.pipeline("text-generation", str(again), device=device).model)


def test_adapters_are_saved_loaded_and_merged(folders, device, tmp_path):
    expected, model = (
        peft.get_peft_model(AUTO.from_pretrained(folder, device_map=device), lora())
        for folder in folders
    )
    assert_same_outputs(expected, model, device)
    model.save_pretrained(adapter := tmp_path / "adapter")
    base = AUTO.from_pretrained(folders[1], device_map=device)
    for again in (
        peft.PeftModel.from_pretrained(base, adapter),
        peft.AutoPeftModelForCausalLM.from_pretrained(adapter, device_map=device),
    ):
        assert holds_frames(again)
        assert_same_outputs(expected, again, device)

    model.merge_and_unload().save_pretrained(tmp_path / "merged")
    merged = AUTO.from_pretrained(tmp_path / "merged")
    assert is_compressed(merged.model.layers[0].self_attn.q_proj.weight)
    assert_same_tensors(expected.merge_and_unload(), merged)


def test_transformers_own_adapters_are_saved_and_loaded_with_their_base(folders, tmp_path):
    expected, model = (AUTO.from_pretrained(folder) for folder in folders)
    for name, one in (("of_plain", expected), ("of_saved", model)):
        one.add_adapter(lora())
        one.save_pretrained(tmp_path / name)
    loaded = AUTO.from_pretrained(folders[1])
    loaded.load_adapter(tmp_path / "of_saved")
    for again in (
        model,
        loaded,
        AUTO.from_pretrained(tmp_path / "of_saved"),
        AUTO.from_pretrained(tmp_path / "of_plain", quantization_config=GaplessConfig()),
    ):
        assert holds_frames(again)
        assert_same_outputs(expected, again)


def trainer_for(folder, kind, output, device):
    """Of a plain model, it trains what a compressed one leaves trainable."""
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    for name, parameter in model.named_parameters():
        if not holds_frames(model):
            parameter.requires_grad_("norm" in name or "score" in name)
    if kind == "peft":
        model = peft.get_peft_model(model, lora(task_type="SEQ_CLS"))
    data = [{"input_ids": ids, "labels": n % 2} for n, ids in enumerate(words(shape=(8, 8)))]
    arguments = transformers.TrainingArguments(
        output,
        max_steps=4,
        per_device_train_batch_size=2,
        learning_rate=0.01,
        eval_strategy="steps",
        eval_steps=2,
        save_steps=2,
        load_best_model_at_end=True,
        greater_is_better=True,  # so the best is not the last
        metric_for_best_model="loss",
        use_cpu=device == "cpu",
        disable_tqdm=True,
        report_to=[],
    )
    return transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data)


@pytest.mark.parametrize("kind", ["whole", "peft"])
def test_trainer_trains_resumes_and_picks_the_best_as_with_a_plain_model(
    kind, folders, device, tmp_path
):
    expected, first = (trainer_for(f, kind, tmp_path / f"of_{f.name}", device) for f in folders)
    untrained = first.evaluate()["eval_loss"]
    assert expected.train().training_loss == first.train().training_loss
    resumed = trainer_for(folders[1], kind, tmp_path / "of_saved", device)
    resumed.train(resume_from_checkpoint=str(tmp_path / "of_saved/checkpoint-2"))
    for trainer in (first, resumed):
        assert holds_frames(trainer.model)
        assert_same_tensors(expected.model, trainer.model)
        assert trainer.evaluate()["eval_loss"] == expected.evaluate()["eval_loss"] != untrained
