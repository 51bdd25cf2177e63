"""Brings a checkpoint's tensors to the names, layout and precision in which an mlx-lm model runs."""

from typing import Any

import mlx.core as mx
from mlx.utils import tree_flatten, tree_map_with_path
from mlx_lm.models.switch_layers import SwitchGLU, SwitchLinear
from mlx_lm.utils import load_model

from ctxgate.harness.models.files import ModelFiles
from ctxgate.harness.models.tensors import bare_name, is_tower
from ctxgate.harness.runners.local import mlx_config, mlx_private
from ctxgate.records.errors import CtxgateError

Weights = dict[str, mx.array]

_READ_METHODS = ("awq", "bitnet", "compressed-tensors", "fp8", "modelopt", "mxfp4", "mxfp8")
_ADAPTER_PARTS = (".lora_a", ".lora_b", ".m")
# The families whose checkpoints are known to hold a text model, towers and FP8 scales, and nothing else.
_FAMILIES = ("gemma", "llama", "ministral", "mistral", "phi", "qwen")


def load(files: ModelFiles, config: dict[str, Any]) -> Any:
    """mlx-lm reads a model in the layout in which it was first published. transformers saves it in others too."""
    packing = files.packing
    if packing and not packing.by_mlx and packing.method not in _READ_METHODS:
        raise CtxgateError(
            f"{files.spec.path} is quantised with {packing.method}, which MLX cannot read. "
            "Use --backend torch, or an MLX conversion."
        )
    if config.get("tie_word_embeddings") and _has_own_head(files):
        config = {**config, "tie_word_embeddings": False}
    overrides = mlx_config.overrides(files, config)

    def classes(config: dict[str, Any]) -> tuple[Any, Any]:
        original, arguments = mlx_private.model_classes(config)

        def sanitize(model: Any, weights: Weights) -> Weights:
            weights = _prepared(files, config, model, weights)
            if hasattr(original, "sanitize"):
                weights = original.sanitize(model, weights)
            weights = _with_stacked_experts(model, weights)
            _require_match(files, model, weights)
            return weights

        return type(original.__name__, (original,), {"sanitize": sanitize}), arguments

    return load_model(files.weights[0].parent, lazy=True, model_config=overrides, get_model_classes=classes)[0]


def cast(model: Any, wanted: str) -> None:
    """Rounding a quantised model's scales would move its weights, so it runs in their type, or else in float32."""
    dtype = getattr(mx, wanted)
    parameters = tree_flatten(model.parameters())
    scales = {array.dtype for path, array in parameters if path.endswith(".scales") and _is_floating(array)}
    if scales and dtype != mx.float32:
        dtype = scales.pop() if len(scales) == 1 else mx.float32
    may_cast = getattr(model, "cast_predicate", lambda _: True)

    def convert(path: str, array: mx.array) -> mx.array:
        kept = not _is_floating(array) or not may_cast(path) or path.endswith(_ADAPTER_PARTS)
        return array if kept else array.astype(dtype)

    model.update(tree_map_with_path(convert, model.parameters()))


def widen_experts(model: Any) -> None:
    """On a CPU, MLX multiplies by experts only in float32."""

    def widened(layer: Any, x: mx.array, *arguments: Any, **options: Any) -> mx.array:
        return SwitchLinear.__call__(layer, x.astype(mx.float32), *arguments, **options).astype(x.dtype)

    for module in model.modules():
        if type(module) is SwitchLinear:
            module.__class__ = type("SwitchLinear", (SwitchLinear,), {"__call__": widened})


def _is_floating(array: mx.array) -> bool:
    return mx.issubdtype(array.dtype, mx.floating)


def _has_own_head(files: ModelFiles) -> bool:
    """transformers uses a stored output layer that differs from the embeddings, even if the config ties them."""
    tensors = {bare_name(name): array for path in files.weights for name, array in mx.load(str(path)).items()}
    head, embeddings = tensors.get("lm_head.weight"), tensors.get("embed_tokens.weight")
    return head is not None and embeddings is not None and not mx.array_equal(head, embeddings).item()


def _prepared(files: ModelFiles, config: dict[str, Any], model: Any, weights: Weights) -> Weights:
    """The tensors as this architecture's class expects to find them."""
    kind = config["model_type"]
    if kind.startswith(_FAMILIES):
        weights = _placed(model, _without_fp8(weights, config))
    if kind == "gpt_oss":
        return _with_output_rows(weights)
    if kind == "qwen3_vl_moe":
        return _with_input_rows(weights, config["text_config"]["hidden_size"])
    if kind == "gemma3n":
        return _with_unread_keys(model, weights)
    if kind == "ernie4_5_moe" and any(mx.any(weights[name]) for name in weights if "e_score_correction_bias" in name):
        raise mlx_config.ignored(files, "biases for choosing experts")
    return weights


def _placed(model: Any, weights: Weights) -> Weights:
    """The text model's tensors, under the path that this wrapper gives it."""
    if "language_model" in model:
        body, head = "language_model.model.", "language_model."
    elif "language_model" in model.get("model", ()):
        body = head = "model.language_model."
    else:
        return weights
    text = {bare_name(name): array for name, array in weights.items() if not is_tower(name)}
    return {(head if name.startswith("lm_head.") else body) + name: array for name, array in text.items()}


def _without_fp8(weights: Weights, config: dict[str, Any]) -> Weights:
    """MLX loads FP8 weights as plain bytes, and mlx-lm's Mistral would scale those as if they were the numbers."""
    weights = {name: array for name, array in weights.items() if not name.endswith(".activation_scale")}
    block = (config.get("quantization_config") or {}).get("weight_block_size")
    for name in [name for name in weights if name.endswith("_scale_inv")]:
        scale, packed = weights.pop(name).astype(mx.float32), weights[name.removesuffix("_scale_inv")]
        if block and scale.ndim >= 2:
            scale = mx.repeat(mx.repeat(scale, block[0], axis=-2), block[1], axis=-1)
            scale = scale[..., : packed.shape[-2], : packed.shape[-1]]
        numbers = mx.from_fp8(packed, mx.float32) if packed.dtype == mx.uint8 else packed
        weights[name.removesuffix("_scale_inv")] = numbers * scale
    return weights


def _with_output_rows(weights: Weights) -> Weights:
    """gpt-oss's experts, when they are not packed, are stored with a row for each input."""
    turned = [name for name in weights if name.endswith(("experts.gate_up_proj", "experts.down_proj"))]
    kept = {name: array for name, array in weights.items() if name not in turned}
    return kept | {f"{name}.weight": mx.contiguous(weights[name].swapaxes(-1, -2)) for name in turned}


def _with_input_rows(weights: Weights, width: int) -> Weights:
    """Qwen3-VL's experts were published with a row for each input, and transformers also saves them turned."""
    axes = {"experts.gate_up_proj": -1, "experts.down_proj": -2}
    turned = [
        name for name in weights for end in axes if name.endswith(end) and weights[name].shape[axes[end]] == width
    ]
    return weights | {name: weights[name].swapaxes(-1, -2) for name in turned}


def _with_unread_keys(model: Any, weights: Weights) -> Weights:
    """Gemma 3n's last layers use earlier layers' keys. transformers saves no projections for them; mlx-lm has some."""
    sharing = [path for path, module in model.named_modules() if getattr(module, "is_kv_shared_layer", False)]
    unread = tuple(f"{path}.{part}." for path in sharing for part in ("k_proj", "v_proj", "k_norm"))
    own = tree_flatten(model.parameters())
    return {name: mx.zeros_like(array) for name, array in own if name.startswith(unread)} | weights


def _with_stacked_experts(model: Any, weights: Weights) -> Weights:
    """Experts are saved one by one or fused, and each of mlx-lm's classes reads only one of the two."""
    for path, module in model.named_modules():
        if not isinstance(module, SwitchGLU) or f"{path}.gate_proj.weight" in weights:
            continue
        experts, parts = f"{path.rpartition('.')[0]}.experts", ("gate_proj", "up_proj", "down_proj")
        if f"{experts}.gate_up_proj" in weights:
            halves = mx.split(weights.pop(f"{experts}.gate_up_proj"), 2, axis=-2)
            stacks = [*map(mx.contiguous, halves), weights.pop(f"{experts}.down_proj")]
        elif f"{experts}.0.gate_proj.weight" in weights:
            indices = range(module.gate_proj.num_experts)
            stacks = [mx.stack([weights.pop(f"{experts}.{n}.{part}.weight") for n in indices]) for part in parts]
        else:
            continue
        weights |= {f"{path}.{part}.weight": stack for part, stack in zip(parts, stacks, strict=True)}
    return weights


def _require_match(files: ModelFiles, model: Any, weights: Weights) -> None:
    """mlx-lm checks this too, but names no tensor in the first line of its message."""
    if files.packing and not files.packing.by_mlx:  # mlx-lm renames some of these later
        return
    wanted = {name for name, _ in tree_flatten(model.parameters())}
    if missing := sorted(wanted - weights.keys()):
        raise CtxgateError(f"{files.spec.path}: its weights lack {missing[0]}, which would be left random.")
