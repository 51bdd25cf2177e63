"""Lets an mlx-lm model read several prompts as one row of tokens.

Attention, recurrent and expert modules, where tokens affect each other, run for each prompt apart, each with its own
cache and mask. All else sees one long input.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mlx.core as mx

from ctxgate.harness.runners.local.apart import run_apart

_MIXERS = ("self_attn", "linear_attn", "conv")


class _Mlx:
    def children(self, module: Any) -> Any:
        return module

    def join(self, parts: list[mx.array], rows: int) -> mx.array:
        joined = mx.concatenate(parts, axis=1)
        return mx.pad(joined, [(0, 0), (0, rows - joined.shape[1]), (0, 0)])


@dataclass(frozen=True)
class LayerCaches:
    """Stands in for one layer's cache: it holds that of each prompt in the pass."""

    caches: list[Any]

    def make_mask(self, size: int, **options: Any) -> dict[str, Any]:
        """The model asks once for a pass. What it asks for is handed down, and each prompt's own mask made from it."""
        return options


class Packing:
    def __init__(self, model: Any) -> None:
        self.spans: list[tuple[int, int]] = []
        for layer in model.layers:
            for name, module in layer.items():
                if name in _MIXERS:
                    replace_call(module, self._mix)
                elif hasattr(module, "switch_mlp") or hasattr(module, "experts"):
                    replace_call(module, self._route)

    def _mix(self, original: Any, module: Any, hidden: mx.array, mask: Any = None, cache: Any = None) -> mx.array:
        def call(index: int, rows: mx.array) -> Any:
            own = cache.caches[index]
            return original(module, rows, own.make_mask(rows.shape[1], **mask), own)

        return run_apart(_Mlx(), module, hidden, self.spans, call)

    def _route(self, original: Any, module: Any, hidden: mx.array) -> mx.array:
        """How many rows an expert gets depends on the other rows, and so may its rounding."""
        return _Mlx().join([original(module, hidden[:, start:end]) for start, end in self.spans], hidden.shape[1])


def replace_call(module: Any, call: Callable[..., Any]) -> None:
    """`call` gets the class's own `__call__`, the module and the arguments."""
    kind = type(module)

    def replaced(module: Any, *arguments: Any, **options: Any) -> Any:
        return call(kind.__call__, module, *arguments, **options)

    module.__class__ = type(kind.__name__, (kind,), {"__call__": replaced})
