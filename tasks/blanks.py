"""Finds the numbers and codes in real sentences that make fair cloze questions, in any script."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import regex

from ctxgate.tasks.digits import in_ascii
from ctxgate.tasks.passages import Passage

BLANK = "____"

_VALUE = regex.compile(r"[A-Z]{2,}-\d{3,}|\d+(?:[.,٫٬．]\d+)*")
# A letter that makes one word with a value which it touches. Scripts without spaces may touch any value.
_JOINING = r"[[\p{L}\p{M}\p{N}]--[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]]|\d"
# Part of a word, a range, a path, a label or a longer number.
_JOINED_BEFORE = regex.compile(rf"(?V1)(?:{_JOINING}|[_/／:^{{\\.,+±×–—−－～〜\-]|\d[\s，،：至~万萬亿億])$")
_JOINED_AFTER = regex.compile(rf"(?V1){_JOINING}|[_/／^{{\\–—−－～〜\-]|\s?[万萬亿億]|[.,:\s，،：至~]\d")

_POINTER_WORDS = (
    r"sec|section|chapter|fig|figure|tab|table|eq|equation|theorem|lemma|appendix|ref|page|pp?|no|nr|vol|version"
    r"|rozdzia\w*|rozdz|rys\w*|tabel\w*|art|ust|poz|str|s|wersj\w*|kapitol\w*|obr|č|abb|abbildung|kap|kapitel|seite|abschnitt"
    r"|chapitre|article|capítulo|página|pág|artículo|figura|tabla|рис|табл|стр|с|гл|глав\w|стать\w|статт\w|ст|розділ\w*"
    r"|раздел\w*|अध्याय|पृष्ठ|धारा|अनुच्छेद|चित्र|तालिका|অধ্যায়|পৃষ্ঠা|ধারা|অনুচ্ছেদ|চিত্র|الفصل|صفحة|الصفحة|الشكل|الجدول|المادة|رقم"
)
_POINTER_SIGNS = "[§№第图圖図表]|หน้า|บทที่|รูปที่|ภาพที่|ตารางที่|มาตรา|ข้อ"
_POINTER = regex.compile(
    rf"(?:\b(?:{_POINTER_WORDS})s?\.?|{_POINTER_SIGNS})[\s~(]*$|\[[^\]]*$|【[^】]*$|［[^］]*$", regex.IGNORECASE
)
_YEAR = regex.compile(r"1\d{3}|20\d\d")
# What marks a year that is shorter, or of another calendar.
_YEAR_BEFORE = regex.compile(
    r"(?:\b(?:roku|roce|Jahre?|año|l[’']an|सन्|सन|वर्ष|संवत्?|সন|عام|سنة)|\([bd]\.?|ปี|[พค]\.ศ\.)\s*$"
)
_YEAR_AFTER = regex.compile(
    r"\s?(?:r\.|roku|p\.n\.e|n\.e|BC|AD|[vn]\. Chr|年|ページ|頁|页|г\.|год[уа]?\b|р\.|ро[кц][уі]\b|до н\."
    r"|ई\.|ईस|সাল|খ্রি|هـ|ق\.? ?م)"
)
# What a cut leaves of a word or, in a script without spaces, of a number or a letter with its marks.
_BROKEN_START = regex.compile(r"^(?:\S{0,20}\s+)?[\d\p{M}.,\s]*")
_BROKEN_END = regex.compile(r"(?:\s+\S{0,20}|[\d.,]*)$")
_LETTER = regex.compile(r"[\p{L}\p{M} ]")
_SHORTEST_SENTENCE = 12
_PROSE = 0.7


@dataclass(frozen=True)
class Blank:
    value: str = field(repr=False)
    before: str = field(repr=False)
    after: str = field(repr=False)

    def cropped(self, size: int) -> "Blank":
        """At most `size` characters of the sentence, most of them before the value, cut between words."""
        room = max(size - len(self.value), 0)
        start = max(len(self.before) - 2 * room // 3, 0)
        before = _BROKEN_START.sub("", self.before[start:]) if start else self.before
        after = self.after[: room - len(before)]
        return Blank(self.value, before, after if after == self.after else _BROKEN_END.sub("", after))


def blanks(passage: Passage) -> Iterator[Blank]:
    for sentence in map(str.strip, passage.sentences):
        for found in _VALUE.finditer(sentence):
            blank = Blank(found[0], sentence[: found.start()], sentence[found.end() :])
            if _is_fair(blank) and _is_prose(sentence) and passage.headed.count(blank.value) == 1:
                yield blank


def _is_fair(blank: Blank) -> bool:
    if _JOINED_BEFORE.search(blank.before[-2:]) or _JOINED_AFTER.match(blank.after) or _POINTER.search(blank.before):
        return False
    value = in_ascii(blank.value)
    if not value[0].isdigit():
        return True
    if _YEAR.fullmatch(value) or _YEAR_BEFORE.search(blank.before[-12:]) or _YEAR_AFTER.match(blank.after):
        return False
    whole, *fraction = regex.split(r"[.,]", value)
    ambiguous = len(fraction) > 1 or any(len(digits) == 3 for digits in fraction)
    padded = whole != "0" and whole.startswith("0")
    return len("".join([whole, *fraction]).lstrip("0")) >= 3 and not (ambiguous or padded)


def _is_prose(sentence: str) -> bool:
    letters = len(_LETTER.findall(sentence))
    return letters >= max(_SHORTEST_SENTENCE, _PROSE * len(sentence)) and "&" not in sentence and BLANK not in sentence
