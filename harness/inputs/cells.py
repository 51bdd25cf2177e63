"""Names and values as a table holds them, and the lists that pandas and `datasets` print into a cell."""

import ast
import json
import math
import re
import unicodedata
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

Record = dict[str, Any]
# Where a record stands in its file ("line 7"), and its values by folded column name.
Located = tuple[str, Record]

_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|['"].*|dtype=[^)]{1,20}|[\w.+-]+\(?|\S""", re.DOTALL)
_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|True|False")
_CLOSERS = {"[": "]", "(": ")", "{": "}"}


@dataclass(frozen=True)
class Wanted:
    """What a reader looks for in a table."""

    is_header: Callable[[Collection[str]], bool]
    needs: str  # the columns, in words
    is_bare_row: Callable[[Sequence[str]], bool] = lambda _: False  # the first row of a file with no header


def column(name: object) -> str:
    """A column's name, whatever its letter case and spacing."""
    return re.sub(r"[\s_-]+", "_", clean(str(name)).lower())


def clean(text: str) -> str:
    """Composed accents, Unix line ends, and no byte-order marks or surrounding space."""
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "")
    return unicodedata.normalize("NFC", text).strip()


def is_blank(value: object) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or (isinstance(value, float) and math.isnan(value))


def as_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if is_blank(value) else clean(str(value))


def numbered(records: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    return ((f"record {number}", record) for number, record in enumerate(records, 1))


def unprinted(cell: Any) -> Any:
    """The list or dictionary that a cell spells as JSON, Python or numpy prints it. Any other cell comes back as is."""
    if not isinstance(cell, str):
        return cell
    try:
        value = json.loads(cell)
    except (ValueError, RecursionError):
        tokens = _TOKEN.findall(cell)[::-1]
        try:
            value = _value(tokens)
        except (ValueError, SyntaxError, IndexError, TypeError, RecursionError):
            return cell
        if tokens:
            return cell
    return value if isinstance(value, list | dict) else cell


def _value(tokens: list[str]) -> Any:
    """Takes one value off the end of the reversed tokens. Python's own parser would join ['a' 'b'] into ['ab']."""
    token = tokens.pop()
    if token in _CLOSERS:
        return _collection(tokens, _CLOSERS[token])
    if token == "array(" or (token.startswith("np.") and token.endswith("(")):
        return _collection(tokens, ")")[0]
    if token[0] in "'\"":
        with warnings.catch_warnings(action="error"):  # an unknown escape: Python did not print this
            return ast.literal_eval(token)
    if token in ("None", "nan"):
        return None
    if _NUMBER.fullmatch(token):
        return token
    raise ValueError


def _collection(tokens: list[str], closer: str) -> Any:
    values, commas = [], []
    while tokens[-1] != closer:
        if tokens[-1].startswith("dtype="):
            tokens.pop()
            continue
        value = _value(tokens)
        if closer == "}" and tokens.pop() != ":":
            raise ValueError
        values.append((value, _value(tokens)) if closer == "}" else value)
        commas.append(tokens[-1] == ",")
        if commas[-1]:
            tokens.pop()
    tokens.pop()
    if len(set(commas[:-1])) > 1:
        raise ValueError  # commas part some values and spaces others
    return dict(values) if closer == "}" else values
