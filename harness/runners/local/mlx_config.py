"""Restates a transformers configuration in the keys that mlx-lm reads, and refuses what it cannot be told.

mlx-lm drops keys that it does not know, and has defaults of its own. A lost RoPE base raises no error; it looks like a
short effective context.
"""

from typing import Any

from transformers import CONFIG_MAPPING, AutoConfig

from ctxgate.harness.models.files import ModelFiles
from ctxgate.records.errors import CtxgateError

# Text models that mlx-lm has only inside their multimodal wrapper.
_WRAPPERS = {
    "qwen3_5_text": "qwen3_5",
    "qwen3_5_moe_text": "qwen3_5_moe",
    "gemma3n_text": "gemma3n",
    "gemma4_unified_text": "gemma4",
    "llama4_text": "llama4",
}
# Models that mlx-lm has under another name.
_SAME_AS = {"ministral": "llama"}
# Classes that take the period of their full-attention layers, and not the list of layers.
_PERIODS = {
    "gemma3_text": "sliding_window_pattern",
    "qwen3_next": "full_attention_interval",
    "qwen3_5_text": "full_attention_interval",
    "qwen3_5_moe_text": "full_attention_interval",
}
# What a transformers class always does, and mlx-lm's has to be told.
_IMPLIED: dict[str, dict[str, Any]] = {
    "gemma4_unified_text": {"hidden_size_per_layer_input": 0},
    "qwen3_vl_moe_text": {"norm_topk_prob": True},
}
# These change what a model computes and leave its weights' shapes alone, so loading would not notice them.
_SILENT = (
    "hidden_act",
    "hidden_activation",
    "attn_logit_softcapping",
    "final_logit_softcapping",
    "swiglu_limit",
    "use_bidirectional_attention",
)


def resolved(files: ModelFiles) -> dict[str, Any]:
    """The text model's configuration with transformers' defaults filled in."""
    if files.json("config.json").get("model_type") not in CONFIG_MAPPING:  # an architecture that only mlx-lm knows
        return files.config
    whole = AutoConfig.from_pretrained(files.folder, trust_remote_code=False)
    text = whole.get_text_config()
    config = text.to_dict()
    config |= {alias: config[name] for alias, name in text.attribute_map.items() if name in config}
    if hasattr(whole, "tie_word_embeddings"):
        config["tie_word_embeddings"] = bool(whole.tie_word_embeddings or config.get("tie_word_embeddings"))
    return config | _IMPLIED.get(text.model_type, {})


def overrides(files: ModelFiles, config: dict[str, Any]) -> dict[str, Any]:
    stored = files.json("config.json")
    text = stored.get("text_config") or stored
    found = {key: value for key, value in config.items() if key not in text and (value is not None or key in _SILENT)}
    found |= {key: config[key] for key in ("tie_word_embeddings",) if key in config}
    found |= _rope(config) | _layers(files, config)
    kind = stored.get("model_type")
    if kind in _SAME_AS:
        return {**found, "model_type": _SAME_AS[kind], "layer_types": None}
    # mlx-lm's own llama4_text is a dense model.
    wraps = kind in _WRAPPERS and (kind != "llama4_text" or bool(text.get("num_local_experts")))
    if text is stored and not wraps:
        return found
    # Some wrappers overwrite these in their text model's configuration.
    outer: dict[str, Any] = {key: config[key] for key in ("vocab_size", "tie_word_embeddings") if key in config}
    return {**outer, "model_type": _WRAPPERS.get(kind or "", kind), "text_config": {**text, **found}}


def require_settings_read(files: ModelFiles, config: dict[str, Any], model: Any) -> None:
    """mlx-lm builds an architecture's usual choices into its class, and ignores a checkpoint that chooses otherwise."""
    if config.get("model_type") not in CONFIG_MAPPING:
        return
    if config["model_type"] == "glm" and config["rope_parameters"].get("partial_rotary_factor", 1) != 1:
        raise ignored(files, "partial_rotary_factor")
    usual = CONFIG_MAPPING[config["model_type"]]
    arguments = [getattr(module, name, None) for module in model.modules() for name in ("args", "config")]
    for key in _SILENT:
        value, default = config.get(key), getattr(usual, key, None)
        if not hasattr(usual, key) or _meaning(value) == _meaning(default):
            continue
        if not any(hasattr(found, key) for found in arguments):
            raise ignored(files, f"{key} = {value}")


def ignored(files: ModelFiles, what: str) -> CtxgateError:
    return CtxgateError(f"{files.spec.path}: mlx-lm ignores this model's {what}. Use --backend torch.")


def _meaning(value: Any) -> Any:
    if isinstance(value, str):
        # Gemma 4 attends both ways within an image, which text never meets.
        return "gelu" if value.startswith("gelu") else {"swish": "silu", "vision": None}.get(value, value)
    return value or None


def _rope(config: dict[str, Any]) -> dict[str, Any]:
    rope = dict(config.get("rope_parameters") or {})
    found: dict[str, Any] = {"rope_parameters": dict(rope), "rope_scaling": None} if rope else {}
    if "sliding_attention" in rope:
        found["rope_local_base_freq"] = rope["sliding_attention"]["rope_theta"]
    rope = dict(rope.get("full_attention", rope))
    found.update({key: rope.pop(key) for key in ("rope_theta", "partial_rotary_factor") if key in rope})
    if (kind := rope.get("rope_type", "default")) != "default":
        found["rope_scaling"] = {**rope, "type": kind}
    return found


def _layers(files: ModelFiles, config: dict[str, Any]) -> dict[str, Any]:
    found = {}
    if key := _PERIODS.get(config.get("model_type", "")):
        full = [kind == "full_attention" for kind in config["layer_types"]]
        period = found[key] = full.index(True) + 1 if any(full) else 0
        if not period or full != [(index + 1) % period == 0 for index in range(len(full))]:
            raise ignored(files, "layer_types")
    # Gemma 4's full-attention layers have heads of their own size and number.
    for layer in (config.get("per_layer_config") or {}).values():
        names = {"head_dim": "global_head_dim", "num_key_value_heads": "num_global_key_value_heads"}
        found |= {alias: layer[name] for name, alias in names.items() if name in layer}
    return found
