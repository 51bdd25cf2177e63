"""One prompt's cache on MLX: a list of mlx-lm's caches, one a layer."""

import copy
from typing import Any

import mlx.core as mx
from mlx_lm.models.base import create_causal_mask
from mlx_lm.models.cache import KVCache

from ctxgate.harness.runners.local.contract import Cache


class SlidingCache:
    """The keys of a sliding window. Unlike in mlx-lm's rotating cache they stay in order, so the last can go."""

    def __init__(self, window: int) -> None:
        self.offset, self._window = 0, window
        self.state: list[mx.array] = []

    def update_and_fetch(self, keys: mx.array, values: mx.array) -> list[mx.array]:
        self.offset += keys.shape[2]
        pairs = zip(self.state, (keys, values), strict=False)
        self.state = [mx.concatenate([old[:, :, 1 - self._window :], new], axis=2) for old, new in pairs]
        self.state = self.state or [mx.contiguous(keys), mx.contiguous(values)]
        return self.state

    def make_mask(self, size: int, return_array: bool = False, window_size: int | None = None) -> Any:
        held = min(self.offset, self._window - 1)
        if size == 1:
            return None
        if held + size <= self._window and not return_array:
            return "causal"
        return create_causal_mask(size, held, window_size=self._window)

    def trim(self, tokens: int) -> None:
        self.offset -= tokens
        self.state = [held[:, :, :-tokens] for held in self.state]


class PromptCache(Cache):
    def __init__(self, layers: list[Any], capacity: int) -> None:
        self.layers, self.fed = layers, 0
        for layer in layers:
            if type(layer) is KVCache:
                layer.step = capacity  # so that it is allocated once

    @property
    def position(self) -> int:  # type: ignore[override]
        """An attention layer counts the keys that the model stored; a purely recurrent model keeps no count."""
        return next((int(layer.offset) for layer in self.layers if hasattr(layer, "offset")), self.fed)

    def mark(self) -> tuple[int, list[Any]]:
        """Copying an array copies none of its data, but the next write to it would. So a full cache is not copied."""
        return self.fed, [layer.offset if type(layer) is KVCache else copy.deepcopy(layer) for layer in self.layers]

    def rewind(self, mark: tuple[int, list[Any]]) -> None:
        self.fed, marked = mark
        for index, state in enumerate(marked):
            if isinstance(state, int):
                self.layers[index].offset = state
            else:
                self.layers[index] = copy.deepcopy(state)

    def fork(self, mark: tuple[int, list[Any]], capacity: int) -> "PromptCache":
        other = PromptCache([KVCache() for _ in self.layers], capacity)
        for own, new, state in zip(self.layers, other.layers, mark[1], strict=True):
            if isinstance(state, int) and state:
                new.update_and_fetch(own.keys[:, :, :state], own.values[:, :, :state])
        other.rewind(mark)
        mx.eval(other.states())
        return other

    def drop(self, tokens: int) -> None:
        self.fed -= tokens
        for layer in self.layers:
            layer.trim(tokens)

    def states(self) -> list[Any]:
        return [layer.state for layer in self.layers]
