"""Findings as CSV: one unrounded number a cell. Users' and models' text stays text."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from ctxgate.analysis.report.document import Record
from ctxgate.records.errors import printable

_FORMULA = re.compile(r"\s*[=+@-]")


def record(entry: BaseModel, *left_out: str) -> Record:
    """An interval becomes the columns low and high, and a pair of models or languages two numbered ones."""
    return _flat(entry.model_dump(by_alias=True, exclude=set(left_out)), "")


def comma_separated(records: Sequence[Record]) -> str:
    """With a byte order mark, without which Excel does not read UTF-8."""
    columns = list(dict.fromkeys(column for line in records for column in line))
    writer = csv.writer(text := io.StringIO())
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(line.get(column)) for column in columns] for line in records)
    return "\ufeff" + text.getvalue()


def _flat(fields: dict[str, Any], prefix: str) -> Record:
    found: Record = {}
    for key, value in fields.items():
        name = prefix + key.replace(" ", "_")
        if "interval" in key:
            limits = (name.replace("interval", "low"), name.replace("interval", "high"))
            found |= dict(zip(limits, value or (None, None), strict=True))
        elif isinstance(value, dict):
            found |= _flat(value, f"{name}_")
        elif isinstance(value, list):
            found |= {f"{name.removesuffix('s')}_{index}": part for index, part in enumerate(value, 1)}
        else:
            found[name.removesuffix("_value")] = value
    return found


def _cell(value: object) -> object:
    """A spreadsheet runs a text that starts as a formula does, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return value
    return f"'{printable(value)}" if _FORMULA.match(value) else printable(value)
