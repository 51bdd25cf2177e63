"""The pairs design: each question in the source language, in the target language, and in both."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

from ctxgate.harness.designs.contract import Design, Inputs, Probes, Sample, grown_batches
from ctxgate.harness.designs.text_counts import count_texts
from ctxgate.harness.inputs.twins import Twins, exclusion_advice, load_pairs
from ctxgate.harness.study.schema import PairsStudy
from ctxgate.harness.study.wording import sentences_of
from ctxgate.records.digests import stream
from ctxgate.records.errors import CtxgateError
from ctxgate.records.manifest import Cell, PairsManifest, SourceRecord, TaskRecord, TextCounts
from ctxgate.records.texts import Example, PromptTexts
from ctxgate.tasks.choice import Choice, Question
from ctxgate.tasks.contract import Text

BLANK_LINE = "\n\n"
PASSAGES_PER_GROUP = 20
UNRELATED = "unrelated"
COUNTED_PAIRS = 200  # of each benchmark, for what the tokenizers cost


class PairsDesign(Design):
    offers = "pairs"

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        assert isinstance(inputs.file.settings, PairsStudy)
        study = self.study = inputs.file.settings
        self._tasks = {code: Choice(study.wording(code), study.letters) for code in (study.source, *study.target)}
        self.sets = {name: load_pairs(inputs.file, study, name) for name in study.benchmarks}
        """By benchmark and target language."""
        for name, target in itertools.product(self.sets, study.target):
            self._leave_out_long_exclusions(name, target)
        self._by_id = {sample.id: sample for name in self.sets for sample in self._benchmark(name, study.target)}
        self._order = {sample: index for index, sample in enumerate(self._by_id)}
        self._longest: dict[tuple[str, str], Cell] = {}

    @staticmethod
    def gate_parameters(study: PairsStudy) -> dict[str, list[str]]:
        return {"language": [study.source, *study.target], "benchmark": list(study.benchmarks)}

    def samples(self, model: str) -> list[Sample]:
        return self.fixed_samples()

    def fixed_samples(self) -> list[Sample]:
        return list(self._by_id.values())

    def position(self, sample: Sample) -> tuple[int]:
        return (self._order[sample.id],)

    def sample(self, benchmark: str, item: str, condition: str, target: str) -> Sample:
        return self._by_id[self._sample_id(benchmark, item, condition, target)]

    def probes(self, model: str, language: str) -> Probes:
        """From the first items that were drawn, which stay the first when the sample grows."""
        conditions = ["source"] if language == self.study.source else ["target", "assist"]
        target = self.study.target[0] if language == self.study.source else language
        count = -(-self.study.gates.determinism_prompts // (len(conditions) * len(self.sets)))
        firsts = [(name, item) for name, found in self.sets.items() for item in found[target].drawn[:count]]
        ordinary = [self.sample(name, item, condition, target) for name, item in firsts for condition in conditions]
        # The assist prompt goes on from the source prompt, so it is asked in either language.
        sharing = [self.sample(*firsts[-1], condition, target) for condition in ("source", "assist")]
        # A second way to go on from it needs a copy of the cache.
        sharing.append(dataclasses.replace(sharing[1], id=f"{sharing[1].id}/cut", text=partial(_cut_short, sharing[1])))
        return Probes(ordinary, self._by_id[self._longest[model, language].id], sharing)

    def manifest(self, **shared_fields: Any) -> PairsManifest:
        study = self.study
        manifest = PairsManifest(
            **shared_fields,
            tasks={"choice": TaskRecord(wording={code: sentences_of(study.wording(code)) for code in self._tasks})},
            text_counts=self._text_counts(),
            sources=[record for name in self.sets for record in self._sources(name)],
            source=study.source,
            target=study.target[0],
            further_targets=study.target[1:],
            letters=study.letters[: max(sample.factors["options"] for sample in self._by_id.values())],
            exclusions={name: self._excluded(name) for name in self.sets if study.benchmarks[name].exclude},
            analysis=study.analysis,
        )
        self._refuse_long_items(manifest)
        for model in manifest.models:
            self._fit_capacity(manifest, model)
        return manifest

    def measures(self) -> dict[str, Any]:
        keys = itertools.product(self.sets, self.study.target)
        return {"batches": {f"{name}/{target}": self._batches(name, target) for name, target in keys}}

    def texts(self) -> PromptTexts:
        """The assist prompt holds both of the others."""
        found, (name, sets) = PromptTexts(), next(iter(self.sets.items()))
        for target in sets:
            message = self.sample(name, sets[target].drawn[0], "assist", target).text().message
            found.examples.append(Example(languages=[self.study.source, target], message=message))
        return found

    def _text_counts(self) -> dict[str, TextCounts]:
        """The source's counts come first, and are of the first target's pairs."""
        found: dict[str, TextCounts] = {}
        count = cache(lambda texts, language: count_texts(texts, language, self.inputs.codecs))
        for target in self.study.target:
            pairs = [pair for sets in self.sets.values() for pair in sets[target].first_drawn(COUNTED_PAIRS)]
            source = count(_bare([pair.source for pair in pairs]), self.study.source)
            found.setdefault(self.study.source, source)
            own = count(_bare([pair.target for pair in pairs]), target)
            found[target] = own.model_copy(update={"source_tokens": source.tokens})
        return found

    def _batches(self, name: str, target: str) -> list[int]:
        earlier = self.inputs.measures.get("batches", {}).get(f"{name}/{target}", [])
        return grown_batches(earlier, len(self.sets[name][target].pairs))

    def _sample_id(self, benchmark: str, item: str, condition: str, target: str) -> str:
        one_of_several = condition != "source" and len(self.study.target) > 1
        return f"{benchmark}/{item}/{condition}" + f"/{target}" * one_of_several

    def _sources(self, name: str) -> list[SourceRecord]:
        """The source's side stands once for each different choice of its items."""
        records = (record for found in self.sets[name].values() for record in found.records)
        return list({(record.language, record.sha256): record for record in records}.values())

    def _excluded(self, name: str) -> list[str]:
        return sorted({item for found in self.sets[name].values() for item in found.excluded})

    def _leave_out_long_exclusions(self, name: str, target: str) -> None:
        """An excluded item is still asked, for the results with and without it, unless some model cannot hold it."""

        def is_long(sample: Sample) -> bool:
            text, codecs = sample.text(), self.inputs.codecs
            return any(len(codecs[model].encode(text)) > r.prompt_limit for model, r in self.inputs.models.items())

        while excluded := set(self.sets[name][target].excluded):
            listed = (sample for sample in self._benchmark(name, [target]) if sample.factors["item"] in excluded)
            long = _long_items([(s.factors["item"], s.factors["condition"]) for s in listed if is_long(s)])
            if not long:
                return
            self.sets[name][target] = self.sets[name][target].without(set(long))
            if not self.sets[name][target].pairs:
                raise CtxgateError(f"benchmarks.{name}: every item is excluded and too long. Raise the window.")

    def _refuse_long_items(self, manifest: PairsManifest) -> None:
        limits = {model: record.prompt_limit for model, record in manifest.models.items()}
        faults = []
        for name in self.sets:
            cells = (cell for cell in manifest.cells if cell.benchmark == name)
            over = [(cell, model) for cell in cells for model in limits if cell.tokens[model] > limits[model]]
            if items := _long_items([(str(cell.item), str(cell.condition)) for cell, _ in over]):
                cell, model = max(over, key=lambda found: (found[0].condition != UNRELATED, found[0].tokens[found[1]]))
                faults.append(
                    f"{cell.id} has {cell.tokens[model]} tokens, over the limit of {limits[model]} for {model} "
                    f"(items over it: {len(items)}). Prompts are never truncated. Raise the window or, "
                    + exclusion_advice(name, items)
                )
        if faults:
            raise CtxgateError("\n".join(faults))

    def _fit_capacity(self, manifest: PairsManifest, model: str) -> None:
        def longest_of(cells: list[Cell]) -> Cell:
            return max(cells, key=lambda cell: cell.tokens[model])

        record, longest = manifest.models[model], longest_of(manifest.cells)
        record.capacity = longest.tokens[model] + record.window - record.prompt_limit
        for language in (manifest.source, *manifest.targets):
            self._longest[model, language] = longest_of([cell for cell in manifest.cells if cell.language == language])

    def _benchmark(self, name: str, targets: list[str]) -> Iterator[Sample]:
        """An item's source prompt comes once, and then its other prompts in each target."""
        by_item: dict[str, dict[str, Twins]] = defaultdict(dict)
        for target in targets:
            for pair in self.sets[name][target].pairs:
                by_item[pair.source.id][target] = pair
        items = sorted(by_item)
        topics: dict[str, int] = {}
        for item in items:
            topics.setdefault(_topic(next(iter(by_item[item].values()))), len(topics))
        unrelated = {t: self._unrelated_items(name, t) if self.study.unrelated_control else {} for t in targets}
        for item in items:
            first = next(iter(by_item[item].values()))
            gold = self._tasks[self.study.source].target(first.source)
            # Each prompt's condition, language and text, and the pair with which that begins.
            prompts = [("source", self.study.source, partial(self._source_text, first), first)]
            for target, pair in by_item[item].items():
                prompts.append(("target", target, partial(self._tasks[target].text, pair.target), pair))
                prompts.append(("assist", target, partial(self._joined_text, pair, pair, target), pair))
                if other := unrelated[target].get(item):
                    prompts.append((UNRELATED, target, partial(self._joined_text, other, pair, target), other))
            for condition, language, text, opener in prompts:
                factors = {
                    "task": "choice",
                    "language": language,
                    "benchmark": name,
                    "item": item,
                    "condition": condition,
                    "options": len(first.source.options),
                    "subject": first.source.subject or first.target.subject,
                }
                group = f"{name}-{topics[_topic(opener)] // PASSAGES_PER_GROUP}"
                yield Sample(self._sample_id(name, item, condition, language), Choice, text, gold, group, factors)

    def _source_text(self, pair: Twins) -> Text:
        # The assist prompt goes on from this one, and its blank line may merge with this one's last token.
        return dataclasses.replace(self._tasks[self.study.source].text(pair.source), continued_by=BLANK_LINE + "A")

    def _joined_text(self, before: Twins, asked: Twins, target: str) -> Text:
        first, second = self._tasks[self.study.source].text(before.source), self._tasks[target].text(asked.target)
        shared = (*first.shared, len(first.message))
        return Text(first.message + BLANK_LINE + second.message, shared=shared, choices=second.choices)

    def _unrelated_items(self, name: str, target: str) -> dict[str, Twins]:
        """For each item, the next in a seeded cycle that is not about the same passage. Growth changes none."""
        found = self.sets[name][target]
        by_id = {pair.source.id: pair for pair in found.pairs}
        unrelated: dict[str, Twins] = {}
        for count in self._batches(name, target):
            pairs = [by_id[item] for item in sorted(found.drawn[:count])]
            if len(set(map(_topic, pairs))) < 2:
                raise CtxgateError(f"benchmarks.{name}: unrelated_control needs at least two unrelated items.")
            cycle = [pairs[index] for index in stream(self.study.seed, "unrelated", name).permutation(count)]
            for index, pair in enumerate(cycle):
                later = (cycle[step % count] for step in itertools.count(index + 1))
                unrelated.setdefault(pair.source.id, next(other for other in later if _topic(other) != _topic(pair)))
        return unrelated


def _bare(questions: list[Question]) -> tuple[str, ...]:
    """The questions' own text, without labels and letters."""
    return tuple("\n".join(filter(None, [q.passage, q.text, *q.options])) for q in questions)


def _cut_short(sample: Sample) -> Text:
    """Its shared beginning, and then only the label that the letters follow."""
    text = sample.text()
    label = text.message.rpartition("\n")[2]
    return dataclasses.replace(text, message=text.message[: text.shared[-1]] + BLANK_LINE + label)


def _long_items(prompts: list[tuple[str, str]]) -> list[str]:
    """Those to blame among (item, condition) pairs: a long item also lengthens the control that it opens."""
    own = {item for item, condition in prompts if condition != UNRELATED}
    return sorted(own or {item for item, _ in prompts})


def _topic(pair: Twins) -> str:
    return pair.source.passage or pair.source.id
