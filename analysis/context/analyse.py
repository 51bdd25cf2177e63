"""Every number of a context study."""

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd

from ctxgate.analysis.context.capacity import Capacity
from ctxgate.analysis.context.counts import Outcomes, arrange
from ctxgate.analysis.context.findings import (
    ByDepth,
    ContextFindings,
    Control,
    Curve,
    DroppedItem,
    OutcomeCounts,
    Point,
    QuotedAnswer,
    Ratio,
    Recheck,
    Window,
    WrongAnswer,
)
from ctxgate.analysis.context.prompt_costs import costs_from_prompts
from ctxgate.analysis.context.ratios import ratio
from ctxgate.analysis.context.verdict import give_verdict, judge_hypotheses
from ctxgate.analysis.findings import Findings
from ctxgate.analysis.inference import proportion, wilson
from ctxgate.records.manifest import ContextManifest

QUOTED_CHARS = 200

# By task and language, then by model.
Series = dict[tuple[str, str], dict[str, Outcomes]]


def analyse_context(manifest: ContextManifest, samples: pd.DataFrame, shared: Findings) -> ContextFindings:
    settings, controls = manifest.analysis, samples[samples["length"] == 0]
    dropped = _dropped_items(manifest, controls)
    series = _series(manifest, samples[samples["length"] > 0], dropped)
    measured = {
        key: found for key, found in series.items() if shared.has_results and _is_measured(manifest, key, found)
    }
    capacities = {key: Capacity(manifest, *key, found) for key, found in measured.items()}
    rechecks = list(_rechecks(manifest, measured, controls))
    hypotheses = judge_hypotheses(manifest, capacities, rechecks) if shared.has_results else []
    return ContextFindings(
        **{**dict(shared), "token_costs": [*shared.token_costs, *costs_from_prompts(manifest, samples)]},
        registered=manifest.registered,
        verdict=give_verdict(hypotheses, settings),
        hypotheses=hypotheses,
        effective_context=[
            capacity.effective(model, threshold)
            for capacity, model, threshold in itertools.product(
                capacities.values(), manifest.models, settings.thresholds
            )
        ],
        relative_context=[capacity.relative(model) for capacity in capacities.values() for model in manifest.models],
        ratios=list(_model_ratios(manifest, capacities)),
        language_ratios=list(_language_ratios(manifest, capacities)),
        contrasts=[capacity.contrast(*pair) for capacity in capacities.values() for pair in _contrast_pairs(manifest)],
        layout=manifest.layout,
        anchor=manifest.anchor,
        ceilings=manifest.ceilings,
        task_ceilings={
            task: {
                model: {code: found[model].chars for code, found in by_language.items()} for model in manifest.models
            }
            for task, by_language in manifest.task_ceilings.items()
        },
        windows=list(_windows(manifest)),
        controls=_controls(manifest, controls),
        sizing=manifest.sizing,
        curves=[
            _curve(model, *key, outcomes, settings.confidence)
            for key, found in series.items()
            for model, outcomes in found.items()
        ],
        dropped_cloze_items=dropped,
        rechecks=rechecks,
        outcomes=_outcome_counts(samples),
        wrong_answers=_wrong_answers(manifest, samples),
    )


def _dropped_items(manifest: ContextManifest, controls: pd.DataFrame) -> list[DroppedItem]:
    """Items that some model answers without their context, in the tasks where a model can know an answer."""
    dropping = [name for name, task in manifest.tasks.items() if task.drops_known_items]
    known = controls[controls["correct"] & controls["task"].isin(dropping)]
    return [
        DroppedItem(task=task, language=language, item=item, answered_by=found["model"].tolist())
        for (task, language, item), found in known.groupby(["task", "language", "item"])
    ]


def _series(manifest: ContextManifest, samples: pd.DataFrame, dropped: list[DroppedItem]) -> Series:
    groups = dict(iter(samples.groupby(["task", "language", "model"])))
    series: Series = {}
    for task, languages in manifest.lengths.items():
        for language, model in itertools.product(languages, manifest.models):
            found = groups[task, language, model]
            left_out = [entry.item for entry in dropped if (entry.task, entry.language) == (task, language)]
            series.setdefault((task, language), {})[model] = arrange(found[~found["item"].isin(left_out)])
    return series


def _is_measured(manifest: ContextManifest, key: tuple[str, str], found: dict[str, Outcomes]) -> bool:
    """Whether some item is left, and every model has answers at a length within its anchor."""
    ceilings = manifest.task_ceilings[key[0]][key[1]]
    return all(
        outcomes.answered[:, outcomes.lengths <= round(manifest.anchor * ceilings[model].chars)].any()
        for model, outcomes in found.items()
    )


def _model_ratios(manifest: ContextManifest, capacities: dict[tuple[str, str], Capacity]) -> Iterator[Ratio]:
    settings = manifest.analysis
    for (task, language), capacity in capacities.items():
        for (first, second), threshold in itertools.product(_ratio_pairs(manifest, language), settings.thresholds):
            if threshold > manifest.tasks[task].chance:
                yield ratio(capacity.side(first, threshold), capacity.side(second, threshold), settings.confidence)


def _language_ratios(manifest: ContextManifest, capacities: dict[tuple[str, str], Capacity]) -> Iterator[Ratio]:
    """At the primary threshold: each model in each language, against itself in the study's first language."""
    settings = manifest.analysis
    for (task, _), capacity in capacities.items():
        first = capacities.get((task, next(iter(manifest.lengths[task]))))
        if first is None or first is capacity:
            continue
        for model in manifest.models:
            yield ratio(
                capacity.side(model, settings.primary), first.side(model, settings.primary), settings.confidence
            )


def _ratio_pairs(manifest: ContextManifest, language: str) -> list[tuple[str, str]]:
    """The pairs that the study's hypotheses name, then its first model against each other. Never from the data."""
    named = [(h.ratio[0], h.ratio[1]) for h in manifest.hypotheses if h.ratio and h.language == language]
    others = [pair for pair in _first_against_others(manifest) if pair[::-1] not in named]
    return list(dict.fromkeys([*named, *others]))


def _contrast_pairs(manifest: ContextManifest) -> list[tuple[str, str]]:
    """Each pair in one direction throughout: that of the first hypothesis to name it."""
    named = [(h.difference[0], h.difference[1]) for h in manifest.hypotheses if h.difference]
    pairs: dict[frozenset[str], tuple[str, str]] = {}
    for pair in (*named, *_first_against_others(manifest)):
        pairs.setdefault(frozenset(pair), pair)
    return list(pairs.values())


def _first_against_others(manifest: ContextManifest) -> list[tuple[str, str]]:
    first, *others = manifest.models
    return [(first, other) for other in others]


def _curve(model: str, task: str, language: str, outcomes: Outcomes, confidence: float) -> Curve:
    points, depths = [], np.unique(outcomes.depths).tolist()
    at_depths = [outcomes.depths == depth for depth in depths]
    for index, length in enumerate(outcomes.lengths.tolist()):
        correct, known, fits = outcomes.correct[:, index], outcomes.known[:, index], outcomes.fits[:, index]
        by_depth = ByDepth(
            correct=[correct[at].sum() for at in at_depths],
            total=[known[at].sum() for at in at_depths],
            overflow=[(~fits[at]).sum() for at in at_depths],
        )
        points.append(
            Point(
                length=length,
                unconditional=proportion(correct.sum(), known.sum(), confidence),
                within_window=proportion(correct.sum(), (known & fits).sum(), confidence),
                by_depth=by_depth,
            )
        )
    where = {"model": model, "task": task, "language": language}
    return Curve(**where, items=outcomes.items, depths=depths, depths_an_item=outcomes.depths.shape[1], points=points)


def _windows(manifest: ContextManifest) -> Iterator[Window]:
    """A window that the study lowered is scaled up at the ceiling's characters a token, less the question's tokens."""
    questions = {(cell.task, cell.language): cell.tokens for cell in manifest.cells if not cell.length}
    for (task, language), tokens in questions.items():
        for model, record in manifest.models.items():
            ceiling = manifest.task_ceilings[task][language][model].chars
            advertised = record.advertised_window or record.window
            rate = ceiling / max(record.prompt_limit - tokens[model], 1)
            chars = round(ceiling + (advertised - record.window) * rate)
            yield Window(model=model, task=task, language=language, tokens=advertised, chars=chars)


def _controls(manifest: ContextManifest, controls: pd.DataFrame) -> list[Control]:
    answered = controls[controls["outcome"] != "missing"]
    return [
        Control(
            model=model,
            task=task,
            language=language,
            chance=manifest.tasks[task].chance,
            without_context=proportion(found["correct"].sum(), len(found), manifest.analysis.confidence),
        )
        for (model, task, language), found in answered.groupby(["model", "task", "language"])
    ]


def _rechecks(manifest: ContextManifest, series: Series, controls: pd.DataFrame) -> Iterator[Recheck]:
    """The two accuracy gates again, on the full data."""
    guesses = controls.groupby(["model", "task", "language"])["correct"].agg(["sum", "size"])
    for model, (task, language) in itertools.product(manifest.models, series):
        if not manifest.tasks[task].rechecked:
            continue
        where, shortest = {"model": model, "language": language}, series[task, language][model]
        correct, total = int(shortest.correct[:, 0].sum()), max(int(shortest.known[:, 0].sum()), 1)
        # A few needles are a small sample, so outside the registered protocol the data must contradict the gate.
        accuracy = correct / total if manifest.registered else wilson(correct, total, manifest.analysis.confidence)[1]
        passed = accuracy >= manifest.tiny_accuracy - 1e-9
        yield Recheck(check="tiny context", **where, correct=correct, total=total, passed=passed)
        correct, total = map(int, guesses.loc[model, task, language])
        passed = correct <= manifest.no_context_accuracy * total + 1e-9
        yield Recheck(check="no context", **where, correct=correct, total=total, passed=passed)


def _outcome_counts(samples: pd.DataFrame) -> list[OutcomeCounts]:
    labelled = samples.assign(task=samples["task"].where(samples["length"] > 0, "controls"))
    return [
        OutcomeCounts(model=model, task=task, language=language, **found["outcome"].value_counts().to_dict())
        for (model, task, language), found in labelled.groupby(["model", "task", "language"])
    ]


def _wrong_answers(manifest: ContextManifest, samples: pd.DataFrame) -> list[QuotedAnswer | WrongAnswer]:
    withheld = manifest.restricted_languages
    wrong = samples[(samples["length"] > 0) & ~samples["outcome"].isin(["correct", "overflow", "missing"])]
    position = wrong["id"].map({cell.id: index for index, cell in enumerate(manifest.cells)})
    found: list[QuotedAnswer | WrongAnswer] = []
    for sample in wrong.assign(position=position).sort_values(["length", "position"], kind="stable").itertuples():
        where = {"model": sample.model, "id": sample.id, "outcome": sample.outcome}
        if sample.output is None or sample.language in withheld:
            found.append(WrongAnswer(**where))
        else:
            extracted = sample.prediction and sample.prediction[:QUOTED_CHARS]
            found.append(
                QuotedAnswer(**where, gold=sample.gold, extracted=extracted, output=sample.output[-QUOTED_CHARS:])
            )
    return found
