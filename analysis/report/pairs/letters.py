"""Whether a model's accuracy is more than a liking for one letter."""

from collections import defaultdict

from ctxgate.analysis.pairs.findings import PairsFindings
from ctxgate.analysis.report.document import Fold, Section, Table
from ctxgate.analysis.report.figures.pairs import letter_plots
from ctxgate.analysis.report.pairs.phrases import conditions, place, place_headers
from ctxgate.analysis.report.spreadsheet import record
from ctxgate.analysis.report.words import language, listed, number, p_value, quoted


def notices(findings: PairsFindings) -> list[str]:
    """One for each model and benchmark."""
    weak: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    prompts: dict[tuple[str, str], set[str]] = defaultdict(set)
    source, scores = language(findings.source), {}
    for result in findings.results:
        key, target = (result.model, result.benchmark), language(result.language)
        names = {"source": f"in {source}", "target": f"in {target}", "assist": f"with both {source} and {target}"}
        for name, audit in result.letters.items():
            if name in names:
                prompts[key].add(names[name])
            if name in names and not audit.beats_constant:
                weak[key][names[name]] = None
                scores[key] = f"{audit.best_constant_letter}, which scores {audit.best_constant_accuracy:.1%}"
    return [
        f"On {benchmark}, {quoted(model)} is not clearly better than always answering {scores[model, benchmark]}. That "
        f"holds {'for every kind of prompt' if set(cases) == prompts[model, benchmark] else listed(cases)}."
        for (model, benchmark), cases in weak.items()
    ]


def section(findings: PairsFindings) -> Section:
    names, rows, records = conditions(findings), [], []
    for result in findings.results:
        for name, audit in result.letters.items():
            found = [
                ", ".join(f"{letter} {count}" for letter, count in audit.predicted.items()),
                ", ".join(f"{letter} {number(recall, '.0%')}" for letter, recall in audit.recall.items()),
                f"{audit.best_constant_letter} {audit.best_constant_accuracy:.1%}",
                f"{'yes' if audit.beats_constant else 'no'} (p {p_value(audit.p)})",
                str(audit.ties),
            ]
            rows.append([*place(findings, result), result.model, names[name], *found])
            where = {"model": result.model, "benchmark": result.benchmark, "language": result.language}
            records.append({**where, "condition": name, **record(audit)})
    text = (
        "A model that always chooses the same letter is right whenever that letter is, whatever it reads. So each "
        "accuracy is tested against the best such letter, by a one-sided paired bootstrap."
    )
    caption = (
        "How often each letter was chosen, and the accuracy where it was the right one. In a tie, two letters were "
        "equally likely, and the earlier one was taken."
    )
    headers = [*place_headers(findings), "model", "prompt", "chosen", "accuracy", "best letter", "beats it", "ties"]
    table = Table(headers, rows, caption, name="letters", records=records)
    return Section(
        "Does a model only favour a letter?", [text, *letter_plots(findings, names), Fold("As a table", [table])]
    )
