"""Every number of a pairs study."""

import itertools
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from ctxgate.analysis.findings import Findings
from ctxgate.analysis.inference import p_above
from ctxgate.analysis.pairs.effects import (
    Hits,
    accuracies,
    assist_effects,
    correct_over_languages,
    correct_together,
    difference,
    estimate,
    resampled_means,
)
from ctxgate.analysis.pairs.findings import (
    Comparison,
    LetterAudit,
    PairsFindings,
    Result,
    SubjectResult,
)
from ctxgate.analysis.samples import count_choices, whole_items, with_target
from ctxgate.records.digests import stream
from ctxgate.records.manifest import ChoiceCount, PairsManifest

CONDITIONS = ("source", "target", "assist", "unrelated")


def analyse_pairs(manifest: PairsManifest, samples: pd.DataFrame, shared: Findings) -> PairsFindings:
    choices = manifest.choice_counts or count_choices(manifest, samples)
    results, comparisons = [], []
    for benchmark, of_benchmark in samples.groupby("benchmark", sort=False):
        compared: list[Comparison] = []
        for language in manifest.targets:
            ordered = with_target(of_benchmark, language).sort_values("item", kind="stable")
            by_model = {model: ordered[ordered["model"] == model] for model in manifest.models}
            for model, found in by_model.items():
                where: dict[str, Any] = {"model": model, "benchmark": benchmark, "language": language}
                if shared.has_results:
                    own = [c for c in choices if (c.model, c.benchmark, c.language or language) == (*where.values(),)]
                    results.append(_result(manifest, where, whole_items(found), own))
                else:
                    effects = accuracies(_hits(found), found["item"].nunique(), manifest.analysis)
                    results.append(Result(**where, **dict(effects)))
            if shared.has_results:
                compared += _comparisons(manifest, benchmark, language, by_model)
        correct_together([test for comparison in compared for test in comparison.accuracy.values()])
        comparisons += compared
        for model in manifest.models:
            family = [result for result in results if (result.model, result.benchmark) == (model, benchmark)]
            correct_over_languages([*family], manifest.analysis)
            correct_over_languages([r.without_excluded for r in family if r.without_excluded], manifest.analysis)
    languages: dict[str, Any] = {"source": manifest.source, "target": manifest.target, "targets": manifest.targets}
    return PairsFindings(**dict(shared), **languages, results=results, comparisons=comparisons)


def _hits(samples: pd.DataFrame) -> Hits:
    """`samples` are one model's, in the order of their items."""
    answered, present = samples[samples["outcome"] != "missing"], set(samples["condition"])
    conditions = [name for name in CONDITIONS if name in present]
    return {name: answered["correct"][answered["condition"] == name].to_numpy() for name in conditions}


def _result(
    manifest: PairsManifest, where: dict[str, Any], samples: pd.DataFrame, choices: list[ChoiceCount]
) -> Result:
    benchmark, items, hits = where["benchmark"], samples.drop_duplicates("item"), _hits(samples)
    if items.empty:
        return Result(**where, items=0, accuracy={})

    def among(chosen: pd.Series) -> Hits:
        return {name: values[chosen.to_numpy()] for name, values in hits.items()}

    settings, letters = manifest.analysis, manifest.letters[: items["options"].max()]
    effects = assist_effects(hits, settings, stream(manifest.seed, "assist", benchmark))
    found = Result(**where, **dict(effects))
    found.letters = {
        name: _audit(manifest, benchmark, letters, [count for count in choices if count.condition == name])
        for name in hits
    }
    if benchmark in manifest.exclusions:
        kept = among(~items["item"].isin(manifest.exclusions[benchmark]))
        found.without_excluded = assist_effects(kept, settings, stream(manifest.seed, "kept", benchmark))
    found.by_subject = [
        SubjectResult(subject=subject, accuracy=accuracies(among(items["subject"] == subject), 0, settings).accuracy)
        for subject in sorted(set(items["subject"]) - {""})
    ]
    return found


def _audit(manifest: PairsManifest, benchmark: str, letters: str, counts: list[ChoiceCount]) -> LetterAudit:
    """Whether a condition's accuracy is more than a liking for one letter would give."""
    times = [count.times for count in counts]
    gold = np.repeat([count.gold for count in counts], times)
    predicted = np.repeat([count.prediction for count in counts], times)
    best = max(letters, key=lambda letter: (gold == letter).sum())
    hits, constant = predicted == gold, gold == best
    ours, theirs = resampled_means([hits, constant], manifest.analysis, stream(manifest.seed, "letters", benchmark))
    p = p_above(ours - theirs, 0)
    return LetterAudit(
        predicted={letter: int((predicted == letter).sum()) for letter in letters},
        recall={letter: float(hits[gold == letter].mean()) if letter in gold else None for letter in letters},
        best_constant_letter=best,
        best_constant_accuracy=float(constant.mean()),
        p=p,
        beats_constant=p <= manifest.analysis.alpha,
        ties=sum(count.times for count in counts if count.tied),
    )


def _comparisons(
    manifest: PairsManifest, benchmark: str, language: str, by_model: dict[str, pd.DataFrame]
) -> Iterator[Comparison]:
    """Each later model minus each earlier one, on the items that both have answered."""
    settings = manifest.analysis
    lacking = {model: set(found["item"][found["outcome"] == "missing"]) for model, found in by_model.items()}
    hits = cache(lambda model, without: _hits(by_model[model][~by_model[model]["item"].isin(without)]))
    for earlier, later in itertools.combinations(by_model, 2):
        ours, theirs = (hits(model, frozenset(lacking[later] | lacking[earlier])) for model in (later, earlier))
        if not ours:
            continue
        means = resampled_means([*ours.values(), *theirs.values()], settings, stream(manifest.seed, "arms", benchmark))
        draws = dict(zip(ours, means[: len(ours)] - means[len(ours) :], strict=True))
        accuracy = {name: difference(ours[name], theirs[name], draws[name], settings) for name in ours}
        more_gain = accuracy["assist"].value - accuracy["target"].value
        gain = estimate(more_gain, draws["assist"] - draws["target"], len(ours["source"]), settings)
        yield Comparison(benchmark=benchmark, language=language, models=[later, earlier], accuracy=accuracy, gain=gain)
