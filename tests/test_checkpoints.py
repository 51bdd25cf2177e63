"""Current families and layouts, as tiny random models: both backends compute what a plain transformers pass does."""

import json

import families
import mlx.core as mx
import numpy as np
import pytest
import tiny
import torch
from families import FAMILIES, edit_json, files_of, load, plain_logits, prompt, stepped_logits
from safetensors.torch import load_file, save_file

from ctxgate.harness.models.memory import estimate_memory
from ctxgate.harness.runners.contract import Request
from ctxgate.harness.runners.local import mlx_private
from ctxgate.harness.runners.local.corrections import corrections
from ctxgate.records.errors import CtxgateError
from ctxgate.training.transplant import transplant_tokenizer

BACKENDS = ("torch", "mlx")


def assert_plain(folder, model, tokens=300):
    ids = prompt(tokens)
    expected = plain_logits(model, ids)
    for backend in BACKENDS:
        assert stepped_logits(load(folder, backend, tokens), ids) == pytest.approx(expected, abs=2e-3), backend


def edit_weights(folder, change):
    path = folder / "model.safetensors"
    save_file(change({name: tensor.clone() for name, tensor in load_file(path).items()}), path, {"format": "pt"})


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_matches_a_plain_pass(tmp_path, name):
    assert_plain(tmp_path, families.build(tmp_path, FAMILIES[name]), FAMILIES[name].tokens)


@pytest.mark.parametrize("name", ["Gemma 3", "Mistral Small 3", "Qwen3 MoE", "Qwen3.5 MoE", "Qwen3-VL MoE"])
def test_weights_saved_in_shards_under_transformers_own_names(tmp_path, name):
    saving = {"save_original_format": False, "max_shard_size": "200KB"}
    assert_plain(tmp_path, families.build(tmp_path, FAMILIES[name], saving), 40)


@pytest.mark.parametrize("name", ["Llama 3.2", "Qwen2.5", "Qwen2.5-VL", "Gemma 3 text", "Phi-4-mini", "gpt-oss"])
def test_a_config_as_transformers_4_wrote_it(tmp_path, name):
    def date_back(config):
        config.update(config.pop("text_config", {}), model_type=config["model_type"])
        rope = config.pop("rope_parameters")
        rope = rope.get("full_attention", rope)
        config.update({key: rope.pop(key) for key in ("rope_theta", "partial_rotary_factor") if key in rope})
        kind = rope.pop("rope_type")
        config["rope_scaling"] = {**rope, "type": "mrope" if "mrope_section" in rope else kind}
        if name == "Gemma 3 text":
            config["rope_scaling"]["rope_type"] = config["rope_scaling"].pop("type")
        config.pop("layer_types", None)

    model = families.build(tmp_path, FAMILIES[name])
    edit_json(tmp_path / "config.json", date_back)
    assert_plain(tmp_path, model, 150)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("Qwen3", families.yarn(131072, 1e6, 4.0, 32768, attention_factor=1.4)),
        ("Qwen3", families.yarn(131072, 1e6, 4.0, 32768, mscale_all_dim=1.0)),
        ("Qwen3 MoE", families.yarn(131072, 1e6, 4.0, 32768)),
        ("Qwen3.5", families.yarn(10**6, 1e7, 4.0, 262144, partial_rotary_factor=0.25, mrope_section=[2, 1, 1])),
        ("Ministral 3", families.yarn(1024, 1e6, 16.0, 64, mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.1)),
        ("Llama 4", {"attention_chunk_size": 64, "floor_scale": 64}),
        ("Gemma 3", {"layer_types": ["sliding_attention", "full_attention"] * 3, "sliding_window": 48}),
    ],
    ids=["attention factor", "lone mscale", "MoE YaRN", "hybrid YaRN", "query scale", "chunks", "pattern"],
)
def test_settings_that_act_only_far_out_or_are_set_by_users(tmp_path, name, changes):
    model, ids = families.build(tmp_path, FAMILIES[name], **changes), prompt(150)
    expected = [plain_logits(model, ids[:end], 1)[0] for end in range(147, 151)]
    for backend in BACKENDS:
        for found, wanted in zip(stepped_logits(load(tmp_path, backend), ids), expected, strict=True):
            assert found == pytest.approx(wanted, abs=2e-3), backend


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_answer_grows_past_the_point_at_which_longrope_turns_to_its_long_factors(tmp_path, backend):
    model, ids = families.build(tmp_path, FAMILIES["Phi-3.5"], original_max_position_embeddings=148), prompt(146)
    [(_, result)] = families.engine(tmp_path, backend).answer([Request("long", ids, max_new_tokens=6)])
    expected = [plain_logits(model, np.append(ids, result.ids[:count]), 1).max() for count in range(6)]
    assert result.top_logits == pytest.approx(expected, abs=2e-3) and result.consumed == 146


@pytest.mark.parametrize("backend", BACKENDS)
def test_experts_run_in_bfloat16(tmp_path, backend):
    families.build(tmp_path, FAMILIES["gpt-oss"])
    assert np.isfinite(stepped_logits(load(tmp_path, backend, dtype="bfloat16"), prompt(20))).all()


@pytest.mark.parametrize(("kind", "cause"), [("glm", "partial_rotary_factor"), ("ernie4_5_moe", "biases")])
def test_a_class_that_mlx_lm_gets_wrong_is_refused(tmp_path, kind, cause):
    families.build(tmp_path, families.Family(kind, {"moe_intermediate_size": 16}))
    with pytest.raises(CtxgateError, match=f"ignores this model's {cause}"):
        load(tmp_path, "mlx")


def test_ministral_8b_with_windows_in_some_layers(tmp_path):
    settings = {"sliding_window": 48, "layer_types": ["full_attention", "sliding_attention"]}
    assert_plain(tmp_path, families.build(tmp_path, families.Family("ministral", settings)))


def test_a_gemma_3_text_config_that_relies_on_defaults(tmp_path):
    model = families.build(tmp_path, FAMILIES["Gemma 3"], head_dim=256, sliding_window=48)
    stated = ("model_type", "vocab_size", "sliding_window", *tiny.SHAPE.keys() - {"max_position_embeddings"})

    def shorten(config):
        config["text_config"] = {key: config["text_config"][key] for key in stated}
        config["text_config"]["rope_scaling"] = {"rope_type": "linear", "factor": 8.0}

    whole = estimate_memory(files_of(tmp_path), "float32", 100)
    edit_json(tmp_path / "config.json", shorten)
    files = files_of(tmp_path)
    assert (files.window, estimate_memory(files, "float32", 100)) == (131072, whole)
    assert "max_position_embeddings" not in files.read_config()
    assert_plain(tmp_path, model, 100)


def test_gemma_3n_runs_without_its_towers(tmp_path):
    model = families.build(tmp_path, FAMILIES["Gemma 3n text"])
    text = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gemma3n", "text_config": text}))
    tower = {"model.vision_tower.stem.weight": torch.ones(1)}
    edit_weights(tmp_path, lambda w: {k.replace("model.", "model.language_model.", 1): w[k] for k in w} | tower)
    assert_plain(tmp_path, model, 40)


def test_a_stored_head_is_used_though_the_wrapper_ties_by_default(tmp_path):
    model = families.build(tmp_path, FAMILIES["Mistral Small 3"])
    edit_json(tmp_path / "config.json", lambda config: config.pop("tie_word_embeddings"))
    assert_plain(tmp_path, model, 40)


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("Qwen3", {"hidden_act": "relu"}, "hidden_act = relu"),
        ("Gemma 3", {"final_logit_softcapping": 30.0}, "final_logit_softcapping"),
        ("Gemma 3", {"layer_types": ["full_attention"] + ["sliding_attention"] * 5}, "layer_types"),
        ("Gemma 2", families.rope(16384, 1e4, "dynamic", factor=2.0), "dynamic RoPE scaling"),
    ],
)
def test_a_setting_that_mlx_would_ignore_is_refused(tmp_path, name, changes, cause):
    families.build(tmp_path, FAMILIES[name], **changes)
    with pytest.raises(CtxgateError, match=f"mlx-lm ignores this model's {cause}.*--backend torch"):
        load(tmp_path, "mlx")


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_missing_or_misshapen_tensor_is_named(tmp_path, backend):
    families.build(tmp_path, FAMILIES["Qwen3"])
    edit_weights(tmp_path, lambda weights: weights | {"model.norm.weight": torch.ones(3)})
    with pytest.raises(CtxgateError, match=r"model\.norm\.weight"):
        load(tmp_path, backend)
    edit_weights(tmp_path, lambda weights: {k: v for k, v in weights.items() if k != "model.norm.weight"})
    with pytest.raises(CtxgateError, match=r"lack model\.norm\.weight"):
        load(tmp_path, backend)


def test_mlx_classes_are_found_without_its_private_name(monkeypatch):
    expected = mlx_private.model_classes({"model_type": "mistral"})
    monkeypatch.delattr(mlx_private.utils, "_get_classes")
    assert mlx_private.model_classes({"model_type": "mistral"}) == expected


def test_only_a_corrected_model_gets_a_new_identity(tmp_path):
    for name, expected in [("Llama 3.2", 0), ("Qwen2.5", 0), ("Ministral 3", 0), ("gpt-oss", 1), ("Phi-3.5", 1)]:
        families.build(tmp_path / name, FAMILIES[name])
        assert len(corrections(files_of(tmp_path / name), "bfloat16")) == expected


@pytest.mark.parametrize("name", ["Qwen3.5", "Gemma 3", "Gemma 4", "Ministral 3", "Llama 4"])
def test_a_transplant_loads_on_both_backends(tmp_path, name):
    families.build(tmp_path / "model", FAMILIES[name])
    donor = tiny.model_folder(tmp_path / "donor", "pieces", 1500)
    transplant_tokenizer(str(tmp_path / "model"), str(donor), out := tmp_path / "out")
    on_torch, on_mlx = (stepped_logits(load(out, backend), prompt(40) + 800) for backend in BACKENDS)
    assert on_mlx == pytest.approx(on_torch, abs=2e-3)
    # Both vocabularies begin with the same special tokens, and no row of any table may stay where it was after them.
    before, after = (mx.load(str(folder / "model.safetensors")) for folder in (tmp_path / "model", out))
    for table in (key for key in before if "embed_tokens" in key and key in after):
        assert mx.array_equal(before[table][:5], after[table][:5])
        assert not mx.array_equal(before[table][500], after[table][500])
