"""Applies a LoRA adapter to a transformers model."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from safetensors.torch import load_file
from torch.nn.functional import linear
from transformers.pytorch_utils import Conv1D

from ctxgate.harness.models.adapter import Adapter
from ctxgate.harness.models.tensors import bare_name, is_tower

# A layer, its update's two factors with the scale in the second, and DoRA's factor for each output.
_Factors = tuple[Any, torch.Tensor, torch.Tensor, torch.Tensor | None]


def attach(model: Any, adapter: Adapter) -> None:
    """The updates are added to each layer's output. Rounding them into the weights would lose the small ones."""
    for layer, down, up, gain in _factors(model, adapter):
        layer.register_forward_hook(partial(_add_update, down, up, gain))


def merge(model: Any, adapter: Adapter) -> None:
    """For a model that is to be changed and saved whole."""
    for layer, down, up, gain in _factors(model, adapter):
        merged = _rows(layer) + up @ down
        merged = merged if gain is None else merged * gain[:, None]
        _replace(model, layer, merged.T if isinstance(layer, Conv1D) else merged)


def _factors(model: Any, adapter: Adapter) -> Iterator[_Factors]:
    tied = model.get_input_embeddings().weight is model.get_output_embeddings().weight
    changes, tensors = adapter.changes(), load_file(adapter.file, device=str(model.device))
    layers = {bare_name(path): module for path, module in model.named_modules() if not is_tower(path)}
    for name, tensor in changes.tables.items():
        if name not in layers or layers[name].weight.shape != tensors[tensor].shape:
            raise adapter.misfit(name)
        if not torch.equal(layers[name].weight, tensors[tensor].to(layers[name].weight)):
            _replace(model, layers[name], tensors[tensor])
    if tied and adapter.ties_tables and "embed_tokens" in changes.tables:
        layers["lm_head"].weight = layers["embed_tokens"].weight
    for name, update in changes.updates.items():
        layer: Any = layers.get(name)
        if not isinstance(layer, torch.nn.Linear | Conv1D):
            raise adapter.unusable(f"{adapter.base} has no linear layer {name} on torch")
        shape = (layer.nf, layer.nx) if isinstance(layer, Conv1D) else (layer.out_features, layer.in_features)
        if shape != (update.outputs, update.inputs):
            raise adapter.misfit(name)
        down, up = (tensors[part].float().T if adapter.by_mlx else tensors[part].float() for part in update.factors)
        up, gain = up * update.scale, None
        if update.magnitude:
            if type(layer) not in (torch.nn.Linear, Conv1D):
                raise adapter.unusable(f"DoRA needs the weights of {name}, which are quantised")
            gain = tensors[update.magnitude].float() / (_rows(layer) + up @ down).norm(dim=1)
        yield layer, down, up, gain


def _rows(layer: Any) -> torch.Tensor:
    return (layer.weight.T if isinstance(layer, Conv1D) else layer.weight).detach().float()


def _replace(model: Any, layer: Any, weight: torch.Tensor) -> None:
    """A new parameter, so that a table which shares the old one keeps it."""
    if layer in (model.get_input_embeddings(), model.get_output_embeddings()):
        model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = False
    layer.weight = torch.nn.Parameter(weight.to(layer.weight).contiguous(), layer.weight.requires_grad)


def _add_update(
    down: torch.Tensor, up: torch.Tensor, gain: torch.Tensor | None, layer: Any, inputs: Any, output: torch.Tensor
) -> torch.Tensor:
    updated = output + linear(linear(inputs[0].float(), down), up)
    if gain is not None:
        bias = 0 if layer.bias is None else layer.bias
        updated = (updated - bias) * gain + bias
    return updated.to(output.dtype)
