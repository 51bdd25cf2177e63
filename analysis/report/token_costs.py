"""What tokenizers cost: in words, as a table and as a figure."""

from functools import partial
from typing import Any

from ctxgate.analysis.findings import Findings
from ctxgate.analysis.report.document import Block, Plot, Section, Table, folded_if_long
from ctxgate.analysis.report.figures.rows import Dot, Rows, draw_dots
from ctxgate.analysis.report.figures.style import PAGE_WIDTH, colours
from ctxgate.analysis.report.spreadsheet import record
from ctxgate.analysis.report.words import LANGUAGES_IN_A_SENTENCE, NOTHING, language, listed, percent, quoted, with_span
from ctxgate.analysis.token_cost import Rate, TokenCost


def section(findings: Findings) -> Section:
    models, languages = list(findings.provenance.models), _languages(findings.token_costs)
    costs = sorted(findings.token_costs, key=lambda c: (languages.index(c.language), models.index(c.tokenizer)))
    if not costs:
        return Section("", [])
    text = (
        "A tokenizer cuts text into tokens, and both a model's window and its running costs are counted in those. The "
        "fewer characters a token holds, the more tokens a text takes."
    )
    if any(cost.against_first_language_by_character for cost in costs):
        text += (
            " The languages are compared on equal numbers of characters, which need not carry equal content. "
            "The command “ctxgate tokens” can compare translations."
        )
    if any(cost.from_prompts for cost in costs):
        derived = listed(dict.fromkeys(quoted(cost.tokenizer) for cost in costs if cost.from_prompts))
        text += f" For {derived}, the figures are worked out from the token counts of the prompts themselves."
    blocks: list[Block] = [text, *([cost_plot(costs, models)] if len(costs) > 1 else [])]
    table = cost_table(costs, findings.analysis.confidence)
    return Section("What each tokenizer costs", [*blocks, folded_if_long("The costs", table)])


def sentence(costs: list[TokenCost], model: str) -> str:
    """Of one model, for the opening of a report."""
    own = [cost for cost in costs if cost.tokenizer == model]
    if not own:
        return ""
    first, *others = own
    text = f"Its tokens hold {first.chars_per_token.value:.2f} characters of {language(first.language)} on average."
    factors = {c.language: found.value for c in others if (found := _against_first_language(c))}
    if not factors:
        return text
    what = "The same content takes" if others[0].against_first_language else "The same number of characters takes"
    times = [f"{factor:.2f} times as many tokens in {language(code)}" for code, factor in factors.items()]
    if len(own) <= LANGUAGES_IN_A_SENTENCE:
        return f"{text} {what} {listed(times)}."
    low, high = min(factors, key=factors.__getitem__), max(factors, key=factors.__getitem__)
    if f"{factors[low]:.2f}" == f"{factors[high]:.2f}":
        return f"{text} {what} {factors[low]:.2f} times as many tokens in each other language."
    return (
        f"{text} {what} from {factors[low]:.2f} times as many tokens in {language(low)} to {factors[high]:.2f} times "
        f"in {language(high)}."
    )


def cost_table(costs: list[TokenCost], confidence: float) -> Table:
    measures = _measures(costs)
    rows = [[language(c.language), c.tokenizer, *(_shown(getattr(c, field)) for field in measures)] for c in costs]
    caption = f"What each tokenizer costs, with {percent(confidence)} bootstrap intervals."
    if not all(cost.tokens_per_word for cost in costs) and "tokens_per_word" in measures:
        caption += " Scripts without spaces have no figure for words."
    headers = ["language", "tokenizer", *(label.replace("\n", " ") for label in measures.values())]
    return Table(headers, rows, caption, name="tokens", records=list(map(record, costs)))


def cost_plot(costs: list[TokenCost], tokenizers: list[str]) -> Plot:
    rows = Rows((language(cost.language), cost.tokenizer) for cost in costs)
    caption = "What each tokenizer costs in each language. Lines are confidence intervals."
    return Plot("tokens", caption, (PAGE_WIDTH, rows.height + 0.7), partial(_draw, costs, tokenizers, rows))


def _measures(costs: list[TokenCost]) -> dict[str, str]:
    first_language = language(costs[0].language)
    labels = {
        "chars_per_token": "characters per token",
        "tokens_per_word": "tokens per word",
        "against_first_language": f"tokens for the same content,\nrelative to {first_language}",
        "against_first_language_by_character": f"tokens per character,\nrelative to {first_language}",
    }
    compared = [cost.tokenizer for cost in costs if cost.against_first_tokenizer]
    if any(tokenizer != costs[0].tokenizer for tokenizer in compared):
        labels["against_first_tokenizer"] = f"tokens relative to {quoted(compared[0])}"
    return {field: label for field, label in labels.items() if any(getattr(cost, field) for cost in costs)}


def _against_first_language(cost: TokenCost) -> Rate | None:
    return cost.against_first_language or cost.against_first_language_by_character


def _languages(costs: list[TokenCost]) -> list[str]:
    return list(dict.fromkeys(cost.language for cost in costs))


def _shown(found: Rate | None) -> str:
    return with_span(f"{found.value:.2f}", found.interval) if found else NOTHING


def _draw(costs: list[TokenCost], tokenizers: list[str], rows: Rows, figure: Any) -> None:
    measures = {field: label for field, label in _measures(costs).items() if field != "against_first_tokenizer"}
    colour = colours(tokenizers)
    for axes, (field, label) in zip(rows.panels(figure, len(measures)), measures.items(), strict=True):
        dots = [
            Dot(rows[language(cost.language), cost.tokenizer], found.value, found.interval, colour[cost.tokenizer])
            for cost in costs
            if (found := getattr(cost, field))
        ]
        axes.set(xlabel=label, xlim=(0, 1.08 * max(1, *(x for dot in dots for x in dot.extent))))
        axes.locator_params(axis="x", nbins=5)
        if field.startswith("against"):
            axes.axvline(1, color="0.5", linewidth=0.7, zorder=1)
        rows.draw_bars(axes, dots)
        draw_dots(axes, dots, rows.marker_size)
