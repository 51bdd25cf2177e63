"""In bfloat16 a prompt gives the same bits alone, in any batch and after a kill, on every kind of layer."""

import os
import random
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import families
import numpy as np
import pytest
import torch
from families import FAMILIES

from ctxgate.harness.models.memory import estimate_cache
from ctxgate.harness.runners.contract import Request
from ctxgate.harness.runners.local import architectures, backends, torch_backend, torch_devices, torch_linear
from ctxgate.harness.runners.local.blocks import reuse
from ctxgate.harness.runners.local.contract import fixed_shapes
from ctxgate.records.errors import CtxgateError

KINDS = {
    "Llama 3.2": {},
    "Gemma 3 text": {"sliding_window": 48},
    "Gemma 3n text": {"sliding_window": 48},
    "LFM2": {},
    "Qwen3.5 text": {},
    "Qwen3 MoE": {},
    "gpt-oss": {"sliding_window": 48},
}


def requests():
    """Trees of shared beginnings, with repeats so that tokens are guessed, and some scored."""
    draws, found = np.random.default_rng(0), []
    for _ in range(2):
        trunk = np.tile(draws.integers(20, 900, 50), 4)
        for cut in (70, 140, 200):
            ids = np.concatenate([trunk[:cut], trunk[3 : draws.integers(6, 40)]]).astype(np.int32)
            found.append(Request(str(len(found)), ids, (cut,), 6))
        found.append(Request(str(len(found)), ids, (cut,), continuations=((7,), (8, 9))))
    return found


def bits(engine, asked):
    return {request.id: (result, result.top_logits) for request, result in engine.answer(asked)}


@pytest.mark.parametrize("backend", ["torch", "torch in fixed shapes", "mlx"])
@pytest.mark.parametrize("name", KINDS)
def test_the_same_bits_alone_and_in_any_batch(tmp_path, monkeypatch, name, backend):
    families.build(tmp_path, FAMILIES[name], **KINDS[name])
    if backend == "torch in fixed shapes":
        monkeypatch.setattr(torch_linear, "has_onednn", lambda *_: False)
    backend, asked = backend.split()[0], requests()
    engine = families.engine(tmp_path, backend, "bfloat16", float32_logits=True)
    alone = {key: found for request in asked for key, found in bits(engine, [request]).items()}
    before, together = engine.passes, bits(engine, asked)
    assert together == alone and any(result.reused for result, _ in together.values())
    if architectures.packs(families.files_of(tmp_path), backend):
        assert engine.shapes.prompts > 1 and engine.passes - before < before / 2
    some = random.Random(0).sample(asked, 5)
    assert bits(engine, some) == {request.id: alone[request.id] for request in some}


def test_the_same_bits_where_threads_split_an_activation_unevenly(tmp_path, monkeypatch):
    families.build(tmp_path, FAMILIES["Gemma"], intermediate_size=1000)
    monkeypatch.setattr(torch_backend, "_THREADS", 3)
    before, engine, asked = torch.get_num_threads(), families.engine(tmp_path, "torch", "float32"), requests()[:4]
    try:
        alone = {key: found for request in asked for key, found in bits(engine, [request]).items()}
        assert bits(engine, asked) == alone and engine.shapes.prompts > 1
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("backend", ["torch", "mlx"])
@pytest.mark.parametrize("name", KINDS)
def test_in_float32_a_batch_gives_a_plain_loops_answers_and_computes_what_the_plan_counts(tmp_path, name, backend):
    model, asked = families.build(tmp_path, FAMILIES[name], **KINDS[name]), requests()
    engine = families.engine(tmp_path, backend)
    for request, result in engine.answer([request for request in asked if not request.continuations]):
        logits = families.plain_logits(model, np.append(request.ids, result.ids[:-1]), len(result.ids))
        assert list(result.ids) == logits.argmax(axis=1).tolist()
    first_tokens = [Request(request.id, request.ids, request.breaks, 1) for request in asked]
    planned = sum(len(request.ids) - reused for request, reused in reuse(first_tokens, families.CHUNK))
    assert sum(result.computed for _, result in engine.answer(first_tokens)) == planned


@pytest.mark.parametrize("name", ["Gemma 3 text", "Qwen3.5 text", "Qwen3 MoE"])
def test_a_run_that_is_killed_gives_the_bytes_of_one_that_is_not(project, name):
    families.build(project.as_pairs().path / "wide", FAMILIES[name], **KINDS[name])
    project.edit('dtype = "float32"', 'dtype = "bfloat16"\nchunk = 32')
    project.edit("items = 8\n", "")
    project.run(copycat=False)
    whole, rows = project.results(), project.run_dir / "rows" / "wide.jsonl"
    rows.unlink()
    command = [sys.executable, "-m", "ctxgate.harness.cli", "run", project.study]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not (rows.exists() and rows.read_text().count("\n") > 10):
            time.sleep(0.002)
        os.kill(process.pid, signal.SIGKILL)
    assert rows.read_bytes().count(b"\n") < whole["wide.jsonl"].count(b"\n")
    assert project.grid(copycat=False).ret == 0 and project.results()["wide.jsonl"] == whole["wide.jsonl"]


@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_a_sliding_layer_keeps_only_its_window(tmp_path, backend):
    families.build(tmp_path, FAMILIES["Mistral 7B"], sliding_window=48)
    loaded = families.load(tmp_path, backend, 2000)
    cache = loaded.new_cache(2000)
    for block in np.split(families.prompt(640), 10):
        families.logits_of(loaded, block, 0, cache)
    held = cache.mark().recent.values() if backend == "torch" else [keys for keys, _ in cache.states()]
    assert cache.position == 640 and {keys.shape[2] for keys in held} == {47 + 64}


def test_the_memory_estimate_knows_sliding_and_recurrent_layers(tmp_path):
    sizes = {}
    for name in ("Llama 3.2", "Gemma 3 text", "Qwen3.5 text"):
        families.build(tmp_path / name, FAMILIES[name], num_hidden_layers=12)
        sizes[name] = estimate_cache(families.files_of(tmp_path / name), "bfloat16", 10**6)
    assert sizes["Llama 3.2"] == 12 * 2 * 32 * 2 * 10**6
    assert [sizes["Llama 3.2"] / sizes[name] for name in list(sizes)[1:]] == pytest.approx([6, 4], rel=0.02)


def test_a_product_whose_rows_depend_on_their_number_is_tiled():
    multiply = torch_linear.SteadyProducts(lambda inputs, weight, bias: inputs @ weight.T + inputs.shape[1])
    weight, inputs = torch.eye(8), torch.ones(1, 160, 8)
    assert torch.equal(
        multiply(inputs, weight=weight, bias=None)[:, :16], multiply(inputs[:, :16], weight=weight, bias=None)
    )


def test_a_step_has_one_size_whatever_runs_beside_it():
    shapes = fixed_shapes(16, 512)
    assert [shapes.size_for(tokens) for tokens in (1, 16, 17, 512)] == [16, 16, 512, 512]


@pytest.fixture
def four_cards(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda card: (20 * 2**30, 24 * 2**30))
    cards = [SimpleNamespace(name=f"card {card}", total_memory=24 * 2**30, major=8) for card in range(4)]
    monkeypatch.setattr(torch.cuda, "get_device_properties", cards.__getitem__)


def test_a_model_spans_as_many_cards_as_it_needs_and_each_worker_has_its_own(four_cards):
    assert [torch_devices.gpus_needed(gib * 2**30) for gib in (5, 28, 500)] == [1, 2, 4]
    second = backends.find_device("torch", "auto", worker=1, gpus=2)
    assert second.name == "card 2 + card 3" and list(torch_devices.placement(second)["max_memory"]) == [2, 3]
    with pytest.raises(CtxgateError, match="more than this machine's 4"):
        backends.find_device("torch", "auto", worker=2, gpus=2)
    with pytest.raises(CtxgateError, match="does not fit on card 2"):
        torch_devices.require_on_gpus(SimpleNamespace(hf_device_map={"first": 2, "last": "disk"}), second)


def test_a_gpu_that_cannot_be_used_is_named_when_the_run_starts(project, monkeypatch):
    families.build(project.as_pairs().path / "wide", FAMILIES["Llama 3.2"])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch_devices, "_NVIDIA_CARDS", project.path)
    output = project.run(copycat=False)
    assert "Running with torch on cpu" in output and "has an NVIDIA GPU, but it cannot be used" in output
