"""Finds the window of a server that does not list it, from the prompts that it takes and those that it refuses."""

import math
import random
import re
from collections.abc import Callable

from ctxgate.harness.runners.contract import Failure
from ctxgate.harness.study.models import MAX_WINDOW

FIRST_WORDS, PRECISION = 32, 1.02
# A count under this share of the expected one shows that the server truncates.
WHOLE_SHARE = 0.8
# Room for the answer of a probe, which counts towards the window on some servers.
ANSWER_TOKENS = 24
# Each is one token in any usual vocabulary, and drawn at random they trip no filter for repeated text.
_WORDS = ["the", "of", "and", "to", "in", "is", "for", "it", "as", "on", "be", "by", "at", "or", "an"]


class NoWindowFound(Exception):
    """Says why."""


class Truncates(Exception):
    def __init__(self, read: int) -> None:
        self.read = read  # the most tokens that the server was seen to read


class WindowSearch:
    """Refused prompts cost nothing, so it asks few that the server takes."""

    def __init__(self, count: Callable[[str], int | Failure]) -> None:
        self._count = count
        self._taken: list[tuple[int, int]] = []  # the words and tokens of each prompt that was read, shortest first
        self._refused, self._refusal = math.inf, ""

    def window(self) -> int:
        self._try(FIRST_WORDS)
        while self._refused == math.inf:
            if self._read > MAX_WINDOW:
                raise NoWindowFound(f"it takes prompts of over {MAX_WINDOW:,} tokens")
            self._try(2 * self._words)
        if (stated := self._number_in_refusal()) and self._confirms(stated):
            return stated
        while self._refused > PRECISION * self._words + 1:
            self._try(round((self._words + self._refused) / 2))
        return self._read

    @property
    def _words(self) -> int:
        return self._taken[-1][0]

    @property
    def _read(self) -> int:
        return self._taken[-1][1]

    @property
    def _rate(self) -> float:
        words, tokens = self._taken[0]
        return (self._read - tokens) / (self._words - words) if self._words > words else 0.0

    def _expected(self, words: float) -> float:
        return self._read + self._rate * (words - self._words)

    def _try(self, words: int) -> None:
        # Longer prompts begin as shorter ones do, so that the server's cache makes them cheaper.
        found = self._count(" ".join(random.Random(0).choices(_WORDS, k=words)))
        if isinstance(found, Failure):
            if not found.too_long or len(self._taken) < 2:
                raise NoWindowFound(f"a prompt of {words:,} words failed with {found.describe(restricted=False)}")
            self._refused, self._refusal = words, found.detail
        elif self._taken and (found <= self._read or found < WHOLE_SHARE * self._expected(words)):
            raise Truncates(max(self._read, found))
        else:
            self._taken.append((words, found))

    def _number_in_refusal(self) -> int | None:
        numbers = (int(digits.replace(",", "")) for digits in re.findall(r"\d[\d,]{0,12}\d", self._refusal))
        most = self._expected(self._refused) + ANSWER_TOKENS
        return min((number for number in numbers if self._read <= number <= most), default=None)

    def _confirms(self, window: int) -> bool:
        """Whether the server takes a prompt just under it, and refuses one just over it."""
        for tokens in (0.99 * window - ANSWER_TOKENS, 1.01 * window):
            words = self._words + round((tokens - self._read) / self._rate)
            if self._words < words < self._refused:
                self._try(words)
        takes = window / PRECISION - ANSWER_TOKENS <= self._read <= window
        return takes and self._expected(self._refused) <= PRECISION * window
