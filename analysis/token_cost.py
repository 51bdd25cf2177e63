"""What a tokenizer costs on a text, with intervals from resampling the text's parts."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from pydantic import BaseModel, Field

from ctxgate.analysis.inference import Interval, ItemBootstrap, percentile_interval
from ctxgate.records.digests import stream
from ctxgate.records.manifest import TextCounts

RESAMPLES = 2_000
LEAST_PARTS = 4
# More parts are resampled in so many runs of neighbours, which gives the same interval in a fraction of the time.
MOST_UNITS = 500
# Where the runs between spaces are longer on average, they are phrases, as in Chinese or Thai, and not words.
LONGEST_WORD = 15


class Rate(BaseModel):
    value: float
    interval: Interval | None


class TokenCost(BaseModel):
    tokenizer: str
    language: str
    characters: int
    tokens: int
    chars_per_token: Rate
    tokens_per_word: Rate | None
    from_prompts: bool = Field(default=False, description="Whether it is worked out from the prompts' token counts")
    against_first_tokenizer: Rate | None = Field(default=None, description="Its tokens for each of that one's")
    against_first_language: Rate | None = Field(default=None, description="The same, for the same content")
    against_first_language_by_character: Rate | None = Field(default=None, description="For as many characters")


def token_costs(counts: dict[str, TextCounts], confidence: float, reference: str | None = None) -> list[TokenCost]:
    """`counts` are by language. Each is compared with the first, and each tokenizer with `reference` or the first."""
    costs, texts = [], list(counts.values())
    is_parallel = any(text.source_tokens for text in texts)
    for language, text in counts.items():
        reference_tokens = text.tokens.get(reference or next(iter(text.tokens), ""))
        for tokenizer, tokens in text.tokens.items():
            cost = cost_of(tokenizer, language, text, confidence)
            if reference_tokens:
                cost.against_first_tokenizer = rate(tokens, reference_tokens, confidence)
            if tokenizer in text.source_tokens:
                cost.against_first_language = rate(tokens, text.source_tokens[tokenizer], confidence)
            elif not is_parallel and text is not texts[0] and tokenizer in texts[0].tokens:
                cost.against_first_language_by_character = by_character(tokenizer, text, texts[0], confidence)
            costs.append(cost)
    return costs


def cost_of(tokenizer: str, language: str, text: TextCounts, confidence: float) -> TokenCost:
    tokens, has_words = text.tokens[tokenizer], sum(text.characters) <= LONGEST_WORD * sum(text.words)
    return TokenCost(
        tokenizer=tokenizer,
        language=language,
        characters=sum(text.characters),
        tokens=sum(tokens),
        chars_per_token=rate(text.characters, tokens, confidence),
        tokens_per_word=rate(tokens, text.words, confidence) if has_words else None,
    )


def rate(above: Sequence[int], below: Sequence[int], confidence: float = 0.95) -> Rate:
    """The ratio of two sums over the same parts."""
    value, draws = _resampled(above, below, "token cost")
    return Rate(value=value, interval=None if draws is None else percentile_interval(draws, confidence))


def by_character(tokenizer: str, text: TextCounts, other: TextCounts, confidence: float) -> Rate:
    """The tokens of a text for each token of as many characters of another text."""
    ours, our_draws = _resampled(text.tokens[tokenizer], text.characters, "token cost")
    theirs, their_draws = _resampled(other.tokens[tokenizer], other.characters, "token cost of the other text")
    if our_draws is None or their_draws is None:
        return Rate(value=ours / theirs, interval=None)
    return Rate(value=ours / theirs, interval=percentile_interval(our_draws / their_draws, confidence))


@lru_cache(maxsize=4)
def _bootstrap(parts: int, purpose: str) -> ItemBootstrap:
    return ItemBootstrap(parts, RESAMPLES, stream(0, purpose))


def _resampled(above: Sequence[int], below: Sequence[int], purpose: str) -> tuple[float, np.ndarray | None]:
    starts = np.unique(np.arange(MOST_UNITS) * len(above) // MOST_UNITS)
    tops, bottoms = np.add.reduceat(above, starts), np.add.reduceat(below, starts)
    value = int(tops.sum()) / max(int(bottoms.sum()), 1)
    if len(starts) < LEAST_PARTS or np.array_equal(tops, bottoms) or not (tops.all() and bottoms.all()):
        return value, None
    bootstrap = _bootstrap(len(starts), purpose)
    return value, bootstrap.widen(bootstrap.weights @ tops / (bootstrap.weights @ bottoms), value, log=True)
