"""Reads a LoRA adapter, as PEFT or mlx-lm saves it, into one description that both backends apply."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ctxgate.harness.models.tensors import bare_name, is_tower, read_header
from ctxgate.records.errors import CtxgateError

CONFIG = "adapter_config.json"
PEFT_WEIGHTS = "adapter_model.safetensors"
MLX_WEIGHTS = "adapters.safetensors"
MERGE = "Merge the adapter into its base model, and name the result."

_PEFT_PARTS = {"lora_A.weight": "down", "lora_B.weight": "up", "lora_magnitude_vector": "magnitude"}
_MLX_PARTS = {"lora_a": "down", "lora_b": "up", "m": "magnitude"}
# Each of these makes PEFT compute something other than a low-rank update of the base model's own layers.
_PEFT_VARIANTS = (
    "alora_invocation_tokens",
    "arrow_config",
    "layer_replication",
    "target_parameters",
    "trainable_token_indices",
    "use_bdlora",
    "use_qalora",
)
# The other ways to start an adapter (PiSSA, OLoRA, LoftQ and more) change the base weights too.
_PLAIN_STARTS = (True, False, None, "gaussian", "eva", "orthogonal")
_TABLES = ("embed_tokens.weight", "lm_head.weight")


@dataclass(frozen=True)
class Update:
    """A linear layer gains `scale * up(down(x))`. The fields name tensors of the adapter's file."""

    scale: float
    inputs: int
    outputs: int
    down: str
    up: str
    magnitude: str | None = None
    """DoRA then rescales each row of the updated weight to this length."""

    @property
    def factors(self) -> tuple[str, str]:
        return self.down, self.up


@dataclass(frozen=True)
class Changes:
    """Both are keyed by a layer's bare name."""

    updates: dict[str, Update]
    tables: dict[str, str]
    """The embedding or output tables that the adapter holds whole."""


class Adapter:
    def __init__(self, folder: Path, config: dict[str, Any]) -> None:
        self.folder, self._config = folder, config
        self.by_mlx = "peft_type" not in config
        self._base_key = "model" if self.by_mlx else "base_model_name_or_path"
        self.file = folder / (MLX_WEIGHTS if self.by_mlx else PEFT_WEIGHTS)
        if not self.by_mlx:
            self._require_plain_lora()

    @property
    def base(self) -> str:
        name = self._config.get(self._base_key)
        if not name or not isinstance(name, str):
            raise self._fault(f'it names no base model. Set "{self._base_key}" to a hub id or a folder.')
        return name

    @property
    def base_revision(self) -> str | None:
        return str(revision) if (revision := self._config.get("revision")) else None

    @property
    def ties_tables(self) -> bool:
        """Whether a replaced embedding table serves as the output layer too."""
        return bool(self._config.get("ensure_weight_tying"))

    @property
    def settings(self) -> dict[str, Any]:
        """All but where the base model lies, which may move."""
        return {key: value for key, value in self._config.items() if key != self._base_key}

    def changes(self) -> Changes:
        parts = _MLX_PARTS if self.by_mlx else _PEFT_PARTS
        shapes = {name: entry["shape"] for name, entry in read_header(self.file).items() if not is_tower(name)}
        layers: dict[str, dict[str, str]] = defaultdict(dict)
        tables = {}
        for name, shape in shapes.items():
            suffix = next((suffix for suffix in parts if name.endswith(f".{suffix}")), None)
            whole = bare_name(name).replace(".base_layer.", ".")
            if suffix and len(shape) <= 2:
                layers[name.removesuffix(f".{suffix}")][parts[suffix]] = name
            elif whole in _TABLES and not self.by_mlx:
                tables[whole.removesuffix(".weight")] = name
            else:
                raise self.unusable(f"{name} is not the LoRA update of a linear layer")
        if not layers:
            raise CtxgateError(f"{self.file} changes no layer of the text model.")
        return Changes({bare_name(layer): self._update(layer, own, shapes) for layer, own in layers.items()}, tables)

    def unusable(self, cause: str) -> CtxgateError:
        return CtxgateError(f"{self.file}: {cause}. {'Use --backend mlx.' if self.by_mlx else MERGE}")

    def misfit(self, layer: str) -> CtxgateError:
        return CtxgateError(f"{self.file}: {layer} does not fit {self.base}. Was it trained on another model?")

    def _update(self, layer: str, own: dict[str, str], shapes: dict[str, list[int]]) -> Update:
        wanted = ["down", "up"]
        if self._config.get("use_dora") or self._config.get("fine_tune_type") == "dora":
            wanted.append("magnitude")
        if set(own) != set(wanted) or any(len(shapes[own[part]]) != 2 for part in ("down", "up")):
            raise CtxgateError(f"{self.file}: the tensors of {layer} are not those that {CONFIG} describes.")
        (rank, inputs), (outputs, _) = (shapes[own[part]][:: -1 if self.by_mlx else 1] for part in ("down", "up"))
        return Update(self._scale(layer, rank), inputs, outputs, **own)

    def _scale(self, layer: str, rank: int) -> float:
        if self.by_mlx:
            return self._number((self._config.get("lora_parameters") or {}).get("scale"), "lora_parameters.scale")
        path, special = layer.removeprefix("base_model.model."), self._config.get("alpha_pattern") or {}
        alphas = (alpha for pattern, alpha in special.items() if re.fullmatch(rf"(.*\.)?({pattern})", path))
        alpha = self._number(next(alphas, self._config.get("lora_alpha")), "lora_alpha")
        return alpha / (math.sqrt(rank) if self._config.get("use_rslora") else rank)

    def _number(self, value: Any, key: str) -> float:
        if not isinstance(value, int | float):
            raise self._fault(f"{key} must be a number.")
        return value

    def _require_plain_lora(self) -> None:
        if self._config["peft_type"] != "LORA":
            raise self._fault(f"peft_type is {self._config['peft_type']}, and only LORA is applied. {MERGE}")
        if (start := self._config.get("init_lora_weights")) not in _PLAIN_STARTS:
            raise self._fault(f"init_lora_weights = {start} also changes the base weights. {MERGE}")
        if variant := next((key for key in _PEFT_VARIANTS if self._config.get(key)), None):
            raise self._fault(f"an adapter with {variant} cannot be applied.")

    def _fault(self, cause: str) -> CtxgateError:
        return CtxgateError(f"{self.folder / CONFIG}: {cause}")
