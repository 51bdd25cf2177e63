"""Takes the rows of a run of format 1 into today's plan, where it can be proved that they answer its requests.

Format 1 kept one digest of all of a model's prompts. If today's prompts of the same ids give that digest, each row
answers a request that is known exactly.
"""

import hashlib

from ctxgate.harness.run.plan import Plan
from ctxgate.records.data import RunData
from ctxgate.records.history import Environment
from ctxgate.records.rows import Row

_IDENTITY = ("weights", "config", "tokenizer and template")
_ENVIRONMENT = ("backend", "device", "chunk", "engine", "version of ")


def identities(old: RunData) -> dict[str, dict[str, str]]:
    """Format 1 corrected no library's computation, so a model that is now corrected is another model."""
    fingerprint = old.manifest.fingerprint
    shared = {"dtype": fingerprint["dtype"], "computation": "uncorrected"}
    return {
        model: {**shared, **{part: fingerprint[f"{part} of {model}"] for part in _IDENTITY}}
        for model, rows in old.rows.items()
        if rows
    }


def environment(old: RunData) -> Environment:
    fingerprint = old.manifest.fingerprint
    # A run that names no library loaded no model, so its chunk, device and engine played no part.
    loaded = any(key.startswith("version of ") for key in fingerprint)
    names = _ENVIRONMENT if loaded else ("backend",)
    return Environment(settings={key: value for key, value in fingerprint.items() if key.startswith(names)})


def carried_rows(old: RunData, plan: Plan, model: str) -> list[Row]:
    if model not in old.rows or not _same_prompts(old, plan, model):
        return []
    before, now = old.manifest.models[model], plan.manifest.models[model]
    budget = old.manifest.fingerprint.get("max_new_tokens", 0)
    return [
        row.model_copy(update={"run": now.identity, "request": plan.request_key(model, plan.prompts[row.id])})
        for row in old.rows[model].values()
        if min(budget, before.window - row.tokens) == min(now.max_new_tokens, now.window - row.tokens)
    ]


def _same_prompts(old: RunData, plan: Plan, model: str) -> bool:
    found = hashlib.sha256()
    for cell in old.manifest.cells:
        if cell.id not in plan.prompts:
            return False
        text = plan.prompts[cell.id].text()
        ids = plan.codecs[model].encode(text)
        found.update(f"{cell.id} {text.shared} {len(ids)}".encode() + ids.tobytes())
    return found.hexdigest()[:16] == old.manifest.fingerprint[f"prompts of {model}"]
