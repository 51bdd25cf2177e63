"""Compares the paged attention kernel with the portable attention on the user's device, before any model is loaded."""

import itertools
from functools import cache

import torch

from ctxgate.harness.runners.local.attention_schedule import (
    SPLIT_ALIGNMENT,
    AttentionShape,
    DeviceSchedule,
    SequenceSpan,
    build_work_items,
    get_tile_tokens,
)
from ctxgate.harness.runners.local.torch_attention import Attention, Scoring

# The largest relative error, in the Euclidean norm, of one query's output.
_TOLERANCES = {torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 3e-2}
# By `is_decode`: a step's tokens. Its keys reach into a second split.
_TOKEN_COUNTS, _KEY_COUNT = {False: 70, True: 5}, SPLIT_ALIGNMENT + 45
_WINDOWS = (None, 40)


@cache
def find_kernel_error(shapes: tuple[AttentionShape, ...], dtype: torch.dtype, device: torch.device) -> str:
    """Return why the kernel cannot be used for these shapes, or an empty string if it can."""
    try:
        for shape, is_decode, window in itertools.product(shapes, _TOKEN_COUNTS, _WINDOWS):
            tile_tokens = get_tile_tokens(shapes, dtype, is_decode=is_decode)
            error = _measure_error(shape, dtype, device, tile_tokens, window, is_decode=is_decode)
            if not error <= _TOLERANCES[dtype]:
                return f"its kernel differs from the portable attention by {error:.1e}"
    except Exception as exception:  # no Triton, no C compiler, an unsupported card, or too little shared memory
        return f"its kernel failed with {type(exception).__name__}: {str(exception).strip().partition('\n')[0]}"
    return ""


def _measure_error(
    shape: AttentionShape,
    dtype: torch.dtype,
    device: torch.device,
    tile_tokens: int,
    window: int | None,
    *,
    is_decode: bool,
) -> float:
    from ctxgate.harness.runners.local import triton_attention

    generator, token_count = torch.Generator().manual_seed(0), _TOKEN_COUNTS[is_decode]

    def draw(*size: int) -> torch.Tensor:
        return torch.randn(size, generator=generator).to(device, dtype)

    query = draw(token_count, shape.key_head_count * shape.group, shape.head_dim)
    pool = draw(2, _KEY_COUNT, shape.key_head_count, shape.head_dim)
    slots = torch.randperm(_KEY_COUNT, generator=generator, dtype=torch.int32).to(device)
    sinks = draw(query.shape[1]) if shape.has_sinks else None
    params = Scoring(shape.head_dim**-0.5, shape.group, window, shape.softcap, sinks)

    span = SequenceSpan(0, token_count, _KEY_COUNT - token_count, 0)
    items, split_counts = build_work_items([span], token_count, tile_tokens, is_decode=is_decode)
    tensors = (torch.tensor(values, dtype=torch.int32, device=device) for values in (items, [len(items)], split_counts))
    output = triton_attention.attend(query, pool, DeviceSchedule(is_decode, tile_tokens, slots[None], *tensors), params)

    def fold_heads(rows: torch.Tensor) -> torch.Tensor:
        return rows.float().unflatten(1, (-1, shape.group)).transpose(0, 1).flatten(1, 2)[None]

    keys, values = pool[:, slots].float().transpose(1, 2).split(1)
    expected = Attention().tiled(fold_heads(query), keys, values, params)
    return float(((fold_heads(output) - expected).norm(dim=-1) / expected.norm(dim=-1)).max())
