"""How wide the interval of an effective context is likely to be, before any model has run."""

import itertools
import math
from dataclasses import dataclass
from statistics import median

from scipy.special import stdtrit

from ctxgate.analysis.context.reach import LEAST_ITEMS
from ctxgate.harness.designs.context.refinement import CROSSING_GAP, SHARP_GAP
from ctxgate.records.settings import ContextInference
from ctxgate.tasks.context import MOST_ITEMS

# How a model may fail: the factor in length over which its accuracy sinks from 0.85 to 0.50.
FADES = {"at once": 1.0, "quickly": 1.5, "slowly": 4.0}
_LOGITS_OF_A_FADE = math.log(0.85 / 0.15)
# How alike one item's answers at different depths are taken to be.
DEPTH_CORRELATION = 0.25


@dataclass(frozen=True)
class Precision:
    settings: ContextInference
    depths_an_item: int
    lengths: list[int]
    refines: bool

    def margin(self, items: int, fade: float) -> float | None:
        """The interval runs from about the estimate / (1 + margin) to the estimate × (1 + margin)."""
        if items < LEAST_ITEMS or (len(self.lengths) < 2 and not self.refines):
            return None
        accuracy = min(self.settings.primary, 0.95)
        answers = items * self.depths_an_item / (1 + (self.depths_an_item - 1) * DEPTH_CORRELATION)
        # On a logistic curve, the error of an accuracy over the curve's slope is the error of the log of a length.
        error = math.log(fade) / _LOGITS_OF_A_FADE / math.sqrt(accuracy * (1 - accuracy) * answers)
        quantile = stdtrit(items - 1, (1 + self.settings.confidence) / 2)
        return math.exp(quantile * error + math.log(self._gap(fade)) / 2) - 1

    def items_for(self, wanted: float, fade: float) -> int | None:
        """None if no allowed number of items is enough."""
        counts = range(LEAST_ITEMS, MOST_ITEMS + 1)
        return next((items for items in counts if (self.margin(items, fade) or math.inf) <= wanted), None)

    def _gap(self, fade: float) -> float:
        """The factor between the two measured lengths that hold a limit of the interval."""
        if self.refines:
            return SHARP_GAP if fade == 1 else CROSSING_GAP
        return median(after / before for before, after in itertools.pairwise(self.lengths))
