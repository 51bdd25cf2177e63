"""Works out which option an answer key names."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from string import ascii_uppercase

_HOW = 'answers = "from 0", "from 1" or "text"'
_FIRST_NUMBERS = {"correct_answer_num": 1, "answer_index": 0}


@dataclass(frozen=True)
class Key:
    """One row's answer, by the column that gives it, with the options that it chooses from."""

    given: dict[str, str] = field(repr=False)
    options: list[str] = field(repr=False)
    labels: list[str] = field(repr=False)


class AnswerReader:
    """Reads the keys of one file, all by the same rule."""

    def __init__(self, keys: Sequence[Key], declared: str | None, usual_first: int | None, letters: str) -> None:
        self._declared, self._letters = declared, _in_alphabet_order(letters.upper())
        self._first = int(declared[-1]) if declared in ("from 0", "from 1") else _first_number(keys, usual_first)

    def gold(self, key: Key) -> int:
        """Raises ValueError with the cause, which never quotes the row."""
        places = {self._place(name, answer, key) for name, answer in key.given.items()}
        if not places:
            raise ValueError("has no answer")
        if len(places) > 1:
            names = " and ".join(key.given)
            raise ValueError(f'has different answers in {names}; choose one with columns = {{ answer = "..." }}')
        if not 0 <= (place := places.pop()) < len(key.options):
            hint = "" if self._declared else f" (if answers are not letters, say {_HOW})"
            raise ValueError(f"has an answer that names none of its {len(key.options)} options{hint}")
        return place

    def _place(self, name: str, answer: str, key: Key) -> int:
        if self._declared == "text" and name not in _FIRST_NUMBERS:
            if key.options.count(answer) > 1:
                raise ValueError("has an answer that is the text of two options")
            return key.options.index(answer) if answer in key.options else -1
        if key.labels and not self._declared and name not in _FIRST_NUMBERS:
            labels = list(map(_mark, key.labels))
            if len(set(labels)) != len(labels) or len(labels) != len(key.options):
                raise ValueError("does not have one label for each option")
            return labels.index(_mark(answer)) if _mark(answer) in labels else -1
        if (number := _number(answer)) is not None:
            first = self._first if self._declared in ("from 0", "from 1") else _FIRST_NUMBERS.get(name, self._first)
            if first is None:
                raise ValueError(
                    f"gives its answer as a number that could count from 0 or from 1, or be an option; say {_HOW}"
                )
            return number - first
        # The letters of a file are its own: B is the second option, whatever the study shows in its place.
        latin, own = ascii_uppercase[: len(key.options)], self._letters[: len(key.options)]
        letter = _mark(answer)
        if len(letter) != 1:
            return -1
        return latin.find(letter) if letter in latin or set(own) & set(latin) else own.find(letter)


def _mark(answer: str) -> str:
    number = _number(answer)
    return unicodedata.normalize("NFKC", answer).strip("(). ").upper() if number is None else str(number)


def _number(answer: str) -> int | None:
    found = re.fullmatch(r"(\d{1,3})(?:[.,]0+)?", answer)
    return int(found[1]) if found else None


def _in_alphabet_order(letters: str) -> str:
    ordered = "".join(sorted(letters))
    return ordered if ord(ordered[-1]) - ord(ordered[0]) == len(ordered) - 1 else letters


def _first_number(keys: Sequence[Key], usual: int | None) -> int | None:
    """Whether numbered answers count from 0 or 1, where the layout says so or the file proves it."""
    plain = [
        (answer, key.options)
        for key in keys
        for name, answer in key.given.items()
        if name not in _FIRST_NUMBERS and not key.labels
    ]
    numbers = [(number, answer, options) for answer, options in plain if (number := _number(answer)) is not None]
    first = None
    if any(number == 0 for number, _, _ in numbers):
        first = 0
    elif any(number == len(options) for number, _, options in numbers):
        first = 1
    if usual is not None and len(numbers) == len(plain):
        return usual if first in (None, usual) else None
    if first is None:
        return None
    could_be_text = all(answer in options for _, answer, options in numbers)
    if could_be_text and any(options.index(answer) != number - first for number, answer, options in numbers):
        return None
    return first
