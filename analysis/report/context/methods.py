"""The methods of a context study, in words that a paper can take over."""

from collections.abc import Iterator

from ctxgate.analysis.context.findings import ContextFindings, Curve, RatioTest
from ctxgate.analysis.findings import Provenance
from ctxgate.analysis.report import methods as shared
from ctxgate.analysis.report.context import phrases
from ctxgate.analysis.report.document import Section
from ctxgate.analysis.report.words import counted, language, listed, percent, quoted
from ctxgate.records.data import RunData
from ctxgate.records.manifest import ContextManifest


def methods(findings: ContextFindings, data: RunData) -> Section:
    assert isinstance(data.manifest, ContextManifest)
    languages = list(dict.fromkeys(curve.language for curve in findings.curves))
    paragraphs = [
        _set_up(findings, languages),
        _prompts(findings),
        *(_task(findings, task, data.manifest.lengths[task]) for task in findings.tasks),
        _statistics(findings),
        _tests(findings),
        shared.token_costs(findings, "a sample of the same corpora"),
    ]
    return Section("Methods", [*filter(None, paragraphs), *shared.wording(findings, data, languages)])


def _set_up(findings: ContextFindings, languages: list[str]) -> str:
    opening = f"We measured how many characters of context can be used in {listed(map(language, languages))}"
    return shared.set_up(findings, opening)


def _prompts(findings: ContextFindings) -> str:
    records, sources = findings.provenance.models.values(), shared.sources(findings, "document")
    budgets = sorted({record.max_new_tokens for record in records})
    decoding = _describe_decoding(findings.provenance)
    sentences = [
        sources and f"The text came from {sources}.",
        "A context is made of passages of one language's text, drawn at random with none repeated, and cut to its "
        "length in characters (Unicode code points). Every model read the same contexts.",
        "A prompt had the instruction, the context and the question, in that order.",
        decoding + (f", with at most {listed(map(str, budgets), 'or')} new tokens." if any(budgets) else "."),
        *_describe_chat_requests(findings.provenance),
    ]
    if findings.provenance.fingerprint.get("answer_prefix"):
        bare = ", except through a chat API" * any(record.without_prefix for record in records)
        sentences.append(f"Each answer was started for the model with the words shown below{bare}.")
    if not all(record.chat for record in records):
        sentences.append("Where a model had no chat template, the answer label followed the question on a new line.")
    return " ".join(filter(None, sentences))


def _describe_decoding(provenance: Provenance) -> str:
    fingerprint = provenance.fingerprint
    chat_models = [name for name, record in provenance.models.items() if record.window_source]
    sampled = [
        quoted(name)
        for name in chat_models
        if fingerprint.get(f"models.{name}.request_options.temperature", fingerprint.get(f"sampling of {name}"))
        not in (0, "greedy")
    ]
    if not sampled:
        return "Decoding was greedy, as far as a chat API allows" if chat_models else "Decoding was greedy"
    others = ", and the others' were decoded greedily" if len(sampled) < len(provenance.models) else ""
    return f"The answers of {listed(sampled)} were sampled{others}"


def _describe_chat_requests(provenance: Provenance) -> Iterator[str]:
    for name, environments in provenance.environments.items():
        if environments and (decoding := environments[-1].settings.get("decoding")):
            yield f"Requests to {quoted(name)} had {decoding}; other sampling settings were its server's defaults."


def _task(findings: ContextFindings, name: str, grids: dict[str, list[int]]) -> str:
    task, curves = findings.tasks[name], [curve for curve in findings.curves if curve.task == name and curve.items]
    if not curves:
        return ""
    items = sorted({curve.items for curve in curves})
    lengths = [point.length for curve in curves for point in curve.points]
    depths = listed(map(percent, sorted({depth for curve in curves for depth in curve.depths})))
    text = f"In the {name} task, a model must {task.asks}" if task.asks else f"The {name} task is our own"
    if task.settings:
        text += f" ({'; '.join(f'{what}: {value}' for what, value in task.settings.items())})"
    count = counted(items[0], "item") if len(items) == 1 else f"{items[0]} to {items[-1]} items"
    text += (
        f". Each language had {count}. An item is one question, which was asked at lengths from {min(lengths):,} to "
        f"{max(lengths):,} characters, and as a control with no context."
    )
    if len(curves[0].depths) > 1:
        which = "each" if curves[0].depths_an_item > 1 else "one"
        text += f" An item's fact stood at {which} of the depths {depths} of the text."
    if task.shares_contexts:
        text += " A few items share each context, and are treated as independent."
    if task.doubles:
        text += " The length was doubled until accuracy was significantly below the threshold or the window was full."
    if any(_has_further_lengths(curve, grids[curve.language]) for curve in curves):
        text += " More lengths were then added around the point where a model's accuracy fell below the threshold."
    if task.drops_known_items:
        text += " An item that any model answered with no context was left out."
    return f"{text} {task.scoring}".strip()


def _has_further_lengths(curve: Curve, grid: list[int]) -> bool:
    return any(point.length > grid[0] and point.length not in grid for point in curve.points)


def _statistics(findings: ContextFindings) -> str:
    settings = findings.analysis
    return (
        f"A model's effective context is the length at which its accuracy falls below {percent(settings.primary)}. We "
        "read it from a non-increasing (isotonic) fit to accuracy, interpolated between the tested lengths, up to "
        f"{percent(findings.anchor)} of the most text that fits the model's window. If accuracy never falls that far, "
        f"the longest length is reported as a lower bound. The {percent(settings.confidence)} confidence intervals "
        f"come from {settings.resamples:,} bootstrap resamples of whole items, which are paired between models and "
        "independent between languages. A bootstrap of few items is too narrow, so the resamples were spread out by "
        "the factor that turns a normal interval into Student's. The intervals also allow for the gap between two "
        "tested lengths, and for how the choice of text changes what a window holds."
    )


def _tests(findings: ContextFindings) -> str:
    if not findings.hypotheses:
        return shared.changes(findings)
    settings, bands = findings.analysis, findings.analysis.verdict
    claims = "; ".join(f"in the {entry.task} task, {phrases.hypothesis(entry)}" for entry in findings.hypotheses)
    sentences = [f"We tested these claims one-sided at {settings.alpha:g}, with Holm's correction: {claims}."]
    if any(isinstance(entry, RatioTest) for entry in findings.hypotheses):
        sentences.append("The p of a ratio is the share of resamples in which it may be 1 or less.")
    if not all(isinstance(entry, RatioTest) for entry in findings.hypotheses):
        sentences.append("Accuracies were compared by a paired t test on the items, or an exact sign-flip test.")
    if findings.verdict:
        sentences.append(
            f"One ratio was also judged by whether its whole interval lay above {bands.confirms:g}, between that and "
            f"{bands.partial:g}, between that and {bands.trending:g}, or below."
        )
    return " ".join([*sentences, shared.changes(findings)]).strip()
