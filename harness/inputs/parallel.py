"""Reads corpora that are translations of each other, and aligns their rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ctxgate.harness.inputs.cells import as_text, clean
from ctxgate.harness.inputs.corpora import read_texts_in_order, read_texts_with_records
from ctxgate.harness.inputs.tables import TABLE_SUFFIXES, read_text, suffix
from ctxgate.harness.study.sources import Corpus
from ctxgate.records.errors import CtxgateError

ID_COLUMNS = ("id", "doc_id", "docid", "document_id", "sentence_id", "segment_id")
# A directory of fewer documents is aligned by its lines.
MIN_DOCUMENTS = 10
# The lengths of translated rows correlate at 0.8 or more. The check needs enough rows, of lengths that vary.
MIN_CORRELATION, MIN_CHECKED_ROWS, MIN_LENGTH_VARIATION = 0.4, 20, 0.25


class TextRow(NamedTuple):
    id: str  # empty if the row has none
    text: str  # may be empty


def read_rows(corpus: Corpus, path: Path) -> list[TextRow]:
    """Return a table's records, a directory's documents, or any other file's lines, blank ones included."""
    if path.is_dir():
        texts = read_texts_in_order(corpus, path)
        if len(texts) < MIN_DOCUMENTS:
            texts = [line for text in texts for line in text.split("\n")]
    elif suffix(path) in TABLE_SUFFIXES:
        return [
            TextRow(next((as_text(record[key]) for key in ID_COLUMNS if key in record), ""), text)
            for text, record in read_texts_with_records(corpus, path)
        ]
    else:
        texts = read_text(path, corpus.encoding).removesuffix("\n").split("\n")
    return [TextRow("", clean(text)) for text in texts]


def align_rows(rows: Mapping[str, Sequence[TextRow]]) -> dict[str, list[str]]:
    """Join by id if every row has one and the languages share some, else by index. Rows with a blank are left out."""
    ids = [{row.id for row in language_rows} for language_rows in rows.values()]
    if not any("" in language_ids for language_ids in ids) and set.intersection(*ids):
        texts = _join_by_id(rows)
    else:
        texts = _join_by_index(rows)
    aligned = [translations for translations in zip(*texts.values(), strict=True) if all(translations)]
    if not aligned:
        raise CtxgateError(f"No row has text in all of {', '.join(rows)}.")
    texts = dict(zip(texts, map(list, zip(*aligned, strict=True)), strict=True))
    _require_similar_lengths(texts)
    return texts


def _join_by_id(rows: Mapping[str, Sequence[TextRow]]) -> dict[str, list[str]]:
    """Rows with one id, such as the sentences of a document, are joined in their order."""
    by_key: dict[str, dict[tuple[str, int], str]] = {language: {} for language in rows}
    for language, language_rows in rows.items():
        occurrences: Counter[str] = Counter()
        for row in language_rows:
            occurrences[row.id] += 1
            by_key[language][row.id, occurrences[row.id]] = row.text
    first_language, first = next(iter(by_key.items()))
    for language, texts in by_key.items():
        if unmatched := first.keys() ^ texts.keys():
            raise CtxgateError(
                f"Parallel text is joined by id, but {len(unmatched):,} rows of {first_language} and {language} have "
                f"no translation, such as id {min(unmatched)[0]}."
            )
    return {language: [texts[key] for key in first] for language, texts in by_key.items()}


def _join_by_index(rows: Mapping[str, Sequence[TextRow]]) -> dict[str, list[str]]:
    texts = {language: [row.text for row in language_rows] for language, language_rows in rows.items()}
    row_count = min(map(len, texts.values()))
    if any(any(language_texts[row_count:]) for language_texts in texts.values()):
        sizes = ", ".join(f"{language} has {len(language_texts):,}" for language, language_texts in texts.items())
        raise CtxgateError(f"Parallel text needs as many rows in each language, blank ones included, but {sizes}.")
    return {language: language_texts[:row_count] for language, language_texts in texts.items()}


def _require_similar_lengths(texts: Mapping[str, list[str]]) -> None:
    lengths = {language: np.array(list(map(len, language_texts))) for language, language_texts in texts.items()}
    (first_language, first), *others = lengths.items()
    if len(first) < MIN_CHECKED_ROWS or first.std() < MIN_LENGTH_VARIATION * first.mean():
        return
    for language, other in others:
        correlation = np.corrcoef(first, other)[0, 1] if other.std() else 0.0
        if correlation < MIN_CORRELATION:
            raise CtxgateError(
                f"The rows of {first_language} and {language} are not translations of each other, or are in another "
                f"order: their lengths correlate at only {correlation:.2f}. Give both an id column, or sort them."
            )
