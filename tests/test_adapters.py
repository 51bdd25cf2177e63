"""A LoRA adapter's folder as a model: both backends compute what the library that saved it does."""

import json
import shutil

import families
import mlx.core as mx
import numpy as np
import peft
import pytest
import tiny
import torch
from families import FAMILIES, edit_json, files_of, load, plain_logits, prompt, stepped_logits
from mlx.utils import tree_flatten
from mlx_lm.tuner.utils import linear_to_lora_layers
from test_quantised import convert, unpack_into

from ctxgate.harness.models.files import ModelFiles
from ctxgate.harness.runners.local import mlx_config, mlx_weights
from ctxgate.harness.study.models import Model
from ctxgate.records.errors import CtxgateError
from ctxgate.training.transplant import transplant_tokenizer

IDS = prompt(40)
BACKENDS = ("torch", "mlx")


def with_peft(root, name="Qwen2.5", model=None, **options):
    """Saves root/base and root/adapter, and returns the adapted model."""
    model = model or families.build(root / "base", FAMILIES[name])
    settings = {"r": 4, "lora_alpha": 12, "lora_dropout": 0.5, "target_modules": ["q_proj", "v_proj", "down_proj"]}
    adapted = peft.get_peft_model(model, peft.LoraConfig(**settings | options)).eval()
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            parameter.data += torch.randn_like(parameter) * 0.1
    adapted.save_pretrained(root / "adapter", save_embedding_layers=False)
    edit_json(root / "adapter" / "adapter_config.json", lambda config: config.update(base_model_name_or_path="base"))
    return adapted


def with_mlx(root, kind="lora"):
    """Saves root/adapter for root/base as mlx_lm.lora does, and returns the adapted model's logits."""
    files, settings = files_of(root / "base"), {"rank": 4, "scale": 2.0, "dropout": 0.5}
    model = mlx_weights.load(files, mlx_config.resolved(files))
    model.freeze()
    linear_to_lora_layers(model, 1, settings, use_dora=kind == "dora")
    mx.random.seed(0)
    trained = {k: v + 0.1 * mx.random.normal(v.shape) for k, v in tree_flatten(model.trainable_parameters())}
    model.load_weights(list(trained.items()), strict=False).eval()
    (root / "adapter").mkdir()
    mx.save_safetensors(str(root / "adapter" / "adapters.safetensors"), trained)
    config = {"model": str(root / "base"), "fine_tune_type": kind, "num_layers": 1, "lora_parameters": settings}
    (root / "adapter" / "adapter_config.json").write_text(json.dumps(config))
    return np.array(model(mx.array(IDS[None]))[0, -4:])


def assert_gives(folder, expected, backends=BACKENDS):
    for backend in backends:
        assert stepped_logits(load(folder, backend), IDS) == pytest.approx(expected, abs=2e-3), backend


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Qwen2.5", {}),
        ("Qwen2.5", {"use_dora": True}),
        ("Qwen2.5", {"use_rslora": True, "rank_pattern": {"v_proj": 2}, "alpha_pattern": {"1.mlp.down_proj": 3}}),
        ("Qwen2.5", {"modules_to_save": ["embed_tokens", "lm_head"]}),
        ("Phi-4", {"target_modules": ["qkv_proj", "gate_up_proj", "lm_head"]}),
        ("Gemma 3", {}),
        ("Mistral Small 3", {}),
        ("Qwen3.5", {"target_modules": "all-linear"}),
    ],
)
def test_a_peft_adapter(tmp_path, name, options):
    assert_gives(tmp_path / "adapter", plain_logits(with_peft(tmp_path, name, **options), IDS))


@pytest.mark.parametrize(("name", "kind"), [("Qwen2.5", "lora"), ("Qwen2.5", "dora"), ("Gemma 3", "lora")])
def test_an_mlx_adapter(tmp_path, name, kind):
    families.build(tmp_path / "base", FAMILIES[name])
    assert_gives(tmp_path / "adapter", with_mlx(tmp_path, kind))


def test_an_mlx_adapter_of_experts_runs_only_on_mlx(tmp_path):
    families.build(tmp_path / "base", FAMILIES["Qwen3 MoE"])
    assert_gives(tmp_path / "adapter", with_mlx(tmp_path), ["mlx"])
    with pytest.raises(CtxgateError, match=r"adapters\.safetensors: .*--backend mlx"):
        load(tmp_path / "adapter", "torch")


def test_a_peft_adapter_on_a_quantised_base(tmp_path):
    plain = families.build(tmp_path / "base", FAMILIES["Qwen2.5"])
    unpack_into(plain, convert(tmp_path / "base"))
    assert_gives(tmp_path / "adapter", plain_logits(with_peft(tmp_path, model=plain), IDS), ["mlx"])
    assert files_of(tmp_path / "adapter").quantisation == "4 bits, groups of 32"


@pytest.mark.filterwarnings("ignore:Model has `tie_word_embeddings")
def test_a_saved_head_is_untied_on_torch_and_refused_on_mlx(tmp_path):
    expected = plain_logits(with_peft(tmp_path, "Llama 3.2", modules_to_save=["lm_head"]), IDS)
    assert_gives(tmp_path / "adapter", expected, ["torch"])
    with pytest.raises(CtxgateError, match="one of two tied tables"):
        load(tmp_path / "adapter", "mlx")


def test_a_transplant_starts_from_the_merged_model(tmp_path):
    expected = plain_logits(with_peft(tmp_path, use_dora=True), IDS)
    transplant_tokenizer(str(tmp_path / "adapter"), str(tmp_path / "base"), tmp_path / "out")
    assert_gives(tmp_path / "out", expected)


def test_the_identity_covers_base_adapter_and_scale_but_not_their_place(tmp_path):
    with_peft(tmp_path)
    adapter, config = tmp_path / "adapter", tmp_path / "adapter" / "adapter_config.json"
    seen = [files_of(tmp_path / "base").weights_digest(), files_of(adapter).weights_digest()]
    edit_json(config, lambda stated: stated.update(base_model_name_or_path=str(tmp_path / "base")))
    assert files_of(adapter).weights_digest() == seen[-1]
    edit_json(config, lambda stated: stated.update(lora_alpha=1))
    seen.append(files_of(adapter).weights_digest())
    for path in (adapter / "adapter_model.safetensors", tmp_path / "base" / "model.safetensors"):
        path.write_bytes(path.read_bytes()[:-4] + bytes(4))
        seen.append(files_of(adapter).weights_digest())
    assert len(set(seen)) == 5


def test_tokenizer_files_are_the_adapters_and_else_the_bases(tmp_path):
    with_peft(tmp_path)
    base, adapter = tmp_path / "base", tmp_path / "adapter"
    (base / "chat_template.jinja").write_text("the base's")
    assert (files_of(adapter).folder, files_of(adapter).label) == (base, "adapter")
    (adapter / "tokenizer_config.json").write_text(json.dumps({"chat_template": "the adapter's"}))
    shutil.copy(base / "config.json", adapter)
    files = files_of(adapter)
    assert files.json("tokenizer_config.json")["chat_template"] == "the adapter's"
    assert not (files.folder / "chat_template.jinja").exists()
    for name in ("tokenizer.json", "generation_config.json", "config.json"):
        assert files.json(name) == files_of(base).json(name) != {}


def test_an_adapter_and_its_base_on_the_hub(tmp_path, monkeypatch):
    expected = plain_logits(with_peft(tmp_path), IDS)
    pinned = {"base_model_name_or_path": "org/base", "revision": "v2"}
    edit_json(tmp_path / "adapter" / "adapter_config.json", lambda config: config.update(pinned))
    asked = []

    def download(repository, revision, allow_patterns, tqdm_class):
        asked.append((repository, revision))
        name = repository.partition("/")[2]
        (snapshot := tmp_path / "hub" / f"{name}-commit").mkdir(parents=True, exist_ok=True)
        for path in (path for pattern in allow_patterns for path in (tmp_path / name).glob(pattern)):
            shutil.copy(path, snapshot)
        return snapshot

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    files = ModelFiles(Model(path="org/adapter"), tmp_path / "absent")
    assert (files.revision, asked) == ("adapter-commit", [("org/adapter", None), ("org/base", "v2")])
    assert not list(tmp_path.glob("hub/*/*.safetensors"))
    loaded = families.backends.load("torch", files, families.backends.Loading("float32", 50, 64, "cpu"))
    loaded.vocabulary_size = files.setting("vocab_size")
    assert families.logits_of(loaded, IDS, 4) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"base_model_name_or_path": None}, "names no base model"),
        ({"base_model_name_or_path": "/gone/away"}, "neither a folder here nor a hub id"),
        ({"base_model_name_or_path": "other"}, "other is an adapter too"),
        ({"peft_type": "IA3"}, "only LORA"),
        ({"init_lora_weights": "pissa"}, "also changes the base weights"),
        ({"alora_invocation_tokens": [1]}, "alora_invocation_tokens"),
        ({"lora_alpha": "many"}, "lora_alpha must be a number"),
    ],
)
def test_an_adapter_config_that_cannot_be_followed(tmp_path, change, cause):
    with_peft(tmp_path)
    shutil.copytree(tmp_path / "adapter", tmp_path / "other")
    edit_json(tmp_path / "adapter" / "adapter_config.json", lambda config: config.update(change))
    with pytest.raises(CtxgateError, match=rf"adapter_config\.json.*{cause}"):
        load(tmp_path / "adapter", "mlx")


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("save", [with_peft, with_mlx])
def test_an_adapter_of_another_model_or_with_damaged_weights(tmp_path, backend, save):
    families.build(tmp_path / "base", FAMILIES["Qwen2.5"])
    save(tmp_path)
    families.build(tmp_path / "base", FAMILIES["Qwen2.5"], intermediate_size=32)
    with pytest.raises(CtxgateError, match=r"_proj.* does not fit"):
        load(tmp_path / "adapter", backend)
    [weights] = (tmp_path / "adapter").glob("*.safetensors")
    weights.write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(CtxgateError, match=f"{weights.name} is not a safetensors file"):
        load(tmp_path / "adapter", backend)
    weights.unlink()
    with pytest.raises(CtxgateError, match=f"has no {weights.name}"):
        load(tmp_path / "adapter", backend)


def test_an_adapters_config_left_beside_a_whole_model_is_passed_over(tmp_path):
    with_peft(tmp_path)
    shutil.copy(tmp_path / "adapter" / "adapter_config.json", tmp_path / "base")
    assert_gives(tmp_path / "base", plain_logits(families.build(tmp_path / "base", FAMILIES["Qwen2.5"]), IDS))


def test_a_folder_with_a_model_and_an_adapter_is_refused(tmp_path):
    with_peft(tmp_path)
    with pytest.raises(CtxgateError, match="both a whole model and an adapter"):
        files_of(tiny.model_folder(tmp_path / "adapter"))


def test_a_pairs_study_of_an_adapter_passes_the_gates_and_differs_from_its_base(project):
    with_peft(project.as_pairs().path)
    project.edit('[models.wide]\npath = "wide"', '[models.base]\npath = "base"\n[models.tuned]\npath = "adapter"')
    project.run(copycat=False)
    base, tuned = (
        [json.loads(line)["logprobs"] for line in (project.run_dir / "rows" / f"{name}.jsonl").read_text().splitlines()]
        for name in ("base", "tuned")
    )
    assert len(base) == len(tuned) == 24 and base != tuned
