"""What a reader must know before trusting a context study's results."""

from collections import defaultdict
from collections.abc import Iterator

from ctxgate.analysis.context.findings import ContextFindings
from ctxgate.analysis.context.reach import LEAST_ITEMS
from ctxgate.analysis.report.context.phrases import CHECKS, at_primary
from ctxgate.analysis.report.words import language, listed, quoted

# What to say of each model, of which one notice is made.
ByModel = dict[str, list[str]]


def notices(findings: ContextFindings) -> list[str]:
    return [*_cut_off(findings), *_failed_checks(findings), *_known_answers(findings), *_size_and_layout(findings)]


def _cut_off(findings: ContextFindings) -> Iterator[str]:
    moved: ByModel = defaultdict(list)
    not_run: ByModel = defaultdict(list)
    for entry in at_primary(findings):
        where = f"{entry.task} in {language(entry.language)}"
        if entry.chars_if_finished and entry.status == "task-failed":
            not_run[entry.model].append(where)
        elif entry.chars_if_finished:
            count = f"{entry.unfinished_answers:,} such answers"
            moved[entry.model].append(f"{entry.chars_if_finished:,.0f} characters for {where} ({count})")
    for model, cases in moved.items():
        yield (
            f"Some answers of {quoted(model)} were cut off or empty. Had they been right, its effective context would "
            f"be {listed(cases)}. Raise max_new_tokens, or set answer_prefix = true, before reading that as lost "
            "context."
        )
    for model, cases in not_run.items():
        yield (
            f"{quoted(model)} was not run on {listed(cases, 'or')}, because even in tiny contexts its answers were cut "
            "off or empty. Either max_new_tokens is too small, or it cannot do the task. It is not lost context."
        )


def _failed_checks(findings: ContextFindings) -> Iterator[str]:
    failed: dict[tuple[str, str], list[str]] = defaultdict(list)
    for check in findings.rechecks:
        if not check.passed:
            failed[check.model, check.check].append(
                f"{language(check.language)} ({check.correct} of {check.total} right)"
            )
    for (model, name), cases in failed.items():
        yield f"{quoted(model)} {CHECKS[name]} in {listed(cases)}. No claim about it there is tested."


def _known_answers(findings: ContextFindings) -> Iterator[str]:
    known: ByModel = defaultdict(list)
    for control in findings.controls:
        found = control.without_context
        if control.chance and found.interval and (found.interval[0] or 0) > control.chance:
            count = f"{found.correct} of {found.total} right"
            known[control.model].append(f"{control.task} in {language(control.language)} ({count})")
    for model, cases in known.items():
        yield (
            f"With no text to read, {quoted(model)} does better than guessing at {listed(cases)}. Its results there "
            "overstate what it reads."
        )


def _size_and_layout(findings: ContextFindings) -> Iterator[str]:
    counts = {f"{curve.task} in {language(curve.language)}": curve.items for curve in findings.curves}
    if few := [f"{name} has {items}" for name, items in counts.items() if items < LEAST_ITEMS]:
        yield f"An interval or a test needs at least {LEAST_ITEMS} items, but {listed(few)}."
    if findings.layout == "packed":
        yield (
            "Each context of this run holds several needles. That is a harder task than finding a single one, so do "
            "not compare these curves with those of a run with single needles."
        )
