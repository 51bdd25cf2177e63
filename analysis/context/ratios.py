"""The ratio of two effective contexts: of two models in one language, or of one model in two languages."""

from dataclasses import dataclass

import numpy as np

from ctxgate.analysis.context.findings import Bound, Ratio
from ctxgate.analysis.context.reach import LEAST_ITEMS, Reach, interval_of
from ctxgate.analysis.inference import p_above, percentile_interval


@dataclass(frozen=True)
class Side:
    """One model's effective context in one task and language, at one threshold."""

    model: str
    task: str
    language: str
    threshold: float
    items: int
    ceiling: int
    anchor: int
    reach: Reach
    if_finished: Reach  # with the answers that were cut off or empty counted as correct
    readings: dict[str, float | None]


def ratio(a: Side, b: Side, confidence: float) -> Ratio:
    ours, theirs = _aligned_samples(a, b)
    ceiling_ratio = a.ceiling / b.ceiling
    # Two anchors are in the ratio of their ceilings but for rounding, which must not move a verdict.
    ratios = np.where((ours == a.anchor) & (theirs == b.anchor), ceiling_ratio, ours / theirs)
    first_draw = len(ratios) - len(a.reach.low)
    value, plain_draws = _number(ratios[0]), ratios[first_draw:]
    found = Ratio(
        models=[a.model, b.model],
        task=a.task,
        language=a.language,
        languages=[a.language, b.language],
        threshold=a.threshold,
        items=min(a.items, b.items),
        ratio=value,
        ceiling_ratio=ceiling_ratio,
        undefined_draws=float(np.isnan(plain_draws).mean()),
        readings={
            name: chars / other if chars and (other := b.readings[name]) else None for name, chars in a.readings.items()
        },
        without_each_item=[_number(without) for without in ratios[1:first_draw]],
    )
    if value is None:
        return found
    found.bound, found.accuracy_factor = _bound(a.reach, b.reach), value / ceiling_ratio
    found.plain_interval, found.plain_p = percentile_interval(plain_draws, confidence), p_above(plain_draws, 1)
    if found.items >= LEAST_ITEMS:
        low, high = _draws(a.reach, b.reach)
        # Answers that were cut off may have been right, which would favour the side that gave them.
        lowest = np.minimum(low, _draws(a.reach, b.if_finished)[0])
        highest = np.maximum(high, _draws(a.if_finished, b.reach)[1])
        found.interval = interval_of(low, high, value, confidence)
        found.interval_if_finished = interval_of(lowest, highest, value, confidence)
        found.p, found.p_if_finished = (max(p_above(draws, 1), 0.5 * (value <= 1)) for draws in (low, lowest))
    return found


def _aligned_samples(a: Side, b: Side) -> tuple[np.ndarray, np.ndarray]:
    """Two models share their items. Two languages do not, so while one leaves out an item, the other stays whole."""
    ours, theirs = a.reach.sample.chars, b.reach.sample.chars
    if a.language == b.language:
        return ours, theirs
    our_items, their_items = (len(chars) - len(a.reach.low) - 1 for chars in (ours, theirs))
    return np.insert(ours, 1 + our_items, [ours[0]] * their_items), np.insert(theirs, 1, [theirs[0]] * our_items)


def _draws(a: Reach, b: Reach) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most that a / b is in each draw. Two sides that fill their windows compare by those alone."""
    both = a.window_limited & b.window_limited
    with np.errstate(divide="ignore"):
        return np.where(both, a.high / b.high, a.low / b.high), np.where(both, a.high / b.high, a.high / b.low)


def _bound(a: Reach, b: Reach) -> Bound:
    first, second = a.estimate.status, b.estimate.status
    if first == "crossed":
        return "estimate" if second == "crossed" else "upper"
    if second == "crossed":
        return "lower"
    return "ceilings" if first == second == "window-limited" else "open"


def _number(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
