"""Loads a checkpoint into transformers' own class for it, and refuses one that would not arrive whole."""

import re
from typing import Any

import torch
import transformers
from safetensors import safe_open

from ctxgate.harness.models import adapter
from ctxgate.harness.models.files import ModelFiles
from ctxgate.harness.models.tensors import is_tower
from ctxgate.records.errors import CtxgateError

_PACKED_PART = re.compile(r"[._](scales|weight_scale|scale_inv|qweight|qzeros|blocks|absmax)$")
_MLX_METADATA = {"format": "mlx"}
# Wrappers whose towers need libraries of their own, and are left out.
_TEXT_ONLY = ("gemma3n",)


def load(files: ModelFiles, *, needs_towers: bool = False, **options: Any) -> Any:
    """`needs_towers` is for a model that will be saved: text runs without its image and sound layers."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    path = files.spec.path
    if files.packing and files.packing.by_mlx:
        raise CtxgateError(
            f"{path} was quantised for MLX ({files.quantisation}), and torch cannot read that. "
            "Use --backend mlx, or the model that it was converted from."
        )
    folder = files.weights[0].parent
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    loader, kind = transformers.AutoModelForCausalLM, type(config)
    if config.model_type in _TEXT_ONLY:
        options |= {"config": config.get_text_config(), "key_mapping": {r"^model\.language_model\.": "model."}}
    elif kind not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and config.get_text_config() is not config:
        loader = transformers.AutoModelForImageTextToText
    if getattr(config.get_text_config(), "attn_logit_softcapping", None):
        options["attn_implementation"] = "eager"  # SDPA has no soft cap on attention scores
    if (folder / adapter.CONFIG).is_file():
        # Left beside a merged model. With peft installed, transformers would look for the adapter's weights.
        options["adapter_kwargs"] = {"subfolder": "no-adapter"}
    model, report = loader.from_pretrained(
        folder, output_loading_info=True, ignore_mismatched_sizes=True, trust_remote_code=False, **options
    )
    if fault := _fault(report, needs_towers):
        advice = " It was converted for MLX: use --backend mlx." if _is_saved_by_mlx(files) else ""
        raise CtxgateError(f"{path}: {fault}.{advice}")
    return model


def unmap(model: Any) -> None:
    """On a CPU, weights are views of mapped files, which would stay in memory, and change if they are rewritten."""
    for tensor in (*model.parameters(), *model.buffers()):
        if type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_mkldnn:
            tensor.data = tensor.data.clone()


def _fault(report: dict[str, Any], needs_towers: bool) -> str | None:
    # transformers passes over a kind of quantisation that it does not know, and takes the packed numbers for weights.
    if packed := sorted(name for name in report["unexpected_keys"] if _is_packed(name)):
        return f"its weights are quantised in a way that transformers does not read ({packed[0]})"
    if missing := sorted(name for name in report["missing_keys"] if needs_towers or not is_tower(name)):
        return f"its weights lack {missing[0]}, which would be left random"
    if misshapen := sorted(name for name, *_ in report["mismatched_keys"] if needs_towers or not is_tower(name)):
        return f"{misshapen[0]} has another shape than config.json describes"
    return None


def _is_packed(name: str) -> bool:
    return bool(_PACKED_PART.search(name)) and not is_tower(name)


def _is_saved_by_mlx(files: ModelFiles) -> bool:
    with safe_open(files.weights[0], "pt") as file:
        return file.metadata() == _MLX_METADATA
