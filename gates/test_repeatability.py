"""A server batches requests, and may sample, so it can answer one prompt in two ways. This measures how often."""

import pytest

from ctxgate.gates.support import require

TINY_PROMPTS = 20
# With more grades than this changing on such easy prompts, a run would measure the server's dice.
MOST_CHANGED = 0.25


@pytest.mark.needs("a server")
def test_repeatability(subject, probes, record_property):
    samples = list({sample.id: sample for sample in [*probes.ordinary, *probes.tiny[:TINY_PROMPTS]]}.values())
    samples += probes.sharing
    # The second time they are asked as the grid is: together, and through the server's cache.
    answers = list(zip(samples, subject.ask_once(samples), subject.ask(samples, cold=False), strict=True))
    require(
        any(first.logprobs or first.text.strip() for _, first, _ in answers),
        expected=f"some answer to {len(samples)} prompts",
        seen="none, so equal runs would prove nothing",
        cause="the model spends all of max_new_tokens on reasoning, or stops at once.",
    )
    grades = [(subject.grade(sample, first), subject.grade(sample, second)) for sample, first, second in answers]
    differing = sum(
        a.text != b.text or x.extracted != y.extracted for (_, a, b), (x, y) in zip(answers, grades, strict=True)
    )
    changed = sum(first.correct != second.correct for first, second in grades)
    seen = f"asked twice, {differing} of {len(samples)} prompts got another answer, and {changed} another grade"
    record_property("seen", seen)
    if differing:
        record_property("notice", f"The server of {subject.name} is not deterministic: {seen}.")
    require(
        changed <= MOST_CHANGED * len(samples),
        expected=f"at most {MOST_CHANGED:.0%} of the grades to change when the prompts are asked again",
        seen=seen,
        cause="the server samples. Set a temperature of 0 there, or in the model's request_options.",
    )
