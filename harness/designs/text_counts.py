"""Counts the characters, words and tokens of a sample of a study's text, for the report on what tokenizers cost."""

import itertools
import re
from collections.abc import Mapping, Sequence

import numpy as np

from ctxgate.harness.inputs.corpora import beginning
from ctxgate.harness.models.codec import Codec
from ctxgate.harness.models.coverage import MIN_COVERAGE, measure_coverage
from ctxgate.harness.models.messages import MessageCodec
from ctxgate.records.errors import CtxgateError
from ctxgate.records.manifest import TextCounts
from ctxgate.tasks.passages import Document

SAMPLE_CHARS = 100_000  # of each corpus
# The texts are dealt out into parts, which the report resamples.
FEWEST_PARTS, MOST_PARTS = 10, 40

Codecs = Mapping[str, Codec | MessageCodec]


def count_texts(texts: Sequence[str], language: str, codecs: Codecs, parts: int = MOST_PARTS) -> TextCounts:
    """A model whose tokenizer only its server has gets no counts. One that loses text is an error."""

    def by_part(counts: list[int]) -> list[int]:
        return [sum(counts[start::parts]) for start in range(min(parts, len(texts)))]

    tokens = {}
    for model, codec in codecs.items():
        if isinstance(codec, Codec):
            ids = [codec.plain(text).tolist() for text in texts]
            if (coverage := measure_coverage(texts, map(codec.decode, ids))) < MIN_COVERAGE:
                raise CtxgateError(
                    f"The tokenizer of {model} cannot represent the text in {language}: it keeps {coverage:.1%} of "
                    "the characters, and the rest become unknown tokens or are dropped. Remove the model or the "
                    "language from the study."
                )
            tokens[model] = by_part(list(map(len, ids)))
    return TextCounts(
        characters=by_part([len(text) for text in texts]),
        words=by_part([len(text.split()) for text in texts]),
        tokens=tokens,
    )


def count_corpora(corpora: Sequence[Sequence[Document]], language: str, codecs: Codecs) -> list[TextCounts]:
    """About equally much of each corpus, as in a prompt, and in equally many parts."""
    samples = [_sample(documents) for documents in corpora]
    size = min(sum(map(len, texts)) for texts in samples)
    samples = [_up_to(texts, size) for texts in samples]
    return [count_texts(texts, language, codecs, min(MOST_PARTS, *map(len, samples))) for texts in samples]


def added_up(counts: Sequence[TextCounts]) -> TextCounts:
    """Part by part."""
    return TextCounts(
        characters=np.sum([found.characters for found in counts], axis=0).tolist(),
        words=np.sum([found.words for found in counts], axis=0).tolist(),
        tokens={m: np.sum([found.tokens[m] for found in counts], axis=0).tolist() for m in counts[0].tokens},
    )


def split_if_few(texts: list[str]) -> list[str]:
    """Where there are too few texts to resample, return their lines, each with the line breaks that follow it."""
    return texts if len(texts) >= FEWEST_PARTS else [line for text in texts for line in re.findall(r".+\n*", text)]


def _sample(documents: Sequence[Document]) -> list[str]:
    """The beginnings of the first documents."""
    longest = SAMPLE_CHARS // min(len(documents), MOST_PARTS)
    return split_if_few(_up_to([beginning(document.text, longest) for document in documents], SAMPLE_CHARS))


def _up_to(texts: list[str], characters: int) -> list[str]:
    starts = itertools.accumulate(map(len, texts), initial=0)
    return [text for text, start in zip(texts, starts, strict=False) if start < characters]
