"""A report's content, apart from its forms: terminal, Markdown, HTML and LaTeX. All strings are plain text."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

# A longer table is folded away on a page, and left out of the terminal.
SHORT_TABLE = 24

# One line of a CSV file: unrounded numbers, by column.
Record = dict[str, Any]


@dataclass(frozen=True)
class Table:
    headers: list[str]
    rows: list[list[str]]
    caption: str = ""
    in_terminal: bool = False
    name: str = ""  # if given, it is also written as LaTeX, and its records as CSV
    records: Sequence[Record] = ()


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    size: tuple[float, float]  # inches
    draw: Callable[[Any], None]
    on_page: bool = True  # if not, the HTML page only links to its file


@dataclass(frozen=True)
class Quote:
    """Text that keeps its line breaks."""

    caption: str
    text: str


@dataclass(frozen=True)
class HeatCell:
    text: str
    share: float | None
    link: str


@dataclass(frozen=True)
class HeatMap:
    """Only the HTML page has it, since its cells are links."""

    title: str
    columns: list[str]
    rows: dict[str, list[HeatCell]]


@dataclass(frozen=True)
class Fold:
    """A page shows its blocks on request."""

    title: str
    blocks: Sequence["Block"]
    opened: bool = False


Block = str | Table | Plot | Quote | HeatMap | Fold


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Answer:
    """What a report opens with."""

    headline: str
    by_model: list[str] = field(default_factory=list)
    explanation: str = ""


@dataclass(frozen=True)
class Document:
    title: str
    answer: Answer
    sections: list[Section]
    methods: Section
    notices: list[str] = field(default_factory=list)
    description: str = ""
    appendix: list[Section] = field(default_factory=list)
    data: dict[str, Sequence[Record]] = field(default_factory=dict)  # further CSV files, by name

    @property
    def headline(self) -> str:
        """The answer as one text."""
        return " ".join([self.answer.headline, *self.answer.by_model])

    @property
    def all_sections(self) -> list[Section]:
        return [section for section in (*self.sections, self.methods, *self.appendix) if section.blocks]

    @property
    def tables(self) -> list[Table]:
        return [block for s in self.all_sections for block in unfolded(s.blocks) if isinstance(block, Table)]

    @property
    def plots(self) -> list[Plot]:
        return [block for s in self.all_sections for block in unfolded(s.blocks) if isinstance(block, Plot)]


def unfolded(blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        yield from unfolded(block.blocks) if isinstance(block, Fold) else [block]


def folded_if_long(title: str, table: Table) -> Table | Fold:
    return table if len(table.rows) <= SHORT_TABLE else Fold(f"{title}, as a table", [table])
