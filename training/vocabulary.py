"""Maps each token of a new vocabulary to the old tokens that spell it."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

from tokenizers import Tokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode

from ctxgate.records.errors import CtxgateError

_SHOWN_AS = bytes_to_unicode()
_BYTE_OF = {shown: byte for byte, shown in _SHOWN_AS.items()}
_FALLBACK = re.compile(r"<0x([0-9A-F]{2})>")
_SPACE = "▁"


@dataclass(frozen=True)
class Mapping:
    pieces: list[int]  # empty where the old vocabulary has nothing that stands for the token
    how: str


class Vocabulary:
    """A tokenizer's tokens as the bytes that they stand for, which is all that two families have in common."""

    def __init__(self, tokenizer: Tokenizer, name: str) -> None:
        definition = json.loads(tokenizer.to_str())
        around = json.dumps(
            [definition[part] for part in ("normalizer", "pre_tokenizer", "decoder")], ensure_ascii=False
        )
        self.byte_level = "ByteLevel" in around
        if not self.byte_level and _SPACE not in around:
            raise CtxgateError(f"{name}: only byte-level and SentencePiece tokenizers can be transplanted.")
        self.ids: dict[str, int] = tokenizer.get_vocab()
        self.special = {token["content"] for token in definition["added_tokens"] if token["special"]}
        self._added = {token["content"] for token in definition["added_tokens"]}
        self._model, self._splitter = tokenizer.model, tokenizer.pre_tokenizer
        if self.byte_level and '"add_prefix_space": true' in json.dumps(definition["pre_tokenizer"]):
            self._splitter = None
        self._by_bytes = {self.spelling(token): self.ids[token] for token in self._by_preference()}

    def spelling(self, token: str) -> bytes:
        if token in self._added and (self.byte_level or _SPACE not in token):
            return token.encode()
        if self.byte_level:
            return bytes(_BYTE_OF[character] for character in token)
        if fallback := _FALLBACK.fullmatch(token):
            return bytes.fromhex(fallback[1])
        return token.replace(_SPACE, " ").encode()

    def split(self, spelling: bytes) -> list[int]:
        """The tokens for these bytes in the middle of a text: no space is added before them, and none is lost."""
        if spelling in self._by_bytes:
            return [self._by_bytes[spelling]]
        ids = []
        # A byte-level token may begin or end inside a character; such bytes come out of decoding as lone surrogates.
        for part in re.findall(r"[\udc80-\udcff]+|[^\udc80-\udcff]+", spelling.decode(errors="surrogateescape")):
            raw = part.encode(errors="surrogateescape")
            whole = not "\udc80" <= part[0] <= "\udcff"
            if self.byte_level:
                words = self._splitter.pre_tokenize_str(part) if whole and self._splitter else None
                shown = [word for word, _ in words] if words else ["".join(_SHOWN_AS[byte] for byte in raw)]
                ids += [token.id for word in shown for token in self._model.tokenize(word)]
            elif whole:
                ids += [token.id for token in self._model.tokenize(part.replace(" ", _SPACE))]
            else:
                ids += [self._by_bytes[bytes([byte])] for byte in raw if bytes([byte]) in self._by_bytes]
        return ids

    def same_family(self, other: "Vocabulary") -> bool:
        return self.byte_level == other.byte_level

    def _by_preference(self) -> list[str]:
        """Ordinary tokens last, so that "a" wins over the fallback token for the same byte."""
        return sorted(self.ids.keys() - self.special, key=lambda token: (not _FALLBACK.fullmatch(token), token))


def map_vocabulary(old: Vocabulary, new: Vocabulary, by_role: Callable[[str], str | None]) -> dict[int, Mapping]:
    """`by_role` names the old special token that does a new one's job, such as the end of a text."""
    found = {}
    for token, index in new.ids.items():
        if token in new.special:
            twin = token if token in old.special else by_role(token)
            found[index] = Mapping([old.ids[twin]], "special") if twin in old.ids else Mapping([], "new")
        elif token in old.ids and token not in old.special and old.same_family(new):
            found[index] = Mapping([old.ids[token]], "copied")
        else:
            pieces = old.split(new.spelling(token))
            found[index] = Mapping(pieces, {0: "new", 1: "copied"}.get(len(pieces), "averaged"))
    return found
