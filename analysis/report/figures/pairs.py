"""The figures of a pairs study: accuracy with gap, gain and recovery, and the letters that a model chooses."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ctxgate.analysis.pairs.findings import PairsFindings, Result
from ctxgate.analysis.report.document import Plot
from ctxgate.analysis.report.figures.rows import Dot, Rows, draw_dots
from ctxgate.analysis.report.figures.style import PAGE_WIDTH, colours, legend
from ctxgate.analysis.report.words import in_points, language, percent

# A recovery far outside 0 to 100% has a gap near 0 under it, and would squeeze all others into a corner.
_RECOVERY_SHOWN = (-100, 200)
_CONDITION_MARKS = {"target": ("s", True), "assist": ("o", False), "unrelated": ("x", False)}
_DIFFERENCES = {"gap": "gap, points", "gain": "gain, points", "recovery": "recovery, %"}

Draw = Callable[[PairsFindings, list[Result], Rows, dict[str, str], Any], None]


def result_plots(findings: PairsFindings, conditions: dict[str, str]) -> list[Plot]:
    caption = (
        "Accuracy with each kind of prompt, the gap between the languages, and what the translation gains. Lines are "
        f"{percent(findings.analysis.confidence)} confidence intervals. Recovery is shown where a gap is established."
    )
    return _plots(findings, "overview", caption, conditions, _draw_results)


def letter_plots(findings: PairsFindings, conditions: dict[str, str]) -> list[Plot]:
    return _plots(findings, "letters", "How often each letter was chosen.", conditions, _draw_letters)


def _plots(findings: PairsFindings, name: str, caption: str, conditions: dict[str, str], draw: Draw) -> list[Plot]:
    """One figure or, with several targets, one for each benchmark."""
    parts: dict[str, list[Result]] = {}
    for result in findings.results:
        if any(found.total for found in result.accuracy.values()):
            parts.setdefault(result.benchmark if len(findings.targets) > 1 else "", []).append(result)
    plots = []
    for benchmark, results in parts.items():
        rows = Rows(_key(findings, result) for result in results)
        own = (f"{name}-{benchmark}", f"{benchmark}. {caption}") if benchmark else (name, caption)
        plots.append(Plot(*own, (PAGE_WIDTH, rows.height + 1), partial(draw, findings, results, rows, conditions)))
    return plots


def _key(findings: PairsFindings, result: Result) -> tuple[str, str]:
    return language(result.language) if len(findings.targets) > 1 else result.benchmark, result.model


def _draw_results(
    findings: PairsFindings, results: list[Result], rows: Rows, conditions: dict[str, str], figure: Any
) -> None:
    colour = colours(findings.provenance.models)
    bars, accuracies, chance = [], [], []
    differences: dict[str, list[Dot]] = {}
    for result in results:
        place, ink = rows[_key(findings, result)], colour[result.model]
        shares = {name: 100 * found.accuracy for name, found in result.accuracy.items() if found.accuracy is not None}
        bars.append(Dot(place, shares.pop("source", 0), None, ink))
        accuracies += [Dot(place, share, None, ink, *_CONDITION_MARKS[name]) for name, share in shares.items()]
        chance += [100 * result.letters["source"].best_constant_accuracy] if result.letters else []
        for name in _DIFFERENCES:
            if (found := getattr(result, name)) and (found.interval or name != "recovery"):
                interval = in_points(found.interval)
                differences.setdefault(name, []).append(Dot(place, 100 * found.value, interval, ink))
    first, *others = rows.panels(figure, 1 + len(differences))
    first.get_gridspec().set_width_ratios([1.6] + [1] * len(others))
    first.set(xlabel="accuracy, %", xlim=(0, min(1.1 * max(1, *(dot.value or 0 for dot in bars + accuracies)), 102)))
    rows.draw_bars(first, bars)
    draw_dots(first, accuracies, rows.marker_size)
    for axes, name in zip(others, filter(differences.get, _DIFFERENCES), strict=True):
        _panel(axes, _DIFFERENCES[name], differences[name], rows, [0, 100] if name == "recovery" else [0])
    marks: dict[str, dict[str, Any]] = {conditions["source"]: {"color": "0.87", "linewidth": 7}}
    for name, (marker, hollow) in _CONDITION_MARKS.items():
        if name in results[0].accuracy:
            marks[conditions[name]] = {
                "marker": marker,
                "linestyle": "",
                "markerfacecolor": "none" if hollow else "0.2",
            }
    if chance:
        places = [dot.row for dot in bars]
        first.vlines(chance, np.subtract(places, 0.5), np.add(places, 0.5), color="0.4", linewidth=0.7)
        marks["always one letter"] = {"marker": "|", "linestyle": "", "color": "0.4", "markersize": 9}
    legend(figure, marks)


def _panel(axes: Any, label: str, dots: list[Dot], rows: Rows, lines: list[float]) -> None:
    ends = np.clip([*lines, *(end for dot in dots for end in dot.extent)], *_RECOVERY_SHOWN)
    margin = max(0.07 * np.ptp(ends), 2)
    axes.set(xlabel=label, xlim=(ends.min() - margin, ends.max() + margin))
    axes.locator_params(axis="x", nbins=4, steps=[1, 2, 5, 10])
    for line in lines:
        axes.axvline(line, color="0.5", linewidth=0.7, zorder=1)
    draw_dots(axes, dots, rows.marker_size)


def _draw_letters(
    findings: PairsFindings, results: list[Result], rows: Rows, conditions: dict[str, str], figure: Any
) -> None:
    letters = list(dict.fromkeys(letter for result in results for letter in result.letters["source"].predicted))
    greys = [f"{shade:.2f}" for shade in np.linspace(0.15, 0.85, len(letters))]
    places = [rows[_key(findings, result)] for result in results]
    for axes, name in zip(rows.panels(figure, len(results[0].letters)), results[0].letters, strict=True):
        counts = np.array([[result.letters[name].predicted.get(letter, 0) for letter in letters] for result in results])
        ends = 100 * counts.cumsum(axis=1) / counts.sum(axis=1, keepdims=True)
        for grey, start, end in zip(greys, [0, *ends.T], ends.T, strict=False):
            axes.hlines(places, start, end, color=grey, linewidth=rows.bar_width)
        axes.set(xlim=(0, 100), xticks=[0, 50, 100], xlabel="% of answers")
        axes.set_title(conditions[name].replace(", ", ",\n"), size=8)
    keys = {letter: {"color": grey, "linewidth": 7} for letter, grey in zip(letters, greys, strict=True)}
    legend(figure, keys)
