"""Chooses the files that hold a corpus, and reads WikiExtractor's."""

import re
from collections.abc import Iterator
from pathlib import Path

from ctxgate.harness.inputs.cells import Located, Wanted
from ctxgate.harness.inputs.folders import refuse_too_many
from ctxgate.harness.inputs.json_tables import json_records
from ctxgate.harness.inputs.tables import TABLE_SUFFIXES, fold_records, read_table, read_text, suffix, unpacked
from ctxgate.harness.study.sources import Corpus
from ctxgate.records.errors import CtxgateError

TEXT_SUFFIXES = (".txt", ".md", ".tex")
_WIKI_SHARD = re.compile(r"wiki_\d+")
_WIKI_OPENING = re.compile(r'<doc id=.* title="(.*)">')
# An address, a path or a file's name, with or without a checksum before it.
_LISTED = re.compile(r"(?:[0-9a-f]{32,128} +\*?)?(?=[!-~]*[./][!-~])[!-~]+")


def choose_files(corpus: Corpus, path: Path, files: list[Path], wanted: Wanted) -> list[Path]:
    """A folder's text files or its tables, never both. Beside papers, a table is their data or their index."""
    if not path.is_dir():
        return files
    papers = [file for file in files if suffix(file) in TEXT_SUFFIXES]
    tables = [file for file in files if suffix(file) in TABLE_SUFFIXES or _is_wiki_shard(file)]
    if not papers and not tables:
        raise CtxgateError(f"{path}: holds no {', '.join(TEXT_SUFFIXES + TABLE_SUFFIXES)} or wiki_00 files.")
    refuse_too_many(path, papers + tables)
    if not papers or (tables and (corpus.text or all(_is_a_list(file, corpus) for file in papers))):
        return tables
    documents = 0
    for table in tables:
        documents += _count_documents(table, corpus, wanted)
        if documents > len(papers):
            raise CtxgateError(
                f"{path}: both its text files ({papers[0].name}) and its tables ({table.name}) hold documents. "
                f'Choose with files = "*{papers[0].suffix}" or files = "{_pattern_of(table)}" in the study.'
            )
    return papers


def is_corpus_file(file: Path) -> bool:
    return suffix(file) in TEXT_SUFFIXES + TABLE_SUFFIXES or _is_wiki_shard(file)


def read_records(file: Path, corpus: Corpus, wanted: Wanted) -> list[Located]:
    if not _is_wiki_shard(file):
        return read_table(file, corpus, wanted)
    text = read_text(file, corpus.encoding)
    if text.lstrip().startswith("<doc"):
        return list(_wiki_articles(file, text))
    return list(fold_records(str(file), json_records(file, text, wanted, lines=True)))


def _is_wiki_shard(file: Path) -> bool:
    return bool(_WIKI_SHARD.fullmatch(unpacked(file).name))


def _pattern_of(table: Path) -> str:
    return "*wiki_*" if _is_wiki_shard(table) else "*" + table.name.removeprefix(unpacked(table).stem)


def _is_a_list(file: Path, corpus: Corpus) -> bool:
    return all(
        _LISTED.fullmatch(line.strip()) for line in read_text(file, corpus.encoding).splitlines() if line.strip()
    )


def _count_documents(table: Path, corpus: Corpus, wanted: Wanted) -> int:
    try:
        return sum(wanted.is_header(record) for _, record in read_records(table, corpus, wanted))
    except CtxgateError:
        if suffix(table) in (".csv", ".tsv", ".json") and table == unpacked(table):
            return 0  # a paper's data can have any shape
        raise


def _wiki_articles(file: Path, text: str) -> Iterator[Located]:
    """Each article stands between <doc ...> and </doc>, and its first line repeats its title."""
    start, title, body = 0, "", list[str]()
    for number, line in enumerate(text.split("\n"), 1):
        if opening := _WIKI_OPENING.fullmatch(line.rstrip()):
            if start:
                break
            start, title, body = number, opening[1], []
        elif start and line.rstrip() == "</doc>":
            repeats = bool(body) and body[0].strip() == title
            yield f"line {start}", {"title": title, "text": "\n".join(body[repeats:])}
            start = 0
        elif start:
            body.append(line)
        elif line.strip():
            raise CtxgateError(f"{file}: line {number} stands outside any <doc>.")
    if start:
        raise CtxgateError(f"{file}: the <doc> on line {start} is never closed.")
