"""Which text each optimiser step sees. It depends on the recipe alone, so it is the same for every arm."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from ctxgate.harness.inputs.corpora import stream_documents
from ctxgate.records.digests import stream
from ctxgate.records.errors import CtxgateError
from ctxgate.training.recipe import Recipe

# A stretch of one document, and whether the document ends with it.
Piece = tuple[str, bool]
_BATCH = 64


class Schedule:
    def __init__(self, recipe: Recipe, corpus_path: Path | None, reference: Tokenizer) -> None:
        self._recipe, self._path, self._reference = recipe, corpus_path, reference
        self.held_out = list(itertools.islice(self._documents(), recipe.held_out_documents))

    def steps(self) -> Iterator[list[Piece]]:
        """Each step's text: `step_tokens` reference tokens, a document being cut where the count runs out."""
        recipe, held_out = self._recipe, set(self.held_out)
        documents = (text for text in self._documents() if text not in held_out)
        step: list[Piece] = []
        counted, done = 0, 0
        while batch := list(itertools.islice(documents, _BATCH)):
            for text, encoding in zip(
                batch, self._reference.encode_batch(batch, add_special_tokens=False), strict=True
            ):
                offsets, start, first = encoding.offsets, 0, counted
                counted += len(offsets)
                while counted >= (goal := min((done + 1) * recipe.step_tokens, recipe.tokens)):
                    end = len(text) if goal == counted else offsets[goal - first - 1][1]
                    yield [*step, (text[start:end], end == len(text))]
                    step, start, done = [], end, done + 1
                    if done == recipe.steps:
                        return
                if start < len(text):
                    step.append((text[start:], True))
        raise CtxgateError(
            f"{recipe.corpus.label} ends after {counted:,} reference tokens besides its {len(self.held_out)} held-out "
            f"documents, and the budget is {recipe.tokens:,}. No document is repeated: add text, or lower 'tokens'."
        )

    def _documents(self) -> Iterator[str]:
        texts = (document.text for document in stream_documents(self._recipe.corpus, self._path))
        return _shuffled(texts, self._recipe.shuffle_documents, stream(self._recipe.seed, "pretraining"))


def _shuffled(texts: Iterable[str], size: int, random: np.random.Generator) -> Iterator[str]:
    """A stream cannot be shuffled whole, so each text waits in a buffer for its draw."""
    buffer: list[str] = []
    for text in texts:
        buffer.append(text)
        if len(buffer) >= size:
            index = random.integers(size)
            buffer[index], buffer[-1] = buffer[-1], buffer[index]
            yield buffer.pop()
    yield from (buffer[index] for index in random.permutation(len(buffer)))
