"""The methods of a pairs study, in words that a paper can take over."""

from ctxgate.analysis.pairs.findings import PairsFindings
from ctxgate.analysis.report import methods as shared
from ctxgate.analysis.report.document import Section
from ctxgate.analysis.report.pairs.phrases import other_language
from ctxgate.analysis.report.words import language, listed, percent
from ctxgate.records.data import RunData


def methods(findings: PairsFindings, data: RunData) -> Section:
    opening = (
        f"We measured how much of the gap in accuracy between {language(findings.source)} and "
        f"{listed(map(language, findings.targets), 'or')} a translation recovers"
    )
    paragraphs = [
        shared.set_up(findings, opening),
        _prompts(findings),
        _statistics(findings),
        shared.token_costs(findings, "a sample of the same questions in both languages"),
    ]
    languages = [findings.source, *findings.targets]
    return Section("Methods", [*filter(None, paragraphs), *shared.wording(findings, data, languages)])


def _prompts(findings: PairsFindings) -> str:
    source, other, sources = language(findings.source), other_language(findings), shared.sources(findings, "question")
    text = f"The multiple-choice questions came from {sources}. " * bool(sources)
    text += (
        f"Each question was scored zero-shot with three prompts: in {source}; in {other}; and the whole {source} "
        f"prompt, a blank line and then the prompt in {other}."
    )
    if any("unrelated" in result.accuracy for result in findings.results):
        text += f" A fourth, the control, had another question's {source} prompt first."
    text += (
        " A prompt had the passage if there was one, the question, the lettered options and the answer label. The "
        "model's answer is the letter with the highest log-probability per token after that label."
    )
    if any(record.chat for record in findings.provenance.models.values()):
        return f"{text} Where a chat template was used, the label opened the model's turn."
    return f"{text} No chat template was used."


def _statistics(findings: PairsFindings) -> str:
    settings, source, other = findings.analysis, language(findings.source), other_language(findings)
    text = (
        f"The gap is the accuracy in {source} minus that in {other}. The gain is the accuracy with both versions minus "
        f"that in {other}, and recovery is the gain divided by the gap. Their {percent(settings.confidence)} "
        f"confidence intervals come from one paired bootstrap of the questions, with {settings.resamples:,} resamples, "
        "and differences were tested with McNemar's exact test."
    )
    if len(findings.targets) > 1:
        text += " Holm's correction was applied over the languages of each model and benchmark."
    text += (
        " Recovery has an interval only where the gap is established, by both its interval and its test. Each accuracy "
        "was also tested against always choosing the most often correct letter, by a one-sided paired bootstrap."
    )
    return f"{text} {shared.changes(findings)}".strip()
