"""Arranges one model's outcomes in one task and language by item, length and depth."""

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Outcomes:
    """The arrays of answers have the axes item, length, depth. Models differ in their lengths, but not their items."""

    lengths: np.ndarray
    depths: np.ndarray  # by item: all of the task's depths, or the one at which that item is asked
    correct: np.ndarray
    known: np.ndarray  # not missing
    fits: np.ndarray
    unfinished: np.ndarray  # incorrect, but cut off or empty

    @property
    def items(self) -> int:
        return len(self.correct)

    @property
    def answered(self) -> np.ndarray:
        return self.known & self.fits

    def joined(self, size: int) -> "Outcomes":
        """Each `size` neighbouring items as one, which has all their depths."""
        arrays = (self.correct, self.known, self.fits, self.unfinished)
        whole = self.items - self.items % size

        def join(array: np.ndarray) -> np.ndarray:
            return np.concatenate([array[offset:whole:size] for offset in range(size)], axis=-1)

        return Outcomes(self.lengths, join(self.depths), *map(join, arrays))


def arrange(samples: pd.DataFrame) -> Outcomes:
    """`samples` holds no controls."""
    ordered = samples.sort_values(["item", "length", "depth"])
    lengths, items = np.unique(ordered["length"].to_numpy(int)), ordered["item"].nunique()
    shape = (items, len(lengths), len(ordered) // max(items * len(lengths), 1))
    depths = ordered["depth"].to_numpy(float).reshape(shape)[:, :1].reshape(items, shape[2])
    outcomes = ordered["outcome"].to_numpy().reshape(shape)
    empty = ordered["empty"].to_numpy().reshape(shape)
    return Outcomes(
        lengths,
        depths,
        correct=outcomes == "correct",
        known=outcomes != "missing",
        fits=outcomes != "overflow",
        unfinished=(outcomes == "cut-off") | (empty & (outcomes != "correct")),
    )
