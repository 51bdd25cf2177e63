"""Puts a report together: its kind's own part, the notices that any run may have, and the appendix."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from ctxgate.analysis.findings import Findings
from ctxgate.analysis.loaded import LoadedRun
from ctxgate.analysis.report import appendix
from ctxgate.analysis.report.context import body as context_body
from ctxgate.analysis.report.context import pages
from ctxgate.analysis.report.document import Answer, Document
from ctxgate.analysis.report.pairs import body as pairs_body
from ctxgate.analysis.report.words import counted, listed, quoted
from ctxgate.records.data import RunData

_BODIES: dict[str, Callable[[Any, RunData], Document]] = {"context": context_body.body, "pairs": pairs_body.body}
_PAGES = {"context": pages.answer_pages}
UNANSWERED_SHOWN = 10


def compose(run: LoadedRun) -> Document:
    findings = run.findings
    body = _BODIES[findings.kind](findings, run.data)
    synthetic = ["Synthetic data: no model produced these rows."] * findings.synthetic
    of_any_run = [*_missing_parts(findings), *findings.gate_notices, *_changes(findings), *_failed_gates(findings)]
    return dataclasses.replace(
        body,
        answer=body.answer if findings.has_results else _incomplete(findings),
        notices=[*synthetic, *body.notices, *of_any_run],
        description=findings.description,
        appendix=[appendix.gates(findings), appendix.provenance(findings)],
    )


def answer_pages(run: LoadedRun) -> Iterator[tuple[str, str]]:
    """Each page that the report links to: its path in the folder of pages, and its HTML."""
    if run.manifest.kind in _PAGES and not run.manifest.exported:
        yield from _PAGES[run.manifest.kind](run)


def _incomplete(findings: Findings) -> Answer:
    counts = findings.prompts
    more = " and a further round to come" * (counts.stored == counts.planned)
    return Answer(
        f"There are no results yet: the run is incomplete, with {counts.stored:,} of {counts.planned:,} prompts "
        f"stored{more}. The same command finishes it."
    )


def _missing_parts(findings: Findings) -> Iterator[str]:
    if unanswered := [f"{entry.id} of {entry.model} ({entry.cause})" for entry in findings.unanswered]:
        more = len(unanswered) - UNANSWERED_SHOWN
        yield (
            f"The results leave out {len(unanswered)} of {findings.prompts.planned:,} prompts, which failed every try: "
            f"{'; '.join(unanswered[:UNANSWERED_SHOWN])}{f'; and {more} more in report.json' * (more > 0)}. "
            "The same command tries them again."
        )
    if bare := [quoted(name) for name, record in findings.provenance.models.items() if record.without_prefix]:
        yield (
            "The study gives each model the first words of its answer, which a chat API does not allow. These models "
            f"were asked the same messages without that: {listed(bare)}."
        )


def _changes(findings: Findings) -> Iterator[str]:
    for change in findings.changes:
        settings = "; ".join(f"{key}: {how.replace(' -> ', ' became ')}" for key, how in change.settings.items())
        text = f"The study {'grew' if change.added else 'changed'} after results had been seen ({settings})."
        if change.set_aside:
            text += f" That set aside {change.set_aside:,} earlier answers, and kept {change.kept:,}."
        yield text
    for model, environments in findings.provenance.environments.items():
        for before, after in itertools.pairwise(environments):
            keys = [key for key, value in after.settings.items() if before.settings.get(key) != value]
            moves = "; ".join(f"{key}: {before.settings.get(key, 'unknown')} -> {after.settings[key]}" for key in keys)
            yield (
                f"After {after.stored_before:,} answers, {quoted(model)} went on with other libraries or on another "
                f"processor ({moves}), with {after.reproduced}."
            )


def _failed_gates(findings: Findings) -> Iterator[str]:
    if failed := [gate.gate for gate in findings.gates if not gate.passed]:
        yield f"These gates, the checks that come before a run, have no current pass: {', '.join(failed)}."
    if attempts := Counter(attempt.gate for attempt in findings.failed_attempts):
        gates = ", ".join(gate + f" ({counted(count, 'time')})" * (count > 1) for gate, count in attempts.items())
        yield f"These gates, the checks that come before a run, failed at an earlier attempt in this folder: {gates}."
