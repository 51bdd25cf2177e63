"""Each model's effective context: the first figure and table, and the tables with every detail."""

import dataclasses
from collections import defaultdict

from ctxgate.analysis.context.findings import ContextFindings, Effective
from ctxgate.analysis.report.context.phrases import at_primary, characters, characters_with_span
from ctxgate.analysis.report.document import Block, Fold, Record, Section, Table, folded_if_long
from ctxgate.analysis.report.figures.effective import overview_plots
from ctxgate.analysis.report.spreadsheet import record
from ctxgate.analysis.report.words import NOTHING, language, listed, number, percent, quoted

# With more models, the first table has no room for intervals.
MODELS_WITH_INTERVALS = 3
_STILL_ACCURATE = "≥ marks a model that was still accurate at its longest length."
_INTERVALS = " An interval is for other items and other text, of which a window may hold more or less."
_LEGEND = {
    "window-limited": _STILL_ACCURATE,
    "grid-limited": _STILL_ACCURATE,
    "task-failed": "A model that “cannot do it” failed even in a tiny context, and was not run on longer ones.",
}


def overview(findings: ContextFindings) -> Section:
    entries = at_primary(findings)
    if not entries:
        return Section("", [])
    measured = {entry.task for entry in entries if entry.chars}
    plots = overview_plots(findings, [entry for entry in entries if entry.task in measured], characters)
    if left_out := [task for task in findings.tasks if task not in measured]:
        note = f" No model has a result in {listed(left_out, 'or')}, so the table alone has that."
        plots = [dataclasses.replace(plot, caption=plot.caption + note) for plot in plots]
    asked = [f"In the {name} task, a model must {task.asks}." for name, task in findings.tasks.items() if task.asks]
    tasks = [" ".join(asked)] if len(findings.tasks) > 1 and asked else []
    blocks: list[Block] = [*tasks, *plots, _side_by_side(findings, entries), *_task_failures(findings)]
    return Section("How much context each model can use", blocks)


def in_full(findings: ContextFindings) -> Section:
    if not findings.effective_context:
        return Section("", [])
    relative = percent(findings.analysis.relative)
    text = (
        "A fixed threshold is hard on a model that is weak even in a short context. The next table follows the NoLiMa "
        f"benchmark, and gives the length up to which each model keeps {relative} of its own accuracy in its shortest "
        "context."
    )
    blocks: list[Block] = [
        folded_if_long("Effective context with its interval", _results(findings)),
        Fold("At the other thresholds", [_at_each_threshold(findings)]),
        text,
        folded_if_long("Against each model's own accuracy", _relative(findings)),
    ]
    return Section("Results in full", blocks)


def _legend(entries: list[Effective], *, intervals: bool = True) -> str:
    statuses = {entry.status for entry in entries}
    texts = dict.fromkeys(text for status, text in _LEGEND.items() if status in statuses)
    return " ".join(text + _INTERVALS if intervals and text == _STILL_ACCURATE else text for text in texts)


def _side_by_side(findings: ContextFindings, entries: list[Effective]) -> Table:
    models = list(findings.provenance.models)
    intervals = len(models) <= MODELS_WITH_INTERVALS
    shown, legend = characters_with_span if intervals else characters, _legend(entries, intervals=intervals)
    rows: dict[tuple[str, str], list[str]] = defaultdict(list)
    for entry in entries:
        rows[entry.task, language(entry.language)].append(shown(entry))
    caption = f"Effective context in characters, at {percent(findings.analysis.primary)} accuracy. {legend}"
    return Table(
        ["task", "language", *models],
        [[*key, *cells] for key, cells in rows.items()],
        caption.strip(),
        in_terminal=True,
        name="effective-context",
        records=[record(entry, "readings") for entry in entries],
    )


def _task_failures(findings: ContextFindings) -> list[str]:
    """A paragraph for each model that cannot do some task at all."""
    shortest = {(c.model, c.task, c.language): c.points[0].within_window for c in findings.curves if c.points}
    failed: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for entry in at_primary(findings):
        if entry.status == "task-failed" and not entry.chars_if_finished:
            found = shortest[entry.model, entry.task, entry.language]
            failed[entry.model][entry.task].append(
                f"{language(entry.language)} ({found.correct} of {found.total} right)"
            )
    return [
        f"Even in a tiny context, {quoted(model)} cannot do "
        + ", or ".join(f"{task} in {listed(languages, 'or')}" for task, languages in tasks.items())
        + ". That is a failure at the task itself, and says nothing about long contexts."
        for model, tasks in failed.items()
    ]


def _results(findings: ContextFindings) -> Table:
    """One line for each task, language and model, with its tokenizer's cost."""
    costs = {(cost.language, cost.tokenizer): cost for cost in findings.token_costs}
    windows = {(window.task, window.language, window.model): window.chars for window in findings.windows}
    rows: list[list[str]] = []
    records: list[Record] = []
    for entry in at_primary(findings):
        cost = costs.get((entry.language, entry.model))
        used = NOTHING if entry.chars is None else f"{entry.chars / entry.ceiling:.0%}"
        rate = number(cost.chars_per_token.value if cost else None)
        where = [entry.task, language(entry.language), entry.model]
        rows.append([*where, characters_with_span(entry), f"{entry.ceiling:,}", used, rate])
        advertised = {"advertised_window_chars": windows[entry.task, entry.language, entry.model]}
        of_tokenizer = record(cost, "tokenizer", "characters", "tokens") if cost else {}
        records.append(record(entry, "readings") | advertised | of_tokenizer)
    headers = ["task", "language", "model", "effective context", "window holds", "share used", "characters per token"]
    caption = (
        "Effective context beside the most characters that fit the model's window with the question and the answer. "
        f"Lengths are tested up to {percent(findings.anchor)} of that."
    )
    return Table(headers, rows, caption, name="results", records=records)


def _at_each_threshold(findings: ContextFindings) -> Table:
    rows: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for entry in findings.effective_context:
        rows[entry.task, language(entry.language), entry.model].append(characters_with_span(entry))
    return Table(
        ["task", "language", "model", *(f"at {percent(threshold)}" for threshold in findings.analysis.thresholds)],
        [[*key, *cells] for key, cells in rows.items()],
        f"Effective context in characters at each threshold of accuracy. {_legend(findings.effective_context)}".strip(),
        name="thresholds",
        records=list(map(record, findings.effective_context)),
    )


def _relative(findings: ContextFindings) -> Table:
    controls = {(control.task, control.language, control.model): control for control in findings.controls}
    rows, records = [], []
    for entry in findings.relative_context:
        control = controls.get((entry.task, entry.language, entry.model))
        blind = number(control.without_context.accuracy if control else None, ".0%")
        accuracies = [f"{findings.tasks[entry.task].chance:.0%}", blind, f"{entry.base_accuracy:.0%}"]
        rows.append([entry.task, language(entry.language), entry.model, *accuracies, characters_with_span(entry)])
        records.append(record(entry) | (record(control) if control else {}))
    kept = f"keeps {percent(findings.analysis.relative)} up to"
    headers = ["task", "language", "model", "by guessing", "with no context", "shortest context", kept]
    caption = "Three accuracies, of which the last is smoothed, and the characters up to which most of it is kept."
    return Table(headers, rows, caption, name="relative-context", records=records)
