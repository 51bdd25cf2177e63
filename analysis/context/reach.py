"""One model's effective context under many draws of all that is uncertain about it.

A draw resamples the items, and gives not one value but the two measured lengths between which the crossing then lies,
so nothing is assumed of the curve between them. Where the curve never falls, a draw also takes another sample of the
text that sets the model's ceiling.
"""

from dataclasses import dataclass

import numpy as np

from ctxgate.analysis.effective import Crossings, EffectiveContext, crossings, isotonic
from ctxgate.analysis.inference import Interval, ItemBootstrap, percentile_interval

# With fewer items, resampling them says nothing of how items differ.
LEAST_ITEMS = 4
# A ceiling moves by about this much with a few tokens of template or wording, so it is never known more closely.
CEILING_DOUBT = 0.01


@dataclass(frozen=True)
class Reach:
    estimate: EffectiveContext
    sample: Crossings  # of the sample itself, then of the sample without each item in turn, then of the resamples
    low: np.ndarray  # for each draw
    high: np.ndarray
    window_limited: np.ndarray


def interval_of(low: np.ndarray, high: np.ndarray, estimate: float, confidence: float) -> Interval:
    """Each limit takes the less favourable end of the draws."""
    least, most = percentile_interval(low, confidence)[0], percentile_interval(high, confidence)[1]
    return [None if least is None else min(least, estimate), None if most is None else max(most, estimate)]


class FittedCurves:
    """The non-increasing fit to one model's accuracy, under each weighting of the items."""

    def __init__(
        self, lengths: np.ndarray, correct: np.ndarray, total: np.ndarray, bootstrap: ItemBootstrap, anchor: int
    ) -> None:
        """`correct` and `total` count the prompts that fit the window, by item and length."""
        self._bootstrap, self._anchor = bootstrap, anchor
        # Past the anchor, overflow pulls accuracy to 0; interpolating towards that would measure the grid's spacing.
        inside = (lengths <= anchor) & (total.sum(axis=0) > 0)
        self.lengths, correct, total = lengths[inside], correct[:, inside], total[:, inside]
        items = len(correct)
        without_one = 1 - np.eye(items) if items > 1 else np.empty((0, 1))
        weights = np.vstack([np.ones(items), without_one, bootstrap.weights])
        self.first_draw = 1 + len(without_one)
        hits, sizes = weights @ correct, weights @ total
        # Where only items that overflow were drawn, a length weighs next to nothing.
        hits = np.where(sizes == 0, 1e-6 * hits[0] / sizes[0], hits)
        self._fits = isotonic(hits, np.maximum(sizes, 1e-6))

    @property
    def base_accuracies(self) -> np.ndarray:
        """At the shortest length, under each weighting. The first is the sample's own."""
        return self._fits[:, 0]

    def reach(self, threshold: np.ndarray | float, ceiling: int, text_factors: np.ndarray) -> Reach:
        found = crossings(self.lengths, self._fits, threshold)
        estimate, draws, last = found.reading(0, self._anchor), slice(self.first_draw, None), self.lengths[-1]
        chars = found.chars[draws]
        widened = self._bootstrap.widen(chars, estimate.chars or self.lengths[0], log=True)
        # A curve that never falls may do so anywhere between the last length and the ceiling.
        after = np.where(found.never_falls[draws], ceiling, found.after[draws])
        never_falls = widened >= last
        low = np.where(never_falls, last, widened * found.before[draws] / chars)
        high = np.where(never_falls, ceiling, np.minimum(widened * after / chars, ceiling))
        limited = never_falls & (last == self._anchor)
        scale = np.where(limited, text_factors, 1)
        starts_below = np.isnan(chars)
        # Nothing was measured below the shortest length, so a draw that goes there has no lower limit.
        low = np.where(starts_below | (widened < self.lengths[0]), 0, low * scale)
        high = np.where(starts_below, self.lengths[0], high * scale)
        return Reach(estimate, found, low, high, limited)


class TextDraws:
    """Other samples of the text behind the ceilings, drawn once so that every model meets the same ones."""

    def __init__(self, samples: int, items: int, resamples: int, random: np.random.Generator) -> None:
        self._samples = samples
        self._chosen = random.integers(samples, size=(resamples, min(items, samples)))
        self._bootstrap = ItemBootstrap(samples, resamples, random)

    def factors(self, ceiling: int, text_samples: list[int], own: np.random.Generator) -> np.ndarray:
        """For each draw, what the ceiling would have been as a multiple of what it is."""
        logs = np.log(np.array(text_samples[: self._samples]) / ceiling)
        worst = logs[self._chosen].min(axis=1)
        # The samples are themselves a sample: their mean is uncertain, and so is their spread.
        shift = self._bootstrap.weights @ logs / len(logs) - logs.mean()
        widened = self._bootstrap.widen(worst + shift, logs.mean()) if len(logs) > 1 else worst
        return np.exp(np.clip(widened, -5, 5) + own.uniform(-CEILING_DOUBT, CEILING_DOUBT, len(worst)))
