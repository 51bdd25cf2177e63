"""The study's hypotheses, and the verdict on the one that it singles out."""

from ctxgate.analysis.context.bands import UNDETERMINED
from ctxgate.analysis.context.findings import ContextFindings, ContrastTest, Ratio, RatioTest, Verdict
from ctxgate.analysis.context.reach import LEAST_ITEMS
from ctxgate.analysis.report.context import phrases
from ctxgate.analysis.report.document import Block, Fold, Section, Table
from ctxgate.analysis.report.spreadsheet import record
from ctxgate.analysis.report.words import (
    NOTHING,
    has_no_width,
    in_points,
    language,
    listed,
    p_value,
    percent,
    quoted,
    span,
    with_span,
)

_JUDGEMENTS = {
    "confirms": "supported",
    "partial": "only partly supported",
    "partial, trending to refute": "not supported, although there is a small advantage",
    "refutes": "not supported",
}
_NOT_IN_CSV = [
    "without_each_item",
    "zero_width",
    "readings",
    "interval_if_finished",
    "p_if_finished",
    "undefined_draws",
]
_NOT_TESTED = {
    "no ratio": "not tested: one side is always below the threshold",
    "no common length": "not tested: no length that both were asked",
    "too few items": "not tested: too few items",
    "cut-off answers": "left open by cut-off answers",
    "failed recheck": "not tested: a model fails a basic check",
}


def headline(findings: ContextFindings) -> str:
    verdict, entry = _judged(findings)
    claim = f"claim that {phrases.claim(entry, verdict.bands.confirms)}"
    if verdict.withheld:
        return _why_withheld(findings, verdict, claim)
    if verdict.bound == "open":
        return f"The {claim} is not settled: both were still accurate at the longest lengths that were tested."
    found = with_span(f"{verdict.ratio:.2f}", verdict.interval)
    only_a_bound = verdict.bound in ("lower", "upper")
    text = f"The {claim} is {_judgement(verdict)}: {'at the lengths tested, ' * only_a_bound}the ratio is {found}."
    if verdict.bound == "ceilings":
        return f"{text} Accuracy held on both sides, so that is just the ratio of what fits the window."
    return text


def _judgement(verdict: Verdict) -> str:
    if verdict.label != UNDETERMINED:
        return _JUDGEMENTS[verdict.label]
    if verdict.withheld or "confirms" in verdict.possible:
        return "not settled by this run"
    return "not supported, but a smaller advantage remains possible"


def section(findings: ContextFindings) -> Section:
    if not findings.hypotheses:
        return Section("", [])
    blocks: list[Block] = [_table(findings)]
    if findings.verdict:
        verdict, entry = _judged(findings)
        blocks.append(_scale(verdict))
        if entry.ratio is not None:
            checks = [_uncertainty(entry), _registered(findings, verdict), _robustness(verdict)]
            blocks += [_source(entry), Fold("How firm the verdict is", list(filter(None, checks)), findings.registered)]
    return Section("The study's claims", blocks)


def _judged(findings: ContextFindings) -> tuple[Verdict, RatioTest]:
    assert findings.verdict
    return findings.verdict, next(e for e in findings.hypotheses if isinstance(e, RatioTest) and e.adjudicate)


def _table(findings: ContextFindings) -> Table:
    settings, predicts = findings.analysis, any(entry.predicted is not None for entry in findings.hypotheses)
    rows = []
    for entry in findings.hypotheses:
        predicted = entry.predicted if isinstance(entry.predicted, list) else [entry.predicted]
        expected = " to ".join(f"{value:g}" for value in predicted if value is not None) or NOTHING
        result = "supported" if entry.supported else _NOT_TESTED.get(entry.withheld or "", "not supported")
        tests = [p_value(entry.p), p_value(entry.p_holm), result]
        rows.append([entry.task, phrases.hypothesis(entry), *[expected] * predicts, _found(entry), *tests])
    caption = (
        f"A claim with a p has a one-sided test, and is supported if that p is at most {settings.alpha:g} after Holm's "
        "correction for the number of claims."
    )
    if findings.verdict:
        verdict, entry = _judged(findings)
        size = phrases.claim(entry, verdict.bands.confirms)
        rows.append([entry.task, size, *[NOTHING] * predicts, _found(entry), NOTHING, NOTHING, _judgement(verdict)])
        caption += " The last claim is on the size of a ratio, and is judged by its interval."
    headers = ["task", "claim", *["predicted"] * predicts, "found", "p", "corrected p", "result"]
    records = [record(entry, *_NOT_IN_CSV) for entry in findings.hypotheses]
    return Table(headers, rows, caption, in_terminal=True, name="hypotheses", records=records)


def _found(entry: RatioTest | ContrastTest) -> str:
    if isinstance(entry, RatioTest):
        return NOTHING if entry.ratio is None else with_span(f"{phrases.ratio(entry)} times", entry.interval)
    if entry.difference is None:
        return NOTHING
    points = in_points(entry.interval)
    return f"{with_span(f'{100 * entry.difference:+z.0f} points', points, '.0f')} at {entry.length:,} characters"


def _why_withheld(findings: ContextFindings, verdict: Verdict, claim: str) -> str:
    compared = list(zip(verdict.models, verdict.languages, strict=True))
    own = [e for e in phrases.at_primary(findings) if e.task == verdict.task and (e.model, e.language) in compared]
    if verdict.withheld == "cut-off answers" or any(entry.chars_if_finished for entry in own):
        return (
            f"Answers that were cut off or empty leave open the {claim}. There are "
            f"{sum(entry.unfinished_answers for entry in own):,} of them, so what looks like lost context may only be "
            "too few tokens for the answer."
        )
    if verdict.withheld == "too few items":
        return f"There are too few items to judge the {claim}: it takes at least {LEAST_ITEMS}."
    if verdict.withheld == "failed recheck":
        check = next(c for c in findings.rechecks if not c.passed and (c.model, c.language) in compared)
        fault = f"{quoted(check.model)} {phrases.CHECKS[check.check]} in {language(check.language)}"
        return f"The {claim} cannot be judged, because {fault}."
    below = listed(f"{quoted(entry.model)} in {language(entry.language)}" for entry in own if entry.chars is None)
    return (
        f"The {claim} cannot be judged, because {below} fell short of {percent(verdict.threshold)} accuracy even in "
        "the shortest context."
    )


def _scale(verdict: Verdict) -> str:
    bands = verdict.bands
    text = (
        f"In the study's settings, the size of a ratio has four verdicts: {bands.confirms:g} or more “confirms” the "
        f"claim, {bands.partial:g} or more is “partial”, {bands.trending:g} or more is “partial, trending to refute”, "
        "and anything less “refutes” it. One is given only if the whole confidence interval lies within its range. "
        f"Here the verdict is {quoted(verdict.label)}."
    )
    if verdict.label == UNDETERMINED and not verdict.withheld:
        text += f" The data still allow {listed(map(quoted, verdict.possible), 'or')}."
    return text


def _source(entry: Ratio) -> str:
    first, second = phrases.sides(entry)
    if entry.bound == "ceilings":
        cause = "their tokenizers and windows" if entry.models[0] != entry.models[1] else "the tokenizer and the texts"
        return (
            f"Both sides stayed accurate until the window was nearly full, so the difference comes from {cause} alone."
        )
    if entry.bound == "open":
        return "The tested lengths end before the windows do, so the run does not show where accuracy falls."
    text = (
        f"The window of {first} holds {entry.ceiling_ratio:.2f} times as many characters as that of {second}. That "
        f"would be the ratio if both stayed accurate until their windows were full. Falling accuracy changes it to "
        f"{entry.ratio:.2f}."
    )
    if entry.bound == "estimate":
        return text
    limited, side, settled = (first, "a lower", "confirm") if entry.bound == "lower" else (second, "an upper", "refute")
    return (
        f"{text} Since {limited} stayed accurate at every length, its own limit was not found, and the ratio is only "
        f"{side} bound. Such a bound can {settled} the claim, but give no other verdict. The interval holds for the "
        "windows of this study."
    )


def _uncertainty(entry: Ratio) -> str:
    if entry.interval is None:
        return ""
    text = (
        f"The interval, {span(entry.interval)}, allows for three things: which items happened to be drawn, where "
        "between two tested lengths accuracy falls, and how the choice of text changes what a window holds."
    )
    if undefined := entry.undefined_draws:
        text += (
            f" In {max(undefined, 0.001):.1%} of the bootstrap's resamples, one side is below the threshold even in "
            "the shortest context. Those count against the claim."
        )
    return text


def _registered(findings: ContextFindings, verdict: Verdict) -> str:
    reading = verdict.registered
    text = (
        f"Judged by the estimate of {reading.ratio:.2f} alone, without its interval, the verdict would be "
        f"{quoted(reading.label)}. That rule is called the registered reading, because the published test of the "
        "Bielik models, by @stw2, fixed it in advance."
    )
    if not findings.registered:
        return text
    limits = "has no width" if has_no_width(reading.plain_interval) else f"is {span(reading.plain_interval)}"
    text += f" That test's interval, which allows for the items alone, {limits}"
    return f"{text}, and its p is {p_value(reading.plain_p)}."


def _robustness(verdict: Verdict) -> str:
    label = verdict.registered.label
    text = (
        "The accuracy curves can also be read without smoothing them, in three ways: up to the last length before "
        "accuracy is first too low (“first step”), up to the longest length at which it is high enough (“last step”), "
        "or along a straight line through its first fall (“plain interpolation”). "
    )
    if differing := [f"{name} gives {quoted(other)}" for name, other in verdict.readings.items() if other != label]:
        text += f"They do not all agree with the registered reading: {listed(differing)}."
    else:
        text += "All three agree with the registered reading."
    changes = [other for other in verdict.without_each_needle if other != label]
    if changes:
        others = listed(map(quoted, dict.fromkeys(changes)), "or")
        cases = f"{len(changes)} of {len(verdict.without_each_needle)} cases"
        return f"{text} That reading does not survive leaving out one item, which gives {others} in {cases}."
    return text + " That reading stays the same if any one item is left out." * verdict.holds_without_any_needle
