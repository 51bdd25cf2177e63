"""Corpora in shards, compressed, unquoted, over-long, and in LaTeX papers of several files."""

import bz2
import json
import lzma

import pyarrow
import pytest

from ctxgate.harness.inputs.corpora import load_corpus
from ctxgate.harness.study.sources import Corpus
from ctxgate.records.errors import CtxgateError

ARTICLES = [(f'Mill "{n}"', f"Mill {n} stands by a river.\nIt grinds rye.") for n in range(6)]
PAPER = {
    "macros.sty": r"\section{Methods} Not text.",
    "letter.tex": r"\documentclass{letter}\begin{document}Dear editor.\end{document}",
    "main.tex": "\\documentclass{article}\\title{Mills}\n\\begin{document}\n\\section{Introduction} Why.\n"
    "% \\input{parts/draft}\n\\input{./parts/method}\n\\include{parts/results}\n\\end{document}",
    "parts/draft.tex": r"\section{Old methods} A draft.",
    "parts/method.tex": "\\section{Method} We ground rye.\n\\input parts/detail.tex\n"
    "\\subfile{parts/more}\\input{main}",
    "parts/detail.tex": "Slowly. % why\n\\endinput\nNotes.",
    "parts/more.tex": "\\documentclass[../main]{subfiles}\\begin{document}Twice.\\end{document}",
    "parts/results.tex": r"\section{Results} Flour.",
}
METHOD = ("Mills", "\\section{Method} We ground rye.\nSlowly. \nTwice.")


def lines(articles=ARTICLES):
    return "".join(json.dumps({"title": title, "text": text}) + "\n" for title, text in articles).encode()


def tagged(articles=ARTICLES):
    return "".join(
        f'<doc id="1" url="?curid=1" title="{t}">\n{t}\n\n{text}\n\n</doc>\n' for t, text in articles
    ).encode()


def zstd(content):
    return pyarrow.compress(content, "zstd", asbytes=True)


@pytest.fixture
def load(tmp_path):
    def load(contents, path="", **settings):
        for name, content in contents.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_corpus(Corpus(path=path or "folder", **settings), tmp_path / path, "en", 0)

    return load


def texts(collection):
    return sorted((document.title, document.text) for document in collection.documents)


SHARDS = {
    "zstd in two frames": {"a.jsonl.zst": zstd(lines(ARTICLES[:2])) + zstd(lines(ARTICLES[2:]))},
    "several compressions": {
        "0.json.xz": lzma.compress(lines(ARTICLES[:2])),
        "1.jsonl.zstd": zstd(lines(ARTICLES[2:])),
    },
    "WikiExtractor's JSON": {"AA/wiki_00": lines(ARTICLES[:1]), "AB/wiki_00.bz2": bz2.compress(lines(ARTICLES[1:]))},
    "WikiExtractor's tags": {"AA/wiki_00": tagged(ARTICLES[:3]), "AA/wiki_01": tagged(ARTICLES[3:])},
    "beside lists": {"a.jsonl": lines(), "urls.txt": "https://example.org/a\n", "sums.txt": "ab" * 32 + "  a.jsonl"},
    "beside a data card": {"a.jsonl": lines(), "README.md": "Some mills.", "dataset_info.json": '{"splits": 1}'},
    "with an empty cell": {"licensed.jsonl": lines() + b'{"title": "None", "text": NaN}'},
}


@pytest.mark.parametrize("name", SHARDS)
def test_shards_give_all_their_documents(load, name):
    assert texts(load(SHARDS[name])) == ARTICLES


def test_files_that_are_passed_over_are_named(load):
    found = load({"a.jsonl": lines(), "b.jsonl.lz4": "", "urls.txt": "example.org/a"})
    assert found.record.notes == ["files not read: b.jsonl.lz4, urls.txt"]


def test_text_files_beside_shards_need_a_choice(load):
    files = {"a.jsonl.zst": zstd(lines()), "notes.txt": "Fetched in May."}
    with pytest.raises(CtxgateError, match=r'notes\.txt.*a\.jsonl\.zst.*files = "\*\.jsonl\.zst"'):
        load(files)
    assert texts(load(files, files="*.jsonl.zst")) == ARTICLES
    assert texts(load(files, files="*.txt")) == [("", "Fetched in May.")]


def test_a_table_beside_papers_is_their_index_or_their_data(load):
    files = {"a.txt": "One paper.", "index.csv": "title,abstract\nA,In short.\n", "data.csv": "1,2\n3,4\n"}
    assert texts(load(files)) == [("", "One paper.")]


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.jsonl.zst", zstd(lines())[:-9], "damaged zstd"),
        ("a.jsonl.zst", lines(), "damaged zstd"),
        ("wiki_00", tagged()[:-7], "the <doc> on line 36 is never closed"),
        ("a.jsonl", '{"text": "one", "text": "two"}', "same key twice"),
    ],
    ids=["cut", "not packed", "tags", "keys"],
)
def test_a_damaged_shard_is_named(load, name, content, said):
    with pytest.raises(CtxgateError, match=f"{name}: .*{said}"):
        load({name: content})


@pytest.mark.parametrize("titled", [True, False])
def test_quotation_marks_that_would_swallow_rows_of_a_tsv(load, titled):
    rows = ["text", "First.", '"Yes, she said.', "Between.", 'The screen is 15"', "Last."]
    files = {"a.tsv": "".join("title\t" * titled + row + "\n" for row in rows)}
    with pytest.raises(CtxgateError, match=r"a\.tsv: a quotation mark on line 3 .*quoted = false"):
        load(files)
    assert [text for _, text in texts(load(files, quoted=False))] == sorted(rows[1:])
    assert len(load(files, quoted=True).documents) == 3


@pytest.mark.parametrize(("word", "size"), [("mills ", 4_997), ("磨坊", 5_000)])
def test_characters_limits_one_long_document(load, word, size):
    found = load({"a.txt": word * 9_000}, characters=5_000)
    assert texts(found) == [("", (word * 9_000)[:size])] and found.limited_to == 5_000
    assert load({}, characters=90_000).limited_to is None


def test_characters_is_named_when_it_makes_a_corpus_too_short(project, preview):
    project.edit('"sample:science-en.jsonl"', '{ path = "sample:science-en.jsonl", characters = 1000 }')
    project.edit("window = 400", "window = 2000")
    with pytest.raises(CtxgateError, match=r"too short.*characters = 1000"):
        preview()


@pytest.mark.parametrize("sections", ["auto", "methods"])
def test_a_row_that_holds_all_the_files_of_a_paper(load, sections):
    row = "".join(f"{'=' * 48}\nFILE: {name}\n{'=' * 48}\n{text}\n\n" for name, text in PAPER.items())
    assert texts(load({"a.jsonl": json.dumps({"latex": row})}, sections=sections)) == [METHOD]


def test_a_paper_of_several_files_on_disk(load):
    assert texts(load(PAPER, "main.tex")) == [METHOD]
    assert METHOD in texts(found := load(PAPER)) and not any("Flour" in text for _, text in texts(found))


def test_a_paper_includes_nothing_from_outside_its_folder(load):
    files = {"in/a.tex": "\\begin{document}\\section{Method} \\input{../b}", "b.tex": "Outside."}
    assert texts(load(files, "in")) == [("", "\\section{Method} \\input{../b}")]
