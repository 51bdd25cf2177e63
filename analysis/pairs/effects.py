"""Paired differences in accuracy, from one joint resampling of the items."""

import numpy as np

from ctxgate.analysis.inference import difference_interval, holm, mcnemar, percentile_interval, proportion, unseen_share
from ctxgate.analysis.pairs.findings import Difference, Effects, Estimate
from ctxgate.records.settings import Inference

# With fewer pairs, resampling them gives intervals that are far too narrow.
LEAST_PAIRS = 20

# Whether each item was answered rightly, by condition.
Hits = dict[str, np.ndarray]


def accuracies(hits: Hits, items: int, settings: Inference) -> Effects:
    accuracy = {name: proportion(found.sum(), len(found), settings.confidence) for name, found in hits.items()}
    return Effects(items=items, accuracy=accuracy)


def assist_effects(hits: Hits, settings: Inference, random: np.random.Generator) -> Effects:
    found = accuracies(hits, len(hits["source"]), settings)
    if not found.items:
        return found
    draws = dict(zip(hits, resampled_means(list(hits.values()), settings, random), strict=True))

    def between(first: str, second: str) -> Difference:
        return difference(hits[first], hits[second], draws[first] - draws[second], settings)

    found.gain, found.gap = between("assist", "target"), between("source", "target")
    if "unrelated" in hits:
        found.unrelated_gain, found.gain_over_unrelated = between("unrelated", "target"), between("assist", "unrelated")
    found.recovery = _recovery(found.gain, found.gap, draws, found.items, settings)
    return found


def correct_together(tests: list[Difference]) -> None:
    for test, adjusted in zip(tests, holm([test.mcnemar_p for test in tests]), strict=True):
        test.p_holm = adjusted


def correct_over_languages(found: list[Effects], settings: Inference) -> None:
    """Each kind of difference is one family. Recovery keeps its interval only where the corrected gap holds."""
    for name in ("gap", "gain", "unrelated_gain", "gain_over_unrelated"):
        correct_together([test for effects in found if (test := getattr(effects, name))])
    for effects in found:
        if effects.gap and effects.recovery and effects.gap.p_holm > 1 - settings.confidence:
            effects.recovery.interval = None


def resampled_means(columns: list[np.ndarray], settings: Inference, random: np.random.Generator) -> np.ndarray:
    """Items with the same pattern of results are interchangeable, so resampling them is one multinomial draw."""
    patterns, counts = np.unique(np.array(columns, float).T, axis=0, return_counts=True)
    size = counts.sum()
    return (random.multinomial(size, counts / size, settings.resamples) @ patterns / size).T


def estimate(value: float, draws: np.ndarray, items: int, settings: Inference) -> Estimate:
    interval = difference_interval(draws, items, settings.confidence) if items >= LEAST_PAIRS else None
    return Estimate(value=value, interval=interval)


def difference(first: np.ndarray, second: np.ndarray, draws: np.ndarray, settings: Inference) -> Difference:
    only_first, only_second = int((first & ~second).sum()), int((second & ~first).sum())
    p = mcnemar(only_first, only_second)
    return Difference(
        **dict(estimate((only_first - only_second) / len(first), draws, len(first), settings)),
        only_first=only_first,
        only_second=only_second,
        mcnemar_p=p,
        p_holm=p,
    )


def _recovery(gain: Difference, gap: Difference, draws: Hits, items: int, settings: Inference) -> Estimate:
    if gap.value <= 0:
        return Estimate(value=None, interval=None)
    value = gain.value / gap.value
    # A gap that rests on a few pairs can have a bootstrap interval above 0 and still fail the exact test.
    if gap.interval is None or (gap.interval[0] or 0) <= 0 or gap.mcnemar_p > 1 - settings.confidence:
        return Estimate(value=value, interval=None)
    gaps = draws["source"] - draws["target"]
    shares = (draws["assist"] - draws["target"]) / np.where(gaps > 1e-12, gaps, np.nan)
    low, high = percentile_interval(shares, settings.confidence)
    if low is not None and high is not None and high - low < 1e-9:
        doubt = unseen_share(items, settings.confidence) / gap.value
        low, high = value - doubt, value + doubt
    return Estimate(value=value, interval=[low, high])
