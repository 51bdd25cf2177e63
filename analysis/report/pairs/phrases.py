"""Phrases that several parts of a pairs study's report use."""

from ctxgate.analysis.pairs.findings import Comparison, Estimate, PairsFindings, Result
from ctxgate.analysis.report.words import NOTHING, in_points, language, with_span


def conditions(findings: PairsFindings) -> dict[str, str]:
    """What each kind of prompt is called."""
    source = language(findings.source)
    target = language(findings.target) if len(findings.targets) == 1 else "other language"
    return {
        "source": source,
        "target": target,
        "assist": f"{source}, then {target}",
        "unrelated": f"unrelated {source}, then {target}",
    }


def other_language(findings: PairsFindings) -> str:
    return language(findings.target) if len(findings.targets) == 1 else "the other language"


def place_headers(findings: PairsFindings) -> list[str]:
    return ["benchmark", *["language"] * (len(findings.targets) > 1)]


def place(findings: PairsFindings, entry: Result | Comparison) -> list[str]:
    return [entry.benchmark, *[language(entry.language)] * (len(findings.targets) > 1)]


def points(found: Estimate | None) -> str:
    """A difference in accuracy, in percentage points."""
    if found is None or found.value is None:
        return NOTHING
    limits = in_points(found.interval)
    return with_span(f"{100 * found.value:z.1f}", limits, ".1f")
