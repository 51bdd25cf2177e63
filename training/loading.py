"""Loads a checkpoint for changing, and saves it as an ordinary model folder."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from ctxgate.harness.models.codec import Codec
from ctxgate.harness.models.files import ModelFiles
from ctxgate.harness.runners.local import torch_adapter, torch_weights
from ctxgate.harness.study.models import Model
from ctxgate.records.errors import CtxgateError


def find(path: str, base: Path = Path()) -> ModelFiles:
    """A model's or a tokenizer's files; the latter need no config.json."""
    return ModelFiles(Model(path=path), base / path, needs_config=False)


def load_model(files: ModelFiles, dtype: Any) -> Any:
    """An adapter is merged into its base."""
    files.fetch()
    if files.packing:
        raise CtxgateError(f"{files.spec.path} is quantised ({files.quantisation}). Start from the unquantised model.")
    try:
        model = torch_weights.load(files.checkpoint, needs_towers=True, dtype=dtype)
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise CtxgateError(f"{files.spec.path} cannot be loaded: {str(error).partition(chr(10))[0]}") from None
    if files.adapter:
        torch_adapter.merge(model, files.adapter)
    return model


def save_tokenizer(codec: Codec, template: str | None, folder: Path) -> None:
    """Under the generic class: a model's own class would rebuild the tokenizer in that model's image."""
    codec.tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "clean_up_tokenization_spaces": False, **codec.specials}
    if codec.bos is not None:
        config["add_bos_token"] = True
    (folder / "tokenizer_config.json").write_text(json.dumps(config, indent=1), encoding="utf-8")
    if template:
        (folder / "chat_template.jinja").write_text(template, encoding="utf-8")
