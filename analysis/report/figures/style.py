"""What all figures share: their size and look, each model's colour, and the axis of lengths."""

import io
import itertools
import math
import warnings
from collections.abc import Iterable
from typing import Any

from ctxgate.analysis.report.document import Plot

PAGE_WIDTH = 7.0  # inches: the text of a paper with two columns
INK = "0.2"
# Lengths that span more than this factor get a logarithmic axis.
LINEAR_SPAN = 12
LONGEST_LABEL = 44

# Okabe and Ito's, then Tol's: both sets are made for colour-blind readers.
_COLOURS = [
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#882255",
    "#332288",
    "#999933",
    "#666666",
]
_STYLE = {
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.wspace": 0.05,
    "legend.frameon": False,
    "legend.columnspacing": 1.4,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "ctxgate",
    "text.parse_math": False,
}


def render(plot: Plot) -> dict[str, bytes]:
    """The figure as SVG and PDF, with no date in either, so that the same run gives the same bytes."""
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing|constrained_layout not applied")
        figure = Figure(figsize=plot.size, layout="constrained")
        plot.draw(figure)
        files = {}
        for form, metadata in (("svg", {"Date": None, "Creator": None}), ("pdf", {"CreationDate": None})):
            figure.savefig(buffer := io.BytesIO(), format=form, metadata=metadata)
            figure.set_layout_engine(None)  # the second form keeps the first one's layout
            files[form] = buffer.getvalue()
    return files


def colours(models: Iterable[str]) -> dict[str, str]:
    """Give it all of a study's models in their order, and each has its colour in every figure."""
    return dict(zip(models, itertools.cycle(_COLOURS)))


def shortened(label: str) -> str:
    half = LONGEST_LABEL // 2
    return label if len(label) <= LONGEST_LABEL else f"{label[:half]}…{label[-half + 1 :]}"


def length_axis(axes: Any, shortest: float, longest: float, ticks: int) -> None:
    """`ticks` is the most labels for which there is room."""
    if longest <= LINEAR_SPAN * shortest:
        axes.set_xlim(0, 1.04 * longest)
        axes.locator_params(axis="x", nbins=ticks - 1)
    else:
        log_axis(axes, shortest / 1.25, longest * 1.15, ticks)
    axes.xaxis.set_major_formatter(lambda value, _: _in_thousands(value))


def log_axis(axes: Any, left: float, right: float, ticks: int) -> None:
    """With the finest round steps that give at most `ticks` labels."""
    decades = range(math.floor(math.log10(left)), math.ceil(math.log10(right)) + 1)
    for steps in ([1, 1.25, 1.5, 2, 3, 4, 5, 6, 8], [1, 1.5, 2, 3, 5, 7], [1, 2, 5], [1, 3], [1]):
        marks = [mark for decade in decades for step in steps if left <= (mark := step * 10.0**decade) <= right]
        if len(marks) <= ticks:
            break
    axes.set(xscale="log", xlim=(left, right))
    axes.minorticks_off()
    axes.set_xticks(marks[:: math.ceil(len(marks) / ticks) or 1])
    axes.xaxis.set_major_formatter("{x:g}")


def legend(figure: Any, entries: dict[str, dict[str, Any]]) -> None:
    """Each entry is a label with the properties of its line. They take as few rows as fit the figure's width."""
    from matplotlib.lines import Line2D

    handles = [Line2D([], [], **{"color": INK, "markersize": 4.5, **line}) for line in entries.values()]
    widths = [0.5 + 0.062 * len(label) for label in entries]  # inches, with the handle
    for rows in range(1, len(widths) + 1):
        if sum(max(widths[start : start + rows]) for start in range(0, len(widths), rows)) <= figure.get_figwidth():
            break
    figure.legend(handles, list(entries), loc="outside lower center", ncols=math.ceil(len(widths) / rows))


def _in_thousands(value: float) -> str:
    if value >= 1e6:
        return f"{value / 1e6:g}M"
    return f"{value / 1e3:g}k" if value >= 1e3 else f"{value:g}"
