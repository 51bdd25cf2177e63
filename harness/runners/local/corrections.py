"""Names the ways in which a model is computed here that differ from a library's own.

They are part of the model's identity, so answers that were computed without one are never taken for answers with it.
"""

from ctxgate.harness.models.files import ModelFiles
from ctxgate.harness.models.tensors import read_header

_DTYPES = {"BF16": "bfloat16", "F16": "float16", "F32": "float32"}
# mlx-lm's classes for these read no RoPE scaling.
_UNSCALED = ("gemma", "gemma2", "mixtral", "phi", "qwen2_moe", "qwen3_moe", "qwen3_vl_moe_text")


def corrections(files: ModelFiles, dtype: str) -> list[str]:
    found = []
    if files.rope_switch:
        found.append("LongRoPE by length")
    if files.yarn_has_extras or (files.rope_type != "default" and files.setting("model_type") in _UNSCALED):
        found.append("RoPE scaling as configured")
    if files.packing and files.packing.method == "fp8":
        found.append("FP8 decoded")
    if files.packing and dtype != "float32":
        tensors = (item for path in files.weights for item in read_header(path).items())
        scales = {_DTYPES.get(entry["dtype"], dtype) for name, entry in tensors if name.endswith(".scales")}
        found += [f"{kept} scales kept" for kept in sorted(scales - {dtype})]
    return found
