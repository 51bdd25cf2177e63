"""Attention of one prompt's new tokens on its cache. No kernel here repeats key heads or holds a long prompt's scores.

The query heads that share a key head are folded into its rows, so a query has the axes 1, key head, token and query
head, width. Keys and values have the axes 1, key head, token, width.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

# Scores are computed in tiles of about so many: on a CPU they then stay in its cache.
_TILE = {"cpu": 2**20, "gpu": 2**26}
_FEW_QUERIES = 32
# Under this many scores a query head, the fused kernel is the faster one: oneDNN compiles code for each shape.
_TILED_FROM = 24_000
_WIDEST_FLASH_HEAD = 256


@dataclass(frozen=True)
class Scoring:
    scale: float
    group: int  # query heads a key head
    window: int | None = None
    softcap: float | None = None
    sinks: torch.Tensor | None = None


@dataclass
class Attention:
    """For one pass, during which it keeps the masks that every layer needs again."""

    onednn: bool = False  # for bfloat16 on AMD, where torch's fused kernel runs at half of oneDNN's speed
    _masks: dict[tuple[object, ...], torch.Tensor] = field(default_factory=dict)

    def __call__(self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, how: Scoring) -> torch.Tensor:
        tokens, keys = query.shape[2] // how.group, key.shape[2]
        many = tokens > _FEW_QUERIES
        if how.softcap or how.sinks is not None:
            return self.tiled(query, key, value, how)
        # On MPS, torch's own kernel holds all the scores of more than a few queries.
        if (many and query.is_mps) or (self.onednn and tokens * keys > _TILED_FROM and tokens > 1):
            return self.tiled(query, key, value, how)
        if tokens > 1 and (query.is_cuda or (many and tokens * keys > _TILED_FROM)):
            return self.unfolded(query, key, value, how)
        mask = self._mask(tokens, keys, how.group, how.window, query) if tokens > 1 else None
        return scaled_dot_product_attention(query, key, value, attn_mask=mask, scale=how.scale)

    def unfolded(self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, how: Scoring) -> torch.Tensor:
        """Each key head is one item of a batch, which its query heads read through a view."""
        query = query[0].unflatten(1, (-1, how.group)).transpose(1, 2)
        tokens, keys = query.shape[2], key.shape[2]
        slides = bool(how.window and keys > how.window)
        key, value = key.transpose(0, 1), value.transpose(0, 1)
        # CUDA's flash kernel is the only fused one that takes fewer key heads. It takes no mask and no float32.
        flash = query.is_cuda and query.dtype != torch.float32 and query.shape[3] <= _WIDEST_FLASH_HEAD and not slides
        flash = flash and torch.cuda.get_device_capability(query.device) >= (8, 0) and query.shape[3] % 8 == 0
        if not flash:
            key, value = key.expand(-1, how.group, -1, -1), value.expand(-1, how.group, -1, -1)
        if tokens == keys and not slides:
            mask = None
        elif query.is_cuda and not slides:
            mask = causal_lower_right(tokens, keys)
        else:
            mask = self._mask(tokens, keys, 1, how.window, query)
        output = scaled_dot_product_attention(
            query, key, value, attn_mask=mask, is_causal=mask is None, scale=how.scale, enable_gqa=flash
        )
        return output.transpose(1, 2).flatten(1, 2)[None]

    def tiled(self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, how: Scoring) -> torch.Tensor:
        """Two matrix products for each tile of queries. Scores and their softmax are float32, as in a fused kernel."""
        tokens, keys, group = query.shape[2] // how.group, key.shape[2], how.group
        step = max(_FEW_QUERIES, _TILE["cpu" if query.is_cpu else "gpu"] // (keys * group * key.shape[1]))
        step = -(-tokens // -(-tokens // step))
        queries, all_keys, tiles = query[0].float(), key[0].float().mT, []
        # On MPS, baddbmm propagates NaN from this input despite beta=0 (pytorch/pytorch#187521).
        zero = queries.new_zeros(())
        for start in range(0, tokens, step):
            count = min(step, tokens - start)
            end = keys - tokens + start + count
            first = max(end - count - how.window + 1, 0) if how.window else 0
            rows = queries.narrow(1, start * group, count * group)
            with _exact_bfloat16_products(self.onednn):
                scores = torch.baddbmm(zero, rows, all_keys[:, :, first:end], beta=0, alpha=how.scale)
            if how.softcap:
                scores.div_(how.softcap).tanh_().mul_(how.softcap)
            masked = end - first if how.window else count
            scores[:, :, -masked:].add_(self._mask(count, masked, group, how.window, scores))
            sinks = None if how.sinks is None else how.sinks.view(-1, group).repeat(1, count)
            tiles.append(torch.bmm(_softmax(scores, sinks).to(value.dtype), value[0, :, first:end]))
        return (torch.cat(tiles, dim=1) if len(tiles) > 1 else tiles[0])[None]

    def _mask(self, tokens: int, keys: int, group: int, window: int | None, like: torch.Tensor) -> torch.Tensor:
        """To add to the scores of the last `tokens` of `keys`."""
        name = (tokens, keys, group, window, like.dtype, like.device)
        if name not in self._masks:
            hidden = like.new_full((tokens, keys), -torch.inf)
            mask = hidden.triu(keys - tokens + 1)
            if window:
                mask += hidden.tril(keys - tokens - window)
            self._masks[name] = mask.repeat_interleave(group, dim=0)
        return self._masks[name]


@contextmanager
def _exact_bfloat16_products(wanted: bool) -> Iterator[None]:
    """Lets oneDNN multiply float32 as bfloat16, with float32 sums. Inputs that were bfloat16 lose nothing."""
    settings: Any = torch.backends.mkldnn.matmul
    before = settings.fp32_precision
    settings.fp32_precision = "bf16" if wanted else before
    try:
        yield
    finally:
        settings.fp32_precision = before


def _softmax(scores: torch.Tensor, sinks: torch.Tensor | None) -> torch.Tensor:
    """A sink takes its share of the attention, and gives nothing."""
    if sinks is None:
        return scores.softmax(-1)
    return torch.cat([scores, sinks[..., None].to(scores)], dim=-1).softmax(-1)[..., :-1]
