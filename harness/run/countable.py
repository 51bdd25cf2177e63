"""Requests that are only to be counted, as `ctxgate plan` does. They cost far less to make than those that are run."""

from collections.abc import Callable

import numpy as np

from ctxgate.harness.designs.contract import Sample
from ctxgate.harness.runners.contract import Request
from ctxgate.tasks.contract import Text

# Requests of up to so many tokens in all are kept from planning, so that they need not be tokenized again.
KEPT_TOKENS = 64_000_000

# The tokens of each option's letter.
Continuations = tuple[tuple[int, ...], ...]


class CountableRequests:
    def __init__(
        self,
        build: Callable[[str, Sample, Text, np.ndarray, Continuations], Request],
        letters_of: Callable[[str, str, Text, np.ndarray], Continuations],
        *,
        keeps: bool,
    ) -> None:
        self._build, self._letters_of = build, letters_of
        self._room = KEPT_TOKENS if keeps else 0
        self._kept: dict[tuple[str, str], Request] = {}
        self._letters: dict[tuple[str, str, tuple[str, ...]], Continuations] = {}

    def keep(self, model: str, sample: Sample, text: Text, ids: np.ndarray) -> None:
        if self._room >= len(ids):
            self._room -= len(ids)
            self._kept[model, sample.id] = self._made(model, sample, text, ids)

    def get(self, model: str, sample: Sample, encode: Callable[[Text], np.ndarray]) -> Request:
        if kept := self._kept.get((model, sample.id)):
            return kept
        text = sample.text()
        return self._made(model, sample, text, encode(text))

    def _made(self, model: str, sample: Sample, text: Text, ids: np.ndarray) -> Request:
        """Takes the letters' tokens from the first prompt in the same language, which spares an encoding for each."""
        alike = model, sample.factors["language"], text.choices
        if text.choices and alike not in self._letters:
            self._letters[alike] = self._letters_of(model, sample.id, text, ids)
        return self._build(model, sample, text, ids, self._letters.get(alike, ()))
