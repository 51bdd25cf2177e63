"""Joins a benchmark's two sides into translation pairs, and samples them."""

import copy
import json
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from ctxgate.harness.inputs.cells import clean
from ctxgate.harness.inputs.item_ids import items_by_id
from ctxgate.harness.inputs.questions import Item, Items, load_items
from ctxgate.harness.inputs.tables import read_text
from ctxgate.harness.study.load import StudyFile
from ctxgate.harness.study.schema import PairsStudy
from ctxgate.records.activity import doing
from ctxgate.records.digests import digest
from ctxgate.records.errors import CtxgateError
from ctxgate.records.manifest import SourceRecord
from ctxgate.tasks.choice import Question

_MOST_IDS_SHOWN = 600


@dataclass(frozen=True)
class Twins:
    source: Question
    target: Question


@dataclass(frozen=True)
class PairSet:
    pairs: list[Twins]
    drawn: list[str]  # the ids in the seeded order, of which every sample is a beginning
    excluded: list[str]
    sides: list[SourceRecord]  # as yet without the hash and size of the pairs
    left_out: list[str] = field(default_factory=list)  # excluded items that cannot be asked

    def first_drawn(self, count: int) -> list[Twins]:
        chosen = set(self.drawn[:count])
        return [pair for pair in self.pairs if pair.source.id in chosen]

    def without(self, items: Collection[str]) -> "PairSet":
        return replace(
            self,
            pairs=[pair for pair in self.pairs if pair.source.id not in items],
            drawn=[item for item in self.drawn if item not in items],
            excluded=[item for item in self.excluded if item not in items],
            left_out=sorted([*self.left_out, *items]),
        )

    @property
    def records(self) -> list[SourceRecord]:
        questions = [pair.source for pair in self.pairs], [pair.target for pair in self.pairs]
        return [self._record(side, used) for side, used in zip(self.sides, questions, strict=True)]

    def _record(self, side: SourceRecord, used: list[Question]) -> SourceRecord:
        named = {
            "items with an empty option": [question.id for question in used if "" in question.options],
            "excluded items that cannot be asked, and are left out": self.left_out,
        }
        notes = [
            f"{what} ({len(ids)}): {', '.join(ids[:5])}{', ...' * (len(ids) > 5)}" for what, ids in named.items() if ids
        ]
        measured = {
            "sha256": digest([vars(question) for question in used]),
            "documents": len(used),
            "characters": sum(len(q.passage) + len(q.text) + sum(map(len, q.options)) for q in used),
            "notes": side.notes + notes,
        }
        return side.model_copy(update=measured)


@doing("reading the questions")
def load_pairs(file: StudyFile, study: PairsStudy, name: str) -> dict[str, PairSet]:
    """By target. Each is joined with the source alone, so adding one changes no other's items."""

    def read(language: str) -> Items:
        side = study.benchmarks[name].sides[language]
        return load_items(side, file.locate(side.path) if side.path else None, study.letters)

    source, sets = read(study.source), {}
    for language in study.target:
        # Joining gives ids to items that have none.
        own = replace(source, items=[copy.copy(item) for item in source.items], notes=[*source.notes])
        sets[language] = _joined(file, study, name, language, [own, read(language)])
    asked: dict[str, Question] = {}
    for language, found in sets.items():
        for pair in found.pairs:
            if asked.setdefault(pair.source.id, pair.source) != pair.source:
                raise CtxgateError(
                    f"benchmarks.{name}: item {pair.source.id} of '{language}' has another twin in '{study.source}', "
                    "or another number of options, than it has for an earlier target. Give the files ids."
                )
    return sets


def _joined(file: StudyFile, study: PairsStudy, name: str, other: str, read: list[Items]) -> PairSet:
    benchmark = study.benchmarks[name]
    sides = {language: benchmark.sides[language] for language in (study.source, other)}
    source, target = items_by_id(*read)
    where = f"benchmarks.{name} ({' and '.join(side.label for side in sides.values())})"

    given = benchmark.exclude
    excluded = set(_exclusions(file.locate(given)) if isinstance(given, str) else given)
    if (unpaired := sorted((source.keys() ^ target.keys()) - excluded)) and benchmark.unpaired == "error":
        lacking = other if unpaired[0] in source else study.source
        raise CtxgateError(
            f"{where}: item {unpaired[0]} has no twin in '{lacking}' ({len(unpaired)} without a twin in all). "
            'If one side is meant to be a subset, set unpaired = "drop".'
        )
    if unknown := sorted(excluded - source.keys() - target.keys()):
        raise CtxgateError(f"{where}: the exclusion list names item {unknown[0]}, which the benchmark does not have.")

    shared = [item for item in source if item in target]
    faults = {item: fault for item in shared if (fault := _fault(source[item], target[item], where, study, other))}
    if blocking := [item for item in faults if item not in excluded]:
        # Where most pairs fail, the cause is in the files as a whole, and the rest would pass only by chance.
        advice = f"; {exclusion_advice(name, blocking)}" if 2 * len(faults) <= len(shared) else "."
        raise CtxgateError(f"{faults[blocking[0]]}. {len(blocking)} of {len(shared)} pairs cannot be asked{advice}")
    order = sorted(set(shared) - faults.keys(), key=lambda item: digest([study.seed, item]))
    if (wanted := benchmark.items or 1) > len(order):
        raise CtxgateError(f"{where}: {wanted} items are asked for, but there are {len(order)} pairs.")
    drawn = order[: benchmark.items]

    records = [
        SourceRecord(
            name=f"{name}: {side.label}",
            language=language,
            sha256="",
            documents=0,
            characters=0,
            restricted=benchmark.restricted or side.restricted,
            credit=side.credit,
            unused_columns=found.unused_columns,
            notes=found.notes,
        )
        for (language, side), found in zip(sides.items(), read, strict=True)
    ]
    pairs = [
        Twins(_question(source[item], target[item]), _question(target[item], source[item])) for item in sorted(drawn)
    ]
    return PairSet(pairs, drawn, sorted(excluded & set(drawn)), records, sorted(faults))


def exclusion_advice(benchmark: str, items: list[str]) -> str:
    more = f" and {len(items) - _MOST_IDS_SHOWN} more" if len(items) > _MOST_IDS_SHOWN else ""
    listed = json.dumps(items[:_MOST_IDS_SHOWN], ensure_ascii=False)
    return f"to run without them, add them to benchmarks.{benchmark}.exclude: {listed}{more}"


def _options(item: Item, twin: Item) -> list[str]:
    """A blank last cell is an option where the twin has one there: pandas saves the option "None" as a blank."""
    return item.options + [""] * min(len(twin.options) - len(item.options), item.spare)


def _question(item: Item, twin: Item) -> Question:
    return Question(item.id, item.gold, item.subject, item.passage, item.text, tuple(_options(item, twin)))


def _fault(a: Item, b: Item, where: str, study: PairsStudy, target: str) -> str:
    for item in (a, b):
        if item.fault:
            return f"{item.file}: {item.where} (item {item.id}) {item.fault}"
    if len(_options(a, b)) != len(_options(b, a)):
        return f"{where}: item {a.id} has {len(a.options)} options and its twin {len(b.options)}"
    if a.gold != b.gold:
        letters = f"{study.letters[a.gold]} in '{study.source}' but {study.letters[b.gold]} in '{target}'"
        return f"{where}: the gold letter of item {a.id} is {letters}"
    return ""


def _exclusions(path: Path) -> list[str]:
    lines = map(clean, read_text(path, "utf-8").splitlines())
    return [line for line in lines if line and not line.startswith("#")]
