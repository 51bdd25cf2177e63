"""Estimates a model's memory from its configuration."""

import math
from dataclasses import dataclass

from ctxgate.harness.models.files import ModelFiles


@dataclass(frozen=True)
class Memory:
    parameters: int
    weights: int
    cache: int


def estimate_memory(files: ModelFiles, dtype: str, capacity: int, *, unpacked: bool = False) -> Memory:
    """Bytes for the weights and for a cache of `capacity` tokens, taking the model to be a standard decoder.

    `unpacked` is for a backend that widens a quantised checkpoint as it loads it.
    """
    width = files.setting("hidden_size", "n_embd", "d_model") or 0
    layers = files.setting("num_hidden_layers", "n_layer") or 0
    heads = files.setting("num_attention_heads", "n_head") or 1
    head_width = files.setting("head_dim") or width // heads
    key_width = (files.setting("num_key_value_heads") or heads) * head_width
    gated = files.setting("moe_intermediate_size", "intermediate_size")
    experts = files.setting("num_local_experts", "num_experts", "n_routed_experts") or 1
    feed_forward = 3 * width * gated * experts if gated else 8 * width * width
    tables = 1 if files.flag("tie_word_embeddings", not gated) else 2
    per_layer = 2 * width * (heads * head_width + key_width) + feed_forward
    parameters = layers * per_layer + tables * width * (files.setting("vocab_size") or 0)
    size = 4 if dtype == "float32" else 2
    weights = parameters * size
    if (packing := files.packing) and packing.bytes_per_weight and not (unpacked or packing.method == "fp8"):
        # mlx-lm packs the tables too. Other tools leave them, and gpt-oss is published with only its experts packed.
        packed = parameters if packing.by_mlx else layers * (feed_forward if packing.method == "mxfp4" else per_layer)
        weights += int(packed * (packing.bytes_per_weight - size))
    if packing and packing.by_mlx and (stored := _stored_bytes(files)):
        # Layers may be packed to different widths, or not at all, and the files show what that comes to.
        weights = max(weights, stored)
    if files.adapter and files.adapter.file.is_file():
        weights += files.adapter.file.stat().st_size
    return Memory(parameters, weights, estimate_cache(files, dtype, capacity))


def estimate_cache(files: ModelFiles, dtype: str, tokens: int, chunk: int = 0) -> int:
    """Bytes for one prompt. A sliding or recurrent state is also copied where prompts part, so it counts twice."""
    layers, heads = (
        files.setting("num_hidden_layers", "n_layer") or 0,
        files.setting("num_attention_heads", "n_head") or 1,
    )
    head_width = files.setting("head_dim") or (files.setting("hidden_size", "n_embd", "d_model") or 0) // heads
    a_token = 2 * (files.setting("num_key_value_heads") or heads) * head_width * (4 if dtype == "float32" else 2)
    window = files.setting("sliding_window") or tokens
    state = math.prod(
        files.setting(f"linear_{key}") or 0 for key in ("num_value_heads", "key_head_dim", "value_head_dim")
    )
    sizes = {"sliding_attention": a_token * min(tokens, 2 * (window + chunk)), "linear_attention": 8 * state, "conv": 0}
    return sum(sizes.get(kind, a_token * tokens) for kind in files.setting("layer_types") or ["full"] * layers)


def _stored_bytes(files: ModelFiles) -> int:
    """Of the weights that are here already; nothing is downloaded for an estimate."""
    return sum(path.stat().st_size for path in files.checkpoint.folder.glob("model*.safetensors"))
