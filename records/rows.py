"""rows/MODEL.jsonl: one line for each finished prompt."""

import hashlib
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from ctxgate.records.errors import CtxgateError, unwritable
from ctxgate.records.manifest import Manifest
from ctxgate.records.writing import write_if_changed

Outcome = Literal["correct", "wrong", "no-candidate", "cut-off", "overflow", "missing"]
Stop = Literal["eos", "answer", "budget", "overflow"]

SYNC_SECONDS = 1.0


class Row(BaseModel):
    """Holds no time or host: the same prompt gives the same bytes wherever and whenever it ran."""

    model: str
    id: str
    run: str = Field(description="The identity of the model that answered")
    request: str = Field(default="", description="A digest of exactly what it was asked; format 1 has none")
    tokens: int
    output: str | None = Field(default=None, repr=False)
    reasoning: str | None = Field(default=None, repr=False, description="Where a server gives it apart")
    stop: Stop | None = None
    logprobs: list[float] | None = None
    prediction: str | None = Field(default=None, repr=False)
    outcome: Outcome | None = None
    empty: Literal[True] | None = Field(default=None, description="Nothing stands outside its reasoning")
    check: str | None = Field(default=None, exclude=True)

    def line(self) -> bytes:
        """The row as JSON, with a checksum of its other fields at the end."""
        fields = self.model_dump_json(exclude_none=True).encode()
        return b'%s,"check":"%s"}\n' % (fields[:-1], _checksum(fields))


# By model and sample id.
Rows = dict[str, dict[str, Row]]


def numbered_rows(path: Path) -> Iterator[tuple[int, bytes, Row]]:
    """Each row of a file, with its line. A torn last line is not a row; any other damage is an error."""
    lines = path.read_bytes().split(b"\n")
    for number, line in enumerate(lines, 1):
        row = _parse(line)
        if row is not None:
            yield number, line.strip(), row
        elif line.strip() and number < len(lines):
            raise bad_line(path, number, "is damaged")


def starts_with_row(path: Path) -> bool:
    with path.open("rb") as file:
        return _parse(file.readline()) is not None


def bad_line(path: Path, number: int, fault: str) -> CtxgateError:
    return CtxgateError(f"{path}: line {number} {fault}. Delete that line and run again; the rest is kept.")


class RowStore:
    """Every stored output, found by the identity of the model that gave it and by the request that it answers."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._by_sample: dict[tuple[str, str, str, str], Row] = {}
        self._by_request: dict[tuple[str, str], Row] = {}
        self.without_request = 0
        """How many rows are of format 1, and so do not say what they answer."""
        for path in paths:
            self._read(path)

    def __iter__(self) -> Iterator[Row]:
        return iter(self._by_sample.values())

    def add(self, row: Row) -> None:
        self._by_sample.setdefault((row.run, row.request, row.model, row.id), row)
        self._by_request.setdefault((row.run, row.request), row)

    def find(self, run: str, request: str, model: str, sample: str) -> Row | None:
        """The sample's own row, or else a copy of one that answers the same request."""
        if own := self._by_sample.get((run, request, model, sample)):
            return own
        twin = self._by_request.get((run, request))
        return twin and twin.model_copy(update={"model": model, "id": sample})

    def planned(self, manifest: Manifest, model: str) -> dict[str, Row]:
        run = manifest.models[model].identity
        found = (self.find(run, cell.requests[model], model, cell.id) for cell in manifest.runnable(model))
        return {row.id: row for row in found if row}

    def _read(self, path: Path) -> None:
        for number, line, row in numbered_rows(path):
            if not row.request and row.check is None:
                self.without_request += 1
                continue
            if row.check != _checksum(line.rpartition(b',"check":')[0] + b"}").decode():
                raise bad_line(path, number, "was edited after ctxgate wrote it")
            self.add(row)


def write_rows(folder: Path, manifest: Manifest, rows: Rows) -> None:
    """Write each model's rows in the plan's order, whatever order they finished in."""
    for model, stored in rows.items():
        path = folder / f"{model}.jsonl"
        if stored or path.exists():
            write_if_changed(path, b"".join(stored[cell.id].line() for cell in manifest.cells if cell.id in stored))


class RowLog:
    """Appends rows as they finish. The caller holds the run folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._synced = 0.0

    def append(self, row: Row) -> None:
        path = self._folder / f"{row.model}.jsonl"
        try:
            self._folder.mkdir(exist_ok=True)
            _mend_tail(path)
            with path.open("ab") as file:
                file.write(row.line())
                file.flush()
                # The flush survives a killed process; the sync, which is slow, bounds what a power cut takes.
                if time.monotonic() - self._synced > SYNC_SECONDS:
                    os.fsync(file.fileno())
                    self._synced = time.monotonic()
        except OSError as error:
            raise unwritable(path, error) from None


def _checksum(fields: bytes) -> bytes:
    return hashlib.sha256(fields).hexdigest()[:8].encode()


def _parse(line: bytes) -> Row | None:
    try:
        return Row.model_validate_json(line)
    except ValidationError:
        return None


def _mend_tail(path: Path) -> None:
    """End the file on a line break, by completing a whole last row or dropping a torn one."""
    if not path.exists() or not path.stat().st_size:
        return
    with path.open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        if file.read() == b"\n":
            return
        file.seek(0)
        tail = file.read().rpartition(b"\n")[2]
        if _parse(tail):
            file.write(b"\n")
        else:
            file.truncate(file.tell() - len(tail))
