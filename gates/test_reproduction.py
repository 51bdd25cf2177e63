"""A model goes on under other libraries, or on another processor, only if it gives its stored answers again there."""

import pytest

from ctxgate.gates.support import LOGPROB_TOLERANCE, require
from ctxgate.harness.run import fingerprint
from ctxgate.records.digests import digest

SAMPLE = 12


@pytest.mark.needs("a changed environment")
def test_reproduction(subject, record_property):
    stored = sorted(subject.stored(), key=lambda pair: digest([subject.study.seed, pair[0].id]))
    longest = max(stored, key=lambda pair: pair[1].tokens)
    chosen = [longest, *(pair for pair in stored if pair is not longest)][:SAMPLE]
    results = subject.ask([sample for sample, _ in chosen])
    answers = zip(chosen, results, strict=True)
    differing = [sample.id for (sample, row), result in answers if not _same(subject, sample, row, result)]
    record_property("seen", f"{len(chosen) - len(differing)} of {len(chosen)} stored answers reproduced")
    environments = subject.run.environments
    changes = fingerprint.describe_changes(environments.last(subject.name), environments.in_force(subject.name))
    require(
        not differing,
        expected=f"{len(chosen)} stored answers of {subject.name} again, after this change:\n{changes}",
        seen=f"other answers to {len(differing)}, such as {differing[:1]}",
        cause="this set-up computes differently. Go back to the earlier one, or start anew with another --run-dir.",
    )


def _same(subject, sample, row, result):
    if row.logprobs is None:
        return result.text == row.output
    drift = max(abs(new - old) for new, old in zip(result.logprobs, row.logprobs, strict=True))
    return subject.grade(sample, result).extracted == row.prediction and drift <= LOGPROB_TOLERANCE[subject.study.dtype]
