"""How many tokens a task's prompts take at each length, for a model whose tokenizer only its server has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ctxgate.tasks.context import ContextTask
from ctxgate.tasks.contract import Text

# The server counts so many items, in contexts of up to so many characters.
ITEMS, LONGEST = 6, 16_000
# The longest of them fills about this share of a small window.
WINDOW_SHARE = 0.8

# The tokens of each text; None if one of them is too long for the server.
Counts = Callable[[Sequence[Text]], list[int] | None]


@dataclass(frozen=True)
class TokenLine:
    lengths: list[int]
    counts: np.ndarray  # by length and item

    def tokens(self, length: int) -> int:
        """For an average item. Beyond the measured lengths, the line goes on as it ended."""
        beyond = max(length - self.lengths[-1], 0) * self._rates.mean()
        return round(np.interp(length, self.lengths, self.counts.mean(axis=1)) + beyond)

    def ceilings(self, limit: int) -> list[int]:
        """Of each item. Text evens out over a context that is longer than those measured, so they lie closer there."""
        own = np.maximum(self.lengths[-1] + (limit - self.counts[-1]) / self._rates, 1)
        spread = np.sqrt(min(self.lengths[-1] / own.mean() + 1 / len(own), 1))
        return [int(chars) for chars in own.mean() * (own / own.mean()) ** spread]

    @property
    def _rates(self) -> np.ndarray:
        return np.maximum(self.counts[-1] - self.counts[-2], 1) / (self.lengths[-1] - self.lengths[-2])


def measure_line(counts: Counts, task: ContextTask, items: int, ceiling_guess: int) -> TokenLine | None:
    """On some of the first `items` items. None if not even a short context fits."""
    chosen = sorted({item * items // ITEMS for item in range(ITEMS)})

    def at(length: int) -> list[int] | None:
        return counts([task.text(item, length, task.settings.depths_of(item)[0]) for item in chosen])

    length = max(min(round(WINDOW_SHARE * ceiling_guess), LONGEST), task.shortest + 20)
    while length > task.shortest and (longest := at(length)) is None:
        length = length * 2 // 3
    if length <= task.shortest:
        return None
    # A short context is mostly the task's own facts, which take other tokens than prose.
    shorter = sorted({task.shortest, max(length // 4, task.shortest)})
    found = [*map(at, shorter), longest]
    return None if None in found else TokenLine([*shorter, length], np.array(found))
