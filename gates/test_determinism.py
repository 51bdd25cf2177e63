"""Each prompt is run once, so one run must be as good as any other."""

import pytest

from ctxgate.gates.support import require


@pytest.mark.needs("bypass its cache", "rerun exactly")
def test_determinism(subject, probes, record_property):
    samples = probes.ordinary
    for sample, first, second in zip(samples, subject.ask_once(samples), subject.ask(samples), strict=True):
        require(
            first.logprobs or first.text.strip(),
            expected=f"some output for {sample.id}",
            seen="none, so equal runs would prove nothing",
            cause="the model stops at once: a wrong template or end-of-text token.",
        )
        require(
            first == second,
            expected=f"the same ids and bytes from two cold runs of {sample.id}",
            seen=f"{subject.quote(first.logprobs or first.text)}, then {subject.quote(second.logprobs or second.text)}",
            cause="the backend samples, or its kernels are not deterministic.",
        )
    record_property("seen", f"identical on {len(samples)} prompts")
