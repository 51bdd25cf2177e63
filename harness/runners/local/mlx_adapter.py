"""Applies a LoRA adapter to an mlx-lm model. It is not merged: rounding the sum would lose small updates."""

from typing import Any

import mlx.core as mx
import mlx.nn as nn
from mlx.utils import tree_unflatten
from mlx_lm.tuner.dora import DoRALinear
from mlx_lm.tuner.lora import LoRALinear
from mlx_lm.tuner.utils import load_adapters

from ctxgate.harness.models.adapter import Adapter, Update
from ctxgate.harness.models.tensors import bare_name, read_header


def apply(model: Any, adapter: Adapter) -> None:
    if adapter.by_mlx:
        _apply_own(model, adapter)
    else:
        _apply_peft(model, adapter)
    model.eval()  # new layers start out training, with their dropout on


def _apply_own(model: Any, adapter: Adapter) -> None:
    stored = read_header(adapter.file)
    try:
        load_adapters(model, str(adapter.folder))
    except ValueError as error:
        raise adapter.misfit(str(error).rpartition("\n")[2].strip().partition(":")[0]) from None
    for path, module in model.named_modules():
        for part in ("lora_a", "lora_b") if "lora_a" in module else ():
            # mlx-lm starts every update at zero, so half of one would be silently wrong.
            if f"{path}.{part}" not in stored and any(name.startswith(f"{path}.") for name in stored):
                raise adapter.misfit(path)


def _apply_peft(model: Any, adapter: Adapter) -> None:
    changes, tensors = adapter.changes(), mx.load(str(adapter.file))
    layers = {bare_name(path): (path, module) for path, module in model.named_modules()}
    if "lm_head" not in layers and {"lm_head", "embed_tokens"} & {*changes.tables, *changes.updates}:
        raise adapter.unusable("it changes one of two tied tables, which MLX keeps as one")
    for name, tensor in changes.tables.items():
        _, layer = layers.get(name, ("", None))
        if layer is not None and "scales" in layer:
            raise adapter.unusable(f"it replaces {name}, which is quantised in the base model")
        if layer is None or layer.weight.shape != tensors[tensor].shape:
            raise adapter.misfit(name)
        layer.weight = tensors[tensor]
    for name, update in changes.updates.items():
        path, layer = layers.get(name, ("", None))
        if not isinstance(layer, nn.Linear | nn.QuantizedLinear):
            raise adapter.unusable(f"{adapter.base} has no linear layer {name} on MLX")
        updated = _updated(layer, update, tensors)
        if updated is None:
            raise adapter.misfit(name)
        model.update_modules(tree_unflatten([(path, updated)]))


def _updated(layer: Any, update: Update, tensors: dict[str, mx.array]) -> Any:
    """The layer inside mlx-lm's own LoRA or DoRA layer; None if the shapes differ."""
    down, up = tensors[update.down].T, tensors[update.up].T
    updated = (DoRALinear if update.magnitude else LoRALinear).from_base(layer, r=down.shape[1], scale=update.scale)
    if (updated.lora_a.shape, updated.lora_b.shape) != (down.shape, up.shape):
        return None
    updated.lora_a, updated.lora_b = down, up
    if update.magnitude:
        updated.m = tensors[update.magnitude]
    return updated
