"""Shows prompts done, tokens per second and time left."""

import time
from contextlib import ExitStack
from datetime import timedelta
from typing import TextIO

from ctxgate.records.activity import doing, make_way
from ctxgate.records.errors import printable


class Progress:
    """Its first and last lines go to `file`. In between, it is the text of the work in hand."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._shown = file, ExitStack()
        self._total = self._done = self._tokens_left = self._tokens = self._computed = 0
        self._started = 0.0

    def start(self, notices: list[str], total: int, tokens_to_do: list[int]) -> None:
        self.replan(total, tokens_to_do)
        self._started = time.monotonic()
        self._say("", *notices, f"{self._done:,} of {total:,} prompts are stored; {len(tokens_to_do):,} to run.")
        self._shown.enter_context(doing(self._line))

    def replan(self, total: int, tokens_to_do: list[int]) -> None:
        """A round has added prompts, or taken some away."""
        self._total, self._done, self._tokens_left = total, total - len(tokens_to_do), sum(tokens_to_do)

    def advance(self, tokens: int, computed: int) -> None:
        self._done += 1
        self._tokens += tokens
        self._tokens_left -= tokens
        self._computed += computed

    def stop(self) -> None:
        self._shown.close()
        if self._tokens:
            self._say("", self._line())

    def _say(self, *lines: str) -> None:
        make_way()
        print(*map(printable, lines), sep="\n", file=self._file, flush=True)

    def _line(self) -> str:
        done = f"{self._done:,} of {self._total:,} prompts"
        if not self._tokens:
            return done
        elapsed = max(time.monotonic() - self._started, 1e-9)
        left = timedelta(seconds=round(self._tokens_left * elapsed / self._tokens))
        return f"{done}, {self._tokens / elapsed:,.0f} tokens/s ({self._computed / elapsed:,.0f} computed), {left} left"
