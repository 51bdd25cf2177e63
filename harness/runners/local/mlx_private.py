"""Every use of mlx-lm's private names. Where one is missing, its public ones are used.

Tested with mlx-lm 0.32.
"""

import importlib
from typing import Any

from mlx_lm import utils


def model_classes(config: dict[str, Any]) -> tuple[Any, Any]:
    """mlx-lm's model class for a configuration, and the class of its arguments."""
    if hasattr(utils, "_get_classes"):
        return utils._get_classes(config)
    kind = config["model_type"]
    module = importlib.import_module(f"mlx_lm.models.{utils.MODEL_REMAPPING.get(kind, kind)}")
    return module.Model, module.ModelArgs
