"""Writes a checkpoint of random weights in a published model's shape. It needs no download and no model library."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models


@dataclass(frozen=True)
class Shape:
    name: str
    layers: int
    config: dict[str, Any]

    @property
    def _key_width(self) -> int:
        return int(
            self.config["hidden_size"] // self.config["num_attention_heads"] * self.config["num_key_value_heads"]
        )

    @property
    def _layer_weights(self) -> int:
        width = self.config["hidden_size"]
        return int(width * (2 * width + 2 * self._key_width + 3 * self.config["intermediate_size"]))

    def layer_bytes(self, dtype: str) -> int:
        return self._layer_weights * _get_item_size(dtype)

    def count_prefill_flops(self, token_count: int) -> int:
        """Of the products and the causal attention that must be computed: the last layer needs only keys and values."""
        width = self.config["hidden_size"]
        layer_flops = 2 * token_count * self._layer_weights + 2 * token_count**2 * width
        return int((self.layers - 1) * layer_flops + 4 * token_count * width * self._key_width)

    def count_decode_bytes(self, dtype: str, cached_tokens: int) -> int:
        """Of the weights and the caches, which one decode step must read once."""
        layer_items = self._layer_weights + 2 * self._key_width * cached_tokens
        head_items = self.config["vocab_size"] * self.config["hidden_size"]
        return int(self.layers * layer_items + head_items) * _get_item_size(dtype)


def _get_item_size(dtype: str) -> int:
    return 4 if dtype == "float32" else 2


def _config(kind: str, width: int, feed_forward: int, heads: int, key_heads: int, vocabulary: int) -> dict[str, Any]:
    return {
        "model_type": kind,
        "hidden_size": width,
        "intermediate_size": feed_forward,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "vocab_size": vocabulary,
        "max_position_embeddings": 32_768,
        "rope_theta": 1e6,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": kind == "qwen2",
    }


BIELIK = Shape("Bielik-11B", 50, _config("llama", 4096, 14_336, 32, 8, 32_128))
QWEN = Shape("Qwen2.5-1.5B", 28, _config("qwen2", 1536, 8960, 12, 2, 151_936))


def write_random_model(folder: Path, shape: Shape, layers: int) -> None:
    """One file a layer, so that memory holds no more. The layers are all alike, which costs them no less time."""
    folder.mkdir(parents=True, exist_ok=True)
    config, random = shape.config, np.random.default_rng(0)
    width, inner, vocabulary = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    key_width = width // config["num_attention_heads"] * config["num_key_value_heads"]
    # A prime count, so that no two rows of a matrix are alike.
    values = (0.02 * random.standard_normal(1_000_003)).astype(np.float16)

    def drawn(*size: int) -> np.ndarray:
        return np.resize(np.roll(values, random.integers(len(values))), size)

    ones = np.ones(width, dtype=np.float16)
    layer = {"input_layernorm.weight": ones, "post_attention_layernorm.weight": ones}
    for name, rows in {"q": width, "k": key_width, "v": key_width, "o": width}.items():
        layer[f"self_attn.{name}_proj.weight"] = drawn(rows, width)
        if config["model_type"] == "qwen2" and name != "o":
            layer[f"self_attn.{name}_proj.bias"] = drawn(rows)
    for name, size in {"gate": (inner, width), "up": (inner, width), "down": (width, inner)}.items():
        layer[f"mlp.{name}_proj.weight"] = drawn(*size)
    tables = {"model.embed_tokens.weight": drawn(vocabulary, width), "model.norm.weight": ones}
    if not config["tie_word_embeddings"]:
        tables["lm_head.weight"] = drawn(vocabulary, width)
    shards = [tables, *({f"model.layers.{n}.{name}": found for name, found in layer.items()} for n in range(layers))]
    places: dict[str, str] = {}
    for number, shard in enumerate(shards):
        save_file(shard, folder / f"model-{number:05}.safetensors", {"format": "pt"})
        places |= dict.fromkeys(shard, f"model-{number:05}.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
    (folder / "config.json").write_text(json.dumps({**config, "num_hidden_layers": layers}))
    Tokenizer(models.WordLevel({"?": 0}, unk_token="?")).save(str(folder / "tokenizer.json"))
