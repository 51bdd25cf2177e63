"""Causal attention for a whole batch on a pool of keys and values, as Triton kernels.

A query's output depends only on its own sequence: its keys are read in tiles that start at fixed positions, and its
key range is split by its own length. torch's `varlen_attn` is not used: in torch 2.11 it takes no block table, and it
has neither a soft cap nor attention sinks.
"""

import math
from dataclasses import dataclass

import torch
import triton
import triton.language as tl

from ctxgate.harness.runners.local.attention_schedule import MAX_SPLITS, WORK_ITEM_FIELDS, DeviceSchedule
from ctxgate.harness.runners.local.torch_attention import Scoring

_LOG2_E = tl.constexpr(math.log2(math.e))
_FIELD_COUNT = tl.constexpr(WORK_ITEM_FIELDS)
_NO_WINDOW = 2**30
_PROGRAMS_PER_MULTIPROCESSOR = 4


@dataclass(frozen=True)
class _TileConfig:
    key_count: int
    warp_count: int
    stage_count: int


def attend(query: torch.Tensor, pool: torch.Tensor, schedule: DeviceSchedule, params: Scoring) -> torch.Tensor:
    """Return the attention output for `query` (row, head, width) on `pool` (keys or values, slot, key head, width)."""
    row_count, head_count, head_dim = query.shape
    key_head_count, padded_dim = pool.shape[2], max(triton.next_power_of_2(head_dim), 16)
    tile_rows = max(triton.next_power_of_2(schedule.tile_tokens * params.group), 16)
    config = _choose_tile_config(tile_rows, padded_dim * query.element_size())
    if schedule.is_decode:
        output = torch.empty_like(query)
        partial_outputs = query.new_empty(MAX_SPLITS, *query.shape, dtype=torch.float32)
        log_sums = query.new_empty(MAX_SPLITS, row_count, head_count, dtype=torch.float32)
        # A CUDA graph fixes the grid, so the programs loop over the work items.
        program_count = _PROGRAMS_PER_MULTIPROCESSOR * _count_multiprocessors(query.device)
    else:
        output = partial_outputs = torch.zeros_like(query)
        log_sums, program_count = None, len(schedule.work_items) * key_head_count
    _attend_work_items[(program_count,)](
        query, pool[0], pool[1], partial_outputs, log_sums, params.sinks,
        schedule.work_items, schedule.work_count, schedule.slot_tables, schedule.slot_tables.stride(0),
        row_count, params.scale, params.window or _NO_WINDOW,
        SOFTCAP=params.softcap or 0.0, KEY_HEADS=key_head_count, GROUP=params.group, DIM=head_dim,
        PADDED_DIM=padded_dim, TILE_ROWS=tile_rows, TILE_KEYS=config.key_count,
        num_warps=config.warp_count, num_stages=config.stage_count, enable_fp_fusion=True,
    )  # fmt: skip
    if schedule.is_decode:
        heads_per_program = math.gcd(head_count, 8)
        _merge_splits[(row_count, head_count // heads_per_program)](
            partial_outputs, log_sums, schedule.split_counts, output, row_count,
            HEADS=head_count, DIM=head_dim, PADDED_DIM=padded_dim, TILE_HEADS=heads_per_program, enable_fp_fusion=True,
        )  # fmt: skip
    return output


def _choose_tile_config(tile_rows: int, key_bytes: int) -> _TileConfig:
    """Keep the tiles inside the 99 KiB of shared memory that consumer cards have."""
    key_count = max(min(2**14 // key_bytes, 64), 16)
    return _TileConfig(key_count, 8 if tile_rows >= 128 else 4, 3)


def _count_multiprocessors(device: torch.device) -> int:
    """Triton's interpreter runs the kernels on CPU tensors."""
    return torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 1


@triton.jit(do_not_specialize=["table_stride", "row_count", "window"])
def _attend_work_items(
    query_ptr, key_ptr, value_ptr, output_ptr, log_sum_ptr, sink_ptr,
    work_ptr, work_count_ptr, table_ptr, table_stride,
    row_count, scale, window,
    SOFTCAP: tl.constexpr, KEY_HEADS: tl.constexpr, GROUP: tl.constexpr, DIM: tl.constexpr,
    PADDED_DIM: tl.constexpr, TILE_ROWS: tl.constexpr, TILE_KEYS: tl.constexpr,
):  # fmt: skip
    """Compute one work item for one key head at a time. A tile's rows are (token, query head of that key head)."""
    tokens, dims = tl.arange(0, TILE_ROWS) // GROUP, tl.arange(0, PADDED_DIM)
    for index in range(tl.program_id(0), tl.load(work_count_ptr) * KEY_HEADS, tl.num_programs(0)):
        item, key_head = work_ptr + index // KEY_HEADS * _FIELD_COUNT, index % KEY_HEADS
        first_row, token_count, first_position = tl.load(item), tl.load(item + 1), tl.load(item + 2)
        slot_ptr = table_ptr + tl.load(item + 3).to(tl.int64) * table_stride
        key_start, key_end, split = tl.load(item + 4), tl.load(item + 5), tl.load(item + 6)
        heads = key_head * GROUP + tl.arange(0, TILE_ROWS) % GROUP
        vectors = (first_row + tokens) * (KEY_HEADS * GROUP) + heads
        is_used = (tokens < token_count)[:, None] & (dims < DIM)[None, :]
        query = tl.load(query_ptr + vectors[:, None] * DIM + dims[None, :], mask=is_used, other=0.0)

        weighted_sum = tl.zeros([TILE_ROWS, PADDED_DIM], tl.float32)
        max_score, weight_sum = tl.full([TILE_ROWS], -1e30, tl.float32), tl.zeros([TILE_ROWS], tl.float32)
        if sink_ptr is not None:
            max_score = tl.where(split == 0, tl.load(sink_ptr + heads).to(tl.float32) * _LOG2_E, max_score)
            weight_sum = tl.where(split == 0, 1.0, weight_sum)
        key_start = tl.maximum(key_start, tl.maximum(first_position - window + 1, 0) // TILE_KEYS * TILE_KEYS)
        # Every query of the tile sees all keys before `mask_start`.
        mask_start = tl.maximum(tl.minimum(first_position + 1, key_end) // TILE_KEYS * TILE_KEYS, key_start)
        mask_start = tl.where(first_position + token_count > window, key_start, mask_start)
        for masked in tl.static_range(2):
            weighted_sum, max_score, weight_sum = _accumulate_keys(
                weighted_sum, max_score, weight_sum, query, first_position + tokens,
                key_ptr + key_head * DIM, value_ptr + key_head * DIM, slot_ptr,
                mask_start if masked else key_start, key_end if masked else mask_start, scale, window,
                SOFTCAP, KEY_HEADS * DIM, DIM, PADDED_DIM, TILE_KEYS, masked,
            )  # fmt: skip

        weight_sum = tl.maximum(weight_sum, 1e-30)  # 0 in a split that lies outside the window
        if log_sum_ptr is not None:
            vectors += split * row_count * (KEY_HEADS * GROUP)
            tl.store(log_sum_ptr + vectors, max_score + tl.log2(weight_sum), mask=tokens < token_count)
        tl.store(output_ptr + vectors[:, None] * DIM + dims[None, :], weighted_sum / weight_sum[:, None], mask=is_used)


@triton.jit
def _accumulate_keys(
    weighted_sum, max_score, weight_sum, query, positions, key_ptr, value_ptr, slot_ptr, start, end, scale, window,
    SOFTCAP: tl.constexpr, SLOT_STRIDE: tl.constexpr, DIM: tl.constexpr, PADDED_DIM: tl.constexpr,
    TILE_KEYS: tl.constexpr, MASKED: tl.constexpr,
):  # fmt: skip
    """Add the keys from `start` to `end` to an online softmax in base 2."""
    dims = tl.arange(0, PADDED_DIM)
    for tile_start in range(start, end, TILE_KEYS):
        key_positions = tl.multiple_of(tile_start, TILE_KEYS) + tl.arange(0, TILE_KEYS)
        # A position past the end reads the last key again, since later slots may hold NaN.
        slots = tl.load(slot_ptr + (tl.minimum(key_positions, end - 1) if MASKED else key_positions))
        offsets = slots.to(tl.int64)[:, None] * SLOT_STRIDE + dims[None, :]
        if DIM == PADDED_DIM:
            keys, values = tl.load(key_ptr + offsets), tl.load(value_ptr + offsets)
        else:
            keys = tl.load(key_ptr + offsets, mask=dims[None, :] < DIM, other=0.0)
            values = tl.load(value_ptr + offsets, mask=dims[None, :] < DIM, other=0.0)
        scores, factor = tl.dot(query, tl.trans(keys), input_precision="ieee"), scale * _LOG2_E
        if SOFTCAP > 0:
            scores, factor = 2 * tl.sigmoid(scores * (2 * scale / SOFTCAP)) - 1, SOFTCAP * _LOG2_E  # tanh
        if MASKED:
            distances = positions[:, None] - key_positions[None, :]
            is_visible = (distances >= 0) & (distances < window) & (key_positions < end)[None, :]
            scores = tl.where(is_visible, scores, -float("inf"))
        new_max = tl.maximum(max_score, tl.max(scores, 1) * factor)
        weights, correction = tl.exp2(scores * factor - new_max[:, None]), tl.exp2(max_score - new_max)
        weighted_sum = tl.dot(
            weights.to(values.dtype), values, weighted_sum * correction[:, None], input_precision="ieee"
        )
        max_score, weight_sum = new_max, weight_sum * correction + tl.sum(weights, 1)
    return weighted_sum, max_score, weight_sum


@triton.jit(do_not_specialize=["row_count"])
def _merge_splits(
    partial_ptr, log_sum_ptr, split_count_ptr, output_ptr, row_count,
    HEADS: tl.constexpr, DIM: tl.constexpr, PADDED_DIM: tl.constexpr, TILE_HEADS: tl.constexpr,
):  # fmt: skip
    """Average a row's partial outputs by their softmax weights. A padding row has no split, and gets zeros."""
    row, dims = tl.program_id(0), tl.arange(0, PADDED_DIM)[None, :]
    vectors = (row * HEADS + tl.program_id(1) * TILE_HEADS + tl.arange(0, TILE_HEADS))[:, None]
    weighted_sum = tl.zeros([TILE_HEADS, PADDED_DIM], tl.float32)
    max_log_sum, weight_sum = tl.full([TILE_HEADS, 1], -1e30, tl.float32), tl.zeros([TILE_HEADS, 1], tl.float32)
    for split in range(tl.load(split_count_ptr + row)):
        split_vectors = split * row_count * HEADS + vectors
        log_sum = tl.load(log_sum_ptr + split_vectors)
        partial = tl.load(partial_ptr + split_vectors * DIM + dims, mask=dims < DIM, other=0.0)
        new_max = tl.maximum(max_log_sum, log_sum)
        weight, correction = tl.exp2(log_sum - new_max), tl.exp2(max_log_sum - new_max)
        weighted_sum, weight_sum = weighted_sum * correction + partial * weight, weight_sum * correction + weight
        max_log_sum = new_max
    tl.store(output_ptr + vectors * DIM + dims, weighted_sum / tl.maximum(weight_sum, 1e-30), mask=dims < DIM)
