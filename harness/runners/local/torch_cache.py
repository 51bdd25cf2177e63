"""One prompt's cache on torch: ours where prompts share a pass, and otherwise the library's."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from ctxgate.harness.runners.local.contract import Cache


@dataclass(frozen=True)
class _Mark:
    position: int
    recent: dict[int, torch.Tensor]
    recurrent: Any


class PromptCache(Cache):
    """Keys and values are stacked in one tensor a layer: keys or values, head, token, width."""

    def __init__(self, capacity: int, recurrent: Any = None, full: dict[int, torch.Tensor] | None = None) -> None:
        self.position = 0
        self.recurrent = recurrent  # the library's cache, for the layers that have a state in place of keys
        self._capacity = capacity
        self._full = full or {}  # allocated once, and taken back by moving the position
        self._recent: dict[int, torch.Tensor] = {}  # of sliding layers; never changed in place, so marks share them

    def append(self, layer: int, new: torch.Tensor, window: int | None) -> torch.Tensor:
        """Store a step's keys and values, and return all that it can see. The position moves once a pass."""
        if window:
            before = [self._recent[layer][:, :, 1 - window :]] if layer in self._recent else []
            seen = self._recent[layer] = torch.cat([*before, new], dim=2)
            return seen
        if layer not in self._full:
            self._full[layer] = _allocated(new, self._capacity)
        store, tokens = self._full[layer], new.shape[2]
        store.narrow(2, self.position, tokens).copy_(new)
        return store.narrow(2, 0, self.position + tokens)

    def mark(self) -> _Mark:
        return _Mark(self.position, dict(self._recent), copy.deepcopy(self.recurrent))

    def rewind(self, mark: _Mark) -> None:
        self.position, self._recent, self.recurrent = mark.position, dict(mark.recent), copy.deepcopy(mark.recurrent)

    @torch.inference_mode()
    def fork(self, mark: _Mark, capacity: int) -> "PromptCache":
        full = {layer: _allocated(store, capacity) for layer, store in self._full.items()}
        for layer, store in self._full.items():
            full[layer].narrow(2, 0, mark.position).copy_(store.narrow(2, 0, mark.position))
        other = PromptCache(capacity, full=full)
        other.rewind(mark)
        return other

    def drop(self, tokens: int) -> None:
        self.position -= tokens
        self._recent = {layer: seen[:, :, :-tokens] for layer, seen in self._recent.items()}


class LibraryCache(Cache):
    """`held` is whatever the model returned as its cache."""

    def __init__(self, position: int = 0, held: Any = None) -> None:
        self.position, self.held = position, held

    def mark(self) -> "LibraryCache":
        return LibraryCache(self.position, _copied(self.held))

    def rewind(self, mark: "LibraryCache") -> None:
        self.position, self.held = mark.position, _copied(mark.held)

    def fork(self, mark: "LibraryCache", capacity: int) -> "LibraryCache":
        return mark.mark()

    def drop(self, tokens: int) -> None:
        raise NotImplementedError


def layer_windows(config: Any) -> dict[int, int | None]:
    """The layers that store keys, each with its sliding window if it has one."""
    layers = enumerate(DynamicCache(config=config).layers)
    return {n: getattr(layer, "sliding_window", None) for n, layer in layers if isinstance(layer, DynamicLayer)}


def _allocated(like: torch.Tensor, capacity: int) -> torch.Tensor:
    return like.new_empty(*like.shape[:2], capacity, like.shape[3])


def _copied(cache: Any) -> Any:
    """These two kinds of layer make new tensors at each step, so copies of them can share the old ones."""
    plain = (
        layer for layer in getattr(cache, "layers", ()) if type(layer) in (DynamicLayer, DynamicSlidingWindowLayer)
    )
    return copy.deepcopy(cache, {id(tensor): tensor for layer in plain for tensor in (layer.keys, layer.values)})
