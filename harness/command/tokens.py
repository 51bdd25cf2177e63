"""`ctxgate tokens`: compares tokenizers on corpora, with no model and no study."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from ctxgate.analysis.report.document import Table
from ctxgate.analysis.report.token_costs import cost_plot, cost_table
from ctxgate.analysis.report.words import language as get_language_name
from ctxgate.analysis.report.words import listed, quoted
from ctxgate.analysis.report.write import figure_files, table_files, write_files
from ctxgate.analysis.token_cost import token_costs
from ctxgate.harness.designs.text_counts import split_if_few
from ctxgate.harness.inputs.cells import clean
from ctxgate.harness.inputs.corpora import beginning, load_corpus
from ctxgate.harness.inputs.corpus_files import is_corpus_file
from ctxgate.harness.inputs.parallel import TextRow, align_rows, read_rows
from ctxgate.harness.inputs.tables import read_text
from ctxgate.harness.models.coverage import MIN_COVERAGE, measure_coverage
from ctxgate.harness.models.files import ModelFiles
from ctxgate.harness.models.tokenizer_files import CountingTokenizer, find_tokenizer_file, read_tokenizer
from ctxgate.harness.study.load import locate, validated
from ctxgate.harness.study.models import Model
from ctxgate.harness.study.sources import Corpus
from ctxgate.records.activity import doing
from ctxgate.records.errors import CtxgateError
from ctxgate.records.manifest import TextCounts
from ctxgate.records.writing import write_whole

CONFIDENCE = 0.95


class _Entry(BaseModel):
    """What every entry of tokens.json has."""

    tokenizer: str
    language: str
    chars_per_token: Any


@doing("counting tokens")
def compare_tokenizers(
    options: list[str],
    corpora: list[str],
    output_directory: Path,
    *,
    parallel: bool,
    characters: int,
    text_column: str | None = None,
    split_pattern: str | None = None,
) -> Table:
    """Write the table, the figure and the unrounded numbers, and return the table."""
    _require_no_foreign_files(output_directory)
    tokenizers = dict(_load_tokenizer(option, split_pattern) for option in options)
    if len(tokenizers) < len(options):
        raise CtxgateError("Two tokenizers have the same name. Name each: NAME=PATH.")
    sources = list(_parse_corpora(corpora, characters, text_column))
    texts = _read_parallel(sources, characters) if parallel else _read_samples(sources)
    counts, coverages = _count_tokens(tokenizers, texts, parallel=parallel)
    losses = [
        f"{quoted(name)} keeps {coverage:.1%} of the {get_language_name(code)}"
        for (code, name), coverage in coverages.items()
        if coverage < MIN_COVERAGE
    ]
    if len(losses) == len(coverages):
        raise CtxgateError(f"No cost can be given, for text becomes unknown tokens or is dropped: {listed(losses)}.")
    costs = token_costs(counts, CONFIDENCE, reference=next(iter(tokenizers)))
    dumps = {(cost.language, cost.tokenizer): cost.model_dump() for cost in costs}
    entries = [
        {"tokenizer": name, "language": code, "chars_per_token": None, **dumps.get((code, name), {}), "coverage": share}
        for (code, name), share in coverages.items()
    ]
    write_whole(output_directory / "tokens.json", json.dumps(entries, indent=1) + "\n")
    table = cost_table(costs, CONFIDENCE)
    if losses:
        notice = f"No cost is given where text becomes unknown tokens or is dropped: {listed(losses)}."
        table = replace(table, caption=f"{table.caption} {notice}")
    write_files(output_directory, figure_files(cost_plot(costs, list(tokenizers))) | table_files(table))
    return table


def _count_tokens(
    tokenizers: dict[str, CountingTokenizer], texts: dict[str, list[str]], *, parallel: bool
) -> tuple[dict[str, TextCounts], dict[tuple[str, str], float]]:
    """Return the counts of the tokenizers that cover each language, and the coverage by language and tokenizer."""
    counts: dict[str, TextCounts] = {}
    coverages = {}
    for language, documents in texts.items():
        tokens = {}
        for name, tokenizer in tokenizers.items():
            try:
                ids = tokenizer.encode(documents)
            except Exception as error:  # tokenizers raises the base class where a vocabulary has no unknown token
                raise CtxgateError(f"The tokenizer {name} cannot encode the text in {language}: {error}.") from None
            coverages[language, name] = measure_coverage(documents, map(tokenizer.decode, ids))
            if coverages[language, name] >= MIN_COVERAGE:
                tokens[name] = list(map(len, ids))
        counts[language] = TextCounts(
            characters=list(map(len, documents)),
            words=[len(text.split()) for text in documents],
            tokens=tokens,
            source_tokens=next(iter(counts.values())).tokens if parallel and counts else {},
        )
    return counts, coverages


def _require_no_foreign_files(output_directory: Path) -> None:
    """Files named tokens.* may be replaced only where tokens.json shows that this command wrote them."""
    paths = [output_directory / f"tokens.{suffix}" for suffix in ("json", "csv", "tex", "svg", "pdf")]
    with suppress(OSError, ValidationError):
        if TypeAdapter(list[_Entry]).validate_json(paths[0].read_bytes()):
            return
    if conflicts := [path for path in paths if path.exists()]:
        raise CtxgateError(f"{conflicts[0]} exists, and was not written by this command. Use another --out.")


def _load_tokenizer(option: str, split_pattern: str | None) -> tuple[str, CountingTokenizer]:
    name, _, location = option.rpartition("=")
    if not location:
        raise CtxgateError(f"'{option}' names no tokenizer. Give a directory, a hub id or a file.")
    path = Path(location).expanduser()
    if path.is_file():
        default_name = path.absolute().parent.name if path.stem == "tokenizer" else path.stem
    else:
        files = ModelFiles(Model(path=location), path, needs_config=False)
        default_name, path = files.label.rpartition("/")[2], find_tokenizer_file(files.folder, location)
    return name or default_name, read_tokenizer(path, location, split_pattern)


def _parse_corpora(options: list[str], characters: int, text_column: str | None) -> Iterator[tuple[str, Corpus, Path]]:
    for option in options:
        language, _, path = option.partition("=")
        if not language or not path:
            raise CtxgateError(f"--corpus {option}: give a language and a path, as in --corpus pl=texts.jsonl.")
        corpus = validated(Corpus, {"path": path, "characters": characters, "text": text_column}, option)
        yield language, corpus, locate(path, Path())


def _read_samples(sources: list[tuple[str, Corpus, Path]]) -> dict[str, list[str]]:
    texts: dict[str, list[str]] = defaultdict(list)
    for language, corpus, path in sources:
        if not path.is_file() or is_corpus_file(path):
            texts[language] += [document.text for document in load_corpus(corpus, path, language, 0).documents]
        elif text := clean(read_text(path, corpus.encoding)):
            texts[language].append(beginning(text, corpus.characters) if len(text) > corpus.characters else text)
        else:
            raise CtxgateError(f"{path}: it holds no text.")
    return {language: split_if_few(documents) for language, documents in texts.items()}


def _read_parallel(sources: list[tuple[str, Corpus, Path]], characters: int) -> dict[str, list[str]]:
    """The text keeps its order, and is cut at the same row in every language."""
    rows: dict[str, list[TextRow]] = defaultdict(list)
    for language, corpus, path in sources:
        rows[language] += read_rows(corpus, path)
    if len(rows) < 2:
        raise CtxgateError("--parallel needs corpora in two or more languages.")
    texts = align_rows(rows)
    first = next(iter(texts.values()))
    row_count = max(len(first) * characters // sum(map(len, first)), 1)
    return {language: language_texts[:row_count] for language, language_texts in texts.items()}
