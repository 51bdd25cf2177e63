"""Finds the processor or the GPUs on which torch runs a model, and how much memory they have to spare."""

import os
import platform
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import torch
import transformers

from ctxgate.harness.runners.local import device_limits
from ctxgate.harness.runners.local.backends import USABLE_CARD_FRACTION, Device, Loading
from ctxgate.harness.runners.local.host_memory import get_memory_limit
from ctxgate.harness.runners.local.torch_linear import has_bfloat16_instructions
from ctxgate.records.errors import CtxgateError

_NVIDIA_CARDS = Path("/proc/driver/nvidia/gpus")
# On a CPU, more prompts than fit in this many bytes at 16 bits are no faster.
_CPU_CACHES = 2**31


def find_device(wanted: str, worker: int = 0, gpus: int = 1) -> Device:
    """A worker has `gpus` cards of its own, in order."""
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    kind = next(kind for kind, there in available.items() if there) if wanted == "auto" else wanted
    if not available[kind]:
        raise CtxgateError(f'The study sets device = "{kind}", but torch finds no such device. {_unused_gpu()}'.strip())
    versions = {"torch": str(torch.__version__), "transformers": transformers.__version__}
    if kind == "cuda":
        count = torch.cuda.device_count()
        if (worker + 1) * gpus > count:
            raise CtxgateError(f"{worker + 1} workers with {gpus} GPUs each need more than this machine's {count}.")
        cards = tuple(range(worker * gpus, (worker + 1) * gpus))
        name = " + ".join(torch.cuda.get_device_properties(card).name for card in cards)
        memory = sum(torch.cuda.get_device_properties(card).total_memory for card in range(count))
        has_bfloat16 = all(torch.cuda.get_device_properties(card).major >= 8 for card in cards)
        return Device(kind, name, versions, count, memory, cards, has_bfloat16=has_bfloat16)
    chip = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    name = f"{chip} {torch.backends.cpu.get_cpu_capability()}" if kind == "cpu" else chip
    passed_over = _unused_gpu() if wanted == "auto" else ""
    has_bfloat16 = kind == "mps" or has_bfloat16_instructions()
    return Device(kind, name, versions, memory=get_memory_limit(), passed_over=passed_over, has_bfloat16=has_bfloat16)


def measure_limits(device: Device, dtype: str) -> device_limits.DeviceLimits:
    draw = partial(torch.randn, dtype=getattr(torch, dtype), device=select_device(device))
    synchronize = getattr(torch, device.kind).synchronize
    return device_limits.measure_limits(draw, lambda _: synchronize(), is_cpu=device.kind == "cpu")


def gpus_needed(need: int) -> int:
    """The fewest cards that hold so many bytes, or else all of them."""
    room, count = 0.0, torch.cuda.device_count()
    for card in range(count):
        room += USABLE_CARD_FRACTION * torch.cuda.get_device_properties(card).total_memory
        if room >= need:
            return card + 1
    return count


def placement(device: Device) -> dict[str, Any]:
    """Arguments of `from_pretrained`. Even shares of the layers give each card an even share of the caches too."""
    if len(device.cards) > 1:
        free = {card: torch.cuda.mem_get_info(card)[0] for card in device.cards}
        return {"device_map": "balanced", "max_memory": free}
    return {"device_map": select_device(device)}


def select_device(device: Device) -> torch.device:
    """Return the device's first card, and make it current: Triton and CUDA graphs run on the current card."""
    if device.cards:
        torch.cuda.set_device(device.cards[0])
    return torch.device(device.kind, device.cards[0] if device.cards else None)


def capture_graph(function: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor] | None:
    """Return a function that replays `function` as a CUDA graph, or None if it cannot be captured."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    try:
        with torch.cuda.stream(stream):
            function()  # cuBLAS allocates a workspace for each stream
            # A failed capture can leave the context unusable, so a function that synchronises is rejected before it.
            with warnings.catch_warnings(action="ignore"):
                torch.cuda.set_sync_debug_mode("error")
            function()
            torch.cuda.set_sync_debug_mode("default")
            with torch.cuda.graph(graph, stream=stream):
                output = function()
    except RuntimeError:
        return None
    finally:
        torch.cuda.set_sync_debug_mode("default")
        torch.cuda.synchronize()

    def replay() -> torch.Tensor:
        graph.replay()
        return output

    return replay


def require_on_gpus(model: Any, device: Device) -> None:
    if {"cpu", "disk"} & set(getattr(model, "hf_device_map", {}).values()) and len(device.cards) > 1:
        raise CtxgateError(f"The model does not fit on {device.name}. Raise gpus, or use a quantised checkpoint.")


def spare_bytes(device: Device, loading: Loading, weights: int) -> int:
    """For the caches of prompts that run together. One prompt runs whatever this says."""
    if device.kind == "cuda":
        torch.cuda.empty_cache()
        spare = (
            free - (1 - USABLE_CARD_FRACTION) * total for free, total in map(torch.cuda.mem_get_info, device.cards)
        )
        return int(len(device.cards) * min(spare))
    free = min(psutil.virtual_memory().available, device.memory - weights) // loading.slot.of // 2
    if device.kind == "mps":
        return min(free, (torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory()) // 2)
    return min(free, max(_CPU_CACHES * (2 if loading.dtype == "float32" else 1), weights))


def _unused_gpu() -> str:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if hidden or torch.cuda.is_available() or not any(_NVIDIA_CARDS.glob("*")):
        return ""
    cause = f"its driver does not serve CUDA {torch.version.cuda}" if torch.version.cuda else "torch has no CUDA build"
    return f"This machine has an NVIDIA GPU, but it cannot be used: {cause}."
