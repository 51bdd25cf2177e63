"""A model that misses needles in a few sentences would make every curve measure the wording, not the length."""

import pytest

from ctxgate.gates.support import require


@pytest.mark.needs("contexts")
def test_tiny_context(subject, probes, language, record_property):
    samples, floor = probes.tiny, subject.study.gates.tiny_accuracy
    answers = zip(samples, subject.ask_once(samples, cold=False), strict=True)
    missed = [(sample, result) for sample, result in answers if not subject.grade(sample, result).correct]
    found = len(samples) - len(missed)
    record_property("seen", f"{found} of {len(samples)} correct")
    examples = "".join(f"\n  {s.id}: {subject.quote(result.text)} for {s.gold}" for s, result in missed[:4])
    require(
        found / len(samples) >= floor - 1e-9,
        expected=f"accuracy of at least {floor:.2f} on {len(samples)} tiny prompts in {language}",
        seen=f"{found} of {len(samples)}{examples}",
        cause="a wrong template, too few new tokens, or a model that needs answer_prefix = true in this language.",
    )
