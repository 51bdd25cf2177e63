"""Cuts text into sentences. A missed end only makes a longer sentence, so a doubtful one is not taken."""

import itertools
import re
from collections.abc import Iterator

import regex
import sentencex

LONGEST_SENTENCE = 600

_PARAGRAPH_END = re.compile(r"\n\s*\n\s*")
# The library would take one for the start of a quotation, and end no sentence before the next.
_APOSTROPHE = re.compile(r"(?<=\w)['’]")
_SPACE = re.compile(r"\s*")
# Words after which the library may take a full stop for a sentence's end.
_NOT_LAST_WORDS = [
    r"\p{L}\p{M}*",  # an initial
    r"\d{1,2}",  # an ordinal number
    r"(?<!\d\s)\p{Lu}\p{Ll}",  # a title, but not a unit
    r"(?:\p{Lo}\p{M}*){2}",  # the same, in a script without capitals
    "al|vs|cf|Figs?|Eqs?|Sec|Refs?|Prof|Mrs|np|tzw|tj|ok|prof|dr|im|ang|łac|gr|zob|św|ул|им|проф|श्री|प्रो",
]
_NO_END = regex.compile(rf"(?<![\w-])(?:{'|'.join(_NOT_LAST_WORDS)})\.\s*$")


def sentences(text: str, language: str = "en", own_end: str = "") -> Iterator[str]:
    """Each with the space that follows it. `own_end` is a regular expression that stands in for the library."""
    ends = [found.end() for found in re.finditer(own_end, text)] if own_end else _library_ends(text, language)
    for start, end in itertools.pairwise([0, *ends, len(text)]):
        yield from _bounded(text[start:end])


def _library_ends(text: str, language: str) -> list[int]:
    paragraph_ends = [found.end() for found in _PARAGRAPH_END.finditer(text)]
    ends, code = set(paragraph_ends), re.split("[-_]", language.lower())[0]
    for start, stop in itertools.pairwise([0, *paragraph_ends, len(text)]):
        for sentence in sentencex.get_sentence_boundaries(code, _APOSTROPHE.sub("x", text[start:stop])):
            end = _SPACE.match(text, start + sentence["end_index"]).end()  # type: ignore[union-attr]
            if _ends_sentence(text[max(end - 12, 0) : end], text[end : end + 1]):
                ends.add(end)
    return sorted(ends)


def _ends_sentence(before: str, following: str) -> bool:
    if not before[-1:].isspace():
        # Only scripts without spaces start a sentence right after the last one's mark.
        return not before[-2:].isascii()
    full_stop = before.rstrip()[-1:] in '.!?…"”’“»)]'
    return not (full_stop and (following.islower() or following.isdigit() or _NO_END.search(before)))


def _bounded(sentence: str) -> Iterator[str]:
    """Tables and unpunctuated text have no sentence ends; they are cut at a line end, a space, or anywhere."""
    start = 0
    while len(sentence) - start > LONGEST_SENTENCE:
        low, high = start + LONGEST_SENTENCE // 2, start + LONGEST_SENTENCE
        end = sentence.rfind("\n", low, high) + 1 or sentence.rfind(" ", low, high) + 1 or high
        yield sentence[start:end]
        start = end
    if sentence[start:].strip():
        yield sentence[start:]
