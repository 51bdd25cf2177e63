"""Phrases that several parts of a context study's report use."""

from ctxgate.analysis.context.findings import ContextFindings, Contrast, Effective, Ratio, Relative
from ctxgate.analysis.report.words import NOTHING, language, quoted, with_span

_SIGNS = {"lower": "≥ ", "upper": "≤ "}
_NO_VALUE = {"never-reached": "always below {}", "task-failed": "cannot do it", "within-chance": "guessing reaches {}"}
CHECKS = {
    "tiny context": "is too often wrong even in the shortest context",
    "no context": "finds too many needles without seeing the text",
}


def at_primary(findings: ContextFindings) -> list[Effective]:
    return [entry for entry in findings.effective_context if entry.threshold == findings.analysis.primary]


def characters(entry: Effective | Relative) -> str:
    """For a cell of a table."""
    if isinstance(entry, Effective) and entry.status == "task-failed" and entry.chars_if_finished:
        return "answers cut off"
    if entry.chars is None:
        return _NO_VALUE[entry.status].format(f"{entry.threshold:.0%}")
    return ("" if entry.status == "crossed" else "≥ ") + f"{entry.chars:,.0f}"


def characters_with_span(entry: Effective | Relative) -> str:
    return with_span(characters(entry), entry.interval, ",.0f")


def ratio(entry: Ratio) -> str:
    return NOTHING if entry.ratio is None else f"{_SIGNS.get(entry.bound or '', '')}{entry.ratio:.2f}"


def sides(entry: Ratio) -> list[str]:
    """What tells the two sides of a ratio apart."""
    if entry.models[0] != entry.models[1]:
        return [quoted(model) for model in entry.models]
    return [f"{quoted(entry.models[0])} in {language(code)}" for code in entry.languages]


def claim(entry: Ratio, factor: float | None = None) -> str:
    """That the first side has more usable characters or, given a factor, that many times as many."""
    (first, second), (ours, theirs) = entry.models, map(language, entry.languages)
    amount, than = ("more", "than") if factor is None else (f"at least {factor:g} times as many", "as")
    other = f"of {theirs}" if first == second else quoted(second)
    return f"{quoted(first)} can use {amount} characters of {ours} {than} {other}"


def hypothesis(entry: Ratio | Contrast) -> str:
    if isinstance(entry, Ratio):
        return claim(entry)
    first, second = map(quoted, entry.models)
    return f"{first} is less accurate than {second} in {language(entry.language)}"


def task_clause(findings: ContextFindings, task: str) -> str:
    asks = findings.tasks[task].asks
    return f"the {task} task" + f", in which a model must {asks}" * bool(asks)
