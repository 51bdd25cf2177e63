"""Tokenizes long texts that are made of the same paragraphs, each paragraph once."""

import itertools
import re
from array import array
from collections.abc import Collection, Sequence

import numpy as np
from tokenizers import Tokenizer

# What follows a letter where a line is cut: a space between two words or, in scripts without them, a comma or stop.
_SPACE, _MARK = r" [^\W\d_]", "[，。、]"
# A vocabulary entry that runs on from a word into the next space. Byte-level vocabularies spell no-break space "Âł".
_SPANS_WORDS = re.compile(r"[^\s▁ĠĊĉč](?<!Âł)[▁Ġ ]")
_SPANS_MARK = re.compile(rf"[^\W\d_]{_MARK}")
_SAMPLE = " One  two\n\nthree four. Five\n  sześć siedem,\n8 nine ten \n一个，两个。\n\nそれは、a。”\n三。\n"
# Longer pieces are whole prompts that had no place to cut, and are not met twice.
_LONGEST_KEPT = 8_000
_MOST_KEPT = 2**16

# A piece of a text, and whether it follows a word.
Piece = tuple[str, bool]


class Encoder:
    """Where no token spans a word's end and the next space or mark, a text can be cut there and keep its ids."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._lead = len(self.whole("a"))
        self._kept: dict[Piece, bytes] = {}
        vocabulary = tokenizer.get_vocab()
        safe = {_SPACE: not any(map(_SPANS_WORDS.search, vocabulary)), _MARK: self._parts_at_marks(vocabulary)}
        self._cut = _first_on_each_line([place for place in safe if safe[place] and self._gives_same_ids(place)])

    def __call__(self, text: str) -> np.ndarray:
        return self.all([text])[0]

    def all(self, texts: Sequence[str]) -> list[np.ndarray]:
        """The pieces that are new go to the tokenizer together, which shares them out among the cores."""
        return self._by_pieces(texts, self._cut)

    def whole(self, text: str) -> np.ndarray:
        return np.array(self._tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids, dtype=np.int32)

    def _parts_at_marks(self, vocabulary: Collection[str]) -> bool:
        splitter = self._tokenizer.pre_tokenizer
        words = splitter.pre_tokenize_str("字，字。の、") if splitter else []
        if {1, 3, 5} <= {start for _, (start, _) in words}:
            return True
        # A byte-level vocabulary does not show which of its entries hold a mark.
        return "Ġ" not in vocabulary and not any(map(_SPANS_MARK.search, vocabulary))

    def _gives_same_ids(self, place: str) -> bool:
        return np.array_equal(self._by_pieces([_SAMPLE], _first_on_each_line([place]))[0], self.whole(_SAMPLE))

    def _by_pieces(self, texts: Sequence[str], cut: re.Pattern[str]) -> list[np.ndarray]:
        if len(self._kept) > _MOST_KEPT:
            self._kept = {}
        kept, pieces = self._kept, [_pieces(text, cut) for text in texts]
        new = self._encoded([piece for piece in set(itertools.chain.from_iterable(pieces)) if piece not in kept])
        kept.update((piece, ids) for piece, ids in new.items() if len(piece[0]) <= _LONGEST_KEPT)
        joined = (b"".join([new[piece] if piece in new else kept[piece] for piece in own]) for own in pieces)
        return [np.frombuffer(ids, dtype=np.int32) for ids in joined]

    def _encoded(self, pieces: list[Piece]) -> dict[Piece, bytes]:
        # A stand-in word keeps the tokenizer from treating a piece as the start of a text.
        texts = ["a" * follows_word + text for text, follows_word in pieces]
        found = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False) if texts else []
        ids = (array("i", encoding.ids[self._lead * piece[1] :]) for piece, encoding in zip(pieces, found, strict=True))
        return dict(zip(pieces, map(array.tobytes, ids), strict=True))


def _pieces(text: str, cut: re.Pattern[str]) -> list[Piece]:
    cuts = [0, *(found.end() for found in cut.finditer(text)), len(text)]
    return [(text[start:end], start > 0) for start, end in itertools.pairwise(cuts)]


def _first_on_each_line(places: list[str]) -> re.Pattern[str]:
    return re.compile(rf"\n[^\n]{{0,200}}?[^\W\d_](?={'|'.join(places)})" if places else "(?!)")
