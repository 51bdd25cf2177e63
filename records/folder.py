"""The run folder: where each record lives, and what keeps a second run out."""

import dataclasses
import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from ctxgate.records import format_1
from ctxgate.records.data import RunData
from ctxgate.records.errors import CtxgateError, unwritable
from ctxgate.records.history import History
from ctxgate.records.manifest import FORMAT, Manifest, SourceRecord, Target
from ctxgate.records.receipts import GateRecords
from ctxgate.records.rows import RowStore, starts_with_row
from ctxgate.records.sealed import DamagedRecord, read_if_intact, read_sealed, write_sealed
from ctxgate.records.texts import PromptTexts
from ctxgate.records.writing import whole_folder, write_if_changed, write_whole

_MANIFEST: TypeAdapter[Manifest] = TypeAdapter(Annotated[Manifest, Field(discriminator="kind")])
_TARGETS, _HISTORY, _TEXTS = TypeAdapter(dict[str, Target]), TypeAdapter(History), TypeAdapter(PromptTexts)
PAGES = "prompts/pages"
_REPORTS = ("report.json", "report.md", "report.html", "methods.tex")
_RECORDS = ("plan.json", "history.json", "restricted.txt", "prompts", "rows", "gates", "figures", "tables", *_REPORTS)


class _PlanHead(BaseModel):
    """What every format has."""

    format: int
    exported: bool = False
    sources: list[SourceRecord] = []


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.plan = path / "plan.json"
        self.rows = path / "rows"
        self.targets = path / "prompts" / "answers.json"
        self.study = path / "prompts" / "study.json"
        self.summary = path / "prompts" / "summary.json"
        self._pages = path / PAGES
        self.gates = GateRecords(path / "gates")
        self.earlier = path / "earlier"
        self.sent = path / "sent.log"
        self.server_counts = path / "server-counts.log"
        self._texts = path / "prompts" / "texts.json"
        self._history = path / "history.json"
        self._restricted = path / "restricted.txt"
        self._marker = path / ".ctxgate"

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other runs out. The system frees the hold of a process that dies, so it is never stale."""
        hold = FileLock(self.path / ".lock")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            hold.acquire(timeout=0)
        except Timeout:
            raise CtxgateError(f"{self.path} is in use by another run. Wait for it, or use --run-dir.") from None
        except OSError as error:
            raise unwritable(self.path, error) from None
        try:
            yield
        finally:
            hold.release()

    def require_no_foreign_files(self) -> None:
        """Refuse a directory that is not a run directory and has a file or directory of a name that a run writes."""
        conflicts = [name for name in (*_RECORDS, self.earlier.name) if (self.path / name).exists()]
        # Releases before the marker left a plan, its history or rows.
        if conflicts and not (self._marker.exists() or self._head() or self.spare_history() or self._has_rows()):
            raise CtxgateError(
                f"{self.path} is not a run directory, and a run would overwrite its {', '.join(conflicts)}. "
                f"Nothing was changed. Use another --run-dir, such as {self.path / 'run'}."
            )

    def mark_as_run(self) -> None:
        write_if_changed(self._marker, b"This directory is written by ctxgate.\n")

    def format(self) -> int | None:
        """None if there is no plan, or none that can be read."""
        head = self._head()
        return head.format if head else None

    def is_export(self) -> bool:
        head = self._head()
        return bool(head and head.exported)

    def export_error(self) -> CtxgateError:
        return CtxgateError(f"{self.path} is an export, which cannot be resumed. Use another --run-dir.")

    def load(self) -> RunData:
        if not self.plan.is_file() and not self._history.is_file():
            raise CtxgateError(f"{self.path} is not a run folder: it has no plan.json.")
        data = format_1.load(self.path) if self.format() == 1 else self._load()
        languages = self.read_restricted_languages()
        for source in data.manifest.sources:
            source.restricted |= source.language in languages
        texts = read_if_intact(self._texts, _TEXTS) if self._texts.is_file() else None
        return dataclasses.replace(data, texts=texts.without(data.manifest.restricted_languages)) if texts else data

    def intact_manifest(self) -> Manifest | None:
        return read_if_intact(self.plan, _MANIFEST) if self.plan.is_file() else None

    def spare_history(self) -> History | None:
        """The copy that is kept for when plan.json is damaged."""
        return read_if_intact(self._history, _HISTORY) if self._history.is_file() else None

    def row_files(self) -> list[Path]:
        return sorted(self.rows.rglob("*.jsonl"))

    def records_and_report(self) -> list[Path]:
        """Every file that a report is made from, or consists of."""
        found = (path for name in _RECORDS for path in (self.path / name, *sorted((self.path / name).rglob("*"))))
        return [path for path in found if path.is_file() and path != self.summary]

    def earlier_folders(self) -> list["RunFolder"]:
        return [RunFolder(path) for path in sorted(self.earlier.glob("[0-9]*"))]

    def save_plan(self, manifest: Manifest, targets: dict[str, Target]) -> None:
        manifest.targets_digest = ""
        if not manifest.exported:
            for private in (self.rows, self.targets.parent):
                write_if_changed(private / ".gitignore", b"*\n")
            write_if_changed(self.targets, _TARGETS.dump_json(targets, indent=1, exclude_none=True))
            manifest.targets_digest = _file_digest(self.targets)
        head = json.dumps(manifest.model_dump(exclude={"cells"}), indent=1, ensure_ascii=False)
        cells = ",\n".join(cell.model_dump_json(exclude_none=True) for cell in manifest.cells)
        write_sealed(self.plan, f'{head[:-2]},\n "cells": [\n{cells}\n]}}')
        if not manifest.exported:
            write_sealed(self._history, manifest.history.model_dump_json())

    def save_texts(self, texts: PromptTexts) -> None:
        write_sealed(self._texts, texts.model_dump_json())

    def copy_to_earlier(self) -> Path:
        """Keep the run as it is now, report included, as a run folder of its own."""
        taken = [int(folder.path.name) for folder in self.earlier_folders() if folder.path.name.isdecimal()]
        copy = self.earlier / str(max(taken, default=0) + 1)
        write_if_changed(self.earlier / ".gitignore", b"*\n")
        try:
            with whole_folder(copy) as part:
                part.mkdir()
                for record in filter(Path.exists, (self.path / name for name in _RECORDS)):
                    (shutil.copytree if record.is_dir() else shutil.copy)(record, part / record.name)
        except OSError as error:
            raise unwritable(copy, error) from None
        return copy

    def restrict(self, languages: list[str]) -> None:
        """Note whose text is restricted. Reports that were written before it was are removed, for they quote it."""
        noted = self.read_restricted_languages()
        if languages == noted:
            return
        head = self._head()
        planned = {source.language for source in head.sources if source.restricted} if head else set()
        if set(languages) - set(noted) - planned:
            for name in _REPORTS:
                (self.path / name).unlink(missing_ok=True)
            self.save_pages([])
        write_whole(self._restricted, "".join(f"{language}\n" for language in languages))

    def save_pages(self, pages: Iterable[tuple[str, str]]) -> None:
        """Each is a path and its HTML. Pages that are not among them are removed."""
        current = set()
        for name, page in pages:
            write_if_changed(self._pages.parent / ".gitignore", b"*\n")
            write_if_changed(self._pages / name, page.encode())
            current.add((self._pages / name).stat().st_ino)
        for path in list(self._pages.rglob("*.html")):
            if path.is_file() and path.stat().st_ino not in current:
                path.unlink()

    def read_restricted_languages(self) -> list[str]:
        return self._restricted.read_text(encoding="utf-8").split() if self._restricted.exists() else []

    def _has_rows(self) -> bool:
        return any(map(starts_with_row, self.row_files()))

    def _head(self) -> _PlanHead | None:
        try:
            head = _PlanHead.model_validate_json(self.plan.read_bytes())
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError, ValidationError):
            return None
        if head.format > FORMAT:
            raise CtxgateError(f"{self.plan} has format {head.format}; this ctxgate reads up to {FORMAT}. Upgrade it.")
        return head

    def _load(self) -> RunData:
        manifest, targets = read_sealed(self.plan, _MANIFEST), {}
        if not manifest.exported:
            if not self.targets.is_file() or _file_digest(self.targets) != manifest.targets_digest:
                raise DamagedRecord(self.targets)
            targets = _TARGETS.validate_json(self.targets.read_bytes())
        store = RowStore(self.row_files())
        rows = {model: store.planned(manifest, model) for model in manifest.models}
        return RunData(manifest, rows, targets, self.gates.receipts(manifest.gates), self.gates.failed_attempts())


def _file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]
