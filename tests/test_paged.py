"""The paged path. With a CUDA card it runs there; otherwise on the CPU, with a plain reference for the kernel."""

import dataclasses
import random

import families
import numpy as np
import pytest
import tiny
import torch
from families import FAMILIES
from test_batches import KINDS, bits, requests
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from ctxgate.harness.runners.contract import Request
from ctxgate.harness.runners.local import architectures, backends, kernel_check
from ctxgate.harness.runners.local.attention_schedule import WorkItem, read_attention_shapes
from ctxgate.harness.runners.local.contract import Step
from ctxgate.harness.runners.local.torch_attention import Attention
from ctxgate.harness.runners.roster import Roster
from ctxgate.harness.study.models import RunnerSettings

triton_attention = pytest.importorskip("ctxgate.harness.runners.local.triton_attention")
torch_paged_backend = pytest.importorskip("ctxgate.harness.runners.local.torch_paged_backend")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PAGED_FAMILIES = {
    **{name: KINDS.get(name, {}) for name in (*KINDS, "Qwen2.5", "Qwen3", "Phi-4", "Granite", "OLMo 2", "Ministral 3")},
    **{name: {"sliding_window": 48} for name in ("Gemma 2", "Gemma 3", "Gemma 4", "Mistral 7B")},
}


def attend_plainly(query, pool, schedule, params):
    """What the kernel computes, one tile of queries at a time. Its operations stand for one kernel launch."""
    with _disable_current_modes():
        output = torch.zeros_like(query)
        for item in map(WorkItem._make, schedule.work_items[: int(schedule.work_count)].tolist()):
            rows = slice(item.first_row, item.first_row + item.token_count)
            slots = schedule.slot_tables[item.table_index, : item.first_position + item.token_count]
            folded = query[rows].float().unflatten(1, (-1, params.group)).transpose(0, 1).flatten(1, 2)[None]
            attended = Attention().tiled(folded, *pool[:, slots].float().transpose(1, 2).split(1), params)
            output[rows] = attended[0].unflatten(1, (-1, params.group)).transpose(0, 1).flatten(1, 2)
        return output


@pytest.fixture(autouse=True)
def _paged_path(monkeypatch):
    kernel_check.find_kernel_error.cache_clear()
    if DEVICE == "cpu":
        monkeypatch.setattr(backends, "PAGED_DEVICES", {("torch", "cpu")})
        monkeypatch.setattr(triton_attention, "attend", attend_plainly)
        monkeypatch.setattr(torch_paged_backend, "capture_graph", lambda function: function)
        monkeypatch.setattr(torch_paged_backend, "REFERENCE_ROWS", 256)


def limit_pool(monkeypatch, slot_count):
    pool_class = torch_paged_backend.KeyValuePool
    monkeypatch.setattr(
        torch_paged_backend, "KeyValuePool", lambda device, _, *tables: pool_class(device, slot_count, *tables)
    )


def build_questions(context_count, question_count, context_tokens):
    """Contexts that share an opening, as a chat template gives them, each with several questions."""
    rng, prompts = np.random.default_rng(0), []
    for _ in range(context_count):
        context = np.concatenate([np.arange(30, 50), rng.integers(20, 900, context_tokens - 20)])
        prompts += [np.concatenate([context, rng.integers(20, 900, 8)]) for _ in range(question_count)]
    return [Request(str(index), ids.astype(np.int32), (20, context_tokens), 4) for index, ids in enumerate(prompts)]


def record_passes(engine, monkeypatch):
    """Returns a list that gets each pass's step count and the pool's used slots."""
    run, slot_count, passes = engine.backend.run, engine.backend.free_slot_count, []

    def recording_run(steps, rows):
        passes.append((len(steps), slot_count - engine.backend.free_slot_count))
        return run(steps, rows)

    monkeypatch.setattr(engine.backend, "run", recording_run)
    return passes


@pytest.mark.parametrize("name", PAGED_FAMILIES)
def test_logits_equal_a_plain_transformers_pass(tmp_path, name):
    model, ids = families.build(tmp_path, FAMILIES[name], **PAGED_FAMILIES[name]), families.prompt(150)
    files, backend = families.files_of(tmp_path), families.load(tmp_path, "paged", device=DEVICE)
    assert architectures.packs(files, "torch")
    assert families.stepped_logits(backend, ids) == pytest.approx(families.plain_logits(model, ids), abs=2e-3)
    checked_shapes = {(shape.key_head_count, shape.head_dim) for shape in read_attention_shapes(files)}
    assert {tuple(layer.shape[2:]) for layer in backend._pool.layers.values()} == checked_shapes


def test_gpt2_equals_the_portable_path(tmp_path):
    tiny.real_model(tmp_path, "gpt2", n_ctx=2048)
    paged, portable = (families.load(tmp_path, backend, device=DEVICE) for backend in ("paged", "torch"))
    expected = families.stepped_logits(portable, families.prompt(150))
    assert families.stepped_logits(paged, families.prompt(150)) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("name", KINDS)
def test_bits_do_not_depend_on_the_batch(tmp_path, name):
    families.build(tmp_path, FAMILIES[name], **KINDS[name])
    dtype, all_requests = "bfloat16" if DEVICE == "cuda" else "float32", requests()
    engine = families.engine(tmp_path, "paged", dtype, float32_logits=True, device=DEVICE)
    slot_count, subset = engine.backend.free_slot_count, random.Random(0).sample(all_requests, 5)
    alone = {key: result for request in all_requests for key, result in bits(engine, [request]).items()}
    assert engine.shapes.prompts > 1 and bits(engine, all_requests) == alone
    assert bits(engine, subset) == {request.id: alone[request.id] for request in subset}
    assert engine.backend.free_slot_count == slot_count


def test_a_pass_of_128_sequences_dispatches_as_many_operations_as_one_of_1(tmp_path, monkeypatch):
    class OperationCounter(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            self.count += 1
            return function(*args, **kwargs or {})

    monkeypatch.setattr(torch_paged_backend, "capture_graph", lambda _: None)
    families.build(tmp_path, FAMILIES["Llama 3.2"], num_hidden_layers=6)
    backend, counts = families.load(tmp_path, "paged", device=DEVICE), {}
    for sequence_count in (1, 128):
        steps = [Step(backend.new_cache(4), families.prompt(1), 1) for _ in range(sequence_count)]
        with OperationCounter() as counter:
            backend.run(steps, backend.shapes.rows(steps))
        counts[sequence_count] = counter.count
    assert 100 < counts[128] <= 1.2 * counts[1]


def test_20_questions_run_together_on_one_copy_of_their_context(tmp_path, monkeypatch):
    families.build(tmp_path, FAMILIES["Llama 3.2"])
    engine = families.engine(tmp_path, "paged", tokens=1600, device=DEVICE)
    passes = record_passes(engine, monkeypatch)
    assert len(bits(engine, build_questions(1, 20, 1500))) == 20
    step_count, slot_count = np.max(passes, axis=0)
    assert step_count == 20 and slot_count <= 1.2 * 1500


@pytest.mark.parametrize("slot_count", [712, 800, 1500])
def test_a_small_pool_gives_the_same_bits_and_still_runs_questions_together(tmp_path, monkeypatch, slot_count):
    families.build(tmp_path, FAMILIES["Llama 3.2"])
    all_requests = build_questions(3, 5, 700)
    expected = bits(families.engine(tmp_path, "paged", device=DEVICE), all_requests)
    limit_pool(monkeypatch, slot_count)
    engine = families.engine(tmp_path, "paged", device=DEVICE)
    passes = record_passes(engine, monkeypatch)
    assert bits(engine, all_requests) == expected and engine.backend.free_slot_count == slot_count
    assert (max(passes)[0] >= 5) == (slot_count > 712)


def test_the_engine_starts_on_a_full_card(tmp_path, monkeypatch):
    families.build(tmp_path, FAMILIES["Gemma 3n text"])
    monkeypatch.setattr(families, "CHUNK", 2048)
    monkeypatch.setattr(torch_paged_backend.PagedBackend, "spare_bytes", lambda _: -1)
    assert families.engine(tmp_path, "paged", tokens=100, device=DEVICE).shapes.prompts > 1


@pytest.mark.parametrize(("name", "expected"), [("Mistral 7B", "portable"), ("Llama 3.2", "paged")])
def test_a_window_that_fits_only_with_sliding_caches_takes_the_portable_path(tmp_path, monkeypatch, name, expected):
    families.build(tmp_path, FAMILIES[name])
    device = dataclasses.replace(backends.find_device("torch", DEVICE), memory=2**22)
    monkeypatch.setattr(backends, "find_device", lambda *_: device)
    settings = RunnerSettings.model_validate({"backend": "torch", "dtype": "float32", "models": {"m": {"path": "."}}})
    assert Roster(settings, tmp_path, scores_choices=False).runners["m"].environment()["attention"] == expected


def test_a_failed_or_abandoned_run_returns_its_slots(tmp_path, monkeypatch):
    families.build(tmp_path, FAMILIES["Llama 3.2"])
    engine, all_requests = families.engine(tmp_path, "paged", device=DEVICE), build_questions(2, 6, 100)
    run, slot_count, expected = engine.backend.run, engine.backend.free_slot_count, bits(engine, all_requests)

    def run_in_little_memory(steps, rows):
        if len(steps) > 3:
            raise torch.OutOfMemoryError
        return run(steps, rows)

    monkeypatch.setattr(engine.backend, "run", run_in_little_memory)
    assert bits(engine, all_requests) == expected
    outcomes = engine.answer(all_requests)
    next(outcomes)
    outcomes.close()
    assert engine.backend.free_slot_count == slot_count


def test_a_graph_that_differs_from_the_eager_pass_is_not_used(tmp_path, monkeypatch):
    families.build(tmp_path, FAMILIES["Llama 3.2"])
    assert families.load(tmp_path, "paged", device=DEVICE)._replay_graph
    monkeypatch.setattr(torch_paged_backend, "capture_graph", lambda function: lambda: function() + 1e-3)
    assert families.load(tmp_path, "paged", device=DEVICE)._replay_graph is None


@pytest.mark.parametrize("kernel", ["sound", "wrong", "failing"])
def test_a_study_falls_back_to_the_portable_path_and_reports_it(project, monkeypatch, kernel):
    attend = triton_attention.attend
    if kernel != "sound":
        monkeypatch.setattr(triton_attention, "attend", lambda *a: attend(*a) * 1.01 if kernel == "wrong" else 1 / 0)
    families.build(project.as_pairs().path / "wide", FAMILIES["Llama 3.2"])
    project.run(copycat=False)
    assert project.plan()["fingerprint"]["attention"] == ("paged" if kernel == "sound" else "portable")
    assert project.report()["complete"] and len(project.report()["gate_notices"]) == (kernel != "sound")
