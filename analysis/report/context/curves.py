"""Accuracy at each length, and the heat maps whose cells lead to the answers."""

from collections import defaultdict

from ctxgate.analysis.context.findings import ContextFindings, Curve, Point
from ctxgate.analysis.report.context import pages
from ctxgate.analysis.report.document import Block, Fold, HeatCell, HeatMap, Record, Section, Table
from ctxgate.analysis.report.figures.curves import Panels, accuracy_plot, depth_plot
from ctxgate.analysis.report.spreadsheet import record
from ctxgate.analysis.report.words import NOTHING, language, percent, share

# Heat maps are folded away if there are more.
OPEN_MAPS = 8


def accuracy(findings: ContextFindings) -> Section:
    groups = _by_task_and_language(findings)
    if not groups:
        return Section("", [])
    text = (
        "The threshold is the accuracy that a model must keep. The intervals treat the prompts at one length as "
        "independent, so they describe the curves and test nothing."
    )
    if any(len({tuple(p.length for p in curve.points) for curve in curves}) > 1 for curves in groups.values()):
        text += " The models differ in their lengths, because each is tested more closely where it starts to fail."
    tables = [Fold(f"{task}, {language(code)}", [_table(curves)]) for (task, code), curves in groups.items()]
    plots = map(accuracy_plot, _panels(findings))
    return Section("Accuracy against length", [text, *plots, Fold("As tables", tables)])


def heat_maps(findings: ContextFindings, *, linked: bool) -> Section:
    groups = _by_task_and_language(findings)
    if not groups:
        return Section("", [])
    text = (
        "Depth is how far into the text the fact stands, from 0% at its start to 100% at its end. Each cell gives the "
        "right answers out of all at one depth and one length in characters. Yellow is best, and grey is too "
        "long for the window."
    )
    text += " In report.html, click a cell to read its questions and answers." * linked
    opened = sum(map(len, groups.values())) <= OPEN_MAPS
    blocks: list[Block] = [
        Fold(f"{task}, {language(code)}", [_heat_map(curve, linked) for curve in curves], opened)
        for (task, code), curves in groups.items()
    ]
    with_depths = [panels for panels in _panels(findings) if len(next(iter(panels.curves.values()))[0].depths) > 1]
    return Section("Accuracy by depth", [text, *blocks, *map(depth_plot, with_depths)])


def records(findings: ContextFindings) -> list[Record]:
    return [
        {"model": curve.model, "task": curve.task, "language": curve.language, **record(point, "by_depth")}
        for curve in findings.curves
        for point in curve.points
    ]


def _by_task_and_language(findings: ContextFindings) -> dict[tuple[str, str], list[Curve]]:
    groups = defaultdict(list)
    for curve in findings.curves:
        if curve.items:
            groups[curve.task, curve.language].append(curve)
    return groups


def _panels(findings: ContextFindings) -> list[Panels]:
    """Only where some model has a curve: it can do the task, and has answers at two lengths."""
    failed = {(e.model, e.task, e.language) for e in findings.effective_context if e.status == "task-failed"}
    by_task: dict[str, dict[str, list[Curve]]] = defaultdict(dict)
    for (task, code), curves in _by_task_and_language(findings).items():
        able = (curve for curve in curves if (curve.model, task, code) not in failed)
        if any(sum(point.within_window.total > 0 for point in curve.points) > 1 for curve in able):
            by_task[task][code] = curves
    return [Panels(findings, task, curves) for task, curves in by_task.items()]


def _table(curves: list[Curve]) -> Table:
    rows = [
        [
            curve.model,
            f"{point.length:,}",
            f"{point.within_window.correct} of {point.within_window.total}",
            share(point.within_window),
            str(sum(point.by_depth.overflow)),
        ]
        for curve in curves
        for point in curve.points
    ]
    caption = f"Accuracy in the {curves[0].task} task in {language(curves[0].language)}, on the prompts that fit."
    return Table(["model", "characters", "right", "accuracy", "too long"], rows, caption)


def _heat_map(curve: Curve, linked: bool) -> HeatMap:
    rows = {
        percent(depth) if len(curve.depths) > 1 else "any": [
            HeatCell(*_counts(point, index), pages.link(curve, point.length, depth) if linked else "")
            for point in curve.points
        ]
        for index, depth in enumerate(curve.depths)
    }
    return HeatMap(curve.model, [f"{point.length:,}" for point in curve.points], rows)


def _counts(point: Point, depth: int) -> tuple[str, float | None]:
    correct, fitting = point.by_depth.correct[depth], point.by_depth.total[depth] - point.by_depth.overflow[depth]
    return (f"{correct}/{fitting}", correct / fitting) if fitting else (NOTHING, None)
