"""Linear layers on oneDNN, with their weights packed once and the same result for a row among any number of others.

Every use of torch's private operators is here, tested with torch 2.11 to 2.16. Without them, plain layers are used.
"""

import ctypes
import platform
from functools import partial
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from ctxgate.harness.runners.local.backends import CHUNKS, Device

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_OPERATORS = ("_linear_pointwise", "_reorder_linear_weight", "_is_mkldnn_bf16_supported")
# What a row's result is, by definition: the one that it gets among so many rows.
TILE_ROWS = 64
_GATED = (("gate_proj", "up_proj", "down_proj"), ("w1", "w3", "w2"))


def has_bfloat16_instructions() -> bool:
    """Whether torch multiplies bfloat16 natively on this CPU. oneDNN also accepts it on plain AVX-512, by emulation."""
    capabilities = torch.cpu.get_capabilities()
    is_native = any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    return is_native and torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def has_onednn(device: Device, dtype: torch.dtype) -> bool:
    if device.kind != "cpu" or platform.machine() not in ("x86_64", "AMD64"):
        return False
    if not torch.backends.mkldnn.is_available() or not all(hasattr(torch.ops.mkldnn, name) for name in _OPERATORS):
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def product(inputs: torch.Tensor, factor: Any = None, *, weight: torch.Tensor, bias: Any, then: str = "none") -> Any:
    """`inputs @ weight.T + bias`, and then an activation or a factor, by the operator that torch's compiler uses."""
    if factor is not None:
        return torch.ops.mkldnn._linear_pointwise.binary(inputs, factor, weight, bias, "mul")
    return torch.ops.mkldnn._linear_pointwise.default(inputs, weight, bias, then, [], "")


def packed(weight: torch.Tensor) -> torch.Tensor:
    """Left to itself, torch repacks a weight on every call, which costs most in short passes."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, CHUNKS["cpu"])


def in_tiles(function: Any, *inputs: torch.Tensor, rows: int = TILE_ROWS) -> torch.Tensor:
    """Apply a function to exactly so many rows at a time."""
    count = inputs[0].shape[1]
    parts = (torch.nn.functional.pad(given, (0, 0, 0, -count % rows)).split(rows, dim=1) for given in inputs)
    tiles = [function(*tile) for tile in zip(*parts, strict=True)]
    return (torch.cat(tiles, dim=1) if len(tiles) > 1 else tiles[0])[:, :count]


class SteadyProducts:
    """A BLAS may sum in another order for another number of rows. Each shape is tried once, and tiled if it does."""

    def __init__(self, multiply: Any, tile_rows: int = TILE_ROWS) -> None:
        self._multiply, self._tile_rows = multiply, tile_rows
        self._steady: dict[tuple[object, ...], bool] = {}
        self._noise = torch.randn(100_003, generator=torch.Generator().manual_seed(0))

    def __call__(self, *inputs: torch.Tensor, weight: torch.Tensor, bias: Any, **options: str) -> torch.Tensor:
        shape = (inputs[0].shape[1], len(inputs), weight.shape, bias is None, *options.values())
        multiply = partial(self._multiply, weight=weight, bias=bias, **options)
        if shape not in self._steady:
            trial = [self._noise_like(given) for given in inputs]
            self._steady[shape] = torch.equal(multiply(*trial), in_tiles(multiply, *trial, rows=self._tile_rows))
        return multiply(*inputs) if self._steady[shape] else in_tiles(multiply, *inputs, rows=self._tile_rows)

    def _noise_like(self, given: torch.Tensor) -> torch.Tensor:
        noise = self._noise.to(given).repeat(given.numel() // len(self._noise) + 1)
        return noise[: given.numel()].view(given.shape)


def can_pack(layers: list[Any]) -> bool:
    """Quantised layers are of other classes."""
    return all(type(layer) in (torch.nn.Linear, Conv1D) for layer in layers)


def linear_layers(modules: list[Any]) -> list[Any]:
    found = (inner for module in modules for inner in module.modules())
    return [layer for layer in found if isinstance(layer, torch.nn.Linear | Conv1D) or hasattr(layer, "in_features")]


def pack_layers(modules: list[Any], multiply: Any) -> None:
    for layer in linear_layers(modules):
        weight = packed(layer.weight.T.contiguous() if type(layer) is Conv1D else layer.weight)
        layer.weight = torch.nn.Parameter(weight, requires_grad=False)
        layer.forward = partial(multiply, weight=weight, bias=None if layer.bias is None else layer.bias.clone())
        _return_freed_memory()


def _return_freed_memory() -> None:
    """The loader's threads allocated the plain weights. glibc keeps what is freed of those, and uses it for nothing."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)


def fuse_gates(modules: list[Any]) -> None:
    """torch's SiLU rounds the last elements of each thread's share differently. Inside the product it does not."""
    for module in modules:
        activation = type(getattr(module, "act_fn", torch.nn.SiLU())).__name__
        for names in _GATED:
            if activation.startswith("SiLU") and all(hasattr(module, name) for name in names):
                module.forward = partial(_gated, *(getattr(module, name).forward for name in names))


def _gated(gate: Any, up: Any, down: Any, hidden: torch.Tensor) -> torch.Tensor:
    return down(up(hidden, gate(hidden, then="swish")))
