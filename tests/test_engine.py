from types import SimpleNamespace

import numpy as np
import pytest
from copycat import Copycat, Read, next_token
from hypothesis import given
from hypothesis import strategies as st

from ctxgate.harness.runners.contract import Failure, Request
from ctxgate.harness.runners.local.blocks import reuse, split
from ctxgate.harness.runners.local.contract import ONE_PROMPT, Shapes
from ctxgate.harness.runners.local.engine import Engine
from ctxgate.harness.runners.local.lane import Reader
from ctxgate.tasks.needle import Needle

sequences = st.lists(st.integers(5, 8), min_size=1, max_size=40)
any_shapes = st.sampled_from([None, ONE_PROMPT, Shapes((24,), 8, 3)])


def engine(eos=(2,), chunk=4, shapes=None, spare=2**40, backend=Copycat):
    """A cache takes a byte a token."""
    backend = backend(SimpleNamespace(config={"vocab_size": 128}), chunk)
    backend.shapes, backend.spare = shapes or backend.shapes, spare
    made = Engine(Reader(backend, chunk, lambda ids: bytes(ids).decode(), eos), lambda tokens: tokens)
    backend.passes.clear()
    return made


def request(ids, **options):
    return Request("prompt", np.array(list(ids), dtype=np.int32), **options)


@given(sequences, st.lists(sequences, min_size=1, max_size=8), st.integers(1, 12), any_shapes, st.integers(0, 300))
def test_a_result_is_a_function_of_its_prompt_alone(shared, endings, budget, shapes, spare):
    requests = [request(shared + ending, breaks=(len(shared),), max_new_tokens=budget) for ending in endings]
    results = dict(engine(shapes=shapes, spare=spare).answer(requests))
    for asked in requests:
        ids = asked.ids.tolist()
        while len(ids) < len(asked.ids) + budget and ids[-1] != 2:
            ids.append(next_token(ids, 2))
        assert (results[asked].consumed, list(results[asked].ids)) == (len(asked.ids), ids[len(asked.ids) :])


@given(sequences, st.lists(sequences, min_size=1, max_size=8), any_shapes, st.integers(0, 300), st.booleans())
def test_the_plan_predicts_the_tokens_computed(shared, endings, shapes, spare, scored):
    asking = {"continuations": ((5,), (6,))} if scored else {"max_new_tokens": 1}
    requests = [request(shared + ending, **asking) for ending in endings]
    computed = sum(found.computed for _, found in engine(shapes=shapes, spare=spare).answer(requests))
    assert computed == sum(len(asked.ids) - reused for asked, reused in reuse(requests, 4))


@given(sequences, st.lists(st.integers(0, 50), max_size=3), st.integers(1, 9))
def test_blocks_cover_the_prompt(ids, breaks, chunk):
    blocks = split(request(ids, breaks=tuple(breaks)), chunk)
    assert np.concatenate(blocks).tolist() == ids and all(0 < len(block) <= chunk for block in blocks)


def unlike(count, tokens=40, budget=30):
    """Prompts that share nothing, and whose answers run to the budget."""
    draws = np.random.default_rng(0)
    return [request([*draws.integers(10, 120, tokens - 1), 9], max_new_tokens=budget) for _ in range(count)]


class Counting(Copycat):
    """Each token is followed by the next number, so no guess is right."""

    def read(self, held, ids, keep):
        held += ids.tolist()
        return np.eye(128, dtype=np.float32)[[(token + 1) % 128 for token in held[len(held) - keep :]]]


def test_passes_have_fixed_sizes_and_are_shared():
    running = engine(chunk=128, backend=Counting)
    assert {len(result.ids) for _, result in running.answer(unlike(32))} == {30}
    passes = running.backend.passes
    assert all(rows == (16 if tokens <= 16 else 128) for rows, steps in passes for tokens in steps)
    assert len(passes) < 32 * 30 / 8


@pytest.mark.parametrize(("spare", "most"), [(0, 1), (3 * 70, 3), (9 * 70 - 1, 8)])
def test_the_caches_stay_inside_the_memory_bound(spare, most):
    running = engine(chunk=128, spare=spare, backend=Counting)
    assert len(list(running.answer(unlike(32)))) == 32
    assert max(len(steps) for _, steps in running.backend.passes) == most


def test_a_pass_that_runs_out_of_memory_is_tried_with_fewer_prompts_and_one_bad_prompt_costs_no_other():
    class Tight(Counting):
        def run(self, steps, rows):
            if sum(len(step.cache.ids) + len(step.ids) for step in steps) > 250:
                raise MemoryError("full")
            return super().run(steps, rows)

    requests = [*unlike(12), *unlike(1, tokens=300)]
    outcomes = list(engine(chunk=64, backend=Tight).answer(requests))
    assert len(outcomes) == 13 and [asked for asked, found in outcomes if isinstance(found, Failure)] == requests[-1:]


def test_a_fork_without_memory_fails_no_prompt(monkeypatch):
    def fork(*_):
        raise MemoryError

    requests = [request([7] * 20 + [10 + index], breaks=(20,), max_new_tokens=3) for index in range(5)]
    expected = dict(engine(chunk=64).answer(requests))
    monkeypatch.setattr(Read, "fork", fork)
    assert dict(engine(chunk=64).answer(requests)) == expected


def test_a_device_on_which_rows_affect_each_other_runs_one_prompt_a_pass():
    class Leaky(Counting):
        def compute_logits(self, steps, rows):
            return [logits + 1e-6 * len(steps) for logits in super().compute_logits(steps, rows)]

    running = engine(chunk=128, backend=Leaky)
    assert len(list(running.answer(unlike(4)))) == 4 and {len(steps) for _, steps in running.backend.passes} == {1}


def test_a_model_that_stops_at_once_has_an_empty_answer():
    [(_, result)] = engine(eos=[ord(" ")]).answer([request(b"it is 482913, it is", max_new_tokens=9)])
    assert (result.text, result.stop) == ("", "eos")


def test_a_copied_answer_takes_one_pass_and_ends_with_its_sentence():
    asked = request(b"The code is 482913. Then 111222. The code is", max_new_tokens=30, stop=Needle.answer_end)
    [(_, result)] = (running := engine(chunk=64)).answer([asked])
    assert (result.text, result.stop, len(running.backend.passes)) == (" 482913.", "answer", 1)


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("ok. 350 K. More", "ok. 350 K."),
        (" 482.913", None),
        (" 482913.", None),
        ("\n\n482913\nQ", "\n\n482913"),
        ("是482913。是", "是482913。"),
        ("一。四八二九一三。另", "一。四八二九一三。"),
    ],
)
def test_where_an_answer_ends(text, kept):
    assert request([1], stop=Needle.answer_end).answer_end(text) == (kept and len(kept))
