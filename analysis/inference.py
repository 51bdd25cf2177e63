"""Intervals and tests that both kinds of study use."""

import math
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel
from scipy import special  # scipy.stats has these tests too, but takes half a second to import

# A limit of None is unbounded: too many draws had no value.
Interval = list[float | None]


class Proportion(BaseModel):
    correct: int
    total: int
    accuracy: float | None
    interval: Interval | None


def wilson(correct: int, total: int, confidence: float = 0.95) -> tuple[float, float]:
    z = float(special.ndtri((1 + confidence) / 2))
    centre = (correct + z**2 / 2) / (total + z**2)
    half = z * math.sqrt(correct * (total - correct) / total + z**2 / 4) / (total + z**2)
    return centre - half if correct else 0.0, centre + half if correct < total else 1.0


def proportion(correct: int, total: int, confidence: float) -> Proportion:
    correct, total = int(correct), int(total)
    if not total:
        return Proportion(correct=0, total=0, accuracy=None, interval=None)
    limits: Interval = list(wilson(correct, total, confidence))
    return Proportion(correct=correct, total=total, accuracy=correct / total, interval=limits)


def unseen_share(items: int, confidence: float) -> float:
    """The largest share of items that could behave otherwise, though none of those drawn did."""
    return 1 - ((1 - confidence) / 2) ** (1 / items)


def difference_interval(draws: np.ndarray, items: int, confidence: float) -> Interval:
    """For a difference in accuracy. Where all items agree, resampling them gives no width, so an exact limit does."""
    low, high = percentile_interval(draws.round(12), confidence)
    if low is None or high is None or low < high:
        return [low, high]
    share = unseen_share(items, confidence)
    return [low - share * (1 + low), high + share * (1 - high)]


def holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def mcnemar(only_first: int, only_second: int) -> float:
    """The exact two-sided test on the discordant pairs."""
    discordant = only_first + only_second
    return min(2 * float(special.bdtr(min(only_first, only_second), discordant, 0.5)), 1.0) if discordant else 1.0


def p_negative(differences: np.ndarray) -> float:
    """One-sided p for a mean below 0: a paired t, or the exact sign-flip test where the differences do not vary."""
    if np.ptp(differences) < 1e-12:
        return 0.5 ** len(differences) if differences[0] < 0 else 1.0
    t = differences.mean() / differences.std(ddof=1) * math.sqrt(len(differences))
    return float(special.stdtr(len(differences) - 1, t))


def percentile_interval(draws: np.ndarray, confidence: float) -> Interval:
    """Undefined draws are kept, and count against each limit in turn."""
    tail, undefined = (1 - confidence) / 2, np.isnan(draws)
    low = np.quantile(np.where(undefined, -np.inf, draws), tail, method="lower")
    high = np.quantile(np.where(undefined, np.inf, draws), 1 - tail, method="higher")
    return [float(limit) if np.isfinite(limit) else None for limit in (low, high)]


def p_above(draws: np.ndarray, null: float) -> float:
    """One-sided p for a value above `null`. Ties and undefined draws fall on the null's side."""
    return float((1 + np.sum(~(draws > null + 1e-12))) / (len(draws) + 1))


class ItemBootstrap:
    """Resamples of whole items, drawn once so that every model meets the same ones."""

    def __init__(self, items: int, resamples: int, random: np.random.Generator) -> None:
        self.weights = random.multinomial(items, np.full(items, 1 / items), size=resamples).astype(float)
        # The bootstrap takes the spread of a few items to be the true one. Scaling each draw by this factor restores
        # the doubt about it: for a mean, it turns the normal interval into Student's.
        self._scale = np.sqrt(items / random.chisquare(items - 1, resamples)) if items > 1 else np.nan

    def widen(self, draws: np.ndarray, estimate: float, *, log: bool = False) -> np.ndarray:
        if log:
            return estimate * np.exp(np.clip(self._scale * np.log(draws / estimate), -50, 50))
        return estimate + self._scale * (draws - estimate)
