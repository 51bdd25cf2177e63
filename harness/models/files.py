"""Finds a model's files, on disk or on the hub, and reads its configuration."""

import hashlib
import json
import re
from functools import cached_property
from pathlib import Path
from typing import Any

from ctxgate.harness.inputs.hub import cache_folder
from ctxgate.harness.models import adapter as adapters
from ctxgate.harness.models.downloads import download
from ctxgate.harness.models.overlay import overlay
from ctxgate.harness.models.quantisation import Packing, read_packing
from ctxgate.harness.study.models import Model
from ctxgate.records.activity import doing
from ctxgate.records.digests import digest
from ctxgate.records.errors import CtxgateError
from ctxgate.records.writing import write_whole

_SMALL_FILES = ["*.json", "*.jinja", "tokenizer.model", "spiece.model", "*.tiktoken", "merges.txt"]
_WEIGHT_FILES = ["model*.safetensors"]
_ADAPTER_FILES = [adapters.PEFT_WEIGHTS, adapters.MLX_WEIGHTS]
_WINDOW_NAMES = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


class ModelFiles:
    """`folder` holds the configuration and the tokenizer. `checkpoint` has the weights: an adapter's base, or self."""

    def __init__(self, spec: Model, local: Path, *, needs_config: bool = True, as_base: bool = False) -> None:
        """`local` is where `spec.path` would be if it names a folder."""
        self.spec = spec
        self.on_hub = not local.is_dir()
        if self.on_hub and not _HUB_ID.fullmatch(spec.path):
            raise CtxgateError(f"{local}: no such model folder. Paths are relative to the study file.")
        self.folder = self._own = self._download(_SMALL_FILES, spec.revision) if self.on_hub else local
        self.checkpoint = self
        self.adapter = self._read_adapter() if self._is_adapter() else None
        if self.adapter and as_base:
            raise CtxgateError(f"{spec.path} is an adapter too. {adapters.MERGE}")
        if self.adapter:
            self.checkpoint = self._find_base(self.adapter, local)
            in_config = bool(self.json("tokenizer_config.json").get("chat_template"))
            self.folder = overlay(self._own, self.checkpoint.folder, template_in_config=in_config)
        if needs_config and not (self.folder / "config.json").is_file():
            raise CtxgateError(f"{spec.path} is not a model: it has no config.json.")

    @property
    def label(self) -> str:
        return self.spec.path if self.on_hub else self._own.resolve().name

    @property
    def revision(self) -> str | None:
        return self._own.name if self.on_hub else None

    def json(self, name: str) -> dict[str, Any]:
        """A JSON file of the model; empty if it has none of that name."""
        return _read_json(self.folder / name)

    @cached_property
    def config(self) -> dict[str, Any]:
        return self.read_config()

    def read_config(self) -> dict[str, Any]:
        config = self.checkpoint.json("config.json")
        return {**config, **(config.get("text_config") or {})}

    @cached_property
    def _settings(self) -> dict[str, Any]:
        """A `text_config` may list only what differs from transformers' defaults. A missing window shows that."""
        if not self.config.get("text_config") or any(map(self.config.get, _WINDOW_NAMES)):
            return self.config
        from transformers import AutoConfig

        try:
            whole = AutoConfig.from_pretrained(self.checkpoint.folder, trust_remote_code=False)
        except Exception:  # not an architecture of transformers', so the study has to state the window
            return self.config
        return {**whole.get_text_config().to_dict(), **self.config}

    def setting(self, *names: str) -> Any:
        """The first of these names that the configuration sets: architectures spell one setting differently."""
        return next((self._settings[name] for name in names if self._settings.get(name)), None)

    def flag(self, name: str, default: bool) -> bool:
        return bool(self._settings.get(name, default))

    @property
    def window(self) -> int | None:
        own = self.setting(*_WINDOW_NAMES)
        rope = self.rope
        if own and self.rope_type == "yarn" and rope.get("factor"):
            return max(own, int(rope["factor"] * rope.get("original_max_position_embeddings", own)))
        return own

    @property
    def rope(self) -> dict[str, Any]:
        """The RoPE settings of the layers that see the whole input."""
        rope = self.setting("rope_parameters", "rope_scaling") or {}
        return rope.get("full_attention") or rope

    @property
    def rope_type(self) -> str:
        kind = self.rope.get("rope_type") or self.rope.get("type") or "default"
        # Early Phi-3 checkpoints have other names for it.
        return "longrope" if "long_factor" in self.rope else kind

    @property
    def rope_follows_length(self) -> bool:
        """Whether a token's rotation depends on how long the whole input is, so that chunks would change it."""
        return self.rope_type in ("dynamic", "longrope")

    @property
    def rope_switch(self) -> int | None:
        """The length beyond which LongRoPE turns every token by its long factors instead of its short ones."""
        if self.rope_type != "longrope":
            return None
        name, usual = "original_max_position_embeddings", 4096 if self.setting("model_type") == "phi3" else None
        return self.setting(name) or usual or self.rope.get(name) or self.window

    @property
    def yarn_has_extras(self) -> bool:
        """Whether YaRN is set up in a way that its first implementation, and mlx-lm's, do not know."""
        rope = self.rope
        # transformers reads these two only as a pair.
        mscale, all_dim = rope.get("mscale"), rope.get("mscale_all_dim")
        lone_mscale = bool(all_dim) != bool(mscale) and mscale != 1
        extras = not rope.get("truncate", True) or rope.get("attention_factor") or lone_mscale
        return self.rope_type == "yarn" and bool(extras)

    @property
    def packing(self) -> Packing | None:
        return read_packing(self.config)

    @property
    def quantisation(self) -> str | None:
        """Such as "4 bits, groups of 64"."""
        return str(self.packing) if self.packing else None

    @cached_property
    def weights(self) -> list[Path]:
        """The files of the whole model: for an adapter, those of its base."""
        if self.adapter:
            return self.checkpoint.weights
        if self.on_hub:
            self._download(_WEIGHT_FILES, self.revision)
        found = sorted(self.folder.glob(_WEIGHT_FILES[0]))
        if not found:
            raise CtxgateError(f"{self.spec.path} has no weights (model*.safetensors). Only `plan` works without them.")
        return found

    def fetch(self) -> list[Path]:
        """Make sure that all weights are here, an adapter's too. Returns `weights`."""
        if self.adapter:
            self._fetch_adapter()
            if not self.adapter.file.is_file():
                raise CtxgateError(f"{self.spec.path} has no {self.adapter.file.name}. Only `plan` works without it.")
        return self.weights

    def weights_digest(self) -> str:
        whole = digest([file_digest(path) for path in self.fetch()])
        if not self.adapter:
            return whole
        return digest([whole, file_digest(self.adapter.file), self._read_adapter().settings])

    def _is_adapter(self) -> bool:
        """Trainers leave a config.json beside an adapter, and an adapter's config beside a merged model."""
        if not (self._own / adapters.CONFIG).is_file():
            return False
        if not (self._own / "config.json").is_file():
            return True
        self._fetch_adapter()
        adapts = any((self._own / name).is_file() for name in _ADAPTER_FILES)
        whole = any(self._own.glob(_WEIGHT_FILES[0]))
        if adapts and whole:
            raise CtxgateError(
                f"{self.spec.path} holds both a whole model and an adapter, which may or may not be merged into it. "
                "Give each a folder of its own."
            )
        return adapts or not (whole or self.on_hub)

    def _read_adapter(self) -> adapters.Adapter:
        return adapters.Adapter(self._own, _read_json(self._own / adapters.CONFIG))

    def _fetch_adapter(self) -> None:
        if self.on_hub:
            self._download(_ADAPTER_FILES, self.revision)

    def _find_base(self, adapter: adapters.Adapter, local: Path) -> "ModelFiles":
        """A relative path started where the training ran, which is taken to be a folder above the adapter."""
        source, named = self._own / adapters.CONFIG, Path(adapter.base).expanduser()
        starts = [] if self.on_hub else [local.absolute(), *local.absolute().parents]
        places = (start / named for start in starts)
        found = next((place for place in places if place.is_dir() and place.resolve() != local.resolve()), None)
        if not found and not _HUB_ID.fullmatch(adapter.base):
            raise CtxgateError(f"{source}: its base model {adapter.base} is neither a folder here nor a hub id.")
        try:
            return ModelFiles(Model(path=adapter.base, revision=adapter.base_revision), found or source, as_base=True)
        except CtxgateError as error:
            raise CtxgateError(f"{source} names a base model that cannot be used: {error}") from None

    def _download(self, patterns: list[str], revision: str | None) -> Path:
        return download(self.spec.path, patterns, revision)


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError as error:
        raise CtxgateError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(content, dict):
        raise CtxgateError(f"{path} does not hold a JSON object.")
    return content


def file_digest(path: Path) -> str:
    """Hashing tens of gigabytes takes a while, so the result is kept for as long as the file is untouched."""
    real, status = path.resolve(), path.stat()
    memo = cache_folder() / "weights" / digest([str(real), status.st_size, status.st_mtime_ns, status.st_ctime_ns])
    if not memo.exists():
        size = max(status.st_size, 1)
        with real.open("rb") as file, doing(lambda: f"hashing {path.name}, {file.tell() / size:.0%}"):
            write_whole(memo, hashlib.file_digest(file, "sha256").hexdigest())
    return memo.read_text()
