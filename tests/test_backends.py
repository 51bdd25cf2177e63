"""Both backends, on tiny random models: the fast path equals the library's plain one, and MLX equals torch."""

import json

import numpy as np
import pytest
import tiny
import torch
import transformers
from families import engine, load, logits_of, stepped_logits

from ctxgate.harness.runners.contract import Request
from ctxgate.harness.runners.local import backends, torch_linear
from ctxgate.harness.runners.local.torch_attention import Attention, Scoring
from ctxgate.records.errors import CtxgateError

THETA = {"rope_type": "default", "rope_theta": 500_000.0}
SCALED = {"factor": 4.0, "original_max_position_embeddings": 512, "rope_theta": 50_000.0}
ARCHITECTURES = {
    "llama": ("llama", {"rope_parameters": THETA}),
    "llama3 rope": (
        "llama",
        {"rope_parameters": {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **SCALED}},
    ),
    "linear rope": ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 50_000.0}}),
    "dynamic rope": ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 50_000.0}}),
    "qwen2": ("qwen2", {"rope_parameters": THETA, "tie_word_embeddings": True}),
    "qwen2 yarn": ("qwen2", {"rope_parameters": {"rope_type": "yarn", **SCALED}}),
    "sliding mistral": ("mistral", {"sliding_window": 48, "rope_parameters": THETA}),
    "half-sliding qwen2": ("qwen2", {"use_sliding_window": True, "sliding_window": 48, "max_window_layers": 1}),
    "sliding gemma3": (
        "gemma3_text",
        {
            "sliding_window": 48,
            "head_dim": 8,
            "sliding_window_pattern": 2,
            "layer_types": ["sliding_attention", "full_attention"],
        },
    ),
    "gpt2": ("gpt2", {"n_ctx": 2048}),
    "recurrent": ("mamba", {"state_size": 4, "initializer_range": 0.1}),
}


def prompts():
    """A shared beginning far longer than any sliding window, which repeats itself so that tokens are guessed."""
    random = np.random.default_rng(0)
    shared = np.tile(random.integers(5, 900, 100), 3)
    return [
        Request(str(n), np.concatenate([shared[: 300 - 40 * n], shared[n : n + 50]]).astype(np.int32), (), 8)
        for n in range(3)
    ]


@pytest.fixture(scope="module", params=ARCHITECTURES)
def folder(request, tmp_path_factory):
    model_type, settings = ARCHITECTURES[request.param]
    return tiny.real_model(tmp_path_factory.mktemp("model"), model_type, **settings)


@pytest.fixture(scope="module")
def plain(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)


@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_logits_on_a_long_prompt_match_a_plain_torch_pass(folder, plain, backend):
    ids = np.random.default_rng(1).integers(5, 900, 700).astype(np.int32)
    logits = stepped_logits(load(folder, backend, 700), ids, 5)
    assert logits == pytest.approx(plain(torch.tensor(ids[None]).long()).logits[0, -5:].numpy(), abs=2e-3)


@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_reuse_and_guesses_give_plain_greedy_decoding_and_the_cold_bits(folder, plain, backend):
    running = engine(folder, backend)
    requests = prompts()
    warm, cold = dict(running.answer(requests)), dict(running.answer(requests, cold=True))
    for request in requests:
        ids = request.ids.tolist()
        for _ in range(request.max_new_tokens):
            ids.append(int(plain(torch.tensor([ids])).logits[0, -1].argmax()))
        assert list(warm[request].ids) == ids[len(request.ids) :]
        assert (warm[request], warm[request].top_logits) == (cold[request], cold[request].top_logits)
    saved = sum(cold[request].computed - warm[request].computed for request in requests)
    assert (saved > 300) == running.backend.resumes


@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_scores_of_letters_with_several_tokens(folder, plain, backend):
    ids, continuations = prompts()[2].ids, ((7,), (8, 9), (8, 10), (11, 12, 13))
    [(_, result)] = engine(folder, backend, float32_logits=True).answer(
        [Request("a", ids, (100,), continuations=continuations)]
    )
    for continuation, score in zip(continuations, result.logprobs, strict=True):
        logprobs = plain(torch.tensor([[*ids, *continuation]])).logits[0, len(ids) - 1 :].log_softmax(-1)
        assert score == pytest.approx(np.mean([logprobs[n, token] for n, token in enumerate(continuation)]), abs=1e-3)


@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_bfloat16_repeats_its_cold_run_and_scores_in_float32(tmp_path, backend):
    running, requests = engine(tiny.real_model(tmp_path), backend, "bfloat16", float32_logits=True), prompts()
    warm, cold = (
        {r: (found, found.top_logits) for r, found in running.answer(requests, cold=c)} for c in (False, True)
    )
    assert warm == cold
    assert any(logits[0] != torch.tensor(logits[0]).bfloat16().item() for _, logits in warm.values())


def test_a_checkpoints_sampling_settings_are_ignored(tmp_path):
    before = [result for _, result in engine(tiny.real_model(tmp_path), "torch").answer(prompts())]
    (tmp_path / "generation_config.json").write_text(json.dumps({"do_sample": True, "repetition_penalty": 9.0}))
    assert [result for _, result in engine(tmp_path, "torch").answer(prompts())] == before


@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_damaged_weights_are_a_clear_error(tmp_path, backend):
    with pytest.raises(CtxgateError, match=f"cannot be loaded on {backend}"):
        engine(tiny.model_folder(tmp_path), backend)


@pytest.mark.parametrize("kernel", ["__call__", "unfolded", "tiled"])
@pytest.mark.parametrize("window", [None, 40])
@pytest.mark.parametrize(("queries", "earlier"), [(1, 89), (5, 85), (70, 0), (301, 3700)])
def test_attention_kernels(kernel, window, queries, earlier):
    torch.manual_seed(0)
    keys = queries + (min(earlier, window - 1) if window else earlier)
    query, key, value = torch.randn(1, 4, queries, 8), torch.randn(1, 2, keys, 8), torch.randn(1, 2, keys, 8)
    query, key = query.bfloat16().float(), key.bfloat16().float()
    mask = torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries).triu(keys - queries - (window or keys) + 1)
    expected = torch.nn.functional.scaled_dot_product_attention(query, key, value, mask, scale=0.3, enable_gqa=True)

    def folded(heads):
        return heads.unflatten(1, (2, 2)).transpose(2, 3).flatten(2, 3)

    attention = Attention(torch_linear.has_onednn(backends.find_device("torch", "cpu"), torch.bfloat16))
    found = getattr(attention, kernel)(folded(query), key, value, Scoring(0.3, 2, window))
    assert torch.allclose(found, folded(expected), atol=1e-5)


def test_tiled_attention_survives_a_baddbmm_that_reads_its_ignored_input(monkeypatch):
    """As on MPS, where beta=0 multiplies the input, and uninitialised memory may hold NaN."""
    monkeypatch.setattr(torch, "baddbmm", lambda ignored, a, b, beta, alpha: beta * ignored + alpha * (a @ b))
    monkeypatch.setattr(torch.Tensor, "new_empty", lambda self, shape: self.new_full(shape, torch.nan))
    query, key, value = torch.ones(3, 1, 2, 40, 8)
    assert Attention().tiled(query, key, value, Scoring(0.3, 1)).isfinite().all()


def test_a_pairs_study_gives_the_same_scores_on_both_backends(project):
    tiny.real_model(project.as_pairs().path / "wide", family="pieces")
    scores = {}
    for backend in ("torch", "mlx"):
        project.run_dir = project.path / backend
        options = (f"--backend={backend}", f"--run-dir={backend}")
        assert project.gates(*options, copycat=False).ret == project.grid(*options, copycat=False).ret == 0
        scores[backend] = np.array([row["logprobs"] for row in project.rows()])
    assert scores["torch"].shape == (24, 4) and scores["mlx"] == pytest.approx(scores["torch"], abs=1e-3)


@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_the_count_of_tokens_is_the_models_and_not_ours(tmp_path, backend):
    loaded = load(tiny.real_model(tmp_path, "phi"), backend)
    model, cache = loaded._model, loaded.new_cache(20)
    loaded._model = Truncating(model)
    logits_of(loaded, np.arange(5, 25, dtype=np.int32), 0, cache)
    assert cache.position == 19


class Truncating:
    def __init__(self, model):
        self.model, self.device = model, "cpu"

    def __call__(self, ids, **options):
        return self.model(ids[:, 1:], **options)
