"""The tables of a pairs study: accuracy, gap, gain and recovery, for each model and between models."""

from ctxgate.analysis.pairs.findings import Difference, Effects, PairsFindings, Result
from ctxgate.analysis.report.document import Block, Fold, Record, Section, Table, folded_if_long
from ctxgate.analysis.report.figures.pairs import result_plots
from ctxgate.analysis.report.pairs.phrases import conditions, other_language, place, place_headers, points
from ctxgate.analysis.report.spreadsheet import record
from ctxgate.analysis.report.words import NOTHING, language, p_value, quoted, share, with_span

_DIFFERENCES = {
    "gap": "gap",
    "gain": "gain",
    "unrelated_gain": "gain of the control",
    "gain_over_unrelated": "gain minus that of the control",
}

# The cells that say whose results they are, the results, and their line of a CSV file.
Variant = tuple[list[str], Effects, Record]


def overview(findings: PairsFindings) -> Section:
    variants, names = _variants(findings), conditions(findings)
    blocks: list[Block] = [*result_plots(findings, names), folded_if_long("Accuracy", _accuracy(findings, variants))]
    if findings.has_results:
        source = language(findings.source)
        text = (
            f"With both versions in its prompt, a model can answer from the {source} one alone. So recovery shows what "
            f"a translation is worth, and not how well the model understands {other_language(findings)}."
        )
        if any("unrelated" in effects.accuracy for _, effects, _ in variants):
            text += f" As a control, an unrelated {source} question was also shown first, in place of the translation."
        blocks += [folded_if_long("Gap, gain and recovery", _recovery(findings, variants)), text]
        blocks.append(Fold("Every paired difference", [_differences(findings, variants)]))
    return Section("Gap, gain and recovery" if findings.has_results else "Accuracy so far", blocks)


def of_models(findings: PairsFindings) -> Section:
    if not findings.comparisons:
        return Section("", [])
    names, rows = conditions(findings), []
    for entry in findings.comparisons:
        differences = [
            points(found) + "*" * (found.p_holm <= findings.analysis.alpha) for found in entry.accuracy.values()
        ]
        rows.append([*place(findings, entry), " − ".join(entry.models), *differences, points(entry.gain)])
    headers = [*place_headers(findings), "models", *map(names.__getitem__, findings.comparisons[0].accuracy), "gain"]
    caption = (
        "The first model's accuracy minus the second's on the same questions, in percentage points, and the same for "
        f"their gains. * marks an accuracy that differs at p ≤ {findings.analysis.alpha:g} by McNemar's test, after "
        "Holm's correction for all comparisons on the benchmark."
    )
    table = Table(headers, rows, caption, name="models", records=list(map(record, findings.comparisons)))
    return Section("Model against model", [folded_if_long("Each model minus each other", table)])


def by_subject(findings: PairsFindings) -> Section:
    names, blocks = conditions(findings), []
    for result in findings.results:
        rows = [
            [e.subject, str(e.accuracy["source"].total), *map(share, e.accuracy.values())] for e in result.by_subject
        ]
        title = ", ".join([*place(findings, result), quoted(result.model)])
        if rows:
            blocks.append(
                Fold(title, [Table(["subject", "pairs", *map(names.__getitem__, result.accuracy)], rows, title)])
            )
    return Section("Accuracy by subject", [Fold("For each model", blocks)] if len(blocks) > 4 else blocks)


def _variants(findings: PairsFindings) -> list[Variant]:
    """Each result, followed by the same without the items that the study excludes."""
    found: list[Variant] = []
    for result in (result for result in findings.results if result.items):
        found.append(([*place(findings, result), result.model], result, _record(result, result)))
        if kept := result.without_excluded:
            found.append(([*place(findings, result), f"{result.model}, less exclusions"], kept, _record(result, kept)))
    return found


def _record(result: Result, effects: Effects) -> Record:
    where = {"model": result.model, "benchmark": result.benchmark, "language": result.language}
    own = record(effects, *Result.model_fields.keys() - Effects.model_fields.keys())
    return {**where, "without_excluded": effects is not result, **own}


def _accuracy(findings: PairsFindings, variants: list[Variant]) -> Table:
    names, kinds = conditions(findings), max((result.accuracy for result in findings.results), key=len)
    rows = [
        [*where, f"{effects.items:,}", *(share(found, ".1%") for found in effects.accuracy.values())]
        for where, effects, _ in variants
    ]
    headers = [*place_headers(findings), "model", "pairs", *map(names.__getitem__, kinds)]
    caption = "Accuracy with each kind of prompt, with Wilson intervals."
    caption += " “Less exclusions” leaves out the items that the study lists." * (len(variants) > len(findings.results))
    kept = ("model", "benchmark", "language", "without_excluded", "items", "accuracy")
    records = [{key: value for key, value in line.items() if key.startswith(kept)} for _, _, line in variants]
    return Table(headers, rows, caption, in_terminal=True, name="accuracy", records=records)


def _recovery(findings: PairsFindings, variants: list[Variant]) -> Table:
    rows = []
    for where, effects, _ in variants:
        tests = [cell for found in (effects.gap, effects.gain) for cell in (points(found), _p(found))]
        rows.append([*where, *tests, _recovered(effects)])
    caption = "Gap and gain in percentage points, each with the p of McNemar's test"
    if len(findings.targets) > 1:
        caption += f" after Holm's correction for {len(findings.targets)} languages"
    caption += ". Recovery is uncertain, and has no interval, where the gap could be zero."
    headers = [*place_headers(findings), "model", "gap", "p", "gain", "p", "recovery"]
    return Table(headers, rows, caption, in_terminal=True, name="results", records=[line for _, _, line in variants])


def _recovered(effects: Effects) -> str:
    if not effects.recovery or effects.recovery.value is None:
        return "no gap"
    value = f"{effects.recovery.value:.0%}"
    return with_span(value, effects.recovery.interval, ".0%") if effects.recovery.interval else f"{value}, uncertain"


def _p(found: Difference | None) -> str:
    return p_value(found.p_holm) if found else NOTHING


def _differences(findings: PairsFindings, variants: list[Variant]) -> Table:
    rows = [
        [*where, label, points(found), str(found.only_first), str(found.only_second), p_value(found.mcnemar_p)]
        for where, effects, _ in variants
        for name, label in _DIFFERENCES.items()
        if (found := getattr(effects, name))
    ]
    caption = (
        "Each difference in percentage points. A question counts for or against it if it is right with only one of the "
        "two prompts. p is McNemar's, uncorrected."
    )
    return Table(
        [*place_headers(findings), "model", "difference", "points", "questions for it", "questions against", "p"],
        rows,
        caption,
    )
