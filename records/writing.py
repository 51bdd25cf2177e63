"""Writes that a crash cannot leave half done."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from ctxgate.records.errors import CtxgateError, unwritable


def write_whole(path: Path, content: str | bytes) -> None:
    """Replace a file in one step: a crash leaves the old content or the new, never a part."""
    part = path.with_name(f".{path.name}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with part.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        part.replace(path)
    except OSError as error:
        if part.is_file():
            part.unlink()
        raise unwritable(path, error) from None


def write_if_changed(path: Path, content: bytes) -> None:
    if not path.is_file() or path.read_bytes() != content:
        write_whole(path, content)


def append_line(path: Path, record: BaseModel) -> None:
    """The line break comes first, so that a line which a crash has torn spoils no other."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8") as file:
            file.write("\n" + record.model_dump_json())
    except OSError as error:
        raise unwritable(path, error) from None


def whole_lines[Record: BaseModel](path: Path, shape: type[Record]) -> Iterator[Record]:
    """Yield the records that `append_line` has written, and skip damaged lines."""
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        with suppress(ValidationError):
            yield shape.model_validate_json(line)


def require_new_folder(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise CtxgateError(f"{path} already exists and is not an empty folder. Name a new one.")


@contextmanager
def whole_folder(path: Path) -> Iterator[Path]:
    """A scratch folder that becomes `path` in one step, if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
        part = Path(scratch) / "part"
        yield part
        part.replace(path)
