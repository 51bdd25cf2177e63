"""Numbers and names as the reports write them."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache

import babel

from ctxgate.analysis.inference import Interval, Proportion

NOTHING = "–"
# With more languages, a sentence gives only the lowest and the highest value.
LANGUAGES_IN_A_SENTENCE = 3


def language(code: str) -> str:
    """A study's own name for a language stays as it is, unless it is a known code."""
    return _language_names().get(code.replace("-", "_"), code)


def quoted(name: str) -> str:
    """In a sentence, a model named "small" must not read as an adjective."""
    return f"“{name}”"


def listed(parts: Iterable[str], last: str = "and") -> str:
    *others, final = parts
    return f"{', '.join(others)} {last} {final}" if others else final


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def number(value: float | None, form: str = ".2f") -> str:
    return NOTHING if value is None else format(value, form)


def rounded(characters: float) -> float:
    return float(f"{characters:.3g}")


def percent(share: float) -> str:
    """A setting, with as many digits as it has."""
    return f"{share * 100:.6g}%"


def span(limits: Sequence[float | None] | None, form: str = ".2f") -> str:
    if not limits:
        return ""
    (low, high), form = limits, f"z{form}"  # no minus before a zero
    if low is None:
        return "unbounded" if high is None else f"up to {high:{form}}"
    return f"{low:{form}} or more" if high is None else f"{low:{form}} to {high:{form}}"


def in_points(limits: Interval | None) -> Interval | None:
    """An interval of shares, in percentage points."""
    return limits and [limit and 100 * limit for limit in limits]


def has_no_width(limits: Interval | None) -> bool:
    return limits is not None and limits[0] is not None and limits[0] == limits[1]


def with_span(value: str, limits: Sequence[float | None] | None, form: str = ".2f") -> str:
    return f"{value} ({span(limits, form)})" if limits else value


def share(found: Proportion, form: str = ".0%") -> str:
    return with_span(number(found.accuracy, form), found.interval, form)


def p_value(p: float) -> str:
    return "<0.0001" if p < 0.00005 else f"{p:.4f}"


@cache
def _language_names() -> Mapping[str, str]:
    return dict(babel.Locale("en").languages)
