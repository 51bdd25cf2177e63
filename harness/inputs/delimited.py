"""Reads the rows of a CSV or TSV file."""

import csv
import io
import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ctxgate.harness.inputs.cells import Located, Wanted, column
from ctxgate.records.errors import CtxgateError

# The line on which a row begins, and its cells.
Row = tuple[int, list[str]]

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 30


def delimited_records(path: Path, text: str, wanted: Wanted, *, tabs: bool, quoted: bool | None) -> Iterator[Located]:
    """Columns without a name are called as pandas calls them: "unnamed:_0", or "0" where there is no header."""
    csv.field_size_limit(2**31 - 1)
    lines = io.StringIO(text, newline=None).readlines()
    # Titles and Excel's "sep=" may stand above the header, and a title may be the one word "Text".
    candidates = [
        (start, delimiter, header)
        for start, delimiter in itertools.product(range(min(len(lines), _HEADER_WITHIN)), _DELIMITERS)
        if wanted.is_header(header := _names(next(csv.reader([lines[start]], delimiter=delimiter), [])))
    ]
    if not candidates:
        yield from _without_header(path, lines, wanted, quoted)
        return
    start, delimiter, header = min(candidates, key=lambda found: sum(map(bool, found[2])) == 1)
    if twice := sorted(name for name, times in Counter(header).items() if name and times > 1):
        raise CtxgateError(f"{path}: the column '{twice[0]}' stands twice in the header.")
    if len(header) == 1 and tabs:
        delimiter = "\t"
    names = [name or f"unnamed:_{place}" for place, name in enumerate(header)]
    for place in range(len(names)):
        if not header[place] and names[place] in header:
            names[place] += ".1"
    for line, cells in _rows(path, lines, start + 1, delimiter, len(header), quoted):
        if any(cell.strip() for cell in cells[len(header) :]):
            raise CtxgateError(
                f"{path}: line {line} has more cells than the header. Quote text that has {delimiter!r}."
            )
        if _names(cells) != header:
            yield f"line {line}", dict(zip(names, cells, strict=False))


def _names(cells: list[str]) -> list[str]:
    return [column(cell[:100]) for cell in cells]


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max((place + 1 for place, cell in enumerate(cells) if cell.strip()), default=0)]


def _without_header(path: Path, lines: list[str], wanted: Wanted, quoted: bool | None) -> Iterator[Located]:
    start = 1 if lines and lines[0].startswith("sep=") else 0
    firsts = {
        delimiter: next(filter(None, map(_trimmed, csv.reader(lines[start:], delimiter=delimiter))), [])
        for delimiter in _DELIMITERS
    }
    fitting = [delimiter for delimiter, row in firsts.items() if wanted.is_bare_row(row)]
    if not fitting:
        raise CtxgateError(f"{path}: found no header row with {wanted.needs}.")
    width = len(firsts[fitting[0]])
    for line, cells in _rows(path, lines, start, fitting[0], width, quoted):
        if _trimmed(cells) and not len(_trimmed(cells)) <= width <= len(cells):
            raise CtxgateError(
                f"{path}: line {line} has {len(cells)} cells and the first row {width}. With no header, every row "
                f"needs the same cells. Quote text that has {fitting[0]!r}."
            )
        yield f"line {line}", {str(place): cell for place, cell in enumerate(cells[:width])}


def _rows(path: Path, lines: list[str], start: int, delimiter: str, width: int, quoted: bool | None) -> list[Row]:
    def one_a_line() -> list[Row]:
        return [(number, text.rstrip("\n").split(delimiter)) for number, text in enumerate(lines[start:], start + 1)]

    # Tab-separated files are often written with no quoting at all, so that a quotation mark is only text.
    def may_be_unquoted() -> bool:
        whole = (text.count("\t") + 1 == width or not text.strip() for text in lines[start:])
        return quoted is None and delimiter == "\t" and all(whole)

    if quoted is False:
        return one_a_line()
    reader = csv.reader(lines[start:], delimiter=delimiter, strict=True, skipinitialspace=True)
    rows, line = [], start + 1
    try:
        for cells in reader:
            rows.append((line, cells))
            line = start + reader.line_num + 1
    except csv.Error:
        if may_be_unquoted():
            return one_a_line()
        raise CtxgateError(f"{path}: line {line} has a quotation mark that is never properly closed.") from None
    spanning = [line for line, cells in rows if any("\n" in cell for cell in cells)]
    # With one column any line is a whole row, so there a second quoted cell of several lines settles it.
    if spanning and (width > 1 or len(spanning) == 1) and may_be_unquoted():
        raise CtxgateError(
            f"{path}: a quotation mark on line {spanning[0]} is closed on a later line, but each line between is a "
            f'whole row. If the marks are only text, write {{ path = "{path.name}", quoted = false }} in the study; '
            "if they enclose one cell, quoted = true."
        )
    return rows
