"""One pool of keys and values for all prompts, in which a shared prefix is stored once."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ctxgate.harness.runners.local.contract import Cache

# The padding rows of a pass store their keys and values here.
PADDING_SLOT = 0


class KeyValuePool:
    """A slot holds one token's keys and values in every layer. A slot table maps a cache's positions to slots."""

    def __init__(self, device: torch.device, slot_count: int, table_count: int, table_length: int) -> None:
        self.slot_tables = torch.zeros(table_count, table_length, dtype=torch.int32, device=device)
        self.layers: dict[int, torch.Tensor] = {}  # keys or values, slot, key head, width
        self.free_slot_count = slot_count
        self._free_slots = np.arange(slot_count, PADDING_SLOT, -1, dtype=np.int32)  # a stack
        self._reference_counts = np.zeros(slot_count + 1, dtype=np.int32)
        self._free_tables = list(range(table_count))

    @property
    def slot_bytes(self) -> int:
        """Of the layers that have stored keys so far."""
        return sum(tensor[:, 0].nbytes for tensor in self.layers.values())

    def store(self, layer: int, slots: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> None:
        """`key` and `value` have the axes row, key head, width. A layer is allocated when it first stores."""
        if layer not in self.layers:
            self.layers[layer] = key.new_empty(2, len(self._reference_counts), *key.shape[1:])
        self.layers[layer][0].index_copy_(0, slots, key)
        self.layers[layer][1].index_copy_(0, slots, value)

    def allocate(self, capacity: int, prefix_slots: np.ndarray) -> tuple[int, np.ndarray]:
        """Return a table index and `capacity` slots, of which the first are the shared `prefix_slots`."""
        new_count = capacity - len(prefix_slots)
        if new_count > self.free_slot_count or capacity > self.slot_tables.shape[1] or not self._free_tables:
            raise MemoryError(f"A cache of {capacity:,} tokens does not fit the {self.free_slot_count:,} free slots.")
        new_slots = self._free_slots[self.free_slot_count - new_count : self.free_slot_count][::-1]
        slots, table_index = np.concatenate([prefix_slots, new_slots], dtype=np.int32), self._free_tables.pop()
        self.free_slot_count -= new_count
        self._reference_counts[slots] += 1
        self.slot_tables[table_index, :capacity].copy_(torch.from_numpy(slots))
        return table_index, slots

    def release(self, table_index: int, slots: np.ndarray) -> None:
        self._reference_counts[slots] -= 1
        freed = slots[self._reference_counts[slots] == 0][::-1]
        self._free_slots[self.free_slot_count : self.free_slot_count + len(freed)] = freed
        self.free_slot_count += len(freed)
        self._free_tables.append(table_index)

    def is_shared(self, slot: int) -> bool:
        return bool(self._reference_counts[slot] > 1)


@dataclass(frozen=True)
class _Mark:
    position: int
    recurrent: Any


class PooledCache(Cache):
    """One prompt's slots. All are reserved at the start, so no pass runs out of them."""

    def __init__(
        self, pool: KeyValuePool, capacity: int, recurrent: Any = None, prefix_slots: np.ndarray | None = None
    ) -> None:
        prefix_slots = np.empty(0, dtype=np.int32) if prefix_slots is None else prefix_slots
        self.table_index, self.slots = pool.allocate(capacity, prefix_slots)
        self.position = len(prefix_slots)
        self.recurrent = recurrent  # the library's cache, for the layers that have a state in place of keys
        self._pool = pool

    def mark(self) -> _Mark:
        return _Mark(self.position, copy.deepcopy(self.recurrent))

    def can_rewind(self, mark: _Mark) -> bool:
        """Forks share prefixes, so if any later slot is shared, the one at the mark is."""
        return not self._pool.is_shared(self.slots[mark.position])

    def rewind(self, mark: _Mark) -> None:
        self.position, self.recurrent = mark.position, copy.deepcopy(mark.recurrent)

    def fork(self, mark: _Mark, capacity: int) -> "PooledCache":
        return PooledCache(self._pool, capacity, copy.deepcopy(mark.recurrent), self.slots[: mark.position])

    def drop(self, tokens: int) -> None:
        self.position -= tokens

    def release(self) -> None:
        self._pool.release(self.table_index, self.slots)
