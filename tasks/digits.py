"""Rewrites the digits, separators and numerals of any script as the ASCII that values are read in."""

import re
import unicodedata

import regex

_MARKS = {
    **dict.fromkeys([*range(0x2010, 0x2016), 0x2212, 0x05BE], "-"),
    **{ord("٫"): ".", ord("٬"): ","},
    # Direction marks and joiners stand invisibly between digits.
    **dict.fromkeys([0x061C, *range(0x200B, 0x2010), *range(0x202A, 0x202F), 0x2060, *range(0x2066, 0x206A)]),
}
_LATEX_SEPARATORS = {"{,}": ",", "{.}": ".", "\\,": " ", "\\ ": " "}
# Footnote marks, powers and fractions, which NFKC would turn into further digits of the number before them.
_NOT_DIGITS = regex.compile(r"\p{No}")
_FOREIGN_DIGIT = re.compile(r"(?![0-9])\d")
_LONG_VOWEL_AS_DASH = re.compile(r"(?<=[A-Za-z])ー(?=\d)")
# These commas part clauses. They are never a decimal mark, and only now and then group thousands.
_CLAUSE_COMMAS = re.compile(r"(?<!\d)(?P<grouped>\d{1,3}(?:[，،]\d{3})+)(?!\d)|[，،]")

_HAN_DIGITS = {"零": 0, "两": 2, **{digit: value for value, digit in enumerate("〇一二三四五六七八九")}}
_HAN_UNITS = {"十": 10, "百": 100, "千": 1_000}
_HAN_MYRIADS = {"万": 10**4, "萬": 10**4, "亿": 10**8, "億": 10**8}
# Shorter runs of numerals are words, such as "one" and "very". "48万2913" mixes the two ways.
_HAN_NUMBER = re.compile(
    r"[一二两三四五六七八九十][零〇一二两三四五六七八九十百千万萬亿億]{2,40}|(?<![\d.,])(?:\d{1,4}[万萬亿億]){1,2}(?:\d{1,4}(?!\d))?"
)


def in_ascii(text: str, digits_expected: int = 0) -> str:
    """A clause comma groups thousands only where that gives a number of the expected count of digits."""

    def comma(found: re.Match[str]) -> str:
        groups = re.split("[，،]", found[0])
        return ("," if found["grouped"] and sum(map(len, groups)) == digits_expected else " ; ").join(groups)

    if not text.isascii():
        text = _CLAUSE_COMMAS.sub(comma, _NOT_DIGITS.sub(" ; ", text.translate(_MARKS)))
        text = _LONG_VOWEL_AS_DASH.sub("-", unicodedata.normalize("NFKC", text).translate(_MARKS))
        text = _FOREIGN_DIGIT.sub(lambda digit: str(int(digit[0])), text)
        text = _HAN_NUMBER.sub(lambda found: f";{_han_value(found[0])};", text)
    for latex, plain in _LATEX_SEPARATORS.items():
        text = text.replace(latex, plain)
    return text


def _han_value(numeral: str) -> int:
    total = section = digits = 0
    for character in numeral:
        if character in _HAN_UNITS:
            section, digits = section + (digits or 1) * _HAN_UNITS[character], 0
        elif character in _HAN_MYRIADS:
            total, section, digits = total + (section + digits) * _HAN_MYRIADS[character], 0, 0
        else:
            digits = 10 * digits + (int(character) if character.isascii() else _HAN_DIGITS[character])
    return total + section + digits
