"""Effective contexts and their ratios, with a panel for each task."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from ctxgate.analysis.context.findings import ContextFindings, Effective, Ratio
from ctxgate.analysis.report.document import Plot
from ctxgate.analysis.report.figures.rows import Dot, Rows, draw_dots
from ctxgate.analysis.report.figures.style import INK, PAGE_WIDTH, colours, legend, length_axis, log_axis
from ctxgate.analysis.report.words import language, percent

TASKS_A_FIGURE = 3
_RATIO_MARKS = {
    "estimate": ("o", "ratio"),
    "lower": (">", "at least this"),
    "upper": ("<", "at most this"),
    "ceilings": ("s", "both filled their windows"),
    "open": ("D", "neither failed"),
}


def overview_plots(
    findings: ContextFindings, entries: list[Effective], no_value: Callable[[Effective], str]
) -> list[Plot]:
    rows = Rows((language(entry.language), entry.model) for entry in entries)
    caption = (
        f"How many characters of context each model can use. Lines are {percent(findings.analysis.confidence)} "
        "confidence intervals. The bar is as much of the text as fits the model's window."
    )
    return [
        Plot(name, caption, (PAGE_WIDTH, rows.height + 1.1), partial(_draw_overview, findings, tasks, rows, no_value))
        for name, tasks in _in_figures("overview", entries)
    ]


def ratio_plots(findings: ContextFindings, entries: list[Ratio], name: str, caption: str) -> list[Plot]:
    valued = {entry.task for entry in entries if entry.ratio}
    entries = [entry for entry in entries if entry.task in valued]
    rows = Rows(map(_ratio_key, entries))
    return [
        Plot(part, caption, (PAGE_WIDTH, rows.height + 1.1), partial(_draw_ratios, findings, tasks, rows))
        for part, tasks in _in_figures(name, entries)
    ]


def _in_figures[Entry: (Effective, Ratio)](
    name: str, entries: Sequence[Entry]
) -> Iterator[tuple[str, dict[str, list[Entry]]]]:
    tasks = list(dict.fromkeys(entry.task for entry in entries))
    for number, start in enumerate(range(0, len(tasks), TASKS_A_FIGURE), 1):
        own = {task: [entry for entry in entries if entry.task == task] for task in tasks[start:][:TASKS_A_FIGURE]}
        yield f"{name}-{number}" if start else name, own


def _draw_overview(
    findings: ContextFindings,
    tasks: dict[str, list[Effective]],
    rows: Rows,
    no_value: Callable[[Effective], str],
    figure: Any,
) -> None:
    colour = colours(findings.provenance.models)
    windows = {(window.task, window.language, window.model): window.chars for window in findings.windows}
    shortest = min(curve.points[0].length for curve in findings.curves if curve.points)
    lowered = False
    for axes, (task, entries) in zip(rows.panels(figure, len(tasks)), tasks.items(), strict=True):
        length_axis(axes, shortest, max(windows.values()), ticks=2 + 9 // len(tasks))
        axes.set(title=f"{task} task", xlabel="characters of context")
        advertised, bars, dots = [], [], []
        for entry in entries:
            place, window = rows[language(entry.language), entry.model], windows[task, entry.language, entry.model]
            marker, instead = "o" if entry.status == "crossed" else ">", "" if entry.chars else no_value(entry)
            advertised.append(Dot(place, window, None, colour[entry.model]))
            bars.append(Dot(place, entry.ceiling, None, colour[entry.model]))
            dots.append(Dot(place, entry.chars, entry.interval, colour[entry.model], marker, instead=instead))
            lowered |= window > entry.ceiling
        rows.draw_bars(axes, advertised, alpha=0.06)
        rows.draw_bars(axes, bars)
        draw_dots(axes, dots, rows.marker_size)
    statuses = {entry.status for entries in tasks.values() for entry in entries if entry.chars}
    marks: dict[str, dict[str, Any]] = {}
    if "crossed" in statuses:
        marks[f"accuracy falls below {percent(findings.analysis.primary)}"] = {"marker": "o"}
    if statuses - {"crossed"}:
        marks["still accurate here"] = {"marker": ">", "linestyle": ""}
    marks["window"] = {"color": "0.8", "linewidth": 7}
    if lowered:
        marks["advertised, not tested"] = {"color": "0.94", "linewidth": 7}
    legend(figure, marks)


def _ratio_key(entry: Ratio) -> tuple[str, str]:
    return " / ".join(map(language, dict.fromkeys(entry.languages))), " / ".join(dict.fromkeys(entry.models))


def _draw_ratios(findings: ContextFindings, tasks: dict[str, list[Ratio]], rows: Rows, figure: Any) -> None:
    """A ratio of two models is neither's own, so it has no colour."""
    colour = colours(findings.provenance.models)
    dots: dict[str, list[Dot]] = {task: [] for task in tasks}
    for task, entries in tasks.items():
        for entry in entries:
            place, (first, second) = rows[_ratio_key(entry)], entry.models
            ink, (marker, _) = colour[first] if first == second else INK, _RATIO_MARKS[entry.bound or "estimate"]
            dots[task].append(Dot(place, entry.ratio, entry.interval, ink, marker, instead="no ratio"))
            if entry.ratio and entry.bound != "ceilings":
                dots[task].append(Dot(place, entry.ceiling_ratio, None, "0.45", "x"))
    values = [1, *(dot.value for found in dots.values() for dot in found if dot.value)]
    ends = [end for found in dots.values() for dot in found for end in dot.extent if end]
    left, right = max(min(1, *ends), min(values) / 3) / 1.12, min(max(1, *ends), max(values) * 3) * 1.12
    for axes, (task, found) in zip(rows.panels(figure, len(tasks)), dots.items(), strict=True):
        log_axis(axes, left, right, ticks=2 + 9 // len(tasks))
        axes.set(title=f"{task} task", xlabel="ratio of usable characters")
        axes.axvline(1, color="0.5", linewidth=0.7, zorder=1)
        draw_dots(axes, found, rows.marker_size)
    bounds = {entry.bound for entries in tasks.values() for entry in entries}
    marks = {label: {"marker": marker} for bound, (marker, label) in _RATIO_MARKS.items() if bound in bounds}
    windows = {"what the windows hold": {"marker": "x", "linestyle": "", "color": "0.45"}}
    legend(figure, marks | windows if bounds - {"ceilings", None} else marks)
