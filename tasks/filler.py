"""Real text of any length, and invented sentences placed at its sentence boundaries."""

import bisect
import itertools
from collections.abc import Iterator

from ctxgate.tasks.passages import Passage


class Filler:
    """A stream of passages. Every length is a prefix of it."""

    def __init__(self, passages: Iterator[Passage]) -> None:
        self._passages = passages
        self._text = ""
        self._starts: list[int] = []

    def plant(self, sentences: list[tuple[float, str]], length: int) -> tuple[str, dict[str, float]]:
        """Exactly `length` characters, with each sentence near its depth. Also gives the depth that each one got."""
        room = length - sum(len(sentence) for _, sentence in sentences)
        text = self._prefix(room)
        parts, depths = [], {}
        start = planted = 0
        for depth, sentence in sorted(sentences):
            position = self._boundary(depth, room)
            parts += [text[start:position], sentence]
            depths[sentence] = (position + planted) / (length - len(sentence))
            start, planted = position, planted + len(sentence)
        return "".join(parts) + text[start:], depths

    def _prefix(self, length: int) -> str:
        more, size = [], len(self._text)
        # A passage that starts just at `length` is read too, because its start is a boundary.
        while size <= length:
            passage = next(self._passages)
            self._starts += itertools.accumulate(map(len, passage.sentences[:-1]), initial=size)
            more.append(passage.body)
            size += len(more[-1])
        self._text += "".join(more)
        return self._text[:length]

    def _boundary(self, depth: float, length: int) -> int:
        """The start of a sentence nearest to `depth` of the first `length` characters."""
        wanted = depth * length
        after = bisect.bisect(self._starts, wanted)
        near = [start for start in self._starts[max(after - 1, 0) : after + 1] if start <= length]
        return min(near, key=lambda start: abs(start - wanted), default=0)
