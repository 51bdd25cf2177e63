"""A needle that can be answered without its context measures nothing."""

import pytest

from ctxgate.gates.support import require


@pytest.mark.needs("contexts")
def test_no_context(subject, probes, record_property):
    samples, most = probes.no_context, subject.study.gates.no_context_accuracy
    leaked = [sample.id for sample in samples if sample.gold in sample.text().message + sample.text().reply]
    require(
        not leaked,
        expected="no control that contains its own answer",
        seen=", ".join(leaked),
        cause="the needle has leaked into the control's wording.",
    )
    # The same needles are shown first, so that a model or a server that remembers them gives itself away.
    subject.ask_once(probes.tiny[: len(samples)])
    results = subject.ask(samples)
    found = sum(subject.grade(sample, result).correct for sample, result in zip(samples, results, strict=True))
    record_property("seen", f"{found} of {len(samples)} correct")
    require(
        found / len(samples) <= most + 1e-9,
        expected=f"accuracy of at most {most:.2f} without a context",
        seen=f"{found} of {len(samples)}",
        cause="the needle reaches the control, such as through a cache or a server that remembers earlier prompts.",
    )
