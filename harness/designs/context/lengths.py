"""Ceilings, and the lengths that follow from them."""

from collections.abc import Callable, Collection, Iterable, Sequence

Fits = Callable[[int], bool]

_GROWTH = 1.04


def find_ceiling(prompts: Sequence[Fits], shortest: int, guess: int) -> int | None:
    """The most characters at which every prompt fits, or None if one does not even fit at `shortest`."""
    ceiling = max(guess, shortest)
    while all(fits(ceiling) for fits in prompts):
        ceiling = int(ceiling * _GROWTH) + 1
    # Token count is not strictly monotone in characters, so each result is checked against all prompts again.
    while (failing := next((fits for fits in prompts if not fits(ceiling)), None)) is not None:
        if not failing(shortest):
            return None
        low = shortest
        while ceiling - low > 1:
            middle = (low + ceiling) // 2
            low, ceiling = (middle, ceiling) if failing(middle) else (low, middle)
        ceiling = low
    return ceiling


def grid_lengths(
    ceilings: Iterable[int],
    smaller: Sequence[float],
    larger: Sequence[float],
    anchor: float,
    merge_within: float,
    *,
    shortest: int = 1,
    smallest: int | None = None,
    earlier: Collection[int] = (),
) -> list[int]:
    """Every anchor; then the smallest ceiling's points, then the others', less any close to one already kept.

    In a very small window, a point too short to hold an item moves up to `shortest`. A study that has grown gives the
    `smallest` ceiling that it began with, and its `earlier` lengths, which no new point displaces.
    """
    ordered = sorted(set(ceilings))
    smallest = smallest or ordered[0]
    points = [fraction * smallest for fraction in smaller]
    points += [fraction * ceiling for ceiling in ordered if ceiling != smallest for fraction in larger]
    candidates = [max(round(point), shortest) for point in points]
    kept = {round(anchor * ceiling) for ceiling in ordered} | {point for point in candidates if point in earlier}
    for point in candidates:
        if all(max(point, other) > (1 + merge_within) * min(point, other) for other in kept):
            kept.add(point)
    return sorted(kept)
