"""Reusing a prefix must change the time that a prompt takes, and nothing else."""

import pytest

from ctxgate.gates.support import require, require_reuse

# A damaged cache can leave a short answer as it was, so the logits of its tokens are compared too.
LOGIT_TOLERANCE = 1e-3


@pytest.mark.needs("contexts", "bypass its cache", "rerun exactly")
def test_cache_parity(subject, probes, record_property):
    samples = probes.sharing
    warm_results = subject.ask(samples, cold=False)
    for sample, warm, cold in zip(samples, warm_results, subject.ask(samples), strict=True):
        drift = max((abs(a - b) for a, b in zip(warm.top_logits, cold.top_logits, strict=False)), default=0)
        require(
            warm == cold and drift <= LOGIT_TOLERANCE,
            expected=f"{sample.id} through the shared prefix to equal its cold run, {subject.quote(cold.text)}",
            seen=f"{subject.quote(warm.text)}, with a logit off by {drift:.3g}",
            cause="the cache is not cut back exactly. On a server, turn prefix caching off or use float32.",
        )
    record_property("seen", f"equal on {len(samples)} prompts that begin alike; {require_reuse(warm_results)}")
