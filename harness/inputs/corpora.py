"""Reads a corpus into documents."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ctxgate.harness.inputs import hub, latex
from ctxgate.harness.inputs.cells import Located, Record, Wanted, as_text, clean, column, is_blank
from ctxgate.harness.inputs.corpus_files import TEXT_SUFFIXES, choose_files, read_records
from ctxgate.harness.inputs.folders import list_files, unread_note
from ctxgate.harness.inputs.latex_files import follow_inputs, is_main, paper_of_bundle
from ctxgate.harness.inputs.tables import read_text, suffix, unpacked
from ctxgate.harness.study.sources import Corpus
from ctxgate.records.activity import doing
from ctxgate.records.digests import digest
from ctxgate.records.errors import CtxgateError
from ctxgate.records.manifest import SourceRecord
from ctxgate.tasks.passages import Document

TEXT_COLUMNS = ("text", "abstract", "content", "body", "latex", "tekst", "treść")
TITLE_COLUMNS = ("title", "heading", "tytuł")
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_CUT_WITHIN = 100

# A document as it is stored, and whether it is LaTeX.
Stored = tuple[Document, bool]


@dataclass(frozen=True)
class Collection:
    record: SourceRecord
    documents: list[Document] = field(repr=False)
    limited_to: int | None = None  # the corpus's `characters`, where that left text unused


@doing("reading the corpora")
def load_corpus(corpus: Corpus, path: Path | None, language: str, seed: int) -> Collection:
    """A seeded sample of about `corpus.characters`. It depends on the documents, not on their order or format."""
    if path is None:
        records = hub.cached(corpus, lambda: map(vars, _up_to(stream_documents(corpus, None), corpus.characters)))
        documents: Iterable[Document] = (Document(**record) for record in records)
        streamed, notes = sum(len(record["text"]) for record in records), []
    else:
        files = list_files(path, corpus.files)
        read = choose_files(corpus, path, files, _wanted(corpus))
        documents = _filtered(corpus, str(path), _from_disk(corpus, path, read))
        streamed, notes = 0, unread_note(path, files, read)
    shuffled = sorted(set(documents), key=lambda document: (digest([seed, document.text]), document.title))
    chosen = list(_up_to(shuffled, corpus.characters))
    if len(chosen[-1].text) > corpus.characters:
        room = corpus.characters - sum(len(document.text) for document in chosen[:-1])
        chosen[-1] = Document(chosen[-1].title, beginning(chosen[-1].text, room))
    record = SourceRecord(
        name=corpus.label,
        language=language,
        sha256=digest([[document.title, document.text] for document in sorted(chosen)]),
        documents=len(chosen),
        characters=sum(len(document.text) for document in chosen),
        restricted=corpus.restricted,
        credit=corpus.credit,
        notes=notes,
    )
    limited = chosen != shuffled or streamed >= corpus.characters
    return Collection(record, chosen, corpus.characters if limited else None)


def stream_documents(corpus: Corpus, path: Path | None) -> Iterator[Document]:
    """The documents that pass the corpus's filters, in stored order."""
    if path is None:
        return _filtered(corpus, corpus.label, _from_records(corpus, corpus.label, hub.stream_records(corpus)))
    files = choose_files(corpus, path, list_files(path, corpus.files), _wanted(corpus))
    return _filtered(corpus, str(path), _from_disk(corpus, path, files))


def _filtered(corpus: Corpus, name: str, stored: Iterable[Stored]) -> Iterator[Document]:
    keywords = [re.compile(rf"\b{re.escape(clean(word).lower())}") for word in corpus.keywords]
    read = kept = 0
    for document, is_latex in stored:
        read += 1
        title, text = document.title, document.text
        if is_latex or corpus.sections == "methods":
            text = paper_of_bundle(text)
        if corpus.sections == "methods" or (is_latex and corpus.sections == "auto" and latex.is_whole_paper(text)):
            title, text = title or latex.title(text), latex.method_sections(text)
        elif is_latex:
            title, text = title or latex.title(text), latex.body(text)
        if text and (not keywords or _on_topic(text, keywords, corpus.min_keywords)):
            kept += 1
            yield Document(" ".join(title.split()), text)
    if not kept:
        why = f"none of its {read} documents has a method section or the keywords" if read else "it holds no text"
        raise CtxgateError(f"{name}: {why}." + (' sections = "all" keeps whole papers.' if read else ""))


def _on_topic(text: str, keywords: list[re.Pattern[str]], needed: int) -> bool:
    opening = text[:2000].lower()
    return sum(bool(keyword.search(opening)) for keyword in keywords) >= min(needed, len(keywords))


def _up_to(documents: Iterable[Document], characters: int) -> Iterator[Document]:
    for document in documents:
        yield document
        characters -= len(document.text)
        if characters <= 0:
            return


def beginning(text: str, size: int) -> str:
    """At most `size` characters, ending between words where the script has spaces."""
    space = max(text.rfind(mark, max(size - _CUT_WITHIN, 1), size + 1) for mark in " \n")
    return text[: space if space > 0 else size].rstrip()


def _from_disk(corpus: Corpus, path: Path, files: list[Path]) -> Iterator[Stored]:
    papers = _latex_papers(corpus, path, [file for file in files if suffix(file) == ".tex"])
    for file in files:
        if suffix(file) == ".tex":
            if text := papers.get(file):
                yield Document("", text), True
        elif suffix(file) not in TEXT_SUFFIXES:
            yield from _from_records(corpus, str(file), read_records(file, corpus, _wanted(corpus)))
        elif text := clean(read_text(file, corpus.encoding)):
            heading = re.match(r"#+ +(.+)\n+", text) if suffix(file) == ".md" else None
            yield (Document(heading[1], text[heading.end() :]) if heading else Document("", text)), False


def _latex_papers(corpus: Corpus, path: Path, files: list[Path]) -> dict[Path, str]:
    """The text of each file that is not a part of another. A paper includes only files from the corpus's folder."""
    root = path if path.is_dir() else path.parent
    names = {unpacked(file).relative_to(root).as_posix(): file for file in files}

    def opener(name: str) -> str | None:
        file = names.get(name, root / name)
        inside = not name.startswith(("/", "..")) and len(name.encode()) < 250
        return clean(read_text(file, corpus.encoding)) if name in names or (inside and file.is_file()) else None

    papers, parts = {}, set()
    for name in names:
        papers[name] = opener(name) or ""
        if is_main(papers[name]):
            papers[name], included = follow_inputs(name, opener)
            parts |= included
    return {names[name]: text for name, text in papers.items() if name not in parts}


def read_texts_in_order(corpus: Corpus, directory: Path) -> list[str]:
    """Return the text of each document. An empty text file is a document too, so that later ones keep their index."""
    files = choose_files(corpus, directory, list_files(directory, corpus.files), _wanted(corpus))
    if all(suffix(file) in (".txt", ".md") for file in files):
        return [clean(read_text(file, corpus.encoding)) for file in files]
    return [document.text for document in stream_documents(corpus, directory)]


def read_texts_with_records(corpus: Corpus, table: Path) -> Iterator[tuple[str, Record]]:
    """Yield the text of each record of a table, also where it is blank, with the record."""
    for located in read_records(table, corpus, _wanted(corpus)):
        yield "".join(document.text for document, _ in _from_records(corpus, str(table), [located])), located[1]


def _from_records(corpus: Corpus, name: str, records: Iterable[Located]) -> Iterator[Stored]:
    text_columns = _text_columns(corpus)
    title_columns = [column(corpus.title)] if corpus.title else TITLE_COLUMNS
    for where, record in records:
        key = next((key for key in text_columns if key in record), None)
        if key is None or (corpus.title and title_columns[0] not in record):
            needs = _needs(corpus) if key is None else f"the column '{corpus.title}'"
            raise CtxgateError(f"{name}: {where} lacks {needs}.")
        text = "" if is_blank(record[key]) else record[key] or ""
        if not isinstance(text, str):
            raise CtxgateError(f"{name}: {where}: '{key}' is not text.")
        title = str(next((record[key] for key in title_columns if record.get(key) and as_text(record[key])), ""))
        if _LONE_SURROGATE.search(text + title):
            raise CtxgateError(f"{name}: {where} holds half of a character (a lone surrogate escape).")
        if text := clean(text):
            yield Document(clean(title), text), key == "latex" or "\\begin{document}" in text


def _wanted(corpus: Corpus) -> Wanted:
    return Wanted(lambda names: any(name in names for name in _text_columns(corpus)), _needs(corpus))


def _text_columns(corpus: Corpus) -> tuple[str, ...]:
    return (column(corpus.text),) if corpus.text else TEXT_COLUMNS


def _needs(corpus: Corpus) -> str:
    if corpus.text:
        return f"the column '{corpus.text}'"
    return (
        f'a column named {" or ".join(TEXT_COLUMNS[:4])} (name another with text = "..." in a study, or --text-column)'
    )
