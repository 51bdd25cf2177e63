"""Reads numbers and codes out of text, in the form in which they are compared."""

import re
from dataclasses import dataclass, field
from decimal import Decimal

from ctxgate.tasks.contract import Grade
from ctxgate.tasks.digits import in_ascii

_SENTENCE_ENDS = [
    r"[.!?](?=[\s\u3000-\u9fff])",
    r"[。｡！？।॥؟۔။។]",
    r"．(?=\D)",
    r"(?=\n)",
    # Thai ends a sentence with a space, and also sets a number off with spaces.
    r"(?:(?<=\d{3})|(?<=[ก-๎]))(?= +[ก-๎])",
]
# The first end of a sentence or line after a digit, or after a number in Chinese numerals.
AFTER_A_VALUE = rf"\A(?>(?s:.*?)(?:\d|[〇零一二两三四五六七八九十百千万]{{3}}))(?s:.*?)(?:{'|'.join(_SENTENCE_ENDS)})"
AFTER_A_SENTENCE = rf"\A(?>(?s:.*?)\w)(?s:.*?)(?:{'|'.join(_SENTENCE_ENDS)})"
# A list of codes goes on over the end of a line, and over the full stop in "2. KXT-4821".
AFTER_A_LIST = r"\A(?>(?s:.*?)\d{3})(?s:.*?)(?:(?<!\s\d)(?<!\s\d\d)\.(?=\s)|[。।؟۔]|(?=\n\s*\n))"
# Beside a planted number of six digits, shorter ones in an answer are years, sections and counts.
LEAST_DIGITS = 5
SCORED_BY_LAST_NUMBER = "The answer is the last number of five digits or more in the output, and it must be exact."

_CODE = re.compile(r"(?<![A-Za-z\d])[A-Za-z]{2,}-\d{3,}(?!\d)")
# One separator between groups of three makes thousands, and so do India's groups of two before the last. Any other
# point or comma starts a fraction.
_NUMBER = re.compile(
    r"(?P<whole>[1-9]\d{0,2}(?P<sep>[ ,.'’])\d{3}(?:(?P=sep)\d{3})*(?!\d)|[1-9]\d?(?:,\d\d)+,\d{3}(?!\d)|\d+)"
    r"(?P<fraction>(?:[.,]\d+)*)"
)


@dataclass(frozen=True)
class Value:
    written: str = field(repr=False)
    plain: str = field(repr=False)  # without grouping, trailing zeros or lower case
    whole_digits: int | None  # None for a code
    ends_text: bool  # so that it may be unfinished


def candidates(text: str, gold: str) -> list[Value]:
    """The values in a text that are of the same kind as the gold answer."""
    return _find(_kind(gold), text, sum(map(str.isdigit, gold)))


def values_in(text: str) -> list[str]:
    """Every number and code of a text."""
    return sorted({value.plain for pattern in (_NUMBER, _CODE) for value in _find(pattern, text)})


def grade_last(found: list[Value], gold: str) -> Grade:
    if not found:
        return Grade("no-candidate")
    [expected] = candidates(gold, gold)
    return Grade("correct" if found[-1].plain == expected.plain else "wrong", found[-1].written)


def grade_planted(text: str, gold: str) -> Grade:
    found = candidates(text, gold)
    return grade_last([v for v in found if v.whole_digits is None or v.whole_digits >= LEAST_DIGITS], gold)


def _kind(gold: str) -> re.Pattern[str]:
    for pattern in (_CODE, _NUMBER):
        if pattern.fullmatch(in_ascii(gold)):
            return pattern
    raise ValueError("a gold answer is a number or a code such as KXT-4821")


def _find(pattern: re.Pattern[str], text: str, digits_expected: int = 0) -> list[Value]:
    return [_value(match) for match in pattern.finditer(in_ascii(text, digits_expected))]


def _value(match: re.Match[str]) -> Value:
    ends_text = match.string[match.end() : match.end() + 2] in ("", ".", ",")
    if match.re is _CODE:
        return Value(match[0], match[0].upper(), None, ends_text)
    whole, fraction = re.sub(r"\D", "", match["whole"]), match["fraction"][1:]
    if fraction and not fraction.isdigit():
        return Value(match[0], match[0], len(whole), ends_text)
    plain = f"{Decimal(f'{whole}.{fraction}0'):f}".rstrip("0").rstrip(".")
    return Value(match[0], plain, len(whole), ends_text)
