"""What a run folder holds when a study is opened in it."""

from dataclasses import dataclass

from ctxgate.harness.study.models import Dtype
from ctxgate.records import format_1
from ctxgate.records.activity import doing
from ctxgate.records.data import RunData
from ctxgate.records.folder import RunFolder
from ctxgate.records.history import History
from ctxgate.records.manifest import Manifest
from ctxgate.records.rows import Row, RowStore


@dataclass(frozen=True)
class Past:
    manifest: Manifest | None  # None if there is none of today's format, or it is damaged
    history: History
    rows: list[Row]  # those in rows/
    set_aside: list[Row]  # those in earlier/
    format_1: RunData | None
    damaged: bool
    unreadable_rows: int  # of format 1, whose plan is lost

    @property
    def has_answers(self) -> bool:
        old_rows = self.unreadable_rows or (self.format_1 and any(self.format_1.rows.values()))
        return bool(self.rows or self.set_aside or old_rows)

    @property
    def dtype(self) -> Dtype | None:
        """The dtype of the stored answers; None if there are none."""
        fingerprint = self.format_1.manifest.fingerprint if self.format_1 else self.history.fingerprint
        return fingerprint.get("dtype") if self.has_answers else None


@doing("reading the stored answers")
def read_past(folder: RunFolder) -> Past:
    # The gold answers come from the study again, so a damaged copy of them is no obstacle.
    old = format_1.load(folder.path, with_targets=False) if folder.format() == 1 else None
    manifest = None if old else folder.intact_manifest()
    known = manifest or (old and old.manifest)
    history = known.history if known else folder.spare_history() or History()
    store = RowStore(folder.row_files())
    if any(row.output is None and row.logprobs is None for row in store):
        raise folder.export_error()
    return Past(
        manifest,
        history,
        rows=list(store),
        set_aside=list(RowStore(path for earlier in folder.earlier_folders() for path in earlier.row_files())),
        format_1=old,
        damaged=not known and (folder.plan.exists() or bool(history.fingerprint)),
        unreadable_rows=0 if known else store.without_request,
    )
