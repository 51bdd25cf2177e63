"""Every gate fails on its own fault, says why, and leaves the lock shut."""

import dataclasses
import json

import pytest
import tiny
from scipy.stats import binom

from conftest import REPOSITORY
from ctxgate.harness.designs.context import design
from ctxgate.harness.models.codec import Codec
from ctxgate.harness.runners.local import blocks
from ctxgate.harness.study.schema import ContextGates
from ctxgate.tasks import Grade
from ctxgate.tasks.needle import Needle


def assert_fails(project, gate, seen, **options):
    result = project.gates(**options)
    result.stdout.fnmatch_lines([f"*_ test_{gate}* _*", "Expected: *", f"Seen: {seen}", "Likely cause: *"])
    grid = project.grid(**options)
    grid.stdout.fnmatch_lines([f"The lock is shut*{gate}*"])
    assert result.ret and grid.ret and not project.rows()


def test_sound_models_pass_and_get_a_report(project):
    project.gates().assert_outcomes(passed=15)
    result = project.grid()
    result.stdout.fnmatch_lines(["*prompts, * tokens/s*left", "Effective context*", "“wide” can use*"])
    assert result.ret == 0 and project.report()["complete"]
    assert {entry["status"] for entry in project.report()["effective_context"]} == {"window-limited"}


@pytest.mark.parametrize(
    ("fault", "gate", "seen"),
    [
        ("sampling", "determinism", "*, then *"),
        ("silent", "determinism", "none*"),
        ("miscount", "token_counts", "*"),
        ("out of memory", "token_counts", "MemoryError*"),
        ("forgetful", "tiny_context", "0 of 4"),
        ("corrupt cache", "cache_parity", "*a logit off by*"),
    ],
)
def test_a_faulty_backend(project, monkeypatch, fault, gate, seen):
    monkeypatch.setenv("COPYCAT_FAULT", fault)
    project.edit("window = 400", "window = 500")
    assert_fails(project, gate, seen)


def test_prompts_of_one_pass_that_affect_each_other_and_the_remedy(project, monkeypatch):
    monkeypatch.setenv("COPYCAT_FAULT", "neighbours")
    project.edit("chunk = 32", "chunk = 1024")
    assert_fails(project, "batch_parity", "*from other logits")
    project.edit("chunk = 1024", "chunk = 1024\nbatch = false")
    assert project.gates().ret == 0


def test_a_doubled_bos(project):
    tiny.model_folder(project.path / "wide", template="{{ bos_token }}" + tiny.TEMPLATE)
    assert_fails(project, "bos_parity", "2 in *")


def test_a_template_that_changes_the_message(project):
    tiny.model_folder(project.path / "wide", template=tiny.TEMPLATE.replace("m.content", "m.content.replace('?', '!')"))
    assert_fails(project, "bos_parity", "*first difference*")


def test_a_bos_that_the_harness_itself_forgets(project, monkeypatch):
    tiny.model_folder(project.path / "wide", "pieces", template=None)
    monkeypatch.setattr(Codec, "_find_bos", lambda *_: None)
    assert_fails(project, "bos_parity", "0 in *")


def test_a_template_that_prints_the_date_passes(project):
    tiny.model_folder(project.path / "wide", template=tiny.TEMPLATE.replace("{% for", "{{ strftime_now('%Y') }}{% for"))
    assert project.gates().ret == 0


def test_a_broken_grader(project, monkeypatch):
    loose = classmethod(lambda _, answer, target: Grade("correct" if target.gold in answer.text else "wrong"))
    monkeypatch.setattr(Needle, "score", loose)
    assert_fails(project, "golden_grading", "wrong")


def test_an_engine_that_reuses_nothing(project, monkeypatch):
    monkeypatch.setattr(blocks, "_sharable", lambda *_: 0)
    assert_fails(project, "cache_parity", "no token reused")


def test_a_needle_leaked_into_the_control(project, monkeypatch):
    sound = design.context_probes
    monkeypatch.setattr(design, "context_probes", lambda *a: dataclasses.replace(sound(*a), no_context=sound(*a).tiny))
    assert_fails(project, "no_context", "probe/en/0/*")


def test_every_gate_reaches_every_language(project):
    codes = [f"l{number}" for number in range(8)]
    wording = (REPOSITORY / "harness" / "study" / "sentences" / "en.toml").read_text()
    project.edit('[models.narrow]\npath = "narrow"\n', "")
    for code in codes[1:]:
        project.add(f'[languages.{code}]\ncorpora = ["sample:science-en.jsonl"]\n[languages.{code}.wording]\n{wording}')
    assert project.gates().ret == 0
    for gate in ("bos_parity", "cache_parity", "determinism", "no_context", "tiny_context", "token_counts"):
        assert {f"{gate}[wide,{code}]" for code in ("en", *codes[1:])} <= set(project.plan()["gates"])


def test_the_default_tiny_gate_tells_a_sound_model_from_a_broken_one():
    gates = ContextGates()
    needed = next(n for n in range(gates.tiny_prompts + 1) if n / gates.tiny_prompts >= gates.tiny_accuracy - 1e-9)
    sound, broken = (binom.sf(needed - 1, gates.tiny_prompts, accuracy) for accuracy in (0.97, 0.75))
    assert sound**8 >= 0.98 and broken <= 0.05


def test_a_failed_attempt_shows_in_the_report(project, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("COPYCAT_FAULT", "forgetful")
        assert project.gates().ret
    assert "failed at an earlier attempt in this folder: tiny_context[wide,en]" in " ".join(project.run().split())
    assert {"gate": "tiny_context[wide,en]", "seen": "0 of 4 correct"} in project.report()["failed_attempts"]


def test_twins_in_the_same_language(project):
    project.as_pairs().edit("pairs-pl", "pairs-en")
    assert_fails(project, "twin_alignment", "8 of 8*")


def test_a_token_across_the_boundary(project):
    path = project.as_pairs().path / "wide" / "tokenizer.json"
    definition = json.loads(path.read_text())
    definition["added_tokens"].append({**definition["added_tokens"][0], "id": 1500, "content": ": C", "special": False})
    path.write_text(json.dumps(definition))
    assert_fails(project, "boundary", "*spans the prompt and an option letter*")


def test_a_corrupt_cache_under_scoring(project, monkeypatch):
    monkeypatch.setenv("COPYCAT_FAULT", "corrupt cache")
    assert_fails(project.as_pairs(), "shared_prefix", "shared *")


@pytest.mark.parametrize("depths", ["[0]", "[0.1, 0.9]"])
def test_the_prompts_of_cache_parity_share_a_block_whatever_the_text(project, preview, depths):
    project.edit("[0.1, 0.5, 0.9]", depths)
    project.edit("chunk = 32", "seed = 0")
    for seed in range(1, 13):
        project.edit(f"seed = {seed - 1}\n", f"seed = {seed}\n")
        plan = preview()
        for model in plan.codecs:
            requests = [plan.request(model, sample) for sample in plan.probes(model, "en").sharing]
            assert any(reused for _, reused in blocks.reuse(requests, 1024))
