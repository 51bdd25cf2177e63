"""Reads text, and records from JSON Lines, JSON, CSV, TSV, Parquet and Arrow files."""

import bz2
import gzip
import itertools
import lzma
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ctxgate.harness.inputs.cells import Located, Wanted, column, is_blank, numbered
from ctxgate.harness.inputs.delimited import delimited_records
from ctxgate.harness.inputs.json_tables import json_records
from ctxgate.harness.study.sources import Source
from ctxgate.records.errors import CtxgateError

TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".arrow")
MAX_FILE_BYTES = 2**30


def _open_zstd(path: Path) -> Any:
    import pyarrow

    return pyarrow.input_stream(str(path), compression="zstd")


_PACKINGS: dict[str, tuple[str, Callable[[Path], Any]]] = {
    ".gz": ("gzip", gzip.open),
    ".bz2": ("bzip2", bz2.open),
    ".xz": ("xz", lzma.open),
    ".zst": ("zstd", _open_zstd),
    ".zstd": ("zstd", _open_zstd),
}


def unpacked(path: Path) -> Path:
    """The file's path without the suffix of its compression."""
    return path.with_suffix("") if path.suffix.lower() in _PACKINGS else path


def suffix(path: Path) -> str:
    return unpacked(path).suffix.lower()


def read_text(path: Path, encoding: str) -> str:
    packing, opener = _PACKINGS.get(path.suffix.lower(), ("text", lambda plain: plain.open("rb")))
    try:
        _refuse_size(path, path.stat().st_size)
        with opener(path) as file:
            content = b"".join(itertools.islice(iter(lambda: file.read(2**24), b""), MAX_FILE_BYTES // 2**24 + 1))
        _refuse_size(path, len(content))
        text = content.decode(encoding)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise CtxgateError(f"{path}: {getattr(error, 'strerror', None) or f'damaged {packing} file'}.") from None
    except UnicodeError:
        raise _wrong_encoding(path, encoding) from None
    if "\0" in text:
        raise _wrong_encoding(path, encoding)
    return text.removeprefix("\ufeff")


def read_table(path: Path, source: Source, wanted: Wanted) -> list[Located]:
    """The file's records, less the empty ones."""
    kind = suffix(path)
    if kind not in TABLE_SUFFIXES:
        raise CtxgateError(f"{path}: cannot read this kind of file. Save it as one of {', '.join(TABLE_SUFFIXES)}.")
    records: Iterable[tuple[str, object]]
    if kind in (".parquet", ".arrow"):
        records = _columnar(path, kind)
    elif kind in (".csv", ".tsv"):
        text = read_text(path, source.encoding)
        records = delimited_records(path, text, wanted, tabs=kind == ".tsv", quoted=source.quoted)
    else:
        records = json_records(path, read_text(path, source.encoding), wanted, lines=kind != ".json")
    return list(fold_records(str(path), records))


def fold_records(name: str, records: Iterable[tuple[str, object]]) -> Iterator[Located]:
    columns: dict[str, str] = {}
    for where, record in records:
        if not isinstance(record, Mapping):
            raise CtxgateError(f"{name}: {where} is not a record with named fields.")
        folded = {columns.get(key) or columns.setdefault(key, column(key)): value for key, value in record.items()}
        if len(folded) < len(record):
            raise CtxgateError(f"{name}: {where} has two fields whose names differ only in letter case or spacing.")
        if not all(map(is_blank, folded.values())):
            yield where, folded


def _columnar(path: Path, kind: str) -> Iterator[tuple[str, object]]:
    import pyarrow
    import pyarrow.parquet

    try:
        _refuse_size(path, path.stat().st_size)
        if kind == ".arrow":
            return numbered(pyarrow.ipc.open_stream(str(path)).read_all().to_pylist())
        file = pyarrow.parquet.ParquetFile(path)
        _refuse_size(path, sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups)))
        return numbered(file.read().to_pylist())
    except (OSError, ValueError, pyarrow.ArrowException):
        raise CtxgateError(f"{path}: not a readable {kind[1:].title()} file.") from None


def _refuse_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise CtxgateError(f"{path}: over the limit of {MAX_FILE_BYTES / 2**30:g} GiB a file. Use a part of it.")


def _wrong_encoding(path: Path, encoding: str) -> CtxgateError:
    return CtxgateError(
        f"{path}: not {encoding} text. Save it as UTF-8, or declare its encoding in the study, "
        f'as in {{ path = "{path.name}", encoding = "cp1250" }} (or "utf-16").'
    )
