"""A copy of a run with no corpus text, prompt, answer or generation, from which every number can be recomputed."""

from pathlib import Path

from ctxgate.analysis.loaded import LoadedRun
from ctxgate.analysis.samples import count_choices
from ctxgate.records.activity import doing
from ctxgate.records.errors import unwritable
from ctxgate.records.folder import RunFolder
from ctxgate.records.manifest import Manifest
from ctxgate.records.rows import Rows, write_rows
from ctxgate.records.writing import require_new_folder, whole_folder


@doing("exporting")
def export_run(folder: Path, out: Path) -> None:
    run = LoadedRun(folder)
    require_new_folder(out)
    counts = run.manifest.choice_counts or count_choices(run.manifest, run.samples)
    rows = _without_text(run)
    manifest = run.manifest.model_copy(update={"exported": True, "choice_counts": counts})
    _withhold_system_prompts(manifest)
    try:
        with whole_folder(out) as part:
            bundle = RunFolder(part)
            bundle.save_plan(manifest, {})
            write_rows(bundle.rows, manifest, rows)
            for receipt in run.data.receipts.values():
                bundle.gates.save_receipt(receipt)
            bundle.gates.add_failed_attempts(run.data.failed_attempts)
    except OSError as error:
        raise unwritable(out, error) from None


def _withhold_system_prompts(manifest: Manifest) -> None:
    """A system prompt is in the settings and their changes, and in the recorded text and ids of the chat template."""
    history, models = manifest.history, set()
    for settings in (manifest.fingerprint, history.fingerprint, *(change.settings for change in history.changes)):
        for key in settings:
            if key.startswith("models.") and key.endswith(".system"):
                settings[key] = "withheld"
                models.add(key.removeprefix("models.").removesuffix(".system"))
    for model in models & manifest.models.keys():
        manifest.models[model].framing = ""
        manifest.models[model].probes.pop("prompt", None)


def _without_text(run: LoadedRun) -> Rows:
    rows: Rows = {model: {} for model in run.manifest.models}
    restricted = run.manifest.restricted
    for model, sample, outcome, empty in run.samples[["model", "id", "outcome", "empty"]].itertuples(index=False):
        if row := run.data.rows[model].get(sample):
            fields = {"output": None, "reasoning": None, "outcome": outcome, "empty": True if empty else None}
            # A chosen letter is no text, but beside its outcome it gives the gold answer away.
            if row.logprobs is None or restricted:
                fields |= {"prediction": None, "logprobs": None}
            rows[model][sample] = row.model_copy(update=fields)
    return rows
