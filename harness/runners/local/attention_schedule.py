"""Divides the attention of a forward pass into the work items of the paged kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from ctxgate.harness.models.files import ModelFiles

# A decode step has few queries, so its keys are split among up to MAX_SPLITS programs.
MAX_SPLITS = 16
SPLIT_ALIGNMENT = 512
_DECODE_TILE_ROWS, _PREFILL_TILE_ROWS, _PREFILL_TILE_BYTES = 16, 128, 2**15


class AttentionShape(NamedTuple):
    """What the kernel is compiled for."""

    key_head_count: int
    group: int  # query heads a key head
    head_dim: int
    softcap: float | None
    has_sinks: bool


class SequenceSpan(NamedTuple):
    """The tokens of one sequence in a forward pass."""

    first_row: int
    token_count: int
    first_position: int
    table_index: int


class WorkItem(NamedTuple):
    """One tile of a sequence's queries, and a range of its keys. The kernel reads the fields in this order."""

    first_row: int
    token_count: int
    first_position: int
    table_index: int
    key_start: int
    key_end: int
    split_index: int


WORK_ITEM_FIELDS = len(WorkItem.__annotations__)


@dataclass(frozen=True)
class DeviceSchedule:
    """The kernel's inputs for one forward pass, as int32 tensors on the device."""

    is_decode: bool
    tile_tokens: int
    slot_tables: torch.Tensor  # table index, position
    work_items: torch.Tensor  # item, field of `WorkItem`
    work_count: torch.Tensor  # in a CUDA graph, `work_items` has unused items at its end
    split_counts: torch.Tensor  # by row; 0 for padding


def read_attention_shapes(files: ModelFiles) -> tuple[AttentionShape, ...]:
    """Return the distinct shapes of a model's attention layers. Gemma 4's full layers differ from its sliding ones."""
    head_count = files.setting("num_attention_heads", "n_head")
    head_dim = files.setting("head_dim") or files.setting("hidden_size", "n_embd") // head_count
    key_head_count = files.setting("num_key_value_heads") or head_count
    sizes = {(key_head_count, head_dim)}
    sizes.add(
        (files.setting("num_global_key_value_heads") or key_head_count, files.setting("global_head_dim") or head_dim)
    )
    for layer in (files.setting("per_layer_config") or {}).values():
        sizes.add((layer.get("num_key_value_heads", key_head_count), layer.get("head_dim", head_dim)))
    softcap, has_sinks = files.setting("attn_logit_softcapping"), files.setting("model_type") == "gpt_oss"
    return tuple(AttentionShape(count, head_count // count, dim, softcap, has_sinks) for count, dim in sorted(sizes))


def get_tile_tokens(shapes: Sequence[AttentionShape], dtype: torch.dtype, *, is_decode: bool) -> int:
    """Return the tokens in a tile of queries. All layers use one schedule, so the largest shape decides."""
    query_bytes = max(1 << (shape.head_dim - 1).bit_length() for shape in shapes) * dtype.itemsize
    tile_rows = _DECODE_TILE_ROWS if is_decode else min(_PREFILL_TILE_BYTES // query_bytes, _PREFILL_TILE_ROWS)
    return max(tile_rows // max(shape.group for shape in shapes), 1)


def build_work_items(
    spans: Sequence[SequenceSpan], row_count: int, tile_tokens: int, *, is_decode: bool
) -> tuple[list[WorkItem], list[int]]:
    """Return the work items, the longest first, and each row's split count. A span's items depend on it alone."""
    items, split_counts = [], [0] * row_count
    for first_row, token_count, first_position, table_index in spans:
        for offset in range(0, token_count, tile_tokens):
            row, position, count = first_row + offset, first_position + offset, min(tile_tokens, token_count - offset)
            end = position + count
            split_length = -(-end // (MAX_SPLITS * SPLIT_ALIGNMENT)) * SPLIT_ALIGNMENT if is_decode else end
            starts = range(0, end, split_length)
            split_counts[row : row + count] = [len(starts)] * count
            for index, start in enumerate(starts):
                items.append(WorkItem(row, count, position, table_index, start, min(start + split_length, end), index))
    items.sort(key=lambda item: item.key_start - item.key_end)
    return items, split_counts
