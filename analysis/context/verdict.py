"""Tests a study's hypotheses, and turns the adjudicated ratio into a verdict."""

import math
from typing import Any

from ctxgate.analysis.context.bands import UNDETERMINED, band, bands_between
from ctxgate.analysis.context.capacity import Capacity
from ctxgate.analysis.context.findings import (
    Contrast,
    ContrastTest,
    Ratio,
    RatioTest,
    Recheck,
    RegisteredReading,
    Verdict,
    Withheld,
)
from ctxgate.analysis.context.ratios import ratio
from ctxgate.analysis.context.reach import LEAST_ITEMS
from ctxgate.analysis.inference import Interval, holm
from ctxgate.records.manifest import ContextManifest
from ctxgate.records.settings import Bands, ContextInference, Hypothesis


def judge_hypotheses(
    manifest: ContextManifest, capacities: dict[tuple[str, str], Capacity], rechecks: list[Recheck]
) -> list[RatioTest | ContrastTest]:
    """One Holm family, at the primary threshold. A claim that cannot be tested keeps its place with p = 1."""
    settings = manifest.analysis
    results = [_result(claim, capacities, settings) for claim in manifest.hypotheses]
    reasons = [_reason_not_to_test(result, rechecks) for result in results]
    for result, reason in zip(results, reasons, strict=True):
        if reason:
            result.p = result.p_if_finished = 1.0
    at_face_value, adjusted = holm([r.p for r in results]), holm([r.p_if_finished for r in results])
    tested = []
    for index, (hypothesis, result) in enumerate(zip(manifest.hypotheses, results, strict=True)):
        supported = adjusted[index] <= settings.alpha
        moved = at_face_value[index] <= settings.alpha and not supported and result.p_if_finished > result.p
        kind = RatioTest if isinstance(result, Ratio) else ContrastTest
        tested.append(
            kind(
                **dict(result),
                predicted=hypothesis.predicted,
                adjudicate=hypothesis.adjudicate,
                withheld=reasons[index] or ("cut-off answers" if moved else None),
                p_holm=adjusted[index],
                supported=supported,
            )
        )
    return tested


def give_verdict(tested: list[RatioTest | ContrastTest], settings: ContextInference) -> Verdict | None:
    entry = next((entry for entry in tested if entry.adjudicate and isinstance(entry, RatioTest)), None)
    if entry is None:
        return None
    bands, withheld = settings.verdict, entry.withheld
    possible = _open_bands(entry, entry.interval_if_finished, bands)
    if not withheld and possible != _open_bands(entry, entry.interval, bands):
        withheld = "cut-off answers"
    if withheld == "failed recheck":
        possible = bands_between(0, math.inf, bands)
    point = band(entry.ratio, bands)
    readings = {name: band(value, bands) for name, value in entry.readings.items()}
    without = [band(value, bands) for value in entry.without_each_item]
    return Verdict(
        label=possible[0] if len(possible) == 1 and not withheld else UNDETERMINED,
        possible=possible,
        withheld=withheld,
        task=entry.task,
        language=entry.language,
        languages=entry.languages,
        models=entry.models,
        ratio=entry.ratio,
        bound=entry.bound,
        interval=entry.interval,
        threshold=settings.primary,
        bands=bands,
        registered=RegisteredReading(
            label=point, ratio=entry.ratio, plain_interval=entry.plain_interval, plain_p=entry.plain_p
        ),
        readings=readings,
        holds_in_readings=list(readings.values()).count(point),
        without_each_needle=without,
        holds_without_any_needle=bool(without) and set(without) == {point},
    )


def _result(
    claim: Hypothesis, capacities: dict[tuple[str, str], Capacity], settings: ContextInference
) -> Ratio | Contrast:
    (first, second), (ours, theirs) = claim.models, (capacities.get((claim.task, code)) for code in claim.languages)
    if ours and theirs and claim.ratio:
        return ratio(ours.side(first, settings.primary), theirs.side(second, settings.primary), settings.confidence)
    if ours and theirs:
        return ours.contrast(first, second)
    # Every item was known without its context, and so dropped.
    where: dict[str, Any] = {"models": claim.models, "task": claim.task, "language": claim.languages[0], "items": 0}
    return Ratio(**where, languages=claim.languages, threshold=settings.primary) if claim.ratio else Contrast(**where)


def _reason_not_to_test(result: Ratio | Contrast, rechecks: list[Recheck]) -> Withheld | None:
    if result.items < LEAST_ITEMS:
        return "too few items"
    if any(not r.passed and r.model in result.models and r.language in result.languages for r in rechecks):
        return "failed recheck"
    if isinstance(result, Ratio):
        return "no ratio" if result.ratio is None else None
    return "no common length" if result.difference is None else None


def _open_bands(entry: Ratio, interval: Interval | None, bands: Bands) -> list[str]:
    """A bound settles only the side that it bounds."""
    low, high = interval or (None, None)
    low = 0 if low is None or entry.bound in ("upper", "open") else low
    high = math.inf if high is None or entry.bound in ("lower", "open") else high
    return bands_between(low, high, bands)
