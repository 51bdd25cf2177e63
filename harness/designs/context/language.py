"""One language of a context study: builds its tasks from its text, and measures each model's ceilings."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property, partial

from ctxgate.harness.designs.context.doubling import doubling_lengths
from ctxgate.harness.designs.context.lengths import find_ceiling
from ctxgate.harness.designs.context.measures import LanguageMeasures, MeasuredCeiling, SeriesMeasures
from ctxgate.harness.designs.context.series import Series
from ctxgate.harness.designs.context.token_line import LONGEST, TokenLine, measure_line
from ctxgate.harness.designs.contract import Inputs
from ctxgate.harness.inputs.corpora import Collection
from ctxgate.harness.models.codec import Codec
from ctxgate.harness.study.own_code import describe_fault
from ctxgate.harness.study.schema import ContextStudy
from ctxgate.harness.study.task_tables import TaskTable
from ctxgate.records.activity import doing
from ctxgate.records.digests import short_digest
from ctxgate.records.errors import CtxgateError
from ctxgate.tasks.context import ContextSettings, ContextTask, Material
from ctxgate.tasks.contract import Text
from ctxgate.tasks.passages import SHORTEST_PASSAGE, CorpusTooShort, Library

SAMPLE_CHARS = 30_000
LONGEST_PASSAGE = 1_200
# How many further items are drawn to see how far a ceiling depends on the text.
TEXT_SAMPLES_AN_ITEM, LEAST_TEXT_SAMPLES, MOST_TEXT_SAMPLES = 8, 64, 192
# In a very long window the text evens out, so fewer are drawn: about this many characters in all, in at least so many.
TEXT_SAMPLE_CHARS, FEWEST_LONG_SAMPLES = 10_000_000, 12
# A frozen ceiling outlasts a change of wording of up to so many tokens, or so much of the prompt limit.
WORDING_DRIFT_TOKENS, WORDING_DRIFT_SHARE = 16, 0.02


class LanguagePlan:
    def __init__(self, inputs: Inputs, study: ContextStudy, code: str, collections: list[Collection]) -> None:
        self._inputs, self._study, self._code, self.collections = inputs, study, code, collections
        self._wording = study.wording(study.gate_task.task, code)
        self._library = Library(
            [collection.documents for collection in collections], code, self._wording["sentence_end"]
        )
        # Passages must be sized before any prompt exists, so they are sized from an estimate of the ceilings.
        self.estimates = {model: self._estimate(model) for model in study.models}
        self.all_measures = [LanguageMeasures(**found) for found in inputs.measures.get(code, [])]
        self.measures = self._frozen_measures()
        self._other_draws = cache(self._draw_again)
        self.line = cache(self._measure_line)
        with self.explaining_faults():
            for model in study.models:
                if not self.fits(model, self.gate_task, 0, 0, self.gate_task.shortest):
                    raise self.window_too_small(model)
        self._tasks = {name: self._own_task(name, table) for name, table in study.tasks.items()}
        self.series = {name: self._series(name) for name in self._tasks}
        self._other_draws.cache_clear()

    @cached_property
    def gate_task(self) -> ContextTask:
        table = self._study.gate_task
        return self._build(table, self.measures.estimate, [table.settings.items], "smoke")

    def fits(self, model: str, task: ContextTask, item: int, depth: int, length: int) -> bool:
        if self.is_estimated(model):
            return length <= min(self.line(model, task).ceilings(self._inputs.models[model].prompt_limit))
        return self._tokens(model, task.text(item, length, depth)) <= self._inputs.models[model].prompt_limit

    def is_estimated(self, model: str) -> bool:
        return self._inputs.models[model].tokens_are_estimates

    def window_too_small(self, model: str, task: str = "needle") -> CtxgateError:
        message = self._holds_no_item(model, task)
        if self.measures.estimate > self.estimates[model]:
            message += " This run's items were sized for longer windows, so it may also fit with another --run-dir."
        return CtxgateError(message)

    def _holds_no_item(self, model: str, task: str = "needle") -> str:
        return (
            f"languages.{self._code}: a prompt limit of {self._inputs.models[model].prompt_limit} tokens is too small "
            f"for {model} to hold the instruction, one {task} item and its question. Raise the window, or lower "
            "max_new_tokens."
        )

    @contextmanager
    def explaining_faults(self, task: str = "") -> Iterator[None]:
        """Turn a corpus that runs out, and an error in a task of the user's own, into plain messages."""
        try:
            yield
        except CorpusTooShort as short:
            raise self._too_short(short) from None
        except Exception as error:
            if isinstance(error, CtxgateError) or not (task and self._study.tasks[task].own_code):
                raise
            fault = describe_fault(error, restricted=self._code in self._study.restricted_languages)
            raise CtxgateError(f"The task {task} failed while building a prompt in {self._code}: {fault}") from None

    def _frozen_measures(self) -> LanguageMeasures:
        basis = short_digest([self._study.seed, [collection.record.sha256 for collection in self.collections]])
        model_bases = set(map(self._basis, self._study.models))
        measures = next((found for found in self.all_measures if found.holds_for(basis, model_bases)), None)
        if measures is None:
            measures = LanguageMeasures(basis=basis, estimate=min(self.estimates.values()))
            self.all_measures.append(measures)
        measures.follow_renamed({name: short_digest(spec.model_dump()) for name, spec in self._study.models.items()})
        return measures

    def _basis(self, model: str) -> str:
        return short_digest([self._inputs.codecs[model].digest, self._inputs.models[model].prompt_limit])

    def _own_task(self, name: str, table: TaskTable) -> ContextTask:
        settings = table.settings
        shortest = min(self._rough_lengths(settings, self.measures.estimate, settings.smaller))
        measures = self.measures.series.setdefault(name, SeriesMeasures(shortest_planned=shortest))
        # With fewer items than before, all are still built and the first ones asked, so that no prompt moves.
        if settings.items > max(measures.batches, default=0):
            measures.batches.append(settings.items)
        with self.explaining_faults(name):
            return self._build(table, measures.shortest_planned, measures.batches, "")

    def _build(self, table: TaskTable, shortest_planned: int, batches: list[int], variant: str) -> ContextTask:
        material = Material(
            language=self._code,
            wording=self._study.wording(table.task, self._code),
            library=self._library,
            seed=self._study.seed,
            answer_prefix=self._study.answer_prefix,
            passage_chars=min(max(self.measures.estimate // 50, 2 * SHORTEST_PASSAGE), LONGEST_PASSAGE),
            shortest_planned=shortest_planned,
            batches=batches,
            variant=variant,
        )
        return table.task(table.with_items(batches[-1]).settings, material)

    def _series(self, name: str) -> Series:
        task, measures = self._tasks[name], self.measures.series[name]
        if (lengths := task.settings.listed_lengths) and lengths[0] < task.shortest:
            raise CtxgateError(
                f"{name}.lengths: {lengths[0]} characters cannot hold one item in {self._code}, which needs "
                f"{task.shortest}."
            )
        if task.chance >= self._study.analysis.primary:
            raise CtxgateError(
                f"{name}: a guess is right {task.chance:.0%} of the time, which reaches the primary threshold of "
                f"{self._study.analysis.primary:g}. Make the task harder, or raise analysis.primary."
            )
        with self.explaining_faults(name):
            ceilings = {model: self._ceiling(model, name) for model in self._study.models}
            series = Series(name, task, self._study, measures, ceilings)
            series.fixed_samples()
        return series

    def _ceiling(self, model: str, name: str) -> MeasuredCeiling:
        """The frozen one, unless the wording has grown or shrunk so much that it no longer holds."""
        task, measures, basis = self._tasks[name], self.measures.series[name], self._basis(model)
        if self.is_estimated(model):
            scaffold = self.line(model, task).tokens(task.shortest)
        else:
            scaffold = max(self._tokens(model, task.text(item, task.shortest)) for item in range(measures.batches[0]))
        drift = max(WORDING_DRIFT_TOKENS, WORDING_DRIFT_SHARE * self._inputs.models[model].prompt_limit)
        holding = (
            found for found in measures.ceilings if found.basis == basis and abs(found.scaffold - scaffold) <= drift
        )
        ceiling = next(holding, None)
        if ceiling is None:
            with doing(f"finding how much {name} text in {self._code} fits {model}"):
                chars, samples = self._measure_ceiling(model, name)
            ceiling = MeasuredCeiling(chars=chars, text_samples=samples, basis=basis, scaffold=scaffold)
            measures.ceilings.append(ceiling)
        if round(self._study.anchor * ceiling.chars) < task.shortest:
            raise self.window_too_small(model, name)
        return ceiling

    def _measure_ceiling(self, model: str, name: str) -> tuple[int, list[int]]:
        """The worst case over items and depths. The registered protocol has one ceiling for all its tasks."""
        names = list(self._tasks) if self._study.registered else [name]
        tasks = [self._tasks[name] for name in names]
        prompts = [
            partial(self.fits, model, task, item, depth)
            for task in tasks
            for depth in range(len(task.settings.depths))
            for item in range(len(task.items))
            if depth in task.settings.depths_of(item)
        ]
        chars = find_ceiling(prompts, max(task.shortest for task in tasks), self.estimates[model])
        if chars is None:
            raise self.window_too_small(model, name)
        by_task = [] if self._inputs.preview else [self._text_samples(model, name, chars) for name in names]
        return chars, [min(together) for together in zip(*by_task, strict=False)]

    def _text_samples(self, model: str, name: str, ceiling: int) -> list[int]:
        """What the ceiling would be for single items of other draws, from their token counts near this one."""
        limit, found = self._inputs.models[model].prompt_limit, []
        if self.is_estimated(model):
            return self.line(model, self._tasks[name]).ceilings(limit)
        for task in self._other_draws(name):
            length = max(round(self._study.anchor * ceiling), task.shortest)
            texts = [task.text(item, length, item % len(task.settings.depths)) for item in range(len(task.items))]
            for item, tokens in enumerate(map(len, self._inputs.codecs[model].encode_all(texts))):
                around = self._tokens(model, task.text(item, 0)) + self._instruction_tokens(model)
                found.append(max(round(length * (limit - around) / max(tokens - around, 1)), 1))
        return found

    def _draw_again(self, name: str) -> list[ContextTask]:
        """The task under other seeds, the same for every model."""
        measures = self.measures.series[name]
        items = min(measures.batches[0], MOST_TEXT_SAMPLES)
        wanted = min(max(TEXT_SAMPLES_AN_ITEM * items, LEAST_TEXT_SAMPLES), MOST_TEXT_SAMPLES)
        wanted = min(wanted, max(TEXT_SAMPLE_CHARS // self.measures.estimate, FEWEST_LONG_SAMPLES))
        draws = []
        for draw in range(math.ceil(wanted / items)):
            try:
                draws.append(self._build(self._study.tasks[name], measures.shortest_planned, [items], f"text {draw}"))
            except CtxgateError:
                continue  # a corpus with just enough items may not give them under every seed
        return draws or [self._tasks[name]]

    def _measure_line(self, model: str, task: ContextTask) -> TokenLine:
        items = min(task.material.batches[0], len(task.items))
        line = measure_line(partial(self._inputs.server_counts, model), task, items, self.estimates[model])
        if line is None:
            raise self.window_too_small(model)
        return line

    def _tokens(self, model: str, text: Text) -> int:
        return len(self._inputs.codecs[model].encode(text))

    def _instruction_tokens(self, model: str) -> int:
        return self._plain_tokens(model, self._wording["instruction"])

    def _plain_tokens(self, model: str, text: str) -> int:
        codec = self._inputs.codecs[model]
        assert isinstance(codec, Codec)
        return len(codec.plain(text))

    def _estimate(self, model: str) -> int:
        limit, rates = self._inputs.models[model].prompt_limit, []
        around = Text(self._wording["instruction"] + self._wording["code_question"] * 2)
        scaffold = self._server_count(model, around) if self.is_estimated(model) else self._tokens(model, around)
        for collection in self.collections:
            sample = "\n\n".join(document.text[:SAMPLE_CHARS] for document in collection.documents[:50])
            sample = "".join(sample[start : start + 600] for start in range(0, len(sample), len(sample) // 50 + 600))
            if self.is_estimated(model):
                rates.append(self._server_rate(model, around, sample[: min(limit, LONGEST)]))
            else:
                rates.append(self._plain_tokens(model, sample) / len(sample))
        return max(int((limit - scaffold) * len(rates) / sum(rates)), 1)

    def _server_rate(self, model: str, around: Text, sample: str) -> float:
        """Tokens a character, in as much of the sample as the server reads."""
        while not (counts := self._inputs.server_counts(model, [Text(around.message + sample)])):
            if not (sample := sample[: len(sample) // 2]):
                raise CtxgateError(self._holds_no_item(model))
        return max(counts[0] - self._server_count(model, around), 1) / len(sample)

    def _server_count(self, model: str, text: Text) -> int:
        if not (counts := self._inputs.server_counts(model, [text])):
            raise CtxgateError(self._holds_no_item(model))
        return counts[0]

    def _rough_lengths(self, settings: ContextSettings, ceiling: int, shares: list[float]) -> list[int]:
        if settings.lengths == "auto":
            return doubling_lengths(self._study.gates.tiny_chars, int(ceiling * self._study.anchor))
        return settings.listed_lengths or [int(ceiling * share) for share in (*shares, self._study.anchor)]

    def _too_short(self, short: CorpusTooShort) -> CtxgateError:
        longest = ceiling = max(self.estimates.values())
        for settings in (table.settings for table in self._study.tasks.values()):
            longest = max(longest, *self._rough_lengths(settings, ceiling, settings.smaller + settings.larger))
        needed = math.ceil(1.15 * max(longest / len(self.collections), short.used))
        collection, advice = self.collections[short.corpus], "Add text"
        if collection.limited_to:
            advice = f"It has more text than its characters = {collection.limited_to} lets in: raise that"
        return CtxgateError(
            f"languages.{self._code}: {collection.record.name} is too short. It gives "
            f"{short.used:,} characters of unrepeated text, and about {needed:,} are needed from each corpus. "
            f"{advice}, or lower the window."
        )
