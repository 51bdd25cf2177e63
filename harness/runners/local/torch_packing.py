"""Lets a transformers model read several prompts as one row of tokens.

Attention goes to the pass's `BatchAttention`. Recurrent and expert modules, where tokens also affect each other, run
for each prompt apart. All else sees one long input.
"""

import inspect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import torch
from transformers import AttentionInterface, DynamicCache

from ctxgate.harness.runners.local import transformers_private
from ctxgate.harness.runners.local.apart import run_apart
from ctxgate.harness.runners.local.contract import Packed, Step
from ctxgate.harness.runners.local.torch_attention import Attention, Scoring
from ctxgate.harness.runners.local.torch_cache import layer_windows

_RECURRENT = ("linear_attn", "conv")
_ACTIVATIONS = ("act_fn", "act")


class CacheFilled(Exception):
    """Ends a pass whose logits nobody reads, once the last layer has stored its keys and values."""


class _Torch:
    def children(self, module: Any) -> Any:
        return transformers_private.children(module)

    def join(self, parts: list[torch.Tensor], rows: int) -> torch.Tensor:
        return _filled(parts, rows, 1)


class BatchAttention(Protocol):
    """The attention of all prompts in one pass. Inputs have the axes 1, head, row, width."""

    def store(self, layer: int, key: torch.Tensor, value: torch.Tensor, window: int | None) -> None:
        """Append the pass's keys and values to the caches."""
        ...

    def attend(self, layer: int, query: torch.Tensor, params: Scoring) -> torch.Tensor:
        """Attend on the keys that `layer` stored. The output has the axes 1, row, head, width."""
        ...


class PerSequenceAttention:
    """The portable path: each prompt has a `PromptCache`, and an attention call of its own."""

    def __init__(self, packed: Packed, *, onednn: bool) -> None:
        self._packed, self._attention = packed, Attention(onednn)
        self._visible: dict[int, list[torch.Tensor]] = {}  # by layer: the keys and values that each prompt sees

    def store(self, layer: int, key: torch.Tensor, value: torch.Tensor, window: int | None) -> None:
        new, spans = torch.cat([key, value]), zip(self._packed.steps, self._packed.spans, strict=True)
        self._visible[layer] = [
            step.cache.append(layer, new.narrow(2, start, end - start), window) for step, (start, end) in spans
        ]

    def attend(self, layer: int, query: torch.Tensor, params: Scoring) -> torch.Tensor:
        rows, group = query.shape[2], params.group
        folded, outputs = query.unflatten(1, (-1, group)).transpose(2, 3).flatten(2, 3), []
        for (start, end), visible in zip(self._packed.spans, self._visible[layer], strict=True):
            visible, queries = visible.to(query.device), folded.narrow(2, start * group, (end - start) * group)
            outputs.append(self._attention(queries, visible[:1], visible[1:], params))
        output = _filled(outputs, rows * group, 2).unflatten(2, (rows, group))
        return output.transpose(1, 2).flatten(2, 3).contiguous()


@dataclass(frozen=True)
class _Pass:
    steps: Sequence[Step]
    attention: BatchAttention
    kept: torch.Tensor


class Packing:
    def __init__(self, model: Any, *, splits_activations: bool) -> None:
        self._windows = layer_windows(model.config)
        self._shared_layers: dict[bool, int] = {}  # the layer whose keys later layers read, by whether they slide
        self._last = len(DynamicCache(config=model.config).layers) - 1  # later layers share these layers' keys
        self.is_recurrent = self.has_experts = False
        for layer in decoder_layers(model):
            for name, module in layer.named_children():
                if name in _RECURRENT:
                    self.is_recurrent = True
                    module.forward = partial(self._recur, module, module.forward, cache_argument(module))
                elif is_expert_block(module):
                    self.has_experts = True
                    # How many rows an expert gets depends on the other rows, and so may its rounding.
                    module.forward = partial(self._each_apart, module.forward)
                elif name in ("self_attn", "attn"):
                    module.packing = self
                elif splits_activations:
                    # Where a thread's share of a tensor ends, the CPU's GELU and SiLU round otherwise than elsewhere.
                    for key, part in [(name, module), *module.named_children()]:
                        if key in _ACTIVATIONS:
                            part.forward = partial(self._each_apart, part.forward)
        AttentionInterface.register("ctxgate", _attend)
        transformers_private.set_attention(model, "ctxgate")

    def end(self) -> None:
        """Let go of the pass's caches."""
        del self._pass

    def skip_unread_rows(self, model: Any, multiple: int) -> None:
        """The last layer's feed-forward part is of use only in the rows whose logits are read."""
        module = getattr(decoder_layers(model)[-1], "mlp", None)
        if module is not None and not is_expert_block(module):
            module.forward = partial(self._on_kept_rows, module.forward, multiple)

    def begin(self, packed: Packed, attention: BatchAttention, kept: torch.Tensor) -> None:
        self._pass, self._spans = _Pass(packed.steps, attention, kept), packed.spans
        self.rows_read = 0

    def attend(self, module: Any, query: Any, key: Any, value: Any, _mask: Any, **options: Any) -> tuple[Any, None]:
        _, heads, self.rows_read, width = query.shape
        if getattr(module, "is_kv_shared_layer", False):
            layer = self._shared_layers[module.is_sliding]
        else:
            layer = module.layer_idx
            self._pass.attention.store(layer, key, value, self._windows[layer])
            if getattr(module, "store_full_length_kv", False):
                self._shared_layers[module.is_sliding] = layer
        if module.layer_idx == self._last and not len(self._pass.kept):
            raise CacheFilled
        scale, group = options.get("scaling") or width**-0.5, heads // key.shape[1]
        params = Scoring(scale, group, self._windows[layer], options.get("softcap"), options.get("s_aux"))
        return self._pass.attention.attend(layer, query, params), None

    def _recur(self, module: Any, forward: Any, cache_name: str, hidden_states: Any, **_: Any) -> Any:
        def call(index: int, rows: torch.Tensor) -> Any:
            return forward(rows, **{cache_name: self._pass.steps[index].cache.recurrent})

        return run_apart(_Torch(), module, hidden_states, self._spans, call)

    def _on_kept_rows(self, forward: Any, multiple: int, hidden: torch.Tensor) -> torch.Tensor:
        kept, keeps = self._pass.kept, (step.keep for step in self._pass.steps if step.keep)
        self._spans = list(itertools.pairwise(itertools.accumulate(keeps, initial=0)))
        output = forward(_filled([hidden[:, kept]], len(kept) + -len(kept) % multiple, 1))
        return torch.zeros_like(hidden).index_copy_(1, kept, output[:, : len(kept)])

    def _each_apart(self, forward: Any, hidden_states: torch.Tensor) -> Any:
        parts = [forward(hidden_states[:, start:end]) for start, end in self._spans]
        if isinstance(parts[0], tuple):
            return _filled([part[0] for part in parts], hidden_states.shape[1], 1), None
        return _filled(parts, hidden_states.shape[1], 1)


def _attend(module: Any, *arguments: Any, **options: Any) -> Any:
    return module.packing.attend(module, *arguments, **options)


def fuse_norms(decoder: Any) -> None:
    """RMSNorm with fewer temporaries than the library's. Some families' norms compute otherwise, and are left alone."""
    for module in decoder.modules():
        weighted = hasattr(module, "weight") and hasattr(module, "variance_epsilon")
        if weighted and type(module).__name__.endswith("RMSNorm"):
            fused = partial(_normalised, module.weight, module.variance_epsilon)
            trial = torch.linspace(-1, 2, len(module.weight)).to(module.weight)[None, None]
            if torch.allclose(fused(trial), module(trial), rtol=0.02, atol=1e-3):
                module.forward = fused


def _normalised(weight: torch.Tensor, epsilon: float, hidden: torch.Tensor) -> torch.Tensor:
    if not hidden.is_cpu:
        return torch.nn.functional.rms_norm(hidden.to(weight.device), weight.shape, weight, epsilon)
    # On a CPU that function is no single kernel, and takes twice as long as these steps.
    wide = hidden.to(torch.float32, copy=True)
    mean_square = torch.linalg.vector_norm(wide, dim=-1, keepdim=True).square_().div_(wide.shape[-1])
    return wide.mul_(mean_square.add_(epsilon).rsqrt_()).to(hidden.dtype).mul_(weight)


def decoder_layers(model: Any) -> Any:
    decoder = model.get_decoder()
    return decoder.layers if hasattr(decoder, "layers") else decoder.h


def is_expert_block(module: Any) -> bool:
    return hasattr(module, "experts")


def cache_argument(module: Any) -> str:
    parameters = inspect.signature(module.forward).parameters
    return next(name for name in ("cache", "past_key_values", "cache_params") if name in parameters)


def _filled(parts: list[torch.Tensor], size: int, axis: int) -> torch.Tensor:
    shape = list(parts[0].shape)
    shape[axis] = size - sum(part.shape[axis] for part in parts)
    return torch.cat([*parts, parts[0].new_zeros(shape)], dim=axis)
