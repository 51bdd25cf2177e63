"""Accuracy against length, and against length and depth, with a panel for each language."""

import itertools
import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ctxgate.analysis.context.findings import ContextFindings, Curve
from ctxgate.analysis.report.document import Plot
from ctxgate.analysis.report.figures.style import PAGE_WIDTH, colours, legend, length_axis, shortened
from ctxgate.analysis.report.words import language, percent

# More curves in one panel would hide each other, so each model then gets a strip of its own.
MOST_OVERLAID = 3
_LINES = [("o", "-"), ("s", (0, (4, 2))), ("^", (0, (1.5, 1.2)))]
_THRESHOLD = {"color": "0.35", "linewidth": 0.7, "linestyle": (0, (5, 2))}
_CARET = 10  # matplotlib's marker for a caret that stands on its point
_STRIP = 0.8  # of the distance from one strip to the next


@dataclass(frozen=True)
class Panels:
    """One task's curves, by language."""

    findings: ContextFindings
    task: str
    curves: dict[str, list[Curve]]

    @property
    def models(self) -> list[str]:
        return list(self.findings.provenance.models)

    def ceiling(self, curve: Curve) -> int:
        return self.findings.task_ceilings[self.task][curve.model][curve.language]

    def shape(self, most_columns: int) -> tuple[int, int]:
        rows = math.ceil(len(self.curves) / most_columns)
        return rows, math.ceil(len(self.curves) / rows)

    def lay_out(self, figure: Any, shape: tuple[int, int]) -> list[tuple[Any, list[Curve], bool]]:
        """Each panel with its curves, and whether it is in the first column. All have the same axis of lengths."""
        curves = [curve for found in self.curves.values() for curve in found]
        shortest = min(curve.points[0].length for curve in curves)
        longest = max(max(curve.points[-1].length, self.ceiling(curve)) for curve in curves)
        grid, panels = figure.add_gridspec(*shape), []
        figure.suptitle(f"{self.task} task", size=9, weight="bold")
        for index, (code, own) in enumerate(self.curves.items()):
            axes = figure.add_subplot(grid[index])
            axes.set_title(language(code))
            length_axis(axes, shortest, longest, ticks=min(2 + 11 // shape[1], 8))
            if index + shape[1] >= len(self.curves):
                axes.set_xlabel("characters of context" if shape[1] <= 3 else "characters")
            panels.append((axes, own, index % shape[1] == 0))
        return panels


def accuracy_plot(panels: Panels) -> Plot:
    settings, overlaid = panels.findings.analysis, len(panels.models) <= MOST_OVERLAID
    shape = panels.shape(3 if overlaid else 5)
    height = 2.15 if overlaid else 0.5 + 0.38 * len(panels.models)
    caption = f"Accuracy in the {panels.task} task against the length of the context. "
    caption += "Bars are" if overlaid else "Each strip runs from 0 to 100%, and its band is a"
    caption += f" {percent(settings.confidence)} Wilson interval{'s' * overlaid}."
    size = (PAGE_WIDTH if shape[1] > 1 else 4.6, 0.85 + shape[0] * height)
    return Plot(f"accuracy-{panels.task}", caption, size, partial(_overlay if overlaid else _strips, panels, shape))


def depth_plot(panels: Panels) -> Plot:
    shape = panels.shape(2 if len(panels.models) <= MOST_OVERLAID and len(panels.curves) <= 4 else 5)
    strip = 0.75 if len(panels.models) <= MOST_OVERLAID else 0.38
    caption = (
        f"Accuracy in the {panels.task} task by length and depth. Each model's strip has a row for each depth, "
        "labelled on the right. Grey is too long for the window."
    )
    size = (PAGE_WIDTH if shape[1] > 1 else 4.6, 0.9 + shape[0] * (0.5 + strip * len(panels.models)))
    return Plot(f"depth-{panels.task}", caption, size, partial(_depths, panels, shape), on_page=False)


def _overlay(panels: Panels, shape: tuple[int, int], figure: Any) -> None:
    """Each model has its own dashes and is set a little aside, so that equal curves both show."""
    from matplotlib.transforms import ScaledTranslation

    colour, models, threshold = colours(panels.models), panels.models, panels.findings.analysis.primary
    chance = panels.findings.tasks[panels.task].chance
    lines = {
        model: {"color": colour[model], "marker": marker, "linestyle": dashes, "linewidth": 1.1, "markersize": 3.2}
        for model, (marker, dashes) in zip(models, _LINES, strict=False)
    }
    for axes, curves, first in panels.lay_out(figure, shape):
        for curve in curves:
            aside = (models.index(curve.model) - (len(models) - 1) / 2) * 2.6 / 72
            moved = axes.transData + ScaledTranslation(aside, 0, figure.dpi_scale_trans)
            lengths, accuracy, low, high = _within_window(curve)
            axes.vlines(lengths, low, high, color=colour[curve.model], alpha=0.4, linewidth=0.8, transform=moved)
            axes.plot(lengths, accuracy, **lines[curve.model], transform=moved, zorder=3)
            axes.plot(*_with_overflow(curve), "x:", color=colour[curve.model], markersize=3.5, lw=0.7, transform=moved)
            axes.plot(panels.ceiling(curve), -0.04, marker=_CARET, color=colour[curve.model], markersize=6)
        axes.axhline(threshold, **_THRESHOLD, zorder=1)
        axes.axhspan(0, chance, color="0.95", linewidth=0, zorder=0)
        axes.set(ylim=(-0.04, 1.04), ylabel="accuracy" if first else "")
        ticks = [tick for tick in (0, 0.25, 0.5, 0.75, 1) if abs(tick - threshold) > 0.08] + [threshold]
        axes.set_yticks(ticks if first else [], [percent(tick) for tick in ticks] if first else [])
    entries = {shortened(model): line for model, line in lines.items()} | _explained(panels, 6)
    if chance:
        entries[f"guessing, up to {chance:.0%}"] = {"color": "0.93", "linewidth": 7}
    legend(figure, entries)


def _strips(panels: Panels, shape: tuple[int, int], figure: Any) -> None:
    colour, threshold = colours(panels.models), panels.findings.analysis.primary
    for axes, curves, first in panels.lay_out(figure, shape):
        floors = _label_strips(axes, panels.models, first=first)
        for curve in curves:
            floor, ink = floors[curve.model], colour[curve.model]
            lengths, accuracy, low, high = _within_window(curve)
            axes.fill_between(lengths, floor + _STRIP * low, floor + _STRIP * high, color=ink, alpha=0.25, linewidth=0)
            axes.plot(lengths, floor + _STRIP * accuracy, ".-", color=ink, linewidth=1, markersize=2.5, zorder=3)
            lengths, accuracy = _with_overflow(curve)
            if len(lengths):
                axes.plot(lengths, floor + _STRIP * accuracy, "x:", color=ink, markersize=3, linewidth=0.6)
        ceilings = [(panels.ceiling(curve), floors[curve.model]) for curve in curves]
        axes.plot(*zip(*ceilings, strict=True), linestyle="", marker=_CARET, color="0.2", markersize=4)
        across, bottoms = {"transform": axes.get_yaxis_transform(), "zorder": 1}, np.array(list(floors.values()))
        axes.hlines(bottoms + _STRIP * threshold, 0, 1, **_THRESHOLD | {"linewidth": 0.5}, **across)
        axes.hlines(bottoms, 0, 1, color="0.6", linewidth=0.5, **across)
        _scale_strips(axes, floors, {0.04: "0", _STRIP - 0.06: "100%"})
    legend(figure, _explained(panels, 4.5))


def _depths(panels: Panels, shape: tuple[int, int], figure: Any) -> None:
    from matplotlib import colormaps

    scale, laid_out = colormaps["viridis"].with_extremes(bad="0.9"), panels.lay_out(figure, shape)
    for axes, curves, first in laid_out:
        floors, limits = _label_strips(axes, panels.models, first=first), axes.get_xlim()
        for curve in curves:
            correct, total, overflow = (
                np.array([getattr(point.by_depth, key) for point in curve.points]).T
                for key in ("correct", "total", "overflow")
            )
            shares = np.ma.masked_where(total <= overflow, 100 * correct / np.maximum(total - overflow, 1))
            edges = _edges([point.length for point in curve.points], log=axes.get_xscale() == "log")
            heights = floors[curve.model] + np.linspace(0.88, 0, len(shares) + 1)
            mesh = axes.pcolormesh(edges, heights, shares, cmap=scale, vmin=0, vmax=100)
        axes.set_xlim(limits)
        depths = curves[0].depths
        shown = range(len(depths)) if len(panels.models) <= MOST_OVERLAID and len(depths) <= 6 else (0, len(depths) - 1)
        _scale_strips(axes, floors, {0.88 * (1 - (row + 0.5) / len(depths)): percent(depths[row]) for row in shown})
    all_axes = [axes for axes, _, _ in laid_out]
    thickness = {"fraction": 0.12 / figure.get_figheight(), "aspect": 30, "pad": 0.15 / figure.get_figheight()}
    figure.colorbar(mesh, ax=all_axes, location="bottom", label="accuracy, %", **thickness)


def _label_strips(axes: Any, models: list[str], *, first: bool) -> dict[str, int]:
    """Returns the height of each model's floor."""
    floors = {model: len(models) - 1 - index for index, model in enumerate(models)}
    axes.set(ylim=(-0.08, len(models) - 0.08), yticks=[])
    axes.spines["left"].set_visible(False)
    for model, floor in floors.items() if first else ():
        place = {"transform": axes.get_yaxis_transform(), "ha": "right", "va": "center"}
        axes.text(-0.04, floor + _STRIP / 2, shortened(model), **place)
    return floors


def _scale_strips(axes: Any, floors: dict[str, int], labels: dict[float, str]) -> None:
    """Right of the last column. `labels` are by their height above a strip's floor."""
    place = {"transform": axes.get_yaxis_transform(), "va": "center", "size": 6, "color": "0.3"}
    for floor, (height, label) in itertools.product(floors.values(), labels.items()):
        if axes.get_subplotspec().is_last_col():
            axes.text(1.02, floor + height, label, **place)


def _explained(panels: Panels, marker_size: float) -> dict[str, dict[str, Any]]:
    entries: dict[str, dict[str, Any]] = {
        f"threshold, {percent(panels.findings.analysis.primary)}": _THRESHOLD,
        "the window is full": {"marker": _CARET, "linestyle": "", "markersize": marker_size},
    }
    if any(len(_with_overflow(curve)[0]) for curves in panels.curves.values() for curve in curves):
        entries["too long counts as wrong"] = {"marker": "x", "linestyle": ":", "linewidth": 0.7}
    return entries


def _within_window(curve: Curve) -> np.ndarray:
    """The lengths, the accuracies and their two limits."""
    found = [(point.length, point.within_window) for point in curve.points]
    return np.array([(n, share.accuracy, *share.interval) for n, share in found if share.interval]).reshape(-1, 4).T


def _with_overflow(curve: Curve) -> np.ndarray:
    """The lengths at which some prompts do not fit, and the accuracies if those count as wrong."""
    partly = (point for point in curve.points if point.unconditional.total > point.within_window.total)
    return np.array([(point.length, point.unconditional.accuracy) for point in partly]).reshape(-1, 2).T


def _edges(lengths: list[int], *, log: bool) -> np.ndarray:
    """Each cell reaches halfway to its neighbours. The outer ones end a little beyond their lengths."""
    low, high = np.array(lengths[:-1], float), np.array(lengths[1:], float)
    middles = np.sqrt(low * high) if log else (low + high) / 2
    return np.array([lengths[0] / 1.15, *middles, lengths[-1] * (1.1 if log else 1.03)])
