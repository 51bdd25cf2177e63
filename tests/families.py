"""Tiny random models of current families. Sizes are cut down; RoPE and window settings are the published ones."""

import json
from dataclasses import dataclass, field

import numpy as np
import tiny
import torch
import transformers

from ctxgate.harness.models.files import ModelFiles
from ctxgate.harness.runners.local import backends
from ctxgate.harness.runners.local.contract import Step
from ctxgate.harness.runners.local.engine import Engine
from ctxgate.harness.runners.local.lane import Reader
from ctxgate.harness.study.models import Model

CHUNK = 64
SHAPE = {**tiny.SHAPE, "hidden_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 96}
TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
QWEN_TOWER = {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2, "out_hidden_size": 64}


@dataclass(frozen=True)
class Family:
    model_type: str
    settings: dict
    tokens: int = 300
    """How long a prompt must be to reach past the window, or past the point at which RoPE changes."""
    wrapper: str | None = None
    around: dict = field(default_factory=dict)


def rope(window, theta, kind="default", **scaling):
    return {"max_position_embeddings": window, "rope_parameters": {"rope_type": kind, "rope_theta": theta, **scaling}}


def yarn(window, theta, factor, original, **more):
    return rope(window, theta, "yarn", factor=factor, original_max_position_embeddings=original, **more)


def longrope(pairs, **more):
    """The published factors are one for each of 48 frequencies, and rise over about these ranges."""
    factors = {"short_factor": np.linspace(1, 2.8, pairs).tolist(), "long_factor": np.geomspace(1, 64, pairs).tolist()}
    return {**rope(131072, 1e4, "longrope", **factors, **more), "original_max_position_embeddings": 4096}


def wrapped(text, wrapper, **around):
    return Family(text.model_type, text.settings, text.tokens, wrapper, around)


LLAMA3 = {"factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192}
GEMMA = {"max_position_embeddings": 131072, "pad_token_id": 0, "sliding_window": 512}
LOCAL = {"sliding_attention": {"rope_type": "default", "rope_theta": 1e4}}
GEMMA3 = Family(
    "gemma3_text",
    {
        **GEMMA,
        "num_hidden_layers": 6,
        "sliding_window": 1024,
        "rope_parameters": {**LOCAL, "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6}},
    },
    1100,
)
SHARED_KEYS = {
    **GEMMA,
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "num_kv_shared_layers": 2,
    "hidden_size_per_layer_input": 8,
    "vocab_size_per_layer_input": 900,
    "final_logit_softcapping": 30.0,
}
GEMMA3N = Family(
    "gemma3n_text", {**SHARED_KEYS, "laurel_rank": 4, "activation_sparsity_pattern": [0.95, 0.0, 0.0, 0.0]}, 600
)
GEMMA4 = Family("gemma4_text", {**SHARED_KEYS, "global_head_dim": 64}, 600)
QWEN3_5 = Family(
    "qwen3_5_text",
    {
        **rope(262144, 1e7, partial_rotary_factor=0.25, mrope_section=[2, 1, 1], mrope_interleaved=True),
        "num_hidden_layers": 4,
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 2,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 32,
    },
    150,
)
QWEN3_5_MOE = Family("qwen3_5_moe_text", {**QWEN3_5.settings, **EXPERTS, "shared_expert_intermediate_size": 32}, 150)
MINISTRAL3 = Family(
    "ministral3", yarn(262144, 1e6, 16.0, 16384, mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.1)
)
QWEN3_VL = rope(262144, 5e6, mrope_section=[6, 5, 5], mrope_interleaved=True)
PIXTRAL = {**TOWER, "model_type": "pixtral", "head_dim": 8}
FAMILIES = {
    "Llama 3.2": Family("llama", {**rope(131072, 5e5, "llama3", **LLAMA3), "tie_word_embeddings": True}),
    "Llama 4": Family(
        "llama4_text",
        {
            **rope(10485760, 5e5, "llama3", **{**LLAMA3, "factor": 16.0, "high_freq_factor": 1.0}),
            "num_hidden_layers": 4,
            "num_local_experts": 2,
            "intermediate_size_mlp": 64,
            "attention_chunk_size": 8192,
        },
        wrapper="llama4",
        around={"vision_config": {**TOWER, "vision_output_dim": 16, "projector_input_dim": 16}},
    ),
    "Qwen2.5": Family("qwen2", {**yarn(32768, 1e6, 4.0, 32768), "sliding_window": 131072}),
    "Qwen2.5-VL": Family(
        "qwen2_5_vl_text",
        rope(128000, 1e6, mrope_section=[4, 6, 6]),
        wrapper="qwen2_5_vl",
        around={"vision_config": QWEN_TOWER},
    ),
    "Qwen3-VL": Family("qwen3_vl_text", QWEN3_VL, wrapper="qwen3_vl", around={"vision_config": QWEN_TOWER}),
    "Qwen3-VL MoE": Family(
        "qwen3_vl_moe_text", {**QWEN3_VL, **EXPERTS}, wrapper="qwen3_vl_moe", around={"vision_config": QWEN_TOWER}
    ),
    "Qwen3-Next": Family("qwen3_next", {**QWEN3_5_MOE.settings, **rope(262144, 1e7, partial_rotary_factor=0.25)}, 150),
    "Gemma 4 unified": Family(
        "gemma4_unified_text",
        {**GEMMA, "layer_types": ["sliding_attention", "full_attention"], "global_head_dim": 64},
        600,
        "gemma4_unified",
    ),
    "Mixtral": Family("mixtral", {**rope(32768, 1e6), "num_local_experts": 4}),
    "Qwen3": Family("qwen3", {**rope(40960, 1e6), "tie_word_embeddings": True}),
    "Qwen3 MoE": Family("qwen3_moe", {**rope(262144, 1e7), **EXPERTS, "norm_topk_prob": True}),
    "Qwen3.5": wrapped(QWEN3_5, "qwen3_5", vision_config=QWEN_TOWER),
    "Qwen3.5 text": QWEN3_5,
    "Qwen3.5 MoE": wrapped(QWEN3_5_MOE, "qwen3_5_moe", vision_config=QWEN_TOWER),
    "Qwen3.5 MoE text": QWEN3_5_MOE,
    "Gemma 2": Family("gemma2", {**rope(8192, 1e4), "sliding_window": 4096}, 4200),
    "Gemma 3": wrapped(GEMMA3, "gemma3", vision_config={**TOWER, "image_size": 32}, mm_tokens_per_image=4),
    "Gemma 3 text": GEMMA3,
    "Gemma 3n text": GEMMA3N,
    "Gemma 4": wrapped(GEMMA4, "gemma4"),
    "Gemma 4 MoE text": Family(
        "gemma4_text",
        {
            **GEMMA,
            "layer_types": ["sliding_attention", "full_attention"],
            "hidden_size_per_layer_input": 0,
            "global_head_dim": 64,
            "num_key_value_heads": 2,
            "num_global_key_value_heads": 1,
            "attention_k_eq_v": True,
            "enable_moe_block": True,
            "num_experts": 4,
            "top_k_experts": 2,
            "moe_intermediate_size": 32,
            "sliding_window": 1024,
        },
        1100,
    ),
    "Mistral 7B": Family("mistral", {**rope(32768, 1e4), "sliding_window": 4096}, 4200),
    "Mistral Small 3": Family(
        "mistral",
        {**rope(131072, 1e9), "sliding_window": None},
        wrapper="mistral3",
        around={"vision_config": PIXTRAL, "tie_word_embeddings": False},
    ),
    "Ministral 3": Family(
        "ministral3",
        {**MINISTRAL3.settings, "tie_word_embeddings": True},
        wrapper="mistral3",
        around={"vision_config": PIXTRAL},
    ),
    "Phi-3 4k": Family("phi3", {**rope(4096, 1e4), "sliding_window": 2047}, 2100),
    "Phi-3.5": Family("phi3", {**longrope(16), "sliding_window": 262144}),
    "Phi-4": Family("phi3", rope(16384, 2.5e5)),
    "Phi-4-mini": Family("phi3", {**longrope(12, partial_rotary_factor=0.75), "tie_word_embeddings": True}, 4200),
    "LFM2": Family(
        "lfm2",
        {
            **rope(128000, 1e6),
            "layer_types": ["conv", "full_attention"],
            "block_auto_adjust_ff_dim": False,
            "block_dim": 64,
        },
    ),
    "Gemma": Family("gemma", rope(8192, 1e4)),
    "Granite": Family("granite", {**rope(131072, 1e7), "attention_multiplier": 0.1, "embedding_multiplier": 2.0}),
    "OLMo 2": Family("olmo2", rope(4096, 5e5)),
    "SmolLM3": Family("smollm3", {**rope(65536, 5e6), "no_rope_layers": [1, 0]}),
    "gpt-oss": Family(
        "gpt_oss",
        {
            **yarn(131072, 1.5e5, 32.0, 4096, beta_fast=32.0, beta_slow=1.0, truncate=False),
            "head_dim": 64,
            "sliding_window": 128,
            "num_local_experts": 4,
            "num_experts_per_tok": 2,
        },
    ),
}


def build(folder, family, saving=None, **changes):
    """Saves the model with a tokenizer, and returns it."""
    tiny.model_folder(folder)
    (folder / "model.safetensors").unlink()
    settings = json.loads(json.dumps({**SHAPE, "vocab_size": 900, **family.settings, **changes}))
    config, loader = transformers.AutoConfig.for_model(family.model_type, **settings), transformers.AutoModelForCausalLM
    if family.wrapper:
        config = transformers.AutoConfig.for_model(family.wrapper, text_config=config.to_dict(), **family.around)
        loader = transformers.AutoModelForImageTextToText
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    model = loader.from_config(config, attn_implementation="eager").eval().requires_grad_(False)
    # Norms and biases too, which start as ones and zeros and would hide a loader that mistreats them.
    for parameter in model.parameters():
        parameter.add_(torch.randn_like(parameter) * 0.15)
    model.save_pretrained(folder, **saving or {})
    return model


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def files_of(folder):
    return ModelFiles(Model(path=folder.name), folder)


def load(folder, backend, tokens=300, dtype="float32", float32_logits=False, device="cpu"):
    """`backend` may also be "paged", for that path of torch."""
    loading = backends.Loading(dtype, tokens + 8, CHUNK, device, float32_logits, paged=backend == "paged")
    loaded = backends.load("torch" if loading.paged else backend, files_of(folder), loading)
    loaded.vocabulary_size = files_of(folder).setting("vocab_size")
    return loaded


def engine(folder, backend, dtype="float32", float32_logits=False, tokens=800, device="cpu", **options):
    loaded = load(folder, backend, tokens, dtype, float32_logits, device)
    reader = Reader(loaded, CHUNK, str, [], files_of(folder).rope_switch)
    return Engine(reader, lambda tokens: 0, **options)


def logits_of(loaded, ids, keep, cache=None):
    """Rebuilt from the log-probabilities of the whole vocabulary and the top logit."""
    targets = np.tile(np.arange(loaded.vocabulary_size), (keep, 1))
    step = Step(cache or loaded.new_cache(len(ids)), ids, keep, targets)
    [output] = loaded.run([step], loaded.shapes.rows([step]))
    return output.logprobs + (np.array(output.top_logits) - output.logprobs.max(axis=1))[:, None]


def prompt(tokens=300):
    return np.random.default_rng(1).integers(20, 900, tokens).astype(np.int32)


def plain_logits(model, ids, keep=4):
    with torch.no_grad():
        return model(input_ids=torch.tensor(ids[None]).long(), use_cache=False).logits[0, -keep:].numpy()


def stepped_logits(loaded, ids, keep=4):
    """As the engine asks for them: the prompt in blocks if the model can go on from one, and then token by token."""
    start, cache = len(ids) - keep, loaded.new_cache(len(ids))
    for block in np.array_split(ids[:start], 3 if loaded.resumes else 1):
        logits_of(loaded, block, 0, cache)
    return np.concatenate([logits_of(loaded, ids[index : index + 1], 1, cache) for index in range(start, len(ids))])
