"""One task in one language: its lengths, its samples, and the rounds in which a model is asked them."""

import math
from collections.abc import Iterable
from functools import cache, partial
from typing import Any

import numpy as np

from ctxgate.harness.designs.context.doubling import doubling_lengths, has_clearly_failed
from ctxgate.harness.designs.context.lengths import grid_lengths
from ctxgate.harness.designs.context.measures import MeasuredCeiling, SeriesMeasures
from ctxgate.harness.designs.context.refinement import CROSSING_GAP, further_lengths
from ctxgate.harness.designs.contract import Sample, Scores
from ctxgate.harness.study.schema import ContextStudy
from ctxgate.tasks.context import ContextTask
from ctxgate.tasks.contract import Text

CONTROL = 0
# For projections: the lengths that further rounds add, and how far past its crossing a model has clearly failed.
USUALLY_ADDED, USUAL_OVERSHOOT = 6, 3


class Series:
    def __init__(
        self,
        name: str,
        task: ContextTask,
        study: ContextStudy,
        measures: SeriesMeasures,
        ceilings: dict[str, MeasuredCeiling],
    ) -> None:
        self.name, self.task, self.language = name, task, task.material.language
        self._study, self._measures = study, measures
        self.ceilings, self._items = ceilings, range(study.tasks[name].settings.items)
        self._doubles, self._refines = task.settings.lengths == "auto", study.refines(name)
        self.grid = measures.grid = self._grid()
        measures.baseline = max(measures.baseline or min(study.gates.tiny_chars, self.grid[0]), task.shortest)
        # The registered protocol has no baseline; its grid is all that it asks.
        self.baseline = self.grid[0] if study.registered else measures.baseline
        self.samples_at = cache(self._samples_at)
        self.failed: set[str] = set()
        """The models that fail the task itself."""
        self._last: dict[str, int] = {}  # by model: the length beyond which nothing is asked

    def anchor(self, model: str) -> int:
        return round(self._study.anchor * self.ceilings[model].chars)

    def example(self) -> Text:
        """The first item in a tiny context."""
        return self.task.text(0, self._measures.baseline, len(self.task.settings.depths) // 2)

    def fixed_samples(self) -> list[Sample]:
        return self._samples([CONTROL, self.baseline, *self.grid])

    def samples(self, model: str) -> list[Sample]:
        return self._samples([CONTROL, *self._lengths(model)])

    def next(self, model: str, scores: Scores) -> list[Sample]:
        """First the baseline, then the grid unless the model fails the task itself, then rounds near the crossing."""
        self.failed.discard(model)
        self._last.pop(model, None)
        started = self._has_answers_beyond(self.baseline, model, scores)
        if not (self._study.registered or started) and (due := self._try_task(model, scores)):
            return due
        if self._doubles and model not in self.failed and (due := self._double(model, scores)):
            return due
        if due := self._unscored([CONTROL, *self._lengths(model)], scores):
            return due
        if not self._refines or model in self.failed:
            return []
        further = self._further_lengths(model, scores)
        self._add(model, further)
        return self._unscored(further, scores)

    def times_asked(self, model: str, fails_at: float) -> dict[str, float]:
        """The further rounds cost about as much as so many more of the length nearest to the crossing."""
        reach, lengths = fails_at * self.anchor(model), self._lengths(model)
        found: dict[str, float] = {}
        nearest = min(lengths, key=lambda length: abs(math.log(length / reach)))
        for length in lengths:
            asked = not self._doubles or length <= max(USUAL_OVERSHOOT * reach, self.baseline)
            times = asked + (USUALLY_ADDED if self._refines and length == nearest else 0)
            found |= {sample.id: float(times) for sample in self.samples_at(length)}
        return found

    def _grid(self) -> list[int]:
        settings, study, measures = self.task.settings, self._study, self._measures
        ceilings = [ceiling.chars for ceiling in self.ceilings.values()]
        measures.smallest_ceiling = measures.smallest_ceiling or min(ceilings)
        if self._doubles:
            return sorted({length for model in self.ceilings for length in self._doubling(model)})
        return settings.listed_lengths or grid_lengths(
            ceilings,
            settings.smaller,
            settings.larger,
            study.anchor,
            study.merge_within,
            shortest=self.task.shortest,
            smallest=measures.smallest_ceiling,
            earlier=measures.grid,
        )

    def _doubling(self, model: str) -> list[int]:
        return doubling_lengths(max(self._study.gates.tiny_chars, self.task.shortest), self.anchor(model))

    def _grid_of(self, model: str) -> list[int]:
        return self._doubling(model) if self._doubles else self.grid

    def _has_answers_beyond(self, length: int, model: str, scores: Scores) -> bool:
        """A study that grows may decide otherwise than it did, but never sets aside lengths that it has asked."""
        longer = self._samples(other for other in self._grid_of(model) if other > length)
        return any(scores.get(sample.id, "overflow") != "overflow" for sample in longer)

    def _double(self, model: str, scores: Scores) -> list[Sample]:
        """The samples of the next length, unless the model has clearly failed at those before."""
        counts = []
        for length in sorted({self.baseline, *self._grid_of(model)}):
            if due := self._unscored([CONTROL, length], scores):
                return due
            correct, total = self._counts(length, scores)
            counts.append((int(correct.sum()), int(total.sum())))
            failed = has_clearly_failed(counts, self._study.analysis, self.task.chance)
            if failed and not self._has_answers_beyond(length, model, scores):
                self._last[model] = length
                break
        return []

    def _try_task(self, model: str, scores: Scores) -> list[Sample]:
        """The samples still needed to tell whether the model can do the task at all."""
        tiny = [length for length in self._lengths(model) if length <= self.baseline]
        if due := self._unscored([CONTROL, *tiny], scores):
            return due
        if all(self._fails_at(length, scores) for length in tiny):
            # The text of even a tiny context may be what it fails at, so the item is also tried alone.
            if tiny[0] > CROSSING_GAP * self.task.shortest:
                self._add(model, [self.task.shortest])
                return self._try_task(model, scores)
            self.failed.add(model)
            self._last[model] = self.baseline
        return []

    def _lengths(self, model: str) -> list[int]:
        added = (n for n in self._measures.added.get(model, []) if self.task.shortest <= n <= self.anchor(model))
        lengths = {self.baseline, *self._grid_of(model), *(n for n in added if self._refines or n < self.baseline)}
        if min(lengths) > self.anchor(model):
            lengths.add(self.anchor(model))
        return sorted(length for length in lengths if length <= self._last.get(model, math.inf))

    def _add(self, model: str, lengths: list[int]) -> None:
        if lengths:
            self._measures.added[model] = sorted({*self._measures.added.get(model, []), *lengths})

    def _further_lengths(self, model: str, scores: Scores) -> list[int]:
        counts = {n: self._counts(n, scores) for n in self._lengths(model) if n <= self.anchor(model)}
        lengths = [length for length, (_, total) in counts.items() if total.any()]
        if not lengths:
            return []
        correct, total = np.array([counts[length] for length in lengths]).swapaxes(0, 1)
        added = len(self._measures.added.get(model, []))
        # Lengths given in characters may step over the anchor, up to which the curve is read.
        last = min(self.anchor(model), self.grid[-1])
        span = self.task.shortest, last if last not in counts else lengths[-1]
        return further_lengths(lengths, correct, total, self._study.analysis.primary, span, added)

    def _fails_at(self, length: int, scores: Scores) -> bool:
        correct, total = self._counts(length, scores)
        return bool(correct.sum() < self._study.analysis.lowest_above(self.task.chance) * total.sum() - 1e-9)

    def _counts(self, length: int, scores: Scores) -> tuple[np.ndarray, np.ndarray]:
        """For each item, its correct answers and its prompts that fit and were answered."""
        outcomes = np.array([scores[sample.id] for sample in self.samples_at(length)]).reshape(len(self._items), -1)
        if self.task.drops_known_items:
            outcomes = outcomes[[scores[control.id] != "correct" for control in self.samples_at(CONTROL)]]
        answered = (outcomes != "overflow") & (outcomes != "missing")
        return (outcomes == "correct").sum(axis=1), answered.sum(axis=1)

    def _unscored(self, lengths: Iterable[int], scores: Scores) -> list[Sample]:
        return [sample for sample in self._samples(lengths) if sample.id not in scores]

    def _samples(self, lengths: Iterable[int]) -> list[Sample]:
        return [sample for length in sorted(set(lengths)) for sample in self.samples_at(length)]

    def _samples_at(self, length: int) -> list[Sample]:
        if length == CONTROL:
            return [self._control(item) for item in self._items]
        depths_of = self.task.settings.depths_of
        return [self._sample(item, length, depth) for item in self._items for depth in depths_of(item)]

    def _control(self, item: int) -> Sample:
        where = {"length": CONTROL, "depth": None, "realised_length": 0, "realised_depth": None}
        return self._made(item, "control", f"{self.language}-controls", where, 0)

    def _sample(self, item: int, length: int, slot: int) -> Sample:
        context, depth = self.task.context(item, length, slot), self.task.settings.depths[slot]
        if len(context.text) != length:
            raise ValueError(f"context() gave {len(context.text)} characters where {length} were asked for")
        where = {"length": length, "depth": depth, "realised_length": length, "realised_depth": round(context.depth, 4)}
        group = f"{self.language}-{self.name}-{context.group}"
        if length <= self.baseline and not self._study.registered:
            group = f"{self.language}-controls"
        return self._made(item, f"{length}/{depth:g}", group, where, slot)

    def _made(self, item: int, ending: str, group: str, where: dict[str, Any], slot: int) -> Sample:
        return Sample(
            id=f"{self.name}/{self.language}/{item}/{ending}",
            task=type(self.task),
            text=partial(self.task.text, item, where["length"], slot),
            target=self.task.items[item].target,
            group=group,
            factors={"task": self.name, "language": self.language, "item": item, **where},
        )
