"""Ceilings and overflow rest on the planner's counts. The longest prompt also proves that memory holds it."""

import pytest

from ctxgate.gates.support import require


@pytest.mark.needs("count tokens")
def test_token_counts(subject, probes, longest, record_property):
    samples = [*probes.ordinary, longest]
    for sample, result in zip(samples, subject.ask_once(samples), strict=True):
        planned = len(subject.request(sample).ids)
        require(
            result.consumed == planned,
            expected=f"{planned} tokens consumed for {sample.id}",
            seen=str(result.consumed),
            cause="the backend adds tokens of its own, such as a BOS."
            if result.consumed > planned
            else "the backend truncates prompts; a server's context must be as long as the study's window.",
        )
    record_property("seen", f"equal on {len(samples)} prompts, the longest of {planned:,} tokens")
