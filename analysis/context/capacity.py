"""Effective contexts and the within-window contrast, in one task and language."""

from functools import cache, cached_property

import numpy as np

from ctxgate.analysis.context.counts import Outcomes
from ctxgate.analysis.context.findings import Contrast, Effective, Relative
from ctxgate.analysis.context.ratios import Side
from ctxgate.analysis.context.reach import LEAST_ITEMS, FittedCurves, Reach, TextDraws, interval_of
from ctxgate.analysis.effective import Status, other_readings
from ctxgate.analysis.inference import (
    Interval,
    ItemBootstrap,
    difference_interval,
    p_negative,
    percentile_interval,
)
from ctxgate.records.digests import stream
from ctxgate.records.manifest import ContextManifest

# Counting cut-off answers as correct moves an effective context if it raises it by more than this factor.
NOTABLE_MOVE = 1.05


class Capacity:
    def __init__(self, manifest: ContextManifest, task: str, language: str, outcomes: dict[str, Outcomes]) -> None:
        self._manifest, self._settings = manifest, manifest.analysis
        self._outcomes = {model: found.joined(manifest.tasks[task].balanced_in) for model, found in outcomes.items()}
        self._task, self._language = task, language
        self._ceilings, self._chance = manifest.task_ceilings[task][language], manifest.tasks[task].chance
        self.items = next(iter(self._outcomes.values())).items
        resamples = self._settings.resamples
        self._bootstrap = ItemBootstrap(self.items, resamples, self._random("capacity"))
        samples = min(len(ceiling.text_samples) for ceiling in self._ceilings.values())
        self._text = TextDraws(samples, self.items, resamples, self._random("text"))
        self._curves, self._reach, self._text_factors = cache(self._fit), cache(self._draw), cache(self._draw_text)

    def effective(self, model: str, threshold: float) -> Effective:
        reach, outcomes = self._reach(model, threshold, False), self._outcomes[model]
        chars, status = self._reading(model, reach, threshold)
        finished = self._lenient(model, threshold).estimate.chars if threshold > self._chance else None
        return Effective(
            model=model,
            task=self._task,
            language=self._language,
            threshold=threshold,
            chars=chars,
            status=status,
            interval=None if chars is None else self._interval(reach.low, reach.high, chars),
            ceiling=self._ceilings[model].chars,
            anchor=self._anchor(model),
            readings=self._readings(model, threshold),
            unfinished_answers=int(outcomes.unfinished.sum()),
            chars_if_finished=finished if finished and finished > NOTABLE_MOVE * (chars or 0) else None,
        )

    def relative(self, model: str) -> Relative:
        """Each draw has a threshold of its own, because the accuracy in the shortest context is uncertain too."""
        curves = self._curves(model, False)
        thresholds = self._settings.relative * curves.base_accuracies
        reach = curves.reach(thresholds, self._ceilings[model].chars, self._text_factors(model))
        chars, status = self._reading(model, reach, thresholds[0])
        return Relative(
            model=model,
            task=self._task,
            language=self._language,
            base_length=curves.lengths[0],
            base_accuracy=curves.base_accuracies[0],
            threshold=thresholds[0],
            chars=chars,
            status=status,
            interval=None if chars is None else self._interval(reach.low, reach.high, chars),
        )

    def side(self, model: str, threshold: float) -> Side:
        return Side(
            model=model,
            task=self._task,
            language=self._language,
            threshold=threshold,
            items=self.items,
            ceiling=self._ceilings[model].chars,
            anchor=self._anchor(model),
            reach=self._reach(model, threshold, False),
            if_finished=self._lenient(model, threshold),
            readings=self._readings(model, threshold),
        )

    def contrast(self, first: str, second: str) -> Contrast:
        """Accuracy of `first` minus `second` at the largest length that both were asked, and both fit."""
        found = Contrast(models=[first, second], task=self._task, language=self._language, items=self.items)
        both = [self._outcomes[first], self._outcomes[second]]
        ours, theirs = (outcomes.lengths[outcomes.answered.all(axis=(0, 2))] for outcomes in both)
        shared = np.intersect1d(ours, theirs)
        if not len(shared) or self._failed_task(first) or self._failed_task(second):
            return found
        columns = [outcomes.lengths.tolist().index(shared[-1]) for outcomes in both]
        a, b = (outcomes.correct[:, column] for outcomes, column in zip(both, columns, strict=True))
        differences = a.mean(axis=1) - b.mean(axis=1)
        found.length, found.difference = int(shared[-1]), float(differences.mean())
        found.only_first, found.only_second = int((a & ~b).sum()), int((b & ~a).sum())
        bootstrap = self._contrast_bootstrap
        draws = bootstrap.weights @ differences / self.items
        found.plain_interval = percentile_interval(draws, self._settings.confidence)
        if self.items >= LEAST_ITEMS:
            # Lengths that end where a model fails let the answers choose this one, so all that could be are counted.
            looks = len(shared) if self._manifest.tasks[self._task].doubles else 1
            widened = np.clip(bootstrap.widen(draws, found.difference), -1, 1)
            found.interval = difference_interval(widened, self.items, 1 - (1 - self._settings.confidence) / looks)
            found.test = "sign-flip" if np.ptp(differences) < 1e-12 else "paired t"
            if_finished = differences + both[0].unfinished[:, columns[0]].mean(axis=1)
            found.p = min(looks * p_negative(differences), 1)
            found.p_if_finished = max(found.p, min(looks * p_negative(if_finished), 1))
        return found

    @cached_property
    def _contrast_bootstrap(self) -> ItemBootstrap:
        return ItemBootstrap(self.items, self._settings.resamples, self._random("contrast"))

    def _failed_task(self, model: str) -> bool:
        return (self._task, self._language, model) in self._manifest.failed_tasks

    def _reading(self, model: str, reach: Reach, threshold: float) -> tuple[float | None, Status]:
        if self._failed_task(model):
            return None, "task-failed"
        if threshold <= self._chance:
            return None, "within-chance"
        return reach.estimate.chars, reach.estimate.status

    def _lenient(self, model: str, threshold: float) -> Reach:
        """With the answers that were cut off or empty counted as correct."""
        return self._reach(model, threshold, bool(self._outcomes[model].unfinished.any()))

    def _draw(self, model: str, threshold: float, lenient: bool) -> Reach:
        return self._curves(model, lenient).reach(threshold, self._ceilings[model].chars, self._text_factors(model))

    def _fit(self, model: str, lenient: bool) -> FittedCurves:
        outcomes = self._outcomes[model]
        correct = outcomes.correct | outcomes.unfinished if lenient else outcomes.correct
        counts = correct.sum(axis=2), outcomes.answered.sum(axis=2)
        return FittedCurves(outcomes.lengths, *counts, self._bootstrap, self._anchor(model))

    def _draw_text(self, model: str) -> np.ndarray:
        ceiling = self._ceilings[model]
        return self._text.factors(ceiling.chars, ceiling.text_samples, self._random("ceiling", model))

    def _interval(self, low: np.ndarray, high: np.ndarray, estimate: float) -> Interval | None:
        return interval_of(low, high, estimate, self._settings.confidence) if self.items >= LEAST_ITEMS else None

    def _anchor(self, model: str) -> int:
        return round(self._manifest.anchor * self._ceilings[model].chars)

    def _readings(self, model: str, threshold: float) -> dict[str, float | None]:
        outcomes = self._outcomes[model]
        correct, known = outcomes.correct.sum(axis=(0, 2)), outcomes.known.sum(axis=(0, 2))
        return other_readings(outcomes.lengths[known > 0], correct[known > 0] / known[known > 0], threshold)

    def _random(self, purpose: str, *more: str) -> np.random.Generator:
        return stream(self._manifest.seed, purpose, self._task, self._language, *more)
