"""Dot plots with a labelled row for each model, so that no number of models hides any."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ctxgate.analysis.inference import Interval
from ctxgate.analysis.report.figures.style import shortened

# With more rows, they are set closer and in smaller type.
ROOMY_ROWS = 30
# matplotlib's carets, whose tips lie on their points.
_ARROW_LEFT, _ARROW_RIGHT = 4, 5


@dataclass(frozen=True)
class Dot:
    row: float
    value: float | None
    interval: Interval | None
    colour: str
    marker: str = "o"
    hollow: bool = False
    instead: str = ""  # stands in the row where there is no value

    @property
    def extent(self) -> list[float]:
        return [x for x in (self.value, *(self.interval or ())) if x is not None]


class Rows:
    """Each group has a heading above its names. A name that is the only one is the heading, above the groups."""

    def __init__(self, keys: Iterable[tuple[str, str]]) -> None:
        keys = list(dict.fromkeys(keys))
        one_name = len({name for _, name in keys}) == 1
        by_heading: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for group, name in keys:
            by_heading[name if one_name else group].append((group, name))
        self._places: dict[tuple[str, str], int] = {}
        self._labels: list[str] = []
        self._headings: list[int] = []
        for heading, own in by_heading.items():
            self._headings.append(len(self._labels))
            self._labels.append(heading)
            for group, name in own:
                self._places[group, name] = len(self._labels)
                self._labels.append(group if one_name else name)
        roomy = len(self._labels) <= ROOMY_ROWS
        self.height = max(len(self._labels) * (0.19 if roomy else 0.091), 0.5)
        self._font_size = 8 if roomy else 6
        self.marker_size: float = 5 if roomy else 3.2
        self.bar_width = 8 if roomy else 5

    def __getitem__(self, key: tuple[str, str]) -> int:
        return self._places[key]

    def panels(self, figure: Any, count: int) -> list[Any]:
        """Side by side, with the labels left of the first."""
        panels = list(figure.subplots(1, count, squeeze=False)[0])
        for axes in panels:
            axes.set(yticks=[], ylim=(len(self._labels) - 0.3, -0.7))
            axes.spines["left"].set_visible(False)
            axes.grid(axis="x", color="0.92", linewidth=0.6)
            axes.set_axisbelow(True)
            axes.hlines(self._headings, 0, 1, transform=axes.get_yaxis_transform(), color="0.75", linewidth=0.5)
        place = {"transform": panels[0].get_yaxis_transform(), "ha": "right", "va": "center", "size": self._font_size}
        for row, label in enumerate(self._labels):
            panels[0].text(-0.02, row, shortened(label), weight="bold" if row in self._headings else "normal", **place)
        return panels

    def draw_bars(self, axes: Any, dots: Sequence[Dot], alpha: float = 0.16) -> None:
        """Pale bars from the left edge to each value, which lead the eye along the rows."""
        rows, values, colours = [dot.row for dot in dots], [dot.value for dot in dots], [dot.colour for dot in dots]
        axes.hlines(rows, axes.get_xlim()[0], values, colors=colours, linewidth=self.bar_width, alpha=alpha)


def draw_dots(axes: Any, dots: Sequence[Dot], size: float) -> None:
    """The axis has its limits already. An interval that goes on beyond an edge ends in an arrow there."""
    left, right = axes.get_xlim()
    if spans := [(dot, dot.interval[0], dot.interval[1]) for dot in dots if dot.interval and dot.value is not None]:
        axes.hlines(
            [dot.row for dot, _, _ in spans],
            [left if low is None else max(low, left) for _, low, _ in spans],
            [right if high is None else min(high, right) for _, _, high in spans],
            colors=[dot.colour for dot, _, _ in spans],
            linewidth=size / 4,
        )
    alike: dict[tuple[str | int, str, bool], list[tuple[float, float]]] = defaultdict(list)
    for dot, low, high in spans:
        if low is None or low < left:
            alike[_ARROW_LEFT, dot.colour, False].append((left, dot.row))
        if high is None or high > right:
            alike[_ARROW_RIGHT, dot.colour, False].append((right, dot.row))
    for dot in dots:
        if dot.value is not None:
            alike[dot.marker, dot.colour, dot.hollow].append((min(max(dot.value, left), right), dot.row))
        elif dot.instead:
            place = {"transform": axes.get_yaxis_transform(), "va": "center", "in_layout": False}
            axes.text(0.02, dot.row, dot.instead, color="0.3", size=2 + size, **place)
    for (marker, colour, hollow), points in alike.items():
        look = {
            "color": colour,
            "markersize": size * (1.2 if hollow else 1),
            "markerfacecolor": "none" if hollow else colour,
            "clip_on": False,
        }
        axes.plot(*zip(*points, strict=True), marker=marker, linestyle="", **look, zorder=4, in_layout=False)
