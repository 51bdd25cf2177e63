"""`lengths = "auto"`: the lengths double until a model has clearly failed, or its window is full."""

import itertools
from collections.abc import Sequence

from ctxgate.analysis.effective import is_below
from ctxgate.analysis.inference import wilson
from ctxgate.records.settings import ContextInference

FIRST = 250
# A length closer than this factor to the baseline or to the anchor would tell nothing new.
LEAST_STEP = 1.2
# A model that stays between the primary threshold and the lowest is followed for so many lengths.
PATIENCE = 3


def doubling_lengths(baseline: int, anchor: int) -> list[int]:
    """Up to the anchor, they are the same for every model and language."""
    doubled = itertools.takewhile(
        lambda length: LEAST_STEP * length < anchor, (FIRST * 2**n for n in itertools.count())
    )
    return [*(length for length in doubled if length > LEAST_STEP * baseline), anchor]


def has_clearly_failed(counts: Sequence[tuple[int, int]], settings: ContextInference, chance: float) -> bool:
    """`counts` gives the correct answers and the prompts at each length so far, shortest first."""
    accuracies = [correct / total for correct, total in counts if total]
    misses = sum(1 for _ in itertools.takewhile(lambda found: is_below(found, settings.primary), reversed(accuracies)))
    if not misses:
        return False
    correct, total = map(sum, zip(*counts[-misses:], strict=True))
    if not total or wilson(correct, total, settings.confidence)[1] >= settings.primary:
        return False
    return misses >= PATIENCE or bool(is_below(accuracies[-1], settings.lowest_above(chance)))
