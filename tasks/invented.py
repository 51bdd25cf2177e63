"""Invents names, numbers and codes, and finds the names again in an answer."""

from collections.abc import Callable, Sequence

import numpy as np

from ctxgate.records.manifest import Target
from ctxgate.tasks.contract import Grade
from ctxgate.tasks.passages import Library

SCORED_BY_NAME = "The answer is the name from the text that the output gives most often, or else first."
CODE_LETTERS = "BCDFGHJKLMNPRSTVWXZ"
# About a million names, all of one length. They end in a consonant, so an inflected form still begins with the name.
_NAME_LETTERS = ("BDFGKLMNPRSTVZ", "aeiou", "bdgklmnprstv", "aeiou", "bdgklmnprstv", "aeiou", "lnrs")


class Invented:
    """Each draw differs from all before it, and from anything in `text`."""

    def __init__(self, random: np.random.Generator, text: Library | str) -> None:
        self.random, self._text = random, text
        self._taken: set[str] = set()

    def name(self) -> str:
        return self._new(lambda: self._spell(_NAME_LETTERS))

    def number(self) -> str:
        return self._new(lambda: str(self.random.integers(100_000, 1_000_000)))

    def code(self) -> str:
        return self._new(lambda: f"{self._spell([CODE_LETTERS] * 3)}-{self.random.integers(1_000, 10_000)}")

    def _spell(self, alphabets: Sequence[str]) -> str:
        shares = self.random.random(len(alphabets)).tolist()
        return "".join(letters[int(share * len(letters))] for letters, share in zip(alphabets, shares, strict=True))

    def _new(self, draw: Callable[[], str]) -> str:
        word = draw()
        while word in self._taken or word in self._text:
            word = draw()
        self._taken.add(word)
        return word


def grade_name(text: str, target: Target) -> Grade:
    """Of the names in the context, the answer is the one given most often, or else first.

    The last one would not do: "Badokin, ahead of Selurar" answers Badokin.
    """
    text = text.casefold()
    named = [name for name in target.given or [] if name.casefold() in text]
    if not named:
        return Grade("no-candidate")
    chosen = max(named, key=lambda name: (text.count(name.casefold()), -text.index(name.casefold())))
    return Grade("correct" if chosen == target.gold else "wrong", chosen)
