"""The context design: for each task and language a baseline, a grid of lengths, and rounds near each crossing."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from ctxgate.analysis.context.bands import band
from ctxgate.harness.designs.context.language import LanguagePlan
from ctxgate.harness.designs.context.precision import FADES, Precision
from ctxgate.harness.designs.context.probes import context_probes
from ctxgate.harness.designs.contract import Design, Inputs, Probes, Sample, Scores
from ctxgate.harness.designs.text_counts import added_up, count_corpora
from ctxgate.harness.inputs.corpora import Collection, load_corpus
from ctxgate.harness.study.schema import ContextStudy
from ctxgate.harness.study.wording import sentences_of
from ctxgate.records.manifest import Ceiling, ContextManifest, TaskRecord, TextCounts, item_key
from ctxgate.records.settings import Hypothesis
from ctxgate.records.texts import Example, ItemText, PromptTexts
from ctxgate.tasks.context import ContextSettings


class ContextDesign(Design):
    offers = "contexts"

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        assert isinstance(inputs.file.settings, ContextStudy)
        study = self.study = inputs.file.settings
        self.languages = {code: LanguagePlan(inputs, study, code, self._corpora(code)) for code in study.languages}
        self._series = [series for plan in self.languages.values() for series in plan.series.values()]
        self._order = {(series.language, series.name): index for index, series in enumerate(self._series)}

    @staticmethod
    def gate_parameters(study: ContextStudy) -> dict[str, list[str]]:
        return {"language": list(study.languages), "task": list(study.tasks)}

    def samples(self, model: str) -> list[Sample]:
        return [sample for series in self._series for sample in series.samples(model)]

    def next(self, model: str, scores: Scores) -> list[Sample]:
        due = []
        for series in self._series:
            with self.languages[series.language].explaining_faults(series.name):
                due += series.next(model, scores)
        return due

    def fixed_samples(self) -> list[Sample]:
        return [sample for series in self._series for sample in series.fixed_samples()]

    def position(self, sample: Sample) -> tuple[Any, ...]:
        factors = sample.factors
        return self._order[factors["language"], factors["task"]], factors["item"], factors["length"], factors["depth"]

    def probes(self, model: str, language: str) -> Probes:
        return context_probes(self.languages[language], self.study, model)

    def manifest(self, **shared_fields: Any) -> ContextManifest:
        study = self.study
        return ContextManifest(
            **shared_fields,
            tasks={name: self._task_record(name) for name in study.tasks},
            text_counts={code: added_up(counts) for code, counts in self._corpus_counts.items()},
            sources=[collection.record for plan in self.languages.values() for collection in plan.collections],
            registered=study.registered,
            anchor=study.anchor,
            ceilings=self._ceilings(next(iter(study.tasks))),
            task_ceilings={
                task: {
                    code: {model: Ceiling(**dict(found)) for model, found in plan.series[task].ceilings.items()}
                    for code, plan in self.languages.items()
                }
                for task in study.tasks
            },
            lengths=self._lengths(),
            sizing=shared_fields["history"].sizing,
            tiny_accuracy=study.gates.tiny_accuracy,
            no_context_accuracy=study.gates.no_context_accuracy,
            analysis=study.analysis,
            hypotheses=study.hypotheses,
        )

    def record_decisions(self, manifest: ContextManifest) -> None:
        manifest.failed_tasks = [(s.name, s.language, model) for s in self._series for model in sorted(s.failed)]

    def measures(self) -> dict[str, Any]:
        own = {code: [found.model_dump() for found in plan.all_measures] for code, plan in self.languages.items()}
        return self.inputs.measures | own

    def texts(self) -> PromptTexts:
        found = PromptTexts()
        for series in self._series:
            name, code = series.name, series.language
            for index, item in enumerate(series.task.items):
                found.items[item_key(name, code, index)] = ItemText(
                    language=code, question=item.question, facts=item.facts
                )
            with self.languages[code].explaining_faults(name):
                text = series.example()
            found.examples.append(Example(task=name, languages=[code], message=text.message, reply=text.reply))
        return found

    def facts(self, sample: Sample) -> list[str]:
        task = self.languages[sample.factors["language"]].series[sample.factors["task"]].task
        message = sample.text().message
        return [fact for fact in task.items[sample.factors["item"]].facts if fact in message]

    def estimated_tokens(self, model: str, sample: Sample) -> int:
        plan, task = self.languages[sample.factors["language"]], sample.factors.get("task")
        return plan.line(model, plan.series[task].task if task else plan.gate_task).tokens(sample.factors["length"])

    def times_asked(self, model: str, fails_at: float) -> dict[str, float]:
        return {name: times for series in self._series for name, times in series.times_asked(model, fails_at).items()}

    def overview(self, wanted_margin: float) -> dict[str, Any]:
        study, samples = self.study, self.fixed_samples()
        controls = sum(not sample.factors["length"] for sample in samples)
        return {
            "ceilings": self._ceilings(next(iter(study.tasks))),
            "task_ceilings": {task: self._ceilings(task) for task in study.tasks},
            "lengths": self._lengths(),
            "items": {name: table.settings.items for name, table in study.task_tables.items()},
            "refine": any(map(study.refines, study.tasks)),
            "doubling": [name for name, table in study.tasks.items() if table.settings.lengths == "auto"],
            "chance": {task: self._chance(task) for task in study.tasks},
            "grid_prompts": len(samples) - controls,
            "controls": controls,
            "tokenizers": list(self._token_rates()),
            "wanted_margin": wanted_margin,
            "precision": list(self._precisions(wanted_margin)),
            "bands": study.analysis.verdict.model_dump() if any(h.adjudicate for h in study.hypotheses) else None,
            "perfect_models": list(self._perfect_ratios()),
        }

    def _corpora(self, code: str) -> list[Collection]:
        locate, seed = self.inputs.file.locate, self.study.seed
        corpora = self.study.languages[code].corpora
        return [load_corpus(corpus, locate(corpus.path) if corpus.path else None, code, seed) for corpus in corpora]

    @cached_property
    def _corpus_counts(self) -> dict[str, list[TextCounts]]:
        return {
            code: count_corpora([collection.documents for collection in plan.collections], code, self.inputs.codecs)
            for code, plan in self.languages.items()
        }

    def _task_record(self, name: str) -> TaskRecord:
        table = self.study.tasks[name]
        fields = table.task.Settings.model_fields
        own = table.settings.model_dump(mode="json", exclude={*ContextSettings.model_fields, "layout"})
        return TaskRecord(
            built_in=not table.own_code,
            drops_known_items=table.task.drops_known_items,
            rechecked=table.task is self.study.gate_task.task,
            chance=self._chance(name),
            balanced_in=table.task.balanced_in,
            doubles=table.settings.lengths == "auto",
            shares_contexts=any(series.example().shared for series in self._series if series.name == name),
            asks=table.task.asks,
            scoring=table.task.scoring,
            settings={fields[key].description or key: value for key, value in own.items()},
            wording={code: sentences_of(self.study.wording(table.task, code)) for code in self.languages},
        )

    def _chance(self, task: str) -> float:
        return max(plan.series[task].task.chance for plan in self.languages.values())

    def _ceilings(self, task: str) -> dict[str, dict[str, int]]:
        return {
            model: {code: plan.series[task].ceilings[model].chars for code, plan in self.languages.items()}
            for model in self.study.models
        }

    def _lengths(self) -> dict[str, dict[str, list[int]]]:
        return {
            task: {code: plan.series[task].grid for code, plan in self.languages.items()} for task in self.study.tasks
        }

    def _precisions(self, wanted: float) -> Iterator[dict[str, Any]]:
        """For each task, in the language whose lengths lie furthest apart."""
        for task, table in self.study.tasks.items():
            grids = (sorted({s.baseline, *s.grid}) for s in self._series if s.name == task)
            depths, items = len(table.settings.depths_of(0)), table.settings.items
            found = [Precision(self.study.analysis, depths, grid, self.study.refines(task)) for grid in grids]
            worst = max(found, key=lambda precision: precision.margin(items, 1) or 0)
            for fails, fade in FADES.items():
                needed = worst.items_for(wanted, fade)
                yield {"task": task, "fails": fails, "margin": worst.margin(items, fade), "items_needed": needed}

    def _perfect_ratios(self) -> Iterator[dict[str, Any]]:
        study, (first, *others) = self.study, self.study.models
        task = next(iter(study.tasks))
        usual = [Hypothesis(task=task, language=code, ratio=[first, b]) for code in self.languages for b in others]
        for claim in [claim for claim in study.hypotheses if claim.ratio] or usual:
            sides = zip(claim.models, claim.languages, strict=True)
            a, b = (self.languages[code].series[claim.task].ceilings[model].chars for model, code in sides)
            yield {
                "task": claim.task,
                "language": claim.languages[0],
                "languages": claim.languages,
                "models": claim.models,
                "ratio": a / b,
                "verdict": band(a / b, study.analysis.verdict) if claim.adjudicate else None,
            }

    def _token_rates(self) -> Iterator[dict[str, Any]]:
        for code, plan in self.languages.items():
            spaced = self.study.wording(self.study.gate_task.task, code)["space"]
            for collection, counts in zip(plan.collections, self._corpus_counts[code], strict=True):
                for model, tokens in counts.tokens.items():
                    yield {
                        "corpus": collection.record.name,
                        "language": code,
                        "model": model,
                        "chars_per_token": sum(counts.characters) / sum(tokens),
                        "tokens_per_word": sum(tokens) / sum(counts.words) if spaced else None,
                    }
