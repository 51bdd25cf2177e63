"""Renders a document for the terminal, as Markdown and as HTML. In each, the document's text stays text."""

import base64
import io
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from urllib.parse import quote

import jinja2
import rich.box
import rich.console
import rich.table

from ctxgate.analysis.report.document import SHORT_TABLE, Block, Document, Plot, Quote, Table, unfolded
from ctxgate.records.errors import printable

_MARKDOWN = re.compile(r"[\\`*|~$]|(?<=\])[(\[:]|(?<![^\W_])_|_(?![^\W_])|^[#>+=-](?!\d)")


def terminal(document: Document, width: int) -> str:
    """The answer comes last here, since the end of the output is what a terminal shows."""
    tables = [table for table in document.tables if table.in_terminal and len(table.rows) <= SHORT_TABLE]
    answer = document.answer
    paragraphs = [answer.headline, *answer.by_model, answer.explanation, *(f"Note: {n}" for n in document.notices)]
    return plain([*tables, *filter(None, paragraphs)], width)


def plain(blocks: list[str | Table], width: int) -> str:
    console = rich.console.Console(
        file=(text := io.StringIO()), width=width, markup=False, emoji=False, color_system=None
    )
    for block in blocks:
        if isinstance(block, str):
            console.print(printable(block) + "\n")
            continue
        table = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for header in block.headers:
            table.add_column(printable(header), overflow="fold")
        for row in block.rows:
            table.add_row(*map(printable, row))
        console.print(*([printable(block.caption)] if block.caption else []), table, "", sep="\n")
    return "\n".join(line.rstrip() for line in text.getvalue().rstrip().splitlines()) + "\n"


def markdown(document: Document) -> str:
    answer = document.answer
    parts = [f"# {_escaped(document.title)}", _escaped(document.description), f"**{_escaped(answer.headline)}**"]
    parts += ["\n".join(f"- {_escaped(text)}" for text in answer.by_model), _escaped(answer.explanation)]
    parts += [f"> {_escaped(notice)}" for notice in document.notices]
    for section in document.all_sections:
        parts += [f"## {section.title}", *_markdown_blocks(section.blocks)]
    return "\n\n".join(filter(None, parts)) + "\n"


def html(document: Document, svgs: dict[str, bytes]) -> str:
    images = {name: base64.b64encode(svg).decode() for name, svg in svgs.items()}
    return template("report").render(document=document, images=images)


@cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    return environment.get_template(f"{name}.html.jinja")


def _markdown_blocks(blocks: Iterable[Block]) -> Iterator[str]:
    for block in unfolded(blocks):
        if isinstance(block, str):
            yield _escaped(block)
        elif isinstance(block, Table):
            header, *rows = (f"| {' | '.join(map(_escaped, row))} |" for row in (block.headers, *block.rows))
            yield _escaped(block.caption)
            yield "\n".join([header, "|" + "---|" * len(block.headers), *rows])
        elif isinstance(block, Plot):
            yield f"![{_escaped(block.name)}](figures/{quote(block.name)}.svg)"
            yield _escaped(block.caption)
        elif isinstance(block, Quote):
            yield _escaped(block.caption)
            yield "\n".join(f"> {_escaped(line)}".rstrip() for line in block.text.split("\n"))


def _escaped(text: str) -> str:
    text = _MARKDOWN.sub(r"\\\g<0>", printable(text).replace("\n", "↵"))
    return text.replace("&", "&amp;").replace("<", "&lt;")
