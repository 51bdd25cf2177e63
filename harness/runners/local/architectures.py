"""Which models can have several prompts in a pass, and which can read a prompt in blocks."""

from ctxgate.harness.models.files import ModelFiles

# In these classes, tokens meet only in attention, recurrent and expert modules, and positions come from the cache or
# from `position_ids`. Each is tested against a plain pass. Any other runs one prompt a pass, on its library's cache.
_ON_BOTH = {
    *("llama", "mistral", "mixtral", "ministral", "phi3", "gpt_oss", "granite", "olmo2", "smollm3", "lfm2"),
    *("gemma", "gemma2", "gemma3_text"),
    *("qwen2", "qwen3", "qwen3_moe", "qwen3_next", "qwen3_5_text", "qwen3_5_moe_text"),
}
_PACKED = {"torch": _ON_BOTH | {"gpt2", "ministral3", "gemma3n_text", "gemma4_text"}, "mlx": _ON_BOTH}
_RECURRENT_SETTINGS = ("state_size", "conv_kernel", "mamba", "ssm", "linear_conv", "lru_width", "conv_L_cache")


def packs(files: ModelFiles, backend: str) -> bool:
    # Gemma 4's experts are no module of their own, so they cannot be run for each prompt apart.
    loose_experts = files.flag("enable_moe_block", False)
    return files.setting("model_type") in _PACKED[backend] and resumes(files) and not loose_experts


def resumes(files: ModelFiles) -> bool:
    """Some libraries' recurrent layers start afresh on any input of several tokens, so only the tested ones go on."""
    recurrent = any(part in key for key in files.config for part in _RECURRENT_SETTINGS)
    return not files.rope_follows_length and (files.setting("model_type") in _ON_BOTH or not recurrent)
