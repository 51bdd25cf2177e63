"""Ratios of effective context between models and between languages, and differences in accuracy."""

from ctxgate.analysis.context.findings import ContextFindings, Ratio
from ctxgate.analysis.effective import READINGS
from ctxgate.analysis.report.context import phrases
from ctxgate.analysis.report.document import Block, Fold, Section, Table, folded_if_long
from ctxgate.analysis.report.figures.effective import ratio_plots
from ctxgate.analysis.report.spreadsheet import record
from ctxgate.analysis.report.words import has_no_width, in_points, language, number, percent, span, with_span

# These comparisons are no tests, so their p would mislead.
_NOT_IN_CSV = [
    "p",
    "p_if_finished",
    "plain_p",
    "test",
    "interval_if_finished",
    "without_each_item",
    "zero_width",
    "undefined_draws",
]
_BOUNDS = " ≥ and ≤ mark a bound: one side was still accurate at its longest length."


def of_models(findings: ContextFindings) -> Section:
    primary = [entry for entry in findings.ratios if entry.threshold == findings.analysis.primary]
    if not primary:
        return Section("", [])
    text = (
        "Each ratio divides one model's effective context by another's, on the same text. Beside it is the ratio of "
        "what their windows hold, which has nothing to do with accuracy. It varies with the task, whose hidden facts "
        "and question take tokens too. Where the two ratios differ, one model loses accuracy earlier in its window. "
        "These intervals are not corrected for the number of comparisons."
    )
    caption = "How many times as many characters one model can use as another. Lines are confidence intervals."
    details: list[Block] = [_every_reading(findings), *_contrasts(findings)]
    blocks: list[Block] = [
        text,
        *ratio_plots(findings, primary, "ratios", caption),
        folded_if_long("The ratios", _table(primary, "ratios", "Ratios of effective context between models.")),
        Fold("At each threshold, and differences in accuracy", details),
    ]
    return Section("Model against model", blocks)


def of_languages(findings: ContextFindings) -> Section:
    entries = findings.language_ratios
    if not entries:
        return Section("", [])
    first = language(entries[0].languages[1])
    text = (
        f"Each ratio divides a model's effective context in a language by its own in {first}. Beside it is the ratio "
        "of what its window holds of the two, which is the tokenizer's part. A lower ratio than that means that "
        f"accuracy also falls after fewer tokens than in {first}, and a higher one after more. The languages have "
        "different texts, and a character carries more in some than in others."
    )
    caption = f"How many characters a model can use in each language, as a multiple of its own in {first}."
    blocks: list[Block] = [
        text,
        *ratio_plots(findings, entries, "languages", f"{caption} Lines are confidence intervals."),
        folded_if_long("The ratios", _table(entries, "languages", "Ratios of effective context between languages.")),
    ]
    return Section("Language against language", blocks)


def _where(entry: Ratio) -> list[str]:
    languages = " / ".join(map(language, dict.fromkeys(entry.languages)))
    return [entry.task, languages, " / ".join(dict.fromkeys(entry.models))]


def _table(entries: list[Ratio], name: str, caption: str) -> Table:
    rows = [[*_where(e), with_span(phrases.ratio(e), e.interval), number(e.ceiling_ratio)] for e in entries]
    caption += _BOUNDS * any(entry.bound in ("lower", "upper") for entry in entries)
    caption += " There is none where one side has no effective context." * any(entry.ratio is None for entry in entries)
    records = [record(entry, *_NOT_IN_CSV) for entry in entries]
    return Table(["task", "language", "model", "ratio", "windows hold"], rows, caption, name=name, records=records)


def _every_reading(findings: ContextFindings) -> Table:
    rows = []
    for entry in findings.ratios:
        items_alone = "no width" if has_no_width(entry.plain_interval) else span(entry.plain_interval)
        found = [with_span(phrases.ratio(entry), entry.interval), items_alone, *map(number, entry.readings.values())]
        rows.append([*_where(entry), percent(entry.threshold), *found])
    caption = (
        "“Items alone” is the plain bootstrap interval, which allows only for which items were drawn. It has no width "
        "if they all agree, and no bound if one side too often has no effective context. The last three columns read "
        "the curves without smoothing: up to the last length before accuracy is first too low, up to the longest "
        "length at which it is high enough, and along a straight line through its first fall."
    )
    headers = ["task", "language", "model", "threshold", "ratio", "items alone", *READINGS]
    records = [record(entry, *_NOT_IN_CSV) for entry in findings.ratios]
    return Table(headers, rows, caption, name="ratios-by-threshold", records=records)


def _contrasts(findings: ContextFindings) -> list[Table]:
    rows = []
    for entry in findings.contrasts:
        if entry.difference is not None:
            limits = in_points(entry.interval)
            found = [with_span(f"{100 * entry.difference:+z.0f}", limits, ".0f"), str(entry.only_first)]
            where = [entry.task, language(entry.language), " − ".join(entry.models), f"{entry.length:,}"]
            rows.append([*where, *found, str(entry.only_second)])
    caption = (
        "The first model's accuracy minus the second's, in percentage points, at the longest length that both were "
        "asked and both fit, and the prompts that only one of them got right."
    )
    if any(task.doubles for task in findings.tasks.values()):
        caption += " Where the answers decided that length, the interval is widened for all that it could have been."
    headers = [
        "task",
        "language",
        "models",
        "characters",
        "difference",
        "only the first right",
        "only the second right",
    ]
    records = [record(entry, *_NOT_IN_CSV) for entry in findings.contrasts]
    return [Table(headers, rows, caption, name="contrasts", records=records)] if rows else []
