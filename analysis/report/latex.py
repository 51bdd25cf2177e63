"""A report's tables and its methods as LaTeX. Users' and models' text stays text."""

import re
import textwrap

from ctxgate.analysis.report.document import Quote, Section, Table, unfolded
from ctxgate.records.errors import printable

# The layouts to try in turn: whether intervals stand under their values, the longest cell of a column that is not set
# as a paragraph, and the smallest type in which the layout is taken.
_LAYOUTS = [(False, 34, "footnotesize"), (True, 34, "tiny"), (True, 18, "tiny")]
# The text of a standard article, in points, and about how many lines of a table fit its page.
PAGE_WIDTH, PAGE_LINES = 345, 40
COLUMN_GAP = 8
# Each size of type, with the points that a character of a table takes in it.
_SIZES = {"small": 4.7, "footnotesize": 4.3, "scriptsize": 3.95, "tiny": 3.35}

_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # After a row's end, LaTeX would read these two as options of the line break.
        "[": "{[}",
        "*": "{*}",
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
        "<": "$<$",
        ">": "$>$",
        "|": "$|$",
        "≥": r"$\geq$",
        "≤": r"$\leq$",
        "−": "$-$",
        "±": r"$\pm$",
        "–": "--",
        "\u202f": r"\,",
        "\n": " ",
    }
)
_NUMERIC = re.compile(r"[≥≤<+−-]? ?\d.*|–|")
_BEFORE_AN_INTERVAL = re.compile(r" (?=\()")
_NEEDS = r"% Needs \usepackage{booktabs} and \usepackage[T1]{fontenc}, or for other scripts LuaLaTeX and a font."

# The lines of each cell of a column, its header first.
Column = list[list[str]]


def table(source: Table) -> str:
    """For booktabs, with its caption in a comment, so that the paper's own table can hold it."""
    return f"% {_text(source.caption)}\n{_tabulars(source)}\n"


def section(source: Section) -> str:
    parts = [_NEEDS]
    for block in unfolded(source.blocks):
        if isinstance(block, str):
            parts.append(f"{{\\sloppy {_text(block)}\\par}}")
        elif isinstance(block, Table):
            parts += [_text(block.caption), _tabulars(block)]
        elif isinstance(block, Quote):
            paragraphs = (part.split("\n") for part in re.split(r"\n\s*\n", block.text.strip()))
            lines = "\n\n".join(" \\\\\n".join(map(_text, paragraph)) for paragraph in paragraphs)
            parts += [_text(block.caption), f"\\begin{{quote}}\n{lines}\n\\end{{quote}}"]
    return "\n\n".join(parts) + "\n"


def _tabulars(source: Table) -> str:
    """In the largest type that fits the page's width. A table that is longer than a page comes in parts."""
    texts = [[row[index] for row in source.rows] for index in range(len(source.headers))]
    for stacked, longest, smallest in _LAYOUTS:
        kinds = [_kind(cells, longest) for cells in texts]
        columns = [_column(*found, stacked) for found in zip(source.headers, texts, kinds, strict=True)]
        if _width(columns, kinds, longest, smallest) <= PAGE_WIDTH:
            break
    size = next((size for size in _SIZES if _width(columns, kinds, longest, size) <= PAGE_WIDTH), "tiny")
    spare = max(PAGE_WIDTH - _width(columns, kinds, longest, size), 0) / max(kinds.count("p"), 1)
    paragraph = f"p{{{(_SIZES[size] * longest / 2 + spare) / PAGE_WIDTH:.2f}\\linewidth}}"
    header, *rows = (_row(cells, kinds, is_header=not index) for index, cells in enumerate(zip(*columns, strict=True)))
    opening = rf"{{\{size}\setlength{{\tabcolsep}}{{{COLUMN_GAP // 2}pt}}\noindent"
    opening += rf"\begin{{tabular}}{{@{{}}{''.join(kinds).replace('p', paragraph)}@{{}}}}"
    lines_a_row = 1 + (stacked or "p" in kinds)
    step = PAGE_LINES // (2 * lines_a_row if kinds.count("p") > 2 else lines_a_row)
    parts = (rows[start : start + step] for start in range(0, max(len(rows), 1), step))
    closing = [r"\bottomrule", r"\end{tabular}}"]
    return "\n\n".join("\n".join([opening, r"\toprule", header, r"\midrule", *part, *closing]) for part in parts)


def _kind(cells: list[str], longest: int) -> str:
    if any(len(cell) > longest for cell in cells):
        return "p"
    return "r" if 2 * sum(bool(_NUMERIC.fullmatch(cell)) for cell in cells) >= len(cells) else "l"


def _column(header: str, texts: list[str], kind: str, stacked: bool) -> Column:
    """`stacked` sets each interval under its value."""
    if kind == "p":
        return [[text] for text in (header, *texts)]
    cells = [_BEFORE_AN_INTERVAL.split(text, 1) if stacked else [text] for text in texts]
    widest = max((len(line) for cell in cells for line in cell), default=0)
    return [textwrap.wrap(header, max(widest, 9), break_long_words=False) or [""], *cells]


def _width(columns: list[Column], kinds: list[str], longest: int, size: str) -> float:
    """A paragraph takes at least half of `longest` characters."""
    widest = (max(len(line) for cell in column for line in cell) for column in columns)
    characters = sum(longest / 2 if kind == "p" else width for kind, width in zip(kinds, widest, strict=True))
    return characters * _SIZES[size] + COLUMN_GAP * (len(columns) - 1)


def _row(cells: tuple[list[str], ...], kinds: list[str], *, is_header: bool) -> str:
    parts = []
    for lines, kind in zip(cells, kinds, strict=True):
        text = r"\\".join(map(_text, lines))
        opening = rf"\begin{{tabular}}[{'b' if is_header else 't'}]{{@{{}}{kind}@{{}}}}"
        parts.append(rf"{opening}{text}\end{{tabular}}" if len(lines) > 1 else text)
    return " & ".join(parts) + r" \\"


def _text(text: str) -> str:
    apart = re.sub("-(?=-)", "-\0", printable(text))  # two hyphens would become a dash
    return re.sub(r"(?<![\w}-])-(?=\d)", "$-$", apart.translate(_ESCAPES).replace("\0", "{}"))
