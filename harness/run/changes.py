"""What follows when a study changes in a folder that holds answers: rows are set aside, and the change is noted."""

from ctxgate.harness.run import fingerprint
from ctxgate.harness.run.past import Past
from ctxgate.records.folder import RunFolder
from ctxgate.records.history import Change
from ctxgate.records.manifest import Manifest
from ctxgate.records.rows import Row, Rows
from ctxgate.records.writing import write_whole


def record_change(folder: RunFolder, past: Past, manifest: Manifest, rows: Rows) -> list[str]:
    """`rows` are those that the new plan uses. Adds to the manifest's history, and returns what to tell the user."""
    kept = [row for found in rows.values() for row in found.values()]
    added = _count_added(past, manifest, rows)
    copy = folder.earlier
    if past.format_1:
        settings = {"format": "1 -> 2"}
        set_aside = sum(
            sample not in rows.get(model, ()) for model, old in past.format_1.rows.items() for sample in old
        )
        copy = folder.copy_to_earlier()
        # Until the rows are written anew, this file is the only one that says which requests they answer.
        write_whole(folder.rows / "carried" / "rows.jsonl", b"".join(row.line() for row in kept))
    elif past.unreadable_rows:
        settings, set_aside = {"format": "1, with a damaged plan -> 2"}, past.unreadable_rows
        copy = folder.copy_to_earlier()
    else:
        before = past.history.fingerprint or manifest.history.fingerprint
        settings = fingerprint.changes(before, manifest.history.fingerprint)
        unused = _without(past.rows, kept)
        set_aside = len(unused)
        if _without(unused, past.set_aside):
            copy = folder.copy_to_earlier()
            settings = settings or {"prompts": "changed, though the study did not"}
    if not settings:
        return []
    manifest.history.changes.append(Change(settings=settings, kept=len(kept), set_aside=set_aside, added=added))
    listed = "; ".join(f"{key}: {how}" for key, how in settings.items())
    notices = [f"The run has changed ({listed}). It keeps {len(kept):,} stored answers, and adds {added:,} prompts."]
    if set_aside:
        notices.append(
            f"{set_aside:,} stored answers are to prompts that it no longer asks. "
            f"They stay, with their report, in {copy}."
        )
    return notices


def _without(rows: list[Row], others: list[Row]) -> list[Row]:
    answered = {(row.run, row.request) for row in others}
    return [row for row in rows if (row.run, row.request) not in answered]


def _count_added(past: Past, manifest: Manifest, rows: Rows) -> int:
    def requests(plan: Manifest) -> set[tuple[str, str, str]]:
        return {(model, cell.id, cell.requests[model]) for model in plan.models for cell in plan.runnable(model)}

    new = requests(manifest) - (requests(past.manifest) if past.manifest else set())
    return sum(sample not in rows[model] for model, sample, _ in new)
