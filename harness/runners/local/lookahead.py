"""Guesses the next tokens by finding the latest ones earlier in the prompt: answers are mostly copies."""

import numpy as np

LONGEST_MATCH = 8
SHORTEST_MATCH = 2
TOKENS_PER_MATCHED = 2
# With the token before it, a guess fits the narrowest pass.
LONGEST_GUESS = 15


def guess_next(history: np.ndarray, room: int) -> np.ndarray:
    """What followed the longest, earliest match of the end of `history`. A longer match earns a longer guess."""
    if room < 1:
        return history[:0]
    ends, matched = np.flatnonzero(history[:-1] == history[-1]), 1
    while matched < min(LONGEST_MATCH, len(history)):
        reaching = ends[ends >= matched]
        longer = reaching[history[reaching - matched] == history[-1 - matched]]
        if not len(longer):
            break
        ends, matched = longer, matched + 1
    if matched < SHORTEST_MATCH:
        return history[:0]
    return history[ends[0] + 1 :][: min(room, LONGEST_GUESS, matched * TOKENS_PER_MATCHED)]
