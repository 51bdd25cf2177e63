"""The answer that a context study's report opens with: a headline, and a few sentences on each model."""

from collections import Counter

from ctxgate.analysis.context.findings import ContextFindings, Effective
from ctxgate.analysis.report import token_costs
from ctxgate.analysis.report.context import claims
from ctxgate.analysis.report.context.phrases import at_primary, task_clause
from ctxgate.analysis.report.document import Answer
from ctxgate.analysis.report.words import LANGUAGES_IN_A_SENTENCE, language, listed, percent, quoted, rounded, with_span

CLEARLY_LESS = 0.9
_REMARKS = {
    "window-limited": "In {languages} it stayed accurate until its {window} was nearly full.",
    "grid-limited": "In {languages} it was still accurate at the longest length that was tested.",
    "never-reached": "In {languages} it is below {threshold} accuracy even in the shortest context.",
    "task-failed": "In {languages} it cannot do the task, even in a tiny context.",
    "cut-off": "In {languages} its answers were cut off or empty, even in a tiny context.",
}


def answer(findings: ContextFindings) -> Answer:
    if not findings.effective_context:
        return Answer("Nothing could be measured: the models knew every answer without reading the text.")
    task = _leading_task(findings)
    entries = [entry for entry in at_primary(findings) if entry.task == task]
    harder, by_model = _harder_task(findings, task), []
    for model in findings.provenance.models:
        sentences = [_of_model(findings, model, task, quoted(model))]
        sentences += [_of_model(findings, model, harder, f"In the harder {harder} task, it")] if harder else []
        by_model.append(" ".join([*sentences, token_costs.sentence(findings.token_costs, model)]).strip())
    headline = claims.headline(findings) if findings.verdict else _range(entries)
    return Answer(headline, by_model, _explanation(findings, task, harder))


def _leading_task(findings: ContextFindings) -> str:
    """That of the study's claims or, without any, the one in which most models were seen to fail."""
    crossings = Counter({entry.task: 0 for entry in findings.effective_context})
    crossings.update(entry.task for entry in at_primary(findings) if entry.status == "crossed")
    claimed = sorted(findings.hypotheses, key=lambda entry: not entry.adjudicate)
    measured = Counter(entry.task for entry in at_primary(findings) if entry.chars)
    most_telling = max(crossings, key=lambda task: (crossings[task], measured[task]))
    return next((entry.task for entry in claimed if entry.task in crossings), most_telling)


def _harder_task(findings: ContextFindings, task: str) -> str:
    """The other task in which most models were seen to fail clearly sooner, if there is one."""
    leading = {(e.language, e.model): e.chars or 0 for e in at_primary(findings) if e.task == task}
    sooner = Counter(
        entry.task
        for entry in at_primary(findings)
        if entry.status == "crossed"
        and (entry.chars or 0) < CLEARLY_LESS * leading.get((entry.language, entry.model), 0)
    )
    return max(sooner, key=sooner.__getitem__, default="")


def _range(entries: list[Effective]) -> str:
    models = {entry.model for entry in entries}
    subject = quoted(entries[0].model) if len(models) == 1 else f"The {len(models)} models"
    in_doubt = any(entry.chars_if_finished for entry in entries)
    warning = "Answers that were cut off or empty could move these results. " if in_doubt else ""
    valued = sorted((entry for entry in entries if entry.chars), key=lambda entry: entry.chars or 0)
    if not valued:
        return f"{warning}{subject} did not reach {percent(entries[0].threshold)} accuracy at any length."
    if len(entries) == 1:
        return f"{warning}{subject} can use {_amount(valued[0])} characters of {language(valued[0].language)}."
    languages = {entry.language for entry in entries}
    what = language(entries[0].language) if len(languages) == 1 else "context"
    varying = [word for word, values in (("model", models), ("language", languages)) if len(values) > 1]
    if len(valued) < len(entries):
        extent = f"at best {_amount(valued[-1])}"
    elif _amount(valued[0]) == _amount(valued[-1]):
        return f"{warning}{subject} can use {_amount(valued[0])} characters of {what}."
    else:
        extent = f"from {_amount(valued[0])} to {_amount(valued[-1])}"
    return f"{warning}{subject} can use {extent} characters of {what}, depending on the {listed(varying)}."


def _of_model(findings: ContextFindings, model: str, task: str, subject: str) -> str:
    entries = [entry for entry in at_primary(findings) if (entry.model, entry.task) == (model, task)]
    valued, record = [entry for entry in entries if entry.chars], findings.provenance.models[model]
    if not valued:
        text = f"{subject} has no result."
    elif len(valued) <= LANGUAGES_IN_A_SENTENCE:
        text = f"{subject} can use {listed(map(_usable, valued))}."
    else:
        least, *_, most = sorted(valued, key=lambda entry: entry.chars or 0)
        text = f"{subject} can use {_usable(most)} and {_usable(least)}. Its other languages lie in between."
    window = f"window of {record.window:,} tokens"
    if (record.advertised_window or 0) > record.window:
        window = f"window, which this study cuts from {record.advertised_window:,} to {record.window:,} tokens,"
    for status, remark in _REMARKS.items():
        if codes := [entry.language for entry in entries if _status(entry) == status]:
            everywhere = len(codes) == len(entries) > LANGUAGES_IN_A_SENTENCE
            languages = "every language" if everywhere else listed(map(language, codes))
            text += " " + remark.format(languages=languages, threshold=percent(entries[0].threshold), window=window)
    return text


def _status(entry: Effective) -> str:
    return "cut-off" if entry.status == "task-failed" and entry.chars_if_finished else entry.status


def _amount(entry: Effective) -> str:
    return f"about {rounded(entry.chars or 0):,.0f}" if entry.status == "crossed" else f"{entry.chars:,.0f} or more"


def _usable(entry: Effective) -> str:
    text = f"{_amount(entry)} characters of {language(entry.language)}"
    # A lower bound needs its interval only where other items might well have given less.
    in_doubt = entry.interval and (entry.interval[0] or 0) < CLEARLY_LESS * (entry.chars or 0)
    limits = entry.interval and [limit and rounded(limit) for limit in entry.interval]
    return with_span(text, limits, ",.0f") if entry.status == "crossed" or in_doubt else text


def _explanation(findings: ContextFindings, task: str, harder: str) -> str:
    settings = findings.analysis
    text = (
        "A model “can use” a text up to the length at which its accuracy, smoothed over the tested lengths, falls "
        f"below {percent(settings.primary)}. That length is its effective context. Ranges in brackets are "
        f"{percent(settings.confidence)} confidence intervals. "
    )
    if not harder:
        return f"{text}These figures are from {task_clause(findings, task)}."
    first, others = task_clause(findings, task), task_clause(findings, harder)
    return f"{text}The first figures are from {first}. The others are from {others}."
