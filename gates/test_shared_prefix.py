"""Scores through the shared prefixes must be those of a plain forward pass over prompt and letter."""

import pytest

from ctxgate.gates.support import LOGPROB_TOLERANCE, require, require_reuse


@pytest.mark.needs("pairs", "bypass its cache", "score in one plain pass")
def test_shared_prefix(subject, probes, record_property):
    samples, tolerance, worst = probes.sharing, LOGPROB_TOLERANCE[subject.study.dtype], 0.0
    warm_results = subject.ask(samples, cold=False)
    for sample, warm, cold in zip(samples, warm_results, subject.ask(samples), strict=True):
        plain = subject.run.runner(subject.name).plain_scores(subject.request(sample))
        worst = max(worst, *(abs(a - b) for a, b in zip(warm.logprobs, plain, strict=True)))
        require(
            warm == cold and worst <= tolerance,
            expected=f"the scores of {sample.id} to equal its cold run's, and a plain pass's within {tolerance:g}",
            seen=f"shared {warm.logprobs}, cold {cold.logprobs}, plain {tuple(plain)}",
            cause="the cache is not cut back exactly, or this architecture needs float32.",
        )
    reused = require_reuse(warm_results)
    record_property("seen", f"within {worst:.2g} of a plain pass on {len(samples)} prompts that begin alike; {reused}")
