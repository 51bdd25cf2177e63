"""Which prompts share a pass changes with order, resuming and workers, so it must change no bit of an answer."""

import pytest

from ctxgate.gates.support import require


@pytest.mark.needs("run several prompts a pass", "bypass its cache")
def test_batch_parity(subject, probes, record_property):
    samples = probes.ordinary
    together = subject.ask_once(samples)
    for sample, batched in zip(samples, together, strict=True):
        [alone] = subject.ask([sample])
        shown_alone, shown_batched = (subject.quote(found.logprobs or found.text) for found in (alone, batched))
        require(
            alone == batched and alone.top_logits == batched.top_logits,
            expected=f"{sample.id} to give the same bits in a batch as alone, {shown_alone}",
            seen=shown_batched + (", from other logits" if alone == batched else ""),
            cause="this device's kernels let the prompts of a pass affect each other. Set batch = false.",
        )
    runner = subject.run.runner(subject.name)
    record_property("seen", f"the same bits alone and together on {len(samples)} prompts; {runner.batches()}")
    record_property("notice", runner.describe_fallback())
