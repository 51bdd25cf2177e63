"""What became of every prompt, the checks on the full data, and some wrong answers."""

from ctxgate.analysis.context.findings import ContextFindings, QuotedAnswer
from ctxgate.analysis.report.context.pages import OUTCOMES
from ctxgate.analysis.report.document import Block, Fold, Section, Table
from ctxgate.analysis.report.spreadsheet import record
from ctxgate.analysis.report.words import counted, language, listed, quoted

WRONG_SHOWN = 100
_CHECKS = {"tiny context": "finds needles in the shortest text", "no context": "finds few without any text"}


def section(findings: ContextFindings) -> Section:
    blocks: list[Block] = [_summary(findings), Fold("The outcomes, counted", [_counts(findings)])]
    if findings.rechecks:
        holding = all(check.passed for check in findings.rechecks)
        blocks.append(Fold("Two basic checks, repeated on all the needles", [_rechecks(findings)], opened=not holding))
    quotable = [entry for entry in findings.wrong_answers if isinstance(entry, QuotedAnswer)]
    if quotable:
        blocks.append(Fold("Some answers that were not right", [_wrong_answers(quotable[:WRONG_SHOWN])]))
    return Section("Outcomes", blocks)


def _summary(findings: ContextFindings) -> str:
    entries = findings.wrong_answers
    answers = len(entries) + sum(counts.correct for counts in findings.outcomes if counts.task != "controls")
    text = f"Of {counted(answers, 'answer')} to prompts with a context, {len(entries):,} were not right."
    if withheld := sum(not isinstance(entry, QuotedAnswer) for entry in entries):
        text += f" The text of {withheld:,} is not shown, because their corpus is restricted or this is an export."
    if dropped := findings.dropped_cloze_items:
        items = "; ".join(
            f"item {e.item} of {e.task} in {language(e.language)} (known to {listed(map(quoted, e.answered_by))})"
            for e in dropped
        )
        text += f" These items are left out for all models, because one answered them without the text: {items}."
    if sizing := findings.sizing:
        text += (
            f" A timing trial before the run predicted {sizing.projected_hours:.1f} hours, which set the study's size "
            f"to {sizing.needles} needles and {sizing.cloze_items} cloze items."
        )
    return text


def _counts(findings: ContextFindings) -> Table:
    records = list(map(record, findings.outcomes))
    rows = [[r["model"], r["task"], language(r["language"]), *(f"{r[name]:,}" for name in OUTCOMES)] for r in records]
    caption = (
        "What became of every prompt. The controls ask each question with no text to read. An answer is cut off if it "
        "reached max_new_tokens without being right. A prompt that is too long for the window is not run."
    )
    return Table(["model", "task", "language", *OUTCOMES.values()], rows, caption, name="outcomes", records=records)


def _rechecks(findings: ContextFindings) -> Table:
    rows = [
        [
            e.model,
            language(e.language),
            _CHECKS[e.check],
            f"{e.correct} of {e.total}",
            "passes" if e.passed else "FAILS",
        ]
        for e in findings.rechecks
    ]
    return Table(
        ["model", "language", "check", "found", "result"], rows, "Two of the gates again, on the study's own needles."
    )


def _wrong_answers(entries: list[QuotedAnswer]) -> Table:
    rows = [
        [
            entry.model,
            entry.id,
            OUTCOMES[entry.outcome],
            entry.gold if isinstance(entry.gold, str) else "; ".join(entry.gold),
            entry.extracted or "",
            entry.output,
        ]
        for entry in entries
    ]
    caption = f"The {len(rows)} incorrect answers with the shortest contexts. report.json has all."
    return Table(["model", "prompt", "outcome", "right answer", "read as", "end of the output"], rows, caption)
