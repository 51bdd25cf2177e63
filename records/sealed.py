"""JSON files that open with a checksum of the rest, so that an edited or torn one is noticed."""

import hashlib
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from ctxgate.records.errors import CtxgateError
from ctxgate.records.writing import write_if_changed


class DamagedRecord(CtxgateError):
    """A file that ctxgate wrote is no longer as it was written."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} was edited, damaged or removed after ctxgate wrote it. Run the study again (or export it again) "
            "to rebuild it; stored answers are kept."
        )


def write_sealed(path: Path, json_object: str) -> None:
    rest = json_object.removeprefix("{").lstrip("\n").encode() + b"\n"
    write_if_changed(path, _first_line(rest) + b"\n" + rest)


def read_sealed[T](path: Path, shape: TypeAdapter[T]) -> T:
    try:
        # Git may give a checked-out file Windows line ends.
        content = path.read_bytes().replace(b"\r\n", b"\n")
        first, _, rest = content.partition(b"\n")
        if first == _first_line(rest):
            return shape.validate_json(content)
    except (FileNotFoundError, ValidationError):
        pass
    raise DamagedRecord(path)


def read_if_intact[T](path: Path, shape: TypeAdapter[T]) -> T | None:
    """For a record that is made again when it is missing."""
    try:
        return read_sealed(path, shape)
    except DamagedRecord:
        return None


def _first_line(rest: bytes) -> bytes:
    return b'{"check": "%s",' % hashlib.sha256(rest).hexdigest()[:16].encode()
