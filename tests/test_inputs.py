"""Files as people save them give the clean file's result, or a message that names the cause."""

import csv
import gzip
import io
import json
import unicodedata

import pyarrow
import pyarrow.parquet
import pytest
import tiny

from ctxgate.harness.inputs import tables
from ctxgate.harness.inputs.corpora import load_corpus
from ctxgate.harness.study.sources import Corpus
from ctxgate.records.errors import CtxgateError

ROWS = [{"title": d["title"], "text": d["text"] + '\n\n"Cytat"; koniec.'} for d in tiny.documents("pl")]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
PAPER = r"""\documentclass{article}\title{On \emph{Cells}}
\begin{document}
\section{Introduction} Why cells matter.
% \section{Old methods} A draft.
\section{Materials and Methods} We used 5\% agar. % check this
\subsection{Counting} Plates were counted.
\section{Results} They grew.
\end{document}"""


def delimited(delimiter=",", header=("title", "text"), above="", between=()):
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter)
    writer.writerows([header, *(line for row in ROWS for line in (row.values(), *between))])
    return above + text.getvalue()


def parquet():
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), buffer := io.BytesIO())
    return buffer.getvalue()


def load(folder, name, content, **settings):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return load_corpus(Corpus(path=name, **settings), folder / name, "pl", 0)


VARIANTS = {
    "windows.jsonl": "\ufeff" + LINES.replace("\n", "\r\n"),
    "gaps.jsonl": "\n" + LINES.replace("\n", "\n \n"),
    "reversed.jsonl": "".join(reversed(LINES.splitlines(keepends=True))),
    "decomposed.jsonl": unicodedata.normalize("NFD", LINES),
    "CASE.JSONL": LINES.replace('"text"', '"Text"').replace('"title"', '"TITLE"'),
    "zipped.jsonl.gz": gzip.compress(LINES.encode()),
    "array.json": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
    "plain.csv": delimited(),
    "excel.csv": delimited(";", (" Tytuł", "TEKST "), "\ufeffsep=;\r\n", [("", "")]),
    "titled.csv": delimited(above="My corpus, 2026\n\n"),
    "misleading.csv": delimited(";", above="Text;\n"),
    "tabs.tsv": delimited("\t"),
    "columns.parquet": parquet(),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_clean_files_documents(tmp_path, name):
    assert load(tmp_path, name, VARIANTS[name]).documents == load(tmp_path, "clean.jsonl", LINES).documents


@pytest.mark.parametrize("encoding", ["cp1250", "utf-16", "utf-16-le"])
def test_another_encoding_must_be_declared(tmp_path, encoding):
    content = delimited(";").encode(encoding)
    with pytest.raises(CtxgateError, match=r"mine\.csv: not utf-8 text.*declare its encoding"):
        load(tmp_path, "mine.csv", content)
    assert (
        load(tmp_path, "mine.csv", content, encoding=encoding).documents == load(tmp_path, "a.jsonl", LINES).documents
    )


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.jsonl", LINES + '{"text": "torn', "line 15 is not valid JSON"),
        ("a.jsonl", '{"words": "x"}', "line 1 lacks a column named text"),
        ("a.jsonl", '{"text": 5}', "'text' is not text"),
        ("a.jsonl", '{"text": "\\ud83d"}', "half of a character"),
        ("a.jsonl", "", "holds no text"),
        ("a.jsonl.gz", gzip.compress(LINES.encode())[:99], "damaged gzip"),
        ("a.csv", "title,text\nA,one, two\n", "line 2 has more cells"),
        ("a.csv", 'title,text\nA,"one\nB,two\n', "line 2 has a quotation mark"),
        ("a.csv", "text,Text\nA,B\n", "stands twice"),
        ("a.parquet", "text", "not a readable Parquet"),
        ("a.xlsx", "PK", "cannot read this kind"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, content, said):
    with pytest.raises(CtxgateError, match=f"{name}: .*{said}"):
        load(tmp_path, name, content)


def test_a_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_FILE_BYTES", 10_000)
    with pytest.raises(CtxgateError, match="over the limit"):
        load(tmp_path, "a.jsonl.gz", gzip.compress(b" " * 1_000_000))


def test_a_folder_of_papers(tmp_path):
    files = {"a.tex": PAPER, "b.MD": "# Notes\n\nFrom markdown.", "c.txt": "Plain.", "README.md": "No", "._c.txt": "No"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    found = {(d.title, d.text) for d in load_corpus(Corpus(path="papers"), tmp_path, "en", 0).documents}
    methods = "\\section{Materials and Methods} We used 5\\% agar. \n\\subsection{Counting} Plates were counted."
    assert found == {("On Cells", methods), ("Notes", "From markdown."), ("", "Plain.")}
