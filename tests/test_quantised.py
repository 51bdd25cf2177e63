"""Quantised checkpoints: they compute what their unpacked weights do, or are refused."""

import families
import mlx.core as mx
import numpy as np
import pytest
import torch
from families import FAMILIES, edit_json, files_of, load, plain_logits, prompt, stepped_logits
from mlx.utils import tree_flatten
from mlx_lm.utils import load_model, quantize_model, save_config, save_model
from test_checkpoints import edit_weights

from ctxgate.harness.models.memory import estimate_memory
from ctxgate.harness.models.quantisation import read_packing
from ctxgate.harness.models.tensors import bare_name
from ctxgate.harness.runners.local import mlx_config, mlx_weights
from ctxgate.harness.runners.local.corrections import corrections
from ctxgate.records.errors import CtxgateError
from ctxgate.training.transplant import transplant_tokenizer


def convert(folder, bits=4, dtype="float16", mode="affine"):
    """In place, as mlx_lm.convert does it. Returns the packed model."""
    files = files_of(folder)
    model = mlx_weights.load(files, mlx_config.resolved(files))
    mlx_weights.cast(model, dtype)
    model, config = quantize_model(model, files.json("config.json"), 32, bits, mode)
    mx.eval(model.parameters())
    (folder / "model.safetensors").unlink()
    save_model(folder, model)
    save_config(config, folder / "config.json")
    return model


def unpack_into(plain, packed):
    """Give a transformers model the weights that the packed one stands for."""
    own = {bare_name(name): parameter for name, parameter in plain.named_parameters()}
    for name, array in tree_flatten(packed.parameters()):
        if bare_name(name) in own and array.dtype != mx.uint32:
            own[bare_name(name)].copy_(torch.tensor(np.array(array.astype(mx.float32))))
    for path, layer in packed.named_modules():
        if "scales" in layer:
            affine = layer.mode == "affine"
            parts = [layer[part].astype(mx.float32) for part in ("scales", "biases")] if affine else [layer.scales]
            rows = mx.dequantize(layer.weight, *parts, group_size=layer.group_size, bits=layer.bits, mode=layer.mode)
            own[bare_name(f"{path}.weight")].copy_(torch.tensor(np.array(rows.astype(mx.float32))))


@pytest.mark.parametrize(
    ("name", "bits", "mode"), [("Llama 3.2", 4, "affine"), ("Gemma 3", 8, "affine"), ("Ministral 3", 4, "mxfp4")]
)
def test_an_mlx_conversion_runs_on_mlx_and_is_refused_on_torch(tmp_path, name, bits, mode):
    plain, ids = families.build(tmp_path, FAMILIES[name]), prompt(40)
    unpack_into(plain, convert(tmp_path, bits, mode=mode))
    assert stepped_logits(load(tmp_path, "mlx"), ids) == pytest.approx(plain_logits(plain, ids), abs=2e-3)
    with pytest.raises(CtxgateError, match=f"quantised for MLX .*{bits} bits, groups of 32.*--backend mlx"):
        load(tmp_path, "torch")
    with pytest.raises(CtxgateError, match="Start from the unquantised model"):
        transplant_tokenizer(str(tmp_path), str(tmp_path), tmp_path / "out")


@pytest.mark.parametrize("name", ["Qwen3.5", "Qwen3.5 MoE", "gpt-oss", "Gemma 4", "Gemma 3n text"])
def test_a_conversion_is_not_rearranged_a_second_time(tmp_path, name):
    families.build(tmp_path, FAMILIES[name])
    packed, ids = convert(tmp_path, 8, "float32"), prompt(40)
    expected = np.array(packed(mx.array(ids[None]), cache=packed.make_cache())[0, -4:])
    if name != "gpt-oss":  # its RoPE is corrected after loading
        assert families.logits_of(load(tmp_path, "mlx"), ids, 4) == pytest.approx(expected, abs=2e-3)
    files, stored = files_of(tmp_path), dict(tree_flatten(packed.parameters()))
    again = mlx_weights.load(files, mlx_config.resolved(files))
    assert all(mx.array_equal(array, stored[key]) for key, array in tree_flatten(again.parameters()))


def test_float16_scales_are_not_rounded_to_bfloat16(tmp_path):
    families.build(tmp_path, FAMILIES["Llama 3.2"])
    packed, ids = convert(tmp_path, 8), prompt(40)
    found = families.logits_of(load(tmp_path, "mlx", dtype="bfloat16"), ids, 40)
    assert found == pytest.approx(np.array(packed(mx.array(ids[None]))[0].astype(mx.float32)), abs=1e-5)
    assert corrections(files_of(tmp_path), "bfloat16") == ["float16 scales kept"]
    assert corrections(files_of(tmp_path), "float16") == []


def test_an_unquantised_conversion_that_torch_would_misread_is_refused(tmp_path):
    families.build(tmp_path, FAMILIES["Qwen3.5"])
    model, _ = load_model(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    save_model(tmp_path, model)
    with pytest.raises(CtxgateError, match="converted for MLX: use --backend mlx"):
        load(tmp_path, "torch")


def test_gpt_oss_as_published_with_its_experts_in_mxfp4(tmp_path):
    plain, ids = families.build(tmp_path, FAMILIES["gpt-oss"]), prompt(40)

    def pack(weights):
        for name in [name for name in weights if name.endswith(("gate_up_proj", "down_proj"))]:
            blocks, scales = mx.quantize(mx.array(weights.pop(name).mT.contiguous().numpy()), mode="mxfp4")
            rows = mx.dequantize(blocks, scales, mode="mxfp4").astype(mx.float32)
            plain.get_parameter(name).copy_(torch.tensor(np.array(rows)).mT)
            weights[f"{name}_blocks"] = torch.tensor(np.array(blocks.view(mx.uint8))).unflatten(-1, (-1, 16))
            weights[f"{name}_scales"] = torch.tensor(np.array(scales))
        return weights

    edit_weights(tmp_path, pack)
    edit_json(tmp_path / "config.json", lambda config: config.update(quantization_config={"quant_method": "mxfp4"}))
    for backend in ("torch", "mlx"):
        assert stepped_logits(load(tmp_path, backend), ids) == pytest.approx(plain_logits(plain, ids), abs=2e-3)
        assert np.isfinite(families.logits_of(load(tmp_path, backend, dtype="bfloat16"), ids, 1)).all()
    packed, unpacked = (estimate_memory(files_of(tmp_path), "bfloat16", 1, unpacked=u) for u in (False, True))
    assert packed.weights < unpacked.weights == 2 * unpacked.parameters


@pytest.mark.parametrize(("name", "block"), [("Ministral 3", None), ("Qwen3", [32, 32])])
def test_fp8_weights_are_decoded(tmp_path, name, block):
    plain, ids = families.build(tmp_path, FAMILIES[name]), prompt(40)
    own = {bare_name(key): parameter for key, parameter in plain.named_parameters()}

    def pack(weights):
        for key in [key for key in weights if key.endswith("_proj.weight") and "vision" not in key]:
            scale = 0.01 + torch.rand([size // 32 for size in weights[key].shape] if block else []) / 100
            spread = scale.repeat_interleave(32, 0).repeat_interleave(32, 1) if block else scale
            weights[key], weights[f"{key}_scale_inv"] = (weights[key] / spread).to(torch.float8_e4m3fn), scale
            own[bare_name(key)].copy_(weights[key].float() * spread)
        return weights

    edit_weights(tmp_path, pack)
    stated = {"quant_method": "fp8", "weight_block_size": block, "modules_to_not_convert": ["lm_head"]}
    edit_json(tmp_path / "config.json", lambda config: config.update(quantization_config=stated))
    for backend in ("torch", "mlx"):
        assert stepped_logits(load(tmp_path, backend), ids) == pytest.approx(plain_logits(plain, ids), abs=2e-3)


@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_an_unknown_method_is_refused(tmp_path, backend):
    families.build(tmp_path, FAMILIES["Qwen3"])
    edit_weights(tmp_path, lambda weights: weights | {"model.layers.0.mlp.up_proj.weight_scale": torch.ones(1)})
    edit_json(tmp_path / "config.json", lambda config: config.update(quantization_config={"quant_method": "novel"}))
    with pytest.raises(CtxgateError, match="quantised"):
        load(tmp_path, backend)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"quantization": {"group_size": 64, "bits": 4}}, "4 bits, groups of 64"),
        ({"quantization": {"group_size": 64, "bits": 3, "a": {"bits": 6}}}, "3 bits, groups of 64, some layers 6 bits"),
        ({"quantization_config": {"quant_method": "mxfp4"}}, "mxfp4, 4 bits, groups of 32"),
        ({"quantization_config": {"quant_method": "gptq", "bits": 8, "group_size": -1}}, "gptq, 8 bits"),
        ({"quantization_config": {"quant_method": "bitsandbytes", "load_in_4bit": True}}, "bitsandbytes, 4 bits"),
        ({"quantization_config": None}, "None"),
    ],
)
def test_quantisation_is_described(config, expected):
    assert str(read_packing(config)) == expected


def test_quantisation_is_counted_in_memory(tmp_path):
    families.build(tmp_path, FAMILIES["Llama 3.2"])
    assert files_of(tmp_path).quantisation is None
    held = sum(array.nbytes for _, array in tree_flatten(convert(tmp_path).parameters()))
    assert estimate_memory(files_of(tmp_path), "bfloat16", 1).weights == pytest.approx(held, rel=0.1)
    (tmp_path / "model.safetensors").unlink()
    assert estimate_memory(files_of(tmp_path), "bfloat16", 1).weights == pytest.approx(held, rel=0.1)
    assert files_of(tmp_path).quantisation == "4 bits, groups of 32"
