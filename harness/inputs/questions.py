"""Reads one language's side of a benchmark into items."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ctxgate.harness.inputs import hub, layouts
from ctxgate.harness.inputs.answers import AnswerReader, Key
from ctxgate.harness.inputs.cells import Located, Record, as_text, is_blank, numbered, unprinted
from ctxgate.harness.inputs.folders import list_files, refuse_too_many, unread_note
from ctxgate.harness.inputs.layouts import Layout, Ways
from ctxgate.harness.inputs.tables import TABLE_SUFFIXES, read_table, suffix
from ctxgate.harness.study.sources import Side
from ctxgate.records.errors import CtxgateError

_LIKE_A_PASSAGE = re.compile(
    r"article|paragraphs?|story|document|premise|scenario|background|reading|text|(?:.*[_.])?(?:passage|context).*"
)
# Some subjects of MMMLU are file names, such as security_studies_test-sw-KE.csv.
_FILE_NAME_ENDING = re.compile(r"_test[.-][\w.-]{0,20}csv$")
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass
class Item:
    """One row. A row that cannot be asked has a `fault`, and keeps its place among the others."""

    file: str
    where: str
    id: str = ""
    index: str = ""  # the row label that pandas wrote
    subject: str = ""
    split: str = "test"
    passage: str = field(default="", repr=False)
    text: str = field(default="", repr=False)
    options: list[str] = field(default_factory=list, repr=False)
    spare: bool = False  # its fourth and last option cell is blank, and may yet be an option
    gold: int = field(default=0, repr=False)
    fault: str = ""
    unused: dict[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, eq=False)
class Items:
    name: str
    items: list[Item]
    from_folder: bool
    notes: list[str]

    @property
    def unused_columns(self) -> list[str]:
        return sorted({name for item in self.items for name in item.unused})


def load_items(side: Side, path: Path | None, letters: str) -> Items:
    name, notes = str(path or side.hub), []
    if path is None:
        stored = hub.cached(side, lambda: (record for _, record in hub.stream_records(side)))
        tables = {name: list(numbered(stored))}
    else:
        files = list_files(path, side.files)
        read = [file for file in files if suffix(file) in TABLE_SUFFIXES or file == path]
        refuse_too_many(path, read)
        notes = unread_note(path, files, read)
        tables = {str(file): read_table(file, side, layouts.wanted(side.columns)) for file in read}
    items = [item for file, records in tables.items() for item in _read_file(file, records, side, letters)]
    if not items:
        raise CtxgateError(f"{name}: holds no questions.")
    return Items(name, items, path is not None and path.is_dir(), notes)


def _read_file(file: str, located: list[Located], side: Side, letters: str) -> list[Item]:
    records = layouts.flattened([record for _, record in located], side.columns)
    rows = [_Row(Item(file, where), record) for (where, _), record in zip(located, records, strict=True)]
    rows = [row for row in rows if row.filled.difference(layouts.INDEXES)]
    if not rows:
        return []
    try:
        layout = layouts.find_layout([row.record for row in rows], side.columns)
    except ValueError as error:
        raise CtxgateError(f"{file}: {error}" + "." * (not str(error).endswith("?"))) from None
    keys = [row.read(layout) for row in rows]
    reader = AnswerReader([key for key in keys if key], side.answers, layout.answers_from, letters)
    for row, key in zip(rows, keys, strict=True):
        try:
            if key:
                row.settle(reader.gold(key), layout, len(letters))
        except ValueError as error:
            row.item.fault = str(error)
        if not row.item.passage and side.columns.passage is None:
            _refuse_lost_passage(row.item)
    return [row.item for row in rows]


def _refuse_lost_passage(item: Item) -> None:
    for name, value in item.unused.items():
        if (
            _LIKE_A_PASSAGE.fullmatch(name)
            and not name.endswith(("id", "url"))
            and (" " in value or not value.isascii())
        ):
            raise CtxgateError(
                f"{item.file}: the column '{name}' may hold a passage. Put it before the question with "
                f'columns = {{ passage = "{name}" }}, or leave it out with columns = {{ passage = [] }}.'
            )


class _Row:
    """Fills an item from a record. A ValueError gives the cause of a fault, and never quotes the record."""

    def __init__(self, item: Item, record: Record) -> None:
        self.item, self.record = item, record
        self.filled = {name for name, value in record.items() if not is_blank(value) and value != []}

    def read(self, layout: Layout) -> Key | None:
        item = self.item
        roles = (layout.index, layout.subject, layout.passage, layout.question, layout.options, layout.labels)
        identity = self._filled_ways(layout.id)[:1]
        used = {name for ways in (*roles, layout.answer, identity) for way in ways for name in way}
        item.unused = {
            name: str(self.record[name])[:200] for name in sorted(self.filled.difference(used, layouts.INDEXES))
        }
        if layout.id and not (identity and self.filled.issuperset(identity[0])):
            raise CtxgateError(f"{item.file}: {item.where} has an empty {' or '.join((identity or layout.id)[0])}.")
        item.id = "#".join(as_text(self.record[name]) for way in identity for name in way)
        if _LONE_SURROGATE.search(item.id):
            raise CtxgateError(f"{item.file}: {item.where} has half of a character in its id.")
        try:
            item.index = self._text(layout.index, "index")
            item.subject = _FILE_NAME_ENDING.sub("", self._text(layout.subject, "subject"))
            item.passage = self._text(layout.passage, "passage")
            item.text = self._text(layout.question, "question")
            if not item.text:
                raise ValueError("has an empty question")
            labels = self._read_options(layout)
            answers = {way[0]: self._cell(way[0]) for way in self._filled_ways(layout.answer)}
        except ValueError as error:
            item.fault = str(error)
            return None
        return Key(answers, item.options + [""] * item.spare, labels)

    def settle(self, gold: int, layout: Layout, most: int) -> None:
        item = self.item
        item.gold = gold
        item.options += [""] * (gold + 1 - len(item.options))
        if len(item.options) > most:
            raise ValueError(f"has {len(item.options)} options, and the study's 'letters' are {most}")
        if "" in item.options and not layout.keeps_blanks:
            raise ValueError(f"has an empty option in place {item.options.index('') + 1}")

    def _filled_ways(self, ways: Ways) -> Ways:
        return [way for way in ways if self.filled.intersection(way)]

    def _cell(self, name: str) -> str:
        return _single(self.record.get(name), name)

    def _text(self, ways: Ways, role: str) -> str:
        texts = {"\n".join(filter(None, map(self._cell, way))): way[0] for way in self._filled_ways(ways)}
        if len(texts) > 1:
            raise _two_ways(role, list(texts.values()))
        return next(iter(texts), "")

    def _read_options(self, layout: Layout) -> list[str]:
        """Returns the options' labels, where the file has them."""
        item = self.item
        labels = [label for way in self._filled_ways(layout.labels) for label in self._list(way[0])[0]]
        ways = self._filled_ways(layout.options)
        for way in ways:
            if len(way) == 1:
                options, own_labels = self._list(way[0])
                labels = labels or own_labels
            else:
                options = list(map(self._cell, way))
                while options and not options[-1]:
                    options.pop()
                if absent := [name for name in way[: len(options)] if name not in self.record]:
                    raise ValueError(f"lacks {absent[0]}")
                item.spare = layout.keeps_blanks and (len(options), len(way)) == (3, 4) and way[-1] in self.record
            if item.options and options != item.options:
                raise _two_ways("options", [ways[0][0], way[0]])
            item.options = options
        if len(item.options) < 2 or not any(item.options):
            raise ValueError("has fewer than 2 options")
        return labels

    def _list(self, name: str) -> tuple[list[str], list[str]]:
        """The texts in a cell that holds a list, and their labels where each is given as {text, label}."""
        values = unprinted(self.record[name])
        if not isinstance(values, list):
            raise ValueError(f'has {name} that are not a list such as ["one", "two"]')
        if all(isinstance(value, Mapping) and {"text", "label"} <= value.keys() for value in values):
            return [_single(v["text"], name) for v in values], [_single(v["label"], name) for v in values]
        return [_single(value, name) for value in values], []


def _single(value: object, name: str) -> str:
    if isinstance(value, list | Mapping | bytes):
        raise ValueError(f"has something other than text in {name}")
    if _LONE_SURROGATE.search(text := as_text(value)):
        raise ValueError(f"has half of a character (a lone surrogate escape) in {name}")
    return text


def _two_ways(role: str, names: list[str]) -> ValueError:
    return ValueError(f'has both {" and ".join(names)}, which differ; choose with columns = {{ {role} = "..." }}')
