"""The bands of a ratio, each of which is a verdict."""

from ctxgate.records.settings import Bands

UNDETERMINED = "undetermined"


def band(ratio: float | None, bands: Bands) -> str:
    if ratio is None:
        return UNDETERMINED
    return next(label for lowest, label in _steps(bands) if ratio >= lowest - 1e-12)


def bands_between(low: float, high: float, bands: Bands) -> list[str]:
    """From the highest to the lowest."""
    edges = [lowest for lowest, _ in _steps(bands) if low < lowest <= high]
    return list(dict.fromkeys(band(ratio, bands) for ratio in (high, *edges, low)))


def _steps(bands: Bands) -> list[tuple[float, str]]:
    return [
        (bands.confirms, "confirms"),
        (bands.partial, "partial"),
        (bands.trending, "partial, trending to refute"),
        (float("-inf"), "refutes"),
    ]
