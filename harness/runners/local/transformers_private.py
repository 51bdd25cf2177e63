"""Every use of private names of transformers and its modules. Tested with transformers 5.17 to 5.27."""

from typing import Any


def set_attention(model: Any, name: str) -> None:
    model.config.get_text_config()._attn_implementation = name


def children(module: Any) -> Any:
    return module._modules
