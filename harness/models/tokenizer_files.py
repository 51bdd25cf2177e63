"""Reads a tokenizer for counting alone: tokenizer.json, a SentencePiece model, tiktoken ranks or tekken.json."""

import base64
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import regex
from tokenizers import Tokenizer, decoders

from ctxgate.records.errors import CtxgateError

# In a model's directory, in order of preference.
FILE_PATTERNS = ("tokenizer.json", "tekken.json", "tokenizer.model", "spiece.model", "*.tiktoken")

_RANK_LINE = re.compile(rb"[A-Za-z0-9+/=]+ \d+\s")
_CONTRACTION, _LEAD, _SPACES = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)", r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_GPT2 = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_CL100K = "|".join([_CONTRACTION, _LEAD + r"\p{L}+", r"\p{N}{1,3}", r" ?[^\s\p{L}\p{N}]+[\r\n]*", _SPACES])
_O200K_WORDS = [f"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}?", f"{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}?"]
_O200K = "|".join([*_O200K_WORDS, r"\p{N}{1,3}", r" ?[^\s\p{L}\p{N}]+[\r\n/]*", _SPACES])
# A file of ranks lacks the expression that splits text before merging. The published ones differ in their rank count.
_SPLIT_PATTERNS = {
    50_256: _GPT2,  # r50k_base
    50_280: _GPT2,  # p50k_base
    100_256: _CL100K,  # cl100k_base
    128_000: _CL100K,  # Llama 3
    151_643: _CL100K.replace("{1,3}", ""),  # Qwen
    199_998: _O200K,  # o200k_base
}


@dataclass(frozen=True)
class CountingTokenizer:
    """As in a prompt, a control token inside a text is text."""

    encode: Callable[[Sequence[str]], list[list[int]]]
    decode: Callable[[list[int]], str]


def find_tokenizer_file(directory: Path, name: str) -> Path:
    for pattern in FILE_PATTERNS:
        if paths := sorted(directory.glob(pattern)):
            return paths[0]
    raise CtxgateError(f"{name} has no tokenizer file: none of {', '.join(FILE_PATTERNS)}.")


def read_tokenizer(path: Path, name: str, split_pattern: str | None = None) -> CountingTokenizer:
    """The content decides the format: Llama 2's tokenizer.model is SentencePiece, and Llama 3's is tiktoken ranks."""
    content = path.read_bytes()
    try:
        if content.lstrip().startswith(b"{"):
            definition = json.loads(content)
            return _read_tekken(definition) if "vocab" in definition else _read_json(content.decode())
        if _RANK_LINE.match(content):
            return _read_ranks(content, name, split_pattern)
        return _read_sentencepiece(content)
    except CtxgateError:
        raise
    except Exception as error:  # tokenizers raises the base class
        raise CtxgateError(
            f"{name} cannot be read as a tokenizer.json, a SentencePiece model, tiktoken ranks or a tekken.json "
            f"({type(error).__name__}: {str(error).strip()[:200]})."
        ) from None


def _read_json(definition: str) -> CountingTokenizer:
    tokenizer = Tokenizer.from_str(definition)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True
    if getattr(tokenizer.model, "dropout", None):
        tokenizer.model.dropout = None
    if tokenizer.decoder is None:  # bytes would otherwise decode as their stand-in characters, and count as lost
        is_byte_level = "ByteLevel" in str(tokenizer.pre_tokenizer)
        tokenizer.decoder = decoders.ByteLevel() if is_byte_level else decoders.ByteFallback()

    def encode(texts: Sequence[str]) -> list[list[int]]:
        return [encoding.ids for encoding in tokenizer.encode_batch_fast(texts, add_special_tokens=False)]

    return CountingTokenizer(encode, tokenizer.decode)


def _read_sentencepiece(content: bytes) -> CountingTokenizer:
    import sentencepiece

    processor = sentencepiece.SentencePieceProcessor()
    processor.LoadFromSerializedProto(content)
    return CountingTokenizer(lambda texts: processor.encode(list(texts)), processor.decode)


def _read_ranks(content: bytes, name: str, split_pattern: str | None) -> CountingTokenizer:
    ranks = {base64.b64decode(token): int(rank) for token, rank in map(bytes.split, content.strip().splitlines())}
    if not (pattern := _SPLIT_PATTERNS.get(len(ranks), split_pattern)):
        raise CtxgateError(
            f"{name} holds {len(ranks):,} tiktoken ranks, which no known vocabulary has. Give its pat_str with "
            "--split-pattern."
        )
    return _build_tiktoken(ranks, pattern)


def _read_tekken(definition: dict[str, Any]) -> CountingTokenizer:
    """The file lists more tokens than the model has, and control tokens take the place of the last ones."""
    config = definition["config"]
    tokens = definition["vocab"][: config["default_vocab_size"] - config["default_num_special_tokens"]]
    ranks = {base64.b64decode(token["token_bytes"]): token["rank"] for token in tokens}
    return _build_tiktoken(ranks, config["pattern"])


def _build_tiktoken(ranks: dict[bytes, int], pattern: str) -> CountingTokenizer:
    import tiktoken

    # tiktoken panics on each of these.
    if any(bytes([byte]) not in ranks for byte in range(256)) or len(set(ranks.values())) < len(ranks):
        raise ValueError("it lacks some of the 256 single bytes, or repeats a rank")
    if regex.match(pattern, ""):
        raise ValueError("its split pattern matches the empty string")
    encoding = tiktoken.Encoding("counting", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    return CountingTokenizer(lambda texts: list(map(encoding.encode_ordinary, texts)), encoding.decode)
