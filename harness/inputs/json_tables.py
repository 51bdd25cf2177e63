"""Reads the records of a JSON or JSON Lines file, in any of the orientations that pandas writes."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ctxgate.harness.inputs.cells import Wanted, column, numbered
from ctxgate.records.errors import CtxgateError

_GAP = re.compile(r"[\s\ufeff]*")
_INDEX = "__index_level_0__"


class _RepeatedKey(Exception):
    pass


def json_records(path: Path, text: str, wanted: Wanted, *, lines: bool) -> Iterator[tuple[str, object]]:
    values = list(_values(path, text))
    if values and all(isinstance(value, list) for _, value in values):
        return numbered(_named(row) for _, rows in values for row in rows)
    if len(values) == 1 and isinstance(whole := values[0][1], dict) and not lines:
        try:
            records = _unwrapped(whole, wanted)
        except ValueError:
            raise CtxgateError(f"{path}: its columns differ in length.") from None
        if records is not None:
            return numbered(records)
    return iter(values)


def _values(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    decoder = json.JSONDecoder(object_pairs_hook=_object)
    position, line, counted = 0, 1, 0
    while (position := _GAP.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, position), position
        try:
            value, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise CtxgateError(f"{path}: line {error.lineno} is not valid JSON ({error.msg}).") from None
        except _RepeatedKey:
            raise CtxgateError(f"{path}: the value that begins on line {line} has the same key twice.") from None
        except (RecursionError, ValueError):
            raise CtxgateError(f"{path}: line {line} is nested too deeply or holds too long a number.") from None
        yield f"line {line}", value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise _RepeatedKey
    return found


def _named(row: object) -> object:
    """A list of cells is a row of a table with no header."""
    return {str(place): cell for place, cell in enumerate(row)} if isinstance(row, list) else row


def _unwrapped(whole: dict[str, Any], wanted: Wanted) -> list[Any] | None:
    """The records of a table that is one object; None where that object is itself a record."""

    def is_header(names: Iterable[str]) -> bool:
        return wanted.is_header([column(name) for name in names])

    def all_are(values: object, kind: type) -> bool:
        return isinstance(values, list) and bool(values) and all(isinstance(value, kind) for value in values)

    parts = list(whole.values())
    if all_are(whole.get("data"), list) and isinstance(whole.get("columns"), list):
        rows = [dict(zip(map(str, whole["columns"]), row, strict=True)) for row in whole["data"]]
        labels = whole["index"] if isinstance(whole.get("index"), list) else [None] * len(rows)
        return [{_INDEX: label, **row} for label, row in zip(labels, rows, strict=True)]
    if all_are(parts, dict) and is_header(parts[0]):
        return [{_INDEX: label, **row} for label, row in whole.items()]
    if all_are(parts, dict):
        by_label: dict[str, dict[str, Any]] = {}
        for name, cells in whole.items():
            for label, cell in cells.items():
                by_label.setdefault(label, {_INDEX: label})[name] = cell
        return list(by_label.values())
    if is_header(whole) and all_are(parts, list):
        return [dict(zip(whole, row, strict=True)) for row in zip(*parts, strict=True)]
    lists = [part for part in parts if part and isinstance(part, list) and isinstance(part[0], dict)]
    return lists[0] if len(lists) == 1 and (is_header(lists[0][0]) or not is_header(whole)) else None
