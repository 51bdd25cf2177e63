"""Places several items' documents in one context, so that one long prefix serves many questions."""

import itertools
from typing import NamedTuple


class Place(NamedTuple):
    depth: int  # an index into the task's depths
    start: int  # the character at which the document starts


# The items of one context, in the order in which they stand.
Placement = dict[int, Place]


def lay_out(items: range, sizes: dict[int, int], length: int, depths: list[float], tolerance: float) -> list[Placement]:
    """The fewest contexts in which every document lands within the tolerance of each depth once."""

    def is_close(item: int, place: Place) -> bool:
        others = length - sizes[item]
        return place.start <= others and abs(place.start / others - depths[place.depth]) <= tolerance

    for groups in range(len(depths), max(len(items), len(depths)) + 1):
        placements = [_place(slots, sizes, length, depths) for slots in _rotation(items, len(depths), groups)]
        if all(is_close(item, place) for placed in placements for item, place in placed.items()):
            return placements
    return [
        {item: Place(slot, round(depth * (length - sizes[item])))}
        for item in items
        for slot, depth in enumerate(depths)
    ]


def _rotation(items: range, depths: int, groups: int) -> list[list[range]]:
    """A Latin arrangement: in context c, depth d holds group c + d, so that each item meets each depth once."""
    count = max(groups, depths)
    return [[items[(context + depth) % count :: count] for depth in range(depths)] for context in range(count)]


def _place(slots: list[range], sizes: dict[int, int], length: int, depths: list[float]) -> Placement:
    placed, free = {}, 0
    for slot, (depth, items) in enumerate(zip(depths, slots, strict=True)):
        if not items:
            continue
        *offsets, total = itertools.accumulate((sizes[item] for item in items), initial=0)
        ideal = [depth * (length - sizes[item]) - offset for item, offset in zip(items, offsets, strict=True)]
        start = max(free, min(round((min(ideal) + max(ideal)) / 2), length - total))
        placed.update({item: Place(slot, start + offset) for item, offset in zip(items, offsets, strict=True)})
        free = start + total
    return placed
