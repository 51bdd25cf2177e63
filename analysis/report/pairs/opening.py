"""The answer that a pairs study's report opens with: a headline, and a few sentences on each model."""

import statistics
from collections import defaultdict

from ctxgate.analysis.pairs.effects import LEAST_PAIRS
from ctxgate.analysis.pairs.findings import PairsFindings, Result
from ctxgate.analysis.report import token_costs
from ctxgate.analysis.report.document import Answer
from ctxgate.analysis.report.pairs.phrases import other_language
from ctxgate.analysis.report.words import LANGUAGES_IN_A_SENTENCE, counted, language, listed, percent, quoted, with_span


def answer(findings: PairsFindings) -> Answer:
    if not findings.has_results:
        return Answer("")
    families: dict[str, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in findings.results:
        families[result.model][result.benchmark].append(result)
    by_model = []
    for model, benchmarks in families.items():
        sentences = [_of_benchmark(findings, results) for results in benchmarks.values()]
        by_model.append(" ".join([*sentences, token_costs.sentence(findings.token_costs, model)]).strip())
    source, other = language(findings.source), other_language(findings)
    explanation = (
        f"Each question was asked in {source}, in {other}, and in {other} with its {source} version shown first. The "
        f"gap is how much less accurate a model is in {other} than in {source}. The gain is how much the {source} "
        "version adds, and recovery is the gain as a share of the gap. A gap is established if it is too large to be "
        f"chance. Ranges in brackets are {percent(findings.analysis.confidence)} confidence intervals."
    )
    return Answer(_headline(findings), by_model, explanation)


def _headline(findings: PairsFindings) -> str:
    source, results = language(findings.source), findings.results
    between = f"between {source} and {other_language(findings)}{'s' * (len(findings.targets) > 1)}"
    if all(result.items < LEAST_PAIRS for result in results):
        most = max(result.items for result in results)
        return f"{counted(most, 'pair')} of questions are too few for any claim, which takes at least {LEAST_PAIRS}."
    established = _by_recovery(results)
    if not established:
        return f"This run does not establish a gap {between}, so it cannot say how much of one a translation recovers."
    text = f"Showing the {source} version of each question first recovers"
    if len(established) == 1:
        text += f" {_recovered(established[0], f'of the gap {between}')}"
    else:
        middle = statistics.median(result.recovery.value or 0 for result in established if result.recovery)
        text += f" a median of {middle:.0%} of the gap {between}"
    if len(established) < len(results):
        return f"{text}, in the {len(established)} of {len(results)} cases where a gap is established."
    return f"{text}."


def _of_benchmark(findings: PairsFindings, results: list[Result]) -> str:
    first, source = results[0], language(findings.source)
    opening = f"On {first.benchmark}, {quoted(first.model)}"
    if not any(result.items for result in results):
        return f"{opening} has no item with all of its prompts answered."
    if len(results) == 1:
        accuracy = {name: f"{found.accuracy:.1%}" for name, found in first.accuracy.items()}
        return (
            f"{opening} is right on {accuracy['source']} of the questions in {source}, on {accuracy['target']} in "
            f"{language(first.language)}, and on {accuracy['assist']} with both. {_conclusion(first)}"
        )
    established = _by_recovery(results)
    if len(established) <= LANGUAGES_IN_A_SENTENCE:
        shares = [_recovered(result, f"of its gap in {language(result.language)}") for result in established]
    else:
        low, high = established[0], established[-1]
        lowest = _recovered(low, f"of its gap in {language(low.language)}")
        shares = [f"between {lowest}", _recovered(high, f"in {language(high.language)}")]
    others = [language(result.language) for result in results if not (result.recovery and result.recovery.interval)]
    if not shares:
        return f"{opening} has no established gap to {source} in any of the {len(results)} languages."
    text = f"{opening} recovers {listed(shares)}."
    return f"{text} No gap is established in {listed(others, 'or')}." if others else text


def _conclusion(result: Result) -> str:
    if not (result.gap and result.gap.interval and result.recovery):
        return f"With {counted(result.items, 'pair')}, that is too little to go on."
    if result.recovery.value is None:
        return "So this run shows no gap to recover."
    gap = f"gap of {100 * result.gap.value:.1f} points"
    if result.recovery.interval is None:
        return f"The {gap} could be due to chance, so no share of it is stated."
    return f"So the translation recovers {_recovered(result, f'of a {gap}')}."


def _by_recovery(results: list[Result]) -> list[Result]:
    """Those with an established gap, from the lowest recovery to the highest."""
    found = [(result.recovery.value or 0, result) for result in results if result.recovery and result.recovery.interval]
    return [result for _, result in sorted(found, key=lambda pair: pair[0])]


def _share(result: Result) -> str:
    assert result.recovery
    return f"{result.recovery.value:.0%}"


def _recovered(result: Result, of_what: str) -> str:
    assert result.recovery
    return with_span(f"{_share(result)} {of_what}", result.recovery.interval, ".0%")
