"""Corrects the rotations and the sliding windows that mlx-lm's classes get wrong or leave out."""

import math
from typing import Any

import mlx.core as mx
import mlx.nn as nn
import numpy as np
from mlx_lm.models.cache import KVCache, RotatingKVCache, make_prompt_cache
from mlx_lm.models.rope_utils import SuScaledRoPE, YarnRoPE

from ctxgate.harness.models.files import ModelFiles
from ctxgate.harness.runners.local.mlx_config import ignored


class _Rotation:
    """RoPE with given wavelengths, in positions a radian, on inputs that are scaled first."""

    def __init__(self, wavelengths: np.ndarray, scale: float, traditional: bool = False) -> None:
        self._wavelengths, self._scale = mx.array(wavelengths.astype(np.float32)), scale
        self._width, self._traditional = 2 * len(wavelengths), traditional

    def __call__(self, x: mx.array, offset: Any = 0) -> mx.array:
        scaled = x.at[..., : self._width].multiply(self._scale)
        return mx.fast.rope(
            scaled,
            self._width,
            traditional=self._traditional,
            base=None,
            scale=1.0,
            offset=offset,
            freqs=self._wavelengths,
        )


class _LongRope:
    """mlx-lm uses the long factors at every length."""

    def __init__(self, width: int, rope: dict[str, Any], window: int, switch: int) -> None:
        factor = rope.get("factor") or window / switch
        scale = rope.get("attention_factor") or math.sqrt(1 + math.log(max(factor, 1)) / math.log(switch))
        self._switch = switch
        self._short, self._long = (
            _Rotation(_wavelengths(width, rope) * rope[f"{kind}_factor"], rope.get(f"{kind}_mscale") or scale)
            for kind in ("short", "long")
        )

    def __call__(self, x: mx.array, offset: int = 0) -> mx.array:
        return (self._long if offset + x.shape[-2] > self._switch else self._short)(x, offset)


def correct_rope(model: Any, files: ModelFiles, config: dict[str, Any]) -> None:
    every = config.get("rope_parameters") or {}
    rope = {"rope_theta": config.get("rope_theta"), **(every.get("full_attention", every) or files.rope)}
    owners = [module for module in model.modules() if "rope" in module]
    scaled = files.rope_type not in ("default", "mrope") and rope.get("factor") != 1
    if scaled and all(_is_unscaled(owner.rope) for owner in owners):
        # The class has no scaling at all, as Qwen3 MoE's.
        for owner in owners:
            owner.rope = _scaled(owner.rope, rope, files)
    local_scaled = every.get("sliding_attention", {}).get("rope_type", "default") != "default"
    if local_scaled and any(_is_unscaled(owner.rope) for owner in owners):
        raise ignored(files, "RoPE scaling in sliding-window layers")
    for owner in owners:
        if isinstance(owner.rope, SuScaledRoPE) and files.rope_switch:
            owner.rope = _LongRope(owner.rope.dim, rope, config["max_position_embeddings"], files.rope_switch)
        elif isinstance(owner.rope, YarnRoPE) and files.yarn_has_extras:
            owner.rope = _scaled(owner.rope, rope, files)


def layer_windows(
    model: Any, files: ModelFiles, config: dict[str, Any], capacity: int, *, packed: bool
) -> dict[int, int]:
    """The layers that get a sliding cache of ours, with their windows. mlx-lm's class may leave a window out.

    Unless it is `packed`, a model makes one mask for all layers of a kind, and keeps the rotating caches that it has.
    """
    own = make_prompt_cache(model)
    if rotating := {index: layer.max_size for index, layer in enumerate(own) if type(layer) is RotatingKVCache}:
        return rotating if packed else {}
    window = config.get("sliding_window")
    kinds = config.get("layer_types") or ["sliding_attention"] * len(own)
    if not window or window >= capacity or "sliding_attention" not in kinds:
        return {}
    if {type(layer) for layer in own} != {KVCache}:
        return {}
    if len(set(kinds)) > 1 and not packed:
        raise ignored(files, "sliding window")
    return {index: window for index, kind in enumerate(kinds) if kind == "sliding_attention"}


def _scaled(old: Any, rope: dict[str, Any], files: ModelFiles) -> _Rotation:
    if files.rope_type == "yarn":
        return _Rotation(_yarn_wavelengths(old.dims, rope), _yarn_scale(rope), old.traditional)
    if files.rope_type == "linear":
        return _Rotation(_wavelengths(old.dims, rope) * rope["factor"], 1.0, old.traditional)
    raise ignored(files, f"{files.rope_type} RoPE scaling")


def _is_unscaled(rope: Any) -> bool:
    return type(rope) is nn.RoPE and rope.scale == 1


def _wavelengths(width: int, rope: dict[str, Any]) -> np.ndarray:
    return float(rope["rope_theta"]) ** (np.arange(0, width, 2) / width)


def _yarn_wavelengths(width: int, rope: dict[str, Any]) -> np.ndarray:
    """Pairs that turn often within the original window keep their speed, slow ones are stretched, and a ramp joins."""

    def pair_that_turns(times: float) -> float:
        wavelength = rope["original_max_position_embeddings"] / (2 * math.pi * times)
        return width / 2 * math.log(wavelength, rope["rope_theta"])

    first, last = pair_that_turns(rope.get("beta_fast") or 32), pair_that_turns(rope.get("beta_slow") or 1)
    if rope.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, width - 1)
    stretched = np.clip((np.arange(width // 2) - first) / (last - first or 0.001), 0, 1)
    return _wavelengths(width, rope) / (1 - stretched + stretched / rope["factor"])


def _yarn_scale(rope: dict[str, Any]) -> float:
    growth = 0.1 * math.log(max(rope["factor"], 1))
    above, below = rope.get("mscale"), rope.get("mscale_all_dim")
    usual = (1 + growth * above) / (1 + growth * below) if above and below else 1 + growth
    return rope.get("attention_factor") or usual
