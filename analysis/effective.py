"""Effective context: where a model's accuracy curve falls through a threshold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

Status = Literal["crossed", "window-limited", "grid-limited", "never-reached", "task-failed", "within-chance"]
READINGS = ("first step", "last step", "plain interpolation")

# Exactly at the threshold passes, even where division leaves 21/30 a hair under 0.70.
_SLACK = 1e-9


@dataclass(frozen=True)
class EffectiveContext:
    chars: float | None
    status: Status


@dataclass(frozen=True)
class Crossings:
    """Where each of many curves first falls below a threshold."""

    chars: np.ndarray  # interpolated; NaN where it starts below, and the last length where it never falls
    before: np.ndarray  # the measured lengths on either side
    after: np.ndarray
    never_falls: np.ndarray

    def reading(self, curve: int, anchor: int) -> EffectiveContext:
        chars = float(self.chars[curve])
        if np.isnan(chars):
            return EffectiveContext(None, "never-reached")
        if not self.never_falls[curve]:
            return EffectiveContext(chars, "crossed")
        return EffectiveContext(chars, "window-limited" if chars == anchor else "grid-limited")


def effective_context(
    lengths: Sequence[int],
    correct: Sequence[int],
    total: Sequence[int] | int,
    *,
    ceiling: int,
    threshold: float = 0.70,
    anchor: float = 0.92,
) -> EffectiveContext:
    """Characters at which the non-increasing fit to accuracy crosses `threshold`, up to `anchor` of the ceiling."""
    order = np.argsort(lengths)
    chars, hits = np.asarray(lengths)[order], np.asarray(correct)[order]
    sizes = np.broadcast_to(total, len(lengths))[order]
    if np.any(hits < 0) or np.any(hits > sizes):
        raise ValueError("each count of correct answers must lie between 0 and its total")
    # Past the anchor, overflow pulls accuracy to 0; interpolating towards that would measure the grid's spacing.
    inside = (chars <= round(anchor * ceiling)) & (sizes > 0)
    if not inside.any():
        return EffectiveContext(None, "never-reached")
    fit = isotonic(hits[None, inside], sizes[None, inside])
    return crossings(chars[inside], fit, threshold).reading(0, round(anchor * ceiling))


def is_below(accuracy: np.ndarray | float, threshold: np.ndarray | float) -> np.ndarray:
    return np.asarray(accuracy < threshold - _SLACK)


def crossings(lengths: np.ndarray, curves: np.ndarray, threshold: np.ndarray | float) -> Crossings:
    """`threshold` is one for all curves, or one for each."""
    below = is_below(curves, np.reshape(threshold, (-1, 1)))
    never_falls = below.sum(axis=1) == 0
    after = np.where(never_falls, len(lengths) - 1, below.argmax(axis=1))
    before = np.where(never_falls, after, np.maximum(after - 1, 0))
    rows = np.arange(len(curves))
    high, low = curves[rows, before], curves[rows, after]
    share = np.clip((high - threshold) / np.maximum(high - low, _SLACK), 0, 1)
    chars = np.round(lengths[before] + share * (lengths[after] - lengths[before]), 6)
    return Crossings(np.where(below[:, 0], np.nan, chars), lengths[before], lengths[after], never_falls)


def isotonic(correct: np.ndarray, total: np.ndarray) -> np.ndarray:
    """The weighted non-increasing fit of every row at once, by the min-max formula; scipy fits one row a call."""
    hits, sizes = (np.ascontiguousarray(counts.T, dtype=float) for counts in (correct, total))
    fit, means = np.full(hits.shape, np.inf), np.empty(hits.shape)
    for start in range(len(hits)):
        # Loops over the few lengths are several times as fast as numpy's accumulation along them.
        pooled_hits = pooled_sizes = np.zeros(len(correct))
        for end in range(start, len(hits)):
            pooled_hits, pooled_sizes = pooled_hits + hits[end], pooled_sizes + sizes[end]
            np.divide(pooled_hits, pooled_sizes, out=means[end])
        best = means[-1]
        for index in reversed(range(start, len(hits))):
            best = np.maximum(best, means[index])
            np.minimum(fit[index], best, out=fit[index])
    return fit.T


def other_readings(lengths: np.ndarray, accuracy: np.ndarray, threshold: float) -> dict[str, float | None]:
    """The three other ways to read a curve. They take raw accuracy at every length."""
    passes = ~is_below(accuracy, threshold)
    unbroken = int(np.cumprod(passes).sum())
    plain = crossings(lengths, accuracy[None], threshold).chars[0]
    values = (
        float(lengths[unbroken - 1]) if unbroken else None,
        float(lengths[passes][-1]) if passes.any() else None,
        float(plain) if unbroken else None,
    )
    return dict(zip(READINGS, values, strict=True))
