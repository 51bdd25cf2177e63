"""mlx-lm's model classes on MLX."""

import gc
import platform
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import mlx.core as mx
import numpy as np
import psutil
from mlx_lm.models.cache import KVCache, make_prompt_cache

from ctxgate.harness.models.files import ModelFiles
from ctxgate.harness.runners.local import (
    architectures,
    device_limits,
    mlx_adapter,
    mlx_config,
    mlx_positions,
    mlx_weights,
)
from ctxgate.harness.runners.local.backends import NARROW, Device, Loading
from ctxgate.harness.runners.local.contract import (
    ONE_PROMPT,
    Backend,
    OutputTile,
    ReducedTile,
    Step,
    StepOutput,
    fixed_shapes,
    pack,
)
from ctxgate.harness.runners.local.host_memory import get_memory_limit
from ctxgate.harness.runners.local.mlx_cache import PromptCache, SlidingCache
from ctxgate.harness.runners.local.mlx_packing import LayerCaches, Packing, replace_call
from ctxgate.records.errors import CtxgateError

# Freed buffers are kept for reuse. Attention's change size with every block, so without a bound they pile up.
_SPARE_BYTES = 2**30


def find_device(wanted: str, worker: int = 0, gpus: int = 1) -> Device:
    versions = {name: version(name) for name in ("mlx", "mlx-lm")}
    if wanted in ("auto", "mps") and mx.metal.is_available():
        return Device("metal", str(mx.device_info()["device_name"]), versions, memory=psutil.virtual_memory().total)
    if wanted in ("cuda", "mps"):
        raise CtxgateError(f'The study sets device = "{wanted}", which MLX cannot use here. Use --backend torch.')
    on_a_mac = wanted == "auto" and platform.system() == "Darwin"
    notice = "MLX cannot use this Mac's GPU." if on_a_mac else ""
    return Device(
        "cpu", platform.machine(), versions, memory=get_memory_limit(), passed_over=notice, has_bfloat16=False
    )


def measure_limits(device: Device, dtype: str) -> device_limits.DeviceLimits:
    def draw(*shape: int) -> mx.array:
        return mx.random.uniform(shape=shape, dtype=getattr(mx, dtype))

    return device_limits.measure_limits(draw, mx.eval, is_cpu=device.kind == "cpu")


def load(files: ModelFiles, loading: Loading) -> "MlxBackend":
    device = find_device(loading.device)
    on_metal = device.kind == "metal"
    mx.set_default_device(mx.gpu if on_metal else mx.cpu)
    mx.set_cache_limit(_SPARE_BYTES)
    if on_metal:
        # Unwired weights may be paged out between passes.
        mx.set_wired_limit(mx.device_info()["max_recommended_working_set_size"])
    checkpoint = files.checkpoint
    config = mlx_config.resolved(checkpoint)
    model = mlx_weights.load(checkpoint, config)
    mlx_config.require_settings_read(checkpoint, config, model)
    mlx_positions.correct_rope(model, checkpoint, config)
    packs = architectures.packs(files, "mlx")
    windows = mlx_positions.layer_windows(model, checkpoint, config, loading.capacity, packed=packs)
    if files.adapter:
        mlx_adapter.apply(model, files.adapter)
    mlx_weights.cast(model, loading.dtype)
    if not on_metal:
        mlx_weights.widen_experts(model)
    mx.eval(model.parameters())
    return MlxBackend(model, device, loading, windows, packs=packs, resumes=architectures.resumes(files))


class MlxBackend(Backend):
    def __init__(
        self, model: Any, device: Device, loading: Loading, windows: dict[int, int], *, packs: bool, resumes: bool
    ) -> None:
        self._model, self._device, self._loading, self._windows = model, device, loading, windows
        self._packing = Packing(model) if packs else None
        self.shapes = fixed_shapes(NARROW[device.kind], loading.chunk) if packs else ONE_PROMPT
        self.resumes = resumes
        self.takes_guesses = resumes and all(
            type(layer) in (KVCache, SlidingCache) for layer in self.new_cache(1).layers
        )
        outer = getattr(model, "language_model", model)
        body = next((outer[name] for name in ("model", "transformer", "backbone") if name in outer), None)
        self._hidden: mx.array | None = None
        self._rows: mx.array | None = None
        if body is not None:
            replace_call(body, self._narrowed)

    def new_cache(self, capacity: int) -> PromptCache:
        layers = enumerate(make_prompt_cache(self._model))
        return PromptCache(
            [SlidingCache(self._windows[n]) if n in self._windows else own for n, own in layers], capacity
        )

    def run(self, steps: Sequence[Step], rows: int) -> list[StepOutput]:
        packed, caches = pack(steps, rows), [step.cache.layers for step in steps]
        if self._packing:
            self._packing.spans = packed.spans
        cache = [LayerCaches(list(layer)) for layer in zip(*caches, strict=True)] if self._packing else caches[0]
        # The output layer takes a fixed number of rows too. The layers before it run for the first tile only.
        tile_rows = NARROW[self._device.kind] if self._packing else max(len(packed.kept), 1)

        def compute_logits(kept: np.ndarray) -> mx.array:
            self._rows = mx.array(np.resize(kept, tile_rows))
            logits = self._model(mx.array(packed.ids[None]), cache=cache)[0]
            return (logits if self._hidden is not None else logits[self._rows]).astype(mx.float32)

        try:
            if not len(packed.kept):
                # MLX is lazy: asking only for the caches skips the last layer's attention and the output layer.
                compute_logits(packed.kept)
            outputs = packed.collect_outputs(lambda tile: _reduce_logits(compute_logits(tile.rows), tile), tile_rows)
        finally:
            self._hidden = None
        mx.eval([step.cache.states() for step in steps])
        for step in steps:
            step.cache.fed += len(step.ids)
        return outputs

    def spare_bytes(self) -> int:
        free = psutil.virtual_memory().available // self._loading.slot.of // 2
        if self._device.kind != "metal":
            return free
        wired = int(mx.device_info()["max_recommended_working_set_size"]) // self._loading.slot.of
        return min(free, (wired - mx.get_active_memory()) * 2 // 3)

    def close(self) -> None:
        self._model = None
        gc.collect()
        mx.clear_cache()

    def _narrowed(self, original: Any, body: Any, *arguments: Any, **options: Any) -> mx.array:
        """Pass only the rows that are read to the output layer; mlx-lm has no argument for that."""
        if self._hidden is None:
            self._hidden = original(body, *arguments, **options)
        hidden = self._hidden[:, self._rows]
        return hidden.astype(mx.float32) if self._loading.float32_logits else hidden


def _reduce_logits(logits: mx.array, tile: OutputTile) -> ReducedTile:
    """`logits` may have padding after the tile's rows."""
    row_count, logprobs = len(tile.rows), mx.zeros(0)
    if len(tile.target_ids):
        indices = mx.array(tile.target_indices)
        logprobs = logits[indices, mx.array(tile.target_ids)] - mx.logsumexp(logits, axis=1)[indices]
    token_ids, top_logits = logits[:row_count].argmax(axis=1), logits[:row_count].max(axis=1)
    mx.eval(token_ids, top_logits, logprobs)
    return np.array(token_ids, dtype=np.int64), np.array(top_logits), np.array(logprobs)
