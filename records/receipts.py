"""gates/: which gates there are, which have passed, and which failed on the way."""

from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from ctxgate.records.digests import short_digest
from ctxgate.records.sealed import read_if_intact, write_sealed


class Receipt(BaseModel):
    """Proof that one gate really passed. The key is a digest of all that it checked."""

    gate: str
    key: str
    seen: str = ""
    notice: str = ""  # for the top of the report


class FailedAttempt(BaseModel):
    gate: str
    seen: str = ""


class CollectedGate(BaseModel):
    name: str
    parameters: dict[str, str]  # the model, language, task or benchmark that it checks
    needs: list[str]  # abilities without which it does not apply
    reads: list[str]  # the fixtures that show it the run


class CollectedFile(BaseModel):
    """The gates that pytest found in one file. The key is a digest of the file and of the study's parameters."""

    key: str
    gates: list[CollectedGate]


class _Collected(BaseModel):
    files: dict[str, CollectedFile]


class _Failures(BaseModel):
    attempts: list[FailedAttempt]


_RECEIPT, _COLLECTED, _FAILURES = TypeAdapter(Receipt), TypeAdapter(_Collected), TypeAdapter(_Failures)


class GateRecords:
    """A damaged receipt or list counts as missing, so the gates run again."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def receipts(self, keys: dict[str, str]) -> dict[str, Receipt]:
        """The receipts that have these keys, by gate."""
        found = (read_if_intact(self._receipt_path(gate), _RECEIPT) for gate in keys)
        return {receipt.gate: receipt for receipt in found if receipt and receipt.key == keys.get(receipt.gate)}

    def save_receipt(self, receipt: Receipt) -> None:
        write_sealed(self._receipt_path(receipt.gate), receipt.model_dump_json())

    def drop_receipt(self, gate: str) -> None:
        self._receipt_path(gate).unlink(missing_ok=True)

    def collected(self) -> dict[str, CollectedFile]:
        found = read_if_intact(self.path / "collected.json", _COLLECTED)
        return found.files if found else {}

    def save_collected(self, files: dict[str, CollectedFile]) -> None:
        write_sealed(self.path / "collected.json", _Collected(files=files).model_dump_json(indent=1))

    def failed_attempts(self) -> list[FailedAttempt]:
        path = self.path / "failed.json"
        found = read_if_intact(path, _FAILURES)
        if found is None and path.exists():
            return [FailedAttempt(gate="unknown", seen="the list of failed attempts was edited or damaged")]
        return found.attempts if found else []

    def add_failed_attempts(self, attempts: list[FailedAttempt]) -> None:
        if attempts:
            record = _Failures(attempts=self.failed_attempts() + attempts)
            write_sealed(self.path / "failed.json", record.model_dump_json(indent=1))

    def _receipt_path(self, gate: str) -> Path:
        return self.path / f"{short_digest(gate)}.json"
