"""The names and shapes of a checkpoint's tensors, read without a model library."""

import json
import re
from pathlib import Path
from typing import Any

from ctxgate.records.errors import CtxgateError

_TOWER = re.compile(r"(^|\.)(visual|vision_\w+|audio_tower|embed_vision|embed_audio|multi_modal_projector)\.")
_WRAPPERS = re.compile(r"((base_model|language_model|model|transformer)\.)*")
_LONGEST_HEADER = 10**8


def is_tower(name: str) -> bool:
    """Whether a tensor serves images or sound only."""
    return bool(_TOWER.search(name))


def bare_name(name: str) -> str:
    """A name without the wrappers around the text model, which each library spells in its own way."""
    return _WRAPPERS.sub("", name, count=1)


def read_header(path: Path) -> dict[str, dict[str, Any]]:
    """Each tensor's `dtype` and `shape` in a safetensors file."""
    try:
        with path.open("rb") as file:
            size = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(size)) if size < _LONGEST_HEADER else None
    except OSError as error:
        raise CtxgateError(f"{path} cannot be read ({error.strerror}).") from None
    except ValueError:
        header = None
    if not isinstance(header, dict):
        raise CtxgateError(f"{path} is not a safetensors file. It may be cut short, or a Git LFS pointer.")
    return {name: entry for name, entry in header.items() if name != "__metadata__"}
