"""The pages behind the heat maps: one for each model, task and language, with every question and answer."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from ctxgate.analysis.context.findings import Curve
from ctxgate.analysis.loaded import LoadedRun
from ctxgate.analysis.report.render import template
from ctxgate.analysis.report.words import language, percent, quoted
from ctxgate.records.activity import each
from ctxgate.records.folder import PAGES
from ctxgate.records.manifest import item_key
from ctxgate.records.texts import ItemText

# Of a longer output, the page has the end. Of more facts, it has the first.
OUTPUT_CHARS, FACTS = 600, 6
OUTCOMES = {
    "correct": "right",
    "wrong": "wrong",
    "no-candidate": "no answer found",
    "cut-off": "cut off",
    "overflow": "too long",
    "missing": "not run",
}
_COLUMNS = ["id", "item", "length", "depth", "outcome", "gold", "prediction", "output"]


@dataclass(frozen=True)
class _Cell:
    anchor: str
    title: str
    prompts: list[tuple[str, list[tuple[str, str]]]]  # each one's outcome, and its labelled fields


def link(curve: Curve, length: int, depth: float) -> str:
    """From the report to one cell."""
    return f"{PAGES}/{quote(_path(curve.model, curve.task, curve.language))}#{_anchor(length, depth)}"


def answer_pages(run: LoadedRun) -> Iterator[tuple[str, str]]:
    samples = run.samples.fillna({"depth": 0}).assign(is_control=run.samples["length"] == 0)
    ordered = samples.sort_values(["is_control", "length", "depth", "item"], kind="stable")
    for (model, task, code), own in each(list(ordered.groupby(["model", "task", "language"])), "pages of answers"):
        withheld, cells = code in run.manifest.restricted_languages, []
        lines = own[_COLUMNS].itertuples(index=False)
        for (length, depth), same in itertools.groupby(lines, lambda line: (line.length, line.depth)):
            prompts = []
            for line in same:
                fields = [("outcome", OUTCOMES[line.outcome]), ("id", line.id)]
                if not withheld:
                    fields += _text(line, run.data.texts.items.get(item_key(task, code, line.item)))
                prompts.append((line.outcome, fields))
            title = f"{length:,} characters, depth {percent(depth)}" if length else "With no text to read"
            cells.append(_Cell(_anchor(length, depth), title, prompts))
        title = f"The answers of {quoted(model)} in the {task} task in {language(code)}"
        path = _path(model, task, code)
        report = "../" * f"{PAGES}/{path}".count("/") + "report.html"
        yield path, template("answers").render(title=title, cells=cells, withheld=withheld, report=report)


def _path(model: str, task: str, code: str) -> str:
    return f"{model}/{task}/{code}.html"


def _anchor(length: int, depth: float) -> str:
    return f"at-{length}-{depth:g}"


def _text(line: Any, item: ItemText | None) -> list[tuple[str, str]]:
    fields = []
    if item and item.facts and line.length:
        more = f"\nand {len(item.facts) - FACTS} more" * (len(item.facts) > FACTS)
        fields.append(("in the text", "\n".join(item.facts[:FACTS]) + more))
    if item:
        fields.append(("question", item.question))
    fields.append(("right answer", line.gold if isinstance(line.gold, str) else ", ".join(line.gold)))
    if line.output is not None:
        fields.append(("output", "… " * (len(line.output) > OUTPUT_CHARS) + line.output[-OUTPUT_CHARS:].strip()))
    if line.prediction and line.outcome != "correct":
        fields.append(("read as", line.prediction[:OUTPUT_CHARS]))
    return fields
