"""Chooses the lengths of a further round, around where a model's accuracy falls through the threshold."""

import math

import numpy as np

from ctxgate.analysis.effective import is_below, isotonic

# How far apart, as a factor, the two lengths of a gap may stay. Where accuracy drops at once, or alike in all
# items, the gap is all of the doubt, and closing it settles a verdict. Elsewhere more lengths add little.
SHARP_GAP, CROSSING_GAP, NEARBY_GAP = 1.03, 1.10, 1.25
SHARP_DROP = 0.5
# A gap is nearby if other items might well put the crossing in it: accuracy at its near end is this close.
NEARBY_MARGIN = 0.22
# Lengths added to one curve, after which nearby gaps, and then all gaps, are left as they are.
MOST_FOR_NEARBY, MOST = 12, 30


def further_lengths(
    lengths: list[int], correct: np.ndarray, total: np.ndarray, threshold: float, span: tuple[int, int], added: int
) -> list[int]:
    """`correct` and `total` are by length and item. `span` bounds the lengths, and `added` counts earlier rounds'."""
    fit = isotonic(correct.sum(axis=1)[None], total.sum(axis=1)[None])[0]
    below, (shortest, longest) = is_below(fit, threshold), span
    if added >= MOST:
        return []
    if not below.any():
        return [longest] if longest > lengths[-1] else []
    if below[0]:
        return [shortest] if lengths[0] > CROSSING_GAP * shortest else []
    crossing = int(below.argmax()) - 1
    items_agree = not np.ptp(correct[crossing : crossing + 2], axis=1).any()
    sharp = items_agree or fit[crossing] - fit[crossing + 1] >= SHARP_DROP
    widest = {crossing: SHARP_GAP if sharp else CROSSING_GAP}
    if added < MOST_FOR_NEARBY:
        before = [gap for gap in range(crossing) if fit[gap + 1] <= threshold + NEARBY_MARGIN]
        after = [gap for gap in range(crossing + 1, len(lengths) - 1) if fit[gap] >= threshold - NEARBY_MARGIN]
        wide = [[gap for gap in side if lengths[gap + 1] > NEARBY_GAP * lengths[gap]] for side in (before[::-1], after)]
        widest |= {side[0]: NEARBY_GAP for side in wide if side}
    middles = (
        round(math.sqrt(lengths[gap] * lengths[gap + 1]))
        for gap, factor in widest.items()
        if lengths[gap + 1] > factor * lengths[gap]
    )
    return sorted(set(middles) - set(lengths))
