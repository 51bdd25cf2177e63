"""What a configuration says about how its weights are packed."""

from dataclasses import dataclass
from typing import Any

# Bits a weight, and weights a one-byte scale.
_FLOAT_FORMATS = {"mxfp4": (4, 32), "nvfp4": (4, 16), "mxfp8": (8, 32), "fp8": (8, None)}


@dataclass(frozen=True)
class Packing:
    method: str
    bits: int | None
    group: int | None
    by_mlx: bool = False
    """Whether mlx-lm converted the model. Only MLX reads the result."""
    other_bits: tuple[int, ...] = ()
    """The widths of layers that the configuration sets apart."""

    def __str__(self) -> str:
        parts = [] if self.method == "affine" else [self.method]
        parts += [f"{self.bits} bits"] if self.bits else []
        parts += [f"groups of {self.group}"] if self.group else []
        parts += [f"some layers {' or '.join(map(str, self.other_bits))} bits"] if self.other_bits else []
        return ", ".join(parts)

    @property
    def bytes_per_weight(self) -> float | None:
        """With each group's share of its scale and, for integers, of its offset."""
        group_bytes = 1 if self.method in _FLOAT_FORMATS else 4
        return self.bits / 8 + (group_bytes / self.group if self.group else 0) if self.bits else None


def read_packing(config: dict[str, Any]) -> Packing | None:
    stated = config.get("quantization") or config.get("quantization_config")
    if not isinstance(stated, dict):
        return None
    bits, group = _count(stated.get("bits")), _count(stated.get("group_size"))
    if "quant_method" not in stated and bits:
        layers = {_count(layer.get("bits")) or bits for layer in stated.values() if isinstance(layer, dict)}
        return Packing(str(stated.get("mode", "affine")), bits, group, True, tuple(sorted(layers - {bits})))
    method = str(stated.get("quant_method", "bitsandbytes" if "load_in_8bit" in stated else "unnamed method"))
    if method in _FLOAT_FORMATS:
        return Packing(method, *_FLOAT_FORMATS[method])
    return Packing(method, 4 if stated.get("load_in_4bit") else 8 if stated.get("load_in_8bit") else bits, group)


def _count(value: Any) -> int | None:
    """GPTQ writes -1 for no groups."""
    return value if isinstance(value, int) and value > 0 else None
