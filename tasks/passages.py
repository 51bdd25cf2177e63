"""Cuts a language's corpora into passages, and mixes them into seeded streams."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ctxgate.tasks.sentences import sentences

BREAK = "\n\n"
SHORTEST_PASSAGE = 100
# Shorter sentences, such as "\end{itemize}", recur without being repeated text.
_REPEAT_FROM = 40


@dataclass(frozen=True, order=True)
class Document:
    title: str = field(repr=False)
    text: str = field(repr=False)


@dataclass(frozen=True)
class Passage:
    """Consecutive sentences of one document, each with the space that followed it."""

    heading: str = field(repr=False)
    sentences: tuple[str, ...] = field(repr=False)

    @cached_property
    def body(self) -> str:
        return "".join(self.sentences).rstrip() + BREAK

    @property
    def title_line(self) -> str:
        return f"## {self.heading}\n"

    @cached_property
    def headed(self) -> str:
        return self.title_line + self.body


class CorpusTooShort(Exception):
    def __init__(self, corpus: int, used: int) -> None:
        super().__init__(corpus, used)
        self.corpus, self.used = corpus, used


class Library:
    """One language's text, with no sentence in it twice."""

    def __init__(self, corpora: list[list[Document]], language: str, sentence_end: str = "") -> None:
        self._text = "\n".join(d.title + "\n" + d.text for documents in corpora for d in documents)
        seen: set[str] = set()
        self._corpora = [
            [(d.title, list(_fresh(sentences(d.text, language, sentence_end), seen))) for d in documents]
            for documents in corpora
        ]
        self._passages: dict[tuple[int, bool], list[list[Passage]]] = {}

    def __contains__(self, text: str) -> bool:
        return text in self._text

    def passages(self, size: int, *, headed: bool = False) -> list[list[Passage]]:
        """For each corpus, passages of at most `size` characters, or else of one sentence."""
        if (size, headed) not in self._passages:
            seen: set[str] = set()
            self._passages[size, headed] = [list(_cut(documents, size, headed, seen)) for documents in self._corpora]
        return self._passages[size, headed]


def mix(corpora: list[list[Passage]], random: np.random.Generator) -> Iterator[Passage]:
    """Passages in seeded order, always from the corpus that has given the fewest characters so far."""
    orders = [iter(random.permutation(len(passages))) for passages in corpora]
    turn = random.permutation(len(corpora)).tolist()
    given = [0] * len(corpora)
    while True:
        corpus = min(turn, key=given.__getitem__)
        index = next(orders[corpus], None)
        if index is None:
            raise CorpusTooShort(corpus, given[corpus])
        given[corpus] += sum(map(len, corpora[corpus][index].sentences))
        yield corpora[corpus][index]


def _fresh(found: Iterator[str], seen: set[str]) -> Iterator[str]:
    for sentence in found:
        key = " ".join(sentence.split())
        if len(key) < _REPEAT_FROM or key not in seen:
            seen.add(key)
            yield sentence


def _cut(documents: list[tuple[str, list[str]]], size: int, headed: bool, seen: set[str]) -> Iterator[Passage]:
    for title, found in documents:
        for passage in _pack(title, found, size, headed) if found else ():
            if passage.body not in seen:
                seen.add(passage.body)
                yield passage


def _pack(title: str, found: list[str], size: int, headed: bool) -> Iterator[Passage]:
    # An untitled document is headed by its first few words.
    heading = _shortened(title or " ".join(found[0].split()[:5]), size // 3 if title else min(size // 3, 38))
    room = size - (len(Passage(heading, ()).headed) if headed else 0)
    start = used = 0
    for index, sentence in enumerate(found):
        if used and used + len(sentence) > room:
            yield Passage(heading, tuple(found[start:index]))
            start, used = index, 0
        used += len(sentence)
    yield Passage(heading, tuple(found[start:]))


def _shortened(title: str, size: int) -> str:
    return title if len(title) <= size else title[:size].rsplit(" ", 1)[0].rstrip(",:;")
