"""The fast path on CUDA: one pool of keys and values, one attention call a layer, and decode passes as a CUDA graph."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.functional import linear

from ctxgate.harness.models.files import ModelFiles
from ctxgate.harness.runners.local import torch_linear, triton_attention
from ctxgate.harness.runners.local.attention_schedule import (
    MAX_SPLITS,
    WORK_ITEM_FIELDS,
    DeviceSchedule,
    SequenceSpan,
    build_work_items,
    get_tile_tokens,
    read_attention_shapes,
)
from ctxgate.harness.runners.local.backends import NARROW, Device, Loading
from ctxgate.harness.runners.local.contract import Packed, Shapes, Step, StepOutput, pack
from ctxgate.harness.runners.local.lookahead import LONGEST_GUESS
from ctxgate.harness.runners.local.torch_attention import Scoring
from ctxgate.harness.runners.local.torch_backend import PackedBackend, reduce_outputs
from ctxgate.harness.runners.local.torch_devices import capture_graph
from ctxgate.harness.runners.local.torch_pool import PADDING_SLOT, KeyValuePool, PooledCache

DECODE_ROWS = NARROW["cuda"]
MAX_DECODE_TOKENS = LONGEST_GUESS + 1
MAX_SEQUENCES = 2 * DECODE_ROWS
# A prefill pass has a multiple of ROW_MULTIPLE rows, and one row for each BYTES_PER_ROW of the card, up to MAX_ROWS.
ROW_MULTIPLE, BYTES_PER_ROW, MAX_ROWS = 256, 2**22, 16_384
# A row's product in a prefill pass is, by definition, the one that it gets among so many rows.
REFERENCE_ROWS = 2048
# The engine's own trial passes need this many slots, however small the window.
MIN_CAPACITY = 4096
# The per-row inputs of a pass: token id, position, slot, kept row and split count. Then 16 bytes hold the work count.
_ROW_INPUTS, _COUNT_FIELDS = 5, 4


@dataclass(frozen=True)
class _PassInputs:
    """The inputs of one pass on the device. It is also that pass's `BatchAttention`."""

    ids: torch.Tensor
    positions: torch.Tensor
    slots: torch.Tensor
    kept: torch.Tensor  # padded with row 0
    schedule: DeviceSchedule
    pool: KeyValuePool

    def store(self, layer: int, key: torch.Tensor, value: torch.Tensor, window: int | None) -> None:
        self.pool.store(layer, self.slots, key[0].transpose(0, 1), value[0].transpose(0, 1))

    def attend(self, layer: int, query: torch.Tensor, params: Scoring) -> torch.Tensor:
        query = query[0].transpose(0, 1).contiguous()
        return triton_attention.attend(query, self.pool.layers[layer], self.schedule, params)[None]


class PagedBackend(PackedBackend):
    def __init__(self, model: Any, files: ModelFiles, device: Device, loading: Loading) -> None:
        super().__init__(model, files, device, loading)
        self._tile_tokens = {
            is_decode: get_tile_tokens(read_attention_shapes(files), model.dtype, is_decode=is_decode)
            for is_decode in (False, True)
        }
        self._replay_graph: Callable[[], torch.Tensor] | None = None
        # A first pass on a small pool shows how many bytes a slot takes.
        self._pool = KeyValuePool(model.device, MAX_DECODE_TOKENS, 1, MAX_DECODE_TOKENS)
        self._run_trial_step()
        capacity = max(loading.capacity, loading.chunk, MIN_CAPACITY)
        table_bytes = 4 * MAX_SEQUENCES * capacity
        slot_count = min((self.spare_bytes() - table_bytes) // self._pool.slot_bytes, MAX_SEQUENCES * capacity)
        # One prompt always fits, even if that leaves less memory for activations than is usual.
        self._pool = KeyValuePool(model.device, max(slot_count, capacity), MAX_SEQUENCES, capacity)
        expected = self._run_trial_step()
        if not (self._packing.is_recurrent or self._packing.has_experts):  # those modules loop over the prompts
            self._capture_decode_pass()
            if self._run_trial_step() != expected:
                self._replay_graph = None

    @property
    def free_slot_count(self) -> int:
        return self._pool.free_slot_count

    def describe_path(self) -> str:
        return "paged attention" + (" and a CUDA graph" if self._replay_graph else "")

    def new_cache(self, capacity: int) -> PooledCache:
        return PooledCache(self._pool, capacity, self._new_recurrent_state())

    @torch.inference_mode()
    def run(self, steps: Sequence[Step], rows: int) -> list[StepOutput]:
        packed, is_decode = pack(steps, rows), len(steps[0].ids) <= MAX_DECODE_TOKENS
        buffer = self._serialize_inputs(packed, is_decode=is_decode)
        if not (self._replay_graph and is_decode and rows == DECODE_ROWS):
            inputs = self._view_inputs(buffer.to(self._model.device), rows, is_decode=is_decode)
            return self._run_packed(packed, inputs, inputs.ids, inputs.positions, inputs.kept[: len(packed.kept)])
        self._graph_buffer[: len(buffer)].copy_(buffer)
        logits = self._replay_graph()
        for step in steps:
            step.cache.position += len(step.ids)
        return reduce_outputs(packed, lambda kept: logits[: len(kept)])

    def close(self) -> None:
        self._replay_graph = None
        self._pool.layers.clear()
        super().close()

    def _prepare_layers(self, modules: list[Any], *, has_other_products: bool) -> Shapes:
        layers, min_rows = torch_linear.linear_layers(modules), max(self._loading.chunk, ROW_MULTIPLE)
        if has_other_products or not torch_linear.can_pack(layers):
            return Shapes((DECODE_ROWS, min_rows), None, MAX_SEQUENCES, MAX_DECODE_TOKENS)
        products = torch_linear.SteadyProducts(linear, REFERENCE_ROWS)
        for layer in layers:
            weight = layer.weight if type(layer) is torch.nn.Linear else layer.weight.T
            layer.forward = partial(_multiply, products, weight, layer.bias)
        card_rows = self._device.memory // self._device.count // BYTES_PER_ROW // ROW_MULTIPLE * ROW_MULTIPLE
        max_rows = max(min(card_rows, MAX_ROWS), min_rows)
        return Shapes((DECODE_ROWS, max_rows), ROW_MULTIPLE, MAX_SEQUENCES, MAX_DECODE_TOKENS)

    def _serialize_inputs(self, packed: Packed, *, is_decode: bool) -> torch.Tensor:
        """Return all inputs of a pass as one int32 tensor on the host, so that one copy moves them."""
        row_count, spans = len(packed.ids), []
        slots, kept = np.full(row_count, PADDING_SLOT), np.zeros(row_count, dtype=np.int32)
        kept[: len(packed.kept)] = packed.kept
        for step, (start, end) in zip(packed.steps, packed.spans, strict=True):
            position = step.cache.position
            slots[start:end] = step.cache.slots[position : position + end - start]
            spans.append(SequenceSpan(start, end - start, position, step.cache.table_index))
        items, split_counts = build_work_items(spans, row_count, self._tile_tokens[is_decode], is_decode=is_decode)
        work = [len(items)] * _COUNT_FIELDS + list(itertools.chain.from_iterable(items))
        parts: list[Any] = [packed.ids, packed.positions, slots, kept, split_counts, work]
        return torch.from_numpy(np.concatenate(parts, dtype=np.int32))

    def _view_inputs(self, buffer: torch.Tensor, row_count: int, *, is_decode: bool) -> _PassInputs:
        row_inputs, work = buffer[: _ROW_INPUTS * row_count].view(_ROW_INPUTS, -1), buffer[_ROW_INPUTS * row_count :]
        items, tile_tokens = work[_COUNT_FIELDS:].view(-1, WORK_ITEM_FIELDS), self._tile_tokens[is_decode]
        schedule = DeviceSchedule(is_decode, tile_tokens, self._pool.slot_tables, items, work[:1], row_inputs[-1])
        ids, positions, slots, kept = row_inputs[:-1].long()
        return _PassInputs(ids, positions, slots, kept, schedule, self._pool)

    @torch.inference_mode()
    def _capture_decode_pass(self) -> None:
        """The graph reads its inputs from `_graph_buffer`, whose zeros are a pass of padding."""
        size = DECODE_ROWS * (_ROW_INPUTS + MAX_SPLITS * WORK_ITEM_FIELDS) + _COUNT_FIELDS
        self._graph_buffer = torch.zeros(size, dtype=torch.int32, device=self._model.device)

        def compute_all_logits() -> torch.Tensor:
            inputs = self._view_inputs(self._graph_buffer, DECODE_ROWS, is_decode=True)
            with self._open_pass(pack([], DECODE_ROWS), inputs, inputs.ids, inputs.positions, inputs.kept) as compute:
                return compute(inputs.kept)

        self._replay_graph = capture_graph(compute_all_logits)

    def _run_trial_step(self) -> bytes:
        """Return the bits of one decode pass."""
        ids = np.arange(10, 10 + MAX_DECODE_TOKENS, dtype=np.int32)
        cache = self.new_cache(len(ids))
        [output] = self.run([Step(cache, ids, len(ids), ids[:, None])], DECODE_ROWS)
        cache.release()
        return np.append(output.logprobs, output.top_logits).tobytes()


def _multiply(products: Any, weight: torch.Tensor, bias: torch.Tensor | None, inputs: torch.Tensor) -> torch.Tensor:
    """A decode pass has a fixed shape, so only a prefill pass needs `products`."""
    multiply = linear if inputs.shape[1] <= DECODE_ROWS else products
    return multiply(inputs, weight=weight, bias=bias)
