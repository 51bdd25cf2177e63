"""transformers' model classes on torch: CPU, CUDA or MPS."""

import contextlib
import gc
import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

from ctxgate.harness.models.files import ModelFiles
from ctxgate.harness.runners.local import (
    architectures,
    kernel_check,
    torch_adapter,
    torch_devices,
    torch_linear,
    torch_weights,
)
from ctxgate.harness.runners.local.attention_schedule import read_attention_shapes
from ctxgate.harness.runners.local.backends import NARROW, Device, Loading
from ctxgate.harness.runners.local.contract import (
    ONE_PROMPT,
    Backend,
    Cache,
    OutputTile,
    Packed,
    ReducedTile,
    Shapes,
    Step,
    StepOutput,
    fixed_shapes,
    pack,
)
from ctxgate.harness.runners.local.torch_cache import LibraryCache, PromptCache
from ctxgate.harness.runners.local.torch_devices import find_device, gpus_needed, measure_limits
from ctxgate.harness.runners.local.torch_packing import (
    BatchAttention,
    CacheFilled,
    Packing,
    PerSequenceAttention,
    cache_argument,
    decoder_layers,
    fuse_norms,
    is_expert_block,
)

__all__ = ["find_device", "find_kernel_error", "gpus_needed", "load", "measure_limits"]

_THREADS = torch.get_num_threads()
_REUSED_BYTES = 30 * 2**20
# Passes on oneDNN: the least of their most rows, what their rows are a multiple of, and the most prompts under way.
_CPU_ROWS, _CPU_MULTIPLE, _CPU_PROMPTS = 512, 16, 128
_OUTPUT_TILE_ROWS = 256


def find_kernel_error(files: ModelFiles, dtype: str, device: Device) -> str:
    target = torch_devices.select_device(device)
    return kernel_check.find_kernel_error(read_attention_shapes(files), getattr(torch, dtype), target)


def load(files: ModelFiles, loading: Loading) -> "_Backend":
    device = find_device(loading.device, loading.slot.index, loading.gpus)
    torch.set_num_threads(max(1, _THREADS // loading.slot.of))
    model = torch_weights.load(files.checkpoint, dtype=getattr(torch, loading.dtype), **torch_devices.placement(device))
    torch_devices.require_on_gpus(model, device)
    model.eval().requires_grad_(False)
    if files.adapter:
        torch_adapter.attach(model, files.adapter)
    backend_class: type[PackedBackend | PlainBackend] = (
        PackedBackend if architectures.packs(files, "torch") else PlainBackend
    )
    if loading.paged:
        from ctxgate.harness.runners.local.torch_paged_backend import PagedBackend  # it imports Triton

        backend_class = PagedBackend
    backend = backend_class(model, files, device, loading)
    if device.kind == "cpu":
        torch_weights.unmap(model)
    # Freeing one large block raises glibc's threshold for returning memory to the system. Below it, each layer's
    # temporaries are mapped and faulted in afresh, which costs more than computing them.
    torch.empty(_REUSED_BYTES, dtype=torch.uint8)
    return backend


class _Backend(Backend):
    def __init__(self, model: Any, device: Device, loading: Loading, head_rows: int | None) -> None:
        self._model, self._device, self._loading = model, device, loading
        self._weight_bytes = model.get_memory_footprint()
        self._onednn = torch_linear.has_onednn(device, model.dtype) and not loading.paged
        self._replace_head(head_rows)

    def spare_bytes(self) -> int:
        return torch_devices.spare_bytes(self._device, self._loading, self._weight_bytes)

    def close(self) -> None:
        self._model = None
        gc.collect()
        if self._device.kind != "cpu":
            getattr(torch, self._device.kind).empty_cache()

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.long, device=self._model.device)

    def _replace_head(self, rows: int | None) -> None:
        head = self._model.get_output_embeddings()
        weight, bias = head.weight, head.bias
        if self._loading.float32_logits and weight.dtype != torch.float32:
            # Logits rounded to bfloat16 tie between options; widening them afterwards would not bring the digits back.
            weight, bias = weight.float(), None if bias is None else bias.float()
            weight = torch_linear.packed(weight) if self._onednn else weight
        device, dtype = weight.device, weight.dtype
        linear = torch_linear.product if self._onednn else torch.nn.functional.linear

        def forward(hidden: torch.Tensor) -> torch.Tensor:
            # Given a slice of positions with its batch axis, torch copies the whole weight for a batched product.
            return linear(hidden[0].to(device, dtype), weight=weight, bias=bias)[None]

        head.forward = partial(torch_linear.in_tiles, forward, rows=rows) if rows else forward


class PackedBackend(_Backend):
    """Several prompts a pass, each with a cache of its own: the portable path."""

    resumes = True

    def __init__(self, model: Any, files: ModelFiles, device: Device, loading: Loading) -> None:
        super().__init__(model, device, loading, NARROW[device.kind])
        # Experts run for each prompt apart, and read their weights directly, which packing would break.
        modules = [part for layer in decoder_layers(model) for part in layer.children() if not is_expert_block(part)]
        # An adapter's products, and those around Gemma 3n's and Gemma 4's layers, are not in these modules' layers.
        has_other_products = bool(files.adapter or files.setting("hidden_size_per_layer_input"))
        self._packing = Packing(model, splits_activations=device.kind == "cpu" and not loading.paged)
        self.shapes = self._prepare_layers(modules, has_other_products=has_other_products)
        self.takes_guesses = not self._packing.is_recurrent
        decoder = model.get_decoder()
        fuse_norms(decoder)
        self._decoder_output: Any = None
        decoder.forward = partial(self._run_decoder_once, decoder.forward)

    def new_cache(self, capacity: int) -> Cache:
        return PromptCache(capacity, self._new_recurrent_state())

    @torch.inference_mode()
    def run(self, steps: Sequence[Step], rows: int) -> list[StepOutput]:
        packed = pack(steps, rows)
        is_amd_bfloat16 = self._onednn and "AMD" in self._device.name and self._loading.dtype == "bfloat16"
        attention = PerSequenceAttention(packed, onednn=is_amd_bfloat16)
        return self._run_packed(packed, attention, *map(self._tensor, (packed.ids, packed.positions, packed.kept)))

    def _prepare_layers(self, modules: list[Any], *, has_other_products: bool) -> Shapes:
        """Replace the linear layers of `modules` where that is faster, and return the passes that they then allow."""
        if self._onednn and torch_linear.can_pack(torch_linear.linear_layers(modules)):
            torch_linear.pack_layers(modules, torch_linear.SteadyProducts(torch_linear.product))
            if not has_other_products:
                torch_linear.fuse_gates(modules)
                self._packing.skip_unread_rows(self._model, _CPU_MULTIPLE)
                return Shapes((max(_CPU_ROWS, self._loading.chunk),), _CPU_MULTIPLE, _CPU_PROMPTS)
        return fixed_shapes(NARROW[self._device.kind], self._loading.chunk)

    def _new_recurrent_state(self) -> DynamicCache | None:
        return DynamicCache(config=self._model.config) if self._packing.is_recurrent else None

    def _run_packed(
        self, packed: Packed, attention: BatchAttention, ids: torch.Tensor, positions: torch.Tensor, kept: torch.Tensor
    ) -> list[StepOutput]:
        with self._open_pass(packed, attention, ids, positions, kept) as compute_logits:
            if not len(kept):
                with contextlib.suppress(CacheFilled):
                    compute_logits(kept)
            outputs = reduce_outputs(packed, lambda rows: compute_logits(self._tensor(rows)))
        for step in packed.steps:
            step.cache.position += len(step.ids) + self._packing.rows_read - len(ids)
        return outputs

    @contextlib.contextmanager
    def _open_pass(
        self, packed: Packed, attention: BatchAttention, ids: torch.Tensor, positions: torch.Tensor, kept: torch.Tensor
    ) -> Iterator[Callable[[torch.Tensor], torch.Tensor]]:
        """Yield a function from some of the `kept` rows to their logits. Only its first call runs the decoder."""

        def compute_logits(rows: torch.Tensor) -> torch.Tensor:
            return self._model(ids[None], position_ids=positions[None], logits_to_keep=rows, use_cache=False).logits[0]

        self._packing.begin(packed, attention, kept)
        try:
            yield compute_logits
        finally:
            self._decoder_output = None
            self._packing.end()

    def _run_decoder_once(self, forward: Any, *arguments: Any, **options: Any) -> Any:
        if self._decoder_output is None:
            self._decoder_output = forward(*arguments, **options)
        return self._decoder_output


class PlainBackend(_Backend):
    """One prompt a pass, with the library's own cache and attention."""

    shapes, takes_guesses = ONE_PROMPT, False

    def __init__(self, model: Any, files: ModelFiles, device: Device, loading: Loading) -> None:
        super().__init__(model, device, loading, None)
        self.resumes = architectures.resumes(files)
        self._cache_name = cache_argument(model)
        self._keeps_logits = "logits_to_keep" in inspect.signature(model.forward).parameters
        self._embedded = 0
        model.get_input_embeddings().register_forward_hook(self._count)

    def new_cache(self, capacity: int) -> LibraryCache:
        return LibraryCache()

    @torch.inference_mode()
    def run(self, steps: Sequence[Step], rows: int) -> list[StepOutput]:
        [step], packed = steps, pack(steps, rows)
        arguments = {self._cache_name: step.cache.held, "use_cache": True}
        if self._keeps_logits:
            arguments["logits_to_keep"] = max(step.keep, 1)
        output = self._model(self._tensor(step.ids[None]), **arguments)
        step.cache.held = getattr(output, self._cache_name)
        step.cache.position += self._embedded
        return reduce_outputs(packed, lambda kept: output.logits[0, torch.tensor(kept - rows)])

    def _count(self, _layer: Any, _inputs: Any, embeddings: torch.Tensor) -> None:
        self._embedded = embeddings.shape[-2]


def reduce_outputs(packed: Packed, compute_logits: Callable[[np.ndarray], torch.Tensor]) -> list[StepOutput]:
    """Reduce the logits of the kept rows on the device, a tile of rows at a time."""

    def reduce_tile(tile: OutputTile) -> ReducedTile:
        logits = compute_logits(tile.rows)
        top_logits, token_ids = logits.max(dim=1)
        logprobs = torch.empty(0)
        if len(tile.target_ids):
            # CUDA sums a row in an order that depends on its address, so every row is given the same alignment.
            aligned = torch.nn.functional.pad(logits.float(), (0, -logits.shape[1] % 16), value=-torch.inf)
            logprobs = aligned.log_softmax(dim=1)[torch.tensor(tile.target_indices), torch.tensor(tile.target_ids)]
        return token_ids.cpu().numpy(), top_logits.float().cpu().numpy(), logprobs.cpu().numpy()

    return packed.collect_outputs(reduce_tile, _OUTPUT_TILE_ROWS)
