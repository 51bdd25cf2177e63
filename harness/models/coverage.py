"""How much of a text a tokenizer keeps. Unknown tokens and dropped characters would otherwise look cheap."""

import unicodedata
from collections import Counter
from collections.abc import Iterable

# Under this coverage, a text has no token cost and no ceiling.
MIN_COVERAGE = 0.98


def measure_coverage(texts: Iterable[str], decoded_texts: Iterable[str]) -> float:
    """Return the share of the characters of `texts` that their decoded token ids still hold.

    White space, letter case and compatibility forms do not count, since tokenizers may normalise them.
    """
    expected, kept = _count_characters(texts), _count_characters(decoded_texts)
    return (expected & kept).total() / expected.total() if expected else 1.0


def _count_characters(texts: Iterable[str]) -> Counter[str]:
    return Counter("".join(unicodedata.normalize("NFKD", "".join(texts)).casefold().split()))
